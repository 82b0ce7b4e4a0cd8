"""Bones, their forward kinematics, and procedural movements.

Bones have the names of the CMU skeleton. Lengths are in meters. At rest a body faces +z, with
+y up and +x to its left.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation


@dataclass(frozen=True)
class Bone:
    name: str
    parent: str | None
    offset: tuple[float, ...]  # from its parent's end to its own, at rest
    axis: tuple[float, ...] = (0.0, 0.0, 0.0)  # the frame its angles are in: xyz, degrees


@dataclass(frozen=True)
class Body:
    """One pose: each bone's end position [3], and its rotation from the rest pose [3, 3]."""

    ends: dict[str, np.ndarray]
    rotations: dict[str, np.ndarray]


class Movement:
    """Poses of `bones` (parents first) at `angles` [frames, bones, 3]: extrinsic xyz, degrees."""

    def __init__(self, bones: Sequence[Bone], angles: np.ndarray) -> None:
        self.ends: dict[str, np.ndarray] = {}
        self.rotations: dict[str, np.ndarray] = {}
        self.frame_count = len(angles)
        local = Rotation.from_euler("xyz", angles.reshape(-1, 3), degrees=True).as_matrix()
        axes = Rotation.from_euler("xyz", [bone.axis for bone in bones], degrees=True).as_matrix()
        local = axes @ local.reshape(*angles.shape, 3) @ axes.mT
        for bone, rotation in zip(bones, local.swapaxes(0, 1), strict=True):
            start = 0 if bone.parent is None else self.ends[bone.parent]
            self.rotations[bone.name] = (
                rotation if bone.parent is None else self.rotations[bone.parent] @ rotation
            )
            self.ends[bone.name] = start + self.rotations[bone.name] @ bone.offset

    def __len__(self) -> int:
        return self.frame_count

    def __getitem__(self, frame: int) -> Body:
        return Body(
            {name: ends[frame] for name, ends in self.ends.items()},
            {name: rotations[frame] for name, rotations in self.rotations.items()},
        )


def _build_limb_bones(side: str, x_sign: int) -> list[Bone]:
    return [
        Bone(f"{side}hipjoint", "root", (0.095 * x_sign, -0.09, 0.02)),
        Bone(f"{side}femur", f"{side}hipjoint", (0, -0.42, 0)),
        Bone(f"{side}tibia", f"{side}femur", (0, -0.42, 0)),
        Bone(f"{side}foot", f"{side}tibia", (0, -0.04, 0.13)),
        Bone(f"{side}clavicle", "thorax", (0.18 * x_sign, 0.05, 0)),
        Bone(f"{side}humerus", f"{side}clavicle", (0, -0.29, 0)),
        Bone(f"{side}radius", f"{side}humerus", (0, -0.23, 0)),
    ]


# An adult about 1.75 m tall, with the arms down.
ADULT = (
    Bone("root", None, (0, 0, 0)),
    Bone("lowerback", "root", (0, 0.12, 0)),
    Bone("upperback", "lowerback", (0, 0.12, 0)),
    Bone("thorax", "upperback", (0, 0.12, 0)),
    Bone("lowerneck", "thorax", (0, 0.1, 0)),
    Bone("head", "lowerneck", (0, 0.2, 0)),
    *_build_limb_bones("l", 1),
    *_build_limb_bones("r", -1),
)

# The minimum and maximum xyz angles of an exercise, for the left side of the body.
_ANGLE_RANGES = {
    "root": ((-10, -20, -10), (20, 20, 10)),
    "lowerback": ((-8, -15, -10), (25, 15, 10)),
    "upperback": ((-5, -15, -8), (15, 15, 8)),
    "head": ((-15, -40, -10), (20, 40, 10)),
    "femur": ((-85, -15, -5), (25, 25, 35)),
    "tibia": ((0, 0, 0), (110, 0, 0)),
    "foot": ((-15, 0, 0), (30, 0, 0)),
    "humerus": ((-130, -40, 5), (45, 40, 130)),
    "radius": ((-130, 0, 0), (0, 0, 0)),
}


def generate_exercise(rng: np.random.Generator, times: np.ndarray) -> Movement:
    """Return ADULT at `times` (seconds), with each joint oscillating randomly in its range."""
    angles = np.zeros((len(times), len(ADULT), 3))
    cycles = times[:, None] * rng.uniform(0.3, 0.7)
    for index, bone in enumerate(ADULT):
        if limits := _ANGLE_RANGES.get(bone.name) or _ANGLE_RANGES.get(bone.name[1:]):
            low, high = np.array(limits)
            phase = np.sin(math.tau * (cycles + rng.random(3))) / 2 + 0.5
            # Scaled toward the rest pose, since people rarely have every joint at its limit.
            angles[:, index] = (low + phase * (high - low)) * rng.uniform(0.3, 1)
            if bone.name not in _ANGLE_RANGES and bone.name.startswith("r"):
                angles[:, index, 1:] *= -1
    return Movement(ADULT, angles)
