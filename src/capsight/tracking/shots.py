"""Splitting a video into shots: runs of frames without a scene cut or a time gap."""

import itertools
import statistics
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from capsight.media.frame import DEFAULT_FPS, Frame
from capsight.tracking.frame_difference import THUMBNAIL_SIZE, FramePair, Thumbnail
from capsight.tracking.scene_cuts import MAX_FLASH_FRAMES, SceneCutDetector
from capsight.tracking.thumbnails import create_thumbnail, get_sample_size

# An interval between these two is a gap if it exceeds _GAP_RATIO times the typical interval.
_MIN_GAP_SECONDS, _MAX_INTERVAL_SECONDS = 2.0, 60.0
_GAP_RATIO = 4
_INTERVAL_HISTORY_LENGTH = 5
# At a high frame rate, only the last frame of each group is compared.
_MIN_GROUP_SECONDS, _MAX_GROUP_FRAMES = 0.03, 8

type _MarkedFrame = tuple[Frame, bool]  # the flag is true for the first frame after a boundary


def split_into_shots(frames: Iterable[Frame], live: bool = False) -> Iterator[Iterator[Frame]]:
    """Yield the frames of each shot. Consume a shot before requesting the next.

    Args:
        frames: In order of time.
        live: Never read ahead. Otherwise about 0.1 s of lookahead rejects more flashes.
    """
    for contiguous_frames in _split_at_marks(_mark_time_gaps(frames)):
        yield from _split_at_marks(_mark_scene_cuts(contiguous_frames, live))


def limit_end_time(times: Sequence[float], end_time: float) -> float:
    """Return the end of a shot with frames at `times`, excluding a gap before `end_time`.

    A container such as MP4 stores a gap as the duration of the preceding frame.
    """
    recent_times = times[-_INTERVAL_HISTORY_LENGTH - 1 :]
    intervals = [later - earlier for earlier, later in itertools.pairwise(recent_times)]
    typical_interval = statistics.median_low(intervals or [1 / DEFAULT_FPS])
    is_gap = _is_time_gap(end_time - times[-1], typical_interval)
    return round(times[-1] + typical_interval, 6) if is_gap else end_time


def create_frame_thumbnail(frame: Frame) -> Thumbnail:
    """Return the input of `SceneCutDetector` for `frame`."""
    preview = frame.get_preview(get_sample_size(THUMBNAIL_SIZE))
    return Thumbnail(create_thumbnail(preview, THUMBNAIL_SIZE, "RGB"))


def _split_at_marks(marked_frames: Iterable[_MarkedFrame]) -> Iterator[Iterator[Frame]]:
    boundary_count = 0

    def count_boundaries(marked_frame: _MarkedFrame) -> int:
        nonlocal boundary_count
        boundary_count += marked_frame[1]
        return boundary_count

    for _, group in itertools.groupby(marked_frames, count_boundaries):
        yield (frame for frame, _ in group)


def _is_time_gap(interval: float, typical_interval: float) -> bool:
    return interval > min(
        max(_MIN_GAP_SECONDS, _GAP_RATIO * typical_interval), _MAX_INTERVAL_SECONDS
    )


def _mark_time_gaps(frames: Iterable[Frame]) -> Iterator[_MarkedFrame]:
    intervals: deque[float] = deque(maxlen=_INTERVAL_HISTORY_LENGTH)
    previous = None
    for frame in frames:
        is_gap = False
        if previous is not None:
            if not intervals:
                intervals.append(min(previous.duration, frame.duration))
            interval = frame.time - previous.time
            is_gap = _is_time_gap(interval, statistics.median_low(intervals))
            intervals.append(interval)
        previous = frame
        yield frame, is_gap


def _mark_scene_cuts(frames: Iterable[Frame], live: bool) -> Iterator[_MarkedFrame]:
    groups = ([frame] for frame in frames) if live else _group_by_time(frames)
    samples = ((group, create_frame_thumbnail(group[-1])) for group in groups)
    pending = deque(itertools.islice(samples, 1 if live else 1 + MAX_FLASH_FRAMES))
    detector, previous = SceneCutDetector(), None
    while pending:
        group, thumbnail = pending.popleft()
        cut_index = None
        if detector.update(thumbnail, [later for _, later in pending]) and previous is not None:
            cut_index = _locate_cut(previous, group)
        for index, frame in enumerate(group):
            yield frame, index == cut_index
        previous = thumbnail
        pending.extend(itertools.islice(samples, 1))


def _group_by_time(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    group: list[Frame] = []
    previous_end_time = -np.inf
    for frame in frames:
        group.append(frame)
        if frame.time - previous_end_time >= _MIN_GROUP_SECONDS or len(group) == _MAX_GROUP_FRAMES:
            yield group
            group, previous_end_time = [], frame.time
    if group:
        yield group


def _locate_cut(previous: Thumbnail, group: Sequence[Frame]) -> int:
    """Return the index of the frame in `group` that differs most from its predecessor."""
    pairs = itertools.pairwise([previous, *map(create_frame_thumbnail, group)])
    return int(np.argmax([FramePair(*pair).difference for pair in pairs]))
