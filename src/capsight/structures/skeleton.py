"""Skeleton definitions: joint names, edges and left-right pairs."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Skeleton:
    joints: tuple[str, ...]
    edges: tuple[tuple[int, int], ...]
    mirror_pairs: tuple[tuple[int, int], ...]  # (left, right)

    def __post_init__(self) -> None:
        for pair in self.edges + self.mirror_pairs:
            if not all(0 <= joint < len(self.joints) for joint in pair):
                raise ValueError(
                    f"{pair} is not a pair of joint indices, expected 0 to {len(self.joints) - 1}"
                )

    def get_indices(self, *names: str) -> list[int]:
        """Return the index of each named joint."""
        return [self.joints.index(name) for name in names]

    def get_flip_indices(self) -> list[int]:
        """Return the permutation of joint indices under a horizontal flip."""
        opposite = dict(self.mirror_pairs) | {right: left for left, right in self.mirror_pairs}
        return [opposite.get(joint, joint) for joint in range(len(self.joints))]


# Human3.6M's order. "head" is the top of the head, and "thorax" lies between the shoulders.
BODY = Skeleton(
    joints=(
        *("pelvis", "right_hip", "right_knee", "right_ankle"),
        *("left_hip", "left_knee", "left_ankle"),
        *("spine", "thorax", "neck", "head"),
        *("left_shoulder", "left_elbow", "left_wrist"),
        *("right_shoulder", "right_elbow", "right_wrist"),
    ),
    edges=(
        *((0, 1), (1, 2), (2, 3), (0, 4), (4, 5), (5, 6)),
        *((0, 7), (7, 8), (8, 9), (9, 10)),
        *((8, 11), (11, 12), (12, 13), (8, 14), (14, 15), (15, 16)),
    ),
    mirror_pairs=((4, 1), (5, 2), (6, 3), (11, 14), (12, 15), (13, 16)),
)


def build_body_joints(joints_by_name: dict[str, np.ndarray]) -> np.ndarray:
    """Return BODY's joints [17, D] from the limb joints, neck and head, each [D].

    The pelvis, thorax and spine are midpoints, so they have one definition in every data set.
    """
    pelvis = (joints_by_name["left_hip"] + joints_by_name["right_hip"]) / 2
    thorax = (joints_by_name["left_shoulder"] + joints_by_name["right_shoulder"]) / 2
    joints = joints_by_name | {"pelvis": pelvis, "thorax": thorax, "spine": (pelvis + thorax) / 2}
    return np.stack([joints[name] for name in BODY.joints])
