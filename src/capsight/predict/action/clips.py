"""From a stream of frames to the clips of evenly timed frames that a network takes."""

from collections import deque
from collections.abc import Iterable, Iterator

from capsight.media.frame import Frame


def sample_by_time(frames: Iterable[Frame], interval: float, max_repeats: int) -> Iterator[Frame]:
    """Yield the frame nearest to each multiple of `interval` seconds after the first frame.

    The last frame is always yielded, and no frame more than `max_repeats` times.
    """
    frames = iter(frames)
    if (previous := next(frames, None)) is None:
        return
    start_time, sample_count = previous.time, 0
    for frame in frames:
        midpoint = (previous.time + frame.time) / 2 - start_time
        target_count = int(midpoint / interval + 1e-3) + 1
        yield from [previous] * min(target_count - sample_count, max_repeats)
        previous, sample_count = frame, target_count
    yield previous


def split_into_clips[T](samples: Iterable[T], length: int) -> Iterator[list[T]]:
    """Yield consecutive clips of `length` samples.

    The last clip overlaps the previous one, or is padded with its last sample if it is the first.
    """
    window: deque[T] = deque(maxlen=length)
    count = 0
    for count, sample in enumerate(samples, start=1):
        window.append(sample)
        if count % length == 0:
            yield list(window)
    if count % length:
        yield [*window, *[window[-1]] * (length - len(window))]
