"""Moments and scores in plain PyTorch, on stored votes."""

from typing import Self

import torch
from torch import Tensor

from capsight.capsules.coordinates import make_vote_offsets
from capsight.capsules.votes import Gaussians, Moments, compute_center


class StoredVotes:
    """Votes stored as one tensor [N, I, J, 4, 4], on any device and in any dtype."""

    def __init__(self, votes: Tensor) -> None:
        self.votes = votes.flatten(-2)

    @classmethod
    def from_poses(cls, poses: Tensor, weights: Tensor, coordinates: Tensor | None) -> Self:
        """Multiply poses [N, T, 4, 4] or [N, T, P, 4, 4] by weights [T, J, 4, 4]."""
        if poses.dim() == 4:
            return cls(torch.einsum("nirk,ijkc->nijrc", poses, weights))
        votes = torch.einsum("ntprk,tjkc->ntpjrc", poses, weights)
        if coordinates is not None:
            votes = votes + make_vote_offsets(coordinates).unsqueeze(1)
        return cls(votes.flatten(1, 2))

    def compute_moments(self, responsibilities: Tensor) -> Moments:
        weight = responsibilities.expand(self.votes.shape[:3]).unsqueeze(-1)
        mass = weight.sum(1)
        center = compute_center((weight.detach() * self.votes.detach()).sum(1), mass)
        residual = self.votes - center.unsqueeze(1)
        weighted = weight * residual
        return Moments(mass, center, weighted.sum(1), (weighted * residual).sum(1))

    def compute_scores(self, parents: Gaussians) -> Tensor:
        residual = self.votes - parents.mean.unsqueeze(1)
        return parents.log_peak.mT - (residual.square() * parents.curvature.unsqueeze(1)).sum(-1)
