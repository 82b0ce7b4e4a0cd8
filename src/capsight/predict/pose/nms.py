"""Non-maximum suppression of poses."""

from collections.abc import Sequence

import numpy as np

from capsight.structures.boxes import box_intersection, get_longer_side
from capsight.structures.detections import apply_nms
from capsight.structures.poses import MIN_VISIBLE_JOINT_SCORE, Person

_MIN_COMMON_JOINT_COUNT = 3


def pose_nms(people: Sequence[Person], min_distance: float = 0.08) -> list[int]:
    """Return the indices of the poses that duplicate no earlier retained pose.

    Args:
        people: In order of decreasing priority.
        min_distance: Two poses are duplicates if the median distance between their visible joints
            is below this fraction of the smaller person's longer box side.
    """
    boxes = np.array([person.box for person in people])

    def is_duplicate(index: int, candidates: np.ndarray) -> np.ndarray:
        overlaps = box_intersection(boxes[index], boxes[candidates]) > 0
        distances = [
            _compute_pose_distance(people[index], people[other]) if is_overlapping else np.inf
            for other, is_overlapping in zip(candidates, overlaps, strict=True)
        ]
        return np.less(distances, min_distance)

    return apply_nms(len(people), is_duplicate)


def _compute_pose_distance(a: Person, b: Person) -> float:
    visible = np.minimum(a.joint_scores, b.joint_scores) > MIN_VISIBLE_JOINT_SCORE
    if visible.sum() < _MIN_COMMON_JOINT_COUNT:
        return np.inf
    distances = np.linalg.norm(a.joints_2d - b.joints_2d, axis=1)[visible]
    return np.median(distances) / get_longer_side(np.array([a.box, b.box])).min()
