"""Joint angles from segment rotations. docs/kinematics.md defines them."""

import numpy as np

from capsight.kinematics.body import PELVIS, PROXIMAL_SEGMENTS, TRUNK, compute_flexions
from capsight.structures.kinematics import ANGLE_NAMES
from capsight.structures.skeleton import BODY

MIN_ANGLE_JOINT_SCORE = 0.3
# An arm within this many degrees of the trunk's axis has no plane of elevation.
_MIN_PLANE_ELEVATION = 20.0
_REQUIRED_JOINTS = {
    "knee": ("{}_hip", "{}_knee", "{}_ankle"),
    "hip": ("{}_shoulder", "{}_hip", "{}_knee"),
    "elbow": ("{}_shoulder", "{}_elbow", "{}_wrist"),
    "shoulder": ("thorax", "{}_shoulder", "{}_elbow"),
}


def compute_angles(rotations: np.ndarray, is_visible: np.ndarray) -> np.ndarray:
    """Return [T, len(ANGLE_NAMES)] degrees, with NaN where a required joint is not visible.

    Args:
        rotations: [T, 12, 3, 3], in floor axes.
        is_visible: [T, 17].
    """
    pelvis, trunk = rotations[:, PELVIS], rotations[:, TRUNK]
    directions = -rotations[:, PROXIMAL_SEGMENTS, :, 1]
    flexions = compute_flexions(rotations)
    radians = {}
    for side, sign, leg, arm in (("left", -1, 1, 2), ("right", 1, 0, 3)):
        x, y, z = np.einsum("tij,ti->jt", pelvis, directions[:, leg])
        radians[f"{side}_knee_flexion"] = flexions[:, leg]
        radians[f"{side}_hip_flexion"] = _wrap_angles(np.arctan2(x, -y), np.radians(-120))
        radians[f"{side}_hip_adduction"] = np.arctan2(-sign * z, np.hypot(x, y))
        x, y, z = np.einsum("tij,ti->jt", trunk, directions[:, arm])
        horizontal = np.hypot(x, z)
        radians[f"{side}_elbow_flexion"] = flexions[:, arm]
        radians[f"{side}_shoulder_elevation"] = np.arctan2(horizontal, -y)
        radians[f"{side}_shoulder_plane"] = np.where(
            horizontal >= np.sin(np.radians(_MIN_PLANE_ELEVATION)),
            _wrap_angles(np.arctan2(x, sign * z), np.radians(-150)),
            np.nan,
        )
    x, y, z = trunk[:, 1].T  # the vertical in the trunk's axes
    radians["trunk_inclination"] = np.arctan2(np.hypot(x, z), y)
    radians["trunk_lateral_lean"] = np.arctan2(-z, np.hypot(x, y))
    x, _, z = np.einsum("tij,ti->jt", trunk, pelvis[..., 2])
    radians["trunk_rotation"] = np.arctan2(-x, z)
    angles = np.degrees(np.column_stack([radians[name] for name in ANGLE_NAMES]))
    return np.where(~is_visible @ _REQUIREMENTS, np.nan, angles)


def _wrap_angles(radians: np.ndarray, minimum: float) -> np.ndarray:
    """Put the discontinuity at `minimum`, which no joint reaches."""
    return (radians - minimum) % (2 * np.pi) + minimum


def _list_required_joints(angle_name: str) -> list[str]:
    side, joint, *_ = angle_name.split("_")
    if side == "trunk":
        return ["pelvis", "thorax"]
    return [template.format(side) for template in _REQUIRED_JOINTS[joint]]


_REQUIREMENTS = np.column_stack(
    [np.isin(BODY.joints, _list_required_joints(name)) for name in ANGLE_NAMES]
)
