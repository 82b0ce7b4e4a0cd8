"""The receptive field of each output position."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Windows:
    """Sliding windows over a grid of capsules, as a table of child indices."""

    space: tuple[int, ...]  # the output grid
    indices: Tensor  # [output positions, I]: indices into the flattened (position, type) axis
    child_count: int  # the length of that axis
    overlaps: tuple[int, ...]  # along each axis, the most windows that contain one position

    @classmethod
    def from_grid(
        cls, activation: Tensor, kernel: tuple[int, ...], stride: tuple[int, ...], type_major: bool
    ) -> Self:
        """Windows over [B, *space, T], ordered (type, offset) or else (offset, type)."""
        shape = activation.shape[1:]
        indices = torch.arange(math.prod(shape), device=activation.device).view(shape)
        for axis, (size, step) in enumerate(zip(kernel, stride, strict=True)):
            indices = indices.unfold(axis, size, step)
        if not type_major:
            indices = indices.movedim(len(kernel), -1)
        space = tuple(indices.shape[: len(kernel)])
        sizes = zip(space, kernel, stride, strict=True)
        overlaps = tuple(min(length, -(-size // step)) for length, size, step in sizes)
        return cls(space, indices.reshape(math.prod(space), -1), math.prod(shape), overlaps)

    def make_occurrence_table(self) -> Tensor:
        """Each child's positions in the flattened `indices`: [child_count, slots], or -1."""
        device, slot_count = self.indices.device, math.prod(self.overlaps)
        # Windows with a child in common differ in their coordinates modulo `overlaps`.
        slots = torch.arange(slot_count, device=device).view(self.overlaps)
        repeats = [-(-length // n) for length, n in zip(self.space, self.overlaps, strict=True)]
        slots = slots.repeat(repeats)[tuple(slice(length) for length in self.space)]
        cells = slots.reshape(-1, 1).add(self.indices, alpha=slot_count).flatten()
        table = cells.new_full((self.child_count * slot_count,), -1)
        return table.scatter(0, cells, torch.arange(len(cells), device=device)).view(-1, slot_count)

    def gather(self, values: Tensor) -> Tensor:
        """Copy each child's value [B, child_count, ...] into its windows: [N, I, ...]."""
        gathered = values.index_select(1, self.indices.flatten())
        return gathered.view(-1, self.indices.shape[1], *values.shape[2:])

    def reduce_overlaps(self, values: Tensor, reduction: str) -> Tensor:
        """Replace each of [N, I, 1] by the "sum" or "amax" over all windows with that child."""
        flat = values.reshape(-1, self.indices.numel())
        index = self.indices.flatten().expand_as(flat)
        identity = 0 if reduction == "sum" else -math.inf
        initial = flat.new_full((flat.size(0), self.child_count), identity)
        return initial.scatter_reduce(1, index, flat, reduction).gather(1, index).view_as(values)


def average_windows(values: Tensor, kernel: tuple[int, ...], stride: tuple[int, ...]) -> Tensor:
    """The mean of each window of [B, *space, ...], taken one axis at a time."""
    axes = enumerate(zip(kernel, stride, strict=True), start=1)
    for axis, (size, step) in sorted(axes, key=lambda axis: -axis[1][1]):  # largest stride first
        if size == step == 1:
            continue
        leading_shape, trailing_shape = values.shape[:axis], values.shape[axis + 1 :]
        # As a channels-last image one pixel wide, which PyTorch pools without a copy.
        image = values.reshape(-1, values.shape[axis], 1, math.prod(trailing_shape)).movedim(-1, 1)
        means = functional.avg_pool2d(image, (size, 1), (step, 1))
        values = means.movedim(1, -1).reshape(*leading_shape, -1, *trailing_shape)
    return values
