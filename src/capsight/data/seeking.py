"""Video metadata and random frame access, without decoding from the start."""

from pathlib import Path

import av
from av.container import InputContainer
from PIL.Image import Image

from capsight.errors import CapsightError
from capsight.media.images import count_image_frames
from capsight.media.seeking import has_packet_per_frame
from capsight.media.sources import IMAGE_SUFFIXES, list_files, read_frames
from capsight.media.video import count_video_frames, get_video_stream, open_video
from capsight.structures.crop import Size


def probe_video(path: Path) -> tuple[int, Size, Size]:
    """Return the frame count, the displayed size, and the upright size in stored pixels.

    The frames are counted, because header counts are wrong even in valid files.
    """
    size = next(read_frames(path)).size
    if path.is_dir():
        return len(list_files(path, IMAGE_SUFFIXES)), size, size
    if count := count_image_frames(path):
        return count, size, size
    with open_video(path) as container:
        stream = get_video_stream(container, path)
        try:
            # An AVI fills its gaps with packets that decode to nothing.
            packet_count = (
                None if container.format.name == "avi" else _count_packets(container, stream)
            )
        except av.FFmpegError as error:
            raise CapsightError(f"{path}: the video is damaged") from error
        stored_size = stream.codec_context.width, stream.codec_context.height
        is_rotated = (stored_size[0] > stored_size[1]) != (size[0] > size[1])
    count = packet_count or count_video_frames(path)
    return count, size, size if is_rotated else stored_size


def _count_packets(container: InputContainer, stream: av.VideoStream) -> int | None:
    """Return the packet count, or None if it may differ from the count of decoded frames."""
    if not has_packet_per_frame(stream):
        return None
    count, first_pts = 0, None
    for index, packet in enumerate(packet for packet in container.demux(stream) if packet.size):
        if packet.is_corrupt:
            return None
        if index == 0:
            first_pts = packet.pts
            if not packet.is_keyframe:  # cut in the middle of a GOP
                return None
        elif first_pts is not None and packet.pts is not None and packet.pts < first_pts:
            return None  # an open GOP, whose leading frames reference the part that was cut
        count += not packet.is_discard
    return count


def read_frame_at(path: Path, min_frame_count: int, index: int) -> Image:
    """Return frame `index` of an unrotated video with a constant frame rate."""
    with open_video(path) as container:
        stream = get_video_stream(container, path)
        if 0 < stream.frames < min_frame_count:
            raise CapsightError(
                f"{path}: it has {stream.frames} frames, "
                f"but is labelled to frame {min_frame_count - 1}"
            )
        if stream.guessed_rate and stream.time_base:
            step = 1 / (stream.guessed_rate * stream.time_base)
            timestamp = (stream.start_time or 0) + index * step
            try:
                container.seek(int(timestamp), stream=stream)
                for frame in container.decode(stream):
                    if frame.pts is not None and abs(frame.pts - timestamp) <= step / 2:
                        return frame.to_image()
            except av.FFmpegError as error:
                raise CapsightError(f"{path}: frame {index} is damaged") from error
    raise CapsightError(f"{path}: frame {index} is labelled, but the video does not have it")
