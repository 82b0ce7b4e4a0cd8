"""Keyframed tracks in front of a level camera, with BODY's joints."""

import numpy as np

from capsight.activity.features import pack_joints
from capsight.kinematics.features import INPUT_JOINTS
from capsight.kinematics.signals import interpolate_series
from capsight.structures.poses import Person, PoseFrame
from capsight.structures.skeleton import BODY, build_body_joints
from capsight.train.activity.clips import compute_joints, create_yaw_matrix
from capsight.train.activity.postures import POSTURES, sample_postures

IMAGE_SIZE = 640, 480
FALL = (0, "stand"), (2, "stand"), (2.5, "crouch"), (3, "prone"), (6, "prone")
SIT = (0, "stand"), (2, "stand"), (2.7, "crouch"), (3.4, "chair"), (7, "chair")


def create_track(keyframes, fps=30, seed=0):
    """Return times [T] and joints [T, 17, 2] for pairs of a time and a posture's name."""
    rng, poses = np.random.default_rng(seed), {}
    for name in dict.fromkeys(name for _, name in keyframes):
        joints = compute_joints(sample_postures(POSTURES[name], 1, rng)[0]) @ create_yaw_matrix(0.4)
        joints = joints - (0, joints[:, 1].min(), 0)
        points = (320, 400) + 150 * joints[:, :2] * (1, -1)
        poses[name] = build_body_joints(
            dict(zip(np.array(BODY.joints)[INPUT_JOINTS], points, strict=True))
        )
    key_times = np.array([time for time, _ in keyframes])
    times = np.arange(round(key_times[-1] * fps)) / fps
    joints = interpolate_series(times, key_times, np.array([poses[name] for _, name in keyframes]))
    return times, joints + rng.normal(0, 1, joints.shape)


def pack_track(joints):
    return np.array([pack_joints(points, np.full(17, 0.9)) for points in joints])


def create_frames(times, joints_by_person):
    """A person is absent from the frames in which the joints are NaN."""
    for index, time in enumerate(times.tolist()):
        people = tuple(
            Person(id_, 0.9, (*points.min(0), *points.max(0)), points, np.full(17, 0.9), None)
            for id_, joints in joints_by_person.items()
            if np.isfinite(points := joints[index]).all()
        )
        yield PoseFrame(index, time, people)
