"""A fake camera, which produces a frame every 10 ms whether or not it is consumed."""

import contextlib
import itertools
import json
import signal
import time

import av
import numpy as np
import pytest

from capsight.media import camera
from capsight.media.sources import read_frames


class FakeCamera(contextlib.nullcontext):
    def __enter__(self):
        return self

    def decode(self, video):
        for count in itertools.count():
            time.sleep(0.01)
            yield av.VideoFrame.from_ndarray(np.full((48, 64, 3), count % 256, np.uint8))


@pytest.fixture
def fake_camera(monkeypatch):
    monkeypatch.setattr(camera, "_open_camera", lambda _: FakeCamera())


@pytest.mark.usefixtures("fake_camera")
def test_slow_consumer_gets_the_newest_frames_with_capture_times():
    records = []
    for frame in itertools.islice(read_frames("camera:0"), 4):
        records.append((frame.index, frame.time, frame.image.getpixel((0, 0))[0]))
        time.sleep(0.15)
    indices, times, counts = np.array(records).T
    assert list(indices) == [0, 1, 2, 3]
    assert np.diff(counts).min() > 1
    assert np.diff(times).min() > 0.02


@pytest.mark.usefixtures("fake_camera")
def test_sigint_ends_the_capture_and_writes_the_result(capsight, tmp_path, monkeypatch):
    def read_until_interrupt(*arguments):
        for frame in camera.read_camera(*arguments):
            if frame.index == 3:
                signal.raise_signal(signal.SIGINT)
            yield frame

    monkeypatch.setattr("capsight.media.sources.read_camera", read_until_interrupt)
    assert capsight("pose", "camera:0", "--boxes", "whole", "--out", tmp_path)[0] == 0
    (result,) = tmp_path.glob("camera-*.json")
    assert len(json.loads(result.read_bytes())["frames"]) == 3


@pytest.mark.usefixtures("fake_camera")
def test_action_overlay_is_drawn_on_a_recording(capsight, tmp_path):
    options = "--model", "motion", "--seconds", "0.3", "--out", tmp_path
    assert capsight("action", "camera:0", *options)[0] == 0
    recording, overlay = (next(tmp_path.glob(f"*.{kind}.mp4")) for kind in ("recording", "overlay"))
    assert len(list(read_frames(recording))) == len(list(read_frames(overlay))) > 0


def test_missing_camera_prints_one_error_line(capsight, tmp_path):
    status, _, (line,) = capsight("pose", "camera:987", "--boxes", "whole", "--out", tmp_path)
    assert (status, "cannot open the camera" in line) == (1, True)
