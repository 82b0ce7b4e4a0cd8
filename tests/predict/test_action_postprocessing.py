"""Decoding, linking, segmentation and interpolation, on scripted network outputs."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from capsight.media.frame import Frame
from capsight.models.videocapsulenet.network import class_logits
from capsight.predict.action.decoding import decode_activations, decode_centers, decode_mask
from capsight.predict.action.linking import Observation, TrajectoryRecorder, create_actor_tracker
from capsight.predict.action.patch_store import PatchStore
from capsight.predict.action.segmentation import decode_viterbi, segment_trajectories
from capsight.predict.action.tube_frames import Timeline, TubeFrames
from capsight.structures.detections import Detections

INTERVAL = 0.1
STORE = PatchStore()
PATCH = np.full((4, 4), 50, np.int8)


def create_box(left):
    return np.array([left, 0.2, left + 0.2, 0.8])


def create_detections(lefts, score=0.9):
    boxes = np.reshape([create_box(left) for left in lefts], (-1, 4))
    return Detections(
        boxes, np.full(len(lefts), score), mask_patches=np.array([PATCH] * len(lefts))
    )


def create_observation(step, left, score=0.9, label=0):
    log_probabilities = np.log(np.where(np.arange(2) == label, 0.95, 0.05))
    patch = STORE.write(PATCH)
    return Observation(step * INTERVAL, create_box(left), score, patch, log_probabilities)


def create_timeline(frame_count, fps, size=(100, 50)):
    timeline = Timeline()
    for index in range(frame_count):
        timeline.record_frame(Frame.from_image(Image.new("L", size), index, index / fps, 1 / fps))
    return timeline


def record_trajectories(detections_by_step):
    recorder = TrajectoryRecorder(create_actor_tracker(), STORE)
    for step, detections in enumerate(detections_by_step):
        recorder.update(detections, step * INTERVAL)
    return recorder.get_trajectories()


@given(arrays(int, (5, 3), elements=st.integers(-4, 4)), st.integers(0, 5))
def test_viterbi_matches_exhaustive_search(gains, cost):
    def compute_total(path):
        return gains[range(5), path].sum() - cost * np.count_nonzero(np.diff(path))

    expected = max(map(compute_total, itertools.product(range(3), repeat=5)))
    assert compute_total(decode_viterbi(gains, cost)) == expected


def test_two_actors_keep_their_trajectories_across_missed_detections():
    trajectories = record_trajectories(
        create_detections(
            [0.01 * step, 0.7][: 1 if step in (4, 5) else 2][:: 1 if step % 2 else -1]
        )
        for step in range(12)
    )
    assert sorted(map(len, trajectories)) == [10, 12]
    for trajectory in trajectories:
        assert np.ptp([observation.box[0] for observation in trajectory]) < 0.2


@pytest.mark.parametrize(("score", "expected_lengths"), [(0.9, [3, 2]), (0.2, [2])])
def test_finished_trajectory_is_retained_only_with_a_high_score(score, expected_lengths):
    lefts_by_step = [[0.1]] * 3 + [[]] * 8 + [[0.1]] * 2
    trajectories = record_trajectories(create_detections(lefts, score) for lefts in lefts_by_step)
    assert list(map(len, trajectories)) == expected_lengths


def test_trajectory_splits_at_inactivity_and_label_changes_but_not_at_one_outlier():
    runs = [(9, 0.9, 0), (1, 0.2, 1), (10, 0.9, 0), (20, 0.9, 1), (10, 0.12, 1), (10, 0.8, 1)]
    script = [(score, label) for length, score, label in runs for _ in range(length)]
    trajectory = [create_observation(step, 0.1, *values) for step, values in enumerate(script)]
    actual = [
        (observations[0].time, len(observations), class_scores.argmax())
        for observations, _, class_scores in segment_trajectories([trajectory], INTERVAL, 6)
    ]
    assert actual == [(0, 20, 0), (2, 20, 1), (5, 10, 1)]


def test_weak_segment_is_suppressed_only_if_concurrent_with_a_strong_one():
    strong, weak = (
        [create_observation(step, left, score) for step in range(20)]
        for left, score in [(0, 0.9), (0.6, 0.35)]
    )
    segments = segment_trajectories([strong, weak], INTERVAL, 2)
    assert [segment.trajectory for segment in segments] == [strong]
    assert len(segment_trajectories([weak], INTERVAL, 2)) == 1


@pytest.mark.parametrize("fps", [30, 60])
def test_frames_between_observations_are_interpolated_by_time(fps):
    trajectory = [create_observation(2, 0.0), create_observation(4, 0.4)]
    frames = TubeFrames(trajectory, create_timeline(fps, fps), INTERVAL, has_box_head=True)
    assert (frames.start, frames.end) == pytest.approx((0.15, 0.45), abs=1.01 / fps)
    (middle,) = (frame for frame in frames if frame.index == 0.3 * fps)
    assert middle.box == middle.mask.get_box() == (20, 10, 40, 40)


def test_center_peaks_are_merged_only_if_their_boxes_overlap():
    centers, boxes = np.zeros((6, 10), np.float32), np.zeros((6, 10, 4), np.float32)
    mask_logits = np.ones((12, 20), np.float32)
    assert len(decode_centers(centers, boxes, mask_logits)) == 0
    centers[2, 2:7] = 0.9, 0.5, 0.6, 0.3, 0.8
    boxes[:, :5], boxes[:, 5:] = (0.1, 0.1, 0.5, 0.9), (0.45, 0.1, 0.85, 0.9)
    detections = decode_centers(centers, boxes, mask_logits)
    assert detections.scores == pytest.approx([0.9, 0.8])
    assert detections.boxes[1] == pytest.approx((0.45, 0.1, 0.85, 0.9))


@given(st.tuples(st.integers(16, 500), st.integers(16, 500)))
def test_large_region_becomes_a_mask_at_the_frame_size(size):
    logits = np.full((16, 16), -1, np.float32)
    logits[4:16, 8:12], logits[0, 0] = 1, 5
    (trajectory,) = record_trajectories([decode_mask(logits)])
    (frame,) = TubeFrames(trajectory, create_timeline(1, 10, size), INTERVAL, has_box_head=False)
    assert frame.mask.decode().shape == size[::-1]
    assert frame.box == pytest.approx(np.tile(size, 2) * (0.5, 0.25, 0.75, 1), abs=1)


def test_mask_without_positive_logits_has_no_detections():
    assert len(decode_mask(np.full((4, 4), -1, np.float32))) == 0


@given(arrays(np.float32, (2, 5), elements=st.floats(0, 1, width=32)))
def test_class_decoding_matches_the_network(activations):
    expected = class_logits(torch.from_numpy(activations)).log_softmax(-1).numpy()
    np.testing.assert_allclose(decode_activations(activations), expected, atol=1e-4)


def test_patches_round_trip_through_the_disk():
    patches = np.random.default_rng(0).integers(-127, 128, (1000, 40, 40), np.int8)
    handles = [*map(PatchStore().write, patches)]
    assert np.array_equal([handle.read() for handle in handles[::-1]], patches[::-1])
