"""PyTorch devices and their floating-point precision."""

from typing import get_args

import numpy as np
import torch
from torch import Tensor

from capsight.errors import CapsightError, create_unknown_name_error
from capsight.runtime.backend import FloatPrecision


def resolve_device(name: str = "auto") -> torch.device:
    """Return the named device; "auto" is the accelerator if there is one, otherwise the CPU."""
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise CapsightError(f"this PyTorch has no device {name!r}") from error


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))


def uses_bfloat16(precision: FloatPrecision, device: torch.device, safe: bool = True) -> bool:
    """Resolve `precision`; "auto" is bfloat16 if it is `safe` and native on `device`."""
    if precision not in get_args(FloatPrecision):
        raise create_unknown_name_error("precision", precision, get_args(FloatPrecision))
    return precision == "bfloat16" or (precision == "auto" and safe and has_native_bfloat16(device))


def to_network_input(pixels: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Convert uint8 pixels [B, ..., 3] to floats [B, 3, ...] from 0 to 1."""
    return torch.as_tensor(pixels, device=device).movedim(-1, 1) / 255
