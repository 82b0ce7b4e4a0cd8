"""Repetitions and gait from exact angles and joints, without the lifter."""

import numpy as np
import pytest

from capsight.kinematics.gait import GaitDetector
from capsight.kinematics.repetitions import RepetitionCounter
from capsight.structures.kinematics import ANGLE_NAMES
from tests.kinematics.motion import create_squats, create_walk

FPS = 30


def create_pulses(times, starts, duration=2.0):
    """1 in the middle of each pulse, and 0 between pulses."""
    return sum(np.sin(np.pi * ((times - start) / duration).clip(0, 1)) ** 2 for start in starts)


def count_repetitions(times, gait=(), **signals):
    angles = np.random.default_rng(0).normal(10, 0.3, (len(times), len(ANGLE_NAMES)))
    for column, name in enumerate(ANGLE_NAMES):
        angles[:, column] += signals.get(name, signals.get(name.partition("_")[2], 0))
    counter = RepetitionCounter(person_id=7)
    for start in range(0, len(times), 128):
        counter.update(times[start : start + 128], angles[start : start + 128], gait)
    counter.finish(gait)
    return counter.repetitions


def test_repetitions_have_their_range_and_tempo():
    times = np.arange(14 * FPS) / FPS
    pulses = create_pulses(times, (1, 4, 7, 10))
    repetitions = count_repetitions(times, knee_flexion=90 * pulses, hip_flexion=100 * pulses)
    assert [each.turn for each in repetitions] == pytest.approx([2, 5, 8, 11], abs=0.07)
    first = repetitions[0]
    assert (first.person, first.set, first.angle) == (7, 1, "knee_flexion")
    assert (first.minimum, first.maximum) == pytest.approx((10, 100), abs=1)
    assert first.ranges["left_hip_flexion"] == pytest.approx(100, abs=2)
    assert first.tempo == pytest.approx((0.85, 0.85), abs=0.1)


def test_exercise_that_starts_flexed_is_counted_from_its_rest_pose():
    times = np.arange(16 * FPS) / FPS
    repetitions = count_repetitions(
        times, knee_flexion=85 - 85 * create_pulses(times, (1, 4, 7, 10, 13))
    )
    assert [each.turn for each in repetitions] == pytest.approx([2, 5, 8, 11, 14], abs=0.07)


def test_last_repetition_ends_before_a_smaller_movement_that_follows():
    times = np.arange(14 * FPS) / FPS
    knee = (
        100 * create_pulses(times, (1, 3, 5)) + 15 * (times < 13) + 10 * create_pulses(times, [7])
    )
    assert count_repetitions(times, knee_flexion=knee)[-1].end == pytest.approx(7, abs=0.2)


def test_alternating_sides_are_one_set():
    times = np.arange(14 * FPS) / FPS
    repetitions = count_repetitions(
        times,
        left_elbow_flexion=110 * create_pulses(times, (1, 5, 9)),
        right_elbow_flexion=110 * create_pulses(times, (3, 7, 11)),
    )
    assert [each.angle for each in repetitions] == ["left_elbow_flexion", "right_elbow_flexion"] * 3
    assert {each.set for each in repetitions} == {1}


def test_different_exercises_are_different_sets():
    times = np.arange(20 * FPS) / FPS
    repetitions = count_repetitions(
        times,
        shoulder_elevation=140 * create_pulses(times, (1, 2, 3, 4), 1),
        knee_flexion=90 * create_pulses(times, (8, 11, 14)),
    )
    expected = [(1, "shoulder_elevation")] * 4 + [(2, "knee_flexion")] * 3
    assert [(each.set, each.angle) for each in repetitions] == expected


def test_set_that_is_longer_than_the_buffer_is_counted_exactly():
    times = np.arange(400 * 10) / 10
    repetitions = count_repetitions(times, knee_flexion=90 * create_pulses(times, range(1, 397, 3)))
    assert [each.turn for each in repetitions] == pytest.approx(range(2, 398, 3), abs=0.11)
    assert {each.set for each in repetitions} == {1}


def test_single_movements_hidden_joints_and_steps_are_not_repetitions():
    times = np.arange(12 * FPS) / FPS
    pulses = 60 * create_pulses(times, range(1, 11), 1)
    assert not count_repetitions(times, knee_flexion=90 * create_pulses(times, [3]))
    assert not count_repetitions(times, knee_flexion=pulses * np.nan)
    assert not count_repetitions(times, gait=[(1, 11)], knee_flexion=pulses)


def detect_gait(motion):
    detector = GaitDetector(person_id=3)
    joints = motion.joints - motion.joints[:, :1]
    for start in range(0, len(joints), 50):
        rows = slice(start, start + 50)
        is_visible = np.ones(joints[rows].shape[:2], bool)
        detector.update(motion.times[rows], joints[rows], motion.rotations[rows, 0], is_visible)
    detector.finish()
    return detector.bouts


@pytest.mark.parametrize("cadence", [70, 110, 170])
def test_cadence_of_a_symmetric_walk(cadence):
    (bout,) = detect_gait(create_walk(12, cadence))
    assert bout.cadence == pytest.approx(cadence, abs=0.5)
    assert bout.step_count == pytest.approx(12 * cadence / 60, abs=2)
    assert min(bout.step_time_symmetry, bout.step_length_symmetry) > 0.99


def test_shorter_left_steps_lower_the_symmetry():
    motion = create_walk(8)
    (symmetric,) = detect_gait(motion)
    motion.joints[:, 6, 0] -= 0.1
    (bout,) = detect_gait(motion)
    length = symmetric.step_lengths[0]
    assert bout.step_lengths == pytest.approx((length - 0.1, length + 0.1), abs=0.005)
    assert bout.step_length_symmetry == pytest.approx((length - 0.1) / (length + 0.1), abs=0.01)


def test_squats_have_no_gait():
    assert detect_gait(create_squats(3)) == []


def test_two_short_steps_are_a_change_of_stance():
    motion = create_walk(2)
    assert [bout.step_count for bout in detect_gait(motion)] == [2]
    motion.joints[:, [3, 6], 0] = motion.joints[:, :1, 0] + 0.4 * (
        motion.joints[:, [3, 6], 0] - motion.joints[:, :1, 0]
    )
    assert detect_gait(motion) == []
