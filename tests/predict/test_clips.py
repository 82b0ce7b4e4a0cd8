import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from capsight.media.frame import Frame
from capsight.predict.action.clips import sample_by_time, split_into_clips


def create_frames(times):
    return [
        Frame.from_image(Image.new("RGB", (1, 1)), index, time, 0)
        for index, time in enumerate(times)
    ]


@pytest.mark.parametrize("start_time", [0, 7.3])
@pytest.mark.parametrize("fps", [10, 30, 60, 240])
def test_sampling_is_independent_of_frame_rate_and_start_time(fps, start_time):
    samples = sample_by_time(create_frames(start_time + np.arange(fps + 1) / fps), 0.2, 8)
    offsets = [frame.time - start_time for frame in samples]
    assert offsets == pytest.approx([0, 0.2, 0.4, 0.6, 0.8, 1])


def test_long_frame_is_repeated_at_most_max_repeats_times():
    samples = sample_by_time(create_frames([0, 3600]), 0.1, max_repeats=3)
    assert [frame.index for frame in samples] == [0, 0, 0, 1]


@given(st.integers(0, 30), st.integers(1, 8))
def test_clips_are_full_ordered_and_cover_every_sample(count, length):
    clips = list(split_into_clips(range(count), length))
    assert len(clips) == -(-count // length)
    assert all(len(clip) == length and clip == sorted(clip) for clip in clips)
    assert {sample for clip in clips for sample in clip} == set(range(count))
