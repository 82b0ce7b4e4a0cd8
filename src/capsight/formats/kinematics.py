"""The kinematics keys of a result file. The decoders raise ValueError for invalid content."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, NotRequired, TypedDict

import numpy as np
from pydantic import Field, TypeAdapter

from capsight.structures.kinematics import (
    ANGLE_NAMES,
    BODY_SEGMENT_NAMES,
    GaitBout,
    Kinematics,
    Repetition,
    TrackSummary,
)
from capsight.structures.skeleton import BODY

TRACK_KEYS = "scales", "repetitions", "gait", "body_segments"

type _Number = Annotated[float, Field(ge=-1e12, le=1e12)]
type _Positive = Annotated[float, Field(gt=0, le=1e12)]
type _Quaternion = tuple[_Number, _Number, _Number, _Number]
_SEGMENT_COUNT, _BONE_COUNT = len(BODY_SEGMENT_NAMES), len(BODY.edges)
_get_adapter: Callable[[type], TypeAdapter] = functools.cache(TypeAdapter)


class _StoredKinematics(TypedDict):
    root_position: tuple[_Number, _Number, _Number]
    rotations: Annotated[
        list[_Quaternion], Field(min_length=_SEGMENT_COUNT, max_length=_SEGMENT_COUNT)
    ]
    angles: dict[str, _Number | None]
    foot_contacts: tuple[bool, bool]


class _StoredScale(TypedDict):
    person: int
    height: _Positive
    assumed: bool
    bone_lengths: Annotated[
        tuple[_Positive, ...], Field(min_length=_BONE_COUNT, max_length=_BONE_COUNT)
    ]


class _StoredRepetition(TypedDict):
    person: int
    start: _Number
    end: _Number
    turn: _Number
    set: int
    angle: str
    minimum: _Number
    maximum: _Number
    ranges: dict[str, _Number]


class _StoredGait(TypedDict):
    person: int
    start: _Number
    end: _Number
    steps: int
    cadence: _Number
    step_times: tuple[_Positive, _Positive]
    step_lengths: tuple[_Positive, _Positive]


class _StoredTracks(TypedDict):
    scales: NotRequired[list[_StoredScale]]
    repetitions: NotRequired[list[_StoredRepetition]]
    gait: NotRequired[list[_StoredGait]]


def encode_kinematics(kinematics: Kinematics) -> dict[str, Any]:
    """Return the keys to add to a person's JSON object."""
    angles = [None if math.isnan(angle) else angle for angle in kinematics.angles.round(1).tolist()]
    return {
        "root_position": kinematics.root_position.round(4).tolist(),
        "rotations": kinematics.rotations.round(5).tolist(),
        "angles": dict(zip(ANGLE_NAMES, angles, strict=True)),
        "foot_contacts": kinematics.foot_contacts.tolist(),
    }


def decode_kinematics(person: Mapping[str, Any]) -> Kinematics | None:
    """Return the kinematics in a person's JSON object, if it has any."""
    if person.get("root_position") is None:
        return None
    stored: _StoredKinematics = _get_adapter(_StoredKinematics).validate_python(person)
    rotations = np.array(stored["rotations"])
    if np.abs((norms := np.linalg.norm(rotations, axis=1)) - 1).max() > 0.01:
        raise ValueError(f"rotations have the norms {norms.round(3).tolist()}, expected 1")
    return Kinematics(
        np.array(stored["root_position"]),
        rotations,
        np.array([stored["angles"].get(name) for name in ANGLE_NAMES], float),
        np.array(stored["foot_contacts"]),
    )


def encode_tracks(summaries: Iterable[TrackSummary]) -> dict[str, Any]:
    """Return the top-level keys of TRACK_KEYS."""
    tracks = sorted(summaries, key=lambda track: track.person)
    return {
        "scales": [
            {
                "person": track.person,
                "height": track.height,
                "assumed": track.is_height_assumed,
                "bone_lengths": list(track.bone_lengths),
            }
            for track in tracks
        ],
        "repetitions": [_encode_repetition(each) for track in tracks for each in track.repetitions],
        "gait": [_encode_gait(bout) for track in tracks for bout in track.gait],
        "body_segments": list(BODY_SEGMENT_NAMES),
    }


def decode_tracks(document: Mapping[str, Any]) -> tuple[TrackSummary, ...]:
    """Return the summaries in a result's JSON object."""
    stored: _StoredTracks = _get_adapter(_StoredTracks).validate_python(document)
    scales = stored.get("scales", [])
    repetitions: dict[int, list[Repetition]] = {scale["person"]: [] for scale in scales}
    gait: dict[int, list[GaitBout]] = {scale["person"]: [] for scale in scales}
    people = {each["person"] for each in (*stored.get("repetitions", ()), *stored.get("gait", ()))}
    if unknown := people - gait.keys():
        raise ValueError(f"person {min(unknown)} has repetitions or gait, but no entry in scales")
    for each in stored.get("repetitions", ()):
        repetitions[each["person"]].append(
            Repetition(
                *(each["person"], each["start"], each["turn"], each["end"], each["set"]),
                *(each["angle"], each["minimum"], each["maximum"], each["ranges"]),
            )
        )
    for bout in stored.get("gait", ()):
        gait[bout["person"]].append(
            GaitBout(
                *(bout["person"], bout["start"], bout["end"], bout["steps"], bout["cadence"]),
                *(bout["step_times"], bout["step_lengths"]),
            )
        )
    return tuple(
        TrackSummary(
            scale["person"],
            scale["height"],
            scale["assumed"],
            scale["bone_lengths"],
            tuple(repetitions[scale["person"]]),
            tuple(gait[scale["person"]]),
        )
        for scale in scales
    )


def _encode_repetition(repetition: Repetition) -> dict[str, Any]:
    return {
        "person": repetition.person,
        "start": repetition.start,
        "end": repetition.end,
        "turn": repetition.turn,
        "set": repetition.set,
        "angle": repetition.angle,
        "minimum": repetition.minimum,
        "maximum": repetition.maximum,
        "range_of_motion": repetition.range_of_motion,
        "tempo": list(repetition.tempo),
        "ranges": dict(repetition.ranges),
    }


def _encode_gait(bout: GaitBout) -> dict[str, Any]:
    return {
        "person": bout.person,
        "start": bout.start,
        "end": bout.end,
        "steps": bout.step_count,
        "cadence": bout.cadence,
        "step_times": list(bout.step_times),
        "step_lengths": list(bout.step_lengths),
        "step_time_symmetry": bout.step_time_symmetry,
        "step_length_symmetry": bout.step_length_symmetry,
    }
