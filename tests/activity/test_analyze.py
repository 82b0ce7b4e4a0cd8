import csv
import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import capsight as package
from capsight.activity.model import load_activity_model
from capsight.kinematics import MAX_DELAY_SECONDS
from capsight.media.sources import read_frames
from capsight.predict.analyze.analyzer import EventCollector
from capsight.predict.analyze.pipeline import AnalysisPipeline
from capsight.structures.poses import PoseFrame
from tests.activity.tracks import FALL, IMAGE_SIZE, SIT, create_frames, create_track
from tests.fixtures import MEDIA

VIDEO = MEDIA / "short_5.mp4"


def create_pipeline(smooth=True):
    return AnalysisPipeline(load_activity_model(), IMAGE_SIZE, None, smooth)


def test_each_person_has_own_segments_and_fitted_poses():
    times, sitting = create_track(SIT)
    falling = np.full_like(sitting, np.nan)
    falling[15:195] = create_track(FALL)[1]
    collector = EventCollector()
    events = create_pipeline(smooth=False).process_frames(
        create_frames(times, {1: sitting, 7: falling})
    )
    frames = list(collector.select_frames(events))

    assert [frame.index for frame in frames] == list(range(len(times)))
    assert all(
        person.kinematics and person.joints_3d.shape == (17, 3)
        for frame in frames
        for person in frame.people
    )
    np.testing.assert_array_equal([frame.people[0].joints_2d for frame in frames], sitting)
    assert [track.person for track in collector.tracks] == [1, 7]
    first, second = ([each for each in collector.segments if each.person == id_] for id_ in (1, 7))
    assert (first[0].start, first[-1].end, first[-1].label) == (0, 7, "sitting")
    assert (second[0].start, second[-1].end, second[-1].label) == (0.5, 6.5, "lying")


def test_long_absence_splits_segments_and_does_not_delay_frames():
    times, joints = create_track([(0, "stand"), (30, "stand")], fps=10)
    joints[30:40] = joints[60:250] = np.nan
    read_times, collector = [], EventCollector()

    def record_times():
        for frame in create_frames(times, {1: joints}):
            read_times.append(frame.time)
            yield frame

    for frame in collector.select_frames(create_pipeline().process_frames(record_times())):
        assert read_times[-1] - frame.time <= MAX_DELAY_SECONDS + 2.2
    spans = [(each.label, each.start, each.end) for each in collector.segments]
    assert spans == [("standing", 0, 6), ("standing", 25, 30)]
    assert len(collector.tracks) == 1


def test_command_writes_result_overlay_timeline_and_tables(capsight, tmp_path):
    status, _, lines = capsight(
        "analyze", VIDEO, "--boxes", "whole", "--format", "csv", "--height", 1.8, "--out", tmp_path
    )
    assert status == 0
    assert "1 person: unknown" in lines[0]
    suffixes = {path.name.removeprefix(VIDEO.name) for path in tmp_path.glob("short*")}
    assert suffixes == {".json", ".csv", ".segments.csv", ".timeline.png", ".overlay.mp4"}
    path = tmp_path / "short_5.mp4.json"
    content, result = json.loads(path.read_text()), package.read_result(path)
    expected = {
        "person": 1,
        "label": "unknown",
        "score": 1.0,
        "start": 0.0,
        "end": result.source.duration,
    }
    assert content["segments"] == [expected]
    assert content["repetitions"] == []
    assert result.tracks[0].height == 1.8
    with (tmp_path / "short_5.mp4.segments.csv").open() as file:
        assert list(csv.DictReader(file)) == [{key: str(value) for key, value in expected.items()}]
    assert len(list(read_frames(tmp_path / "short_5.mp4.overlay.mp4"))) == 5

    assert package.analyze(VIDEO, "whole").segments == result.segments
    result.save(tmp_path / "copy.json")
    assert json.loads((tmp_path / "copy.json").read_text())["segments"] == [expected]


def test_pose_result_does_not_replace_analysis(capsight, tmp_path):
    for command in "analyze", "pose":
        assert (
            capsight(command, VIDEO, "--boxes", "whole", "--no-overlay", "--out", tmp_path)[0] == 0
        )
    assert sorted(
        "segments" in json.loads(path.read_text()) for path in tmp_path.glob("*.json")
    ) == [False, True]


def test_json_lines_have_frames_and_segments(capsight, tmp_path):
    arguments = "--boxes", "whole", "--jsonl", "--no-overlay", "--stride", 2
    status, out, _ = capsight("analyze", VIDEO, *arguments, "--out", tmp_path)
    assert status == 0
    lines = [json.loads(line) for line in out.splitlines()]
    expected = json.loads((tmp_path / "short_5.mp4.json").read_text())["segments"]
    assert [line["segment"] for line in lines if "segment" in line] == expected
    assert len(lines) == 3 + len(expected)


def test_input_without_people_has_empty_segments(tmp_path):
    result = package.analyze([Image.new("RGB", (64, 48))] * 3, lambda frame: {})
    result.save(tmp_path / "empty.json")
    result.save(tmp_path / "empty.timeline.png")
    assert json.loads((tmp_path / "empty.json").read_text())["segments"] == []
    with pytest.raises(package.CapsightError, match="no segments"):
        dataclasses.replace(result, activity_model=None).save(tmp_path / "pose.segments.csv")


def test_stream_yields_frames_segments_and_summaries():
    events = list(package.Analyzer().predict(VIDEO, "whole"))
    assert sum(isinstance(event, PoseFrame) for event in events) == 5
    assert sorted(type(event).__name__ for event in events)[5:] == ["Segment", "TrackSummary"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--height", "180"], "height is 180"),
        (["--activity-model", "absent"], "absent: not a file"),
        (["--model", "action"], "not pose"),
    ],
)
def test_invalid_option_prints_one_error(capsight, tmp_path, arguments, message):
    status, _, lines = capsight("analyze", VIDEO, "--out", tmp_path, *arguments)
    assert (status, len(lines)) == (1, 1)
    assert message in lines[0]


def test_analysis_imports_no_slow_library():
    code = (
        "import sys, capsight.batch.analysis, capsight.activity.model as model;"
        "model.load_activity_model(); sys.exit(bool({'torch', 'scipy.linalg'} & {*sys.modules}))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_camera_overlay_is_drawn_on_recording(capsight, tmp_path, monkeypatch):
    frames = [dataclasses.replace(frame, is_live=True) for frame in read_frames(VIDEO)]
    monkeypatch.setattr("capsight.media.sources.read_camera", lambda *_, **__: iter(frames))
    status, out, _ = capsight(
        "analyze", "camera:0", "--boxes", "whole", "--jsonl", "--out", tmp_path
    )
    assert status == 0
    assert sum("segment" in json.loads(line) for line in out.splitlines()) == 1
    for suffix in ".recording.mp4", ".overlay.mp4":
        assert len(list(read_frames(next(tmp_path.glob(f"*{suffix}"))))) == 5
