"""Shared drawing primitives: colors, antialiased strokes, labels and image grids."""

import functools
import importlib.util
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from capsight.structures.crop import Size
from capsight.structures.skeleton import Skeleton

Color = tuple[int, int, int]

TEXT_COLOR: Color = (24, 26, 31)
BACKGROUND_COLOR: Color = (240, 242, 245)
BLUE: Color = (60, 180, 255)
ORANGE: Color = (255, 140, 40)
GREEN: Color = (130, 230, 130)
_FONT_PATH = "mpl-data/fonts/ttf/DejaVuSans.ttf"


class Stroke(NamedTuple):
    """A line segment with round caps; a dot if the endpoints are equal."""

    ends: np.ndarray  # [2, 2]
    width: float
    color: Color


def draw_strokes(image: Image.Image, strokes: Iterable[Stroke]) -> None:
    """Draw in place. Pillow does not antialias, so each stroke's mask is supersampled."""
    for endpoints, width, color in strokes:
        (x1, y1), (x2, y2) = endpoints.tolist()  # Python floats are faster than NumPy scalars
        left, top = max(0, int(min(x1, x2) - width)), max(0, int(min(y1, y2) - width))
        right = min(image.width, math.ceil(max(x1, x2) + width))
        bottom = min(image.height, math.ceil(max(y1, y2) + width))
        if right <= left or bottom <= top:
            continue
        factor = 3 if width < 6 else 2
        mask = Image.new("L", ((right - left) * factor, (bottom - top) * factor))
        draw = ImageDraw.Draw(mask)
        points = [
            ((x - left) * factor - 0.5, (y - top) * factor - 0.5) for x, y in [(x1, y1), (x2, y2)]
        ]
        draw.line(points, 255, round(width * factor))
        for point in set(points):
            draw.circle(point, max(0.5, (width * factor - 1) / 2), 255)
        image.paste(color, (left, top), mask.reduce(factor))


def get_joint_colors(skeleton: Skeleton) -> list[Color]:
    """Blue for each left joint, orange for each right joint, and green for the others."""
    colors = {left: BLUE for left, _ in skeleton.mirror_pairs}
    colors |= {right: ORANGE for _, right in skeleton.mirror_pairs}
    return [colors.get(joint, GREEN) for joint in range(len(skeleton.joints))]


def tile_images(
    tiles: Sequence[Image.Image], size: Size, column_count: int, gap: int = 0
) -> Image.Image:
    """Arrange images in a grid, each resized and padded to `size`, with `gap` pixels between."""
    width, height = size[0] + gap, size[1] + gap
    row_count = math.ceil(len(tiles) / column_count)
    grid_size = min(column_count, len(tiles)) * width - gap, row_count * height - gap
    grid = Image.new("RGB", grid_size, TEXT_COLOR)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, column_count)
        grid.paste(ImageOps.pad(tile, size, color=TEXT_COLOR), (column * width, row * height))
    return grid


def draw_label(
    image: Image.Image, text: str, corner: tuple[float, float], background: Color
) -> None:
    """Draw text in place with its bottom left at `corner`, shifted to stay inside the image."""
    font = load_font(max(10, round(min(image.size) / 24)))
    padding = font.size / 4
    width, height = font.getlength(text) + 2 * padding, font.size + 2 * padding
    x, y = max(0, min(corner[0], image.width - width)), max(0, corner[1] - height)
    draw = ImageDraw.Draw(image)
    draw.rectangle((x, y, x + width, y + height), background)
    color = TEXT_COLOR if sum(background) > 300 else BACKGROUND_COLOR
    draw.text((x + padding, y + height / 2), text, color, font, "lm")


@functools.cache
def load_font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's DejaVu Sans, without its slow import. Pillow's own font has no accents."""
    spec = importlib.util.find_spec("matplotlib")
    assert spec is not None
    return ImageFont.truetype(Path(str(spec.origin)).parent / _FONT_PATH, size)
