"""The transform between a source image and a network's input crop."""

import math
from dataclasses import dataclass

import numpy as np

Box = tuple[float, float, float, float]
Size = tuple[int, int]

# A body extends beyond its outermost joints by about this fraction of its longer side.
_JOINT_BOX_MARGIN = 0.05


@dataclass(frozen=True)
class Crop:
    """A rectangle of the source, rotated about its center and resampled to `size` pixels."""

    center: tuple[float, float]
    extent: tuple[float, float]  # the rectangle's width and height in source pixels
    size: Size
    angle: float = 0.0  # radians; the content appears rotated clockwise
    mirror: bool = False

    @classmethod
    def square_around(cls, box: Box, side: int, margin: float = 1.0) -> Crop:
        """Return a crop of `side` pixels that spans `margin` times the longer side of `box`."""
        x1, y1, x2, y2 = box
        length = margin * max(x2 - x1, y2 - y1)
        return cls(((x1 + x2) / 2, (y1 + y2) / 2), (length, length), (side, side))

    @classmethod
    def whole(cls, source: Size, size: Size) -> Crop:
        """Return the crop that resizes a whole image of size `source` to `size`."""
        return cls((source[0] / 2, source[1] / 2), source, size)

    def get_orientation(self) -> np.ndarray:
        """Return the rotation and the flip as a matrix [2, 2] that applies to row vectors."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return np.diag([-1 if self.mirror else 1, 1]) @ np.array([[cos, sin], [-sin, cos]])

    def to_crop(self, points: np.ndarray) -> np.ndarray:
        """Map source pixels [..., 2] to normalized coordinates, from 0 to 1 inside the crop."""
        return (points - self.center) @ self.get_orientation() / self.extent + 0.5

    def to_source(self, normalized: np.ndarray) -> np.ndarray:
        """Map normalized coordinates [..., 2] to source pixels: the inverse of `to_crop`."""
        return ((normalized - 0.5) * self.extent) @ self.get_orientation().T + self.center


def compute_joint_box(joints: np.ndarray, size: Size) -> Box:
    """Return the box of a body with `joints` [J, 2], ignoring NaN.

    It lies inside an image of `size`, and each side is at least 1 pixel.
    """
    low, high = np.nanmin(joints, 0).clip(0, size), np.nanmax(joints, 0).clip(0, size)
    margin = _JOINT_BOX_MARGIN * (high - low).max()
    low = (low - margin).clip(0, np.subtract(size, 1))
    high = (high + margin).clip(low + 1, size)
    return tuple(np.concatenate([low, high]).round(2).tolist())
