"""Iterables of images, image files or (time, image) pairs, as frames."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from capsight.errors import CapsightError
from capsight.media.arrays import Tensor, convert_array_to_image, is_tensor
from capsight.media.bit_depth import BitDepthEstimator, get_gray_samples
from capsight.media.frame import DEFAULT_FPS, Frame
from capsight.media.image_file import DECODING_ERRORS
from capsight.media.images import convert_to_upright_rgb, read_16_bit_samples, read_image
from capsight.media.warp import letterbox_image

type ImageInput = str | os.PathLike[str] | np.ndarray | Image.Image | Tensor
type SequenceItem = ImageInput | tuple[float, ImageInput] | Frame


def read_sequence(
    items: Iterable[SequenceItem], fps: float | None, allow_resize: bool = True, start: float = 0.0
) -> Iterator[Frame]:
    """Yield one frame for each item, without reading ahead. See `read_frames` for the arguments."""
    known_items = items if isinstance(items, Sequence) else ()
    estimator = BitDepthEstimator(lambda: _read_all_samples(known_items))
    clock, size = _SequenceClock(fps), None
    for index, item in enumerate(items):
        if isinstance(item, Frame):
            yield item
            continue
        timestamp, value = _split_item(item)
        time, duration = clock.advance_frame(index, timestamp)
        if size and round(time, 6) < start:  # the first image sets the size
            continue
        image = _load_image(value, index, estimator)
        size = size or image.size
        if image.size != size and not allow_resize:
            name = value if isinstance(value, str | os.PathLike) else f"frame {index}"
            raise CapsightError(
                f"{name}: its size is {image.width}x{image.height}, "
                f"expected {size[0]}x{size[1]} as in the first frame"
            )
        yield Frame.from_image(letterbox_image(image, size), index, round(time, 6), duration)


class _SequenceClock:
    """Times from the caller's timestamps, or from `fps` if it is given or there are none."""

    def __init__(self, fps: float | None) -> None:
        self._fps = fps
        self._start: float | None = None
        self._time, self._interval = 0.0, math.inf

    def advance_frame(self, index: int, timestamp: object) -> tuple[float, float]:
        """Return the time and the duration of frame `index`, in seconds."""
        seconds = None if timestamp is None else _parse_seconds(timestamp, index)
        if index == 0:
            self._start = seconds
        if (seconds is None) != (self._start is None):
            raise CapsightError(f"frame {index}: expected a time for every frame or for none")
        if self._fps or seconds is None or self._start is None or index == 0:
            fps = self._fps or DEFAULT_FPS
            return index / fps, 1 / fps
        time = seconds - self._start
        if round(time, 6) <= round(self._time, 6):
            raise CapsightError(
                f"frame {index}: its time is {seconds}, expected more than the previous frame's "
                f"{self._start + self._time}"
            )
        # The shorter of the last two intervals, so that a gap is not taken for a long frame.
        duration = min(self._interval, time - self._time)
        self._time, self._interval = time, time - self._time
        return time, duration


def _parse_seconds(timestamp: Any, index: int) -> float:
    is_scalar = hasattr(timestamp, "__float__") and not getattr(timestamp, "ndim", 0)
    is_number = is_scalar and not isinstance(timestamp, str | np.datetime64 | np.timedelta64)
    if not is_number or not math.isfinite(seconds := float(timestamp)):
        actual = repr(timestamp) if is_scalar else f"a {type(timestamp).__name__}"
        raise CapsightError(
            f"frame {index}: the time in (time, image) is {actual}, expected finite seconds"
        )
    return seconds


def _split_item(item: object) -> tuple[object, object]:
    """Return the item's timestamp, or None, and its image."""
    if isinstance(item, tuple | list) and len(item) == 2:
        return item[0], item[1]
    return None, item


def _load_image(value: object, index: int, estimator: BitDepthEstimator) -> Image.Image:
    if isinstance(value, str | os.PathLike):
        return read_image(Path(value), estimator)
    if is_tensor(value) or hasattr(value, "__array__"):
        value = convert_array_to_image(value)
    if not isinstance(value, Image.Image):
        raise CapsightError(
            f"frame {index} has type {type(value).__name__}, expected a path, a Pillow image, an "
            "array of shape (H, W, 3), a tensor of shape (3, H, W), or a (time, image) pair"
        )
    if not all(value.size):
        raise CapsightError(f"frame {index} has size {value.size}, expected at least (1, 1)")
    try:
        return convert_to_upright_rgb(value, estimator)
    except DECODING_ERRORS as error:
        raise CapsightError(f"frame {index}: cannot read the image: {error}") from error


def _read_all_samples(items: Sequence[SequenceItem]) -> Iterator[np.ndarray]:
    if len(items) == 1:  # the estimator already has it
        return
    for _, value in map(_split_item, items):
        if isinstance(value, str | os.PathLike):
            yield from read_16_bit_samples([Path(value)])
        elif isinstance(value, Image.Image) and value.mode.startswith("I"):
            yield get_gray_samples(value)
