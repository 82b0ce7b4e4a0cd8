"""Image resampling that training and prediction share: crops and letterboxing."""

import math

import numpy as np
from PIL import Image

from capsight.structures.crop import Crop, Size

_UNIT_CORNERS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
# Pillow first reduces by an integer factor, which is faster, down to this multiple of the size.
_REDUCING_GAP = 2.0


def warp_image(image: Image.Image, crop: Crop) -> Image.Image:
    """Resample the region `crop` to `crop.size`. Pixels outside of `image` are black."""
    if crop == Crop.whole(image.size, crop.size):
        return image.resize(crop.size, Image.Resampling.BILINEAR, reducing_gap=_REDUCING_GAP)
    corners = crop.to_source(_UNIT_CORNERS)
    reduction = min(crop.extent[0] / crop.size[0], crop.extent[1] / crop.size[1])
    lower = np.floor(corners.min(0) - reduction).clip(0, image.size)
    upper = np.ceil(corners.max(0) + reduction).clip(0, image.size)
    if reduction > 1.2 and (upper > lower).all():
        # An affine transform has no low-pass filter and would alias; `resize` has one.
        width, height = (math.ceil(length / reduction) for length in upper - lower)
        box = *lower, *upper
        image = image.resize((width, height), Image.Resampling.BILINEAR, box, _REDUCING_GAP)
        corners = (corners - lower) * image.size / (upper - lower)
    x_step, y_step = (corners[1:3] - corners[0]) / np.array(crop.size)[:, None]
    coefficients = np.column_stack([x_step, y_step, corners[0]]).ravel().tolist()
    return image.transform(
        crop.size, Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR
    )


def fit_size(size: tuple[float, float], bounds: Size) -> Size:
    """Return the largest size within `bounds` that has the aspect ratio of `size`."""
    scale = min(bounds[0] / size[0], bounds[1] / size[1])
    width, height = (max(1, round(length * scale)) for length in size)
    # Encoders round sizes to even numbers, which is no change of aspect ratio.
    is_same_aspect = width >= 0.995 * bounds[0] and height >= 0.995 * bounds[1]
    return bounds if is_same_aspect else (width, height)


def letterbox_image(image: Image.Image, size: Size) -> Image.Image:
    """Scale `image` uniformly to fit `size`, and center it on black."""
    if (fitted_size := fit_size(image.size, size)) != image.size:
        image = image.resize(fitted_size, Image.Resampling.BICUBIC)
    return pad_image(image, size)


def pad_image(image: Image.Image, size: Size) -> Image.Image:
    """Center `image` on a black image of `size`."""
    if image.size == size:
        return image
    padded = Image.new(image.mode, size)
    padded.paste(image, ((size[0] - image.width) // 2, (size[1] - image.height) // 2))
    return padded
