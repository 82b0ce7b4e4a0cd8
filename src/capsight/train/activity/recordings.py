"""Readers of recorded motion. Each yields rule-labeled recordings."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.ndimage import gaussian_filter1d

from capsight.kinematics.signals import interpolate_series
from capsight.kinematics.vectors import compute_norm, normalize_vectors
from capsight.train.activity.clips import BONE_COUNT, CLIP_RATE, Recording
from capsight.train.activity.labeling import label_clip, loop_gait
from capsight.train.lifter.motions import HIP_AXIS, MOTION_RATE, TRUNK, load_motions

type Recordings = Iterator[Recording]

_UTD_RATE, _UTKINECT_INDEX_RATE = 30.0, 60.0  # Hz; UT-Kinect's frame numbers mostly step by 2
_UTD_DESCRIPTIONS = dict.fromkeys((1, 2, 4, 6, 8, 9, 10, 11, 18, 19, 20), "gesture") | {
    3: "wave",
    12: "bowling",
    21: "pick up",
    22: "jog in place",
    23: "walk in place",
    24: "sit",
    25: "sit",
    27: "squat",
}
_UTKINECT_DESCRIPTIONS = {
    "walk": "walk",
    "carry": "walk",
    "sitDown": "sit",
    "standUp": "sit",
    "pickUp": "pick up",
    "waveHands": "wave",
    "clapHands": "clap",
}


def read_cmu(directory: Path, cache_path: Path) -> Recordings:
    """Read CMU's BVH files, with the descriptions in `cmu-mocap-index-text.txt`."""
    index = (directory / "cmu-mocap-index-text.txt").read_text(errors="replace")
    descriptions = dict(re.findall(r"^(\d+_\d+)[ \t]+(.*)$", index, re.MULTILINE))
    step = round(MOTION_RATE / CLIP_RATE)
    for name, clip in load_motions(directory, cache_path).get_clips().items():
        bones = normalize_vectors(clip.vectors[::step, :BONE_COUNT].astype(np.float32))
        description = descriptions.get(name, "").strip().lower()
        labeled = loop_gait(label_clip(bones, clip.root[::step], description))
        yield Recording(int(name.partition("_")[0]), description, labeled)


def read_utd_mhad(directory: Path) -> Recordings:
    """Read UTD-MHAD's files `a<action>_s<subject>_t<trial>_skeleton.mat`."""
    for path in sorted(directory.glob("a*_skeleton.mat")):
        action, subject, _ = map(int, re.findall(r"\d+", path.name))
        joints = np.moveaxis(loadmat(path)["d_skel"], -1, 0)
        motion = _convert_kinect(np.arange(len(joints)) / _UTD_RATE, joints, 0, 1)
        clip = label_clip(*motion, _UTD_DESCRIPTIONS.get(action, ""))
        yield Recording(subject, f"UTD-MHAD {action}", clip)


def read_utkinect(directory: Path) -> Recordings:
    """Read UT-Kinect's `actionLabel.txt` and `joints_s<subject>_e<trial>.txt`."""
    blocks = re.split(r"(s\d+_e\d+)", (directory / "actionLabel.txt").read_text())
    for name, block in zip(blocks[1::2], blocks[2::2], strict=True):
        table = np.loadtxt(directory / f"joints_{name}.txt")
        table = table[np.unique(table[:, 0], return_index=True)[1]]
        for action, first, last in re.findall(r"(\w+):\s+(\d+)\s+(\d+)", block):
            rows = table[(table[:, 0] >= int(first) - 20) & (table[:, 0] <= int(last) + 20)]
            times, joints = rows[:, 0] / _UTKINECT_INDEX_RATE, rows[:, 1:].reshape(-1, 20, 3)
            motion = _convert_kinect(times, joints, 3, 2)
            clip = label_clip(*motion, _UTKINECT_DESCRIPTIONS.get(action, ""))
            yield Recording(int(name[1:3]), f"UT-Kinect {action}", clip)


def _convert_kinect(
    times: np.ndarray, joints: np.ndarray, head: int, neck: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bones and root at CLIP_RATE. The sets differ in the indices `head` and `neck`."""
    joints = interpolate_series(np.arange(times[0], times[-1], 1 / CLIP_RATE), times, joints)
    joints = gaussian_filter1d(joints.astype(np.float32), 0.7, axis=0, mode="nearest")
    pelvis, thorax = joints[:, [12, 16]].mean(1), joints[:, [4, 8]].mean(1)
    head_axis = joints[:, head] - joints[:, neck]
    torso = joints[:, 16] - joints[:, 12], thorax - pelvis, joints[:, 8] - joints[:, 4]
    limb_starts = np.array([16, 17, 12, 13, 4, 5, 8, 9])
    limbs = joints[:, limb_starts + 1] - joints[:, limb_starts]
    bones = normalize_vectors(np.hstack([np.stack([*torso, head_axis, head_axis], 1), limbs]))
    root = pelvis * (0.81 / np.median(compute_norm(limbs[:, :2]).sum(1)))
    # Kinect assumes that a person faces it, along -z, and may report the mirror image.
    if np.cross(bones[:, TRUNK], bones[:, HIP_AXIS])[:, 2].mean() > 0:
        bones[..., 0] *= -1
        root[:, 0] *= -1
    return bones, root
