"""Random static postures, as bone directions. Angles are in degrees."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from capsight.kinematics.vectors import normalize_vectors
from capsight.train.activity.clips import ARM_ROWS, BONE_COUNT
from capsight.train.lifter.motions import HEAD, HIP_AXIS, LIMB_ROWS, NECK, SHOULDER_AXIS, TRUNK

type Range = tuple[float, float]

_UP, _DOWN, _RIGHT = (0, 1, 0), (0, -1, 0), (0, 0, 1)


class Limb(NamedTuple):
    flexion: Range  # of the hip or shoulder
    bend: Range  # of the knee or elbow, in addition to `coupling` times the flexion
    coupling: float = 0
    abduction: Range = (-2, 8)
    azimuth: Range = (-5, 15)  # turns the plane of flexion outward
    twist: Range = (-10, 10)  # external rotation about the proximal bone


class Posture(NamedTuple):
    lean: Range  # of the trunk, forward
    legs: tuple[Limb, ...]  # alternatives
    arms: tuple[Limb, ...]
    tilt: Range = (0, 0)  # of the whole body from the vertical
    direction: Range = (0, 0)  # of the tilt: 0 is forward, and 180 is backward
    side_lean: float = 5  # standard deviation
    clearance: float = 0  # meters between the feet and the floor


_HANGING_ARM = Limb((-15, 20), (5, 40), abduction=(3, 18), twist=(-50, 10))
_HOLDING_ARM = Limb((-10, 45), (45, 120), abduction=(0, 25), twist=(-75, 10))
_FACE_ARM = Limb((15, 80), (115, 150), abduction=(0, 35), twist=(-55, 0))
_REACHING_ARM = Limb((40, 165), (0, 60), azimuth=(-20, 90), twist=(-50, 20))
_AKIMBO_ARM = Limb((-45, -15), (60, 110), abduction=(20, 45), twist=(-90, -50))
_PROPPING_ARM = Limb((-50, 15), (0, 30), abduction=(10, 35))
_SUPPORTING_ARM = Limb((55, 110), (0, 40), twist=(-40, 10))
_PRESSING_ARM = Limb((-35, 10), (75, 115), abduction=(10, 50))
_SPREAD_ARM = Limb((-10, 20), (0, 110), abduction=(10, 160), twist=(-90, 90))
FREE_ARMS = (*[_HANGING_ARM, _HOLDING_ARM] * 3, _FACE_ARM, _FACE_ARM, _REACHING_ARM, _AKIMBO_ARM)
_SEATED_ARMS = (*FREE_ARMS, _HOLDING_ARM, _PROPPING_ARM, _PROPPING_ARM)
_LYING_ARMS = (_HANGING_ARM, _HOLDING_ARM, _FACE_ARM, _SPREAD_ARM)

_STRAIGHT_LEG = Limb((-8, 12), (0, 14), abduction=(-3, 8))
_WIDE_LEG = Limb((-15, 25), (0, 25), abduction=(-4, 22))
_CHAIR_LEG = Limb((62, 100), (-25, 30), 1, azimuth=(-8, 30), twist=(-12, 25))
_EXTENDED_LEG = Limb((58, 85), (10, 65), azimuth=(-8, 25))
_CROSSED_LEG = Limb((95, 118), (70, 110), azimuth=(-25, 15), twist=(10, 80))
_FOLDED_LEG = Limb((78, 112), (115, 155), azimuth=(25, 68), twist=(55, 92))
_FLOOR_LEG = Limb((86, 100), (0, 25), azimuth=(-5, 30), twist=(0, 40))
_RAISED_LEG = Limb((110, 150), (-175, -155), 2, azimuth=(-5, 35), twist=(-10, 35))
_KNEELING_LEG = Limb((-5, 30), (85, 95), 1)
_FLAT_LEG = Limb((-3, 10), (0, 25), abduction=(-3, 18))

_HANGING_LEGS = _STRAIGHT_LEG, Limb((0, 30), (20, 90))

POSTURES = {
    "stand": Posture((-8, 20), (_STRAIGHT_LEG,) * 4 + (_WIDE_LEG,), FREE_ARMS, side_lean=4),
    "bend": Posture(
        (48, 125), (Limb((0, 40), (-6, 22), 1), _WIDE_LEG), (_SUPPORTING_ARM,) * 3 + FREE_ARMS[:2]
    ),
    "crouch": Posture(
        (20, 60), (Limb((35, 60), (10, 30), 1),), (_HANGING_ARM, _HOLDING_ARM, _SUPPORTING_ARM)
    ),
    "squat": Posture(
        (15, 58),
        (Limb((62, 118), (24, 44), 1, azimuth=(0, 35)),),
        (*FREE_ARMS, *[_SUPPORTING_ARM] * 5),
    ),
    "chair": Posture(
        (-24, 34), (_CHAIR_LEG,) * 6 + (_EXTENDED_LEG, _CROSSED_LEG), _SEATED_ARMS, side_lean=7
    ),
    "chair_reach": Posture((35, 85), (_CHAIR_LEG,), (_SUPPORTING_ARM, _HOLDING_ARM), side_lean=14),
    "floor": Posture(
        (-15, 40), (_FOLDED_LEG,) * 3 + (_FLOOR_LEG, _RAISED_LEG), _SEATED_ARMS, side_lean=7
    ),
    "recline": Posture(
        (-42, 5), (_FLOOR_LEG, _RAISED_LEG), (_PROPPING_ARM, _HOLDING_ARM), side_lean=9
    ),
    "heels": Posture((-5, 35), (Limb((58, 75), (86, 92), 1),), FREE_ARMS),
    "kneel": Posture((-5, 30), (_KNEELING_LEG,) * 4 + (_CHAIR_LEG,), FREE_ARMS),
    "crawl": Posture((65, 100), (_KNEELING_LEG,), (_SUPPORTING_ARM,)),
    "plank": Posture((0, 15), (_STRAIGHT_LEG,), (Limb((60, 85), (0, 20)),), tilt=(62, 74)),
    "pushup": Posture((0, 10), (_STRAIGHT_LEG,), (_PRESSING_ARM,), tilt=(76, 79)),
    "hang": Posture(
        (-8, 8),
        _HANGING_LEGS,
        (Limb((0, 15), (0, 25), 0, (150, 175), twist=(70, 95)),),
        clearance=0.1,
    ),
    "pullup": Posture(
        (-15, 5),
        _HANGING_LEGS,
        (Limb((5, 45), (110, 150), 0, (10, 60), twist=(30, 90)),),
        clearance=0.55,
    ),
    "supine": Posture(
        (-3, 26),
        (_FLAT_LEG, Limb((20, 75), (-5, 8), 2, twist=(-15, 45))),
        _LYING_ARMS,
        (86, 93),
        (160, 200),
        8,
    ),
    "prone": Posture(
        (-12, 3),
        (_FLAT_LEG, _FLAT_LEG, Limb((0, 10), (20, 100), twist=(-60, 60))),
        (_SPREAD_ARM,),
        (86, 93),
        (-25, 25),
        8,
    ),
    "side": Posture(
        (-5, 30),
        (Limb((5, 85), (0, 45), 0.9),),
        (_HOLDING_ARM, _FACE_ARM, _REACHING_ARM, _HANGING_ARM),
        (80, 93),
        (45, 135),
        11,
    ),
}


def sample_postures(posture: Posture, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return bone directions [count, BONE_COUNT, 3] of a person who faces +x."""
    direction = rng.uniform(*posture.direction, count) * rng.choice((-1, 1), count)
    base = _create_rotations("YZY", direction, -rng.uniform(*posture.tilt, count), -direction)
    trunk = base * _create_rotations(
        "ZXY",
        -rng.uniform(*posture.lean, count),
        rng.normal(0, posture.side_lean, count),
        rng.normal(0, 10, count),
    )
    head = trunk * _create_rotations("ZX", rng.uniform(-45, 12, count), rng.normal(0, 8, count))
    bones = np.empty((count, BONE_COUNT, 3), np.float32)
    bones[:, HIP_AXIS], bones[:, SHOULDER_AXIS] = base.apply(_RIGHT), trunk.apply(_RIGHT)
    bones[:, TRUNK], bones[:, HEAD] = trunk.apply(_UP), head.apply(_UP)
    bones[:, NECK] = normalize_vectors(bones[:, TRUNK] + bones[:, HEAD])
    legs = _sample_limb_pairs(posture.legs, count, rng, bend_sign=-1)
    bones[:, LIMB_ROWS[0][0] : ARM_ROWS.start] = legs @ base.as_matrix().mT
    bones[:, ARM_ROWS] = sample_arms(posture.arms, count, rng) @ trunk.as_matrix().mT
    if posture.tilt[0] >= 80:  # the floor supports the limbs of a person who lies
        proximal, distal = bones[:, 5::2, 1], bones[:, 6::2, 1]
        proximal[:] = proximal.clip(-0.3)
        distal[:] = distal.clip(-0.3 - proximal)
    return normalize_vectors(bones)


def sample_arms(limbs: tuple[Limb, ...], count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the left and right arm's bones [count, 4, 3] in the trunk's axes."""
    return _sample_limb_pairs(limbs, count, rng, bend_sign=1) * np.array([1, 1, -1], "f4")


def compute_limb_bones(angles: np.ndarray) -> np.ndarray:
    """Return a right limb's bones [N, 2, 3] for (flexion, bend, abduction, azimuth, twist)."""
    flexion, bend, abduction, azimuth, twist = angles.T
    proximal = _create_rotations("XYZ", -abduction, -azimuth, flexion)
    distal = proximal * _create_rotations("YZ", -twist, bend)
    return np.stack([proximal.apply(_DOWN), distal.apply(_DOWN)], axis=1)


def _sample_limb_pairs(
    limbs: tuple[Limb, ...], count: int, rng: np.random.Generator, bend_sign: int
) -> np.ndarray:
    """Return a right and a left limb [count, 4, 3]; most pairs are roughly symmetric."""
    ranges = np.array([(each.flexion, each.bend, *each[3:]) for each in limbs])
    choices, fractions = rng.integers(len(limbs), size=(2, count)), rng.random((2, count, 5))
    is_symmetric = rng.random(count) < 0.65
    choices[1, is_symmetric] = choices[0, is_symmetric]
    fractions[1, is_symmetric] += 0.75 * (fractions[0] - fractions[1])[is_symmetric]
    low, high = np.moveaxis(ranges[choices], -1, 0)
    angles = low + fractions * (high - low)
    angles[..., 1] += np.array([each.coupling for each in limbs])[choices] * angles[..., 0]
    angles[..., 1] = bend_sign * angles[..., 1].clip(0, 160)
    right, left = map(compute_limb_bones, angles)
    return np.concatenate([right, left * (1, 1, -1)], axis=1, dtype=np.float32)


def _create_rotations(order: str, *degrees: np.ndarray) -> Rotation:
    return Rotation.from_euler(order, np.column_stack(degrees), degrees=True)
