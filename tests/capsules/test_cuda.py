"""Behavior that only a CUDA device has: graph capture and host synchronization."""

import pytest
import torch
from torch import nn

from capsight.capsules import Capsules, ClassCapsules, ConvCapsules, set_routing_backend

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.mark.parametrize("backend", ["auto", "matmul", "reference"])
@pytest.mark.parametrize("routing", ["em", "vb"])
def test_cuda_graph_replays_forward_and_backward_on_new_inputs(routing, backend):
    options = {"routing": routing, "variance_floor": 0.01}
    network = nn.Sequential(
        ConvCapsules(8, 16, (3, 3), **options), ClassCapsules(16, 17, **options)
    )
    set_routing_backend(network.cuda(), backend)
    pose, activation = torch.randn(8, 5, 5, 8, 4, 4).cuda(), torch.rand(8, 5, 5, 8).cuda()

    def run_step():
        with torch.autocast("cuda", torch.bfloat16):
            output = network(Capsules(pose.bfloat16(), activation.bfloat16())).pose
        return output.detach(), *torch.autograd.grad(output.sin().sum(), network[0].weight)

    run_step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = run_step()
    pose.normal_()
    graph.replay()
    for actual, expected in zip(replayed, run_step(), strict=True):
        assert (actual - expected).norm() <= 1e-3 * expected.norm()
