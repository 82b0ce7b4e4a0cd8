"""A track's last detection, against which its propagated poses are verified."""

from dataclasses import dataclass

import numpy as np
from PIL.Image import Image

from capsight.predict.pose.estimator import Observation
from capsight.structures.boxes import box_iou, get_longer_side
from capsight.structures.crop import Box
from capsight.tracking.appearance import compute_appearance_distance
from capsight.tracking.thumbnails import create_thumbnail

_MAX_APPEARANCE_DISTANCE, _MAX_SIZE_RATIO = 0.5, 1.4
_PATCH_SIZE = 8, 8
_MAX_PATCH_DIFFERENCE = 15  # the mean over pixels and channels, from 0 to 255
_MIN_STATIONARY_IOU = 0.5


@dataclass(frozen=True)
class LastDetection:
    box: Box
    observation: Observation  # the pose in `box`, with the box of its joints
    patch: np.ndarray  # a thumbnail of `box`
    max_score: float  # of all the track's detections

    @classmethod
    def create(
        cls, image: Image, box: Box, observation: Observation, max_score: float
    ) -> LastDetection:
        return cls(box, observation, create_thumbnail(image, _PATCH_SIZE, "RGB", box), max_score)

    def convert_joint_box(self, joint_box: Box) -> np.ndarray:
        """Return the box that the detector would give a pose with `joint_box`."""
        return np.add(joint_box, self.box) - self.observation.person.box

    def compute_distance(self, observation: Observation) -> float:
        """Return the appearance distance of `observation`."""
        appearances = observation.appearance, self.observation.appearance
        return float(compute_appearance_distance(*appearances))

    def is_similar(self, observation: Observation) -> bool:
        """Return whether `observation` has about the detected size and appearance."""
        smaller, larger = sorted(get_longer_side(np.array([observation.person.box, self.box])))
        return (
            larger <= _MAX_SIZE_RATIO * smaller
            and self.compute_distance(observation) <= _MAX_APPEARANCE_DISTANCE
        )

    def is_stationary(self, observation: Observation, image: Image) -> bool:
        """Return whether `observation` is at the detected box, whose pixels have not changed."""
        if box_iou(np.array(observation.person.box), np.array(self.box)) < _MIN_STATIONARY_IOU:
            return False
        patch = create_thumbnail(image, _PATCH_SIZE, "RGB", self.box)
        return bool(np.abs(patch - self.patch).mean() <= _MAX_PATCH_DIFFERENCE)
