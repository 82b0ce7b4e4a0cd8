import pickle
import shutil
import sys

import numpy as np
import pytest

from capsight.data.recognise import open_data
from capsight.errors import CapsightError
from capsight.structures.skeleton import BODY
from tests.data.write_multiview import (
    RECORDINGS,
    make_human36m_joints,
    make_numbered_frames,
    make_panoptic_joints,
    write_human36m,
    write_human36m_mmpose,
    write_panoptic,
)
from tests.data.write_published import count_samples, write_video


def convert_to_body(joints):
    """Return BODY's joints from the 32 of Human3.6M, where 13 is `Neck` and 15 the head top."""
    pelvis, thorax = joints[[1, 6]].mean(0), joints[[17, 25]].mean(0)
    legs, arms = joints[[1, 2, 3, 6, 7, 8]], joints[[17, 18, 19, 25, 26, 27]]
    return np.vstack([pelvis, legs, (pelvis + thorax) / 2, thorax, joints[[13, 15]], arms])


def get_frame_number(sample):
    return round(np.asarray(sample.image).mean() / 3)


@pytest.mark.parametrize(("write", "second"), [(write_human36m, 64), (write_human36m_mmpose, 65)])
def test_human36m_follows_protocol_1(tmp_path, write, second):
    data = pickle.loads(pickle.dumps(open_data(write(tmp_path), validation=0)))
    assert count_samples(data) == [56, 0, 4]
    assert data.splits["test"].activities == {"Directions": 2, "Photo": 2}
    assert [get_frame_number(data.splits["train"][i]) for i in (0, 1, 13, 14)] == [0, 5, 65, 0]
    sample = data.splits["test"][1]
    assert (get_frame_number(sample), sample.activity, sample.camera) == (
        second,
        "Directions",
        "54138969",
    )
    joints_2d, joints_3d = (convert_to_body(joints[second]) for joints in make_human36m_joints(70))
    assert sample.joints_2d == pytest.approx(joints_2d * (100 / 1000, 100 / 1002), abs=1e-3)
    assert sample.joints_3d == pytest.approx(joints_3d - joints_3d[0], abs=1e-2)
    assert ((sample.box[:2] < sample.joints_2d) & (sample.joints_2d < sample.box[2:])).all()
    assert count_samples(open_data(tmp_path, validation=0.5)) == [28, 4, 4]


def test_human36m_skips_corrupt_recording_and_rejects_short_video(tmp_path):
    write_human36m(tmp_path, ["S11"], 10, ["Directions.54138969", "_ALL.55011271", RECORDINGS[1]])

    assert open_data(tmp_path).splits["test"].activities == {"Photo": 1}
    write_human36m(tmp_path, ["S1"], length=10)
    write_video(tmp_path / "S1/Videos" / f"{RECORDINGS[0]}.mp4", make_numbered_frames(range(5)), 25)
    with pytest.raises(CapsightError, match="it has 5 frames"):
        open_data(tmp_path).splits["train"][0]


def test_human36m_error_names_missing_package(tmp_path, monkeypatch):
    write_human36m(tmp_path, ["S1"], length=5)
    monkeypatch.setitem(sys.modules, "cdflib", None)
    with pytest.raises(CapsightError, match=r"pip install cdflib$"):
        open_data(tmp_path)


def test_partial_mmpose_images_warn(tmp_path):
    shutil.rmtree(write_human36m_mmpose(tmp_path) / "images/S5")
    next((tmp_path / "images/S1").rglob("*_000006.jpg")).unlink()
    with pytest.warns(UserWarning, match="found 13 of 14 frames"):
        assert count_samples(open_data(tmp_path)) == [27, 0, 4]


@pytest.mark.parametrize("video", [False, True])
def test_panoptic_projects_complete_visible_bodies(tmp_path, video):
    data = pickle.loads(pickle.dumps(open_data(write_panoptic(tmp_path, video=video))))
    assert count_samples(data) == [3, 0, 3]
    sample = data.splits["test"][2]
    assert (get_frame_number(sample), sample.activity, sample.camera) == (20, "pizza", "00_00")
    (wrist,) = BODY.get_indices("left_wrist")
    assert sample.joints_2d[wrist] == pytest.approx([96 + 25 * (1 - 0.2 / 16), 54])
    x, y, z, _ = 10 * (make_panoptic_joints()[5] - make_panoptic_joints()[[6, 12]].mean(0))
    assert sample.joints_3d[wrist] == pytest.approx([-z, y, x], abs=1e-2)


def test_panoptic_non_finite_calibration_raises(tmp_path):
    file = write_panoptic(tmp_path, ["pose1"]) / "pose1/calibration_pose1.json"
    file.write_text(file.read_text().replace("-0.2", "null"))
    with pytest.raises(CapsightError, match="camera 00_00 has a value that is not a number"):
        open_data(tmp_path)
