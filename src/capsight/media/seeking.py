"""Skipping the start of a video without decoding it, while counting its frames exactly.

A frame's index cannot be computed from its time, since the frame rate may vary. It is read from
the sample table of an MP4 file, and counted from the packets of other containers.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import av
from av.container import InputContainer

_PROGRESSIVE = 1  # FFmpeg's AVFieldOrder; higher values are interlaced
# A packet of these codecs decodes to exactly one frame.
_COUNTABLE_CODECS = {"av1", "dnxhd", "ffv1", "h264", "hevc", "mjpeg", "mpeg2video", "prores", "vp9"}
# H.264 and HEVC reorder by at most this many frames.
_MAX_REORDER_FRAMES = 16
_MAX_BUFFERED_BYTES = 64 * 2**20

# Arguments: a frame's index, and its timestamp in seconds. True if it is not after the start.
type SkipPredicate = Callable[[int, float], bool]


class SeekPoint(NamedTuple):
    frame_index: int  # of the keyframe, in display order
    pts: int
    packets: Iterator[av.Packet]  # from the keyframe on


def has_packet_per_frame(stream: av.VideoStream) -> bool:
    """False if each field of an interlaced frame may be a packet."""
    codec = stream.codec_context
    return not (codec.name in ("h264", "hevc") and codec.field_order > _PROGRESSIVE)


def seek_keyframe(
    container: InputContainer, stream: av.VideoStream, first_pts: int, can_skip: SkipPredicate
) -> SeekPoint | None:
    """Advance a new `container` to the last keyframe that `can_skip` accepts.

    It stops earlier at a damaged packet or a timestamp discontinuity.

    Args:
        container: Unread so far.
        stream: Its video stream.
        first_pts: The timestamp of the first decoded frame, whose index is 0.
        can_skip: Whether decoding may start at a frame.

    Returns:
        None if there is no such keyframe after frame 0. The container is then unusable.
    """
    if stream.codec_context.codec.canonical_name not in _COUNTABLE_CODECS:
        return None
    if not has_packet_per_frame(stream):
        return None
    try:
        frame_count = _seek_in_sample_table(container, stream, can_skip)
        if frame_count is None:
            return None
        return _skip_packets(container.demux(), stream, first_pts, frame_count, can_skip)
    except av.FFmpegError:
        return None


def _seek_in_sample_table(
    container: InputContainer, stream: av.VideoStream, can_skip: SkipPredicate
) -> int | None:
    """Seek an MP4 file to a keyframe before the start, and return the count of skipped frames."""
    entries, time_base = stream.index_entries, stream.time_base
    # A fragmented file states no frame count, and its table may be incomplete.
    if "mov" not in container.format.name or not time_base or not 0 < stream.frames == len(entries):
        return 0

    def is_after_start(row: int) -> bool:
        return not can_skip(row, float(entries[row].timestamp * time_base))

    # The table has decoding times, which precede presentation times.
    row = bisect.bisect(range(len(entries)), False, key=is_after_start) - 1 - _MAX_REORDER_FRAMES
    while row > 0 and not entries[row].is_keyframe:
        row -= 1
    if row <= 0:
        return 0
    # FFmpeg seeks by presentation time, so the first seek only finds out where it lands.
    timestamp = entries[row].timestamp
    container.seek(timestamp, stream=stream)
    packet = next(container.demux(stream))
    if packet.dts is None or not packet.is_keyframe:
        return None
    row = entries.search_timestamp(packet.dts, any_frame=True)
    if row < 0 or entries[row].pos != packet.pos:
        return None
    container.seek(timestamp, stream=stream)
    return sum(not entries[index].is_discard for index in range(row))


def _skip_packets(
    packets: Iterator[av.Packet],
    stream: av.VideoStream,
    first_pts: int,
    frame_count: int,
    can_skip: SkipPredicate,
) -> SeekPoint | None:
    """Buffer the packets since the latest suitable keyframe, and drop the earlier ones."""
    buffered: list[av.Packet] = []
    byte_count, last_dts, max_pts = 0, -math.inf, -math.inf
    keyframe: tuple[int, int] | None = None  # the index and pts of the first buffered packet
    for packet in packets:
        buffered.append(packet)
        byte_count += packet.size
        if packet.stream_index != stream.index:
            continue
        pts, dts = packet.pts, last_dts if packet.dts is None else packet.dts
        is_reset = dts < last_dts or (packet.is_keyframe and pts is not None and pts <= max_pts)
        if pts is None or packet.is_corrupt or is_reset or byte_count > _MAX_BUFFERED_BYTES:
            break
        last_dts, max_pts = dts, max(max_pts, pts)
        # A file that was cut between keyframes starts with packets that yield no frame.
        if packet.is_discard or pts < first_pts:
            continue
        seconds = float(pts * packet.time_base)
        if keyframe and pts < keyframe[1]:  # an open GOP: it is shown before its keyframe
            keyframe = keyframe[0] + 1, keyframe[1]
        elif not can_skip(frame_count, seconds):
            break
        elif packet.is_keyframe and can_skip(frame_count + _MAX_REORDER_FRAMES, seconds):
            keyframe, buffered, byte_count = (frame_count, pts), [packet], packet.size
        frame_count += 1
    if not (keyframe and keyframe[0]):
        return None
    return SeekPoint(*keyframe, itertools.chain(buffered, packets))
