"""Differentiable overlap of boxes [..., 4], whose leading axes broadcast."""

import torch
from torch import Tensor


def compute_iou_and_giou(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU and the generalized IoU (Rezatofighi et al. 2019).

    `torchvision.ops` compares only two flat lists of boxes, pairwise or elementwise.
    """
    (first_low, first_high), (second_low, second_high) = first.chunk(2, -1), second.chunk(2, -1)
    intersection = _compute_area(first_low.maximum(second_low), first_high.minimum(second_high))
    hull = _compute_area(first_low.minimum(second_low), first_high.maximum(second_high))
    union = (
        _compute_area(first_low, first_high) + _compute_area(second_low, second_high) - intersection
    )
    iou = intersection / union.clamp_min(1e-9)
    return iou, iou - (hull - union) / hull.clamp_min(1e-9)


def _compute_area(low: Tensor, high: Tensor) -> Tensor:
    width, height = torch.relu(high - low).unbind(-1)
    return width * height
