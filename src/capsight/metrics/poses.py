"""Joint errors. N counts people and J joints; an unlabelled joint is NaN."""

import numpy as np

from capsight.structures.crop import Box
from capsight.structures.skeleton import Skeleton

_PCK_THRESHOLD = 0.2  # as a fraction of the torso length
_TORSO_JOINTS = "left_shoulder", "right_hip"
# The median, over LSP's training images, of the torso length over the diagonal of the joints' box.
_TORSO_TO_DIAGONAL_RATIO = 0.33


def compute_torso_length(target: np.ndarray, skeleton: Skeleton, box: Box | None = None) -> float:
    """Return the distance from left shoulder to right hip in `target` [J, 2].

    If either is missing, estimate it from `box`, or else from the box of the labelled joints.
    """
    if set(_TORSO_JOINTS) <= set(skeleton.joints):
        shoulder, hip = target[skeleton.get_indices(*_TORSO_JOINTS)]
        if (length := np.linalg.norm(shoulder - hip)) > 0:
            return float(length)
    points = target[_is_labelled(target)] if box is None else np.reshape(box, (2, 2))
    diagonal = float(np.linalg.norm(np.ptp(points, axis=0))) if len(points) else 0.0
    return _TORSO_TO_DIAGONAL_RATIO * diagonal or np.nan


def compute_pck_hits(predicted: np.ndarray, target: np.ndarray, torso_length: float) -> np.ndarray:
    """For joints [J, 2], return 1 within 0.2 x `torso_length`, 0 beyond it, NaN if unlabelled."""
    hits = compute_joint_errors(predicted, target) <= _PCK_THRESHOLD * torso_length
    return np.where(_is_labelled(target) & np.isfinite(torso_length), hits, np.nan)


def compute_joint_errors(predicted: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the Euclidean distances between joints [..., D]."""
    return np.linalg.norm(predicted - target, axis=-1)


def compute_aligned_errors(predicted: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the distances between joints [J, 3] after Procrustes alignment of labelled ones."""
    errors, labelled = np.full(len(target), np.nan), _is_labelled(target)
    # Fewer than three points can always be aligned exactly.
    if labelled.sum() >= 3 and np.isfinite(predicted[labelled]).all():
        aligned = align_procrustes(predicted[None, labelled], target[None, labelled])[0]
        errors[labelled] = compute_joint_errors(aligned, target[labelled])
    return errors


def compute_mpjpe(predicted: np.ndarray, target: np.ndarray) -> float:
    """Return the mean per-joint position error of joints [N, J, D]."""
    return float(compute_joint_errors(predicted, target).mean())


def align_procrustes(predicted: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Align each of `predicted` [N, J, 3] to `target` by a similarity without reflection."""
    center = target.mean(1, keepdims=True)
    centered = predicted - predicted.mean(1, keepdims=True)
    u, singular_values, vh = np.linalg.svd(centered.mT @ (target - center))
    signs = np.ones_like(singular_values)
    signs[:, -1] = np.sign(np.linalg.det(u @ vh))
    scale = (singular_values * signs).sum(1) / np.square(centered).sum((1, 2)).clip(1e-12)
    return scale[:, None, None] * centered @ (u * signs[:, None]) @ vh + center


def _is_labelled(target: np.ndarray) -> np.ndarray:
    return np.isfinite(target).all(-1)
