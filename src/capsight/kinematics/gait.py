"""Steps of walking and running, from the distance between the ankles along the direction faced.

A foot strike is an extremum of that distance, a variant of the method of Zeni et al. 2008.
"""

from typing import NamedTuple

import numpy as np

from capsight.kinematics.signals import find_turning_points
from capsight.kinematics.trajectory import ANKLES
from capsight.kinematics.vectors import compute_dot, normalize_vectors
from capsight.structures.kinematics import GaitBout

_MIN_STRIDE_EXCURSION = 0.3  # of the pelvis's height above the lower ankle
_MIN_STEP_SECONDS, _MAX_STEP_SECONDS = 0.15, 1.2
_MIN_STEP_COUNT = 2  # one of each foot
# A shorter bout may be a change of stance, unless its steps are long.
_SUSTAINED_STEP_COUNT, _LONG_STEP_METERS = 4, 0.3
_MIN_STEP_METERS = 0.05
_MIN_UPRIGHT_COSINE = 0.6


class _Strike(NamedTuple):
    time: float
    distance: float  # meters by which the left ankle leads


class GaitDetector:
    def __init__(self, person_id: int) -> None:
        self.bouts: list[GaitBout] = []
        self._person_id = person_id
        self._samples = np.empty((0, 3))  # time, distance and leg height, since the last strike
        self._strikes: list[_Strike] = []

    def list_intervals(self) -> list[tuple[float, float]]:
        """Return the start and end of each sustained bout, including the one in progress."""
        intervals = [
            (bout.start, bout.end)
            for bout in self.bouts
            if bout.step_count >= _SUSTAINED_STEP_COUNT
        ]
        if len(self._strikes) > _SUSTAINED_STEP_COUNT:
            intervals.append((self._strikes[0].time, self._strikes[-1].time))
        return intervals

    def update(
        self, times: np.ndarray, joints: np.ndarray, pelvis: np.ndarray, is_visible: np.ndarray
    ) -> None:
        """Add `joints` [T, 17, 3] and `pelvis` rotations [T, 3, 3] in floor axes."""
        right, left = joints[:, ANKLES].swapaxes(0, 1)
        forward = normalize_vectors(np.cross((0, 1, 0), pelvis[..., 2]))
        is_usable = is_visible[:, ANKLES].any(1) & (pelvis[:, 1, 1] > _MIN_UPRIGHT_COSINE)
        heights = -np.minimum(right[:, 1], left[:, 1])
        samples = np.column_stack([times, compute_dot(left - right, forward), heights])
        samples = np.concatenate([self._samples, samples[is_usable]])
        if not len(samples):
            return
        sample_times, distances, heights = samples.T
        extrema = find_turning_points(distances, _MIN_STRIDE_EXCURSION * max(heights.max(), 0.2))
        for index in extrema[:-1]:
            if index > 0:
                self._add_strike(_interpolate_extremum(sample_times, distances, index))
        recent = int(sample_times.searchsorted(sample_times[-1] - 3 * _MAX_STEP_SECONDS))
        self._samples = samples[max([recent, *extrema[-2:-1]]) :]

    def finish(self) -> None:
        """Add the last strike, which no step confirms, and close the bout in progress."""
        times, distances, _ = self._samples.T
        if self._strikes and len(times):
            index = int(np.argmax(-np.sign(self._strikes[-1].distance) * distances))
            if 0 < index < len(times) - 1:
                self._add_strike(_interpolate_extremum(times, distances, index))
        self._close_bout()

    def _add_strike(self, strike: _Strike) -> None:
        if self._strikes:
            previous = self._strikes[-1]
            is_step = _MIN_STEP_SECONDS <= strike.time - previous.time <= _MAX_STEP_SECONDS
            if not is_step or strike.distance * previous.distance >= 0:
                self._close_bout()
        if abs(strike.distance) >= _MIN_STEP_METERS:
            self._strikes.append(strike)

    def _close_bout(self) -> None:
        strikes, self._strikes = self._strikes, []
        if len(strikes) <= _MIN_STEP_COUNT:
            return
        times, distances = np.transpose(strikes)
        if len(strikes) <= _SUSTAINED_STEP_COUNT and np.abs(distances).min() < _LONG_STEP_METERS:
            return
        is_left = distances[1:] > 0

        def compute_side_means(values: np.ndarray) -> tuple[float, float]:
            return round(float(values[is_left].mean()), 3), round(float(values[~is_left].mean()), 3)

        step_times = compute_side_means(np.diff(times))
        self.bouts.append(
            GaitBout(
                self._person_id,
                round(float(times[0]), 3),
                round(float(times[-1]), 3),
                len(strikes) - 1,
                round(120 / sum(step_times), 1),
                step_times,
                compute_side_means(np.abs(distances[1:])),
            )
        )


def _interpolate_extremum(times: np.ndarray, values: np.ndarray, index: int) -> _Strike:
    """Locate an extremum between frames, as the vertex of a parabola through three of them."""
    before, center, after = values[index - 1 : index + 2].tolist()
    curvature = before - 2 * center + after
    shift = np.clip((before - after) / (2 * curvature), -0.5, 0.5) if curvature else 0
    return _Strike(float(np.interp(shift, (-1, 0, 1), times[index - 1 : index + 2])), center)
