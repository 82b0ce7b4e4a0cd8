"""Numba's cache and worker processes, and the layers under `torch.compile`."""

import copy
import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from capsight.capsules import Capsules, ClassCapsules, ConvCapsules, compile_routing

COUNT_COMPILATIONS = """
import torch
from capsight.capsules import Capsules, ConvCapsules
from capsight.capsules.backends.numba import votes as kernel
torch.set_num_threads(1)
ConvCapsules(2, 2, (2,))(Capsules(torch.randn(1, 3, 2, 4, 4), torch.rand(1, 3, 2)))
print(sum(kernel._run_moments.stats.cache_misses.values()))
"""


def count_compilations(**environment):
    command = [sys.executable, "-c", COUNT_COMPILATIONS]
    return int(subprocess.check_output(command, env=os.environ | environment))


def test_second_process_loads_kernels_from_cache(tmp_path):
    assert [count_compilations(NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)] == [1, 0]


def test_kernels_compile_without_writable_cache():
    environment = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    assert count_compilations(**environment) == 1


class RoutingDataset(Dataset):
    def __init__(self):
        self.layer = ConvCapsules(8, 16, (3, 3), routing="vb").eval()
        self.children = Capsules(torch.randn(2, 9, 9, 8, 4, 4), torch.rand(2, 9, 9, 8))

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.layer(self.children).pose.detach()


def test_routing_runs_in_data_loader_workers():
    dataset, thread_count = RoutingDataset(), torch.get_num_threads()
    expected = dataset[0]
    assert torch.get_num_threads() == thread_count
    for pose in DataLoader(dataset, None, num_workers=2, timeout=60):
        torch.testing.assert_close(pose, expected)


@pytest.mark.parametrize(
    ("device", "backend"),
    [
        ("cpu", "aot_eager"),
        pytest.param(
            "cuda",
            "inductor",
            marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"),
        ),
    ],
)
def test_compiled_routing_gives_the_same_outputs_and_gradients(device, backend):
    eager = nn.Sequential(
        ConvCapsules(6, 8, (3, 3), 2, routing="vb"),
        ConvCapsules(8, 8, (2, 2), pool=True, iterations=1),
        ClassCapsules(8, 3, iterations=2),
    ).to(device)
    compiled = copy.deepcopy(eager)
    compile_routing(compiled, backend)
    children = Capsules(
        torch.randn(2, 9, 9, 6, 4, 4, device=device), torch.rand(2, 9, 9, 6, device=device)
    )
    results = []
    with torch._dynamo.error_on_graph_break(True):
        for network in eager, compiled:
            pose = network(children).pose
            results.append([pose, *torch.autograd.grad(pose.sin().sum(), network[0].weight)])
    for expected, actual in zip(*results, strict=True):
        assert (actual - expected).norm() <= 1e-4 * expected.norm()
