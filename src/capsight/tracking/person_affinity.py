"""The association policy for people: motion, size, keypoints and appearance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from capsight.structures.boxes import box_area, box_intersection, get_box_center, get_longer_side
from capsight.structures.detections import Detections
from capsight.tracking.appearance import compute_appearance_distance
from capsight.tracking.track import Track

_MIN_FALLBACK_OVERLAP, _FALLBACK_GAIN = 0.5, 0.1
_MAX_SOLE_GAP_SECONDS, _MAX_SOLE_DISTANCE = 1.0, 0.8
_MAX_LOG_ASPECT_CHANGE = 0.4  # beyond it the posture has changed, and with it the visible colors


@dataclass(frozen=True)
class PersonAffinity:
    """A log-likelihood ratio of a match against a new person. Lengths are in longer box sides.

    The errors of position and size have heavy tails, so appearance can link a person who has
    fallen, and motion one who has turned around.

    Attributes:
        bias: The gain of a match without any error.
        position_sigma: The scale of the error of the predicted center, without a gap.
        size_sigma: The scale of the log ratio of the sizes, without a gap.
        sigma_growth: The increase of both scales for each second since the last observation.
        max_extrapolation_seconds: For how long a track continues at its mean velocity.
        appearance_weight: The cost of a unit of appearance distance.
        max_appearance_distance: A larger distance costs no more: a fall can hide the shirt.
        max_reidentification_distance: After a gap over `min_gap_seconds`, a detection that scores
            `min_reliable_score` and has a larger appearance distance is another person.
        keypoint_weight: The gain of identical keypoints.
        keypoint_sigma: The distance at which a keypoint's similarity is exp(-1/2).
    """

    bias: float = 11.0
    position_sigma: float = 0.08
    size_sigma: float = 0.12
    sigma_growth: float = 0.15
    max_extrapolation_seconds: float = 1.5
    appearance_weight: float = 6.0
    max_appearance_distance: float = 0.9
    max_reidentification_distance: float = 0.7
    min_gap_seconds: float = 0.5
    min_reliable_score: float = 0.6
    keypoint_weight: float = 2.0
    keypoint_sigma: float = 0.06

    def __call__(self, detections: Detections, tracks: Sequence[Track], time: float) -> np.ndarray:
        gaps = time - np.array([track.time for track in tracks])
        boxes = np.array([track.box for track in tracks])
        velocities = np.array([track.mean_velocity for track in tracks])
        shifts = velocities * np.minimum(gaps, self.max_extrapolation_seconds)[:, None]
        sizes, detected_sizes = get_longer_side(boxes), get_longer_side(detections.boxes)[:, None]
        scales = np.maximum(sizes, detected_sizes)

        offsets = get_box_center(detections.boxes)[:, None] - get_box_center(boxes) - shifts
        position_sigmas = self.position_sigma + self.sigma_growth * gaps
        position_errors = np.linalg.norm(offsets, axis=-1) / scales / position_sigmas
        size_errors = np.log(detected_sizes / sizes) / (self.size_sigma + self.sigma_growth * gaps)
        gains = self.bias - np.log(position_sigmas / self.position_sigma)
        gains = gains - 2 * np.log1p(position_errors**2 / 2) - 1.5 * np.log1p(size_errors**2 / 2)

        if detections.appearances is not None:
            appearances = np.array([track.appearance for track in tracks])
            distances = compute_appearance_distance(detections.appearances[:, None], appearances)
            gains -= self.appearance_weight * np.minimum(distances, self.max_appearance_distance)
            is_reliable = detections.scores[:, None] >= self.min_reliable_score
            aspect_changes = _compute_log_aspect(detections.boxes)[:, None] - _compute_log_aspect(
                boxes
            )
            is_reliable = is_reliable & (np.abs(aspect_changes) <= _MAX_LOG_ASPECT_CHANGE)
            is_different = is_reliable & (distances > self.max_reidentification_distance)
            gains[is_different & (gaps > self.min_gap_seconds)] = -np.inf
        if detections.keypoints is not None and detections.keypoint_scores is not None:
            keypoints = np.array([track.keypoints for track in tracks]) + shifts[:, None]
            errors = np.linalg.norm(detections.keypoints[:, None] - keypoints, axis=-1)
            similarities = np.exp(-((errors / scales[..., None] / self.keypoint_sigma) ** 2) / 2)
            weights = detections.keypoint_scores[:, None] * [t.keypoint_scores for t in tracks]
            gains += self.keypoint_weight * (weights * similarities).mean(-1)
        # As a last resort, a detection continues the recent track that it mostly overlaps.
        smaller_areas = np.minimum(box_area(detections.boxes)[:, None], box_area(boxes))
        overlaps = box_intersection(detections.boxes[:, None], boxes) / smaller_areas
        is_continuous = (overlaps >= _MIN_FALLBACK_OVERLAP) & (gaps <= self.min_gap_seconds)
        gains = np.where(is_continuous, np.maximum(gains, _FALLBACK_GAIN * overlaps), gains)
        # A fall changes position, size and colors at once, but a sole person has no competitor.
        if gains.shape == (1, 1) and gaps[0] <= _MAX_SOLE_GAP_SECONDS and np.isfinite(gains).all():
            distance = np.linalg.norm(get_box_center(detections.boxes) - get_box_center(boxes))
            if distance <= _MAX_SOLE_DISTANCE * scales.item():
                return np.maximum(gains, _FALLBACK_GAIN)
        return gains


def _compute_log_aspect(boxes: np.ndarray) -> np.ndarray:
    return np.log((boxes[:, 2] - boxes[:, 0]) / (boxes[:, 3] - boxes[:, 1]))
