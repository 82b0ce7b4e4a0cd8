import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsight.structures.poses import Person, PoseFrame
from capsight.tracking.smoothing import PoseSmoother


def smooth_positions(positions, fps):
    smoother, smoothed = PoseSmoother(), []
    for index, x in enumerate(positions):
        joints = np.linspace((x, 0), (x + 40, 200), 5)
        person = Person(1, 0.9, (x, 0, x + 40, 200), joints, np.ones(5), None)
        frame = smoother.update(PoseFrame(index, index / fps, (person,)))
        smoothed.append(frame.people[0].joints_2d[0, 0])
    return np.array(smoothed)


def test_smoothing_reduces_jitter():
    noise = np.random.default_rng(0).normal(0, 1, 200)
    assert smooth_positions(noise, 30)[10:].std() < 0.6 * noise.std()


@given(st.floats(20, 1000))
def test_lag_is_small_and_independent_of_frame_rate(speed):
    lags = [speed - smooth_positions(np.linspace(0, speed, fps + 1), fps)[-1] for fps in (30, 120)]
    assert 0 <= lags[0] < 2.5
    assert lags[0] == pytest.approx(lags[1], rel=0.15)


def test_filter_state_expires_between_distant_frames():
    assert smooth_positions([0, 5, 0], fps=1).tolist() == [0, 5, 0]
