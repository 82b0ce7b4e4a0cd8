"""Matching and average precision of ranked detections. D counts detections, K IoU thresholds."""

import numpy as np

# Integer boxes often meet a threshold exactly, and rounding errors must not decide those cases.
_IOU_EPSILON = 1e-9


def meets_threshold(iou: np.ndarray, threshold: np.ndarray | float) -> np.ndarray:
    return iou >= threshold - _IOU_EPSILON


def rank_by_score(scores: np.ndarray) -> np.ndarray:
    """Return indices by descending score. The sort is stable, so ties are deterministic."""
    return np.argsort(-scores, kind="stable")


def match_detections(scores: np.ndarray, ious: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return true-positive flags [D, K], given the IoU with each target [D, targets].

    By descending score, each detection takes the unmatched target with the highest IoU.
    """
    true_positives = np.zeros((len(scores), len(thresholds)), bool)
    is_matched = np.zeros((len(thresholds), ious.shape[1]), bool)
    for detection in rank_by_score(scores) if ious.size else ():
        available_ious = np.where(is_matched, -1.0, ious[detection])
        true_positives[detection] = hit = meets_threshold(available_ious.max(1), thresholds)
        is_matched[hit, available_ious.argmax(1)[hit]] = True
    return true_positives


def compute_average_precision(
    scores: np.ndarray, true_positives: np.ndarray, target_count: int
) -> np.ndarray:
    """Return the trapezoid area [K] under the raw precision-recall points, from precision 1."""
    ranked = true_positives[rank_by_score(scores)]
    precision = ranked.cumsum(0) / np.arange(1, len(ranked) + 1)[:, None]
    previous = np.concatenate([np.ones((1, ranked.shape[1])), precision])[:-1]
    return (ranked * (previous + precision) / 2).sum(0) / target_count
