import json
import re
import shutil
import socket
import subprocess
import sys

import pytest
from pycocotools import mask as coco

from capsight.runtime.loading import supports_int8
from tests.fixtures import MEDIA

WHOLE_FRAME = "--boxes", "whole"


def read_json(path):
    return json.loads(path.read_bytes())


def test_help_imports_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "capsight", "pose", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--no-overlay" in process.stdout
    assert not re.search(r"\| +(torch|numpy)$", process.stderr, re.MULTILINE)


def test_photo_imports_no_slow_library(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "capsight", "pose", MEDIA / "clean.png"]
    process = subprocess.run(
        [*command, "--out", tmp_path], capture_output=True, text=True, check=True
    )
    slow_modules = "pandas|pyarrow|rich|matplotlib|ray|scipy.(optimize|ndimage|spatial)"
    if supports_int8():
        slow_modules += "|torch|numba"
    assert not re.search(rf"\| +({slow_modules})$", process.stderr, re.MULTILINE)


def test_demo_runs_offline_within_error_bounds(capsight, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "socket", lambda *_: pytest.fail("the demo opened a socket"))
    status, report, messages = capsight("demo", "--out", tmp_path)
    assert (status, messages) == (0, [])
    assert float(re.search(r"2D error +([\d.]+) px", report)[1]) < 15
    assert float(re.search(r"3D error +([\d.]+) mm", report)[1]) < 130
    assert len(re.findall(r"^  (\w+) +\1 ", report, re.MULTILINE)) >= 3
    assert len(list(tmp_path.glob("*.json"))) == len(list(tmp_path.glob("*.overlay.mp4"))) == 5

    result = read_json(tmp_path / "linear.mp4.json")
    assert list(result) == ["format", "model", "source", "classes", "tubes"]
    assert list(result["tubes"][0]) == [
        "label",
        "score",
        "start",
        "end",
        "alternatives",
        "person",
        "frames",
    ]
    first_frame = result["tubes"][0]["frames"][0]
    x, y, width, height = coco.toBbox(first_frame["mask"])
    assert (list(first_frame), first_frame["box"]) == (
        ["index", "time", "box", "mask", "score"],
        [x, y, x + width, y + height],
    )


def test_pose_result_schema_and_reuse_as_boxes(capsight, tmp_path):
    photo = MEDIA / "clean.png"
    assert capsight("pose", photo, "--out", tmp_path, "--no-overlay", *WHOLE_FRAME)[:2] == (0, "")
    (path,) = tmp_path.glob("[!.]*")
    result = read_json(path)
    assert (path.name, result["format"], result["model"]) == ("clean.png.json", 1, "pose")
    assert result["source"].items() > {"path": str(photo), "width": 144, "height": 192}.items()
    assert (result["units"], result["origin"], result["axes"]["y"]) == ("mm", "pelvis", "down")
    (person,) = result["frames"][0]["people"]
    assert list(person) == ["id", "score", "box", "joints_2d", "joint_scores", "joints_3d"]
    assert len(person["joints_2d"]) == len(result["skeleton"]["joints"]) == 17
    assert person["joints_3d"][0] == [0, 0, 0]

    assert capsight("pose", photo, "--out", tmp_path, "--boxes", path)[0] == 0
    assert read_json(path) == result  # it is an input, so the new result is numbered
    assert (
        read_json(tmp_path / "clean.png.2.json")["frames"][0]["people"][0]["box"] == person["box"]
    )


def test_inputs_with_same_name_get_separate_results(capsight, tmp_path):
    for directory in "ab":
        (tmp_path / directory).mkdir()
        shutil.copy(MEDIA / "clean.png", tmp_path / directory / "[b]x.png")
    status, _, lines = capsight(
        "pose", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "a", *WHOLE_FRAME
    )
    assert (status, len(lines)) == (0, 3)  # and the summary
    assert "[b]x.png" in lines[0]
    assert read_json(tmp_path / "a/[b]x.png.2.json")["source"]["path"] == str(
        tmp_path / "b/[b]x.png"
    )


def test_failure_in_later_frame_leaves_no_output(capsight, tmp_path):
    frames = shutil.copytree(MEDIA / "frames", tmp_path / "frames")
    shutil.copy(MEDIA / "truncated.jpg", frames / "7.jpg")
    status, _, (line,) = capsight(
        "pose",
        frames,
        "--sequence",
        "--out",
        tmp_path / "out",
        *WHOLE_FRAME,
        "--format",
        "csv,coco,trc",
    )
    assert status == 1
    assert line.startswith(f"error: {frames / '7.jpg'}: cannot read the image")
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pose", "missing.jpg"], "missing.jpg: no such file"),
        (["pose", MEDIA / "clean.png", "--model", "motion"], "for action, not pose"),
        (["pose", MEDIA / "clean.png", "--format", "csv,trk"], "did you mean 'trc'"),
        (["pose", MEDIA / "clean.png", "--boxes", MEDIA / "expected.tsv"], "not JSON"),
        (["pose", MEDIA / "clean.png", "--device", "abacus"], "no device 'abacus'"),
        (["action", MEDIA / "clean.mp4", "--classes", "golf,wav"], "did you mean 'wave'"),
        (["action", MEDIA / "clean.mp4", "--min-score", "50"], "from 0 to 1"),
        (["evaluate", "pose", "--data", "synthetic:motion"], "cannot score"),
    ],
)
def test_invalid_argument_prints_one_error_line(
    capsight, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    status, out, (line,) = capsight(*arguments)
    assert (status, out) == (1, "")
    assert message in line
    assert not list(tmp_path.iterdir())


def test_fps_overrides_video_timestamps(capsight, tmp_path):
    options = "--fps", 240, "--no-overlay", "--out", tmp_path
    assert capsight("pose", MEDIA / "short_5.mp4", *WHOLE_FRAME, *options)[0] == 0
    times = [frame["time"] for frame in read_json(tmp_path / "short_5.mp4.json")["frames"]]
    assert times == pytest.approx([index / 240 for index in range(5)], abs=1e-6)


def test_inspect_prints_card_or_counts(capsight):
    assert json.loads(capsight("inspect", "motion")[1])["classes"][0] == "linear"
    assert "test        2000" in capsight("inspect", "synthetic:motion")[1]
