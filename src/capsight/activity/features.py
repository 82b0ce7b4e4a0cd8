"""The classifier's input: joints and their motion, invariant to image position and scale."""

import numpy as np

from capsight.kinematics.features import INPUT_JOINTS
from capsight.kinematics.signals import filter_series, interpolate_series

SAMPLE_RATE = 10.0  # Hz
# Indices into INPUT_JOINTS: limb bones, both sides of the trunk, and the head.
_BONE_STARTS = [0, 1, 3, 4, 8, 9, 11, 12, 0, 3, 6]
_BONE_ENDS = [1, 2, 4, 5, 9, 10, 12, 13, 11, 8, 7]
_WRISTS, _STEP_GAIN = [10, 13], 3
_HISTORY_LENGTHS = 8, 30  # samples over which the displacement is measured
FEATURE_COUNT = 5 * len(INPUT_JOINTS) + 2 * len(_BONE_STARTS) + 4 + 3 * len(_HISTORY_LENGTHS)
# The samples before and after a sample that its features depend on.
FEATURE_CONTEXT = max(_HISTORY_LENGTHS) + 2, 2

_FULL_WEIGHT_SCORE, _SATURATED_SCORE = 0.2, 0.7
_MIN_TOTAL_WEIGHT = 3.0
_MAX_DETECTION_DISTANCE_SECONDS = 0.26


def compute_features(points: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the features [B, T, FEATURE_COUNT]; all zero where too few joints are detected.

    Args:
        points: [B, T, len(INPUT_JOINTS), 2] at SAMPLE_RATE, in any unit, with y down.
        scores: [B, T, len(INPUT_JOINTS)], from 0 to 1.
    """
    points = np.ascontiguousarray(np.moveaxis(points, -1, 0), np.float32)  # [2, B, T, joints]
    weights = np.minimum(scores / _FULL_WEIGHT_SCORE, 1, dtype=np.float32)
    is_valid = weights.sum(-1, keepdims=True) >= _MIN_TOTAL_WEIGHT
    weights *= is_valid
    validity = is_valid.astype(np.float32)

    center = _compute_joint_mean(points, weights)
    offsets = points - center
    extent = np.sqrt(_compute_joint_mean((offsets**2).sum(0), weights)) + 1e-6
    scale = _compute_window_mean(extent, validity, 5) + 1e-6

    step_weights = np.zeros_like(weights)
    step_weights[:, 1:] = weights[:, 1:] * weights[:, :-1]
    steps = np.diff(points, axis=2, prepend=points[:, :, :1]) / scale
    mean_step = _compute_joint_mean(steps, step_weights)

    bones = points[..., _BONE_ENDS] - points[..., _BONE_STARTS]
    bone_weights = weights[..., _BONE_ENDS] * weights[..., _BONE_STARTS]
    parts = [
        *(offsets / scale * weights),
        *np.tanh(_STEP_GAIN * (steps - mean_step) * step_weights),
        *(bones * bone_weights / (np.hypot(*bones) + 0.15 * scale)),
        np.minimum(scores / _SATURATED_SCORE, 1),
        *np.arcsinh(6 * mean_step),
        3 * np.log(extent / scale),
        validity,
    ]
    for length in _HISTORY_LENGTHS:
        past_scale = _compute_window_mean(extent, validity, length, is_causal=True) + 1e-6
        past_center = _compute_window_mean(center, validity, length, is_causal=True)
        parts += [*np.arcsinh(2 * (center - past_center) / past_scale)]
        parts += [4 * np.log(scale / past_scale)]
    features = np.concatenate(parts, axis=-1, dtype=np.float32)
    return features.clip(-6, 6, out=features) * validity


def measure_wrist_speeds(features: np.ndarray) -> np.ndarray:
    """Return the faster wrist's mean speed [T] over 1 s, in body radii per second."""
    steps = features[:, 2 * len(INPUT_JOINTS) : 4 * len(INPUT_JOINTS)].reshape(len(features), 2, -1)
    speeds = np.linalg.norm(steps[..., _WRISTS], axis=1) * (SAMPLE_RATE / _STEP_GAIN)
    return filter_series(speeds, np.full(round(SAMPLE_RATE), 1 / SAMPLE_RATE), "edge").max(1)


def resample_joints(
    grid: np.ndarray, times: np.ndarray, joints: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return points and scores at the times of `grid`, with scores of 0 far from any detection.

    Args:
        grid: [T], seconds.
        times: [N], increasing seconds.
        joints: [N, len(INPUT_JOINTS), 3], as (x, y, score).
    """
    values = interpolate_series(grid, times, joints)
    following = times.searchsorted(grid).clip(max=len(times) - 1)
    previous = np.maximum(following - 1, 0)
    distances = np.minimum(np.abs(times[following] - grid), np.abs(grid - times[previous]))
    margin = 0.6 / SAMPLE_RATE
    is_tracked = (grid >= times[0] - margin) & (grid <= times[-1] + margin)
    is_tracked &= distances <= _MAX_DETECTION_DISTANCE_SECONDS
    return values[..., :2], values[..., 2] * is_tracked[:, None]


def pack_joints(joints_2d: np.ndarray, joint_scores: np.ndarray) -> np.ndarray:
    """Return INPUT_JOINTS of BODY's joints as rows (x, y, score); zeros for non-finite values."""
    rows = np.column_stack([joints_2d, joint_scores.clip(0, 1)])[INPUT_JOINTS]
    return np.where(np.isfinite(rows).all(1, keepdims=True), rows, 0)


def _compute_joint_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.vecdot(values, weights)[..., None] / (weights.sum(-1, keepdims=True) + 1e-6)


def _compute_window_mean(
    values: np.ndarray, validity: np.ndarray, length: int, is_causal: bool = False
) -> np.ndarray:
    """Average `values` [..., T, 1] over the valid samples in a window of `length` samples."""
    indices = np.arange(values.shape[-2])
    ages = indices[:, None] - indices + (0 if is_causal else (length - 1) // 2)
    windows = ((ages >= 0) & (ages < length)).astype(np.float32).T
    total, count = ((part[..., 0] @ windows)[..., None] for part in (values * validity, validity))
    return total / np.maximum(count, 1)
