import threading
from fractions import Fraction

import av
import numpy as np
import pytest

from capsight import CapsightError, Selection
from capsight.media import video
from capsight.media.frame import Frame
from capsight.media.selected_frames import prefetch_frames, read_selected_frames
from capsight.media.sources import read_frames
from tests.fixtures import MEDIA
from tests.media.builders import concatenate_files, make_gray_frames

FRAME_COUNT = 120
VARIABLE_TICKS = np.random.default_rng(0).integers(1, 5, FRAME_COUNT).cumsum().tolist()
X264 = "keyint=10:bframes=3:b-adapt=0:scenecut=0"


def write_video(path, parameters=X264, ticks=range(FRAME_COUNT), codec="libx264", **muxer_options):
    pattern = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    options = {"x264-params": parameters} if codec == "libx264" else {"g": "10", "bf": "2"}
    with av.open(path, "w", options=muxer_options) as container:
        stream = container.add_stream(codec, 25, options)
        stream.codec_context.width = stream.codec_context.height = 32
        for index, tick in enumerate(ticks):
            frame = av.VideoFrame.from_ndarray(np.roll(pattern, index, 1))
            frame.pts, frame.time_base = tick, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def describe_frames(frames):
    return [
        (frame.index, pytest.approx(frame.time, abs=2e-6), frame.image.tobytes())
        for frame in frames
    ]


def check_every_start(path, fps=None):
    expected = [(f.index, f.time, f.image.tobytes()) for f in read_frames(path, fps)]
    for index in range(1, len(expected), 13):
        start = expected[index][1] - 1e-3
        assert describe_frames(read_frames(path, fps, start=start)) == expected[index:], index
    return expected


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("a.mkv", {}),
        ("a.ts", {}),
        ("a.mp4", {"ticks": VARIABLE_TICKS}),
        ("a.mkv", {"ticks": VARIABLE_TICKS}),
        ("a.mp4", {"parameters": f"{X264}:open-gop=1"}),
        ("a.ts", {"codec": "mpeg2video"}),
        ("a.mp4", {"ticks": range(-14, FRAME_COUNT - 14)}),  # an edit list hides the first frames
        ("a.mp4", {"movflags": "frag_keyframe+empty_moov"}),
    ],
)
def test_seek_decodes_little_and_equals_full_decoding(tmp_path, monkeypatch, name, options):
    path = write_video(tmp_path / name, **options)
    expected = check_every_start(path)
    check_every_start(path, fps=100)
    decoded = []
    monkeypatch.setattr(video, "resolve_color_matrix", lambda frame, _: decoded.append(frame))
    assert next(read_frames(path, start=expected[-5][1] - 1e-3)).index == len(expected) - 5
    assert len(decoded) <= 12


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("a.avi", X264), ("a.h264", X264), ("a.mp4", "keyint=10:intra-refresh=1:bframes=0")],
)
def test_start_is_exact_where_seeking_is_impossible(tmp_path, name, parameters):
    check_every_start(write_video(tmp_path / name, parameters))


def test_start_after_a_timestamp_reset(tmp_path):
    part = write_video(tmp_path / "part.ts", ticks=range(50))
    assert len(check_every_start(concatenate_files(tmp_path / "a.ts", part, part))) == 100


@pytest.mark.filterwarnings("ignore::capsight.errors.DamagedVideoWarning")
def test_start_in_a_file_that_begins_between_keyframes(tmp_path):
    content = write_video(tmp_path / "whole.ts").read_bytes()
    (tmp_path / "a.ts").write_bytes(content[188 * 20 :])
    check_every_start(tmp_path / "a.ts")


@pytest.mark.parametrize("source", [MEDIA / "clean.mp4", make_gray_frames(20)])
def test_time_range_and_stride_keep_source_indices(source):
    selection = Selection(start=0.2, end=0.56, stride=3)
    frames = list(read_selected_frames(source, 25, selection))
    assert [(frame.index, frame.time) for frame in frames] == [(5, 0.2), (8, 0.32), (11, 0.44)]
    assert frames[0].duration == pytest.approx(0.12)


@pytest.mark.parametrize("selection", [Selection(start=99), Selection(start=0.01, end=0.02)])
def test_empty_time_range_raises(selection):
    with pytest.raises(CapsightError, match=r"after the last frame|no frame has a time"):
        list(read_selected_frames(MEDIA / "clean.mp4", None, selection))


def test_prefetch_is_bounded_and_stops_with_its_consumer():
    indices, threads = [], set()

    def generate_frames():
        for frame in read_frames(make_gray_frames(1) * 1000):
            indices.append(frame.index)
            threads.add(threading.current_thread())
            yield frame

    frames = prefetch_frames(generate_frames())
    assert [next(frames).index for _ in range(3)] == [0, 1, 2]
    frames.close()
    assert len(indices) <= 3 + 13
    assert [thread for thread in threads if thread.is_alive()] == [threading.current_thread()]


def test_prefetch_raises_an_error_after_the_frames_before_it():
    def generate_frames():
        yield from read_frames(make_gray_frames(2))
        raise CapsightError("damaged")

    frames = prefetch_frames(generate_frames())
    assert all(isinstance(next(frames), Frame) for _ in range(2))
    with pytest.raises(CapsightError, match="damaged"):
        next(frames)
