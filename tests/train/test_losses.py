import math

import pytest
import torch

from capsight.train import losses

NAN = math.nan


def test_spread_loss_is_equation_2():
    activations = torch.tensor([[0.9, 0.8, 0.1], [0.0, 0.0, 1.0]])
    assert losses.spread_loss(activations, torch.tensor([0, 2]), 0.5) == pytest.approx(0.4**2 / 2)
    assert [losses.compute_spread_margin(progress) for progress in (0, 0.5, 1)] == pytest.approx(
        [0.2, 0.55, 0.9]
    )


def test_joints_without_labels_give_no_loss_and_no_gradient():
    predicted = torch.zeros(1, 2, 2, requires_grad=True)
    targets = torch.tensor([[[3.0, 4.0], [NAN, NAN]]])
    assert losses.joint_loss(predicted, targets, squared=False).item() == pytest.approx(5)
    losses.joint_loss(predicted, targets).backward()
    assert predicted.grad.tolist() == [[[-6, -8], [0, 0]]]


def test_heatmap_losses_are_zero_on_their_targets_only():
    joints = torch.tensor([[[10.5 / 16, 2.5 / 8], [NAN, NAN]]])
    target = losses.render_gaussian_heatmaps(joints, torch.empty(1, 2, 8, 16), 0.1)
    assert target[0, 0, 2, 10] == 1
    log_probabilities = (target / target.sum((2, 3), keepdim=True)).clamp_min(1e-30).log()
    for loss, maps in (
        (losses.heatmap_squared_loss, target),
        (losses.heatmap_divergence_loss, log_probabilities),
    ):
        assert loss(maps, joints, 0.1) == pytest.approx(0, abs=1e-6)
        assert loss(maps.flip(3), joints, 0.1) > 0.01


def test_inverse_graphics_loss_measures_orthogonality():
    orthogonal = torch.linalg.qr(torch.randn(2, 3, 4, 4)).Q
    assert losses.inverse_graphics_loss(orthogonal) == pytest.approx(0, abs=1e-8)
    assert losses.inverse_graphics_loss(2 * orthogonal) == pytest.approx(3 * math.sqrt(24) / 3000)


def test_balance_is_stationary_at_log_loss_and_ignores_absent_terms():
    balance = torch.tensor([math.log(0.1), math.log(5), 1], requires_grad=True)
    total = losses.self_balancing_loss(torch.tensor([0.1, 5, 0]), balance)
    total.backward()
    assert total.item() == pytest.approx(math.log(0.5) + 2)
    assert balance.grad.abs().max() < 1e-6
