"""Print the benchmark as a Markdown table. Run it on an idle machine."""

import re

import cyclopts
import torch

from benchmarks.cases import CASES, Settings
from benchmarks.measure import measure_case
from capsight.runtime.device import resolve_device, uses_bfloat16


def main(only: str = "", *, device: str = "auto") -> None:
    """Time Capsight against plain PyTorch.

    Args:
        only: A regular expression that the names of the cases must match.
        device: auto, cpu, cuda, ... On CUDA, each case that trains is also run compiled.
    """
    torch_device = resolve_device(device)
    hardware = (
        torch.cuda.get_device_name(torch_device)
        if torch_device.type == "cuda"
        else f"{torch.cpu.get_capabilities().get('cpu_name')}, {torch.get_num_threads()} threads"
    )
    print(f"{hardware}, {torch_device.type}, PyTorch {torch.__version__}\n")
    print("| Case | ms | Plain ms | Ratio | Peak MB | Plain peak | Saved MB | Plain saved |")
    print("|---|" + "--:|" * 7)
    for case_index, case in enumerate(CASES):
        if not re.search(only, case.name):
            continue
        bfloat16 = case.allows_bfloat16 and uses_bfloat16("auto", torch_device)
        baseline_settings = Settings(torch_device, bfloat16, is_baseline=True)
        plain = measure_case(case_index, baseline_settings) if case.has_baseline else None
        for compiled in (
            [False, True] if torch_device.type == "cuda" and case.is_training else [False]
        ):
            measured = measure_case(case_index, Settings(torch_device, bfloat16, compiled))
            cells = [
                case.name + ", bfloat16" * bfloat16 + ", compiled" * compiled,
                _format_milliseconds(measured.seconds),
                plain and _format_milliseconds(plain.seconds),
                plain and f"{plain.seconds / measured.seconds:.1f}x",
                round(measured.peak_bytes / 1e6),
                plain and round(plain.peak_bytes / 1e6),
                round(measured.saved_bytes / 1e6),
                plain and round(plain.saved_bytes / 1e6),
            ]
            print("|", " | ".join(str(cell or "") for cell in cells), "|", flush=True)


def _format_milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.{1 if seconds < 0.1 else 0}f}"


if __name__ == "__main__":
    cyclopts.run(main)
