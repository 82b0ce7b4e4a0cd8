import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsight.metrics.detection import (
    BoxTube,
    compute_class_ap,
    match_boxes,
    match_tubes,
    tube_iou,
    tube_nms,
)
from capsight.metrics.ranking import compute_average_precision, match_detections

IOU_50 = np.array([0.5])
SEEDS = st.integers(0, 10**6)


def create_tube(frames, x=0.0, score=1.0, frame_scores=1.0):
    return BoxTube(
        np.array(frames), np.tile([x, 0, x + 12, 10], (len(frames), 1)), score, frame_scores
    )


@given(st.lists(st.booleans(), max_size=30), st.integers(1, 5), SEEDS)
def test_average_precision_is_the_area_under_the_raw_curve(ranked, missed_count, seed):
    hits, target_count = np.cumsum(ranked), sum(ranked) + missed_count
    area = np.trapezoid([1, *hits / np.arange(1, len(hits) + 1)], [0, *hits / target_count])
    permutation = np.random.default_rng(seed).permutation(len(ranked))
    true_positives = np.array(ranked, bool)[permutation, None]
    assert compute_average_precision(-permutation, true_positives, target_count) == pytest.approx(
        [area]
    )


@given(SEEDS, st.integers(0, 6), st.integers(0, 4))
def test_thresholds_are_matched_independently_and_targets_at_most_once(
    seed, detection_count, target_count
):
    rng, thresholds = np.random.default_rng(seed), np.array([0.2, 0.5, 0.8])
    scores, ious = rng.random(detection_count), rng.random((detection_count, target_count))
    true_positives = match_detections(scores, ious, thresholds)
    assert (true_positives.sum(0) <= target_count).all()
    for column, threshold in zip(true_positives.T, thresholds, strict=True):
        np.testing.assert_array_equal(column, match_detections(scores, ious, threshold[None])[:, 0])


def test_detection_matches_the_unmatched_target_with_highest_iou():
    ious = np.array([[0.9, 0.6], [0.8, 0.7], [1.0, 1.0]])
    true_positives = match_detections(np.array([0.5, 0.9, 0.1]), ious, np.array([0.5, 0.75]))
    assert true_positives.T.tolist() == [[True, True, False], [False, True, True]]


def test_iou_at_threshold_matches_despite_rounding_error():
    assert match_detections(np.ones(1), np.array([[0.7 - 0.2]]), IOU_50).all()


def test_tube_iou_is_spatial_times_temporal():
    assert tube_iou(create_tube(range(6)), create_tube(range(3, 9), x=4)) == pytest.approx(
        1 / 2 * 3 / 9
    )
    assert tube_iou(create_tube([0, 1, 8, 9]), create_tube(range(10))) == pytest.approx(0.4)
    assert tube_iou(create_tube([0, 1]), create_tube([2, 3])) == 0


def test_nms_suppresses_only_with_kept_tubes():
    tubes = [
        create_tube([0], x=8, score=0.3),
        create_tube([0], x=4, score=0.6),
        create_tube([0], score=0.9),
    ]
    assert [kept.score for kept in tube_nms(tubes)] == [0.9, 0.3]


def test_duplicate_tube_is_suppressed_for_video_ap_but_not_for_frame_ap():
    videos = [
        ([create_tube([0], score=0.9), create_tube([0], score=0.8)], [create_tube([0])]),
        ([create_tube([0], score=0.7)], [create_tube([0])]),
    ]
    assert compute_class_ap(videos, match_tubes, IOU_50) == pytest.approx([1])
    assert compute_class_ap(videos, match_boxes, IOU_50) == pytest.approx(
        [1 / 2 + (1 / 2 + 2 / 3) / 4]
    )


@pytest.mark.parametrize(("frame_scores", "expected"), [([1, 0.5], 1), ([0.5, 1], 0.25)])
def test_false_positive_box_is_ranked_by_its_frame_score(frame_scores, expected):
    video = (
        [create_tube([0, 1], score=0.8, frame_scores=np.array(frame_scores))],
        [create_tube([0])],
    )
    assert compute_class_ap([video], match_boxes, IOU_50) == pytest.approx([expected])


@pytest.mark.parametrize("matcher", [match_boxes, match_tubes])
def test_ap_without_detections_is_zero(matcher):
    assert compute_class_ap([([], [create_tube([0, 1])]), ([], [])], matcher, IOU_50) == [0]
