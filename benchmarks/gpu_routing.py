"""Routing with backward on a GPU, against plain PyTorch: `python -m benchmarks.gpu_routing`.

The baseline is the reference backend, which stores every vote. Both sides run eagerly and as a
CUDA graph. Errors are relative to the reference backend in float64.
"""

import argparse
import copy
import re
import statistics
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from benchmarks.layers import build_pose_layers, build_small_pose_layers, build_video_layers
from capsight.capsules import Capsules, set_routing_backend

_CASES = [
    ("CapsulePose", build_pose_layers, (32, 13, 13, 8)),
    ("CapsulePose", build_pose_layers, (256, 13, 13, 8)),
    ("`pose`", build_small_pose_layers, (512, 5, 5, 8)),
    ("VideoCapsuleNet", build_video_layers, (8, 6, 20, 20, 32)),
    ("VideoCapsuleNet", build_video_layers, (32, 6, 20, 20, 32)),
]
_REPEAT_COUNT = 7


class Measurement(NamedTuple):
    eager_ms: float
    graph_ms: float
    peak_mb: float  # above the inputs and parameters
    output_error: float
    gradient_error: float


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for case names")
    parser.add_argument("--profile", action="store_true", help="list the slowest kernels")
    arguments = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print("Each cell gives Capsight, then plain PyTorch.\n")
    print("| Layers, input | Eager ms | CUDA graph ms | Peak MB | Output error | Gradient error |")
    print("|---|" + "--:|" * 5)
    for name, build_layers, shape in _CASES:
        title = f"{name}, {shape[0]} of {'x'.join(map(str, shape[1:-1]))}"
        if not re.search(arguments.only, title):
            continue
        torch.manual_seed(0)
        network = build_layers().cuda()
        inputs = Capsules(
            torch.randn(*shape, 4, 4, device="cuda"), torch.rand(shape, device="cuda")
        )
        baseline = copy.deepcopy(network)
        set_routing_backend(baseline, "reference")
        expected = _run_step(copy.deepcopy(baseline).double(), [x.double() for x in inputs])
        fused = _measure_network(network, inputs, expected)
        plain = _measure_network(baseline, inputs, expected)
        cells = [f"{a:.1f}, {b:.1f} ({b / a:.1f}x)" for a, b in zip(fused[:3], plain, strict=False)]
        cells += [f"{a:.0e}, {b:.0e}" for a, b in zip(fused[3:], plain[3:], strict=True)]
        print(f"| {title} |", " | ".join(cells), "|", flush=True)
        if arguments.profile:
            _print_profile(partial(_run_step, network, inputs))


def _run_step(network: nn.Module, inputs: list[Tensor] | Capsules) -> list[Tensor]:
    """The output poses and activations, then the gradients of inputs and parameters."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    pose, activation = network(Capsules(*leaves))
    loss = pose.sin().sum() + activation.sin().sum()
    gradients = torch.autograd.grad(loss, [*leaves, *network.parameters()])
    return [pose.detach(), activation.detach(), *gradients]


def _measure_network(network: nn.Module, inputs: Capsules, expected: list[Tensor]) -> Measurement:
    run_step = partial(_run_step, network, inputs)
    run_step()  # compiles the kernels
    torch.cuda.reset_peak_memory_stats()
    idle_bytes = torch.cuda.memory_allocated()
    eager_ms = _time_median_ms(run_step)
    peak_mb = (torch.cuda.max_memory_allocated() - idle_bytes) / 1e6
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = run_step()
    graph_ms = _time_median_ms(graph.replay)
    errors = _compute_error(actual[:2], expected[:2]), _compute_error(actual[2:], expected[2:])
    return Measurement(eager_ms, graph_ms, peak_mb, *errors)


def _time_median_ms(run: Callable[[], object]) -> float:
    durations = []
    for _ in range(_REPEAT_COUNT):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda.synchronize()
        start.record()
        run()
        end.record()
        end.synchronize()
        durations.append(start.elapsed_time(end))
    return statistics.median(durations)


def _compute_error(actual: list[Tensor], expected: list[Tensor]) -> float:
    """The relative L2 error of all the tensors together."""
    a, b = (torch.cat([x.flatten() for x in tensors]) for tensors in (actual, expected))
    return float((a - b).norm() / b.norm())


def _print_profile(run: Callable[[], object]) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        run()
        torch.cuda.synchronize()
    for event in sorted(profiler.key_averages(), key=lambda event: -event.device_time_total)[:14]:
        print(f"{event.device_time_total:8.0f} us {event.count:4} calls  {event.key[:90]}")


if __name__ == "__main__":
    main()
