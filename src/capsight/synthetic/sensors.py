"""Simulated depth camera and laser scanner images of a rendered avatar."""

import numpy as np
from PIL import Image

from capsight.synthetic.figure import Rendering

_DEPTH_RANGE_MM = 2000  # from white to black; the mean depth is mid-gray
_POINT_COUNT = 600
_POINT_NOISE_MM = 10  # the standard deviation on each axis


def render_depth_image(rendering: Rendering) -> Image.Image:
    """Return a grayscale image in which near is white and the background is black."""
    pixels = np.zeros(rendering.mask.shape, np.uint8)
    pixels[rendering.mask] = _map_depths_to_gray(rendering.depth[rendering.mask])
    return Image.fromarray(pixels)


def render_point_cloud(rendering: Rendering, rng: np.random.Generator) -> Image.Image:
    """Noisy points of the visible surface, each projected to a dot of 2x2 pixels."""
    size = np.array(rendering.image.size)
    rows, columns = rng.choice(np.argwhere(rendering.mask), _POINT_COUNT).T
    rays = np.column_stack(
        [np.column_stack([columns, rows]) + 0.5 - size / 2, [rendering.focal] * _POINT_COUNT]
    )
    points = rays * rendering.depth[rows, columns, None] / rendering.focal
    points += rng.normal(0, _POINT_NOISE_MM, points.shape)
    corners = rendering.focal * points[:, :2] / points[:, 2:] + size / 2 - 0.5
    x, y = corners.astype(int).clip(0, size - 2).T
    pixels, gray_levels = (
        np.zeros(rendering.mask.shape, np.uint8),
        _map_depths_to_gray(points[:, 2]),
    )
    for y_offset, x_offset in np.ndindex(2, 2):
        np.maximum.at(pixels, (y + y_offset, x + x_offset), gray_levels)  # keeps the nearest point
    return Image.fromarray(pixels)


def _map_depths_to_gray(depths: np.ndarray) -> np.ndarray:
    return (255 * (0.5 - (depths - depths.mean()) / _DEPTH_RANGE_MM)).clip(1, 255).astype(np.uint8)
