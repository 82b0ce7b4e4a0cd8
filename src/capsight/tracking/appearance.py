"""An appearance descriptor for re-identification: the mean color along each limb."""

import numpy as np

from capsight.structures.skeleton import Skeleton

_LIMB_FRACTIONS = np.linspace(0.1, 0.9, 5)[:, None, None]
_SAMPLE_OFFSETS = 0.025 * np.array([[0, 0], [1, 1], [1, -1], [-1, 1], [-1, -1]])  # of the crop
_LOG_COLORS = np.log(np.arange(256, dtype=np.float32) + 16)  # the offset limits noise near black
# Lighting changes the luminance more than the chroma.
_CHROMA_WEIGHT = 4
_MIN_LIMB_WEIGHT = 0.05


def compute_appearances(
    crops: np.ndarray, joints: np.ndarray, joint_scores: np.ndarray, skeleton: Skeleton
) -> np.ndarray:
    """Return descriptors [B, limbs, 4]: a log color, and a weight that is low for a hidden limb.

    Args:
        crops: [B, H, W, 3] of uint8.
        joints: [B, J, 2], normalized to the crops.
        joint_scores: [B, J].
        skeleton: Its edges are the limbs. Without edges, each joint is one.
    """
    starts, ends = np.array(skeleton.edges or [(j, j) for j in range(len(skeleton.joints))]).T
    start_points, end_points = joints[:, starts, None, None], joints[:, ends, None, None]
    points = start_points + _LIMB_FRACTIONS * (end_points - start_points) + _SAMPLE_OFFSETS
    size = np.array(crops.shape[2:0:-1])
    pixels = (points * size).clip(0, size - 1).astype(int).reshape(len(crops), len(starts), -1, 2)
    rows = np.arange(len(crops))[:, None, None]
    colors = _LOG_COLORS[crops[rows, pixels[..., 1], pixels[..., 0]]].mean(2)
    luminance = colors.mean(-1, keepdims=True)
    colors = luminance / np.sqrt(3) + _CHROMA_WEIGHT * (colors - luminance)
    weights = np.minimum(joint_scores[:, starts], joint_scores[:, ends]) + _MIN_LIMB_WEIGHT
    return np.concatenate([colors, weights[..., None]], -1)


def compute_appearance_distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the mean color distance of descriptors [..., limbs, 4], which broadcast.

    It is about 0.2 between two views of one person, and 0.5 between different people.
    """
    weights = a[..., 3] * b[..., 3]
    return (weights * np.linalg.norm(a[..., :3] - b[..., :3], axis=-1)).sum(-1) / weights.sum(-1)


def blend_appearances(previous: np.ndarray, new: np.ndarray, rate: float) -> np.ndarray:
    """Return the moving average of a descriptor [limbs, 4]. A hidden limb changes it little."""
    new_weights = rate * new[:, 3:]
    weights = (1 - rate) * previous[:, 3:] + new_weights
    colors = previous[:, :3] + new_weights / weights * (new[:, :3] - previous[:, :3])
    return np.concatenate([colors, weights], -1)
