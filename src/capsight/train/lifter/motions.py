"""CMU motion capture as bone directions, which can be given any body proportions."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsight.errors import CapsightError
from capsight.formats.bvh import read_bvh
from capsight.kinematics.body import FLEXION_SIGNS
from capsight.kinematics.vectors import (
    compute_angle,
    compute_norm,
    rotate_in_plane,
)

MOTION_RATE = 60.0  # Hz
# Rows of a frame's vectors. A limb is (proximal bone, distal bone, hinge axis), in the order
# right leg, left leg, left arm, right arm. Lateral axes and hinge axes point to the right.
HIP_AXIS, TRUNK, SHOULDER_AXIS, NECK, HEAD = range(5)
LIMB_ROWS = ((5, 6, 13), (7, 8, 14), (9, 10, 15), (11, 12, 16))
VECTOR_COUNT = 17

_CMU_LIMBS = (
    ("RightUpLeg", "RightLeg", "RightFoot"),
    ("LeftUpLeg", "LeftLeg", "LeftFoot"),
    ("LeftArm", "LeftForeArm", "LeftHand"),
    ("RightArm", "RightForeArm", "RightHand"),
)
# CMU's skeleton fit leaves straight knees and elbows flexed by up to 25 degrees. Each subject's
# second percentile of flexion is moved to these angles.
_EXTENDED_DEGREES = (1.0, 1.0, 10.0, 10.0)
_MAX_FLEXION_BIAS_DEGREES = 22.0
_LEG_LENGTH = 0.81  # meters
_MAX_CONTACT_SPEED, _MAX_CONTACT_HEIGHT = 0.3, 0.08  # m/s, m


class Clip(NamedTuple):
    vectors: np.ndarray  # [frames, VECTOR_COUNT, 3]; y is up; unit length, except for the trunk
    root: np.ndarray  # [frames, 3], the midpoint of the hips in meters
    contacts: np.ndarray  # [frames, 2], whether the right and the left ankle are planted


@dataclass(frozen=True)
class Motions:
    """Concatenated clips at MOTION_RATE."""

    vectors: np.ndarray
    root: np.ndarray
    contacts: np.ndarray
    frame_counts: np.ndarray  # [clips]
    names: np.ndarray  # [clips], "<subject>_<trial>"; generated clips have subject 0

    @classmethod
    def from_clips(cls, clips: dict[str, Clip]) -> Motions:
        vectors, root, contacts = map(np.concatenate, zip(*clips.values(), strict=True))
        frame_counts = np.array([len(clip.root) for clip in clips.values()])
        return cls(vectors.astype(np.float16), root, contacts, frame_counts, np.array([*clips]))

    def get_clips(self) -> dict[str, Clip]:
        boundaries = np.cumsum(self.frame_counts)[:-1]
        parts = (np.split(part, boundaries) for part in (self.vectors, self.root, self.contacts))
        return dict(zip(self.names.tolist(), map(Clip, *parts, strict=True), strict=True))


def is_validation_clip(name: str) -> bool:
    """Every tenth subject is held out."""
    return int(name.partition("_")[0]) % 10 == 3


def load_motions(directory: Path, cache_path: Path) -> Motions:
    """Convert the BVH files below `directory`, or read the conversion from `cache_path`."""
    if not cache_path.exists():
        clips: dict[str, Clip] = {}
        for subject in sorted({path.parent for path in directory.rglob("*.bvh")}):
            clips |= _convert_subject(sorted(subject.glob("*.bvh")))
        if not clips:
            raise CapsightError(f"{directory}: found no BVH file, expected CMU's clips")
        np.savez(cache_path, **vars(Motions.from_clips(clips)))
    with np.load(cache_path) as arrays:
        return Motions(**arrays)


def _convert_subject(paths: list[Path]) -> dict[str, Clip]:
    clips = {path.stem: clip for path in paths if (clip := _convert_clip(path))}
    if not clips:
        return {}
    vectors = np.concatenate([clip.vectors[::4] for clip in clips.values()])
    trunk_length = np.percentile(compute_norm(vectors[:, TRUNK]), 70)
    for rows, sign, extended in zip(LIMB_ROWS, FLEXION_SIGNS, _EXTENDED_DEGREES, strict=True):
        proximal, distal, hinge = rows
        flexions = np.degrees(compute_angle(vectors[:, proximal], vectors[:, distal]))
        bias = np.clip(np.percentile(flexions, 2) - extended, 0, _MAX_FLEXION_BIAS_DEGREES)
        for own, _, _ in clips.values():
            flexions = np.degrees(compute_angle(own[:, proximal], own[:, distal]))
            correction = np.minimum(bias * np.interp(flexions, (40, 150), (1, 0)), flexions)
            half = sign * np.radians(correction) / 2
            own[:, proximal] = rotate_in_plane(own[:, proximal], own[:, hinge], half)
            own[:, distal] = rotate_in_plane(own[:, distal], own[:, hinge], -half)
    for clip in clips.values():
        clip.vectors[:, TRUNK] /= trunk_length
    return {name: clip._replace(vectors=clip.vectors.astype("f2")) for name, clip in clips.items()}


def _convert_clip(path: Path) -> Clip | None:
    clip = read_bvh(path, frame_step=2)
    if len(clip.values) < MOTION_RATE:
        return None
    # The first frame is a T pose that the BVH conversion added.
    points, rotations = (
        {name: values[1:] for name, values in part.items()} for part in clip.compute_transforms()
    )
    pelvis = (points["LeftUpLeg"] + points["RightUpLeg"]) / 2
    thorax = (points["LeftArm"] + points["RightArm"]) / 2
    vectors = np.empty((len(pelvis), VECTOR_COUNT, 3), np.float32)
    vectors[:, HIP_AXIS] = points["RightUpLeg"] - points["LeftUpLeg"]
    vectors[:, SHOULDER_AXIS] = points["RightArm"] - points["LeftArm"]
    vectors[:, NECK] = points["Head"] - points["Neck"]
    vectors[:, HEAD] = points["HeadEnd"] - points["Neck1"]
    vectors[:, TRUNK] = thorax - pelvis
    for names, rows, sign in zip(_CMU_LIMBS, LIMB_ROWS, FLEXION_SIGNS, strict=True):
        proximal, distal = np.diff([points[name] for name in names], axis=0)
        rotation = rotations[names[0]]
        local_hinge = np.einsum("tji,tj->i", rotation, np.cross(proximal, distal))
        vectors[:, rows] = np.stack([proximal, distal, sign * rotation @ local_hinge], axis=1)
    lengths = compute_norm(vectors)
    if lengths.min() < 1e-6:
        return None
    scale = _LEG_LENGTH / lengths[0, LIMB_ROWS[0][:2]].sum()
    lengths[:, TRUNK] = 1 / scale
    ankles = scale * np.stack([points["RightFoot"], points["LeftFoot"]], axis=1)
    speeds = compute_norm(np.gradient(ankles, axis=0)) * MOTION_RATE
    heights = ankles[..., 1] - np.percentile(ankles[..., 1].min(axis=1), 10)
    contacts = (speeds < _MAX_CONTACT_SPEED) & (heights < _MAX_CONTACT_HEIGHT)
    return Clip(vectors / lengths[..., None], (scale * pelvis).astype(np.float32), contacts)
