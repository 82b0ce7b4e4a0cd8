import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsight.synthetic.motion import MOTIONS, MotionClip

seeds = st.integers(0, 10**6)


def create_clip(seed, motion, **changes):
    return dataclasses.replace(MotionClip.random(np.random.default_rng(seed), motion), **changes)


def compute_turn_angles(path):
    steps = np.diff(path, axis=0) @ (1, 1j)
    return np.angle(steps[1:] / steps[:-1])


@given(seeds)
def test_path_matches_its_motion_class(seed):
    linear, circular, turn, random = (
        create_clip(seed, motion, zoom=1).path() for motion in MOTIONS
    )
    assert np.abs(compute_turn_angles(linear)).max() < 1e-9
    assert np.count_nonzero(np.abs(compute_turn_angles(turn)) > 1e-9) == 1
    assert np.count_nonzero(np.abs(compute_turn_angles(random)) > 1e-9) == 6
    terms = np.column_stack([circular, np.ones(8)])
    center = np.linalg.lstsq(terms, np.square(circular).sum(1))[0][:2] / 2
    radii = np.linalg.norm(circular - center, axis=1)
    assert radii.std() < 0.05 * radii.mean()


@given(seeds, st.sampled_from(MOTIONS))
def test_path_has_the_given_direction_and_speed(seed, motion):
    clip = create_clip(seed, motion, zoom=1)
    steps = np.diff(clip.path(), axis=0) @ (1, 1j)
    assert steps[0] / abs(steps[0]) == pytest.approx(np.exp(1j * clip.direction))
    assert np.abs(steps).mean() == pytest.approx(clip.speed)


@given(seeds, st.sampled_from(MOTIONS))
def test_masks_match_the_shape_and_the_path(seed, motion):
    clip = create_clip(seed, motion, noise=0)
    frames, masks = clip.render()
    assert (frames.shape, masks.shape) == ((8, 112, 112, 3), (8, 112, 112))
    brightness = frames.max(-1) / max(clip.colour)
    assert brightness[masks].min() >= 0.49
    assert brightness[~masks].max() <= 0.5
    for mask, center in zip(masks, clip.path(), strict=True):
        assert np.argwhere(mask).mean(0)[::-1] + 0.5 == pytest.approx(center, abs=1.5)
