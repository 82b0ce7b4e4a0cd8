import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from capsight.models.detector import get_cell_centers
from capsight.train.detector.objective import assign_targets
from capsight.weights.card import DetectorPreprocessing

CENTERS = get_cell_centers(8, 8, torch.device("cpu"))


def test_each_person_gets_ten_cells_inside_their_box():
    true_boxes = torch.tensor([[[0.0, 0, 32, 64], [32, 0, 64, 32], [0, 0, 0, 0]]])
    boxes = torch.cat([CENTERS - 16, CENTERS + 16], -1)[None]
    scores, targets = assign_targets(torch.rand(1, 64), boxes, CENTERS, true_boxes)
    positive = scores[0] > 0
    targets, centers = targets[0, positive], CENTERS[positive]
    assert [(targets == box).all(1).sum() for box in true_boxes[0]] == [10, 10, 0]
    assert ((targets[:, :2] < centers) & (centers < targets[:, 2:])).all()


def test_best_target_score_is_the_best_iou():
    true_boxes = torch.tensor([[[0.0, 0, 64, 64]]])
    boxes = torch.tensor([0.0, 0, 64, 32]).expand(1, 64, 4)
    scores, _ = assign_targets(torch.rand(1, 64), boxes, CENTERS, true_boxes)
    assert scores.max() == pytest.approx(0.5)


def test_image_without_people_has_no_positive_cell():
    boxes = torch.cat([CENTERS - 16, CENTERS + 16], -1)[None]
    scores, _ = assign_targets(torch.rand(1, 64), boxes, CENTERS, torch.zeros(1, 3, 4))
    assert not scores.any()


@given(st.integers(1, 30_000), st.integers(1, 30_000))
def test_detector_input_covers_the_image_at_a_bounded_size(width, height):
    crop = DetectorPreprocessing().get_crop((width, height))
    assert all(side % 32 == 0 for side in crop.size)
    assert crop.size[0] * crop.size[1] < 1.3 * 336**2
    assert crop.extent[0] >= width
    assert crop.extent[1] >= height
    assert crop.extent[0] / crop.extent[1] == pytest.approx(crop.size[0] / crop.size[1], rel=0.035)
