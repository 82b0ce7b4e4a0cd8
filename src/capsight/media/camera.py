"""A camera as a stream of frames. Frames that arrive while the consumer is busy are dropped."""

import functools
import queue
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import av
from av.container import InputContainer

from capsight.errors import CapsightError
from capsight.media.color import resolve_color_matrix
from capsight.media.conversion import FrameConverter
from capsight.media.frame import DEFAULT_FPS, Frame

_PREFIX = "camera:"

# Holds the newest frame with its capture time, or None at the end of the stream.
type _FrameQueue = queue.Queue[tuple[float, av.VideoFrame] | None]


def is_camera(source: object) -> bool:
    return str(source).startswith(_PREFIX) and not Path(str(source)).exists()


def read_camera(source: str) -> Iterator[Frame]:
    """Yield frames with consecutive indices and their capture times.

    Args:
        source: `camera:0`, or on Windows `camera:<device name>`.
    """
    frame_queue: _FrameQueue = queue.Queue(1)
    stop_event = threading.Event()
    with _open_camera(source) as container:
        arguments = container, frame_queue, stop_event
        thread = threading.Thread(target=_capture_frames, args=arguments, daemon=True)
        thread.start()
        try:
            index = 0
            while item := frame_queue.get():
                capture_time, frame = item
                if index == 0:
                    start_time, converter = capture_time, FrameConverter(frame)
                elapsed = round(capture_time - start_time, 6)
                load = functools.partial(
                    converter.convert, frame, resolve_color_matrix(frame, source)
                )
                yield Frame(index, elapsed, 1 / DEFAULT_FPS, converter.size, load, is_live=True)
                index += 1
        finally:
            stop_event.set()
            with suppress(queue.Empty):
                frame_queue.get_nowait()
            thread.join()
    if not index:
        raise CapsightError(f"{source}: the camera returned no frame")


def _open_camera(source: str) -> InputContainer:
    name = source.removeprefix(_PREFIX)
    driver, device, options = {
        "darwin": ("avfoundation", f"{name}:none", {"framerate": "30"}),
        "win32": ("dshow", f"video={name}", {}),
    }.get(sys.platform, ("v4l2", f"/dev/video{name}", {}))
    try:
        return av.open(device, "r", driver, options)
    except (av.FFmpegError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise CapsightError(f"{source}: cannot open the camera {device}: {cause}") from error


def _capture_frames(
    container: InputContainer, frame_queue: _FrameQueue, stop_event: threading.Event
) -> None:
    try:
        with suppress(av.FFmpegError):  # a disconnected camera ends the stream
            for frame in container.decode(video=0):
                if stop_event.is_set():
                    return
                with suppress(queue.Empty):
                    frame_queue.get_nowait()
                frame_queue.put((time.monotonic(), frame))
    finally:
        if not stop_event.is_set():
            frame_queue.put(None)


@contextmanager
def catch_interrupt() -> Iterator[threading.Event]:
    """Make the first SIGINT only set the event, so that a capture's results are still written."""
    interrupted, previous_handler = threading.Event(), signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread():  # it receives no signal
        yield interrupted
        return

    def handle_interrupt(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, previous_handler)

    signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous_handler)
