"""The output of pose prediction."""

from dataclasses import dataclass, replace

import numpy as np

from capsight.structures.crop import Box
from capsight.structures.kinematics import Kinematics

# A joint with a lower score is occluded, outside the frame or uncertain.
MIN_VISIBLE_JOINT_SCORE = 0.5
# A joint with a lower score has no usable position.
MIN_BOX_JOINT_SCORE = 0.04


@dataclass(frozen=True)
class Heatmaps:
    maps: np.ndarray  # [joints, height, width]
    box: Box  # the image region that the maps cover; it may extend outside the image


@dataclass(frozen=True)
class Person:
    id: int
    score: float
    box: Box
    joints_2d: np.ndarray  # [joints, 2], source pixels
    joint_scores: np.ndarray  # [joints], from 0 to 1
    joints_3d: np.ndarray | None  # [joints, 3], mm from the pelvis; None for a 2D-only model
    heatmaps: Heatmaps | None = None  # only on request
    kinematics: Kinematics | None = None  # only from `analyze`

    def __post_init__(self) -> None:
        joint_count = len(self.joint_scores)
        for name, joints, axis_count in (
            ("joints_2d", self.joints_2d, 2),
            ("joints_3d", self.joints_3d, 3),
        ):
            if joints is not None and joints.shape != (joint_count, axis_count):
                raise ValueError(
                    f"{name} has shape {joints.shape}, expected {(joint_count, axis_count)} "
                    f"for {joint_count} scores"
                )

    def select_joints(self, indices: list[int]) -> Person:
        """Return the person with only the joints at `indices`, in that order."""
        return replace(
            self,
            joints_2d=self.joints_2d[indices],
            joint_scores=self.joint_scores[indices],
            joints_3d=None if self.joints_3d is None else self.joints_3d[indices],
            heatmaps=self.heatmaps and replace(self.heatmaps, maps=self.heatmaps.maps[indices]),
        )


@dataclass(frozen=True)
class PoseFrame:
    index: int
    time: float  # seconds from the first frame
    people: tuple[Person, ...]


def compute_pose_scores(joint_scores: np.ndarray) -> np.ndarray:
    """Return the mean of the best third of `joint_scores` [..., J]: a portrait shows no more."""
    top_count = max(1, round(joint_scores.shape[-1] / 3))
    return np.sort(joint_scores)[..., -top_count:].mean(-1)
