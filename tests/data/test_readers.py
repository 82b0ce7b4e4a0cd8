import pickle

import numpy as np
import pytest
from PIL import Image

from capsight.data.pose.mocap import read_amc, read_asf
from capsight.data.recognise import open_data
from capsight.errors import CapsightError
from capsight.structures.skeleton import BODY
from capsight.synthetic.rig import Movement
from tests.data.write_published import LSP_JOINTS, count_samples, write_lsp, write_mocap


def test_lsp_tests_on_the_second_thousand_and_keeps_hidden_joints(tmp_path):
    with pytest.warns(UserWarning, match="found 5 of 1002 images"):
        data = open_data(write_lsp(tmp_path, [1, 2, 1000, 1001, 1002]), validation=0)
    assert count_samples(data) == [3, 0, 2]
    joints = dict(zip(BODY.joints, data.splits["test"][0].joints_2d, strict=True))
    assert joints["right_ankle"] == pytest.approx(LSP_JOINTS[0] - 0.5)
    assert joints["left_wrist"] == pytest.approx(LSP_JOINTS[11] - 0.5)
    assert joints["pelvis"] == pytest.approx(LSP_JOINTS[2:4].mean(0) - 0.5)


def test_lsp_extended_is_for_training_and_drops_hidden_joints(tmp_path):
    data = open_data(write_lsp(tmp_path, [1, 2, 3], extended=True))
    assert count_samples(data) == [3, 0, 0]
    missing = np.isnan(data.splits["train"][0].joints_2d[:, 0])
    assert np.array(BODY.joints)[missing].tolist() == ["right_ankle"]


@pytest.mark.parametrize("extended", [False, True])
def test_lsp_reports_hidden_joints(tmp_path, extended):
    sample = open_data(write_lsp(tmp_path, [1], extended)).splits["train"][0]
    assert np.array(BODY.joints)[sample.hidden].tolist() == ["right_ankle"]


def test_downscaled_lsp_image_raises(tmp_path):
    Image.new("RGB", (6, 8)).save(write_lsp(tmp_path, [1]) / "images" / "im0001.jpg")
    with pytest.raises(CapsightError, match="was it resized"):
        open_data(tmp_path).splits["train"][0]


def test_pickle_cannot_execute_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "JHMDB-GT.pkl").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(CapsightError, match="open is not an allowed global"):
        open_data(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_mocap_angles_use_local_bone_axes(tmp_path):
    subject = write_mocap(tmp_path) / "01"
    bones, channels = read_asf(subject / "01.asf")
    movement = Movement(bones, read_amc(subject / "01_01.amc", bones, channels))
    thighs = movement.ends["lfemur"] - movement.ends["lhipjoint"]
    # The bone's x axis is the body's -z, about which down rotates to -x.
    assert thighs == pytest.approx(np.array([[0, -0.42, 0], [-0.42, 0, 0]]), abs=1e-6)


def test_mocap_splits_by_subject(tmp_path):
    assert count_samples(open_data(write_mocap(tmp_path)))[1:] == [0, 0]
    for subject in "02", "10", "100":
        write_mocap(tmp_path, subject)
    assert open_data(tmp_path).splits["test"][0].joints_3d[0].tolist() == [0, 0, 0]


def test_generated_splits_are_deterministic_and_distinct():
    def get_pixels(split):
        return np.asarray(next(open_data("synthetic:motion").splits[split][5].frames()).image)

    assert np.array_equal(get_pixels("test"), get_pixels("test"))
    assert not np.array_equal(get_pixels("test"), get_pixels("train"))


def test_unknown_data_raises_with_cause(tmp_path):
    with pytest.raises(CapsightError, match="not a known layout"):
        open_data(tmp_path)
    with pytest.raises(CapsightError, match="did you mean 'synthetic:motion'"):
        open_data("synthetic:motions")
    (write_lsp(tmp_path, [1]) / "joints.mat").write_text("version https://git-lfs")
    with pytest.raises(CapsightError, match="not a MATLAB file"):
        open_data(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"source": None}, "source is None"),
        ({"validation": "0.2"}, "validation is '0.2'"),
        ({"validation": float("nan")}, "validation is nan"),
        ({"validation": -0.1}, "expected a share from 0 to 1"),
        ({"fold": "1"}, "fold is '1'"),
        ({"backgrounds": "no-such-directory"}, "no such directory"),
    ],
)
def test_invalid_arguments_raise(arguments, cause):
    with pytest.raises(CapsightError, match=cause):
        open_data(**{"source": "synthetic:motion"} | arguments)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("axis 0 90 0 XYZ", "axis 0 90", "finite 3D"),
        ("root lhipjoint", "rfoot lhipjoint", "precedes"),
    ],
)
def test_invalid_mocap_skeleton_raises(tmp_path, old, new, cause):
    path = write_mocap(tmp_path) / "01/01.asf"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(CapsightError, match=cause):
        open_data(tmp_path)
