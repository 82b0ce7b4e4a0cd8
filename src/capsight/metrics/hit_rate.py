"""The hit rate, which the VideoCapsuleNet paper reports as "f-mAP" and "v-mAP".

It is not an average precision: it ranks nothing, ignores the predicted class and counts no false
positives. A video is given as the intersection and union [frames, 2] of its frames with action.
"""

from collections.abc import Sequence

import numpy as np

from capsight.metrics.masks import compute_summed_iou
from capsight.metrics.ranking import meets_threshold


def compute_frame_hit_rate(videos: Sequence[np.ndarray], thresholds: np.ndarray) -> np.ndarray:
    """Return the fraction of all frames whose IoU meets each threshold."""
    intersection, union = np.concatenate(videos).T
    return _compute_hit_rate(intersection / np.maximum(union, 1e-12), thresholds)


def compute_video_hit_rate(videos: Sequence[np.ndarray], thresholds: np.ndarray) -> np.ndarray:
    """Return the fraction of videos whose summed IoU meets each threshold."""
    return _compute_hit_rate(np.array([compute_summed_iou(video) for video in videos]), thresholds)


def _compute_hit_rate(ious: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return meets_threshold(ious[:, None], thresholds).mean(0)
