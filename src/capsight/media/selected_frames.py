"""The frames of a selection, decoded ahead of their consumer."""

import math
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path

from capsight.errors import CapsightError
from capsight.media.camera import is_camera
from capsight.media.frame import Frame
from capsight.media.sources import Source, read_frames
from capsight.media.url import find_location
from capsight.structures.selection import Selection

_MAX_PREFETCH_FRAMES, _MAX_PREFETCH_PIXELS = 12, 25_000_000


def read_selected_frames(
    source: Source,
    fps: float | None,
    selection: Selection,
    observe: Callable[[Iterator[Frame]], Iterator[Frame]] = iter,
) -> Iterator[Frame]:
    """Return the frames of `source` in the time range and stride of `selection`.

    Args:
        source: As in `read_frames`.
        fps: As in `read_frames`.
        selection: Its region and person are not applied here.
        observe: Passes on every frame from the start, up to the first one after the end.
    """
    if not isinstance(selection, Selection):
        raise CapsightError(f"selection is {selection!r}, expected a capsight.Selection")
    frames = select_frames(observe(read_frames(source, fps, start=selection.start)), selection)
    # The caller's iterator may not be thread-safe, and a live source has its own thread.
    location = find_location(source)
    is_local = isinstance(location, Path) and not is_camera(location)
    return prefetch_frames(frames) if is_local else frames


def select_frames(frames: Iterable[Frame], selection: Selection) -> Iterator[Frame]:
    """Apply `selection.end` and `selection.stride` to frames that begin at its start."""
    end, stride = selection.end or math.inf, selection.stride
    for position, frame in enumerate(frames):
        if frame.time >= end:
            if not position:
                raise CapsightError(f"no frame has a time from {selection.start} s to {end} s")
            return
        if stride == 1:
            yield frame
        elif position % stride == 0:
            yield replace(frame, duration=frame.duration * stride)


def prefetch_frames(frames: Iterator[Frame]) -> Iterator[Frame]:
    """Decode and convert a few frames ahead in a thread. An error is raised in its position."""
    if (first_frame := next(frames, None)) is None:
        return
    first_frame.image  # noqa: B018  a converter must not run in two threads at once
    capacity = min(_MAX_PREFETCH_FRAMES, _MAX_PREFETCH_PIXELS // math.prod(first_frame.size))
    items = queue.Queue[Frame | BaseException | None](max(1, capacity))

    def decode_frames() -> None:
        with suppress(queue.ShutDown):
            try:
                for frame in frames:
                    frame.image  # noqa: B018
                    items.put(frame)
                items.put(None)
            except BaseException as error:
                items.put(error)

    thread = threading.Thread(target=copy_context().run, args=[decode_frames], daemon=True)
    thread.start()
    try:
        yield first_frame
        while item := items.get():
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        items.shutdown(immediate=True)
        if not sys.is_finalizing():
            thread.join()
