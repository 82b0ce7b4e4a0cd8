"""Frame and video average precision, by the rules of ACT (Kalogeiton et al. 2017)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from capsight.metrics.ranking import compute_average_precision, match_detections, rank_by_score
from capsight.structures.boxes import box_iou

_NMS_IOU = 0.3


@dataclass(frozen=True)
class BoxTube:
    """A detected or ground-truth actor of one class."""

    indices: np.ndarray  # [N], frame indices in ascending order
    boxes: np.ndarray  # [N, 4]
    score: float = 1.0
    frame_scores: np.ndarray | float = 1.0  # [N]; a box's score is this times `score`


# The detected and the ground-truth tubes of one class in one video.
type VideoTubes = tuple[Sequence[BoxTube], Sequence[BoxTube]]
# Detection scores [D], true-positive flags [D, thresholds], and the ground-truth count.
type Matches = tuple[np.ndarray, np.ndarray, int]
type Matcher = Callable[[VideoTubes, np.ndarray], Matches]


def tube_iou(first: BoxTube, second: BoxTube) -> float:
    """Return the mean box IoU over shared frames, times the temporal IoU."""
    shared, first_rows, second_rows = np.intersect1d(first.indices, second.indices, True, True)
    union_length = len(first.indices) + len(second.indices) - len(shared)
    return float(box_iou(first.boxes[first_rows], second.boxes[second_rows]).sum() / union_length)


def tube_nms(tubes: Sequence[BoxTube]) -> list[BoxTube]:
    """Apply greedy non-maximum suppression. The result is sorted by descending score."""
    kept: list[BoxTube] = []
    for index in rank_by_score(np.array([tube.score for tube in tubes])):
        if all(tube_iou(tubes[index], other) <= _NMS_IOU for other in kept):
            kept.append(tubes[index])
    return kept


def match_tubes(video: VideoTubes, thresholds: np.ndarray) -> Matches:
    """Match for video-AP, where a detection is a whole tube."""
    detections, targets = tube_nms(video[0]), video[1]
    scores = np.array([tube.score for tube in detections])
    ious = np.array([[tube_iou(tube, target) for target in targets] for tube in detections])
    ious = ious.reshape(len(detections), len(targets))
    return scores, match_detections(scores, ious, thresholds), len(targets)


def match_boxes(video: VideoTubes, thresholds: np.ndarray) -> Matches:
    """Match for frame-AP, where a detection is one box in one frame."""
    (indices, boxes, scores), (target_indices, target_boxes, _) = map(_flatten_tubes, video)
    true_positives = np.zeros((len(scores), len(thresholds)), bool)
    for index in np.intersect1d(indices, target_indices):
        in_frame = indices == index
        ious = box_iou(boxes[in_frame, None], target_boxes[target_indices == index])
        true_positives[in_frame] = match_detections(scores[in_frame], ious, thresholds)
    return scores, true_positives, len(target_indices)


def _flatten_tubes(tubes: Sequence[BoxTube]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the frame index [N], box [N, 4] and score [N] of every box of `tubes`."""
    if not tubes:
        return np.zeros(0, int), np.zeros((0, 4)), np.zeros(0)
    scores = [np.full(len(tube.indices), tube.score) * tube.frame_scores for tube in tubes]
    return (
        np.concatenate([tube.indices for tube in tubes]),
        np.concatenate([tube.boxes for tube in tubes]),
        np.concatenate(scores),
    )


def compute_class_ap(
    videos: Iterable[VideoTubes], matcher: Matcher, thresholds: np.ndarray
) -> np.ndarray:
    """Return one class's AP at each threshold. Some video must have ground truth for it."""
    scores, true_positives, counts = zip(
        *(matcher(video, thresholds) for video in videos), strict=True
    )
    return compute_average_precision(
        np.concatenate(scores), np.concatenate(true_positives), sum(counts)
    )
