"""Replacements for PyTorch operators that ONNX lacks or defines differently."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_RECURRENCE_STEPS = 6


def digamma(x: Tensor) -> Tensor:
    """For x > 0. The recurrence shifts x to where the asymptotic series is accurate to 1e-8."""
    steps = (x.unsqueeze(-1) + torch.arange(_RECURRENCE_STEPS)).reciprocal().sum(-1)
    inverse = (x + _RECURRENCE_STEPS).reciprocal()
    square = inverse * inverse
    series = inverse / 2 + square * (1 / 12 - square * (1 / 120 - square / 252))
    return -inverse.log() - series - steps


def adaptive_avg_pool2d(features: Tensor, size: Sequence[int]) -> Tensor:
    """Pool [B, C, H, W], where H and W may be dynamic."""
    rows, columns = map(_build_pooling_matrix, features.shape[2:], size, strict=False)
    return rows @ features @ columns.T


def _build_pooling_matrix(input_length: int, output_length: int) -> Tensor:
    """Return [output_length, input_length]; each row averages the inputs that it overlaps."""
    row, column = torch.arange(output_length).unsqueeze(1), torch.arange(input_length)
    overlaps = (
        ((column + 1) * output_length > row * input_length)
        & (column * output_length < (row + 1) * input_length)
    ).float()
    return overlaps / overlaps.sum(1, keepdim=True)


def interpolate(
    features: Tensor, size: Sequence[int] | None = None, mode: str = "nearest", **options: Any
) -> Tensor:
    """ONNX's "nearest" rounds the other way where a coordinate is midway between two pixels."""
    if (
        mode != "nearest"
        or size is None
        or all(new % old == 0 for new, old in zip(size, features.shape[2:], strict=True))
    ):
        return functional.interpolate(features, size, mode=mode, **options)
    for axis, length in enumerate(size, start=2):
        coordinates = torch.arange(length, dtype=torch.float32) * (features.size(axis) / length)
        features = features.index_select(axis, coordinates.long())
    return features


def argmax(values: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    """By two reductions, which take OpenVINO a tenth of the time of its ArgMax."""
    if dim != -1:
        return torch.argmax(values, dim, keepdim)
    length = values.size(-1)
    countdown = torch.arange(length, 0, -1, dtype=torch.float32)
    is_maximum = values >= values.amax(-1, keepdim=True)
    return (length - (is_maximum * countdown).amax(-1, keepdim=keepdim)).long()


_REPLACEMENTS: dict[Callable, Callable] = {
    Tensor.argmax: argmax,
    Tensor.digamma: digamma,
    functional.interpolate: interpolate,
    functional.adaptive_avg_pool2d: adaptive_avg_pool2d,
}


class OnnxOperatorMode(TorchFunctionMode):
    """A context in which this module's operators replace PyTorch's."""

    def __torch_function__(
        self, function: Callable, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _REPLACEMENTS.get(function, function)(*args, **(kwargs or {}))
