"""A full disk, Ctrl-C and name collisions print one line, and leave existing files intact."""

import importlib.util
import json
import multiprocessing
import resource
import shutil
import signal
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest

from capsight import read_result
from capsight.batch.job import Job
from capsight.errors import CapsightError
from capsight.extras import EXTRAS, require_extra
from tests.data.write_custom import write_cvat
from tests.fixtures import MEDIA
from tests.results.examples import read_visible_files

WHOLE_FRAME = "--boxes", "whole"
SMALL_ACTION_MODEL = MEDIA.parent / "format1" / "action.safetensors"


def read_source_path(path):
    return Path(read_result(path).source.path)


@contextmanager
def limit_file_size(max_bytes):
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # A fork server would keep the limit for later tests, or lack it if it is already running.
    previous_start_method = multiprocessing.get_start_method()
    multiprocessing.set_start_method("spawn", force=True)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)
        multiprocessing.set_start_method(previous_start_method, force=True)


@pytest.mark.parametrize("name", ["clean.png", "clean.mp4"])
@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.999])
def test_full_disk_keeps_previous_result(capsight, tmp_path, name, fraction):
    command = "pose", MEDIA / name, *WHOLE_FRAME, "--out", tmp_path, "--format", "csv"
    capsight(*command)
    before = read_visible_files(tmp_path)
    with limit_file_size(int(fraction * max(map(len, before.values())))):
        status, _, (line,) = capsight(*command)
    assert (status, read_visible_files(tmp_path)) == (1, before)
    assert "File too large" in line
    assert "partial" not in line


@pytest.mark.parametrize(("max_bytes", "workers"), [(5_000, 0), (5_000, 1), (100_000, 0)])
def test_full_disk_stops_training_with_one_error_line(capsight, tmp_path, max_bytes, workers):
    data, out = write_cvat(tmp_path / "data"), tmp_path / "run"
    command = "train", "miniature-action", "--data", data, "--out", out, "steps=2", "batch=2"
    with limit_file_size(max_bytes):
        status, _, lines = capsight(*command, "--workers", workers)
    assert status == 1
    assert lines[-1].startswith("error: ")
    assert "Traceback" not in lines[-1]
    assert not list(out.rglob("*.partial*"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_keeps_previous_result(capsight, tmp_path, monkeypatch, signal_number):
    command = "pose", MEDIA / "clean.mp4", *WHOLE_FRAME, "--out", tmp_path
    capsight(*command)
    before, read_frames = read_visible_files(tmp_path), Job.read_frames

    def read_until_signal(job, records_live):
        for frame in read_frames(job, records_live):
            if frame.index == 15:
                signal.raise_signal(signal_number)
            yield frame

    monkeypatch.setattr(Job, "read_frames", read_until_signal)
    assert capsight(*command) == (130, "", ["error: interrupted; finished results are kept"])
    assert read_visible_files(tmp_path) == before


def test_previous_result_with_same_name_is_renamed(capsight, tmp_path, monkeypatch):
    out = tmp_path / "out"
    for directory, file in ("a", "clean.png"), ("b", "exif3.jpg"):
        (tmp_path / directory).mkdir()
        shutil.copy(MEDIA / file, tmp_path / directory / "x.png")

    def run_pose(directory):
        monkeypatch.chdir(tmp_path / directory)
        (line,) = capsight("pose", "x.png", *WHOLE_FRAME, "--out", out, "--format", "trc")[2]
        return line

    run_pose("a")
    first = read_visible_files(out)
    assert "kept what was there as x.png.2.*" in run_pose("b")
    assert {name.replace("x.png", "x.png.2"): data for name, data in first.items()}.items() < (
        read_visible_files(out).items()
    )
    assert "kept" not in run_pose("b")
    assert len(read_visible_files(out)) == 8  # JSON, overlay, TRC and marker set, twice


def test_alternating_tasks_keep_a_bounded_number_of_results(capsight, tmp_path):
    options = MEDIA / "short_5.mp4", "--out", tmp_path, "--no-overlay"
    for _ in range(3):
        capsight("action", *options, "--model", SMALL_ACTION_MODEL)
        capsight("pose", *options, *WHOLE_FRAME)
    last_keys = {
        path.name: [*json.loads(path.read_bytes())][-1] for path in tmp_path.glob("*.json")
    }
    assert last_keys == {
        "short_5.mp4.json": "frames",
        "short_5.mp4.2.json": "tubes",
        "short_5.mp4.3.json": "frames",
    }


def test_user_files_are_neither_replaced_nor_moved(capsight, tmp_path):
    clip = shutil.copy(MEDIA / "short_5.mp4", tmp_path / "x.mp4")
    options = "--out", tmp_path, "--model", SMALL_ACTION_MODEL, "--no-overlay", "--format", "cvat"
    for name in "x.mp4.xml", "x.mp4.json":
        (tmp_path / name).write_text('{"title": "x.mp4"}')
        before = read_visible_files(tmp_path)
        status, _, (line,) = capsight("action", clip, *options)
        assert before.items() <= read_visible_files(tmp_path).items()
        assert (status, read_source_path(tmp_path / "x.mp4.2.json")) == (0, clip)
        assert f"wrote {tmp_path / 'x.mp4.2.json'}; kept " in line
        assert name in line


def test_outputs_in_input_directory_are_not_inputs(capsight, tmp_path):
    shutil.copy(MEDIA / "short_5.mp4", tmp_path)
    for options in [("action", "--model", SMALL_ACTION_MODEL), ("pose", *WHOLE_FRAME)] * 2:
        status, _, lines = capsight(*options, tmp_path, "--out", tmp_path)
        assert (status, len(lines)) == (0, 1)


def test_undecodable_file_name_is_written_and_read(capsight, tmp_path):
    clip = shutil.copy(MEDIA / "short_5.mp4", tmp_path / "=<caf\udce9\x01>.mp4")
    for subcommand, *options in [
        ("pose", *WHOLE_FRAME, "--format", "csv,coco,trc"),
        ("action", "--model", SMALL_ACTION_MODEL, "--format", "csv,cvat"),
    ]:
        assert capsight(subcommand, clip, "--out", tmp_path / subcommand, *options)[0] == 0
        assert read_source_path(tmp_path / subcommand / f"{clip.name}.json") == clip


def test_demo_refuses_to_replace_user_video(capsight, tmp_path):
    video_path = shutil.copy(MEDIA / "clean.mp4", tmp_path / "figure.mp4")
    status, _, (line,) = capsight("demo", "--out", tmp_path)
    assert (status, video_path.read_bytes()) == (1, (MEDIA / "clean.mp4").read_bytes())
    assert "refusing to replace this file" in line


def test_corrupt_checkpoint_is_reported(capsight, tmp_path):
    out = shutil.copytree(MEDIA.parent / "format1" / "run", tmp_path / "run")
    (out / "last.ckpt").write_bytes((out / "last.ckpt").read_bytes()[:5000])
    options = "--data", "synthetic:motion", "--out", out
    status, _, (line,) = capsight("train", out / "recipe.json", *options)
    assert status == 1
    assert "checkpoint is damaged" in line


def test_missing_extra_error_lists_its_packages(monkeypatch):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert project["optional-dependencies"].keys() - {"dev"} == EXTRAS.keys()
    for extra in EXTRAS:
        packages = " ".join(
            requirement.split(">")[0] for requirement in project["optional-dependencies"][extra]
        )
        with pytest.raises(CapsightError, match=f"'{extra}': pip install {packages}$"):
            require_extra(extra, "this")
