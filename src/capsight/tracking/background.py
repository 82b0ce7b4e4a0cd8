"""A low-resolution background model, for evidence of a person whom the networks miss."""

from collections.abc import Iterable

import numpy as np
from PIL.Image import Image

from capsight.structures.crop import Box, Size
from capsight.tracking.thumbnails import create_thumbnail

_SIZE = 64, 48
_MIN_PIXEL_CHANGE = 14  # in any channel, from 0 to 255
_MAX_SCENE_CHANGE_FRACTION = 0.2  # outside the box. More means camera motion or new lighting


class BackgroundModel:
    """Each pixel's last color while no person covered it."""

    def __init__(self) -> None:
        self._pixels = np.full((*_SIZE[::-1], 3), np.nan, np.float32)

    def update(self, image: Image, person_boxes: Iterable[Box]) -> None:
        """Store the pixels of `image` outside `person_boxes`."""
        is_background = ~_create_mask(person_boxes, image.size)
        self._pixels[is_background] = create_thumbnail(image, _SIZE, "RGB")[is_background]

    def compute_foreground_bounds(self, image: Image, box: Box) -> tuple[float, float]:
        """Return the minimum and maximum fraction of `box` that differs from the background.

        They differ by the pixels whose background was never seen. Both are 0 if the rest of
        `image` has changed too.
        """
        difference = np.abs(create_thumbnail(image, _SIZE, "RGB") - self._pixels).max(-1)
        is_changed, in_box = difference > _MIN_PIXEL_CHANGE, _create_mask([box], image.size)
        if is_changed[~in_box].sum() >= _MAX_SCENE_CHANGE_FRACTION * (~in_box).sum():
            return 0.0, 0.0
        may_be_changed = is_changed | np.isnan(difference)
        return float(is_changed[in_box].mean()), float(may_be_changed[in_box].mean())


def _create_mask(boxes: Iterable[Box], image_size: Size) -> np.ndarray:
    mask = np.zeros(_SIZE[::-1], bool)
    for box in boxes:
        (x1, y1), (x2, y2) = (np.reshape(box, (2, 2)) / image_size * _SIZE).clip(0).astype(int)
        mask[y1 : y2 + 1, x1 : x2 + 1] = True
    return mask
