"""The papers' losses, as pure functions. Shape letters are those of `capsight.models`."""

import torch
from torch import Tensor
from torch.nn import functional

from capsight import capsules
from capsight.models.capsulepose.heads import get_pixel_centers
from capsight.models.videocapsulenet.network import class_logits


def spread_loss(
    activations: Tensor, classes: Tensor, margin: float, sample_weights: Tensor | None = None
) -> Tensor:
    """VideoCapsuleNet's Equation 2 for activations [B, K] and target classes [B]."""
    return weighted_mean(capsules.spread_loss(activations, classes, margin, "none"), sample_weights)


def compute_spread_margin(progress: float, initial: float = 0.2, final: float = 0.9) -> float:
    """The spread loss's margin, as `progress` through training goes from 0 to 1."""
    return initial + (final - initial) * progress


def softmax_loss(
    activations: Tensor, classes: Tensor, sample_weights: Tensor | None = None
) -> Tensor:
    """Cross entropy over the activations' logits. Not part of either paper."""
    logits = class_logits(activations)
    errors = functional.cross_entropy(logits, classes, reduction="none", label_smoothing=0.1)
    return weighted_mean(errors, sample_weights)


def mask_loss(logits: Tensor, masks: Tensor, sample_weights: Tensor | None = None) -> Tensor:
    """VideoCapsuleNet's Equation 4: the mean cross entropy of pixels [B, F, H, W]."""
    errors = functional.binary_cross_entropy_with_logits(logits.float(), masks, reduction="none")
    return weighted_mean(errors.mean((2, 3)), sample_weights)


def reconstruction_loss(decoded: Tensor, clips: Tensor) -> Tensor:
    """VideoCapsuleNet's L_r, for which it gives no formula: the mean squared error of the clips."""
    resized = functional.interpolate(decoded.float(), clips.shape[2:], mode="trilinear")
    return functional.mse_loss(resized, clips)


def joint_loss(predicted: Tensor, targets: Tensor, squared: bool = True) -> Tensor:
    """The mean squared distance, or distance, of joints [B, J, D]. NaN marks a missing label."""
    squared_distances = (predicted - targets.nan_to_num()).square().sum(-1)
    return _mean_over_labeled_joints(
        squared_distances if squared else (squared_distances + 1e-8).sqrt(), targets
    )


def render_gaussian_heatmaps(joints: Tensor, template: Tensor, sigma: float) -> Tensor:
    """Maps of the shape of `template` [B, J, H, W] that peak at 1 on joints [B, J, 2]."""
    x, y = (
        torch.exp(-((centers - joints.nan_to_num()[..., axis, None]) ** 2) / (2 * sigma**2))
        for axis, centers in enumerate(get_pixel_centers(template))
    )
    return y.unsqueeze(-1) * x.unsqueeze(-2)


def heatmap_squared_loss(heatmaps: Tensor, joints: Tensor, sigma: float) -> Tensor:
    """CapsulePose's L_H: the mean squared error against Gaussians on the labelled joints."""
    errors = [
        (maps - render_gaussian_heatmaps(targets, maps, sigma)).square().mean((2, 3))
        # A few samples at a time stay in the cache; a batch's maps take 140 MB.
        for maps, targets in zip(heatmaps.split(2), joints.split(2), strict=True)
    ]
    return _mean_over_labeled_joints(torch.cat(errors), joints)


def heatmap_divergence_loss(log_probabilities: Tensor, joints: Tensor, sigma: float) -> Tensor:
    """L_H for heatmaps that are distributions: their divergence from the same Gaussians."""
    targets = render_gaussian_heatmaps(joints, log_probabilities, sigma).flatten(2)
    targets = functional.normalize(targets, p=1, dim=-1)
    divergence = functional.kl_div(log_probabilities.flatten(2), targets, reduction="none")
    return _mean_over_labeled_joints(divergence.sum(-1), joints)


def depth_loss(maps: Tensor, inverse_depth: Tensor) -> Tensor:
    """The mean squared error of maps [B, 1, H', W'] against [B, H, W], which is NaN if unknown."""
    targets = functional.adaptive_avg_pool2d(
        inverse_depth.unsqueeze(1), (maps.size(2), maps.size(3))
    )
    return weighted_mean((maps - targets.nan_to_num()).square(), targets.isfinite())


def distillation_loss(
    log_probabilities: Tensor, teacher_heatmaps: Tensor, sample_weights: Tensor
) -> Tensor:
    """The divergence from a teacher's heatmaps, with `sample_weights` [B] (Hinton 2015)."""
    divergence = functional.kl_div(
        log_probabilities, teacher_heatmaps, reduction="none", log_target=True
    )
    return weighted_mean(divergence.sum((2, 3)).mean(1), sample_weights)


def visibility_loss(logits: Tensor, visible: Tensor) -> Tensor:
    """The cross entropy of joints [B, J]. NaN marks a missing label."""
    targets = visible.nan_to_num()
    errors = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return weighted_mean(errors, visible.isfinite())


def inverse_graphics_loss(weights: Tensor) -> Tensor:
    """CapsulePose's L_W: how far the class weights [T, J, 4, 4] are from orthogonal."""
    return (weights @ weights.mT - torch.eye(4, device=weights.device)).norm() / 3000


def self_balancing_loss(losses: Tensor, balance: Tensor) -> Tensor:
    """CapsulePose's Equation 7, for each task's loss and its learned s.

    A task with no label in the batch has a loss of zero. It is masked out, or its s would diverge.
    """
    return ((balance + torch.exp(-balance) * losses) * (losses != 0)).sum()


def weighted_mean(values: Tensor, weights: Tensor | None) -> Tensor:
    """Return the mean of `values`, or 0 if all `weights` are 0."""
    if weights is None:
        return values.mean()
    return (values * weights).sum() / weights.sum().clamp_min(1e-6)


def _mean_over_labeled_joints(values: Tensor, joints: Tensor) -> Tensor:
    return weighted_mean(values, joints.isfinite().all(-1))
