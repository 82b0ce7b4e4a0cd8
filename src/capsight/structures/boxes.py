"""Geometry of boxes [..., 4] as (x1, y1, x2, y2). Leading dimensions broadcast."""

import numpy as np

from capsight.structures.crop import Box, Size

_EPSILON = 1e-12


def points_in_box(points: np.ndarray, box: Box) -> np.ndarray:
    """Return a mask [N] of the `points` [N, 2] that lie in `box`. It is False for NaN."""
    x, y = points.T
    return (box[0] <= x) & (x <= box[2]) & (box[1] <= y) & (y <= box[3])


def expand_box(box: Box, margin: float) -> np.ndarray:
    """Move each edge of `box` outward by `margin` times its longer side."""
    return box + margin * max(box[2] - box[0], box[3] - box[1]) * np.array([-1, -1, 1, 1])


def clip_box(box: np.ndarray, size: Size) -> Box:
    """Clip `box` [4] to an image of `size`, keeping each side at least 1 pixel long."""
    low = box[:2].clip(0, np.subtract(size, 1))
    return tuple(np.concatenate([low, box[2:].clip(low + 1, size)]).round(2).tolist())


def get_box_center(boxes: np.ndarray) -> np.ndarray:
    """Return each box's center [..., 2]."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def get_longer_side(boxes: np.ndarray) -> np.ndarray:
    """Return the larger of each box's width and height."""
    return (boxes[..., 2:] - boxes[..., :2]).max(-1)


def box_area(boxes: np.ndarray) -> np.ndarray:
    """Return each box's area, which is 0 for an inverted box."""
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def box_intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the area of the intersection."""
    low, high = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    return (high - low).clip(0).prod(-1)


def box_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the intersection over union (IoU)."""
    intersection = box_intersection(a, b)
    return intersection / np.maximum(box_area(a) + box_area(b) - intersection, _EPSILON)


def square_box_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the IoU of the boxes' enclosing squares, which is that of square crops around them."""
    return box_iou(_expand_to_square(a), _expand_to_square(b))


def distance_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the distance IoU (Zheng et al. 2020), from -1 to 1. It also ranks disjoint boxes."""
    hull = np.maximum(a[..., 2:], b[..., 2:]) - np.minimum(a[..., :2], b[..., :2])
    offset = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
    penalty = np.square(offset).sum(-1) / np.maximum(np.square(hull).sum(-1), _EPSILON)
    return box_iou(a, b) - penalty


def _expand_to_square(boxes: np.ndarray) -> np.ndarray:
    centers = get_box_center(boxes)
    radii = get_longer_side(boxes)[..., None] / 2
    return np.concatenate([centers - radii, centers + radii], -1)
