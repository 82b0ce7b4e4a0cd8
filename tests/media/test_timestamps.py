import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsight.errors import CapsightError, DamagedVideoWarning
from capsight.media.sources import read_frames
from capsight.media.timestamps import MPEG_WRAP_SECONDS, StreamClock
from capsight.media.video import count_video_frames
from tests.fixtures import CASES, MEDIA
from tests.media.builders import concatenate_files, make_gray_frames, write_video

pytestmark = pytest.mark.filterwarnings("error")


def read_times(source, fps=None):
    return [frame.time for frame in read_frames(source, fps)]


def run_clock(timestamps, wrap_seconds=None):
    clock = StreamClock(wrap_seconds)
    pairs = zip(timestamps, [*timestamps[1:], None], strict=True)
    return [clock.advance_frame(timestamp, following, 1) for timestamp, following in pairs]


@pytest.mark.parametrize(
    ("timestamps", "expected"),
    [
        ([5, 6, 9, 10], [0, 1, 4, 5]),
        ([None, None, 7, 9], [0, 1, 2, 4]),
        ([0, 1, 1, 3, 4], [0, 1, 2, 3, 4]),
        ([100, 101, 0, 103, 105], [0, 1, 2, 3, 5]),
        ([0, 1, 900, 3, 5], [0, 1, 2, 3, 5]),
        ([50, 51, 0, 2, 7], [0, 1, 2, 4, 9]),
    ],
    ids=["gap", "missing", "duplicate", "early-outlier", "late-outlier", "reset"],
)
def test_clock_repairs_timestamps(timestamps, expected):
    assert run_clock(timestamps) == expected


@given(st.lists(st.none() | st.integers(-(10**5), 10**5), min_size=1), st.booleans())
def test_clock_is_strictly_increasing_from_zero(timestamps, wraps):
    times = run_clock(timestamps, MPEG_WRAP_SECONDS if wraps else None)
    assert times[0] == 0
    assert (np.diff(times) > 0).all()


@pytest.mark.parametrize("start_seconds", [0, 30, 1000, 20 * 3600])
@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_mpeg_ts_reset_continues_and_keeps_later_gaps(tmp_path, start_seconds, codec):
    ticks = [25 * start_seconds + index for index in range(10)]
    first = write_video(tmp_path / "a.ts", make_gray_frames(10), ticks, codec)
    second = write_video(tmp_path / "b.ts", make_gray_frames(6), [0, 1, 2, 3, 28, 29], codec)
    times = read_times(concatenate_files(tmp_path / "joined.ts", first, second))
    assert times == pytest.approx(np.array([*range(14), 38, 39]) / 25)


@pytest.mark.parametrize("start_tick", [int(25 * MPEG_WRAP_SECONDS) - 5, 0])
def test_mpeg_ts_keeps_gaps_with_and_without_wraparound(tmp_path, start_tick):
    offsets = np.array([0, 1, 2, 3, 4, 8, 9, 10, 11, 25 * 8 * 3600, 25 * 8 * 3600 + 1])
    path = write_video(tmp_path / "a.ts", make_gray_frames(11), (start_tick + offsets).tolist())
    assert read_times(path) == pytest.approx(offsets / 25)


def test_mpeg_ts_with_lost_packets_warns(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(12, 48, 64, 3), dtype=np.uint8)
    content = write_video(tmp_path / "a.ts", list(images)).read_bytes()
    offset = len(content) // 376 * 188
    (tmp_path / "a.ts").write_bytes(content[:offset] + content[offset + 5 * 188 :])
    with pytest.warns(DamagedVideoWarning):
        read_times(tmp_path / "a.ts")


def test_avi_with_b_frames_has_uniform_times():
    assert read_times(CASES / "h264_bframes.avi") == pytest.approx(np.arange(25) * 0.04)


@pytest.mark.parametrize("suffix", ["avi", "asf", "mkv"])
@pytest.mark.parametrize("codec", ["libx264", "mpeg4", "mpeg2video"])
def test_b_frames_are_in_display_order_with_uniform_times(tmp_path, codec, suffix):
    path = write_video(tmp_path / f"a.{suffix}", make_gray_frames(28)[::2], codec=codec)
    frames = list(read_frames(path))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(14) * 0.04)
    values = [frame.image.getpixel((9, 9))[0] for frame in frames]
    assert np.rint((np.array(values) - 20) / 16).tolist() == list(range(14))


def test_avi_with_b_frames_keeps_dropped_frames_as_a_gap(tmp_path):
    ticks = [*range(7), *range(12, 19)]
    path = write_video(tmp_path / "a.avi", make_gray_frames(14), ticks)
    assert read_times(path) == pytest.approx(np.array(ticks) / 25)


def test_avi_with_a_time_base_finer_than_its_frame_rate(tmp_path):
    path = write_video(tmp_path / "a.avi", make_gray_frames(10), list(range(0, 20, 2)))
    with av.open(path) as container:
        assert container.streams.video[0].codec_context.has_b_frames
    assert read_times(path) == pytest.approx(np.arange(10) * 0.08)


@pytest.mark.parametrize(
    "path", [CASES / "slow_motion.mp4", MEDIA / "vfr.mp4", MEDIA / "animated.gif", MEDIA / "frames"]
)
def test_fps_overrides_timestamps(path):
    frames = list(read_frames(path, 240))
    expected = np.arange(len(frames)) / 240
    assert [frame.time for frame in frames] == pytest.approx(expected, abs=1e-6)
    assert {frame.duration for frame in frames} == {1 / 240}


@pytest.mark.parametrize("fps", [0, -1, float("nan"), float("inf"), "30"])
def test_invalid_fps_raises(fps):
    with pytest.raises(CapsightError, match="expected a finite number above zero"):
        read_frames(MEDIA / "clean.mp4", fps)


def test_frame_count_omits_packets_before_the_first_keyframe():
    assert count_video_frames(CASES / "cvat_mid_gop/a.ts") == 10
