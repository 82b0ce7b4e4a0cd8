"""Motion with known joint angles, and its projection through a camera."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from capsight.kinematics import body

IMAGE_SIZE = 720, 1280


class Motion(NamedTuple):
    times: np.ndarray
    rotations: np.ndarray  # [T, 12, 3, 3]
    joints: np.ndarray  # [T, 17, 3], meters in floor axes


def build_rotations(
    frame_count=1, lean=0, hips=(0, 0), knees=(0, 0), shoulders=(0, 0), elbows=(0, 0)
):
    """Sagittal angles in degrees, as (left, right); hips and shoulders are from the vertical."""
    angles = np.zeros((frame_count, 12))
    angles[:, :4] = -np.reshape(lean, (-1, 1))
    for segment, side in ((4, 1), (6, 0)):
        angles[:, segment], angles[:, segment + 1] = hips[side], hips[side] - knees[side]
    for segment, side in ((8, 0), (10, 1)):
        angles[:, segment] = shoulders[side]
        angles[:, segment + 1] = shoulders[side] + elbows[side]
    return Rotation.from_euler("z", angles[..., None], degrees=True).as_matrix()


def create_standing_motion(times, rotations):
    joints = body.compute_joints(rotations, body.REFERENCE_LENGTHS)
    return Motion(
        times, rotations, joints - joints[:, [3, 6]].mean(1, keepdims=True) + (0, 0.075, 0)
    )


def create_squats(count, fps=30.0, period=2.5, depth=100):
    """One second of standing, `count` squats, and one second of standing."""
    times = np.arange(round((count * period + 2) * fps)) / fps
    progress = np.sin(np.pi * ((times - 1) / period).clip(0, count)) ** 2
    knee = 4 + (depth - 4) * progress
    arm, elbow = 60 * progress, 15 + 30 * progress
    rotations = build_rotations(
        len(times), 35 * progress, (0.68 * knee,) * 2, (knee,) * 2, (arm,) * 2, (elbow,) * 2
    )
    return create_standing_motion(times, rotations)


def create_walk(seconds, cadence=110, fps=30.0):
    """Walking along x, through the origin, with the supporting foot planted."""
    times = np.arange(round(seconds * fps)) / fps
    phases = np.pi * cadence / 60 * times + np.array([[0], [np.pi]])
    hips = 7 + 20 * np.cos(phases + 0.35)
    knees = 5 + 55 * np.exp(3.5 * (np.cos(phases + 1.85) - 1))
    arms = -15 * np.cos(phases)
    rotations = build_rotations(len(times), 2, hips, knees, arms, (20, 20))
    joints = body.compute_joints(rotations, body.REFERENCE_LENGTHS)
    ankle_steps = np.diff(joints[:, [6, 3], 0], axis=0, prepend=joints[:1, [6, 3], 0])
    root = np.zeros((len(times), 3))
    root[:, 0] = np.cumsum(-ankle_steps.min(1))
    root[:, 0] -= root[:, 0].mean()
    root[:, 1] = 0.075 - joints[..., 1].min(1)
    return Motion(times, rotations, joints + root[:, None])


def project_motion(motion, azimuth=40, pitch=8, distance=4.0, noise=1.5):
    """Return the times, 2D joints, scores and image size: the arguments of `analyze_track`."""
    camera = Rotation.from_euler("XY", (180 + pitch, azimuth - 90), degrees=True).as_matrix()
    joints = (motion.joints - (0, 0.9, 0)) @ camera.T + (0, 0, distance)
    points = 960 * joints[..., :2] / joints[..., 2:] + np.divide(IMAGE_SIZE, 2)
    points += np.random.default_rng(0).normal(0, noise, points.shape)
    return motion.times, points, np.full(points.shape[:2], 0.9), IMAGE_SIZE
