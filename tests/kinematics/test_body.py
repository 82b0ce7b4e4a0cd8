import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from capsight.kinematics import body
from capsight.kinematics.angles import compute_angles
from capsight.kinematics.signals import find_turning_points, smooth_series, solve_series
from capsight.kinematics.vectors import compute_quaternions
from capsight.structures.kinematics import ANGLE_NAMES
from capsight.structures.skeleton import BODY
from tests.kinematics.motion import build_rotations

SEEDS = st.integers(0, 2**32 - 1)
ALL_VISIBLE = np.ones((1, 17), bool)


def get_angles(rotations, is_visible=ALL_VISIBLE):
    return dict(zip(ANGLE_NAMES, compute_angles(rotations, is_visible)[0], strict=True))


def test_neutral_pose_has_the_reference_height_and_sides():
    (joints,) = body.compute_joints(build_rotations(), body.REFERENCE_LENGTHS)
    named = dict(zip(BODY.joints, joints, strict=True))
    assert named["head"][1] - named["left_ankle"][1] + 0.075 == pytest.approx(1.7, abs=0.02)
    assert named["right_wrist"] == pytest.approx((0, 0.525 - 0.537, 0.175))
    assert named["left_knee"] == pytest.approx((0, -0.408, -0.088))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(SEEDS)
def test_fit_recovers_any_pose_within_the_joint_limits(seed):
    rng = np.random.default_rng(seed)
    rotations = Rotation.random(12, rng=rng).as_matrix()[None]
    flexions = rng.uniform(0, 150, 4)
    bends = Rotation.from_euler("z", (body.FLEXION_SIGNS * flexions)[:, None], degrees=True)
    rotations[:, body.DISTAL_SEGMENTS] = rotations[:, body.PROXIMAL_SEGMENTS] @ bends.as_matrix()
    joints = body.compute_joints(rotations, body.REFERENCE_LENGTHS)
    hinges = rotations[:, body.PROXIMAL_SEGMENTS, :, 2]
    fitted = body.fit_rotations(joints, hinges, body.REFERENCE_LENGTHS)
    np.testing.assert_allclose(
        body.compute_joints(fitted, body.REFERENCE_LENGTHS), joints, atol=1e-9
    )
    np.testing.assert_allclose(np.degrees(body.compute_flexions(fitted)[0]), flexions, atol=1e-6)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(SEEDS)
def test_fit_of_arbitrary_points_is_a_rigid_skeleton(seed):
    rng = np.random.default_rng(seed)
    lengths = body.REFERENCE_LENGTHS
    rotations = body.fit_rotations(rng.normal(size=(5, 17, 3)), rng.normal(size=(5, 4, 3)), lengths)
    np.testing.assert_allclose(np.linalg.det(rotations), 1)
    measured = body.measure_bone_lengths(body.compute_joints(rotations, lengths))
    np.testing.assert_allclose(measured, np.tile(lengths, (5, 1)))
    assert body.compute_flexions(rotations).max() <= body.MAX_FLEXION + 1e-9


def test_knee_that_bends_backward_is_straightened():
    rotations = build_rotations(knees=(-25, 40))
    joints = body.compute_joints(rotations, body.REFERENCE_LENGTHS)
    fitted = body.fit_rotations(joints, np.tile((0, 0, 1.0), (1, 4, 1)), body.REFERENCE_LENGTHS)
    angles = get_angles(fitted)
    assert (angles["left_knee_flexion"], angles["right_knee_flexion"]) == pytest.approx((0, 40))


def test_sagittal_angles_follow_the_convention():
    rotations = build_rotations(1, 20, (50, -35), (80, 10), (70, -60), (45, 120))
    heading = Rotation.from_euler("y", 130, degrees=True).as_matrix()
    assert get_angles(heading @ rotations) == pytest.approx(
        dict.fromkeys(ANGLE_NAMES, 0)
        | {"left_knee_flexion": 80, "right_knee_flexion": 10, "trunk_inclination": 20}
        | {"left_hip_flexion": 70, "right_hip_flexion": -15}
        | {"left_elbow_flexion": 45, "right_elbow_flexion": 120}
        | {"left_shoulder_elevation": 90, "right_shoulder_elevation": 40}
        | {"left_shoulder_plane": 90, "right_shoulder_plane": -90},
        abs=1e-6,
    )


@pytest.mark.parametrize(
    ("segment", "axis", "degrees", "name", "expected"),
    [
        (4, "x", 15, "right_hip_adduction", 15),  # the right knee moves to the left
        (6, "x", 15, "left_hip_adduction", -15),
        (10, "x", -90, "right_shoulder_plane", 0),
        (8, "x", 170, "left_shoulder_elevation", 170),
        (body.TRUNK, "x", 10, "trunk_lateral_lean", 10),  # the thorax moves to the right
        (body.TRUNK, "y", 30, "trunk_rotation", 30),  # the chest turns to the left
    ],
)
def test_angles_outside_the_sagittal_plane_have_the_documented_sign(
    segment, axis, degrees, name, expected
):
    rotations = build_rotations()
    rotations[0, segment] = Rotation.from_euler(axis, degrees, degrees=True).as_matrix()
    assert get_angles(rotations)[name] == pytest.approx(expected, abs=1e-6)


def test_only_the_angles_of_a_hidden_joint_are_missing():
    is_visible = ALL_VISIBLE.copy()
    is_visible[0, BODY.get_indices("left_knee")] = False
    angles = get_angles(build_rotations(shoulders=(50, 50)), is_visible)
    missing = {name for name, angle in angles.items() if np.isnan(angle)}
    assert missing == {"left_knee_flexion", "left_hip_flexion", "left_hip_adduction"}


@settings(derandomize=True, max_examples=20, deadline=None)
@given(SEEDS, st.integers(2, 9))
def test_series_solver_matches_dense_least_squares(seed, length):
    rng = np.random.default_rng(seed)
    values, steps = rng.normal(size=(length, 3)), rng.normal(size=(length - 1, 3))
    weights = rng.uniform(0.1, 5, 2 * length - 1)
    roots = np.sqrt(weights)[:, None]
    matrix = np.vstack([np.eye(length), np.diff(np.eye(length), axis=0)])
    expected = np.linalg.lstsq(roots * matrix, roots * np.vstack([values, steps]))[0]
    np.testing.assert_allclose(
        solve_series(values, weights[:length], steps, weights[length:]), expected
    )


def test_turning_points_skip_small_changes_and_missing_values():
    values = np.array([1, 0, 4, 3, 9, np.nan, 2, 3, 1, 8, 7])
    assert find_turning_points(values, 5) == [1, 4, 8, 9]
    assert find_turning_points(values, 10) == []


@given(SEEDS, st.integers(1, 40), st.sampled_from([1, 1.5, 15]))
def test_smoothing_matches_scipy(seed, length, sigma):
    values = np.random.default_rng(seed).normal(size=(length, 2, 3))
    for padding, mode in ("symmetric", "reflect"), ("edge", "nearest"):
        expected = gaussian_filter1d(values, sigma, axis=0, mode=mode)
        np.testing.assert_allclose(smooth_series(values, sigma, padding), expected, atol=1e-12)


@given(SEEDS)
def test_quaternions_match_scipy(seed):
    rotations = Rotation.random(20, rng=seed)
    actual = compute_quaternions(rotations.as_matrix())
    np.testing.assert_allclose(actual, rotations.as_quat(canonical=True), atol=1e-12)
    half_turn = np.diag([-1.0, 1, -1])
    assert compute_quaternions(half_turn).tolist() == [0, 1, 0, 0]
