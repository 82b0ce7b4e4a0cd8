"""Small copies of frames, for measuring change between them."""

import numpy as np
from PIL import Image

from capsight.structures.crop import Box, Size

_SUPERSAMPLING = 4


def get_sample_size(size: Size) -> Size:
    """Return the size of the grid of samples that a thumbnail of `size` averages."""
    return _SUPERSAMPLING * size[0], _SUPERSAMPLING * size[1]


def create_thumbnail(
    image: Image.Image, size: Size, mode: str, box: Box | None = None
) -> np.ndarray:
    """Return `image`, or its `box`, at `size` in a Pillow `mode`, as int16 [H, W(, channels)].

    Each pixel averages a fixed number of samples, so the cost does not depend on the image size.
    """
    samples = image.resize(get_sample_size(size), Image.Resampling.NEAREST, box)
    return np.asarray(samples.convert(mode).reduce(_SUPERSAMPLING), np.int16)
