"""The shape of a convolution, and its direct computation on any number of axes."""

import math
from dataclasses import dataclass
from typing import Self

from torch import Tensor
from torch.nn import functional

_CONVOLUTIONS = functional.conv1d, functional.conv2d, functional.conv3d
_TRANSPOSED_CONVOLUTIONS = (
    functional.conv_transpose1d,
    functional.conv_transpose2d,
    functional.conv_transpose3d,
)


@dataclass(frozen=True)
class Geometry:
    """One entry for each space axis, with the meanings that PyTorch gives them."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    transposed: bool = False

    def drop_axis(self, axis: int) -> Self:
        kernel, stride, padding = (
            sizes[:axis] + sizes[axis + 1 :] for sizes in (self.kernel, self.stride, self.padding)
        )
        return type(self)(kernel, stride, padding, self.transposed)

    def compute_output_space(self, space: tuple[int, ...]) -> tuple[int, ...]:
        axes = zip(space, self.kernel, self.stride, self.padding, strict=True)
        if self.transposed:
            return tuple((n - 1) * step + size - 2 * pad for n, size, step, pad in axes)
        return tuple((n + 2 * pad - size) // step + 1 for n, size, step, pad in axes)

    def count_applications(self, space: tuple[int, ...]) -> int:
        """How many times the kernel is applied to an input of this size."""
        return math.prod(space if self.transposed else self.compute_output_space(space))

    def convolve(self, features: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        axis_count = len(self.kernel)
        if axis_count == 3 and (self.kernel[0], self.stride[0], self.padding[0]) == (1, 1, 0):
            # Frame by frame: for a short clip, PyTorch selects a much slower 3D kernel.
            frames = self.drop_axis(0).convolve(
                features.transpose(1, 2).flatten(0, 1), weight[:, :, 0], bias
            )
            return frames.unflatten(0, (features.size(0), -1)).transpose(1, 2)
        if axis_count <= 3:
            function = (_TRANSPOSED_CONVOLUTIONS if self.transposed else _CONVOLUTIONS)[
                axis_count - 1
            ]
            return function(features, weight, bias, self.stride, self.padding)
        patches = functional.pad(features, [pad for pad in self.padding[::-1] for _ in range(2)])
        for axis, (size, step) in enumerate(zip(self.kernel, self.stride, strict=True), start=2):
            patches = patches.unfold(axis, size, step)
        patches = patches.movedim(1, axis_count + 1).flatten(axis_count + 1)
        return functional.linear(patches, weight.flatten(1), bias).movedim(-1, 1)
