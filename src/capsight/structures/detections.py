"""The objects detected in one image, and non-maximum suppression (NMS)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from capsight.errors import CapsightError
from capsight.structures.boxes import box_iou


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays with one row for each of N detections.

    Attributes:
        boxes: [N, 4] as (x1, y1, x2, y2), in pixels or normalized to the image size.
        scores: [N], from 0 to 1.
        keypoints: [N, J, 2], in the units of `boxes`.
        keypoint_scores: [N, J], from 0 to 1.
        appearances: [N, ...], descriptors for re-identification.
        mask_patches: [N, S, S], mask logits resampled to each box; positive on the object.
        track_ids: [N], assigned by a tracker.
    """

    boxes: np.ndarray
    scores: np.ndarray
    keypoints: np.ndarray | None = None
    keypoint_scores: np.ndarray | None = None
    appearances: np.ndarray | None = None
    mask_patches: np.ndarray | None = None
    track_ids: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.boxes.shape[1:] != (4,):
            raise CapsightError(f"boxes has shape {self.boxes.shape}, expected (N, 4)")
        for name, array in self._get_arrays().items():
            if array.shape[:1] != (len(self),):
                raise CapsightError(f"{name} has shape {array.shape}, expected {len(self)} rows")

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: np.ndarray | list[int] | slice) -> Detections:
        """Select rows by a boolean mask, indices or a slice."""
        return Detections(**{name: array[rows] for name, array in self._get_arrays().items()})

    def _get_arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in vars(self).items() if array is not None}


def apply_nms(
    count: int,
    is_duplicate: Callable[[int, np.ndarray], np.ndarray],
    max_count: int | None = None,
) -> list[int]:
    """Greedy NMS: return the indices of the items that duplicate no earlier retained item.

    Args:
        count: The number of items, which are in order of decreasing priority.
        is_duplicate: From an index and later indices [M] to a mask [M] of its duplicates.
        max_count: The maximum number of items to retain.
    """
    retained: list[int] = []
    candidates = np.arange(count)
    while len(candidates) and len(retained) != max_count:
        retained.append(int(candidates[0]))
        if len(candidates := candidates[1:]):
            candidates = candidates[~is_duplicate(retained[-1], candidates)]
    return retained


def box_nms(detections: Detections, max_iou: float, max_count: int | None = None) -> Detections:
    """Sort by decreasing score, and drop boxes whose IoU with a retained one exceeds `max_iou`."""
    ranked = detections[np.argsort(-detections.scores, kind="stable")]

    def is_duplicate(index: int, candidates: np.ndarray) -> np.ndarray:
        return box_iou(ranked.boxes[index], ranked.boxes[candidates]) > max_iou

    return ranked[apply_nms(len(ranked), is_duplicate, max_count)]


def vote_boxes(detections: Detections, candidates: Detections, min_iou: float) -> Detections:
    """Box voting (Gidaris and Komodakis 2015), for the `detections` that NMS retained.

    Each box becomes the mean of the `candidates` whose IoU with it exceeds `min_iou`, weighted by
    their squared scores.
    """
    overlaps = box_iou(detections.boxes[:, None], candidates.boxes) > min_iou
    weights = overlaps * (np.square(candidates.scores, dtype=float) + np.finfo(float).tiny)
    return replace(detections, boxes=weights / weights.sum(1, keepdims=True) @ candidates.boxes)
