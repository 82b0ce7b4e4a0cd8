"""Fitting one skeleton to consecutive blocks of a track."""

from typing import NamedTuple

import numpy as np

from capsight.kinematics import body
from capsight.kinematics.features import INPUT_JOINTS
from capsight.kinematics.lifter import SAMPLE_RATE, WINDOW_STRIDE, LiftedMotion, Lifter
from capsight.kinematics.reprojection import reduce_reprojection_error
from capsight.kinematics.signals import smooth_series
from capsight.kinematics.trajectory import (
    ANKLES,
    HIPS,
    estimate_root_path,
    pin_planted_feet,
    solve_leg_rotations,
)
from capsight.kinematics.vectors import build_frames

CONTEXT_LENGTH = WINDOW_STRIDE  # frames before and after a block
_GRAVITY_MEMORY_SECONDS = 15.0
HEADING_SECONDS = 2.0  # forward is the mean direction faced during this time


class FittedBlock(NamedTuple):
    """Motion at SAMPLE_RATE in floor axes, and in meters for a person of REFERENCE_HEIGHT."""

    joints: np.ndarray  # [T, 17, 3], from the pelvis
    hinges: np.ndarray  # [T, 4, 3]
    root: np.ndarray  # [T, 3]
    is_planted: np.ndarray  # [T, 2], right and left
    floor_axes: np.ndarray  # [T, 3, 3], from floor axes to camera axes


class SkeletonFitter:
    """Holds what a track's blocks share: bone lengths, gravity, heading and origin."""

    def __init__(self, lifter: Lifter) -> None:
        self._lifter = lifter
        self.lengths = body.REFERENCE_LENGTHS
        self._is_calibrated = False
        self._up_sum, self._right, self._origin = np.zeros((3, 3))
        self.reset_continuity()

    def reset_continuity(self) -> None:
        """Declare that the next block does not adjoin the previous one."""
        self._known_path, self._known_ankles = np.empty((0, 3)), np.empty((0, 2, 3))

    def fit_block(self, points: np.ndarray, scores: np.ndarray, span: slice) -> FittedBlock:
        """Fit the frames in `span` of a block that has CONTEXT_LENGTH more frames at each end.

        Args:
            points: [T, 17, 2] at SAMPLE_RATE, from the principal point, in focal lengths.
            scores: [T, 17].
            span: the frames in which the person is tracked, at least two.
        """
        motion = self._lifter.lift_motion(points[:, INPUT_JOINTS], scores[:, INPUT_JOINTS])
        motion = LiftedMotion(*(values[span] for values in motion))
        if not self._is_calibrated:
            self.lengths = body.estimate_bone_lengths(motion.joints)
            hip_axes = np.subtract(*motion.joints[:, HIPS].swapaxes(0, 1))
            self._right = hip_axes[: round(HEADING_SECONDS * SAMPLE_RATE)].mean(0)
        block = slice(CONTEXT_LENGTH - span.start, len(points) - CONTEXT_LENGTH - span.start)
        floor_axes = self._update_floor_axes(motion.up, scores[span].mean(1), block)
        camera_path = (motion.root[:, None] @ floor_axes)[:, 0]

        joints = reduce_reprojection_error(motion.joints, motion.root, points[span], scores[span])
        rotations = body.fit_rotations(
            joints @ floor_axes, motion.hinges @ floor_axes, self.lengths
        )
        joints = body.compute_joints(rotations, self.lengths)
        root, contacts = estimate_root_path(joints, camera_path, motion.contacts, self._known_path)
        ankles, is_planted = pin_planted_feet(
            joints[:, ANKLES] + root[:, None],
            smooth_series(contacts, 1) > 0.6,
            self._known_ankles,
        )
        offsets = ankles - root[:, None] - joints[:, HIPS]
        rotations = solve_leg_rotations(rotations, offsets, self.lengths)

        # The next block's context starts here, and its first frame is this block's last.
        overlap = slice(block.stop - CONTEXT_LENGTH, block.stop + 1)
        self._known_path, self._known_ankles = root[overlap], ankles[overlap]
        if not self._is_calibrated:
            self._origin, self._is_calibrated = root[0] * (1, 0, 1), True
        return FittedBlock(
            body.compute_joints(rotations, self.lengths),
            rotations[:, body.PROXIMAL_SEGMENTS, :, 2],
            root - self._origin,
            is_planted,
            floor_axes,
        )

    def _update_floor_axes(self, up: np.ndarray, weights: np.ndarray, block: slice) -> np.ndarray:
        """Return axes [T, 3, 3] that move from the last estimate to the new one in `block`."""
        previous_sum = self._up_sum
        decay = np.exp(-(block.stop - block.start) / SAMPLE_RATE / _GRAVITY_MEMORY_SECONDS)
        self._up_sum = decay * previous_sum + (weights + 1e-3) @ up
        if not len(self._known_path):
            previous_sum = self._up_sum
        fractions = np.interp(np.arange(len(up)), (block.start, block.stop), (0, 1))[:, None]
        return build_frames(previous_sum + fractions * (self._up_sum - previous_sum), self._right)
