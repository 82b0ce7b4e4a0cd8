"""The one function through which Triton kernels are launched."""

from typing import Any

import torch


def launch_kernel(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Run `kernel` on the device of its first argument, which need not be the current device."""
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, **constants)
