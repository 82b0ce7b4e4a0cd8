"""Operations on time series, whose first axis is time.

These replace SciPy's, whose import takes as long as the analysis of 25 s of video.
"""

from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

type Padding = Literal["symmetric", "edge", "constant"]  # as for numpy.pad


def filter_series(values: np.ndarray, kernel: np.ndarray, padding: Padding) -> np.ndarray:
    """Correlate `values` [T, ...] with `kernel`, which is centered on element len(kernel) // 2."""
    widths = [(len(kernel) // 2, (len(kernel) - 1) // 2)] + [(0, 0)] * (values.ndim - 1)
    return sliding_window_view(np.pad(values, widths, padding), len(kernel), axis=0) @ kernel


def smooth_series(values: np.ndarray, sigma: float, padding: Padding = "symmetric") -> np.ndarray:
    """Filter `values` [T, ...] with a Gaussian whose standard deviation is `sigma` samples."""
    radius = int(4 * sigma + 0.5)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return filter_series(values, kernel / kernel.sum(), padding)


def interpolate_series(new_times: np.ndarray, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolate `values` [T, ...] linearly, and hold them beyond both ends of `times` [T]."""
    positions = np.interp(new_times, times, np.arange(len(times)))
    lower = positions.astype(int)
    fractions = (positions - lower).reshape(-1, *[1] * (values.ndim - 1))
    return values[lower] + fractions * (
        values[np.minimum(lower + 1, len(times) - 1)] - values[lower]
    )


def solve_series(
    values: np.ndarray, value_weights: np.ndarray, steps: np.ndarray, step_weights: np.ndarray
) -> np.ndarray:
    """Return the least-squares fit to `values` [T, D] and to the differences `steps` [T - 1, D]."""
    matrix = np.diag(value_weights + np.convolve(step_weights, (1, 1)))
    rows = np.arange(len(step_weights))
    matrix[rows, rows + 1] = matrix[rows + 1, rows] = -step_weights
    weighted_steps = step_weights[:, None] * steps
    return np.linalg.solve(
        matrix,
        value_weights[:, None] * values - np.diff(weighted_steps, axis=0, prepend=0, append=0),
    )


def find_turning_points(values: np.ndarray, min_change: float) -> list[int]:
    """Return the indices of alternating extrema that differ by at least `min_change`.

    The first and the last are the extremes before the first change and after the last one, so they
    need not be turning points. NaN values are skipped.
    """
    indices = np.flatnonzero(np.isfinite(values))
    series = values[indices].tolist()
    extrema: list[int] = []
    lowest = highest = direction = 0
    for index, value in enumerate(series):
        if value < series[lowest]:
            lowest = index
        elif value > series[highest]:
            highest = index
        if direction <= 0 and value - series[lowest] >= min_change:
            extrema.append(lowest)
            direction, highest = 1, index
        elif direction >= 0 and series[highest] - value >= min_change:
            extrema.append(highest)
            direction, lowest = -1, index
    if direction:
        extrema.append(highest if direction > 0 else lowest)
    return indices[extrema].tolist()
