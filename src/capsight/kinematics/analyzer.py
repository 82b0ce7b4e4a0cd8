"""Kinematic analysis of one track, in blocks of bounded memory."""

import math
from collections.abc import Sequence

import numpy as np

from capsight.errors import CapsightError
from capsight.kinematics import body
from capsight.kinematics.angles import MIN_ANGLE_JOINT_SCORE, compute_angles
from capsight.kinematics.features import (
    INPUT_JOINTS,
    MIN_INPUT_JOINT_COUNT,
    MIN_INPUT_SCORE,
    REFERENCE_HEIGHT,
)
from capsight.kinematics.fitting import CONTEXT_LENGTH, FittedBlock, SkeletonFitter
from capsight.kinematics.gait import GaitDetector
from capsight.kinematics.lifter import SAMPLE_RATE, Lifter, load_shipped_lifter
from capsight.kinematics.repetitions import RepetitionCounter
from capsight.kinematics.signals import interpolate_series, smooth_series
from capsight.kinematics.vectors import compute_quaternions
from capsight.structures.crop import Size
from capsight.structures.kinematics import FittedPose, Kinematics, TrackSummary
from capsight.structures.skeleton import BODY

_BLOCK_LENGTH = 4 * CONTEXT_LENGTH  # frames at SAMPLE_RATE
MAX_DELAY_SECONDS = (_BLOCK_LENGTH + CONTEXT_LENGTH) / SAMPLE_RATE
MIN_HEIGHT, MAX_HEIGHT = 0.4, 2.6  # meters
_MAX_GAP_SECONDS = 1.05  # motion is not continued across a longer gap
_MAX_INTERPOLATION_SECONDS = 0.26  # from the nearest detection
_MIN_RUN_SECONDS = 0.4  # the pose of a shorter run is held, to give the lifter enough frames
# Over the image's longer side: a phone's main camera, with a field of view of 67 degrees.
_FOCAL_LENGTH = 0.75


class TrackAnalyzer:
    """Takes one person's detections in order, and returns one FittedPose for each.

    Args:
        person_id: the id for the summary.
        image_size: (width, height) in pixels.
        height: the person's height in meters; REFERENCE_HEIGHT is assumed without it.
        lifter: replaces the shipped network.
    """

    def __init__(
        self,
        person_id: int,
        image_size: Size,
        height: float | None = None,
        lifter: Lifter | None = None,
    ) -> None:
        validate_height(height)
        self._person_id, self._image_size, self._height = person_id, image_size, height
        self._scale = (height or REFERENCE_HEIGHT) / REFERENCE_HEIGHT
        self._fitter = SkeletonFitter(lifter or load_shipped_lifter())
        self._gait, self._repetitions = GaitDetector(person_id), RepetitionCounter(person_id)
        self._times: list[float] = []
        self._points: list[np.ndarray] = []
        self._scores: list[np.ndarray] = []
        self._emitted_count = 0  # of the buffered detections, which remain as context
        self._block_start = 0.0

    @property
    def summary(self) -> TrackSummary:
        """The scale, repetitions and gait; complete after `finish`."""
        return TrackSummary(
            self._person_id,
            self._height or REFERENCE_HEIGHT,
            self._height is None,
            tuple((self._scale * self._fitter.lengths).round(5).tolist()),
            tuple(self._repetitions.repetitions),
            tuple(self._gait.bouts),
        )

    def update(
        self, time: float, joints_2d: np.ndarray, joint_scores: np.ndarray
    ) -> list[FittedPose]:
        """Add BODY's joints [17, 2] in pixels and their scores [17], at `time` in seconds.

        Returns the poses of earlier detections that have become final, at most MAX_DELAY_SECONDS
        after their time.
        """
        shapes = np.shape(joints_2d), np.shape(joint_scores)
        expected = (len(BODY.joints), 2), (len(BODY.joints),)
        if shapes != expected:
            raise CapsightError(
                f"joints_2d and joint_scores have shapes {shapes}, expected {expected}"
            )
        if not math.isfinite(time):
            raise CapsightError(f"time is {time}, expected a finite number of seconds")
        is_continuous = not self._times or 0 <= time - self._times[-1] <= _MAX_GAP_SECONDS
        poses = [] if is_continuous else self.flush()
        if not self._times:
            self._block_start = time
        self._times.append(time)
        self._points.append(np.array(joints_2d, float))
        self._scores.append(np.array(joint_scores, float))
        if time >= self._block_start + MAX_DELAY_SECONDS:
            poses += self._process_block(_BLOCK_LENGTH)
        return poses

    def flush(self) -> list[FittedPose]:
        """Return all pending poses. Later detections keep the skeleton and the floor axes."""
        if not self._times:
            return []
        frame_count = (self._times[-1] - self._block_start) * SAMPLE_RATE + 1
        poses = self._process_block(CONTEXT_LENGTH * math.ceil(frame_count / CONTEXT_LENGTH))
        self._discard_detections(len(self._times))
        self._fitter.reset_continuity()
        return poses

    def finish(self) -> list[FittedPose]:
        """End the track, and return all pending poses."""
        poses = self.flush()
        self._gait.finish()
        self._repetitions.finish(self._gait.list_intervals())
        return poses

    def _process_block(self, block_length: int) -> list[FittedPose]:
        times, scores = np.array(self._times), np.array(self._scores)
        points = np.array(self._points) - np.divide(self._image_size, 2)
        points /= _FOCAL_LENGTH * max(self._image_size)
        is_finite = np.isfinite(points).all(-1) & np.isfinite(scores)
        points = np.where(is_finite[..., None], points, 0).clip(-10, 10)
        scores = np.where(is_finite, scores, 0).clip(0, 1)

        frames = np.arange(-CONTEXT_LENGTH, block_length + CONTEXT_LENGTH)
        grid = self._block_start + frames / SAMPLE_RATE
        grid_points, grid_scores = _resample_detections(grid, times, points, scores)
        first = int(grid.searchsorted(times[0] + 1e-6)) - 1
        first = 0 if self._emitted_count else max(first, 0)
        span = slice(first, max(int(grid.searchsorted(times[-1] - 1e-6)), first + 1) + 1)
        block = self._fitter.fit_block(grid_points, grid_scores, span)

        self._block_start += block_length / SAMPLE_RATE
        pending = slice(self._emitted_count, int(times.searchsorted(self._block_start)))
        smoothed_scores = smooth_series(grid_scores[span], 2, "edge")
        is_visible = (scores[pending] >= MIN_INPUT_SCORE) & (
            interpolate_series(times[pending], grid[span], smoothed_scores) >= MIN_ANGLE_JOINT_SCORE
        )
        poses = self._create_poses(times[pending], is_visible, grid[span], block)
        self._emitted_count = pending.stop
        context_start = self._block_start - CONTEXT_LENGTH / SAMPLE_RATE - 0.1
        self._discard_detections(max(int(times.searchsorted(context_start)) - 1, 0))
        return poses

    def _create_poses(
        self, times: np.ndarray, is_visible: np.ndarray, grid: np.ndarray, block: FittedBlock
    ) -> list[FittedPose]:
        if not len(times):
            return []
        joints, hinges, root, contacts, floor_axes = (
            interpolate_series(times, grid, values.astype(float)) for values in block
        )
        lengths = self._scale * self._fitter.lengths
        rotations = body.fit_rotations(joints, hinges, lengths)
        joints = body.compute_joints(rotations, lengths)
        angles = compute_angles(rotations, is_visible)
        self._gait.update(times, joints, rotations[:, body.PELVIS], is_visible)
        self._repetitions.update(times, angles, self._gait.list_intervals())
        quaternions = compute_quaternions(rotations)
        is_planted = contacts[:, ::-1] > 0.999
        root *= self._scale
        kinematics = map(Kinematics, root, quaternions, angles, is_planted, strict=True)
        return list(map(FittedPose, 1000 * joints @ floor_axes.mT, kinematics, strict=True))

    def _discard_detections(self, count: int) -> None:
        del self._times[:count], self._points[:count], self._scores[:count]
        self._emitted_count = max(self._emitted_count - count, 0)


def analyze_track(
    times: Sequence[float] | np.ndarray,
    joints_2d: Sequence[np.ndarray] | np.ndarray,
    joint_scores: Sequence[np.ndarray] | np.ndarray,
    image_size: Size,
    height: float | None = None,
    person_id: int = 1,
    lifter: Lifter | None = None,
) -> tuple[list[FittedPose], TrackSummary]:
    """Analyze a whole track: `times` [T] in seconds, `joints_2d` [T, 17, 2] and `joint_scores`."""
    counts = len(times), len(joints_2d), len(joint_scores)
    if len(set(counts)) > 1:
        raise CapsightError(
            f"times, joints_2d and joint_scores have lengths {counts}, expected equal lengths"
        )
    analyzer = TrackAnalyzer(person_id, image_size, height, lifter)
    poses = [
        pose
        for time, points, scores in zip(times, joints_2d, joint_scores, strict=True)
        for pose in analyzer.update(float(time), points, scores)
    ]
    poses += analyzer.finish()
    return poses, analyzer.summary


def validate_height(height: float | None) -> None:
    if height is not None and not MIN_HEIGHT <= height <= MAX_HEIGHT:
        raise CapsightError(f"height is {height:g}, expected {MIN_HEIGHT} to {MAX_HEIGHT} meters")


def _resample_detections(
    grid: np.ndarray, times: np.ndarray, points: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return points and scores at the times of `grid`, with scores of 0 outside the track."""
    weights = scores[..., None] + 1e-3
    rows = np.concatenate([points * weights, weights], axis=-1)
    # Two samples for each frame use every detection of a video at twice the rate.
    offset = 0.25 / SAMPLE_RATE
    rows = interpolate_series(grid - offset, times, rows) + interpolate_series(
        grid + offset, times, rows
    )
    distances = np.abs(grid[:, None] - times).min(1)
    margin = max((_MIN_RUN_SECONDS - (times[-1] - times[0])) / 2, 0.6 / SAMPLE_RATE)
    is_tracked = (grid >= times[0] - margin) & (grid <= times[-1] + margin)
    is_tracked &= distances <= _MAX_INTERPOLATION_SECONDS
    grid_scores = (rows[..., 2] / 2 - 1e-3).clip(0) * is_tracked[:, None]
    detected_counts = (grid_scores[:, INPUT_JOINTS] >= MIN_INPUT_SCORE).sum(1)
    if detected_counts.max() < MIN_INPUT_JOINT_COUNT:
        # The positions of joints with low scores are all that there is to lift.
        grid_scores[is_tracked] = np.maximum(grid_scores[is_tracked], 1.5 * MIN_INPUT_SCORE)
    return rows[..., :2] / rows[..., 2:], grid_scores
