"""The detector's loss. B counts images, P the padded ground truth boxes, N the cells."""

from torch import Tensor, nn
from torch.nn import functional

from capsight.models.detector import STRIDE, PersonDetector, get_cell_centers
from capsight.runtime.device import to_network_input
from capsight.train.box_overlap import compute_iou_and_giou

_POSITIVE_COUNT = 10  # cells for each person
_SCORE_EXPONENT, _IOU_EXPONENT = 0.5, 6
_BOX_WEIGHT = 4.0


class DetectorObjective(nn.Module):
    def __init__(self, network: PersonDetector) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        return self.compute_losses(batch)

    def compute_losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        images = to_network_input(batch["pixels"], batch["boxes"].device)
        logits, boxes = self.network.compute_logits(images)
        centers = get_cell_centers(images.size(2) // STRIDE, images.size(3) // STRIDE, boxes.device)
        target_scores, target_boxes = assign_targets(
            logits.detach().sigmoid(), boxes.detach(), centers, batch["boxes"]
        )
        total = target_scores.sum().clamp_min(1)
        errors = functional.binary_cross_entropy_with_logits(logits, target_scores, reduction="sum")
        _, giou = compute_iou_and_giou(boxes, target_boxes)
        score_loss, box_loss = errors / total, ((1 - giou) * target_scores).sum() / total
        return {"loss": score_loss + _BOX_WEIGHT * box_loss, "score": score_loss, "box": box_loss}


def assign_targets(
    scores: Tensor, boxes: Tensor, centers: Tensor, true_boxes: Tensor
) -> tuple[Tensor, Tensor]:
    """Task-aligned assignment (Feng et al. 2021): each cell's target score [B, N] and box.

    `scores` [B, N] and `boxes` [B, N, 4] are the predictions of the cells at `centers` [N, 2].
    `true_boxes` [B, P, 4] is padded with empty boxes.
    """
    truth = true_boxes[:, :, None]
    inside = ((centers > truth[..., :2]) & (centers < truth[..., 2:])).all(-1)
    iou = compute_iou_and_giou(boxes[:, None], truth)[0] * inside
    alignment = scores[:, None] ** _SCORE_EXPONENT * iou**_IOU_EXPONENT
    threshold = alignment.topk(min(_POSITIVE_COUNT, len(centers))).values[..., -1:]
    iou = iou * (alignment >= threshold)
    # A cell that several people select goes to the one that it overlaps most.
    best_iou, person_indices = iou.max(1, keepdim=True)
    assigned = (iou == best_iou) & (iou > 0)
    alignment = alignment * assigned
    scale = (iou * assigned).amax(2, keepdim=True) / alignment.amax(2, keepdim=True).clamp_min(
        1e-30
    )
    target_boxes = true_boxes.gather(1, person_indices.mT.expand(-1, -1, 4))
    return (alignment * scale).amax(1), target_boxes
