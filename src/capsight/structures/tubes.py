"""The output of action prediction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from pycocotools import mask as coco_mask

from capsight.structures.crop import Box, Size


@dataclass(frozen=True)
class Mask:
    """A binary mask in COCO's compressed run-length encoding."""

    size: tuple[int, int]  # (height, width), as in COCO
    counts: str

    @classmethod
    def encode(cls, pixels: np.ndarray) -> Mask:
        """Encode a boolean array [height, width]."""
        encoded = coco_mask.encode(np.asfortranarray(pixels, dtype=np.uint8))
        return cls((pixels.shape[0], pixels.shape[1]), encoded["counts"].decode("ascii"))

    @classmethod
    def from_crop(cls, pixels: np.ndarray, corner: tuple[int, int], frame_size: Size) -> Mask:
        """Encode a boolean array whose top left is at `corner` (x, y), with no full-size copy."""
        (x, y), (width, height) = corner, frame_size
        changes = np.diff(pixels.T, axis=1, prepend=False, append=False)
        columns, rows = np.divmod(np.flatnonzero(changes), changes.shape[1])
        edges, counts = np.unique((x + columns) * height + y + rows, return_counts=True)
        # An edge occurs twice where a run continues in the next column.
        edges = edges[(counts == 1) & (edges < width * height)]
        runs = np.diff(edges, prepend=0, append=width * height).tolist()
        encoded = coco_mask.frPyObjects({"size": [height, width], "counts": runs}, height, width)
        return cls((height, width), encoded["counts"].decode("ascii"))

    def decode(self) -> np.ndarray:
        """Decode to a boolean array [height, width]."""
        return coco_mask.decode({"size": self.size, "counts": self.counts}).view(bool)

    def get_box(self) -> Box:
        x, y, width, height = coco_mask.toBbox({"size": self.size, "counts": self.counts}).tolist()
        return x, y, x + width, y + height

    def check_counts(self) -> None:
        """Raise ValueError unless the runs cover `size` exactly.

        pycocotools reads out of bounds, or returns uninitialized memory, if they do not.
        """
        # Each character holds 5 bits of a signed integer, and 32 if the integer continues.
        codes = np.frombuffer(self.counts.encode("ascii"), np.uint8).astype(np.int64) - 48
        if not codes.size or codes.min() < 0 or codes.max() > 63 or codes[-1] >= 32:
            raise ValueError("mask.counts is not COCO's compressed run-length encoding")
        ends = np.flatnonzero(codes < 32)
        lengths = np.diff(ends, prepend=-1)
        if lengths.max() > 6:
            raise ValueError("mask.counts has a run of more than 30 bits")
        starts = ends + 1 - lengths
        shifts = 5 * (np.arange(len(codes)) - np.repeat(starts, lengths))
        runs = np.add.reduceat((codes & 31) << shifts, starts)
        runs -= (codes[ends] >> 4) << 5 * lengths
        # From the fourth run on, the integer is the difference from the run two before.
        runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
        if runs.min() < 0 or runs.sum() != math.prod(self.size):
            raise ValueError(
                f"mask.counts has runs of {runs.min()} or more pixels and {runs.sum()} in total, "
                f"expected 0 or more and {math.prod(self.size)}"
            )


@dataclass(frozen=True)
class TubeFrame:
    index: int
    time: float  # seconds from the first frame
    box: Box
    mask: Mask
    score: float = 1.0  # the probability that the box holds an actor, of any class


@dataclass(frozen=True)
class Tube:
    """One actor performing one action."""

    label: str
    score: float
    start: float  # the time of the first frame
    end: float  # the time of the last frame plus its duration
    frames: Sequence[TubeFrame]
    alternatives: dict[str, float] = field(default_factory=dict)  # scores of the next labels
    person: int | None = None  # shared by one actor's tubes; None in a result of 0.3.0

    def __post_init__(self) -> None:
        if not self.frames:
            raise ValueError("a tube has 0 frames, expected at least one frame")
