"""Identification of the input that a result was predicted from."""

import hashlib
import os
import secrets
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from capsight.errors import CapsightError
from capsight.files.hashing import hash_file
from capsight.media.frame import Frame
from capsight.media.selected_frames import read_selected_frames
from capsight.media.sources import IMAGE_SUFFIXES, Source, is_still, list_files
from capsight.media.url import find_location
from capsight.structures.results import SourceInfo
from capsight.structures.selection import SELECT_ALL, Selection

# Too coarse to show who or what is in the frame.
SIGNATURE_SIZE = 8, 8


class SourceRecorder:
    """Reads the frames of an input, and collects a `SourceInfo` as they stream past.

    Args:
        source: The input as the caller gave it: a path, a URL, a camera name or images in memory.
        fps: The frame rate that the caller asked for, if any.
        selection: The part of the input that is predicted.
    """

    def __init__(
        self, source: Source, fps: float | None = None, selection: Selection = SELECT_ALL
    ) -> None:
        self._source, self._location = source, find_location(source)
        self._fps, self._selection = fps, selection
        self._size, self.is_live = (0, 0), False
        self._frame_count = 0
        self._frame_rate: float | None = None
        self._duration = 0.0
        self._signatures: dict[int, bytes] = {}
        self._digest: Future[str | None] | None = None

    def read_frames(self) -> Iterator[Frame]:
        """Return the frames in the selection's time range and stride."""
        return read_selected_frames(self._source, self._fps, self._selection, self.record)

    @property
    def size(self) -> tuple[int, int]:
        """(width, height), after the first frame."""
        return self._size

    def record(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Yield `frames` unchanged."""
        for position, frame in enumerate(frames):
            if position == 0:
                self._size, self.is_live, first_time = frame.size, frame.is_live, frame.time
                self._frame_rate = 1 / frame.duration if frame.duration > 0 else None
                if isinstance(self._location, Path):
                    self._digest = _hash_in_background(self._location)
            elif position == 1 and frame.time > first_time and self._location is None:
                self._frame_rate = 1 / (frame.time - first_time)  # images state no duration
            if position.bit_count() <= 1:  # 0, 1, 2, 4, 8, ...
                self._signatures[frame.index] = compute_signature(frame.image)
            self._frame_count = frame.index + 1
            self._duration = round(frame.time + frame.duration, 6)
            yield frame

    def get_sha256(self) -> str | None:
        """The content hash of a file or directory whose first frame has been read."""
        return self._digest.result() if self._digest else None

    def get_info(self) -> SourceInfo:
        """Describe the input. Call it after the last frame."""
        location, source_id, image_files = self._location, None, []
        if not self._frame_count:
            raise CapsightError(f"{location or 'the input'} has no frames, expected at least 1")
        if isinstance(location, Path):
            source_id, image_files = hash_path(location), list_image_files(location)
        elif location:
            # Each capture of a live stream is another input, so that none replaces another.
            source_id = secrets.token_hex(8) if self.is_live else location.compute_id()
        return SourceInfo(
            path=str(location or ""),
            width=self._size[0],
            height=self._size[1],
            id=source_id,
            sha256=self.get_sha256(),
            frame_count=self._frame_count,
            duration=self._duration,
            frame_rate=self._frame_rate,
            fps_override=self._fps,
            image_names=tuple(file.name for file in image_files) or None,
            signatures=self._signatures,
            selection=self._selection,
        )


def _hash_in_background(path: Path) -> Future[str | None]:
    """Hashing a long video can take longer than predicting a part of it."""
    executor = ThreadPoolExecutor(1)
    digest = executor.submit(hash_content, path.absolute())
    executor.shutdown(wait=False)
    return digest


def scan_source(path: Path) -> SourceInfo:
    """Describe an input by decoding it."""
    recorder = SourceRecorder(path)
    deque(recorder.read_frames(), maxlen=0)
    return recorder.get_info()


def list_image_files(path: Path) -> list[Path]:
    """The image file of each frame of an input; empty for a video."""
    if path.is_dir():
        return list_files(path, IMAGE_SUFFIXES)
    return [path] if is_still(path) else []


def hash_path(path: Path) -> str:
    """Distinguishes inputs with the same name without disclosing their directories."""
    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:16]


def hash_content(path: Path) -> str | None:
    """SHA-256 of a file, or of a directory's images in order. None if `path` is neither."""
    if path.is_dir():
        digests = "".join(map(hash_file, list_image_files(path)))
        return hashlib.sha256(digests.encode()).hexdigest()
    return hash_file(path) if path.is_file() else None


def compute_signature(image: Image.Image) -> bytes:
    return image.resize(SIGNATURE_SIZE, Image.Resampling.BOX, reducing_gap=8).convert("L").tobytes()


def find_source_path(info: SourceInfo) -> Path | None:
    """The input of a result, if it still exists at the recorded path."""
    path = Path(info.path)
    # Unlike the Path method, this is False for any invalid path.
    exists = os.path.exists(info.path)  # noqa: PTH110
    return path if exists and info.id in (None, hash_path(path)) else None
