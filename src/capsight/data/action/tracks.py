"""Track validation and mask resizing."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from capsight.data.samples import Track
from capsight.structures.crop import Size


def find_track_problems(track: Track, frame_count: int) -> Iterator[str]:
    """Yield a message for each problem. A box that crosses the frame border is valid."""
    low, high = track.boxes[:, :2], track.boxes[:, 2:]
    checks = {
        "the box is empty": ~(high > low).all(1),
        "the box lies outside the frame": ((high <= 0) | (low >= 1)).any(1),
        f"labelled beyond the last frame, {frame_count - 1}": track.indices >= frame_count,
        "labelled before the first frame": track.indices < 0,
        "labelled twice": np.diff(track.indices, prepend=np.nan) == 0,
    }
    for cause, is_invalid in checks.items():
        if is_invalid.any():
            yield f"{format_frames(track.indices[is_invalid])}: {cause}"


def format_frames(indices: np.ndarray) -> str:
    """Format ascending `indices` like `frames 3-5, 9`."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    spans = ", ".join(f"{run[0]}-{run[-1]}" if run[-1] > run[0] else str(run[0]) for run in runs)
    return f"frame{'s' * (len(indices) > 1)} {spans}"


def resize_mask(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Resize a mask [H, W] of bool to `size`."""
    image = Image.fromarray(pixels.astype(np.uint8) * 255)
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR)) > 127
