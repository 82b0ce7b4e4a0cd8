"""Video files, decoded as a stream of upright frames with their presentation times."""

import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar, copy_context
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition

from capsight import limits
from capsight.errors import CapsightError, DamagedVideoWarning
from capsight.media.color import resolve_color_matrix
from capsight.media.conversion import FrameConverter
from capsight.media.frame import DEFAULT_FPS, DecodedImageLoader, Frame
from capsight.media.jpeg import JPEG_SIGNATURE
from capsight.media.seeking import SeekPoint, seek_keyframe
from capsight.media.timestamps import MPEG_WRAP_SECONDS, StreamClock
from capsight.media.url import Url

_MPEG_FORMATS = {"mpegts", "mpeg"}
# These state no duration and no pixel aspect ratio of their own, and may be concatenated.
_HEADERLESS_FORMATS = _MPEG_FORMATS | {
    "av1", "h263", "h264", "hevc", "m4v", "mjpeg", "mpegvideo", "mpjpeg", "obu", "vc1", "vvc",
}  # fmt: skip
# These store only decoding times, from which FFmpeg guesses a `pts` that B-frames put out of order.
_DTS_FORMATS = {"avi", "asf"}
# By default FFmpeg also renders text files, and follows playlists to other files and hosts.
ALLOWED_FORMATS = _HEADERLESS_FORMATS | _DTS_FORMATS | {
    "aac", "dhav", "dv", "flac", "flv", "ivf", "matroska", "mov", "mp3", "mxf", "nut", "ogg", "rm",
    "wav", "wtv", "yuv4mpegpipe",
}  # fmt: skip
DECODER_OPTIONS = {"max_pixels": str(limits.FRAME_PIXELS)}
# Concatenation breaks MPEG-TS's continuity counter within this many packets of the join.
_JOIN_PACKET_COUNT = 3

type _FrameAndAspect = tuple[av.VideoFrame, float]

_reports_damage = ContextVar("reports_damage", default=True)


def read_video(path: Path, start: float = 0.0, fps: float | None = None) -> Iterator[Frame]:
    """Yield the frames that a player would show, all at the first frame's display size.

    Args:
        path: A video file.
        start: Earlier frames are omitted where that saves decoding them.
        fps: If given, `start` refers to frame `index` being at `index / fps` seconds.

    Warns:
        DamagedVideoWarning: The file is truncated or damaged.
    """
    with open_video(path) as container:
        yield from decode_video(container, path, functools.partial(open_video, path), start, fps)


def decode_video(
    container: InputContainer,
    name: Path | Url,
    reopen: Callable[[], InputContainer],
    start: float = 0.0,
    fps: float | None = None,
) -> Iterator[Frame]:
    """As `read_video`, for an open container. `reopen` gives a second one to seek in."""
    stream = get_video_stream(container, name)
    decoded = _add_pixel_aspects(_decode_frames(container, stream, name), stream)
    first_frame, first_aspect = next(decoded)
    converter = FrameConverter(first_frame, first_aspect)
    limits.check_image_size(name, converter.size, limits.FRAME_PIXELS)
    origin = _get_timestamp(first_frame, uses_dts=False)

    if start > 0 and origin is not None and container.format.name not in _DTS_FORMATS:

        def can_skip(index: int, timestamp: float) -> bool:
            return (index / fps if fps else timestamp - origin) <= start

        with reopen() as second_container:
            second_stream = get_video_stream(second_container, name)
            point = seek_keyframe(second_container, second_stream, first_frame.pts or 0, can_skip)
            if point and (
                resumed := _resume_decoding(second_container, second_stream, name, point)
            ):
                time = float(point.pts * (stream.time_base or 0)) - origin
                yield from _create_frames(
                    resumed, second_stream, converter, name, point.frame_index, time
                )
                return
    decoded = itertools.chain([(first_frame, first_aspect)], decoded)
    yield from _create_frames(decoded, stream, converter, name)


def _resume_decoding(
    container: InputContainer, stream: av.VideoStream, name: Path | Url, point: SeekPoint
) -> Iterator[_FrameAndAspect] | None:
    """None unless the keyframe decodes on its own, which it does not with intra refresh."""
    decoded = _add_pixel_aspects(_decode_frames(container, stream, name, point.packets), stream)
    with suppress(CapsightError):
        for frame, aspect in decoded:
            if frame.pts == point.pts and not frame.is_corrupt:
                return itertools.chain([(frame, aspect)], decoded)
            if frame.pts is None or frame.pts >= point.pts:
                break
    return None


def _create_frames(
    decoded: Iterator[_FrameAndAspect],
    stream: av.VideoStream,
    converter: FrameConverter,
    name: Path | Url,
    first_index: int = 0,
    first_time: float = 0.0,
) -> Iterator[Frame]:
    format_name = stream.container.format.name
    clock = StreamClock(MPEG_WRAP_SECONDS if format_name in _MPEG_FORMATS else None)
    uses_dts = format_name in _DTS_FORMATS
    default_duration = duration = 1 / float(stream.guessed_rate or DEFAULT_FPS)
    frame, aspect = next(decoded)
    for index, following in enumerate(itertools.chain(decoded, [None]), first_index):
        # The frames that B-frames delay past the last packet have no `dts`.
        step = clock.min_interval if uses_dts and clock.min_interval < math.inf else duration
        next_timestamp = _get_timestamp(following[0], uses_dts) if following else None
        time = first_time + clock.advance_frame(
            _get_timestamp(frame, uses_dts), next_timestamp, step
        )
        duration = float((frame.duration or 0) * (frame.time_base or 0)) or default_duration
        matrix = resolve_color_matrix(frame, name)
        load = DecodedImageLoader(
            functools.partial(converter.convert, frame, matrix, aspect),
            functools.partial(converter.convert_preview, frame, matrix),
        )
        yield Frame(index, round(time, 6), duration, converter.size, load)
        if following:
            frame, aspect = following


def suppress_damage_warning(frames: Iterator[Frame]) -> Iterator[Frame]:
    """Yield `frames` without a DamagedVideoWarning. A warning filter would affect all threads."""
    context = copy_context()
    context.run(_reports_damage.set, False)
    while frame := context.run(next, frames, None):
        yield frame


def count_video_frames(path: Path) -> int:
    """Return the number of frames that `read_video` yields. It decodes all of them."""
    with open_video(path) as container:
        return sum(1 for _ in _decode_frames(container, get_video_stream(container, path), path))


def open_video(path: Path) -> InputContainer:
    # Probing decodes a few frames, so it needs the pixel limit too.
    options = {
        "protocol_whitelist": "file",
        "format_whitelist": ",".join(ALLOWED_FORMATS),
        **DECODER_OPTIONS,
    }
    try:
        with path.open("rb") as file:
            header = file.read(64)
    except OSError as error:
        raise CapsightError(f"{path}: {error.strerror}") from error
    try:
        format_name = "mjpeg" if header.startswith(JPEG_SIGNATURE) else None
        return av.open(path.absolute(), "r", format_name, options)
    except av.FFmpegError as error:
        if header.startswith(b"version https://git-lfs"):
            cause = "a Git LFS pointer, not the file itself; run `git lfs pull`"
        elif header[4:8] == b"ftyp":
            cause = "the file has no index (moov atom); it is probably truncated"
        else:
            cause = "not an image or a video in a known format"
        raise CapsightError(f"{path}: {cause}") from error


def get_video_stream(container: InputContainer, path: Path | Url) -> av.VideoStream:
    """Return the default video stream, ignoring cover art, with its decoder configured."""
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not streams:
        raise CapsightError(f"{path}: the file has no video stream")
    stream = max(streams, key=lambda stream: bool(stream.disposition & Disposition.default))
    if stream.codec_context is None:
        raise CapsightError(f"{path}: the video's codec is not supported")
    codec = stream.codec_context
    limits.check_image_size(path, (codec.width, codec.height), limits.FRAME_PIXELS)
    codec.thread_type, codec.options = "AUTO", dict(DECODER_OPTIONS)
    return stream


def describe_error(error: av.FFmpegError) -> str:
    """The cause, without the file name or address."""
    return "timed out" if isinstance(error, av.error.ExitError) else str(error.strerror)


def _get_timestamp(frame: av.VideoFrame, uses_dts: bool) -> float | None:
    """A frame's `dts` is that of the packet at which the decoder output it: in display order."""
    ticks = frame.dts if uses_dts else frame.pts
    return None if ticks is None or not frame.time_base else float(ticks * frame.time_base)


def _add_pixel_aspects(
    frames: Iterator[av.VideoFrame], stream: av.VideoStream
) -> Iterator[_FrameAndAspect]:
    """Pair each frame with its pixel aspect ratio, which broadcasts change in mid-stream."""
    is_headerless = stream.container.format.name in _HEADERLESS_FORMATS
    container_aspect = None if is_headerless else stream.sample_aspect_ratio
    for index, frame in enumerate(frames):
        # The decoder runs a few frames ahead, so its value applies from the next keyframe.
        if index == 0 or frame.key_frame:
            codec_aspect = stream.codec_context.sample_aspect_ratio
            if index == 0:
                initial_aspect = codec_aspect
            is_unchanged = codec_aspect == initial_aspect
            aspect = float((container_aspect if is_unchanged else None) or codec_aspect or 1)
        yield frame, aspect


def _decode_frames(
    container: InputContainer,
    stream: av.VideoStream,
    path: Path | Url,
    packets: Iterable[av.Packet] | None = None,
) -> Iterator[av.VideoFrame]:
    """Yield at least one frame, skipping packets that cannot be decoded."""
    frame_count, is_damaged, end_time, max_step = 0, False, 0.0, 0.0
    packet_index, previous_dts = 0, -math.inf
    corrupt_indices: set[int] = set()
    join_indices: set[int] = set()
    try:
        for packet in packets or container.demux():
            if (ticks := packet.dts if packet.pts is None else packet.pts) is not None:
                packet_end = float((ticks + (packet.duration or 0)) * packet.time_base)
                max_step = max(max_step, packet_end - end_time) if end_time else 0.0
                end_time = max(end_time, packet_end)
            if packet.stream_index != stream.index:
                continue
            packet_index += 1
            if packet.is_corrupt:
                corrupt_indices.add(packet_index)
            if container.format.name == "mpegts" and packet.dts is not None:
                if (dts := packet.dts % 2**33) <= previous_dts:
                    join_indices.update(range(packet_index - _JOIN_PACKET_COUNT, packet_index + 1))
                previous_dts = dts
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                frames, is_damaged = [], True
            is_damaged |= any(frame.is_corrupt for frame in frames)
            frame_count += len(frames)
            yield from frames
    except av.FFmpegError as error:
        if isinstance(path, Url):  # the error's text has the whole address
            raise CapsightError(
                f"{path}: the connection was lost: {describe_error(error)}"
            ) from None
        is_damaged = True
    if not frame_count:
        raise CapsightError(f"{path}: no frame of the video could be decoded")
    # Header frame counts are wrong even in valid files, so compare durations.
    is_truncated = _get_stated_duration(container, stream) - end_time > max(0.1, max_step)
    if is_truncated and isinstance(path, Url):
        raise CapsightError(f"{path}: the data ended at {end_time:.1f} s, before the video's end")
    if (is_damaged or is_truncated or corrupt_indices - join_indices) and _reports_damage.get():
        message = f"{path}: the video is truncated or damaged; {frame_count} frames were decoded"
        warnings.warn(message, DamagedVideoWarning, stacklevel=2)


def _get_stated_duration(container: InputContainer, stream: av.VideoStream) -> float:
    if container.format.name in _HEADERLESS_FORMATS:  # FFmpeg's value is only an estimate
        return 0.0
    if container.format.name == "avi":  # FFmpeg scales a truncated AVI's duration to the file size
        return float(stream.frames * (stream.time_base or 0))
    return (container.duration or 0) / av.time_base
