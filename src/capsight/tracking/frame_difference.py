"""Measures of the difference between two frames, by block matching on thumbnails.

A difference is a mean absolute error in gray levels, after exposure normalization.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

THUMBNAIL_SIZE = 32, 24
_BLOCK_SIDE = 4
_SEARCH_RADIUS = 3  # thumbnail pixels
_NORMALIZED_LEVEL = 128  # about the mean gray level after exposure normalization
_BLACK_LEVEL = 16
_MIN_CONTENT_FRACTION = 0.2


class Thumbnail:
    """A frame at `THUMBNAIL_SIZE`, from RGB `pixels` [H, W, 3] in the range 0 to 255."""

    def __init__(self, pixels: np.ndarray) -> None:
        channels = np.moveaxis(pixels, -1, 0).astype(np.float32, order="C")
        self.gray = channels.mean(0)
        self.gain = _NORMALIZED_LEVEL / (self.gray.mean() + _BLACK_LEVEL)
        self.normalized = self.gain * channels  # [3, H, W]


@dataclass(frozen=True)
class FramePair:
    """The difference between two frames. Each measure is computed on first use."""

    before: Thumbnail
    after: Thumbnail

    @cached_property
    def content_mask(self) -> np.ndarray:
        """[H, W]: the rows and columns that are not black in both frames, as a letterbox is."""
        is_bright = np.maximum(self.before.gray, self.after.gray) > _BLACK_LEVEL
        if is_bright.mean() < _MIN_CONTENT_FRACTION:  # a dark scene, or small objects on black
            return np.ones_like(is_bright)
        return is_bright.any(1, keepdims=True) & is_bright.any(0)

    @cached_property
    def difference_bound(self) -> float:
        """A cheap upper bound on `difference`: that without motion compensation."""
        errors = np.abs(self.before.normalized - self.after.normalized).mean(0)
        return float(_average_blocks(errors)[self._content_blocks].mean())

    @cached_property
    def block_differences(self) -> np.ndarray:
        """The minimum error of each content block of `after` over nearby positions in `before`."""
        return self._match_blocks(self.before.normalized)

    @cached_property
    def median_difference(self) -> float:
        """The median over blocks, which ignores a local change such as an entering person."""
        # A large object shifts the exposure normalization, so also compare at equal gain.
        before = self.before.normalized * (self.after.gain / self.before.gain)
        return float(min(np.median(self.block_differences), np.median(self._match_blocks(before))))

    @cached_property
    def difference(self) -> float:
        """The motion-compensated difference."""
        return float(self.block_differences.mean())

    @cached_property
    def correlation(self) -> float:
        """The Pearson correlation of the gray levels, or 0 if a frame is uniform."""
        before, after = (frame.gray[self.content_mask] for frame in (self.before, self.after))
        before, after = before - before.mean(), after - after.mean()
        return float(before @ after / (np.linalg.norm(before) * np.linalg.norm(after) + 1))

    @cached_property
    def brightness_ratio(self) -> float:
        """The mean gray level of the brighter frame over that of the darker."""
        darker, brighter = sorted(
            float(frame.gray.mean()) + 1 for frame in (self.before, self.after)
        )
        return brighter / darker

    @cached_property
    def _content_blocks(self) -> np.ndarray:
        return _average_blocks(self.content_mask) > 0

    def _match_blocks(self, before: np.ndarray) -> np.ndarray:
        padding = (0, 0), *[(_SEARCH_RADIUS, _SEARCH_RADIUS)] * 2
        padded = np.pad(before, padding, "edge")
        shifted = sliding_window_view(padded, THUMBNAIL_SIZE[::-1], (1, 2))
        errors = np.abs(shifted - self.after.normalized[:, None, None]).mean(0)
        return _average_blocks(errors).min((0, 1))[self._content_blocks]


def _average_blocks(values: np.ndarray) -> np.ndarray:
    """Average [..., H, W] over blocks. Matrix products are much faster than `mean` on two axes."""
    return _ROW_POOLING @ values @ _COLUMN_POOLING.T


def _create_pooling_matrix(length: int) -> np.ndarray:
    return np.eye(length // _BLOCK_SIDE, dtype=np.float32).repeat(_BLOCK_SIDE, 1) / _BLOCK_SIDE


_COLUMN_POOLING, _ROW_POOLING = map(_create_pooling_matrix, THUMBNAIL_SIZE)
