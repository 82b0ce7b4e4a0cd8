"""Output names, with stub results in place of a network."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from capsight.batch.publisher import Publisher
from capsight.files.outputs import OutputDirectory
from tests.results.examples import read_visible_files


def start_run(path, inputs=()):
    """Returns a function that publishes one input's files, and returns the JSON file's name."""
    directory = OutputDirectory(path)
    publisher = Publisher(directory, inputs)

    def publish_outputs(source_id, *suffixes, name="x", version=0):
        with directory.stage() as staging:
            header = json.dumps({"source": {"id": source_id}, "version": version})
            (staging / f"{name}.json").write_text(f'{header[:-1]}, "frames": [\n]}}')
            for suffix in suffixes:
                (staging / f"{name}{suffix}").write_text(f"{source_id}{version}")
            return publisher.publish_outputs(staging, name).result_path.name

    return publish_outputs


def test_rerun_with_fewer_formats_removes_only_unchanged_files(tmp_path):
    start_run(tmp_path)("a", ".csv", ".xml", ".overlay.mp4", ".person1.trc", ".person2.trc")
    (tmp_path / "x.xml").write_text("edited")
    assert start_run(tmp_path)("a", ".person1.trc", version=1) == "x.json"
    files = read_visible_files(tmp_path)
    assert set(files) == {"x.json", "x.xml", "x.person1.trc"}
    assert (files["x.xml"], files["x.person1.trc"]) == (b"edited", b"a1")


@pytest.mark.parametrize("source_id", ["a", "b"])
@pytest.mark.parametrize("suffix", [".json", ".xml", ".person1.trc"])
def test_edited_output_keeps_its_group_and_reruns_reuse_one_number(tmp_path, suffix, source_id):
    start_run(tmp_path)("a", ".xml", ".person1.trc")
    with (tmp_path / f"x{suffix}").open("a") as file:
        file.write(" ")
    before = read_visible_files(tmp_path)
    for version in 1, 2:
        assert start_run(tmp_path)(source_id, ".xml", ".person1.trc", version=version) == "x.2.json"
    after = read_visible_files(tmp_path)
    assert before.items() < after.items()
    assert (len(after), after["x.2.xml"]) == (6, f"{source_id}2".encode())


@pytest.mark.parametrize("source_id", ["a", "b"])
def test_outputs_without_records_are_not_replaced_or_moved(tmp_path, source_id):
    start_run(tmp_path)("a", ".csv")
    shutil.rmtree(tmp_path / ".capsight")
    before = read_visible_files(tmp_path)
    assert start_run(tmp_path)(source_id, version=1) == "x.2.json"
    assert before.items() < read_visible_files(tmp_path).items()


def test_result_of_another_input_is_renamed_as_a_group(tmp_path):
    start_run(tmp_path)("a", ".csv", ".person1.trc")
    (tmp_path / "x.2.csv").write_text("user")
    assert start_run(tmp_path)("b") == "x.json"
    assert set(read_visible_files(tmp_path)) == {
        *("x.json", "x.2.csv", "x.3.json", "x.3.csv", "x.3.person1.trc")
    }


def test_names_that_differ_by_case_get_numbers(tmp_path):
    publish_outputs = start_run(tmp_path)
    assert [publish_outputs("a", name="x"), publish_outputs("b", name="X")] == [
        "x.json",
        "X.2.json",
    ]


def test_output_that_is_an_input_is_not_replaced(tmp_path):
    start_run(tmp_path)("a", ".overlay.mp4")
    assert start_run(tmp_path, [tmp_path / "x.overlay.mp4"])("a") == "x.2.json"
    assert (tmp_path / "x.overlay.mp4").read_text() == "a0"


def test_stale_trc_of_a_concurrent_run_is_removed(tmp_path):
    publish_outputs = start_run(tmp_path)
    publish_outputs("other", name="y")
    start_run(tmp_path)("a", ".person1.trc")
    publish_outputs("a", version=1)
    assert set(read_visible_files(tmp_path)) == {"x.json", "y.json"}


def test_concurrent_runs_lose_no_result(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda source_id: start_run(tmp_path)(source_id, ".csv"), "abcdefgh"))
    source_ids = []
    for path in tmp_path.glob("*.json"):
        source_ids.append(json.loads(path.read_text())["source"]["id"])
        assert path.with_suffix(".csv").read_text() == f"{source_ids[-1]}0"
    assert sorted(source_ids) == [*"abcdefgh"]


def test_file_system_calls_grow_linearly_with_same_name_inputs(tmp_path, monkeypatch):
    calls, lstat, lexists = [], os.lstat, os.path.lexists
    monkeypatch.setattr(os, "lstat", lambda *args, **kw: calls.append(1) or lstat(*args, **kw))
    monkeypatch.setattr(os.path, "lexists", lambda path: calls.append(1) or lexists(path))

    def count_calls(input_count):
        calls.clear()
        for order in range(input_count), range(input_count)[::-1]:
            publish_outputs = start_run(tmp_path / str(input_count))
            assert len({publish_outputs(f"id{index}") for index in order}) == input_count
        return len(calls)

    assert count_calls(100) < 11 * count_calls(10)
