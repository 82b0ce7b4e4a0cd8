"""The path of the pelvis over a level floor, and feet that do not slide on it."""

import numpy as np

from capsight.kinematics.body import LIMB_JOINTS, build_limb_rotations, compute_flexions
from capsight.kinematics.lifter import SAMPLE_RATE
from capsight.kinematics.signals import smooth_series, solve_series
from capsight.kinematics.vectors import compute_norm, normalize_vectors, orthonormalize_vectors

HIPS, KNEES, ANKLES = LIMB_JOINTS[:2].T  # right, left
_ANKLE_HEIGHT = 0.075  # meters; the lowest joint is this far above the floor
# Least-squares weights, relative to that of a position which is measured from the camera.
_CAMERA_STEP_WEIGHT, _CONTACT_STEP_WEIGHT, _FIXED_WEIGHT = 20.0, 1000.0, 1e7
_CONTACT_FLOOR_WEIGHT, _FLIGHT_FLOOR_WEIGHT = 100.0, 0.02
_CORRECTION_STEP_WEIGHT = 6.0
# A foot that the camera sees moving faster is on a treadmill, or the camera follows it.
_MAX_SLIP_SPEED = 0.6  # m/s
_MAX_FOOT_CORRECTION = 0.1  # meters
# Near full extension, millimeters of leg length are degrees of knee flexion.
_MAX_KNEE_CORRECTION = np.radians(2)


def estimate_root_path(
    joints: np.ndarray, camera_path: np.ndarray, contacts: np.ndarray, known_path: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of the pelvis [T, 3], and the `contacts` that agree with the camera.

    Args:
        joints: [T, 17, 3], from the pelvis in floor axes.
        camera_path: [T, 3], the pelvis as measured from the camera, whose depth is noisy.
        contacts: [T, 2], the probability that the right and the left foot are planted.
        known_path: [K, 3], the first K positions, if an earlier call has fixed them.
    """
    camera_steps = np.diff(camera_path, axis=0)
    contact_steps = -np.diff(joints[:, ANKLES], axis=0)
    weights = (contacts[1:] * contacts[:-1])[..., None] ** 2
    slips = (weights * (camera_steps[:, None] - contact_steps)).sum(1)
    slips, totals = (smooth_series(values, SAMPLE_RATE / 2) for values in (slips, weights.sum(1)))
    slip_speeds = compute_norm(slips / (totals + 1e-3)) * SAMPLE_RATE
    agreement = 1 / (1 + (slip_speeds / _MAX_SLIP_SPEED) ** 12)
    weights *= _CONTACT_STEP_WEIGHT * agreement[:, None, None] ** 2
    step_weights = _CAMERA_STEP_WEIGHT + weights.sum((1, 2))
    steps = _CAMERA_STEP_WEIGHT * camera_steps + (weights * contact_steps).sum(1)
    steps /= step_weights[:, None]

    positions = camera_path.copy()
    positions[:, 1] = _ANKLE_HEIGHT - joints[..., 1].min(1)
    positions[: len(known_path)] = known_path
    fixed_weights = _FIXED_WEIGHT * (np.arange(len(joints)) < len(known_path))
    floor_weights = _FLIGHT_FLOOR_WEIGHT + _CONTACT_FLOOR_WEIGHT * contacts.max(1) ** 4
    path = solve_series(positions, 1 + fixed_weights, steps, step_weights)
    path[:, 1] = solve_series(positions, floor_weights + fixed_weights, steps, step_weights)[:, 1]
    return path, contacts * np.append(agreement, agreement[-1])[:, None]


def pin_planted_feet(
    ankles: np.ndarray, is_planted: np.ndarray, known_ankles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return ankle positions [T, 2, 3] that are constant during a contact, and the contacts kept.

    Args:
        ankles: [T, 2, 3], in floor axes.
        is_planted: [T, 2].
        known_ankles: [K, 2, 3], the first K positions, if an earlier call has fixed them.
    """
    targets, is_planted = ankles.copy(), is_planted.copy()
    targets[: len(known_ankles)] = known_ankles
    weights = 1 + _FIXED_WEIGHT * (np.arange(len(ankles)) < len(known_ankles))
    for foot in range(2):
        positions, steps = targets[:, foot].copy(), np.diff(ankles[:, foot], axis=0)
        while True:
            is_static = is_planted[1:, foot] & is_planted[:-1, foot]
            step_weights = np.where(is_static, _FIXED_WEIGHT, _CORRECTION_STEP_WEIGHT)
            targets[:, foot] = solve_series(
                positions, weights, steps * ~is_static[:, None], step_weights
            )
            is_distant = compute_norm(targets[:, foot] - positions) > _MAX_FOOT_CORRECTION
            if not (is_distant & is_planted[:, foot]).any():
                break
            is_planted[is_distant, foot] = False
    return targets, is_planted


def solve_leg_rotations(
    rotations: np.ndarray, offsets: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Return `rotations` [T, 12, 3, 3] with each ankle at `offsets` [T, 2, 3] from its hip."""
    thighs, shanks = lengths[KNEES - 1], lengths[ANKLES - 1]
    cosines = (compute_norm(offsets) ** 2 - thighs**2 - shanks**2) / (2 * thighs * shanks)
    flexions = compute_flexions(rotations)[:, :2]
    changes = np.arccos(cosines.clip(-1, 1)) - flexions
    limits = _MAX_KNEE_CORRECTION * (1 + 2 * np.sin(flexions))
    directions = normalize_vectors(offsets)
    axes = orthonormalize_vectors(rotations[:, 4:8:2, :, 2], directions)
    solved = rotations.copy()
    solved[:, 4:8] = build_limb_rotations(
        directions, axes, flexions + limits * np.tanh(changes / limits), lengths
    )
    return solved
