"""The state of one tracked object, with a constant-velocity motion model."""

from dataclasses import dataclass, field

import numpy as np

from capsight.structures.detections import Detections
from capsight.tracking.appearance import blend_appearances

_VELOCITY_TIME_CONSTANT_SECONDS = 0.15
_MEAN_VELOCITY_TIME_CONSTANT_SECONDS = 0.6
_APPEARANCE_TIME_CONSTANT_SECONDS = 0.5


@dataclass(eq=False)
class Track:
    """The last observation of an object. Positions are in the units of its detections."""

    id: int
    box: np.ndarray  # [4]
    score: float
    time: float  # seconds
    keypoints: np.ndarray | None = None  # [J, 2]
    keypoint_scores: np.ndarray | None = None  # [J]
    appearance: np.ndarray | None = None  # a moving average over the matched detections
    appearance_time: float = 0.0
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))  # of the center, per second
    # Averaged over a longer time, for extrapolation through an occlusion.
    mean_velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def predict_box(self, time: float, max_extrapolation_seconds: float) -> np.ndarray:
        """Return the box [4] at `time`."""
        elapsed = min(time - self.time, max_extrapolation_seconds)
        return self.box + np.tile(self.velocity, 2) * elapsed

    def update(self, detections: Detections, row: int, time: float) -> None:
        """Move the track to one row of `detections`, and update its velocity and appearance."""
        box = detections.boxes[row]
        if (elapsed := time - self.time) > 0:
            velocity = (box - self.box).reshape(2, 2).mean(0) / elapsed
            weight = min(1, elapsed / _VELOCITY_TIME_CONSTANT_SECONDS)
            self.velocity += weight * (velocity - self.velocity)
            weight = min(1, elapsed / _MEAN_VELOCITY_TIME_CONSTANT_SECONDS)
            self.mean_velocity += weight * (velocity - self.mean_velocity)
        self.box, self.score, self.time = box, float(detections.scores[row]), time
        if detections.keypoints is not None:
            self.keypoints = detections.keypoints[row]
        if detections.keypoint_scores is not None:
            self.keypoint_scores = detections.keypoint_scores[row]
        if detections.appearances is not None:
            self._update_appearance(detections.appearances[row], time)

    def _update_appearance(self, appearance: np.ndarray, time: float) -> None:
        if self.appearance is not None:
            rate = min(0.5, (time - self.appearance_time) / _APPEARANCE_TIME_CONSTANT_SECONDS)
            appearance = blend_appearances(self.appearance, appearance, rate)
        self.appearance, self.appearance_time = appearance, time
