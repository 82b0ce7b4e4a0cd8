"""Results of `analyze` with exact kinematics, for testing the exports."""

import numpy as np
from scipy.spatial.transform import Rotation

from capsight.kinematics import body
from capsight.kinematics.angles import compute_angles
from capsight.results import PoseResult
from capsight.structures.kinematics import Kinematics, TrackSummary
from capsight.structures.poses import Person, PoseFrame
from capsight.structures.results import SourceInfo
from capsight.structures.skeleton import BODY
from tests.kinematics.motion import IMAGE_SIZE, Motion, create_walk, project_motion

# The BVH joint at each of BODY's joints.
BVH_JOINTS = (
    *("Hips", "RightUpLeg", "RightLeg", "RightFoot", "LeftUpLeg", "LeftLeg", "LeftFoot"),
    *("Spine1", "Neck", "Head", "HeadEnd"),
    *("LeftArm", "LeftForeArm", "LeftHand", "RightArm", "RightForeArm", "RightHand"),
)


def create_twisting_walk():
    """Two seconds of walking in which every coordinate of the skeleton changes."""
    times, rotations, joints = create_walk(2, fps=25)
    wave = np.sin(3 * times)[:, None]
    for segments, degrees in (
        (slice(1, 4), (6, 15, 0)),
        (slice(4, 6), (-8, 10, 0)),
        (slice(6, 8), (-5, 12, 0)),
        (slice(8, 10), (40, 15, 0)),
        (slice(10, 12), (-25, 20, 0)),
        (slice(None), (4, 30, 0)),
    ):
        turn = Rotation.from_rotvec(wave**2 * degrees, degrees=True).as_matrix()
        rotations[:, segments] = turn[:, None] @ rotations[:, segments]
    joints = body.compute_joints(rotations, body.REFERENCE_LENGTHS) + joints[:, :1]
    return Motion(times, rotations, joints)


def create_result(motion, absent_frames=(), hidden_joints=(), person_ids=(1,)):
    times, points, scores, _ = project_motion(motion)
    scores[:, BODY.get_indices(*hidden_joints)] = 0
    angles = compute_angles(motion.rotations, scores > 0)
    quaternions = Rotation.from_matrix(motion.rotations).as_quat()

    def create_person(person_id, index):
        joints = motion.joints[index]
        kinematics = Kinematics(joints[0], quaternions[index], angles[index], np.zeros(2, bool))
        return Person(
            *(person_id, 0.9, (0, 0, *IMAGE_SIZE), points[index], scores[index]),
            joints_3d=1000 * (joints - joints[0]) * (1, -1, -1),
            kinematics=kinematics,
        )

    frames = tuple(
        PoseFrame(
            index,
            time,
            tuple(create_person(each, index) for each in person_ids if index not in absent_frames),
        )
        for index, time in enumerate(times.tolist())
    )
    lengths = tuple(body.REFERENCE_LENGTHS.tolist())
    return PoseResult(
        model="pose",
        source=SourceInfo("clip.mp4", *IMAGE_SIZE, frame_count=len(frames)),
        skeleton=BODY,
        frames=frames,
        tracks=tuple(TrackSummary(each, 1.7, True, lengths) for each in person_ids),
    )
