import shutil

import pytest

from capsight.batch.inputs import find_inputs
from tests.fixtures import MEDIA


def list_inputs(paths, **options):
    return [each.source for each in find_inputs(paths, **options)]


@pytest.fixture
def directory(tmp_path):
    for name in "10.jpe", "2.png", ".hidden.png":
        shutil.copy(MEDIA / "clean.png", tmp_path / name)
    for name in "a.lrv", "b.vob", "c.unknown", "no_suffix":
        shutil.copy(MEDIA / "short_5.mp4", tmp_path / name)
    (tmp_path / "notes.txt").write_text("notes")
    (tmp_path / "day2").mkdir()
    return tmp_path


def test_all_media_is_selected_and_the_rest_is_reported(directory, recwarn):
    names = [path.name for path in list_inputs([directory], sequence=False)]
    assert names == ["2.png", "10.jpe", "a.lrv", "b.vob", "c.unknown", "no_suffix"]
    assert [str(each.message) for each in recwarn] == [
        f"{directory}: skipped hidden files: .hidden.png",
        f"{directory}: skipped subdirectories (see --recursive): day2",
        f"{directory}: skipped files that are not images or videos: notes.txt",
    ]


def test_sequence_reports_or_includes_videos(directory, recwarn):
    assert list_inputs([directory], sequence=True) == [directory]
    assert "sequence: a.lrv, b.vob, c.unknown, no_suffix" in str([e.message for e in recwarn])
    inputs = list_inputs([directory], sequence=True, include_videos=True)
    assert [path.name for path in inputs[:-1]] == ["a.lrv", "b.vob", "c.unknown", "no_suffix"]
    assert inputs[-1] == directory


def test_overlay_is_never_read_as_a_frame(capsight, tmp_path):
    frames = tmp_path / "frames"
    frames.mkdir()
    for name in "1.png", "1.png.overlay.jpg":
        shutil.copy(MEDIA / "clean.png", frames / name)
    status, _, lines = capsight("pose", frames, "--sequence", "--boxes", "whole", "--out", tmp_path)
    assert status == 1
    assert "1.png.overlay.jpg is an output" in lines[-1]
