"""EM and variational-Bayes routing. Each is a short function from moments to Gaussians."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from capsight.capsules.backends.fused import FitOptions, FusedVotes
from capsight.capsules.backends.reference import StoredVotes
from capsight.capsules.constants import EPSILON, MIN_VARIANCE, POSE_SIZE
from capsight.capsules.votes import Gaussians, Moments, Votes
from capsight.capsules.windows import Windows


class Routed(NamedTuple):
    """The parents after routing, before any normalization and the sigmoid."""

    pose: Tensor  # [..., J, 4, 4]
    logit: Tensor  # [..., J]


def get_routing_dtype(tensor: Tensor) -> torch.dtype:
    """Half precision cannot represent the variances, so routing runs in float32 at least."""
    return torch.promote_types(tensor.dtype, torch.float32)


def _prepare_inputs(votes: Tensor | Votes, activations: Tensor) -> tuple[Votes, Tensor]:
    if isinstance(votes, Tensor):
        dtype = get_routing_dtype(votes)
        votes, activations = StoredVotes(votes.to(dtype)), activations.to(dtype)
    return votes, activations.unsqueeze(-1)


class Routing(nn.Module):
    """Alternates a subclass's M-step and E-step; `iterations` counts the M-steps."""

    windows_compete = False
    min_log_evidence = -1e38  # no lower bound, but finite in float32

    def __init__(self, parents: int, iterations: int) -> None:
        super().__init__()
        if iterations < 1:
            raise ValueError(f"expected iterations of at least 1, got {iterations}")
        self.parents = parents
        self.iterations = iterations

    def forward(
        self, votes: Tensor | Votes, activations: Tensor, windows: Windows | None = None
    ) -> Routed:
        """Route votes [N, I, J, 4, 4] of children with activations [N, I] to parents [N, J].

        `windows` identifies the children that several routing problems have in common.
        """
        votes, activations = _prepare_inputs(votes, activations)
        with torch.autocast(activations.device.type, enabled=False):
            parents, logit = self._run_iterations(votes, activations, windows, self.iterations)
        return Routed(parents.mean.unflatten(-1, (4, 4)), logit.squeeze(-1))

    def compute_coefficients(
        self, votes: Tensor | Votes, activations: Tensor, windows: Windows | None = None
    ) -> Tensor:
        """The coefficients [N, I, J] of the last M-step, not yet multiplied by the activations."""
        votes, activations = _prepare_inputs(votes, activations)
        ones = torch.ones_like(activations)
        if self.iterations == 1:
            return ones.expand(-1, -1, self.parents) / self.parents
        with torch.autocast(activations.device.type, enabled=False):
            parents, _ = self._run_iterations(votes, activations, windows, self.iterations - 1)
            return self._run_e_step(votes, parents, ones, windows)

    def extra_repr(self) -> str:
        return f"{self.parents}, iterations={self.iterations}"

    def _run_iterations(
        self, votes: Votes, activations: Tensor, windows: Windows | None, iteration_count: int
    ) -> tuple[Gaussians, Tensor]:
        biases = self.stack_biases().to(activations.dtype)
        parents, logit = self._run_m_step(votes, activations / self.parents, biases, 0)
        for step in range(1, iteration_count):
            responsibilities = self._run_e_step(votes, parents, activations, windows)
            parents, logit = self._run_m_step(votes, responsibilities, biases, step)
        return parents, logit

    def _run_e_step(
        self, votes: Votes, parents: Gaussians, activations: Tensor, windows: Windows | None
    ) -> Tensor:
        scores, windows = votes.compute_scores(parents), windows if self.windows_compete else None
        if isinstance(votes, FusedVotes):
            return votes.assign_children(scores, activations, windows, self.min_log_evidence)
        return self.assign_children(scores, activations, windows)

    def _run_m_step(
        self, votes: Votes, responsibilities: Tensor, biases: Tensor, step: int
    ) -> tuple[Gaussians, Tensor]:
        moments, options = votes.compute_moments(responsibilities), self.get_fit_options(step)
        if isinstance(votes, FusedVotes):
            return votes.fit_parents(moments, biases, options)
        return self.fit_parents(moments, biases, options)

    def stack_biases(self) -> Tensor:
        """Each parent's learned bias of the cost and of the logit, [2, J]."""
        raise NotImplementedError

    def get_fit_options(self, step: int) -> FitOptions:
        """The scalar parameters of M-step number `step`."""
        raise NotImplementedError

    def fit_parents(
        self, moments: Moments, biases: Tensor, options: FitOptions
    ) -> tuple[Gaussians, Tensor]:
        """The M-step: each parent's Gaussian and its activation logit [N, J, 1]."""
        raise NotImplementedError

    def assign_children(
        self, scores: Tensor, activations: Tensor, windows: Windows | None
    ) -> Tensor:
        """The E-step: divide each child's activation [N, I, 1] among parents by scores."""
        raise NotImplementedError


class EMRouting(Routing):
    """EM routing (Hinton et al. 2018) as VideoCapsuleNet computes it.

    Costs are standardized over the parents, and windows do not compete for a child.
    `variance_floor` is added to every variance. The paper has none, so where many votes are
    similar its assignments saturate and its gradients are mostly noise.
    """

    def __init__(self, parents: int, iterations: int = 3, variance_floor: float = 0.0) -> None:
        super().__init__(parents, iterations)
        self.variance_floor = variance_floor
        self.beta_v = nn.Parameter(0.1 * torch.randn(parents, 4, 4))
        self.beta_a = nn.Parameter(0.1 * torch.randn(parents))

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, variance_floor={self.variance_floor}"

    def stack_biases(self) -> Tensor:
        return torch.stack([self.beta_v.sum((1, 2)), self.beta_a])

    def get_fit_options(self, step: int) -> FitOptions:
        # The authors' first step adds one more epsilon to the mass and to each variance.
        return FitOptions("em", 0.5 + 0.1 * step, EPSILON * (step == 0), float(self.variance_floor))

    def fit_parents(
        self, moments: Moments, biases: Tensor, options: FitOptions
    ) -> tuple[Gaussians, Tensor]:
        _, inverse_temperature, extra_epsilon, floor = options
        cost_bias, logit_bias = biases.unsqueeze(-1).unbind()
        min_variance = max(extra_epsilon, MIN_VARIANCE)
        mass = moments.mass + extra_epsilon
        # Factors and constants are applied to [N, J, 1] where possible: it is 16 times smaller.
        inverse_mass = 1 / (mass + EPSILON)
        mean = moments.compute_weighted_sum() * inverse_mass
        variance = moments.compute_scatter(mean) * inverse_mass
        deviation = (variance + (floor + min_variance)).sqrt()
        cost = mass * (cost_bias + (deviation + EPSILON).log().sum(-1, keepdim=True))
        advantage = cost.mean(1, keepdim=True) - cost
        cost_std = (advantage.square().mean(1, keepdim=True) + min_variance).sqrt()
        logit = inverse_temperature * (logit_bias + advantage / (cost_std + EPSILON))
        log_variances = (variance + (floor + EPSILON / math.tau)).log()
        log_volume = (log_variances.sum(-1, keepdim=True) + POSE_SIZE * math.log(math.tau)) / 2
        # Not `sigmoid`, whose last bit depends on the index in the batch.
        log_peak = torch.log(1 / (1 + torch.exp(-logit)) + EPSILON) - log_volume
        curvature = (variance + (floor + EPSILON / 2)).reciprocal() * 0.5
        return Gaussians(mean, curvature, log_peak), logit

    def assign_children(
        self, scores: Tensor, activations: Tensor, windows: Windows | None
    ) -> Tensor:
        return scores.softmax(-1) * activations


class VBRouting(Routing):
    """Variational-Bayes routing (Ribeiro et al. 2020) with diagonal covariances.

    The priors are alpha = kappa = 1, mean 0, an identity scale and 17 degrees of freedom.
    Overlapping windows compete for a child, and a child that fits no parent is down-weighted.
    """

    windows_compete = True
    min_log_evidence = math.log(1e-11)

    def __init__(self, parents: int, iterations: int = 3) -> None:
        super().__init__(parents, iterations)
        self.beta_u = nn.Parameter(torch.zeros(parents))
        self.beta_a = nn.Parameter(torch.zeros(parents))

    def stack_biases(self) -> Tensor:
        return torch.stack([self.beta_u, self.beta_a])

    def get_fit_options(self, step: int) -> FitOptions:
        return FitOptions("vb")

    def fit_parents(
        self, moments: Moments, biases: Tensor, options: FitOptions
    ) -> tuple[Gaussians, Tensor]:
        cost_bias, logit_bias = biases.unsqueeze(-1).unbind()
        kappa = 1 + moments.mass  # equal to alpha
        degrees_of_freedom = kappa + POSE_SIZE
        mean = moments.compute_weighted_sum() / kappa
        # The standard update, rearranged so that nothing is divided by a mass that may be zero.
        inverse_scale = 1 + moments.compute_scatter(mean) + mean.square()
        psi = kappa.digamma()
        log_mixing = psi - kappa.sum(1, keepdim=True).digamma()
        # Half the sum of digamma((degrees_of_freedom - d) / 2) + ln 2 over the 16 entries d.
        # Digamma is slow; its duplication formula and recurrence reduce all 16 to the one at kappa.
        term = torch.arange(POSE_SIZE - 1, device=mean.device)
        digammas = 8 * psi + ((POSE_SIZE - term) // 2 / (kappa + term)).sum(-1, keepdim=True)
        log_height = digammas - (2 * math.pi * inverse_scale).log().sum(-1, keepdim=True) / 2
        entropy = POSE_SIZE / 2 - log_height
        logit = logit_bias - cost_bias - log_mixing.exp() * entropy
        log_peak = log_mixing + log_height - POSE_SIZE / 2 / kappa
        return Gaussians(mean, degrees_of_freedom / (2 * inverse_scale), log_peak), logit

    def assign_children(
        self, scores: Tensor, activations: Tensor, windows: Windows | None
    ) -> Tensor:
        max_score = scores.detach().amax(-1, keepdim=True)
        if windows is not None:
            max_score = windows.reduce_overlaps(max_score, "amax")
        max_score = max_score.clamp_min(self.min_log_evidence)
        density = (scores - max_score).exp()
        evidence = density.sum(-1, keepdim=True)
        if windows is not None:
            evidence = windows.reduce_overlaps(evidence, "sum")
        return density * (
            activations / evidence.clamp_min((self.min_log_evidence - max_score).exp())
        )
