"""The main person's joints during labeled spans of videos, for training and evaluation."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsight.activity.features import pack_joints
from capsight.errors import CapsightError
from capsight.media.frame import Frame
from capsight.media.sources import read_frames
from capsight.predict.pose.predictor import PosePredictor
from capsight.structures.boxes import box_area
from capsight.structures.segments import LabeledSpan

_CONTEXT_SECONDS = 2.0
_MIN_FRAME_INTERVAL = 0.06  # seconds; the classifier samples joints at only 10 Hz


class SpanTrack(NamedTuple):
    """The person who covers the most of the image during `span`, whose end is finite."""

    span: LabeledSpan
    times: np.ndarray  # [N], seconds, including some context; empty if nobody was found
    joints: np.ndarray  # [N, joints, 3], results of `pack_joints`


class _Detection(NamedTuple):
    time: float
    weight: float
    joints: np.ndarray


def extract_all_tracks(
    predictor: PosePredictor,
    videos: Mapping[Path, Sequence[LabeledSpan]],
    track_videos: Callable[[list[Path]], Iterable[Path]] = iter,
) -> list[SpanTrack]:
    """Return a track for each span of each video. `track_videos` reports progress."""
    paths = track_videos([*videos])
    return [track for path in paths for track in _extract_tracks(predictor, path, videos[path])]


def _extract_tracks(
    predictor: PosePredictor, path: Path, spans: Sequence[LabeledSpan]
) -> list[SpanTrack]:
    """Return a track for each of the `spans` of the video at `path`."""
    duration = 0.0

    def select_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
        nonlocal duration
        last_time, last_end = -math.inf, max(span.end for span in spans)
        for frame in frames:
            duration = frame.time + frame.duration
            if frame.time > last_end + _CONTEXT_SECONDS:
                return
            if frame.time - last_time >= _MIN_FRAME_INTERVAL and any(
                _is_near_span(frame.time, span) for span in spans
            ):
                last_time = frame.time
                yield frame

    tracks: dict[int, list[_Detection]] = defaultdict(list)
    for frame in predictor.predict(select_frames(read_frames(path)), smooth=False, live=False):
        for person in frame.people:
            weight = person.score * float(box_area(np.array(person.box)))
            joints = pack_joints(person.joints_2d, person.joint_scores).astype(np.float32)
            tracks[person.id].append(_Detection(frame.time, weight, joints))
    for span in spans:
        if span.start >= duration:
            raise CapsightError(span.format_start_error(duration))
    return [
        _select_track(span._replace(end=min(span.end, duration)), tracks.values()) for span in spans
    ]


def _is_near_span(time: float, span: LabeledSpan) -> bool:
    return span.start - _CONTEXT_SECONDS <= time <= span.end + _CONTEXT_SECONDS


def _select_track(span: LabeledSpan, tracks: Iterable[list[_Detection]]) -> SpanTrack:
    def compute_weight(track: list[_Detection]) -> float:
        return sum(each.weight for each in track if span.start <= each.time < span.end)

    track = max(filter(compute_weight, tracks), key=compute_weight, default=[])
    rows = [each for each in track if _is_near_span(each.time, span)]
    return SpanTrack(
        span, np.array([row.time for row in rows]), np.array([row.joints for row in rows])
    )
