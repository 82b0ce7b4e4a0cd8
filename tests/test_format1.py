"""Files of format 1, which every later version has to open.

Release 0.3.0 wrote `pose.onnx`, and 0.2.0 the action result. The rest is from 0.1.0 (3142113).
"""

import json
import shutil

import pytest
import torch

from capsight import load
from capsight.data.action import motions
from capsight.weights.file import load_weights
from tests.fixtures import MEDIA

FORMAT1 = MEDIA.parent / "format1"


@torch.no_grad()
def test_weights_reproduce_recorded_outputs():
    clip = torch.linspace(0, 40, 3 * 8 * 64 * 64).sin().view(1, 3, 8, 64, 64) / 2 + 0.5
    pose = load_weights(FORMAT1 / "pose.safetensors")[0](clip[:, :, 0])
    action = load_weights(FORMAT1 / "action.safetensors")[0](clip)
    outputs = pose._asdict() | action._asdict()
    for name, values in json.loads((FORMAT1 / "outputs.json").read_bytes()).items():
        torch.testing.assert_close(outputs[name][0], torch.tensor(values), atol=1e-4, rtol=0)


def test_pose_result_is_accepted_as_boxes(capsight, tmp_path):
    result_path = FORMAT1 / "clean.png.json"
    options = "--model", FORMAT1 / "pose.safetensors", "--boxes", result_path, "--out", tmp_path
    assert capsight("pose", MEDIA / "clean.png", *options)[0] == 0
    old, new = (
        json.loads(path.read_bytes()) for path in (result_path, tmp_path / result_path.name)
    )
    assert new["frames"][0]["people"][0]["box"] == pytest.approx(
        old["frames"][0]["people"][0]["box"]
    )


@pytest.mark.usefixtures("onnxruntime")
def test_onnx_file_matches_weights():
    old, new = (
        next(load(FORMAT1 / name, "cpu").predict(MEDIA / "clean.png", "whole")).people[0]
        for name in ("pose.onnx", "pose.safetensors")
    )
    assert old.joints_2d == pytest.approx(new.joints_2d, abs=0.01)


def test_action_result_is_accepted_as_boxes():
    result_path = FORMAT1 / "short_5.mp4.json"
    (tube,) = json.loads(result_path.read_bytes())["tubes"]
    frames = load(FORMAT1 / "pose.safetensors").predict(MEDIA / "short_5.mp4", result_path)
    assert [[*person.box] for frame in frames for person in frame.people] == [
        tube_frame["box"] for tube_frame in tube["frames"]
    ]


def test_unfinished_run_resumes_from_checkpoint(capsight, tmp_path, monkeypatch):
    monkeypatch.setitem(motions._LENGTHS, "validation", 4)
    out = shutil.copytree(FORMAT1 / "run", tmp_path / "run")
    checkpoint = torch.load(out / "last.ckpt")
    status, _, lines = capsight(
        "train", out / "recipe.json", "--data", "synthetic:motion", "--out", out
    )
    assert status == 0, lines
    assert [row.split(",")[0] for row in (out / "log.csv").read_text().splitlines()[-2:]] == [
        "2",
        "4",
    ]
    assert (
        load_weights(out / "model.safetensors")[0].state_dict().keys()
        == checkpoint["best"]["weights"].keys()
    )
