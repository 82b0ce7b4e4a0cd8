"""Autograd functions around the kernels of the Numba and Triton backends."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsight.capsules.backends import operators
from capsight.capsules.coordinates import make_vote_offsets
from capsight.capsules.votes import Gaussians, Moments
from capsight.capsules.windows import Windows


class FitOptions(NamedTuple):
    """The scalar parameters of one M-step. Variational Bayes uses only `algorithm`."""

    algorithm: str
    inverse_temperature: float = 1.0
    extra_epsilon: float = 0.0
    variance_floor: float = 0.0


class FusedVotes:
    """Float32 votes that each kernel recomputes in registers. Arguments as in `create_votes`."""

    def __init__(
        self, backend: str, poses: Tensor, weights: Tensor, coordinates: Tensor | None
    ) -> None:
        # The kernels check neither bounds nor types.
        if (
            poses.shape[1] != weights.shape[0]
            or (*poses.shape[-2:], *weights.shape[2:]) != (4,) * 4
        ):
            raise ValueError(
                "expected poses [N, T, ..., 4, 4] and weights [T, J, 4, 4], "
                f"got {[*poses.shape]} and {[*weights.shape]}"
            )
        if poses.dtype != torch.float32 or poses.device != weights.device:
            raise ValueError(
                f"the {backend} backend expected float32 poses on {weights.device}, "
                f"got {poses.dtype} on {poses.device}"
            )
        if backend == "numba" and not poses.is_cpu:
            raise ValueError(f"the numba backend expected poses on the CPU, got {poses.device}")
        self.backend = backend
        self.poses = poses.flatten(1, -3).contiguous()
        self.weights = weights.contiguous()
        self.offsets = None if coordinates is None else make_vote_offsets(coordinates).contiguous()

    def compute_moments(self, responsibilities: Tensor) -> Moments:
        factors = self.poses, self.weights, self.offsets
        return Moments(*_MomentsFunction.apply(self.backend, *factors, responsibilities))

    def compute_scores(self, parents: Gaussians) -> Tensor:
        return _ScoresFunction.apply(self.backend, self.poses, self.weights, self.offsets, *parents)

    def fit_parents(
        self, moments: Moments, biases: Tensor, options: FitOptions
    ) -> tuple[Gaussians, Tensor]:
        """The M-step in one kernel. `biases` [2, J] are those of the cost and of the logit."""
        *parents, logit = _FitFunction.apply(self.backend, options, *moments, biases)
        return Gaussians(*parents), logit

    def assign_children(
        self, scores: Tensor, activations: Tensor, windows: Windows | None, min_log_evidence: float
    ) -> Tensor:
        """The E-step in one kernel. Overlapping `windows` compete for a child."""
        occurrences = None if windows is None else windows.make_occurrence_table()
        window_count = 1 if windows is None else windows.indices.shape[0]
        return _AssignFunction.apply(
            self.backend, scores, activations, occurrences, min_log_evidence, window_count
        )


class _MomentsFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        backend: str,
        poses: Tensor,
        weights: Tensor,
        offsets: Tensor | None,
        responsibilities: Tensor,
    ) -> tuple[Tensor, ...]:
        inputs = poses, weights, offsets, responsibilities
        mass, center, first, second = operators.compute_moments(backend, *inputs)
        ctx.backend = backend
        ctx.save_for_backward(*inputs, center)
        ctx.mark_non_differentiable(center)
        return mass, center, first, second

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, grad_mass: Tensor, _: Tensor, grad_first: Tensor, grad_second: Tensor
    ) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        grad_poses, grad_weights, grad_responsibilities = operators.backpropagate_moments(
            ctx.backend, *saved, grad_mass, grad_first, grad_second
        )
        grad_responsibilities = grad_responsibilities.sum_to_size(saved[3].shape)
        return None, grad_poses, grad_weights, None, grad_responsibilities


class _ScoresFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        backend: str,
        poses: Tensor,
        weights: Tensor,
        offsets: Tensor | None,
        mean: Tensor,
        curvature: Tensor,
        log_peak: Tensor,
    ) -> Tensor:
        inputs = poses, weights, offsets, mean, curvature, log_peak
        ctx.backend = backend
        ctx.save_for_backward(*inputs)
        return operators.compute_scores(backend, *inputs)[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_scores: Tensor) -> tuple[Tensor | None, ...]:
        grad_poses, grad_weights, *grad_parents = operators.backpropagate_scores(
            ctx.backend, *ctx.saved_tensors, grad_scores
        )
        return None, grad_poses, grad_weights, None, *grad_parents


class _FitFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        backend: str,
        options: FitOptions,
        mass: Tensor,
        center: Tensor,
        first: Tensor,
        second: Tensor,
        biases: Tensor,
    ) -> tuple[Tensor, ...]:
        inputs = mass, center, first, second, biases
        ctx.backend, ctx.options = backend, options
        ctx.save_for_backward(*inputs)
        return tuple(operators.fit_parents(backend, *inputs, *options))

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any,
        grad_mean: Tensor,
        grad_curvature: Tensor,
        grad_log_peak: Tensor,
        grad_logit: Tensor,
    ) -> tuple[Tensor | None, ...]:
        gradients = grad_mean, grad_curvature, grad_log_peak, grad_logit
        grad_mass, grad_first, grad_second, grad_biases = operators.backpropagate_fit(
            ctx.backend, *gradients, *ctx.saved_tensors, *ctx.options
        )
        return None, None, grad_mass, None, grad_first, grad_second, grad_biases


class _AssignFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        backend: str,
        scores: Tensor,
        activations: Tensor,
        occurrences: Tensor | None,
        min_log_evidence: float,
        window_count: int,
    ) -> Tensor:
        inputs, scalars = (scores, activations, occurrences), (min_log_evidence, window_count)
        ctx.backend, ctx.scalars = backend, scalars
        ctx.save_for_backward(*inputs)
        return operators.assign_children(backend, *inputs, *scalars)[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_responsibilities: Tensor) -> tuple[Tensor | None, ...]:
        gradients = operators.backpropagate_assignment(
            ctx.backend, grad_responsibilities, *ctx.saved_tensors, *ctx.scalars
        )
        return None, *gradients, None, None, None
