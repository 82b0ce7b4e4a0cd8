"""Coordinate addition: each child's position is added to its votes."""

from typing import Literal

import torch
from torch import Tensor, nn

Coordinates = Literal["index", "scaled"]


def make_coordinate_columns(poses: Tensor, style: Coordinates) -> Tensor | None:
    """The coordinates [P, 4, C] of poses [B, *space, T, 4, 4]; None without space axes.

    Column c is added to column 3 - c of the votes, so C exceeds 1 only beyond four axes.
    "index" ends the column with the raw indices, as VideoCapsuleNet does.
    "scaled" starts it with (index + 1) / (10 length), as CapsulePose does.
    """
    space = poses.shape[1:-3]
    if not space:
        return None
    column_count = -(-len(space) // 4)
    padding = 4 * column_count - len(space)
    axes = [torch.arange(length, dtype=poses.dtype, device=poses.device) for length in space]
    if style == "scaled":
        axes = [(axis + 1) / (10 * axis.size(0)) for axis in axes]
    grid = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)
    grid = nn.functional.pad(grid, (padding, 0) if style == "index" else (0, padding))
    return grid.view(-1, column_count, 4).mT


def make_vote_offsets(coordinates: Tensor) -> Tensor:
    """The matrices [P, 4, 4] that coordinates [P, 4, C] add to the votes."""
    return nn.functional.pad(coordinates.flip(-1), (4 - coordinates.shape[-1], 0))


def append_coordinates(
    poses: Tensor, weights: Tensor, coordinates: Tensor
) -> tuple[Tensor, Tensor]:
    """Extend poses [N, T, P, 4, 4] by C columns and weights [T, J, 4, 4] by C rows.

    Their product is then the vote with the coordinates [P, 4, C] added.
    """
    column_count = coordinates.shape[-1]
    rows = torch.eye(4, dtype=poses.dtype, device=poses.device).flip(0)[:column_count]
    return (
        torch.cat([poses, coordinates.expand(*poses.shape[:-1], column_count)], -1),
        torch.cat([weights, rows.expand(*weights.shape[:2], -1, -1)], -2),
    )
