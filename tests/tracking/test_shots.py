import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from capsight.media.frame import Frame
from capsight.tracking.frame_difference import FramePair, Thumbnail
from capsight.tracking.shots import limit_end_time, split_into_shots


def render_pan(seed, frame_count=20, speed=1):
    """Return frames [T, 96, 128, 3] of a random texture that moves `speed` pixels per frame."""
    rng = np.random.default_rng(seed)
    cells = (rng.uniform(30, 200, (8, 50, 1)) + rng.uniform(-30, 30, (8, 50, 3))).astype(np.uint8)
    texture = np.asarray(Image.fromarray(cells).resize((600, 96), Image.Resampling.BICUBIC), float)
    return np.array([texture[:, i * speed : i * speed + 128] for i in range(frame_count)])


def create_frames(video, times):
    for index, (pixels, time) in enumerate(zip(video, times, strict=True)):
        image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        yield Frame.from_image(image, index, time, min(np.diff(times), default=0.04))


def find_boundaries(video, times=None, live=False):
    frames = create_frames(video, np.arange(len(video)) / 25 if times is None else times)
    shots = [[frame.index for frame in shot] for shot in split_into_shots(frames, live)]
    assert list(itertools.chain(*shots)) == list(range(len(video)))
    return [shot[0] for shot in shots[1:]]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("fps", [5, 25, 60, 240])
def test_hard_cuts_are_located_exactly_at_any_frame_rate(fps, live):
    video = np.concatenate([render_pan(0, 75), render_pan(1, 78), render_pan(2, 40)])
    assert find_boundaries(video, np.arange(len(video)) / fps, live) == [75, 153]


def test_cut_is_detected_inside_a_wide_letterbox():
    video = np.concatenate([render_pan(0), render_pan(1)])
    assert find_boundaries(np.pad(video, ((0, 0), (0, 0), (140, 140), (0, 0)))) == [20]


def test_black_frame_between_shots_does_not_hide_the_cut():
    video = np.concatenate([render_pan(0), np.zeros((1, 96, 128, 3)), render_pan(1)])
    assert find_boundaries(video) == [20]


@pytest.mark.parametrize("length", [6, 15, 30])
def test_dissolve_is_a_boundary(length):
    weights = np.pad(np.linspace(0, 1, length), 20, "edge")[:, None, None, None]
    first, second = (render_pan(seed, len(weights), speed=0) for seed in (0, 1))
    boundaries = find_boundaries(first + weights * (second - first))
    assert boundaries
    assert all(20 < index <= 20 + length + 6 for index in boundaries)


@pytest.mark.parametrize("live", [False, True])
def test_pan_lighting_change_and_entering_object_are_not_cuts(live):
    flash, dimmed, entering = render_pan(0), render_pan(0), render_pan(0)
    flash[12:14] = 1.5 * flash[12:14] + 30
    dimmed[12:] *= 0.3
    entering[12:, 10:90, 40:80] = 255, 0, 0
    for video in render_pan(0, speed=12), flash, dimmed, entering, np.zeros((20, 9, 9, 3)):
        assert find_boundaries(video, live=live) == []


def test_lookahead_rejects_a_saturated_flash():
    video = render_pan(0)
    video[12:14] = 255
    assert find_boundaries(video) == []


@pytest.mark.parametrize(
    ("intervals", "expected"),
    [
        ([0.04] * 3 + [8 * 3600] + [0.04] * 3, [4]),
        ([3, 0.04, 0.04], [1]),
        ([0.04] * 5 + [10, 10, 0.04], [6, 7]),
        ([0.04, 0.04, 1.5, 0.04], []),  # dropped frames
        ([5] * 6, []),  # time-lapse
        ([5] * 4 + [30, 5], [5]),
        ([3600] * 2, [1, 2]),
    ],
)
def test_time_gap_is_a_boundary_between_identical_frames(intervals, expected):
    times = np.cumsum([0, *intervals])
    assert find_boundaries(render_pan(0, len(times), speed=0), times) == expected


@pytest.mark.parametrize(
    ("times", "end_time", "expected"),
    [([0, 0.1], 0.25, 0.25), ([0, 0.1], 28_800, 0.2), ([0, 5], 10, 10), ([0], 28_800, 0.04)],
)
def test_end_time_excludes_a_gap(times, end_time, expected):
    assert limit_end_time(times, end_time) == expected


def test_live_mode_reads_no_frame_ahead():
    frames = list(create_frames(np.concatenate([render_pan(0), render_pan(1)]), range(40)))
    remaining = iter(frames)
    for frame in itertools.chain.from_iterable(split_into_shots(remaining, live=True)):
        assert remaining.__length_hint__() == len(frames) - frame.index - 1


def test_empty_video_has_no_shots():
    assert list(split_into_shots([])) == []


@given(arrays(np.uint8, (2, 6, 8, 3), elements=st.integers(0, 255)))
def test_frame_differences_are_finite_and_bounded(cells):
    before, after = map(Thumbnail, cells.repeat(4, 1).repeat(4, 2))
    pair = FramePair(before, after)
    assert 0 <= pair.difference <= pair.difference_bound + 1e-3
    assert abs(pair.correlation) <= 1 + 1e-5
    assert FramePair(before, before).difference == 0
