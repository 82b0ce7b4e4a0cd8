import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from capsight.data.samples import PoseSample
from capsight.models.videocapsulenet.actor_boxes import ActorMaps, compute_box_weights
from capsight.structures.boxes import box_iou
from capsight.train.action.actor_losses import detection_losses, partial_mask_loss
from capsight.train.box_overlap import compute_iou_and_giou
from capsight.train.cache import load_cached_person
from capsight.train.pose.lifting import project_to_random_views

CORNERS = st.tuples(st.floats(0, 0.6), st.floats(0, 0.6))
BOXES = st.builds(
    lambda xy, size: [*xy, xy[0] + 0.05 + size[0] / 2, xy[1] + 0.05 + size[1] / 2], CORNERS, CORNERS
)


@given(BOXES, BOXES)
def test_giou_is_symmetric_and_at_most_the_iou(a, b):
    first, second = torch.tensor(a), torch.tensor(b)
    iou, giou = map(float, compute_iou_and_giou(first, second))
    assert iou == pytest.approx(box_iou(np.array(a), np.array(b)), abs=1e-5)
    assert giou == pytest.approx(compute_iou_and_giou(second, first)[1].item(), abs=1e-6)
    assert -1 < giou <= iou + 1e-5
    assert compute_iou_and_giou(first, first)[1].item() == pytest.approx(1, abs=1e-4)


def test_unconstrained_maps_converge_to_each_actors_center_and_box():
    target_boxes = torch.full((1, 3, 2, 4), torch.nan)
    target_boxes[0, 0, 0], target_boxes[0, 1, 0] = torch.tensor(
        [[0.1, 0.2, 0.3, 0.8], [0.6, 0.1, 0.9, 0.4]]
    )
    centers = torch.zeros(1, 2, 10, 20, requires_grad=True)
    predicted_boxes = torch.tensor([0.3, 0.3, 0.7, 0.7]).repeat(1, 2, 10, 20, 1).requires_grad_()
    optimizer = torch.optim.Adam(
        [{"params": [centers], "lr": 0.2}, {"params": [predicted_boxes], "lr": 0.005}]
    )
    for _ in range(200):
        optimizer.zero_grad()
        sum(
            detection_losses(ActorMaps(centers, predicted_boxes), target_boxes, torch.ones(1, 2))
        ).backward()
        optimizer.step()
    for actor, cell in enumerate([(5, 4), (2, 15)]):
        assert centers[0, 0][cell].sigmoid() > 0.85
        assert compute_iou_and_giou(predicted_boxes[0, 0][cell], target_boxes[0, actor, 0])[1] > 0.9
    assert centers[0, 1].sigmoid().max() < 0.1


def test_unlabeled_frames_have_no_gradient_and_unlabeled_pixels_keep_their_sign():
    logits = torch.tensor([2.0, -2.0]).repeat(1, 2, 1, 1).requires_grad_()
    partial_mask_loss(logits, torch.full((1, 2, 1, 2), 0.5), torch.tensor([[1, 0]])).backward()
    assert (logits.grad[0, 0] * logits[0, 0] < 0).all()
    assert not logits.grad[0, 1].any()


def test_all_negative_logits_in_a_box_are_thresholded_at_their_mean():
    logits = torch.tensor([[[[-1.0, -5.0]]]], requires_grad=True)
    partial_mask_loss(logits, torch.full((1, 1, 1, 2), 0.5), torch.ones(1, 1)).backward()
    assert logits.grad.flatten().sign().tolist() == [-1, 1]


def test_box_weights_select_the_actors_cells_and_frames():
    boxes = torch.tensor([[[0.5, 0, 1, 0.5]] * 2 + [[torch.nan] * 4] * 2])
    (weights,) = compute_box_weights(boxes, (2, 4, 8))
    assert (weights[0, :2, 4:] > 0.99).all()
    assert weights[0, 3].max() < 0.05
    assert weights[1].max() < 0.05


def test_random_views_are_proper_rotations():
    pose = torch.randn(1, 17, 3) * 0.2
    joints_2d, joints_3d = project_to_random_views(pose, 32)
    torch.testing.assert_close(
        torch.cdist(joints_3d, joints_3d),
        torch.cdist(pose, pose).expand(32, -1, -1),
        atol=1e-3,
        rtol=0,
    )
    torch.testing.assert_close(joints_3d[:, :3].det(), pose[:, :3].det().expand(32))
    assert (
        min(np.corrcoef(f[:, 0], s[:, 0])[0, 1] for f, s in zip(joints_2d, joints_3d, strict=True))
        > 0.9
    )


@given(st.integers(0, 700), st.integers(0, 500), st.integers(30, 300))
def test_cached_person_keeps_joints_aligned_with_pixels(tmp_path_factory, x, y, side):
    image, joint = Image.new("RGB", (1000, 800)), np.array([[x + side / 2, y + side / 3]])
    image.paste("white", tuple(np.rint([*joint[0] - side / 8, *joint[0] + side / 8]).astype(int)))
    sample = PoseSample(image, joint, box=(x, y, x + side, y + side))
    cached = load_cached_person(tmp_path_factory.mktemp("cache") / "person", lambda: sample, 64)
    center = np.argwhere(np.asarray(cached.image)[..., 0] > 128).mean(0)[::-1] + 0.5
    assert center == pytest.approx(cached.joints_2d[0], abs=1)
    assert cached.box[2] - cached.box[0] == pytest.approx(min(side, 64), abs=1)
