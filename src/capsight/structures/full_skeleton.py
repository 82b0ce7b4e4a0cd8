"""The 22-joint skeleton of the shipped models, and COCO's 17 joints, which it contains."""

from typing import Literal

import numpy as np

from capsight.structures.skeleton import BODY, Skeleton

_FACE_JOINTS = "nose", "left_eye", "right_eye", "left_ear", "right_ear"

FULL = Skeleton(
    joints=BODY.joints + _FACE_JOINTS,
    edges=(*BODY.edges, (17, 18), (17, 19), (18, 20), (19, 21)),
    mirror_pairs=(*BODY.mirror_pairs, (18, 19), (20, 21)),
)

COCO = Skeleton(
    joints=_FACE_JOINTS
    + tuple(
        f"{side}_{joint}"
        for joint in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
        for side in ("left", "right")
    ),
    edges=(
        *((15, 13), (13, 11), (16, 14), (14, 12), (11, 12), (5, 11), (6, 12), (5, 6), (5, 7)),
        *((6, 8), (7, 9), (8, 10), (1, 2), (0, 1), (0, 2), (1, 3), (2, 4), (3, 5), (4, 6)),
    ),
    mirror_pairs=tuple((left, left + 1) for left in range(1, 17, 2)),
)

SkeletonName = Literal["body", "coco", "full"]
SKELETONS: dict[SkeletonName, Skeleton] = {"body": BODY, "coco": COCO, "full": FULL}

# In dependency order: the spine lies between the two joints before it.
_MIDPOINTS = {
    "pelvis": ("left_hip", "right_hip"),
    "thorax": ("left_shoulder", "right_shoulder"),
    "spine": ("pelvis", "thorax"),
}


def convert_joints(values: np.ndarray, source: Skeleton, target: Skeleton) -> np.ndarray:
    """Map per-joint `values` [..., source joints, D] onto `target` by joint name.

    The pelvis, thorax and spine are derived as midpoints. Other missing joints are NaN.
    """
    by_name = dict(zip(source.joints, np.moveaxis(values, -2, 0), strict=True))
    for name, (first, second) in _MIDPOINTS.items():
        if name not in by_name and first in by_name and second in by_name:
            by_name[name] = (by_name[first] + by_name[second]) / 2
    missing = np.full(values.shape[:-2] + values.shape[-1:], np.nan)
    return np.stack([by_name.get(name, missing) for name in target.joints], -2)
