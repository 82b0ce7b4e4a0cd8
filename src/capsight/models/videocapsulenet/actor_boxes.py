"""A center-and-box head, which separates adjacent actors whose masks would merge."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from capsight.convolution import Convolution
from capsight.models.capsulepose.heads import get_pixel_centers

_CENTER_PRIOR_LOGIT = -4.0  # the initial logit of every cell, since few cells are centers
_PRIOR_EDGE_DISTANCE = 4.0  # the initial distance from a center to its box's edge, in cells
_CONTEXT_WEIGHT = 0.03  # of capsules outside the selected actor's box


class ActorMaps(NamedTuple):
    centers: Tensor  # [B, F, h, w], logits
    boxes: Tensor  # [B, F, h, w, 4], each cell's predicted box, normalized to the frame


class BoxHead(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = Convolution(channels, 5, (1, 3, 3), padding=(0, 1, 1))
        nn.init.normal_(self.conv.weight, std=0.01)

    def forward(self, features: Tensor) -> ActorMaps:
        maps = self.conv(features).float()
        x, y = get_pixel_centers(maps)
        cell_centers = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)
        distances = _PRIOR_EDGE_DISTANCE * maps[:, 1:].movedim(1, -1).clamp_max(5).exp()
        cell_size = 2 * cell_centers[0, 0]
        boxes = torch.cat(
            [
                cell_centers - distances[..., :2] * cell_size,
                cell_centers + distances[..., 2:] * cell_size,
            ],
            -1,
        )
        return ActorMaps(maps[:, 0] + _CENTER_PRIOR_LOGIT, boxes)


def compute_box_weights(boxes: Tensor, grid: tuple[int, ...]) -> Tensor:
    """Return capsule weights [B, f, h, w] for one actor's boxes [B, F, 4], NaN where absent."""
    x, y = get_pixel_centers(boxes.new_empty(grid[1:]))
    # The fraction of each cell that the box, padded by half a cell, covers along each axis.
    coverage_x, coverage_y = (
        (
            torch.minimum(xy - boxes[..., axis, None], boxes[..., axis + 2, None] - xy) * cell_count
            + 1
        )
        .nan_to_num()
        .clamp(0, 1)
        for axis, xy, cell_count in [(0, x, grid[2]), (1, y, grid[1])]
    )
    coverage = (coverage_y.unsqueeze(-1) * coverage_x.unsqueeze(-2)).flatten(2).mT
    pooled = nn.functional.adaptive_avg_pool1d(coverage, grid[0]).mT
    return _CONTEXT_WEIGHT + pooled.unflatten(2, grid[1:])
