"""The lifter's input features and the layout of its output, shared by training and inference."""

from typing import NamedTuple

import numpy as np

from capsight.kinematics.vectors import compute_dot, normalize_vectors
from capsight.structures.skeleton import BODY

LIFTER_RATE = 15.0  # Hz
WINDOW_LENGTH = 32  # frames
# The other joints are midpoints of these.
INPUT_JOINTS = [
    index for index, name in enumerate(BODY.joints) if name not in ("pelvis", "spine", "thorax")
]
INPUT_FLIP_INDICES = [INPUT_JOINTS.index(BODY.get_flip_indices()[index]) for index in INPUT_JOINTS]
FEATURE_COUNT = 3 * len(INPUT_JOINTS) + 9
MIN_INPUT_SCORE = 0.1
MIN_INPUT_JOINT_COUNT = 4

# Output channels. Vectors are in the axes of each frame's view (see Views).
JOINT_CHANNELS = slice(0, 51)  # BODY's joints in meters from the pelvis, at REFERENCE_HEIGHT
HINGE_CHANNELS = slice(51, 63)  # axes of the right knee, left knee, left elbow and right elbow
UP_CHANNELS = slice(63, 66)  # opposite to gravity
ROOT_CHANNELS = slice(66, 69)  # the pelvis: x / z and y / z in view scales, and log(z * scale)
CONTACT_CHANNELS = slice(69, 71)  # logits for a planted right and left foot
OUTPUT_COUNT = 71
# The mirror image of the 23 vectors above. Hinge axes are pseudovectors.
OUTPUT_FLIP_INDICES = [*BODY.get_flip_indices(), 18, 17, 20, 19, 21, 22]
OUTPUT_FLIP_SIGNS = np.array([(-1, 1, 1)] * 17 + [(1, -1, -1)] * 4 + [(-1, 1, 1)] * 2, np.float32)
REFERENCE_HEIGHT = 1.7  # meters


class Views(NamedTuple):
    """For each frame, a camera that is rotated to point at the person, which removes the
    perspective distortion that depends on the position in the image."""

    rotations: np.ndarray  # [..., 3, 3], from camera axes to view axes
    scales: np.ndarray  # [...], the RMS distance of the joints from the view's axis, in radians
    is_valid: np.ndarray  # [...], whether enough joints were detected


def compute_features(points: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, Views]:
    """Return the features [B, T, FEATURE_COUNT] of B windows of T frames, and their views.

    Args:
        points: [B, T, len(INPUT_JOINTS), 2], from the principal point, in focal lengths.
        scores: [B, T, len(INPUT_JOINTS)]; all 0 in a frame that is missing.
    """
    is_detected = scores >= MIN_INPUT_SCORE
    is_valid = is_detected.sum(-1) >= MIN_INPUT_JOINT_COUNT
    is_detected &= is_valid[..., None]
    weights = np.minimum(scores, 0.5) * is_detected
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-6)
    frame_weights = is_valid.astype(points.dtype)
    frame_weights /= np.maximum(frame_weights.sum(-1, keepdims=True), 1)

    centers = (weights[..., None, :] @ points)[..., 0, :]
    mean_centers = frame_weights[:, None] @ centers
    centers = np.where(is_valid[..., None], centers, mean_centers)
    z = normalize_vectors(np.insert(centers, 2, 1, axis=-1))
    x = normalize_vectors(np.stack([z[..., 2], np.zeros_like(z[..., 0]), -z[..., 0]], axis=-1))
    rotations = np.stack([x, np.cross(z, x), z], axis=-2)
    rays = np.insert(points, 2, 1, axis=-1) @ rotations.mT
    projected = rays[..., :2] / np.maximum(rays[..., 2:], 0.1) * is_detected[..., None]

    scales = np.sqrt(compute_dot(weights, compute_dot(projected, projected))) + 1e-4
    mean_scales = compute_dot(frame_weights, scales)[:, None] + 1e-4
    scales = np.where(is_valid, scales, mean_scales)
    displacements = (centers - mean_centers) / mean_scales[..., None]
    velocities = np.diff(displacements, axis=1, prepend=displacements[:, :1])
    velocities[:, 1:] *= is_valid[:, :-1, None]
    features = np.concatenate(
        [
            (projected / scales[..., None, None]).clip(-6, 6).reshape(*scales.shape, -1),
            (0.5 + 0.5 * scores) * is_detected,
            np.arcsinh(displacements),
            np.arcsinh(4 * velocities),
            2 * z[..., :2],
            np.stack([4 * np.log(scales / mean_scales), 5 * scales, np.ones_like(scales)], axis=-1),
        ],
        axis=-1,
    )
    return (features * is_valid[..., None]).astype(np.float32), Views(rotations, scales, is_valid)
