"""A disk cache of decoded and downscaled training images.

Seeking in video and decoding large photos would otherwise take longer than a training step.
"""

import dataclasses
import io
import math
import pickle
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from capsight.data.samples import ActionSample, PoseSample
from capsight.errors import CapsightError
from capsight.files.atomic import atomic_write, encode_image, write_file
from capsight.structures.crop import Size

# The side of the cached region over the box's longer side: enough for rotation and zooming out.
_CONTEXT_SCALE = 2.4


def load_cached_person(path: Path, load: Callable[[], PoseSample], max_box_side: int) -> PoseSample:
    """Return `load()`, cropped around its box and downscaled to a box of `max_box_side` pixels."""
    if not path.exists():
        sample = _crop_and_downscale(load(), max_box_side)
        write_file(path, pickle.dumps(vars(sample) | {"image": _encode_jpeg(sample.image)}))
    fields = pickle.loads(path.read_bytes())  # written above, in this run's private directory
    return PoseSample(**fields | {"image": _decode_jpeg(fields["image"])})


def _crop_and_downscale(sample: PoseSample, max_box_side: int) -> PoseSample:
    size = sample.image.size
    box = np.reshape(sample.box or (0, 0, *size), (2, 2))
    box_side = max(1, *np.ptp(box, axis=0))
    offsets = np.array([[-1], [1]]) * box_side * _CONTEXT_SCALE / 2
    low, high = np.rint(box.mean(0) + offsets).clip([[0], [1]], [np.subtract(size, 1), size])
    width, height = (math.ceil(side * min(1, max_box_side / box_side)) for side in high - low)
    scale = (width, height) / (high - low)
    return dataclasses.replace(
        sample,
        image=sample.image.resize((width, height), Image.Resampling.BILINEAR, (*low, *high)),
        joints_2d=(sample.joints_2d - low) * scale,
        box=sample.box and tuple(((box - low) * scale).ravel()),
    )


class InMemoryVideo:
    """All frames of a short video, in memory."""

    def __init__(self, sample: ActionSample) -> None:
        self.frames = list(sample.frames())
        self.times = np.array([frame.time for frame in self.frames])

    def read_images(self, indices: np.ndarray) -> list[Image.Image]:
        return [self.frames[index].image for index in indices]


class CachedVideo:
    """A video's frames as JPEG in an SQLite file, downscaled to at most `get_size(size)`."""

    def __init__(self, path: Path, sample: ActionSample, get_size: Callable[[Size], Size]) -> None:
        self.path = path
        if not path.exists():
            try:
                with (
                    atomic_write(path) as temporary_path,
                    closing(sqlite3.connect(temporary_path)) as database,
                ):
                    _store_frames(database, sample, get_size)
            except sqlite3.OperationalError as error:
                raise CapsightError(
                    f"{path.parent}: {error}; free disk space, or set TMPDIR"
                ) from error
        self.times = np.frombuffer(self._query_values("SELECT times FROM timestamps", [()])[0])

    def read_images(self, indices: np.ndarray) -> list[Image.Image]:
        rows = [(int(index),) for index in indices]
        return [
            *map(_decode_jpeg, self._query_values("SELECT jpeg FROM frames WHERE id = ?", rows))
        ]

    def _query_values(self, query: str, arguments: Sequence[tuple]) -> list[bytes]:
        with closing(sqlite3.connect(self.path)) as database:
            return [database.execute(query, values).fetchone()[0] for values in arguments]


def _store_frames(
    database: sqlite3.Connection, sample: ActionSample, get_size: Callable[[Size], Size]
) -> None:
    database.executescript(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
        "CREATE TABLE frames (id INTEGER PRIMARY KEY, jpeg);"
        "CREATE TABLE timestamps (times)"
    )
    times: list[float] = []
    for frame in sample.frames():
        size = min(frame.size, get_size(frame.size), key=math.prod)
        image = frame.image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)
        database.execute("INSERT INTO frames VALUES (?, ?)", (len(times), _encode_jpeg(image)))
        times.append(frame.time)
    database.execute("INSERT INTO timestamps VALUES (?)", (np.array(times).tobytes(),))
    database.commit()


def _encode_jpeg(image: Image.Image) -> bytes:
    return encode_image(image, ".jpg", quality=95, subsampling=0)


def _decode_jpeg(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content), formats=["JPEG"])
