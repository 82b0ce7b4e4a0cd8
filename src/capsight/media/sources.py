"""Any supported input, as a stream of frames."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import TypeIs

from PIL import Image

from capsight.errors import CapsightError
from capsight.media.arrays import split_batch
from capsight.media.camera import is_camera, read_camera
from capsight.media.frame import Frame
from capsight.media.images import count_image_frames, read_animation
from capsight.media.jpeg import MJPEG_SUFFIXES
from capsight.media.network import read_url
from capsight.media.sequences import ImageInput, SequenceItem, read_sequence
from capsight.media.url import Url, find_location, parse_location
from capsight.media.video import get_video_stream, open_video, read_video

type Source = ImageInput | Url | Iterable[SequenceItem]

IMAGE_SUFFIXES = frozenset({
    ".apng", ".avif", ".bmp", ".heic", ".heif", ".hif", ".j2c", ".j2k", ".jfi", ".jfif", ".jif",
    ".jp2", ".jpe", ".jpeg", ".jpf", ".jpg", ".jpx", ".mpo", ".pbm", ".pgm", ".pjpeg", ".png",
    ".pnm", ".ppm", ".tif", ".tiff", ".webp",
})  # fmt: skip
VIDEO_SUFFIXES = MJPEG_SUFFIXES | {
    ".264", ".265", ".3g2", ".3gp", ".3gpp", ".asf", ".avi", ".dav", ".divx", ".dv", ".f4v", ".flv",
    ".gif", ".h264", ".h265", ".hevc", ".ivf", ".lrf", ".lrv", ".m1v", ".m2t", ".m2ts", ".m2v",
    ".m4v", ".mj2", ".mkv", ".mod", ".mov", ".mp4", ".mpe", ".mpeg", ".mpg", ".mts", ".mxf", ".nut",
    ".obu", ".ogm", ".ogv", ".qt", ".rm", ".rmvb", ".tod", ".ts", ".vob", ".vro", ".webm", ".wmv",
    ".wtv", ".y4m",
}  # fmt: skip


def read_frames(
    source: Source, fps: float | None = None, *, allow_resize: bool = True, start: float = 0.0
) -> Iterator[Frame]:
    """Return the frames of `source`: upright RGB, of one size, with increasing times from 0.

    Args:
        source: An image or video file, a directory of frames, a URL, a camera name, a Pillow
            image, a uint8 array [H, W, 3] or [N, H, W, 3], a tensor [3, H, W] or [N, 3, H, W]
            (uint8, or float in [0, 1]), or an iterable of images or of (seconds, image) pairs.
        fps: If given, frame `i` has the time `i / fps`, whatever its timestamp. Frames without
            timestamps default to DEFAULT_FPS. Cameras and `Frame` items keep their times.
        allow_resize: Whether an image of a sequence is letterboxed to the size of the first one.
            Otherwise a different size is an error.
        start: Omit the frames before this time, by seeking. The others keep their indices.

    Raises:
        CapsightError: The input is invalid. Some errors are raised only during iteration.
    """
    if fps is not None and not (isinstance(fps, Real) and 0 < fps < math.inf):
        raise CapsightError(f"fps is {fps!r}, expected a finite number above zero")
    frames = _read_source(source, fps and float(fps), allow_resize, start)
    return _drop_frames_before(frames, start, source) if start else frames


def _read_source(
    source: Source, fps: float | None, allow_resize: bool, start: float
) -> Iterator[Frame]:
    if isinstance(source, str) and is_camera(source):
        return read_camera(source)
    if isinstance(source, str | os.PathLike | Url):
        if isinstance(location := parse_location(source), Url):
            return _override_times(read_url(location, start, fps), fps)
        return _read_path(location, fps, allow_resize, start)
    if isinstance(source, Image.Image):
        return read_sequence([source], fps)
    if hasattr(source, "__array__"):
        return read_sequence(split_batch(source), fps, start=start)
    if isinstance(source, bytes | bytearray | Mapping | set) or not _is_iterable(source):
        raise CapsightError(
            f"the source has type {type(source).__name__}, expected a path, a Pillow image, an "
            "array of shape (H, W, 3), a tensor of shape (3, H, W), or a sequence of them"
        )
    return read_sequence(source, fps, allow_resize, start)


def _drop_frames_before(frames: Iterator[Frame], start: float, source: Source) -> Iterator[Frame]:
    if not (first_frame := next((frame for frame in frames if frame.time >= start), None)):
        name = find_location(source) or "the input"
        raise CapsightError(f"{name}: start is {start} s, which is after the last frame")
    yield first_frame
    yield from frames


def is_still(path: Path) -> bool:
    return path.is_file() and count_image_frames(path) == 1


def is_media_file(path: Path) -> bool:
    """Whether the content is a readable image or has a video stream, whatever the suffix."""
    try:
        if not path.is_file():
            return False
        if not count_image_frames(path):
            with open_video(path) as container:
                return get_video_stream(container, path).codec_context.width > 0
    except CapsightError:
        return False
    return True


def list_files(directory: Path, suffixes: frozenset[str]) -> list[Path]:
    """Return the files directly in `directory` with one of `suffixes`, in natural order.

    Hidden files are omitted.
    """
    files = [
        path
        for path in directory.iterdir()
        if path.suffix.lower() in suffixes and not path.name.startswith(".") and not path.is_dir()
    ]
    return sorted(files, key=_get_natural_sort_key)


def _get_natural_sort_key(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def _is_iterable(value: object) -> TypeIs[Iterable]:
    return isinstance(value, Iterable) or hasattr(value, "__getitem__")


def _read_path(path: Path, fps: float | None, allow_resize: bool, start: float) -> Iterator[Frame]:
    if path.is_dir():
        if not (files := list_files(path, IMAGE_SUFFIXES)):
            raise CapsightError(f"{path}: the directory has no images")
        return read_sequence(files, fps, allow_resize, start)
    if not path.is_file():
        raise CapsightError(f"{path}: no such file")
    if not path.stat().st_size:
        raise CapsightError(f"{path}: the file is empty")
    if (frame_count := count_image_frames(path)) == 1:
        return read_sequence([path], fps)
    frames = read_animation(path) if frame_count else read_video(path, start, fps)
    return _override_times(frames, fps)


def _override_times(frames: Iterator[Frame], fps: float | None) -> Iterator[Frame]:
    if fps is None:
        return frames
    return (replace(frame, time=round(frame.index / fps, 6), duration=1 / fps) for frame in frames)
