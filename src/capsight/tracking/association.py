"""Association of detections with tracks: affinity functions and the assignment."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy

from capsight.structures.boxes import box_area, box_intersection, distance_iou
from capsight.structures.detections import Detections
from capsight.tracking.track import Track


class Affinity(Protocol):
    """The association policy of a `Tracker`."""

    def __call__(self, detections: Detections, tracks: Sequence[Track], time: float) -> np.ndarray:
        """Return the gain [detections, tracks] of each match. Only a positive one is allowed."""


@dataclass(frozen=True)
class BoxAffinity:
    """The distance IoU (DIoU) of a detection and a track's predicted box, minus a threshold.

    Attributes:
        threshold: The DIoU that a match must exceed, including the containment term.
        containment_weight: The weight of an added term, the fraction of the track's box inside
            the detection. It suits tracks whose boxes are tighter than the detector's, in pixels.
        max_extrapolation_seconds: For how long a track continues at its last velocity.
        weight_by_score: Multiply by the geometric mean of the two scores, so that a low-score
            detection does not take a track from a high-score one.
    """

    threshold: float = 0.0
    containment_weight: float = 0.0
    max_extrapolation_seconds: float = 0.0
    weight_by_score: bool = False

    def __call__(self, detections: Detections, tracks: Sequence[Track], time: float) -> np.ndarray:
        boxes = detections.boxes[:, None]
        predicted = np.array(
            [track.predict_box(time, self.max_extrapolation_seconds) for track in tracks]
        )
        containment = box_intersection(boxes, predicted) / box_area(predicted).clip(1)
        similarity = distance_iou(boxes, predicted) + self.containment_weight * containment
        gains = similarity - self.threshold
        if self.weight_by_score:
            gains *= np.sqrt(np.outer(detections.scores, [track.score for track in tracks]))
        return gains


def match_detections(
    detections: Detections, tracks: Sequence[Track], time: float, affinity: Affinity
) -> dict[int, Track]:
    """Return the one-to-one matches with the maximum total affinity, by row of `detections`."""
    if not (len(detections) and tracks):
        return {}
    gains = affinity(detections, tracks, time).clip(0)
    if (gains > 0).sum(0).max() <= 1 and (gains > 0).sum(1).max() <= 1:
        rows, columns = np.nonzero(gains)  # unambiguous: avoids the slow import of scipy.optimize
    else:
        rows, columns = scipy.optimize.linear_sum_assignment(gains, maximize=True)
    pairs = zip(rows, columns, strict=True)
    return {int(row): tracks[column] for row, column in pairs if gains[row, column] > 0}
