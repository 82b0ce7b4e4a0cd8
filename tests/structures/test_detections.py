import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from capsight.errors import CapsightError
from capsight.structures.boxes import box_iou, square_box_iou
from capsight.structures.detections import Detections, box_nms


def test_indexing_selects_the_rows_of_every_array():
    detections = Detections(np.eye(3, 4), np.array([0.1, 0.2, 0.3]), track_ids=np.array([7, 8, 9]))
    selected = detections[detections.scores > 0.15]
    assert selected.track_ids.tolist() == [8, 9]
    assert np.array_equal(selected.boxes, np.eye(3, 4)[1:])
    assert selected.keypoints is None
    assert len(detections[[]]) == 0


def test_invalid_shapes_raise_with_expected_and_actual():
    with pytest.raises(CapsightError, match=r"boxes has shape \(3, 5\), expected \(N, 4\)"):
        Detections(np.zeros((3, 5)), np.zeros(3))
    with pytest.raises(CapsightError, match=r"scores has shape \(2,\), expected 3 rows"):
        Detections(np.zeros((3, 4)), np.zeros(2))


@given(arrays(int, (8, 4), elements=st.integers(1, 6)), st.permutations(range(8)), st.floats(0, 1))
def test_nms_retains_a_box_unless_a_better_retained_box_overlaps_it(sides, ranks, max_iou):
    boxes = np.hstack([sides[:, :2], sides[:, :2] + sides[:, 2:]]).astype(float)
    detections = Detections(boxes, np.array(ranks) / 8)
    retained = box_nms(detections, max_iou)
    assert retained.scores.tolist() == sorted(retained.scores, reverse=True)
    for box, score in zip(boxes, detections.scores, strict=True):
        is_suppressed = (box_iou(box, retained.boxes[retained.scores > score]) > max_iou).any()
        assert (score not in retained.scores) == is_suppressed
    assert np.array_equal(box_nms(detections, max_iou, max_count=2).boxes, retained.boxes[:2])


def test_square_box_iou_ignores_the_shorter_side():
    assert square_box_iou(np.array([4, 0, 6, 10]), np.array([0, 3, 10, 7])) == 1
    assert square_box_iou(np.array([4, 0, 6, 10]), np.array([9, 0, 11, 10])) == pytest.approx(1 / 3)
