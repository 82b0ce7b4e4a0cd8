import json
import pickle

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from capsight.errors import CapsightError
from capsight.formats import kinematics as stored
from capsight.kinematics import MAX_DELAY_SECONDS, TrackAnalyzer, analyze_track, body
from capsight.structures.kinematics import ANGLE_NAMES
from tests.kinematics.motion import (
    IMAGE_SIZE,
    build_rotations,
    create_squats,
    create_standing_motion,
    create_walk,
    project_motion,
)

KNEES = [ANGLE_NAMES.index(f"{side}_knee_flexion") for side in ("right", "left")]


def stack_field(poses, name):
    return np.array([getattr(pose.kinematics, name) for pose in poses])


def compute_floor_joints(poses):
    rotations = Rotation.from_quat(stack_field(poses, "rotations")).as_matrix()
    joints = body.compute_joints(rotations, body.measure_bone_lengths(poses[0].joints_3d) / 1000)
    return joints + stack_field(poses, "root_position")[:, None]


@pytest.mark.parametrize(("fps", "azimuth", "pitch"), [(30, 40, 8), (60, -80, 0), (10, 130, 25)])
def test_squats_are_measured_at_any_rate_and_view(fps, azimuth, pitch):
    motion = create_squats(4, fps)
    poses, summary = analyze_track(*project_motion(motion, azimuth, pitch))
    expected = np.degrees(body.compute_flexions(motion.rotations)[:, :2])
    assert np.abs(stack_field(poses, "angles")[:, KNEES] - expected).mean() < 5
    assert [each.turn for each in summary.repetitions] == pytest.approx(
        [2.25, 4.75, 7.25, 9.75], abs=0.2
    )
    assert summary.gait == ()
    # Floor axes, gravity and scale, with no alignment but the origin.
    errors = compute_floor_joints(poses) - (motion.joints - motion.joints[0, 0] * (1, 0, 1))
    assert np.linalg.norm(errors, axis=-1).mean() < 0.07


def test_bone_lengths_are_constant_and_planted_feet_do_not_slide_across_blocks():
    poses, _ = analyze_track(*project_motion(create_squats(5)))
    lengths = body.measure_bone_lengths(np.array([pose.joints_3d for pose in poses]))
    assert np.ptp(lengths, axis=0).max() < 1e-3
    assert stack_field(poses, "foot_contacts").all()
    joints = compute_floor_joints(poses)
    assert np.ptp(joints[:, [3, 6]][..., ::2], axis=0).max() < 0.005
    assert np.abs(np.diff(joints, 2, axis=0)).max() < 0.02


def test_walking_moves_the_root_and_has_a_cadence_but_no_repetitions():
    motion = create_walk(6, cadence=110)
    poses, summary = analyze_track(*project_motion(motion, azimuth=60, distance=7))
    travel = motion.joints[-1, 0] - motion.joints[0, 0]
    root = stack_field(poses, "root_position")
    assert np.linalg.norm(root[-1] - root[0] - travel) < 0.15 * np.linalg.norm(travel)
    (bout,) = summary.gait
    assert bout.cadence == pytest.approx(110, abs=2)
    assert summary.repetitions == ()


def test_person_who_stands_still_has_no_repetitions_and_no_gait():
    motion = create_standing_motion(np.arange(600) / 30, build_rotations(600, elbows=(15, 15)))
    _, summary = analyze_track(*project_motion(motion, noise=6))
    assert summary.repetitions == summary.gait == ()


def test_height_sets_the_scale():
    track = project_motion(create_squats(1))
    assumed_poses, assumed = analyze_track(*track)
    poses, summary = analyze_track(*track, height=1.87)
    assert (assumed.height, assumed.is_height_assumed) == (1.7, True)
    assert (summary.height, summary.is_height_assumed) == (1.87, False)
    np.testing.assert_allclose(poses[50].joints_3d, 1.1 * assumed_poses[50].joints_3d)
    np.testing.assert_allclose(
        compute_floor_joints(poses), 1.1 * compute_floor_joints(assumed_poses)
    )


def test_angles_are_missing_exactly_while_their_joints_are_hidden():
    times, points, scores, size = project_motion(create_squats(2))
    scores[60:120, [2, 3, 5, 6]] = 0
    points[60:120, 3] = np.nan
    poses, _ = analyze_track(times, points, scores, size)
    angles = stack_field(poses, "angles")
    assert np.flatnonzero(np.isnan(angles[:, KNEES]).any(1)).tolist() == list(range(60, 120))
    assert np.isfinite(angles[:, ANGLE_NAMES.index("left_elbow_flexion")]).all()
    assert np.isfinite([pose.joints_3d for pose in poses]).all()


@pytest.mark.parametrize(
    "times",
    [
        [0.0],
        [5.0, 5.0, 5.0],
        [0, 0.04, 8 * 3600, 8 * 3600 + 0.04],
        [3, 3.1, 0, 0.1],
        np.arange(20) * 0.9,
        np.arange(400) / 1000,
        np.cumsum(np.random.default_rng(0).exponential(0.3, 100)),
    ],
)
@pytest.mark.parametrize("score", [0.0, 0.9])
def test_each_detection_gets_one_finite_pose(times, score):
    _, points, _, size = project_motion(create_squats(5))
    poses, _ = analyze_track(times, points[: len(times)], np.full((len(times), 17), score), size)
    assert len(poses) == len(times)
    assert np.isfinite(compute_floor_joints(poses)).all()


def test_coincident_joints_give_a_finite_pose():
    poses, _ = analyze_track(np.arange(9) / 30, np.zeros((9, 17, 2)), np.ones((9, 17)), IMAGE_SIZE)
    assert np.isfinite(compute_floor_joints(poses)).all()


def test_delay_and_memory_are_bounded():
    _, points, scores, size = project_motion(create_squats(0, fps=5))
    analyzer, pose_count, sizes = TrackAnalyzer(1, size), 0, []
    for index in range(700):
        pose_count += len(analyzer.update(index / 2, points[0], scores[0]))
        assert (index - pose_count) / 2 <= MAX_DELAY_SECONDS
        if index % 10 == 0:
            sizes.append(len(pickle.dumps(analyzer)))
    assert max(sizes[35:]) - max(sizes[:35]) < 5_000


def test_invalid_arguments_name_the_expected_value():
    with pytest.raises(CapsightError, match=r"height is 175, expected 0.4 to 2.6 meters"):
        TrackAnalyzer(1, IMAGE_SIZE, height=175)
    with pytest.raises(CapsightError, match=r"\(22, 2\).*expected \(\(17, 2\)"):
        TrackAnalyzer(1, IMAGE_SIZE).update(0, np.zeros((22, 2)), np.zeros(22))


def test_stored_keys_round_trip():
    poses, squats = analyze_track(*project_motion(create_squats(2)), height=1.8)
    _, walk = analyze_track(*project_motion(create_walk(3), distance=6), person_id=2)
    document = json.loads(json.dumps(stored.encode_tracks([walk, squats])))
    assert stored.decode_tracks(document) == (squats, walk)
    assert document["repetitions"][0].keys() >= {
        "person",
        "start",
        "end",
        "range_of_motion",
        "tempo",
    }
    person = json.loads(json.dumps(stored.encode_kinematics(poses[0].kinematics), allow_nan=False))
    decoded = stored.decode_kinematics(person)
    np.testing.assert_allclose(decoded.angles, poses[0].kinematics.angles, atol=0.051)
    np.testing.assert_allclose(decoded.rotations, poses[0].kinematics.rotations, atol=1e-5)
    with pytest.raises(ValueError, match="expected 1"):
        stored.decode_kinematics(person | {"rotations": [[0, 0, 0, 0]] * 12})
