"""Overlap of sets of boxes (x1, y1, x2, y2). The width of a box is x2 - x1."""

import numpy as np


def compute_filled_overlap(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Return the intersection and union areas of two sets of boxes, [A, 4] and [B, 4]."""
    boxes = np.concatenate([first, second])
    # The box edges divide the plane into cells, each entirely inside or outside each box.
    x, y = np.sort(boxes[:, 0::2], None), np.sort(boxes[:, 1::2], None)
    covers_column = (boxes[:, 0:1] <= x[:-1]) & (x[1:] <= boxes[:, 2:3])
    covers_row = (boxes[:, 1:2] <= y[:-1]) & (y[1:] <= boxes[:, 3:4])
    covers_cell = covers_row[:, :, None] & covers_column[:, None]
    in_first, in_second = covers_cell[: len(first)].any(0), covers_cell[len(first) :].any(0)
    areas = np.outer(np.diff(y), np.diff(x))
    return float(areas[in_first & in_second].sum()), float(areas[in_first | in_second].sum())
