import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from capsight.structures.detections import Detections
from capsight.structures.skeleton import Skeleton
from capsight.tracking.appearance import (
    blend_appearances,
    compute_appearance_distance,
    compute_appearances,
)
from capsight.tracking.association import BoxAffinity, match_detections
from capsight.tracking.track import Track
from capsight.tracking.tracker import Tracker

INTERVAL = 0.125


def create_detections(lefts):
    boxes = np.reshape([(left, 0, left + 40, 100) for left in lefts], (-1, 4)).astype(float)
    return Detections(boxes, np.ones(len(boxes)))


def assign_ids(tracker, lefts_by_frame):
    return [
        tracker.update(create_detections(lefts), index * INTERVAL).track_ids.tolist()
        for index, lefts in enumerate(lefts_by_frame)
    ]


def test_ids_start_from_the_left_and_follow_boxes_in_any_row_order():
    ids = assign_ids(Tracker(BoxAffinity()), [[300, 0], [5, 295], [290, 600, 10]])
    assert ids == [[2, 1], [1, 2], [2, 3, 1]]


@pytest.mark.parametrize(("missed_count", "expected_id"), [(4, 1), (5, 2)])
def test_id_survives_exactly_the_configured_absence(missed_count, expected_id):
    tracker = Tracker(BoxAffinity(), max_missed_seconds=0.5)
    assert assign_ids(tracker, [[0], *[[]] * missed_count, [0]])[-1] == [expected_id]


def test_interval_between_updates_is_not_a_missed_detection():
    tracker = Tracker(BoxAffinity(), max_missed_seconds=0.5)
    tracker.update(create_detections([0]), 0)
    assert tracker.update(create_detections([0]), 1.5).track_ids.tolist() == [1]


def test_extrapolation_keeps_ids_through_a_crossing():
    lefts_by_frame = [[10 * index, 150 - 10 * index] for index in range(16)]
    tracker = Tracker(BoxAffinity(max_extrapolation_seconds=0.5))
    assert assign_ids(tracker, lefts_by_frame) == [[1, 2]] * 16


def test_reset_deletes_lost_tracks_and_never_reuses_an_id():
    tracker = Tracker(BoxAffinity(), max_missed_seconds=10)
    assign_ids(tracker, [[0, 200], [0]])
    tracker.reset()
    assert tracker.update(create_detections([0, 200]), 1).track_ids.tolist() == [3, 4]


def test_low_score_detection_continues_a_track_and_starts_none():
    tracker = Tracker(BoxAffinity(), min_new_track_score=0.5)
    tracker.update(create_detections([0]), 0)
    detections = dataclasses.replace(create_detections([0, 300]), scores=np.full(2, 0.2))
    assert tracker.update(detections, 1).track_ids.tolist() == [1, 0]


def test_appearance_ignores_hidden_limbs_and_background():
    crops = np.zeros((3, 40, 40, 3), np.uint8)
    crops[:, :20], crops[:, 20:] = (200, 30, 30), (30, 30, 200)
    crops[1, 20:], crops[1, :, :10], crops[2, :20] = 255, 90, (30, 200, 30)
    joints = np.tile([[0.5, 0.1], [0.5, 0.4], [0.5, 0.6], [0.5, 0.9]], (3, 1, 1))
    scores = np.array([[1, 1, 1, 1], [1, 1, 0, 0], [1, 1, 1, 1]])
    skeleton = Skeleton(tuple("abcd"), ((0, 1), (2, 3)), ())
    original, occluded, other = compute_appearances(crops, joints, scores, skeleton)
    assert compute_appearance_distance(original, original) == 0
    assert compute_appearance_distance(original, occluded) < 0.3
    assert compute_appearance_distance(original, other) > 3
    assert compute_appearance_distance(original, blend_appearances(original, occluded, 0.5)) < 0.15


def test_affinity_is_replaceable():
    def compare_keypoints(detections, tracks, time):
        return 1 - np.abs(detections.keypoints[:, 0, :1] - [t.keypoints[0, 0] for t in tracks])

    tracker, detections = Tracker(compare_keypoints), create_detections([0, 300])
    keypoints = np.array([[[0.0, 0]], [[9, 0]]])
    tracker.update(dataclasses.replace(detections, keypoints=keypoints), 0)
    tracked = tracker.update(dataclasses.replace(detections, keypoints=keypoints[::-1]), 1)
    assert tracked.track_ids.tolist() == [2, 1]


@given(arrays(int, array_shapes(min_dims=2, max_dims=2, max_side=4), elements=st.integers(-3, 3)))
def test_assignment_maximizes_total_positive_affinity(gains):
    row_count, column_count = gains.shape
    tracks = [Track(column, np.zeros(4), 1, 0) for column in range(column_count)]
    matches = match_detections(create_detections(range(row_count)), tracks, 0, lambda *_: gains)
    padded = np.pad(gains.clip(0), ((0, 4 - row_count), (0, 4 - column_count)))
    expected = max(padded[range(4), order].sum() for order in itertools.permutations(range(4)))
    matched_gains = [gains[row, track.id] for row, track in matches.items()]
    assert sum(matched_gains) == expected
    assert all(gain > 0 for gain in matched_gains)
    assert len(set(matches.values())) == len(matches)


@given(st.lists(st.lists(st.integers(0, 300), max_size=4), max_size=10))
def test_ids_are_positive_and_unique_in_each_frame(lefts_by_frame):
    tracker = Tracker(BoxAffinity(), max_missed_seconds=0.5)
    for ids in assign_ids(tracker, lefts_by_frame):
        assert len(set(ids) - {0}) == len(ids)
