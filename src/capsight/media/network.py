"""Videos and live streams at http, https, rtsp and rtsps addresses.

FFmpeg's errors contain the whole address, so none of them is passed on or chained.
"""

import functools
import itertools
import math
import queue
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from capsight import limits
from capsight.errors import CapsightError, DamagedVideoWarning
from capsight.media.color import resolve_color_matrix
from capsight.media.conversion import FrameConverter
from capsight.media.frame import DEFAULT_FPS, Frame
from capsight.media.timestamps import StreamClock
from capsight.media.url import SCHEMES, Url
from capsight.media.video import (
    ALLOWED_FORMATS,
    DECODER_OPTIONS,
    decode_video,
    describe_error,
    get_video_stream,
)

# Before each attempt to reconnect, as multiples of the timeout.
_RECONNECT_DELAYS = 0.0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6
_IMAGE_FORMATS = {"image2", "jpeg_pipe", "png_pipe", "webp_pipe"}
# Their senders do not wait for the receiver, and a closed connection is a fault.
_REAL_TIME_FORMATS = {"rtsp", "mpjpeg"}
_MAX_QUEUED_FRAMES, _MAX_QUEUED_PIXELS = 30, 64_000_000
# FFmpeg does not pass `ca_file` on to the connections of a playlist's segments.
_SEGMENT_TRUST_STORE = Path("/etc/pki/tls/cert.pem")


class _ReceivedFrame(NamedTuple):
    index_in_stream: int
    time: float
    duration: float
    frame: av.VideoFrame
    pixel_aspect: float


def read_url(url: Url, start: float = 0.0, fps: float | None = None) -> Iterator[Frame]:
    """Yield the frames of a file as `read_video` does, or those of a live stream until it ends.

    Warns:
        DamagedVideoWarning: A live stream was interrupted.
    """
    container = _open_url(url)
    if _is_live(container):
        yield from _LiveStream(url, container).read_frames()
        return
    with container:
        yield from decode_video(container, url, functools.partial(_open_url, url), start, fps)


def _open_url(url: Url) -> InputContainer:
    if url.scheme not in SCHEMES:
        raise CapsightError(f"{url}: the scheme is {url.scheme}, expected {', '.join(SCHEMES)}")
    microseconds = str(math.ceil(min(url.timeout, 2000) * 1e6))
    options = {
        # Without "file", a remote playlist cannot read a local file.
        "protocol_whitelist": "http,https,tcp,tls,crypto,httpproxy",
        "format_whitelist": ",".join({*ALLOWED_FORMATS, *_IMAGE_FORMATS, "hls", "rtsp"}),
        "tls_verify": "1",
        "timeout": microseconds,
        "rw_timeout": microseconds,
        "rtsp_transport": "tcp",  # UDP loses packets, and firewalls block it
        # FFmpeg resumes a file at the same byte, if the server accepts ranges.
        "reconnect": "1",
        "reconnect_max_retries": "3",
        **DECODER_OPTIONS,
    }
    import ssl

    # The path of the trust store in PyAV's TLS library is that of the machine that built it.
    if ca_file := ssl.get_default_verify_paths().cafile:
        options["ca_file"] = ca_file
    address = url.scheme + url.address[len(url.scheme) :]
    try:
        # The socket's timeout applies to each read. These also stop a server that trickles data.
        return av.open(address, "r", options=options, timeout=max(6 * url.timeout, 30))
    except av.error.InvalidDataError, av.error.ArgumentError:
        cause = "not a video in a known format"
        is_playlist = url.scheme == "https" and url.name.endswith(".m3u8")
        if is_playlist and sys.platform == "linux" and not _SEGMENT_TRUST_STORE.exists():
            cause = (
                f"PyAV verifies HLS segments against {_SEGMENT_TRUST_STORE}, which does not exist; "
                f"create it as a symbolic link to {ca_file or 'your CA certificates'}"
            )
    except av.FFmpegError as error:
        cause = describe_error(error)
    except ValueError:
        cause = "the address is invalid"
    raise CapsightError(f"{url}: cannot open: {cause}")


def _is_live(container: InputContainer) -> bool:
    name = container.format.name
    if name in ("rtsp", "hls"):
        return not container.duration
    return name == "mpjpeg" or ((container.size or 0) <= 0 and not container.duration)


class _LiveStream:
    """Receives in a thread, and reconnects. Times continue across an outage, with its gap."""

    def __init__(self, url: Url, container: InputContainer) -> None:
        self._url, self._container = url, container
        self._is_real_time = container.format.name in _REAL_TIME_FORMATS
        self._queue = queue.Queue[_ReceivedFrame | Exception | None](_MAX_QUEUED_FRAMES)
        self._stop_event = threading.Event()
        self._frame_count = 0
        self._last_time, self._last_arrival = -math.inf, 0.0

    def read_frames(self) -> Iterator[Frame]:
        threading.Thread(target=self._receive_frames, daemon=True).start()
        converter = None
        try:
            while item := self._queue.get():
                if isinstance(item, Exception):
                    raise item
                if converter is None:
                    converter = FrameConverter(item.frame, item.pixel_aspect)
                    limits.check_image_size(self._url, converter.size, limits.FRAME_PIXELS)
                matrix = resolve_color_matrix(item.frame, self._url)
                load = functools.partial(converter.convert, item.frame, matrix, item.pixel_aspect)
                yield Frame(*item[:3], converter.size, load, is_live=True)
        finally:  # the thread ends at its next packet or timeout
            self._stop_event.set()
            self._queue.shutdown(immediate=True)
        if converter is None:
            raise CapsightError(f"{self._url}: the stream has no frame that can be decoded")

    def _receive_frames(self) -> None:
        with suppress(queue.ShutDown):
            try:
                cause = self._receive_from(self._container)
                while cause and self._frame_count:
                    cause = self._reopen_stream(cause)
                self._queue.put(CapsightError(f"{self._url}: {cause}") if cause else None)
            except Exception as error:
                self._queue.put(error)

    def _reopen_stream(self, cause: str) -> str | None:
        """Receive from a new connection. Return the cause of its loss, or None to end."""
        frame_count = self._frame_count
        self._emit_warning(f"{cause} at {self._last_time:.1f} s; reconnecting")
        for delay in _RECONNECT_DELAYS:
            if self._stop_event.wait(delay * self._url.timeout):
                return None
            with suppress(CapsightError):
                next_cause = self._receive_from(_open_url(self._url))
                if self._frame_count > frame_count:
                    return next_cause
        # An error would discard the frames so far, which cannot be recorded again.
        self._emit_warning(f"cannot reconnect; the result ends at {self._last_time:.1f} s")
        return None

    def _receive_from(self, container: InputContainer) -> str | None:
        """Return the cause of the connection's loss, or None at the end of the stream."""
        with container:
            stream = get_video_stream(container, self._url)
            stream.codec_context.thread_type = "SLICE"  # frame threads add latency
            try:
                for received in self._decode_frames(container, stream):
                    self._enqueue_frame(received)
            except av.FFmpegError as error:
                return f"the connection was lost ({describe_error(error)})"
        return "the connection was closed" if self._is_real_time else None

    def _decode_frames(
        self, container: InputContainer, stream: av.VideoStream
    ) -> Iterator[_ReceivedFrame]:
        clock, offset, step = StreamClock(), None, 1 / DEFAULT_FPS
        has_timestamps = container.format.name not in ("mpjpeg", "mjpeg")
        packets = itertools.takewhile(
            lambda _: not self._stop_event.is_set(), container.demux(stream)
        )
        for packet in packets:
            frames = []
            with suppress(av.FFmpegError):  # a damaged packet
                frames = stream.decode(packet)
            for frame in frames:
                arrival = time.monotonic()
                if offset is None:
                    outage = max(step, arrival - self._last_arrival)
                    offset = self._last_time + outage if self._frame_count else 0.0
                seconds = offset + clock.advance_frame(
                    frame.time if has_timestamps else arrival, None, step
                )
                if has_timestamps and clock.min_interval < math.inf:
                    step = clock.min_interval
                self._last_time = round(max(seconds, self._last_time + 1e-6), 6)
                self._last_arrival = arrival
                aspect = float(stream.codec_context.sample_aspect_ratio or 1)
                yield _ReceivedFrame(self._frame_count, self._last_time, step, frame, aspect)
                self._frame_count += 1

    def _enqueue_frame(self, received: _ReceivedFrame) -> None:
        """Drop the oldest frame of a real-time stream if the consumer lags."""
        pixel_count = received.frame.width * received.frame.height
        self._queue.maxsize = max(2, min(_MAX_QUEUED_FRAMES, _MAX_QUEUED_PIXELS // pixel_count))
        if self._is_real_time and self._queue.full():
            with suppress(queue.Empty):
                self._queue.get_nowait()
        self._queue.put(received)

    def _emit_warning(self, message: str) -> None:
        if not self._stop_event.is_set():
            warnings.warn(f"{self._url}: {message}", DamagedVideoWarning, stacklevel=2)
