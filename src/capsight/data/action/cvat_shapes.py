"""CVAT's boxes, polygons and masks."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from pycocotools import mask as coco

from capsight import limits
from capsight.data.action.tracks import resize_mask
from capsight.formats.labels import casefold_name, normalize_name
from capsight.structures.crop import Box, Crop, Size

SHAPE_TAGS = "box", "polygon", "mask"
_FLAGS = {"0": False, "1": True, "false": False, "true": True}

# Maps (labelled size, output size) to a mask [H, W] of bool.
Rasterizer = Callable[[Size, Size], np.ndarray]


class Shape(NamedTuple):
    frame: int
    box: Box  # in pixels of the labelled size
    rasterize: Rasterizer | None
    attributes: dict[str, str]  # by case-folded name


def read_shape(element: Element) -> Shape | None:
    """Parse a shape. Return None if it is `outside`: it keeps its coordinates, but is absent."""
    fields = element.attrib
    if (outside := _FLAGS.get(casefold_name(fields.get("outside", "0")))) is None:
        raise ValueError(f"outside is {fields['outside']!r}, expected 0 or 1")
    if outside:
        return None
    box, rasterize = {"box": _parse_box, "polygon": _parse_polygon, "mask": _parse_mask}[
        element.tag
    ](fields)
    attributes = {
        casefold_name(attribute.get("name", "")): normalize_name(attribute.text or "")
        for attribute in element.iterfind("attribute")
    }
    if abs(frame := int(fields["frame"])) >= 2**31:
        raise ValueError(f"frame is {frame}, expected less than 2**31")
    return Shape(frame, box, rasterize, attributes)


def _parse_coordinate(text: str) -> float:
    if not abs(number := float(text)) <= limits.LONGEST_SIDE:
        raise ValueError(f"{text} is not a coordinate within ±{limits.LONGEST_SIDE}")
    return number


def _parse_box(fields: dict[str, str]) -> tuple[Box, Rasterizer | None]:
    x1, y1, x2, y2 = (_parse_coordinate(fields[key]) for key in ("xtl", "ytl", "xbr", "ybr"))
    if not (degrees := _parse_coordinate(fields.get("rotation", "0"))):
        return (x1, y1, x2, y2), None
    # A crop's angle rotates its content, so the rectangle rotates in the opposite direction.
    rotated = Crop(
        ((x1 + x2) / 2, (y1 + y2) / 2), (x2 - x1, y2 - y1), (1, 1), -math.radians(degrees)
    )
    return _create_polygon(rotated.to_source(np.array([[0, 0], [1, 0], [1, 1], [0, 1]])))


def _parse_polygon(fields: dict[str, str]) -> tuple[Box, Rasterizer]:
    pairs = [point.split(",") for point in fields["points"].split(";")]
    if len(pairs) < 3 or any(len(pair) != 2 for pair in pairs):
        raise ValueError("its points are not three or more of `x,y`, with `;` between")
    return _create_polygon(
        np.array([[_parse_coordinate(x), _parse_coordinate(y)] for x, y in pairs])
    )


def _create_polygon(points: np.ndarray) -> tuple[Box, Rasterizer]:
    x1, y1, x2, y2 = np.hstack([points.min(0), points.max(0)]).tolist()
    return (x1, y1, x2, y2), partial(_fill_polygon, points.astype(np.float32))


def _fill_polygon(points: np.ndarray, labelled_size: Size, size: Size) -> np.ndarray:
    corners = (points * np.divide(size, labelled_size)).ravel().tolist()
    return coco.decode(coco.frPyObjects([corners], size[1], size[0]))[..., 0].astype(bool)


def _parse_mask(fields: dict[str, str]) -> tuple[Box, Rasterizer]:
    left, top, width, height = (
        int(_parse_coordinate(fields[key])) for key in ("left", "top", "width", "height")
    )
    if width * height > limits.FRAME_PIXELS:
        raise ValueError(f"{width}x{height} is larger than any frame")
    runs = np.array([int(run) for run in fields["rle"].split(",")], np.int32)
    if runs.min() < 0 or min(width, height) < 0 or runs.sum() != width * height:
        raise ValueError(f"its run lengths add up to {runs.sum()}, not {width}x{height}")
    if not runs[1::2].any():
        raise ValueError("it has no pixels")
    box = left, top, left + width, top + height
    return box, partial(_decode_runs, runs, box)


def _decode_runs(
    runs: np.ndarray, box: tuple[int, int, int, int], labelled_size: Size, size: Size
) -> np.ndarray:
    """Decode row-major run lengths within `box`; the first run is background."""
    left, top, right, bottom = box
    inside = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(bottom - top, right - left)
    pixels = np.zeros(labelled_size[::-1], bool)
    window = pixels[max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)]
    window[:] = inside[max(-top, 0) :, max(-left, 0) :][: window.shape[0], : window.shape[1]]
    return resize_mask(pixels, size)
