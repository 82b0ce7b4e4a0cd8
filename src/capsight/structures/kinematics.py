"""The output of kinematic analysis. docs/kinematics.md defines the axes and the angles."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

# The rigid body segments, in the order of `Kinematics.rotations`.
BODY_SEGMENT_NAMES = (
    *("pelvis", "trunk", "shoulder_girdle", "head"),
    *("right_thigh", "right_shank", "left_thigh", "left_shank"),
    *("left_upper_arm", "left_forearm", "right_upper_arm", "right_forearm"),
)
ANGLE_NAMES = (
    *(
        f"{side}_{angle}"
        for angle in (
            *("knee_flexion", "hip_flexion", "hip_adduction"),
            *("elbow_flexion", "shoulder_elevation", "shoulder_plane"),
        )
        for side in ("left", "right")
    ),
    *("trunk_inclination", "trunk_lateral_lean", "trunk_rotation"),
)


@dataclass(frozen=True)
class Kinematics:
    """One person in one frame, in floor axes: x forward, y up and z to the right."""

    root_position: np.ndarray  # [3], the pelvis in meters
    rotations: np.ndarray  # [len(BODY_SEGMENT_NAMES), 4], quaternions (x, y, z, w)
    angles: np.ndarray  # [len(ANGLE_NAMES)], degrees; NaN where a joint is not visible
    foot_contacts: np.ndarray  # [2], whether the left and the right foot are planted


@dataclass(frozen=True)
class FittedPose:
    joints_3d: np.ndarray  # [17, 3], mm from the pelvis in camera axes
    kinematics: Kinematics


@dataclass(frozen=True)
class Repetition:
    person: int
    start: float  # seconds
    turn: float  # the time of the greatest excursion
    end: float
    set: int  # counts a person's sets from 1
    angle: str  # the angle that was counted; without a side, the mean of both
    minimum: float  # degrees
    maximum: float
    ranges: Mapping[str, float]  # the range of motion of each visible angle

    @property
    def range_of_motion(self) -> float:
        return round(self.maximum - self.minimum, 1)

    @property
    def tempo(self) -> tuple[float, float]:
        """The seconds to the turn, and back."""
        return round(self.turn - self.start, 3), round(self.end - self.turn, 3)


@dataclass(frozen=True)
class GaitBout:
    """Consecutive steps. A pair is the (left, right) means, and its symmetry is min / max."""

    person: int
    start: float  # seconds
    end: float
    step_count: int
    cadence: float  # steps per minute
    step_times: tuple[float, float]  # seconds
    step_lengths: tuple[float, float]  # meters

    @property
    def step_time_symmetry(self) -> float:
        return round(min(self.step_times) / max(self.step_times), 3)

    @property
    def step_length_symmetry(self) -> float:
        return round(min(self.step_lengths) / max(self.step_lengths), 3)


@dataclass(frozen=True)
class TrackSummary:
    person: int
    height: float  # meters
    is_height_assumed: bool
    bone_lengths: tuple[float, ...]  # meters, in the order of BODY.edges
    repetitions: tuple[Repetition, ...] = ()
    gait: tuple[GaitBout, ...] = ()
