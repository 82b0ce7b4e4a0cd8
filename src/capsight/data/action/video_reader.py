"""A video's frames, numbered as its labels number them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from capsight.errors import CapsightError
from capsight.media.frame import Frame
from capsight.media.sources import read_frames


@dataclass(frozen=True)
class VideoReader:
    """A callable that yields `length` frames of a video file or a frame directory."""

    path: Path
    length: int
    rate: float | None = None  # fps; overrides the file's timestamps
    fill_gaps: bool = False  # repeat the previous frame through each gap in the timestamps
    max_padding: int = 0  # the last frame is repeated up to this many times

    def __call__(self) -> Iterator[Frame]:
        frames = read_frames(self.path, self.rate, allow_resize=False)
        frames = _fill_timestamp_gaps(frames) if self.fill_gaps else frames
        step = 1 / self.rate if self.rate else None
        for index, frame in enumerate(itertools.islice(self._pad_frames(frames), self.length)):
            step = step or (frame.duration if self.fill_gaps else None)
            yield replace(frame, index=index, time=index * step, duration=step) if step else frame

    def _pad_frames(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        count = 0
        for frame in frames:
            count += 1
            yield frame
        if count + self.max_padding < self.length:
            raise CapsightError(
                f"{self.path}: it has {count} frames, but is labelled to frame {self.length - 1}"
            )
        yield from itertools.repeat(frame)


def _fill_timestamp_gaps(frames: Iterator[Frame]) -> Iterator[Frame]:
    previous = next(frames)
    step = previous.duration
    yield previous
    for frame in frames:
        yield from itertools.repeat(previous, round((frame.time - previous.time) / step) - 1)
        yield (previous := frame)


def read_sparse_frames(paths: dict[int, Path]) -> Iterator[Frame]:
    """Yield frames 0 to the highest key of `paths`; a missing frame repeats the previous image."""

    def iterate_paths() -> Iterator[Path]:
        path = paths[min(paths)]
        for index in range(max(paths) + 1):
            yield (path := paths.get(index, path))

    return read_frames(iterate_paths(), allow_resize=False)
