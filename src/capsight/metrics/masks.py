"""Overlap of predicted and ground-truth masks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from pycocotools import mask as coco_mask

from capsight.structures.tubes import Mask, Tube, TubeFrame


def group_by_frame(tubes: Iterable[Tube]) -> defaultdict[int, list[TubeFrame]]:
    """Group the frames of all `tubes` by frame index."""
    by_index = defaultdict(list)
    for tube in tubes:
        for frame in tube.frames:
            by_index[frame.index].append(frame)
    return by_index


def compute_mask_overlap(first: Sequence[Mask], second: Sequence[Mask]) -> tuple[float, float]:
    """Return the intersection and union areas of two sets of masks, without decoding them."""
    union = _compute_union_area([*first, *second])
    return _compute_union_area(first) + _compute_union_area(second) - union, union


def _compute_union_area(masks: Sequence[Mask]) -> float:
    encodings = [{"size": mask.size, "counts": mask.counts} for mask in masks]
    return float(coco_mask.area(coco_mask.merge(encodings))) if encodings else 0.0


def compute_summed_iou(overlaps: np.ndarray) -> float:
    """Return summed intersection over summed union, from both areas of each frame [frames, 2]."""
    intersection, union = overlaps.sum(0)
    return float(intersection / union) if union else 0.0


def video_iou(tubes: Sequence[Tube], targets: Iterable[tuple[int, np.ndarray]]) -> float:
    """Return the summed IoU with `targets`, which are pairs of frame index and mask [H, W].

    All tubes count as one mask, whatever their labels.
    """
    by_index = group_by_frame(tubes)
    overlaps = [
        compute_mask_overlap([frame.mask for frame in by_index[index]], [Mask.encode(target)])
        for index, target in targets
    ]
    return compute_summed_iou(np.reshape(overlaps, (-1, 2)))
