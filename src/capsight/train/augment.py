"""Geometric and photometric data augmentation."""

import dataclasses
import math

import numpy as np
from PIL import Image

from capsight.structures.crop import Box, Crop
from capsight.train.recipe import AugmentationConfig

_BILINEAR = Image.Resampling.BILINEAR
_LUMA = np.array([0.299, 0.587, 0.114])


def sample_scale_factor(rng: np.random.Generator, max_factor: float) -> float:
    """Sample log-uniformly from [1 / max_factor, max_factor]."""
    return max_factor ** rng.uniform(-1, 1)


def jitter_crop(crop: Crop, rng: np.random.Generator, augmentation: AugmentationConfig) -> Crop:
    extent = np.multiply(crop.extent, sample_scale_factor(rng, augmentation.max_zoom))
    center = crop.center + extent * augmentation.max_shift * rng.triangular(-1, 0, 1, 2)
    return dataclasses.replace(
        crop,
        center=tuple(center),
        extent=tuple(extent),
        angle=math.radians(augmentation.max_rotation_degrees) * rng.triangular(-1, 0, 1),
        mirror=augmentation.flip and rng.random() < 0.5,
    )


def augment_appearance(
    images: list[Image.Image], rng: np.random.Generator, augmentation: AugmentationConfig
) -> np.ndarray:
    """Apply one random blur and color jitter to all `images`; return uint8 [N, H, W, 3]."""
    if rng.random() < augmentation.blur_probability:  # simulates a low-resolution source
        size, factor = images[0].size, rng.uniform(1.5, 4)
        reduced_size = math.ceil(size[0] / factor), math.ceil(size[1] / factor)
        images = [image.resize(reduced_size, _BILINEAR).resize(size, _BILINEAR) for image in images]
    if strength := augmentation.color_jitter:
        saturation, contrast = 1 + strength * rng.uniform(-1, 1, 2) * (2, 1)
        gains = contrast * (1 + strength / 3 * rng.uniform(-1, 1, (3, 1)))
        mixing = gains * (max(saturation, 0) * (np.eye(3) - _LUMA) + _LUMA)
        offset = 64 * (1 - contrast + strength * rng.uniform(-1, 1))
        matrix = tuple(np.column_stack([mixing, np.full(3, offset)]).ravel().tolist())
        images = [image.convert("RGB", matrix) for image in images]
    return np.stack([np.asarray(image) for image in images])


def occlude_patch(
    pixels: np.ndarray, rng: np.random.Generator, augmentation: AugmentationConfig
) -> Box:
    """Occlude one region of all `pixels` [N, H, W, 3] in place; return its normalized box.

    The fill is a random color or another region of the image. Without occlusion the box is empty.
    """
    if rng.random() >= augmentation.occlusion_probability:
        return 0, 0, 0, 0
    size = np.array(pixels.shape[2:0:-1])
    width, height = extent = (rng.uniform(0.1, 0.35, 2) * size).astype(int)
    corner, (source_x, source_y) = (rng.random((2, 2)) * (size - extent)).astype(int)
    x, y = corner
    source_patch = pixels[:, source_y : source_y + height, source_x : source_x + width].copy()
    fill = source_patch if rng.random() < 0.5 else rng.integers(256, size=3)
    pixels[:, y : y + height, x : x + width] = fill
    return (*corner / size, *(corner + extent) / size)
