import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsight.metrics.boxes import compute_filled_overlap
from capsight.metrics.hit_rate import compute_frame_hit_rate, compute_video_hit_rate
from capsight.metrics.masks import compute_mask_overlap, video_iou
from capsight.structures.boxes import box_iou
from capsight.structures.tubes import Mask, Tube, TubeFrame

BOX = st.tuples(*[st.integers(0, 8)] * 4).map(lambda n: (n[0], n[1], n[0] + n[2], n[1] + n[3]))


def rasterize_boxes(boxes):
    pixels = np.zeros((16, 20), bool)
    for x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2] = True
    return pixels


@given(BOX, BOX)
def test_box_iou_counts_pixels(first, second):
    first_mask, second_mask = rasterize_boxes([first]), rasterize_boxes([second])
    expected = (first_mask & second_mask).sum() / max((first_mask | second_mask).sum(), 1)
    assert box_iou(np.array(first), np.array(second)) == pytest.approx(expected)


@given(st.lists(BOX, max_size=4), st.lists(BOX, max_size=4))
def test_box_and_mask_overlap_match_rasterized_unions(first, second):
    first_mask, second_mask = rasterize_boxes(first), rasterize_boxes(second)
    expected = (first_mask & second_mask).sum(), (first_mask | second_mask).sum()
    assert (
        compute_filled_overlap(np.reshape(first, (-1, 4)), np.reshape(second, (-1, 4))) == expected
    )
    masks = ([Mask.encode(rasterize_boxes([box])) for box in boxes] for boxes in (first, second))
    assert compute_mask_overlap(*masks) == expected


def test_video_iou_counts_frames_without_detection():
    target = np.array([[True, True, False, False]])
    mask = Mask.encode(np.array([[False, True, True, False]]))
    tube = Tube("wave", 1, 0, 1, (TubeFrame(0, 0, mask.get_box(), mask),))
    assert video_iou([tube], [(0, target), (1, target)]) == pytest.approx(1 / 5)
    assert video_iou([], [(0, target)]) == 0


def test_frame_hit_rate_pools_frames_and_video_hit_rate_sums_areas():
    videos = [np.array([[90, 100], [0, 10], [0, 10]]), np.array([[5, 10]])]
    thresholds = np.array([0.5, 0.75, 0.8])
    assert compute_frame_hit_rate(videos, thresholds).tolist() == [0.5, 0.25, 0.25]
    assert compute_video_hit_rate(videos, thresholds).tolist() == [1, 0.5, 0]
