"""A 3D convolution as a sum of 2D ones, by a Fourier transform along one axis.

Along that axis a convolution is a product of spectra. A complex product takes three real ones
(Gauss's trick), so n inputs need about 1.5 n 2D convolutions, however long the kernel is:
41 in place of 180 for VideoCapsuleNet's 3x9x9 layers. A transform along two axes would save
more products, but its weights are too large to transform at each training step; see `tiled`.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from capsight.convolution.geometry import Geometry

# Measured costs, in multiply-adds, of moving one number through a transform. In training the
# weights are transformed at every step, and their gradient is transformed back.
_FEATURE_COST = 120
_WEIGHT_COST = {False: 40, True: 200}


class Transform(NamedTuple):
    """Along one axis, output = `outputs` @ ((`taps` @ kernel) * (`inputs` @ input))."""

    inputs: Tensor  # [components, input length]
    taps: Tensor  # [components, kernel length]
    outputs: Tensor  # [output length, components]


def select_axis(geometry: Geometry, features: Tensor, weight: Tensor, training: bool) -> int | None:
    """The space axis whose transform saves the most work, or None if none saves any."""
    space, batch = tuple(features.shape[2:]), len(features)
    if len(space) != 3:
        return None
    output_space = geometry.compute_output_space(space)
    output_size = batch * weight.shape[int(geometry.transposed)] * math.prod(output_space)
    direct_cost = batch * geometry.count_applications(space) + _WEIGHT_COST[training]
    costs: dict[int | None, float] = {None: direct_cost * weight.numel()}
    for axis, (size, step) in enumerate(zip(geometry.kernel, geometry.stride, strict=True)):
        if step == 1 and size > 1:
            component_count = 1.5 * _compute_period(geometry, axis, space[axis]) - 0.5
            application_count = batch * geometry.drop_axis(axis).count_applications(
                space[:axis] + space[axis + 1 :]
            )
            moved_size = features.numel() / space[axis] + output_size / output_space[axis]
            moved_size *= 2 if axis else 1  # a later axis is transposed to the front and back
            products = (application_count + _WEIGHT_COST[training]) * weight.numel() / size
            costs[axis] = component_count * (products + _FEATURE_COST * moved_size)
    return min(costs, key=costs.__getitem__)


def build_transform(geometry: Geometry, axis: int, length: int) -> Transform:
    """The matrices for inputs of `length` along `axis`, in float64."""
    size, pad, period = (
        geometry.kernel[axis],
        geometry.padding[axis],
        _compute_period(geometry, axis, length),
    )
    sign = -1 if geometry.transposed else 1  # a transposed convolution reverses its kernel
    output_length = geometry.compute_output_space((length,) * len(geometry.kernel))[axis]
    positions = (
        torch.arange(count, dtype=torch.float64) for count in (length, size, output_length)
    )
    source, tap, target = positions
    rows = []
    for frequency in range(period // 2 + 1):
        angle = math.tau * frequency / period
        a, b = (angle * source).cos(), -(angle * source).sin()
        c, d = (angle * tap).cos(), sign * (angle * tap).sin()
        cos, sin = (angle * (target - sign * pad)).cos(), (angle * (target - sign * pad)).sin()
        if 2 * frequency % period == 0:  # these spectra are real
            rows.append((a, c, cos))
        else:
            rows += [(a + b, c, 2 * (cos - sin)), (a, d - c, -2 * sin), (b, c + d, -2 * cos)]
    inputs, taps, outputs = map(torch.stack, zip(*rows, strict=True))
    return Transform(inputs, taps, outputs.T / period)


def transform_axis(matrix: Tensor, tensor: Tensor, axis: int, dtype: torch.dtype) -> list[Tensor]:
    """Transform [A, C, *space] along a space axis: one channels-last [A, C, *rest] for each row."""
    stacked = tensor.movedim(1, -1).movedim(axis + 1, 0)
    flat = stacked.to(dtype, memory_format=torch.contiguous_format).reshape(len(stacked), -1)
    return [part.movedim(-1, 1) for part in (matrix.to(dtype) @ flat).view(-1, *stacked.shape[1:])]


def compute_component(row: Tensor, tensor: Tensor, axis: int) -> Tensor:
    """One row of `transform_axis`, in the tensor's dtype; a channels-last one is not copied."""
    channels_last = tensor.movedim(1, -1)
    leading_shape, trailing_shape = channels_last.shape[: axis + 1], channels_last.shape[axis + 2 :]
    stacked = channels_last.reshape(math.prod(leading_shape), len(row), -1)
    return (
        (row.to(channels_last.dtype).expand(len(stacked), 1, -1) @ stacked)
        .view(*leading_shape, *trailing_shape)
        .movedim(-1, 1)
    )


def convolve(
    features: Tensor,
    matrices: Transform,
    axis: int,
    convolutions: Sequence[Callable[[Tensor], Tensor]],
) -> Tensor:
    """[B, C, *space] to channels-last [B, C', *space'], given each component's 2D convolution."""
    parts = transform_axis(matrices.inputs, features, axis, features.dtype)
    products = torch.stack(
        [function(part).movedim(1, -1) for function, part in zip(convolutions, parts, strict=True)]
    )
    result = (matrices.outputs.to(products.dtype) @ products.flatten(1)).view(
        -1, *products.shape[1:]
    )
    return result.movedim(0, axis + 1).contiguous().movedim(-1, 1)


def _compute_period(geometry: Geometry, axis: int, length: int) -> int:
    """The shortest period at which circular convolution equals linear convolution."""
    pad = geometry.padding[axis]
    return length + (max(0, geometry.kernel[axis] - 1 - pad) if geometry.transposed else pad)
