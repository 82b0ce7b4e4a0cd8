"""Repetitions of any periodic exercise: sets of similar excursions of one joint angle."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from capsight.kinematics.signals import find_turning_points
from capsight.structures.kinematics import ANGLE_NAMES, Repetition

type Interval = tuple[float, float]

# Each angle that can be counted: the least range of motion in degrees, and its priority.
_COUNTED_ANGLES = {
    "knee_flexion": (30, 1.5),
    "hip_flexion": (30, 1.0),
    "hip_adduction": (20, 1.0),
    "elbow_flexion": (40, 0.8),
    "shoulder_elevation": (40, 0.8),
    "trunk_inclination": (30, 0.9),
    "trunk_lateral_lean": (25, 0.9),
    "trunk_rotation": (35, 0.6),
}
_MIN_DURATION_SECONDS, _MAX_DURATION_SECONDS, _MAX_REST_SECONDS = 0.3, 15.0, 6.0
_MIN_AMPLITUDE_RATIO, _MIN_DURATION_RATIO = 0.5, 0.4  # between consecutive repetitions
_MAX_POSE_DIFFERENCE = 22.0  # RMS degrees between the turns of consecutive repetitions
_ONSET_FRACTION = 0.08  # of the excursion, at which a repetition starts and ends
_REST_FRACTION = 0.35
_BUFFER_SECONDS, _CONTEXT_SECONDS = 150.0, 30.0
_POSE_COLUMNS = [index for index, name in enumerate(ANGLE_NAMES) if not name.endswith("plane")]


class _Cycle(NamedTuple):
    start: int  # row indices
    turn: int
    end: int
    amplitude: float  # degrees


class _Set(NamedTuple):
    score: float
    angle: str
    values: np.ndarray
    cycles: list[_Cycle]


class RepetitionCounter:
    def __init__(self, person_id: int) -> None:
        self.repetitions: list[Repetition] = []
        self._person_id = person_id
        self._times, self._angles = np.empty(0), np.empty((0, len(ANGLE_NAMES)))
        self._final_time = -np.inf  # repetitions that turn earlier have been reported

    def update(self, times: np.ndarray, angles: np.ndarray, gait: Sequence[Interval]) -> None:
        """Add `angles` [T, len(ANGLE_NAMES)]. Cycles within the `gait` intervals are steps."""
        if len(self._times) and not 0 <= times[0] - self._times[-1] <= _MAX_REST_SECONDS:
            self.finish(gait)
        self._times = np.concatenate([self._times, times])
        self._angles = np.concatenate([self._angles, angles])
        if times[-1] - self._times[0] > _BUFFER_SECONDS:
            self._report_repetitions(times[-1] - _CONTEXT_SECONDS, gait)
            is_kept = self._times > self._final_time - _CONTEXT_SECONDS
            self._times, self._angles = self._times[is_kept], self._angles[is_kept]

    def finish(self, gait: Sequence[Interval]) -> None:
        self._report_repetitions(np.inf, gait)
        self._times, self._angles, self._final_time = self._times[:0], self._angles[:0], -np.inf

    def _report_repetitions(self, final_time: float, gait: Sequence[Interval]) -> None:
        times = self._times
        is_walking = np.zeros(len(times), bool)
        for start, end in gait:
            is_walking[times.searchsorted(start - 0.5) : times.searchsorted(end + 0.5)] = True
        last = self.repetitions[-1] if self.repetitions else None
        set_count = max((repetition.set for repetition in self.repetitions), default=0)
        added = []
        for group in _select_sets(times, self._angles, is_walking):
            cycles = [(cycle, member) for member in group for cycle in member.cycles]
            first_turn = min(times[cycle.turn] for cycle, _ in cycles)
            cycles = [
                (cycle, member)
                for cycle, member in cycles
                if self._final_time <= times[cycle.turn] < final_time
            ]
            if last and first_turn < self._final_time:
                set_number = last.set
                cycles = [pair for pair in cycles if times[pair[0].turn] > last.end]
            else:
                set_number = set_count = set_count + bool(cycles)
            added += [self._describe_cycle(cycle, member, set_number) for cycle, member in cycles]
        self.repetitions += sorted(added, key=lambda repetition: repetition.start)
        self._final_time = final_time

    def _describe_cycle(self, cycle: _Cycle, member: _Set, set_number: int) -> Repetition:
        rows = slice(cycle.start, cycle.end + 1)
        start, end = _find_onsets(member.values, cycle)
        ranges = np.fmax.reduce(self._angles[rows]) - np.fmin.reduce(self._angles[rows])
        is_visible = np.isfinite(self._angles[rows]).mean(0) > 0.8
        return Repetition(
            person=self._person_id,
            start=round(float(self._times[start]), 3),
            turn=round(float(self._times[cycle.turn]), 3),
            end=round(float(self._times[end]), 3),
            set=set_number,
            angle=member.angle,
            minimum=round(float(np.nanmin(member.values[rows])), 1),
            maximum=round(float(np.nanmax(member.values[rows])), 1),
            ranges={
                ANGLE_NAMES[column]: round(float(ranges[column]), 1)
                for column in _POSE_COLUMNS
                if is_visible[column]
            },
        )


def _select_sets(times: np.ndarray, angles: np.ndarray, is_walking: np.ndarray) -> list[list[_Set]]:
    """Return the best sets that do not overlap, in order. Alternating sides form one group."""
    candidates = [
        _Set(weight * sum(cycle.amplitude for cycle in cycles), name, values, cycles)
        for name, values, min_range, weight in _list_signals(angles)
        for cycles in _find_sets(times, values, angles, is_walking, min_range)
        if _is_symmetric(angles, name, cycles)
    ]
    groups: list[list[_Set]] = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
        start, end = candidate.cycles[0].turn, candidate.cycles[-1].turn
        overlapping = [
            group
            for group in groups
            if any(
                _find_onsets(member.values, member.cycles[0])[0] <= end
                and start <= _find_onsets(member.values, member.cycles[-1])[1]
                for member in group
            )
        ]
        if not overlapping:
            groups.append([candidate])
        elif len(overlapping) == 1 and _is_alternating(overlapping[0], candidate):
            overlapping[0].append(candidate)
    return sorted(groups, key=lambda group: group[0].cycles[0].turn)


def _is_symmetric(angles: np.ndarray, name: str, cycles: list[_Cycle]) -> bool:
    """False if `name` is the mean of two sides, of which one does most of each movement."""
    if name in ANGLE_NAMES:
        return True
    left, right = (angles[:, ANGLE_NAMES.index(f"{side}_{name}")] for side in ("left", "right"))
    starts, turns, _, amplitudes = map(np.array, zip(*cycles, strict=True))
    differences = np.abs((left - right)[turns] - (left - right)[starts])
    return bool((differences > amplitudes).mean() < 0.5)


def _is_alternating(group: list[_Set], candidate: _Set) -> bool:
    first, *others = group
    sides, joints = zip(*(member.angle.split("_", 1) for member in (first, candidate)), strict=True)
    if others or set(sides) != {"left", "right"} or joints[0] != joints[1]:
        return False
    onsets = np.array([_find_onsets(first.values, cycle) for cycle in first.cycles])
    turns = np.array([cycle.turn for cycle in candidate.cycles])[:, None]
    distances = np.abs(turns - [cycle.turn for cycle in first.cycles])
    return bool((distances > 0.3 * np.ptp(onsets, axis=1)).all())


def _list_signals(angles: np.ndarray) -> Iterator[tuple[str, np.ndarray, float, float]]:
    columns = dict(zip(ANGLE_NAMES, angles.T, strict=True))
    for name, (min_range, weight) in _COUNTED_ANGLES.items():
        if name in columns:
            yield name, columns[name], min_range, weight
            continue
        left, right = columns[f"left_{name}"], columns[f"right_{name}"]
        yield f"left_{name}", left, min_range, weight
        yield f"right_{name}", right, min_range, weight
        # The mean wins if both sides move together. One visible side stands for both.
        yield name, (np.fmin(left, right) + np.fmax(left, right)) / 2, min_range, 1.3 * weight


def _find_sets(
    times: np.ndarray,
    values: np.ndarray,
    angles: np.ndarray,
    is_walking: np.ndarray,
    min_range: float,
) -> Iterator[list[_Cycle]]:
    """Yield the sets of excursions toward greater values, and then toward lesser ones."""
    extrema = _merge_small_reversals(values, find_turning_points(values, min_range))
    for sign in (1, -1):
        cycles: list[_Cycle] = []
        for start, turn, end in zip(extrema, extrema[1:], extrema[2:], strict=False):
            amplitude = min(sign * (values[turn] - values[[start, end]]))
            if amplitude < 0 or is_walking[turn]:
                continue
            cycle = _Cycle(start, turn, end, amplitude)
            onset, offset = _find_onsets(values, cycle)
            duration = times[offset] - times[onset]
            is_visible = np.isfinite(values[onset : offset + 1]).mean() > 0.6
            if not is_visible or not _MIN_DURATION_SECONDS <= duration <= _MAX_DURATION_SECONDS:
                continue
            if cycles and not _is_repeated(times, values, angles, cycles[-1], cycle):
                yield from _filter_set(cycles, min_range)
                cycles = []
            cycles.append(cycle)
        yield from _filter_set(cycles, min_range)


def _merge_small_reversals(values: np.ndarray, extrema: list[int]) -> list[int]:
    """Remove a reversal that is small beside both of its neighbors, such as a bounce."""
    merged: list[int] = []
    for index in extrema:
        merged.append(index)
        while len(merged) >= 4:
            before, reversal, after = np.abs(np.diff(values[merged[-4:]]))
            if reversal >= 0.45 * min(before, after):
                break
            del merged[-3:-1]
    return merged


def _filter_set(cycles: list[_Cycle], min_range: float) -> Iterator[list[_Cycle]]:
    """Two similar movements occur by chance, unless they are large."""
    if len(cycles) >= 3 or (len(cycles) == 2 and min(c.amplitude for c in cycles) >= 2 * min_range):
        yield cycles


def _is_repeated(
    times: np.ndarray, values: np.ndarray, angles: np.ndarray, first: _Cycle, second: _Cycle
) -> bool:
    # Times at half height do not depend on how slowly the angle settles.
    onsets = times[[_find_onsets(values, cycle, 0.5) for cycle in (first, second)]]
    durations = np.ptp(onsets, axis=1)
    amplitudes = (first.amplitude, second.amplitude)
    differences = (angles[first.turn] - angles[second.turn])[_POSE_COLUMNS]
    return bool(
        onsets[1, 0] - onsets[0, 1] <= _MAX_REST_SECONDS
        and min(amplitudes) >= _MIN_AMPLITUDE_RATIO * max(amplitudes)
        and min(durations) >= _MIN_DURATION_RATIO * max(durations)
        and np.sqrt(np.nanmean(differences**2)) <= _MAX_POSE_DIFFERENCE
    )


def _find_onsets(
    values: np.ndarray, cycle: _Cycle, fraction: float = _ONSET_FRACTION
) -> tuple[int, int]:
    """Return the rows nearest to the turn at which the excursion is down to `fraction`."""

    def count_moving_rows(path: np.ndarray) -> int:
        excursions = (path - path[-1]) / (path[0] - path[-1])
        # A rebound near the rest pose belongs to the next movement.
        minima = np.fmin.accumulate(excursions)
        is_rebound = (minima <= _REST_FRACTION) & (excursions > minima + _ONSET_FRACTION / 2)
        stop = np.argmax((excursions <= fraction) | is_rebound)
        return int(np.nanargmin(excursions[: stop + 1]))

    return (
        cycle.turn - count_moving_rows(values[cycle.start : cycle.turn + 1][::-1]),
        cycle.turn + count_moving_rows(values[cycle.turn : cycle.end + 1]),
    )
