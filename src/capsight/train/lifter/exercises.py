"""Generated squats, chair rises and hip hinges, of which CMU has only a few minutes."""

import numpy as np
from scipy.spatial.transform import Rotation

from capsight.kinematics.vectors import build_frames, normalize_vectors
from capsight.train.lifter.motions import (
    HEAD,
    HIP_AXIS,
    LIMB_ROWS,
    MOTION_RATE,
    NECK,
    SHOULDER_AXIS,
    TRUNK,
    VECTOR_COUNT,
    Clip,
)

_FRAME_COUNT = 300
_DOWN, _RIGHT = (0, -1, 0), (0, 0, 1)


def generate_exercise(arm_source: Clip, rng: np.random.Generator) -> Clip:
    """Return a clip with both feet planted. Its arms are generated, or those of `arm_source`."""
    times = np.arange(_FRAME_COUNT) / MOTION_RATE
    cycle = 2 * np.pi * (times / rng.uniform(1.3, 4.5) + rng.random())

    def compute_progress(delay: float) -> np.ndarray:
        """From 0 (standing) to 1, with pauses at either end."""
        ramp = ((0.5 - 0.5 * np.cos(cycle - delay) - low) / (high - low)).clip(0, 1)
        return (ramp + ramp**2 * (3 - 2 * ramp)) / 2

    def sample_sway(degrees: float) -> np.ndarray:
        return degrees * (rng.normal() + np.sin(times * rng.uniform(0.5, 3) + rng.uniform(0, 7)))

    def build_rotations(order: str, *degrees: np.ndarray | float) -> Rotation:
        angles = np.column_stack(np.broadcast_arrays(times, *degrees)[1:])
        return Rotation.from_euler(order, angles, degrees=True)

    low, high = rng.uniform(0, 0.4), rng.uniform(0.65, 1)
    progress, extra_lean = compute_progress(0), 0.0
    match rng.choice(("squat", "chair", "hinge"), p=(0.5, 0.38, 0.12)):
        case "squat":
            depth, lean = rng.uniform(55, 135), rng.uniform(12, 58)
            shank_lean = min(depth * rng.uniform(0.22, 0.42), 42) * progress**0.8
        case "chair":
            depth, lean = rng.uniform(75, 112), rng.uniform(-12, 20)
            shank_lean = (depth - rng.uniform(72, 90)) * progress + 40 * progress * (
                1 - progress
            ) * rng.uniform(0.5, 1.4)
            extra_lean = rng.uniform(15, 45) * np.sin(np.pi * progress**1.4)
        case _:
            depth, lean = rng.uniform(5, 60), rng.uniform(45, 95)
            shank_lean = (0.3 * depth - 8) * progress
    rest_flexion = rng.uniform(-2, 10)
    flexion = rest_flexion + (depth - rest_flexion) * progress
    shank_lean = shank_lean + (rest_flexion / 2 + rng.uniform(0, 5)) * (1 - progress)
    trunk_lean = lean * compute_progress(rng.normal(0, 0.1)) + extra_lean + sample_sway(2)

    vectors = np.empty((_FRAME_COUNT, VECTOR_COUNT, 3))
    pelvis = build_rotations("YX", sample_sway(2), sample_sway(1))
    trunk = pelvis * build_rotations("ZXY", -trunk_lean, sample_sway(1), sample_sway(2.5))
    head = trunk * build_rotations(
        "ZX", rng.uniform(0, 0.7) * trunk_lean + sample_sway(6) - 8, sample_sway(3)
    )
    vectors[:, HIP_AXIS], vectors[:, SHOULDER_AXIS] = pelvis.apply(_RIGHT), trunk.apply(_RIGHT)
    vectors[:, TRUNK] = -trunk.apply(_DOWN) * (1 - rng.uniform(0, 0.1) * progress[:, None])
    vectors[:, HEAD] = -head.apply(_DOWN)
    vectors[:, NECK] = normalize_vectors(vectors[:, TRUNK] + vectors[:, HEAD])

    stance, toe_out = rng.uniform(-1, 12), rng.uniform(-4, 28)
    for rows, side in zip(LIMB_ROWS[:2], (1, -1), strict=True):
        hip_flexion = flexion - shank_lean + sample_sway(1)
        thigh = build_rotations(
            "XYZ", -side * stance, -side * (toe_out + rng.normal(0, 4)), hip_flexion
        )
        shank = thigh * build_rotations("Z", -flexion - sample_sway(1))
        vectors[:, rows] = np.stack(
            [thigh.apply(_DOWN), shank.apply(_DOWN), thigh.apply(_RIGHT)], 1
        )

    # Flexion, abduction and internal rotation of the shoulder, and flexion of the elbow.
    raised = rng.uniform((-10, -10, -10, 5), (110, 30, 80, 135))
    lowered = raised if rng.random() < 0.45 else rng.uniform((-10, 2, 0, 5), (10, 15, 50, 35))
    arm_angles = lowered + (raised - lowered) * compute_progress(rng.normal(0, 0.3))[:, None]
    for rows, side in zip(LIMB_ROWS[2:], (-1, 1), strict=True):
        forward, outward, inward, elbow = (angles + sample_sway(3) for angles in arm_angles.T)
        arm = trunk * build_rotations("ZXY", forward, -side * outward, side * inward)
        forearm = arm * build_rotations("Z", elbow)
        vectors[:, rows] = np.stack([arm.apply(_DOWN), forearm.apply(_DOWN), arm.apply(_RIGHT)], 1)
    if rng.random() < 0.35:
        start = rng.integers(len(arm_source.root))
        source = arm_source.vectors.astype(float)[
            np.minimum(start + np.arange(_FRAME_COUNT), len(arm_source.root) - 1)
        ]
        arm_rows = np.ravel(LIMB_ROWS[2:])
        source_trunk = build_frames(source[:, TRUNK], source[:, SHOULDER_AXIS])
        vectors[:, arm_rows] = source[:, arm_rows] @ source_trunk @ trunk.as_matrix().mT

    root = -0.405 * vectors[:, [row for rows in LIMB_ROWS[:2] for row in rows[:2]]].sum(1) / 2
    return Clip(vectors.astype("f2"), root.astype("f4"), np.ones((_FRAME_COUNT, 2), bool))
