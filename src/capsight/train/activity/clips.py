"""Labeled 3D motion as bone directions, in the row order of `capsight.train.lifter.motions`."""

from typing import NamedTuple

import numpy as np

from capsight.structures.segments import ACTIVITY_LABELS
from capsight.train.lifter.motions import HEAD, HIP_AXIS, LIMB_ROWS, NECK, SHOULDER_AXIS, TRUNK

CLIP_RATE = 20.0  # Hz
BONE_COUNT = 13
ARM_ROWS = slice(9, 13)
IGNORED = -1  # the label of a frame that contributes no loss
LABEL_INDICES = {label: index for index, label in enumerate(ACTIVITY_LABELS)}
# Meters, for each row. The lateral axes have half the hip and shoulder width.
BONE_LENGTHS = np.array(
    [0.105, 0.53, 0.175, 0.08, 0.23, *[0.41, 0.4] * 2, *[0.287, 0.25] * 2], "f4"
)
# Indices into INPUT_JOINTS.
HIPS, KNEES, ANKLES = [0, 3], [1, 4], [2, 5]
SHOULDERS, ELBOWS, WRISTS = [11, 8], [12, 9], [13, 10]


class LabeledClip(NamedTuple):
    """Axes: y is up; in a generated clip, x is forward and z is to the right."""

    bones: np.ndarray  # [T, BONE_COUNT, 3], unit vectors
    root: np.ndarray  # [T, 3], the pelvis in meters
    labels: np.ndarray  # [T], indices into ACTIVITY_LABELS, or IGNORED


class Recording(NamedTuple):
    subject: int
    description: str  # equal for the recordings of one kind of motion; empty if there is none
    clip: LabeledClip


def _build_chain_matrix() -> np.ndarray:
    """Return the sign [len(INPUT_JOINTS), BONE_COUNT] of each bone in the path to each joint."""
    matrix = np.zeros((14, BONE_COUNT), np.float32)
    matrix[6:, TRUNK] = matrix[6:8, NECK] = matrix[7, HEAD] = 1
    for first, (proximal, distal, _), side in zip(
        (0, 3, 8, 11), LIMB_ROWS, (1, -1, -1, 1), strict=True
    ):
        matrix[first : first + 3, HIP_AXIS if first in HIPS else SHOULDER_AXIS] = side
        matrix[first + 1 : first + 3, proximal] = matrix[first + 2, distal] = 1
    return matrix


_CHAIN_MATRIX = _build_chain_matrix()


def compute_joints(bones: np.ndarray, lengths: np.ndarray = BONE_LENGTHS) -> np.ndarray:
    """Return INPUT_JOINTS [..., 14, 3] from the pelvis, for `lengths` [..., BONE_COUNT]."""
    return (_CHAIN_MATRIX * lengths[..., None, :]) @ bones


def create_yaw_matrix(radians: float) -> np.ndarray:
    """Return the matrix that rotates row vectors about y when it multiplies them on the right."""
    cosine, sine = np.cos(radians), np.sin(radians)
    return np.array([(cosine, 0, -sine), (0, 1, 0), (sine, 0, cosine)], np.float32)
