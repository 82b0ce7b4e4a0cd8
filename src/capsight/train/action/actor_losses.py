"""Losses of the box head, which is not part of either paper. A is the number of actors."""

import torch
from torch import Tensor
from torch.nn import functional

from capsight.models.capsulepose.heads import get_pixel_centers
from capsight.models.videocapsulenet.actor_boxes import ActorMaps
from capsight.train.box_overlap import compute_iou_and_giou
from capsight.train.losses import weighted_mean

_RELATIVE_SIGMA = 0.14  # of an actor's Gaussian, as a fraction of the box size
_MIN_SIGMA = 0.6  # in cells
_PSEUDO_LABEL_WEIGHT = 0.1


def detection_losses(maps: ActorMaps, boxes: Tensor, labeled: Tensor) -> tuple[Tensor, Tensor]:
    """Return the center loss and the box loss for ground-truth `boxes` [B, A, F, 4], or NaN.

    Each actor is a Gaussian on the map. Centers learn its value by quality focal loss (Li et al.
    2020), and the cells under it learn the box by GIoU loss (Rezatofighi et al. 2019). Only the
    frames in `labeled` [B, F] contribute to the center loss.
    """
    present, boxes = boxes[..., 0].isfinite(), boxes.nan_to_num()
    gaussian_x, gaussian_y = (
        _render_gaussian(centers, boxes[..., axis], boxes[..., axis + 2])
        for axis, centers in enumerate(get_pixel_centers(maps.centers))
    )
    gaussians = gaussian_y.unsqueeze(-1) * gaussian_x.unsqueeze(-2) * present[..., None, None]
    targets, actor_indices = gaussians.max(1)
    errors = functional.binary_cross_entropy_with_logits(maps.centers, targets, reduction="none")
    errors = errors * (maps.centers.sigmoid() - targets).square()
    # Down-weight large actors, which cover more cells.
    areas = (
        gaussians.sum((3, 4)).movedim(1, -1).gather(2, actor_indices.flatten(2)).view_as(targets)
    )
    scale = torch.where(targets > 0.05, 4 / areas.clamp_min(1).sqrt(), 1)
    centers = weighted_mean((errors * scale).sum((2, 3)), labeled)

    target_boxes = boxes.transpose(1, 2).gather(
        2, actor_indices.flatten(2)[..., None].expand(-1, -1, -1, 4)
    )
    box_errors = 1 - compute_iou_and_giou(maps.boxes, target_boxes.view_as(maps.boxes))[1]
    return centers, weighted_mean(box_errors, targets * (targets > 0.2) / areas.clamp_min(1))


def _render_gaussian(centers: Tensor, low: Tensor, high: Tensor) -> Tensor:
    sigma = (_RELATIVE_SIGMA * (high - low)).clamp_min(_MIN_SIGMA / len(centers))
    squares = ((centers - (low + high).unsqueeze(-1) / 2) / sigma.unsqueeze(-1)).square()
    return torch.exp((squares.amin(-1, keepdim=True) - squares) / 2)  # 1 at the nearest cell


def partial_mask_loss(logits: Tensor, masks: Tensor, labeled: Tensor) -> Tensor:
    """Cross entropy of pixels [B, F, H, W], where `masks` values near 0.5 are unlabeled.

    Those get weak pseudo-labels from `logits`, so that box-only data does not erode the masks.
    """
    known = (masks - 0.5).abs() > 0.375
    # Every box contains foreground, so threshold at the mean logit if that is negative.
    unknown = (~known).float()
    unknown_count = unknown.sum((2, 3), keepdim=True).clamp_min(1)
    mean = (logits * unknown).sum((2, 3), keepdim=True) / unknown_count
    targets = torch.where(known, masks > 0.5, logits > mean.clamp_max(0)).float()
    errors = functional.binary_cross_entropy_with_logits(logits.float(), targets, reduction="none")
    return weighted_mean(
        (errors * torch.where(known, 1, _PSEUDO_LABEL_WEIGHT)).mean((2, 3)), labeled
    )
