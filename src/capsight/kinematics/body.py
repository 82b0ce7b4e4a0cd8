"""The rigid body model: 12 segments with constant bone lengths, and hinges at knees and elbows.

A segment's axes point forward (x), up (y) and to the right (z) when the person stands with the
arms hanging, so the identity rotation for every segment is that neutral pose.
"""

from typing import NamedTuple

import numpy as np

from capsight.kinematics.vectors import (
    build_frames,
    compute_dot,
    compute_norm,
    normalize_vectors,
    orthonormalize_vectors,
    rotate_in_plane,
)
from capsight.structures.skeleton import BODY

PELVIS, TRUNK, SHOULDER_GIRDLE, HEAD = range(4)
# Limbs are in the order right leg, left leg, left arm, right arm.
PROXIMAL_SEGMENTS, DISTAL_SEGMENTS = slice(4, None, 2), slice(5, None, 2)
LIMB_JOINTS = np.array([(1, 2, 3), (4, 5, 6), (11, 12, 13), (14, 15, 16)])
FLEXION_SIGNS = np.array([-1, -1, 1, 1])  # of a flexion about the z axis
MAX_FLEXION = np.radians(160)

_UP, _DOWN, _RIGHT, _LEFT = (0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1)


class Bone(NamedTuple):
    segment: int
    direction: tuple[int, int, int]  # in the segment's axes
    length: float  # meters between the joint centers of an adult of 1.7 m


# In the order of BODY.edges. Limbs and trunk are within 1 cm of the OpenSim model of Rajagopal
# et al. 2016.
BONES = (
    *(Bone(PELVIS, _RIGHT, 0.088), Bone(4, _DOWN, 0.408), Bone(5, _DOWN, 0.4)),
    *(Bone(PELVIS, _LEFT, 0.088), Bone(6, _DOWN, 0.408), Bone(7, _DOWN, 0.4)),
    *(Bone(TRUNK, _UP, 0.2625), Bone(TRUNK, _UP, 0.2625)),
    *(Bone(HEAD, _UP, 0.08), Bone(HEAD, _UP, 0.23)),
    *(Bone(SHOULDER_GIRDLE, _LEFT, 0.175), Bone(8, _DOWN, 0.287), Bone(9, _DOWN, 0.25)),
    *(Bone(SHOULDER_GIRDLE, _RIGHT, 0.175), Bone(10, _DOWN, 0.287), Bone(11, _DOWN, 0.25)),
)
REFERENCE_LENGTHS = np.array([bone.length for bone in BONES])
_STARTS, _ENDS = np.transpose(BODY.edges)
_SEGMENTS = [bone.segment for bone in BONES]
_DIRECTIONS = np.array([bone.direction for bone in BONES], float)
# Bone i ends at joint i + 1. Each bone has the length of its counterpart here.
_EQUAL_BONES = [3, 4, 5, 0, 1, 2, 7, 6, 8, 9, 13, 14, 15, 10, 11, 12]
_HEIGHT_BONES = [1, 2, 6, 7]
_INCIDENCE = np.eye(len(BODY.joints))[_ENDS] - np.eye(len(BODY.joints))[_STARTS]
_BONES_TO_JOINTS = np.vstack([np.zeros(len(BONES)), np.linalg.inv(_INCIDENCE[:, 1:])])
# Below about this sine of the flexion, the bones say less about a hinge's axis than the lifter.
_HINGE_PRIOR_WEIGHT = 0.3


def measure_bone_lengths(joints: np.ndarray) -> np.ndarray:
    """Return the lengths [..., 16] of the bones between `joints` [..., 17, 3]."""
    return compute_norm(_INCIDENCE @ joints)


def estimate_bone_lengths(joints: np.ndarray) -> np.ndarray:
    """Return symmetric bone lengths [16] at the reference height, from `joints` [T, 17, 3]."""
    lengths = np.median(measure_bone_lengths(joints), axis=0)
    lengths = (lengths + lengths[_EQUAL_BONES]) / 2
    lengths = lengths.clip(0.8 * REFERENCE_LENGTHS, 1.2 * REFERENCE_LENGTHS)
    return lengths * REFERENCE_LENGTHS[_HEIGHT_BONES].sum() / lengths[_HEIGHT_BONES].sum()


def compute_joints(rotations: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Forward kinematics: `rotations` [T, 12, 3, 3] to joints [T, 17, 3] from the pelvis."""
    offsets = _DIRECTIONS * lengths[:, None]
    return _BONES_TO_JOINTS @ np.einsum("tbij,bj->tbi", rotations[:, _SEGMENTS], offsets)


def fit_rotations(joints: np.ndarray, hinges: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the segment rotations [T, 12, 3, 3] that follow `joints` within the joint limits.

    Args:
        joints: [T, 17, 3].
        hinges: [T, 4, 3], the approximate axes of the knees and elbows.
        lengths: [16].
    """
    trunk = joints[:, 8] - joints[:, 0]
    hip_axis = normalize_vectors(joints[:, 1] - joints[:, 4])
    shoulder_axis = normalize_vectors(joints[:, 14] - joints[:, 11])
    y_axes = (
        orthonormalize_vectors(trunk, hip_axis),
        trunk,
        orthonormalize_vectors(trunk, shoulder_axis),
        joints[:, 10] - joints[:, 8],
    )
    z_axes = hip_axis, shoulder_axis, shoulder_axis, shoulder_axis
    torso = build_frames(np.stack(y_axes, axis=1), np.stack(z_axes, axis=1))

    bases, middles, tips = (joints[:, indices] for indices in LIMB_JOINTS.T)
    proximal, distal = normalize_vectors(middles - bases), normalize_vectors(tips - middles)
    normals = FLEXION_SIGNS[:, None] * np.cross(proximal, distal)
    directions = normalize_vectors(tips - bases)
    # A limb that bends backward is straightened; it does not turn around.
    is_flexed = np.tanh(5 * compute_dot(normals, hinges)).clip(0)[..., None]
    axes = orthonormalize_vectors(is_flexed * normals + _HINGE_PRIOR_WEIGHT * hinges, directions)
    flexions = np.arctan2(compute_dot(normals, axes).clip(0), compute_dot(proximal, distal))
    return np.concatenate(
        [torso, build_limb_rotations(directions, axes, flexions, lengths)], axis=1
    )


def build_limb_rotations(
    directions: np.ndarray, axes: np.ndarray, flexions: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Return the rotations [T, 2 L, 3, 3] of the segments of the first L limbs.

    Args:
        directions: [T, L, 3], unit vectors from the hip to the ankle, or the shoulder to the wrist.
        axes: [T, L, 3], unit hinge axes perpendicular to `directions`.
        flexions: [T, L], radians.
        lengths: [16].
    """
    limb_count = flexions.shape[1]
    proximal_lengths, distal_lengths = lengths[LIMB_JOINTS[:limb_count, 1:].T - 1]
    angles = FLEXION_SIGNS[:limb_count] * flexions.clip(0, MAX_FLEXION)
    offsets = np.arctan2(
        distal_lengths * np.sin(angles), proximal_lengths + distal_lengths * np.cos(angles)
    )
    z = np.repeat(axes, 2, axis=1)
    bone_angles = np.stack([-offsets, angles - offsets], axis=-1).reshape(len(z), -1)
    y = -rotate_in_plane(np.repeat(directions, 2, axis=1), z, bone_angles)
    return np.stack([np.cross(y, z), y, z], axis=-1)


def compute_flexions(rotations: np.ndarray) -> np.ndarray:
    """Return the flexions [T, 4] of the knees and elbows in radians."""
    proximal, distal_y = rotations[:, PROXIMAL_SEGMENTS], rotations[:, DISTAL_SEGMENTS, :, 1]
    sines = np.abs(compute_dot(proximal[..., 0], distal_y))
    return np.arctan2(sines, compute_dot(proximal[..., 1], distal_y))
