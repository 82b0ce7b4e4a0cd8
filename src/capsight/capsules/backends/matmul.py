"""Moments and scores as matrix products, for children that share a weight across positions."""

from typing import Any

import torch
from torch import Tensor

from capsight.capsules.coordinates import append_coordinates
from capsight.capsules.votes import Gaussians, Moments, compute_center


class MatmulVotes:
    """The votes M W of poses [N, T, P, 4, 4] and weights [T, J, 4, 4], never computed.

    A vote is linear in M and its square is linear in the products of pairs from a row of M.
    So with the features (1, M, pair products), both operations are one matrix product over the
    positions, and the weights multiply only its small result.
    """

    def __init__(self, poses: Tensor, weights: Tensor, coordinates: Tensor | None) -> None:
        if coordinates is not None:
            poses, weights = append_coordinates(poses, weights, coordinates)
        poses = poses.contiguous()
        width = poses.shape[-1]
        # Centering avoids cancellation where the poses at all positions are similar.
        origin = poses.detach().mean(2, keepdim=True)
        centered = poses - origin
        left, right = torch.triu_indices(width, width, device=poses.device)
        identity = torch.eye(width, dtype=poses.dtype, device=poses.device)
        pairs = _multiply_matrices(centered, identity[:, left]) * _multiply_matrices(
            centered, identity[:, right]
        )
        parts = [torch.ones_like(centered[..., 0, :1]), centered.flatten(-2), pairs.flatten(-2)]
        self.feature_sizes = [part.shape[-1] for part in parts]
        self.features = torch.cat(parts, -1)
        self.weights = weights
        multiplicity = 1 + (left != right).unsqueeze(-1)
        self.pair_weights = weights[:, :, left] * weights[:, :, right] * multiplicity
        origins = origin.flatten(-2).expand(-1, -1, weights.shape[1], -1)
        self.origin_votes = _apply_weights(origins, weights)

    def compute_moments(self, responsibilities: Tensor) -> Moments:
        by_type = responsibilities.unflatten(1, self.features.shape[1:3])
        sums = _multiply_matrices(by_type.mT, self.features).expand(
            *self.origin_votes.shape[:3], -1
        )
        masses, pose_sums, pair_sums = sums.split(self.feature_sizes, -1)
        linear = _apply_weights(pose_sums, self.weights)
        square = _apply_weights(pair_sums, self.pair_weights)
        mass = masses.sum(1)
        center = compute_center((linear + masses * self.origin_votes).sum(1), mass)
        shift = self.origin_votes - center.unsqueeze(1)
        first = linear + masses * shift
        return Moments(mass, center, first.sum(1), (square + shift * (linear + first)).sum(1))

    def compute_scores(self, parents: Gaussians) -> Tensor:
        shift = self.origin_votes - parents.mean.unsqueeze(1)
        quadratic = -parents.curvature.unsqueeze(1).expand_as(shift)
        slope = quadratic * shift
        coefficients = [
            parents.log_peak.unsqueeze(1) + (slope * shift).sum(-1, keepdim=True),
            _apply_weights(slope, 2 * self.weights.mT),
            _apply_weights(quadratic, self.pair_weights.mT),
        ]
        return _multiply_matrices(self.features, torch.cat(coefficients, -1).mT).flatten(1, 2)


def _apply_weights(matrices: Tensor, weights: Tensor) -> Tensor:
    """Flattened four-row matrices [N, T, J, 4 K] times weights [T, J, K, C]: [N, T, J, 4 C]."""
    rows = matrices.movedim(0, 2).reshape(*weights.shape[:2], -1, weights.shape[2])
    result = _multiply_matrices(rows.contiguous(), weights.contiguous())
    return result.view(*weights.shape[:2], matrices.size(0), -1).movedim(2, 0)


def _multiply_matrices(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, with full-precision gradients even if `backward` runs under autocast."""
    is_transformed = torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
    if torch.is_grad_enabled() and not is_transformed:
        return _MatmulFunction.apply(left, right)
    return left @ right


class _MatmulFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return left @ right

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (left, right), (needs_left, needs_right) = ctx.saved_tensors, ctx.needs_input_grad
        gradient = gradient.contiguous()  # otherwise a batched product copies each matrix
        with torch.autocast(gradient.device.type, enabled=False):
            return (
                (gradient @ right.mT).sum_to_size(left.shape) if needs_left else None,
                (left.mT @ gradient).sum_to_size(right.shape) if needs_right else None,
            )
