import dataclasses

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import capsight
from capsight.errors import CapsightError
from capsight.formats.bvh import read_bvh
from capsight.formats.mot import read_mot
from capsight.formats.trc import read_trc
from capsight.kinematics.euler import compute_euler_angles
from capsight.structures.skeleton import BODY
from tests.kinematics.motion import build_rotations, create_squats, create_standing_motion
from tests.kinematics.results import BVH_JOINTS, create_result, create_twisting_walk
from tests.results.examples import create_pose_result


def remove_kinematics(result):
    frames = [
        dataclasses.replace(
            frame, people=tuple(dataclasses.replace(each, kinematics=None) for each in frame.people)
        )
        for frame in result.frames
    ]
    return dataclasses.replace(result, frames=frames, tracks=None)


def test_bvh_reproduces_the_joints_of_a_saved_result(tmp_path):
    motion = create_twisting_walk()
    create_result(motion, absent_frames=[20]).save(tmp_path / "a.json")
    capsight.read_result(tmp_path / "a.json").save(tmp_path / "a.bvh")
    clip = read_bvh(tmp_path / "a.bvh")
    positions, _ = clip.compute_transforms()
    actual = np.stack([positions[name] for name in BVH_JOINTS], axis=1)
    errors = np.abs(actual - 100 * motion.joints[..., ::-1] * (-1, 1, 1)).max((1, 2))
    assert clip.frame_duration == pytest.approx(0.04)
    assert np.delete(errors, 20).max() < 0.03
    assert errors[20] < 3


@pytest.mark.parametrize("content", ["", "ROOT a { OFFSET 0 MOTION", "} } MOTION\n\n\n1", "\udcff"])
def test_malformed_bvh_raises_capsight_error(tmp_path, content):
    (tmp_path / "a.bvh").write_text(content, "utf-8", errors="surrogateescape")
    with pytest.raises(CapsightError, match="not a valid BVH file"):
        read_bvh(tmp_path / "a.bvh")


def test_euler_angles_are_continuous_through_gimbal_lock_and_full_turns():
    expected = np.linspace((10, 0, 20), (30, 170, 400), 80)
    rotations = Rotation.from_euler("ZXY", expected, degrees=True).as_matrix()
    np.testing.assert_allclose(compute_euler_angles(rotations), expected, atol=1e-6)


def test_mot_has_opensim_coordinates_and_nan_for_hidden_joints(tmp_path):
    rotations = build_rotations(3, 20, (50, -35), (80, 10), (70, -60), (45, 120))
    motion = create_standing_motion(np.arange(3) / 10, rotations)
    create_result(motion, [1], ["left_wrist"]).save(tmp_path / "a.mot")
    columns = read_mot(tmp_path / "a.mot")
    assert columns["time"].tolist() == [0, 0.2]
    expected = {
        "pelvis_tilt": -20,
        "hip_flexion_l": 70,
        "hip_flexion_r": -15,
        "knee_angle_l": 80,
        "arm_flex_r": -40,
        "elbow_flex_r": 120,
        "elbow_flex_l": np.nan,
        "lumbar_extension": 0,
    }
    assert {name: columns[name][0] for name in expected} == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("is_fitted", [True, False])
def test_trc_has_a_constant_rate_and_nan_for_gaps_and_hidden_joints(tmp_path, is_fitted):
    motion = create_squats(1, fps=25)
    result = create_result(motion, range(12, 27), ["left_ankle"])
    (result if is_fitted else remove_kinematics(result)).save(tmp_path / "a.trc")
    markers, times, positions, units = read_trc(tmp_path / "a.trc")
    assert (markers[:4], units) == (("Hip", "RHip", "RKnee", "RAnkle"), "mm")
    np.testing.assert_allclose(times, motion.times, atol=1e-6)
    # Without a fit the pelvis is the origin, and the axes come from the direction faced.
    expected = 1000 * (motion.joints - (0 if is_fitted else motion.joints[:, :1]))
    expected[12:27] = expected[:, BODY.get_indices("left_ankle")] = np.nan
    np.testing.assert_allclose(positions, expected, atol=0.01)


@pytest.mark.parametrize("heading", [90, 200])
def test_trc_faces_along_x_from_any_view(tmp_path, heading):
    motion = create_squats(0)
    turn = Rotation.from_euler("y", heading, degrees=True).as_matrix()
    result = create_result(motion._replace(joints=motion.joints @ turn.T))
    remove_kinematics(result).save(tmp_path / "a.trc")
    expected = 1000 * (motion.joints - motion.joints[:, :1])
    np.testing.assert_allclose(read_trc(tmp_path / "a.trc").positions, expected, atol=0.01)


def test_variable_frame_rate_is_resampled(tmp_path):
    times = np.array([0, 0.1, 0.2, 0.35, 0.5, 0.6, 0.7, 1.5, 1.6])
    motion = create_standing_motion(times, build_rotations(len(times)))
    motion.joints[..., 0] += times[:, None]
    create_result(motion).save(tmp_path / "a.trc")
    _, actual_times, positions, _ = read_trc(tmp_path / "a.trc")
    np.testing.assert_allclose(actual_times, np.arange(17) / 10)
    expected = np.where((actual_times > 0.75) & (actual_times < 1.45), np.nan, 1000 * actual_times)
    np.testing.assert_allclose(positions[:, 0, 0], expected, atol=0.01)


@pytest.mark.parametrize("suffix", ["bvh", "mot", "trc"])
def test_files_do_not_depend_on_the_chunk_length(tmp_path, monkeypatch, suffix):
    motion = create_twisting_walk()
    turns = Rotation.from_euler("y", 300 * motion.times[:, None], degrees=True).as_matrix()
    result = create_result(
        motion._replace(rotations=turns[:, None] @ motion.rotations), range(5, 9)
    )
    (expected,) = result.save(tmp_path / "whole" / f"a.{suffix}")
    monkeypatch.setattr("capsight.formats.person_tracks._CHUNK_LENGTH", 7)
    (actual,) = result.save(tmp_path / "chunked" / f"a.{suffix}")
    assert actual.read_text() == expected.read_text()


@pytest.mark.parametrize("suffix", ["bvh", "mot", "trc"])
def test_each_person_has_a_file(tmp_path, suffix):
    result = create_result(
        create_standing_motion(np.zeros(1), build_rotations()), person_ids=(2, 5)
    )
    paths = result.save(tmp_path / f"a.{suffix}")
    assert [path.name for path in paths] == [f"a.person2.{suffix}", f"a.person5.{suffix}"]


@pytest.mark.parametrize("suffix", ["bvh", "mot", "html"])
def test_result_of_pose_is_rejected(tmp_path, suffix):
    with pytest.raises(CapsightError, match="expected a result of `capsight analyze`"):
        create_pose_result().save(tmp_path / f"a.{suffix}")
    assert not (tmp_path / f"a.{suffix}").exists()
