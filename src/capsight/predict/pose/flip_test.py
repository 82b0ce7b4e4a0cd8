"""The flip test: averaging a pose network's outputs on crops and on their horizontal flips."""

import numpy as np

from capsight.runtime.backend import Arrays

_PEAK_RADIUS = 0.08  # normalized; equal to that of the network's own decoder


def merge_flipped_outputs(outputs: Arrays, flip_indices: list[int]) -> Arrays:
    """Average a batch of 2B outputs whose second half is from the flips of the first.

    Heatmaps are averaged and decoded again: the mean of two positions could lie between modes.

    Args:
        outputs: `heatmaps` as log-probabilities, `joints_3d` and optionally `visibility` logits.
        flip_indices: The permutation of the joints under a horizontal flip.

    Returns:
        `joints_2d`, `joints_3d`, `joint_scores` and `heatmaps`, for a batch of B.
    """
    original, flipped = np.split(np.exp(outputs["heatmaps"]), 2)
    probabilities = (original + flipped[:, flip_indices, :, ::-1]) / 2
    joints_2d, joint_scores = decode_probabilities(probabilities)
    if "visibility" in outputs:
        original, flipped = np.split(np.exp(-np.logaddexp(0, -outputs["visibility"])), 2)
        joint_scores = joint_scores * (original + flipped[:, flip_indices]) / 2
    original, flipped = np.split(outputs["joints_3d"], 2)
    joints_3d = (original + flipped[:, flip_indices] * np.array([-1, 1, 1], np.float32)) / 2
    with np.errstate(divide="ignore"):
        heatmaps = np.log(probabilities)
    return {
        "joints_2d": joints_2d,
        "joints_3d": joints_3d,
        "joint_scores": joint_scores,
        "heatmaps": heatmaps,
    }


def decode_probabilities(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Decode maps [B, J, H, W] to normalized positions [B, J, 2] and scores [B, J].

    These are the centroid and the mass of a window around the peak, as in the network's
    `decode_heatmaps`, which needs PyTorch.
    """
    height, width = probabilities.shape[2:]
    x, y = ((np.arange(size, dtype=np.float32) + 0.5) / size for size in (width, height))
    peaks = probabilities.reshape(*probabilities.shape[:2], -1).argmax(-1, keepdims=True)
    window_x = np.abs(x - x[peaks % width]) < _PEAK_RADIUS
    window_y = np.abs(y - y[peaks // width]) < _PEAK_RADIUS
    window = probabilities * (window_y[..., None] & window_x[..., None, :])
    mass = window.sum((2, 3))
    moments = np.stack([window.sum(2) @ x, window.sum(3) @ y], -1)
    return moments / mass[..., None], np.minimum(mass, 1)
