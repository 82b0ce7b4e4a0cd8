"""Moving lifted joints toward the rays of their 2D detections."""

import numpy as np

from capsight.kinematics.signals import smooth_series
from capsight.kinematics.vectors import compute_dot, normalize_vectors

# Of the reprojection error, relative to the lifter's estimate. Hips and shoulders are not fitted,
# since their 2D labels are not at the joint centers.
_JOINT_WEIGHTS = np.array([0, 0, 1, 1, 0, 1, 1, 0, 0, 0, 0, 0, 1, 1, 0, 1, 1])
REPROJECTION_WEIGHT = 1.0
_OUTLIER_DISTANCE = 0.08  # meters
_SMOOTHING_FRAMES = 1.5


def reduce_reprojection_error(
    joints: np.ndarray, root: np.ndarray, points: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Return `joints` [T, 17, 3] after one robust least-squares step toward their detections.

    Args:
        root: [T, 3], the position of the pelvis in camera axes.
        points: [T, 17, 2], from the principal point, in focal lengths.
        scores: [T, 17].
    """
    rays = normalize_vectors(np.insert(points, 2, 1, axis=-1))
    positions = joints + root[:, None]
    residuals = compute_dot(positions, rays)[..., None] * rays - positions
    weights = scores**2 / (1 + compute_dot(residuals, residuals) / _OUTLIER_DISTANCE**2) ** 2
    # An offset that all joints share is an error of the root position, not of the pose.
    offsets = (weights[:, None] @ residuals) / (weights.sum(1) + 1e-6)[:, None, None]
    weights *= REPROJECTION_WEIGHT * _JOINT_WEIGHTS
    corrections = (residuals - offsets) * (weights / (1 + weights))[..., None]
    return joints + smooth_series(corrections, _SMOOTHING_FRAMES)
