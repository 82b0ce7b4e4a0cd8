import dataclasses
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from capsight import CapsightError, Selection, read_result, run_batch
from tests.batch.stubs import StubOptions
from tests.fixtures import MEDIA

OPTIONS = StubOptions(formats="csv")
NAMES = "a.png", "day1/a.png", "day1/court/b.png"


@pytest.fixture
def tree(tmp_path):
    for name in NAMES:
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(MEDIA / "clean.png", path)
    return tmp_path / "in"


def list_results(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*.json")}


def list_statuses(tree, options=OPTIONS, **arguments):
    summary = run_batch(tree, tree.parent / "out", options, recursive=True, **arguments)
    return [outcome.status for outcome in summary.outcomes]


@pytest.mark.parametrize("out", ["out", "in/out", "in"])
def test_recursive_run_mirrors_the_tree_once(tree, out):
    (tree / "day1" / "loop").symlink_to(tree)
    (tree / "alias").symlink_to(tree / "day1")
    (tree / "empty").mkdir()
    for _ in range(2):
        summary = run_batch(tree, tree.parent / out, OPTIONS, recursive=True)
        assert summary.count_outcomes() == {"processed": 3, "skipped": 0, "failed": 0}
    assert list_results(tree.parent / out) == {f"{name}.json" for name in NAMES}


def test_recursive_sequences_are_named_by_their_directories(tree):
    assert list_statuses(tree, StubOptions(sequence=True)) == ["processed"] * 3
    assert list_results(tree.parent / "out") == {"in.json", "day1.json", "day1/court.json"}


def test_complete_results_are_skipped_without_loading_the_model(tree, monkeypatch):
    list_statuses(tree)
    monkeypatch.setattr(StubOptions, "create_task", lambda _: pytest.fail("loaded the model"))
    assert list_statuses(tree, skip_existing=True) == ["skipped"] * 3


@pytest.mark.parametrize(
    "change",
    [
        lambda root: shutil.copy(MEDIA / "exif6.jpg", root / "in/a.png"),
        lambda root: (root / "out/a.png.csv").unlink(),
        lambda root: (root / "out/a.png.json").write_text("{"),
        lambda root: shutil.rmtree(root / "out/.capsight"),
        lambda root: next((root / "out/.capsight").glob("job-*")).write_text("[]"),
    ],
)
def test_changed_input_or_incomplete_result_is_not_skipped(tree, change):
    list_statuses(tree)
    change(tree.parent)
    assert list_statuses(tree, skip_existing=True) == ["processed", "skipped", "skipped"]
    assert list_statuses(tree, skip_existing=True) == ["skipped"] * 3


@pytest.mark.parametrize(
    "change", [{"formats": "csv,cvat"}, {"fps": 10}, {"selection": Selection(stride=2)}]
)
def test_result_of_other_options_is_not_skipped(tree, change):
    list_statuses(tree)
    options = dataclasses.replace(OPTIONS, **change)
    assert list_statuses(tree, options, skip_existing=True) == ["processed"] * 3


def test_result_of_changed_weights_is_not_skipped(tree):
    options = StubOptions(model=tree.parent / "model.safetensors")
    for content in b"first", b"second":
        Path(options.model).write_bytes(content)
        assert list_statuses(tree, options, skip_existing=True) == ["processed"] * 3


def test_skipped_result_keeps_its_name(tree):
    out = tree.parent / "out"
    run_batch(tree / "day1/a.png", out, OPTIONS)
    summary = run_batch([tree / "a.png", tree / "day1/a.png"], out, OPTIONS, skip_existing=True)
    assert [each.result_path.name for each in summary.outcomes] == ["a.png.2.json", "a.png.json"]
    assert read_result(out / "a.png.json").source.path == str(tree / "day1/a.png")


@pytest.mark.parametrize("arguments", [{"workers": 0}, {"workers": 2, "ray": "auto"}])
def test_invalid_worker_arguments_raise(tree, arguments):
    with pytest.raises(CapsightError, match="workers"):
        list_statuses(tree, **arguments)


def test_command_writes_summary_lines_and_parquet(capsight, tree):
    out, summary_path = tree.parent / "out", tree.parent / "summary.json"
    (tree / "day1/broken.mp4").write_bytes(b"broken")
    command = "pose", tree, "--recursive", "--skip-existing", "--boxes", "whole", "--out", out
    options = "--format", "parquet", "--jsonl", "--summary", summary_path
    status, stdout, lines = capsight(*command, *options)
    assert status == 1
    assert lines[-1].endswith(f"3 processed, 0 skipped, 1 failed: {tree / 'day1/broken.mp4'}")
    for name, line in zip(NAMES, stdout.splitlines(), strict=True):
        (frame,) = json.loads((out / f"{name}.json").read_bytes())["frames"]
        assert json.loads(line) == {"source": str(tree / name), **frame}
    table = pd.read_parquet(out / "a.png.parquet")
    assert table.pop("source").tolist() == [str(tree / "a.png")]
    pd.testing.assert_frame_equal(table, read_result(out / "a.png.json").to_dataframe())

    assert capsight(*command, *options)[:2] == (1, "")
    summary = json.loads(summary_path.read_bytes())
    assert (summary["processed"], summary["skipped"], summary["failed"]) == (0, 3, 1)
    (failure,) = [each for each in summary["inputs"] if each["status"] == "failed"]
    assert (failure["result"], "not an image or a video" in failure["message"]) == (None, True)
