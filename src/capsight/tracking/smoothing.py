"""Joint smoothing with the 1€ filter (Casiez et al. 2012), whose cutoff rises with speed."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from capsight.structures.poses import Person, PoseFrame

_MIN_CUTOFF_HZ = 1.5
_CUTOFF_SLOPE = 25.0  # hertz per (body length per second)
_VELOCITY_CUTOFF_HZ = 3.0
_BODY_LENGTH_MM = 1700.0
_STATE_TIMEOUT_SECONDS = 0.5


class _OneEuroFilter:
    def __init__(self, joints: np.ndarray) -> None:
        self.filtered, self.measured, self.velocity = joints, joints, np.zeros_like(joints)

    def update(self, joints: np.ndarray, elapsed: float, body_length: float) -> np.ndarray:
        velocity, self.measured = (joints - self.measured) / elapsed, joints
        self.velocity += _compute_alpha(_VELOCITY_CUTOFF_HZ, elapsed) * (velocity - self.velocity)
        speed = np.linalg.norm(self.velocity, axis=1, keepdims=True) / body_length
        alpha = _compute_alpha(_MIN_CUTOFF_HZ + _CUTOFF_SLOPE * speed, elapsed)
        self.filtered = self.filtered + alpha * (joints - self.filtered)
        return self.filtered


def _compute_alpha(cutoff_hz: float | np.ndarray, elapsed: float) -> float | np.ndarray:
    """Return the weight of a new sample in a first-order low-pass filter."""
    return 1 / (1 + 1 / (math.tau * cutoff_hz * elapsed))


class _TrackState(NamedTuple):
    time: float
    filter_2d: _OneEuroFilter
    filter_3d: _OneEuroFilter | None


class PoseSmoother:
    """Smooths the joints of each track id over the consecutive frames of one shot."""

    def __init__(self) -> None:
        self._states: dict[int, _TrackState] = {}

    def update(self, frame: PoseFrame) -> PoseFrame:
        """Return `frame` with smoothed `joints_2d` and `joints_3d`."""
        self._states = {
            track_id: state
            for track_id, state in self._states.items()
            if 0 < frame.time - state.time < _STATE_TIMEOUT_SECONDS
        }
        people = tuple(self._smooth_person(person, frame.time) for person in frame.people)
        return dataclasses.replace(frame, people=people)

    def _smooth_person(self, person: Person, time: float) -> Person:
        joints_2d, joints_3d = person.joints_2d, person.joints_3d
        if (state := self._states.get(person.id)) is None:
            filter_3d = None if joints_3d is None else _OneEuroFilter(joints_3d)
            self._states[person.id] = _TrackState(time, _OneEuroFilter(joints_2d), filter_3d)
            return person
        self._states[person.id], elapsed = state._replace(time=time), time - state.time
        body_length = max(1, np.ptp(joints_2d, axis=0).max())
        joints_2d = state.filter_2d.update(joints_2d, elapsed, body_length)
        if state.filter_3d is not None and joints_3d is not None:
            joints_3d = state.filter_3d.update(joints_3d, elapsed, _BODY_LENGTH_MM)
        return dataclasses.replace(person, joints_2d=joints_2d, joints_3d=joints_3d)
