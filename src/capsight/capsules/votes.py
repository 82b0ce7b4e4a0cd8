"""The two operations through which routing accesses votes: moments and scores."""

from typing import NamedTuple, Protocol

from torch import Tensor


class Moments(NamedTuple):
    """Weighted sums over each parent's votes V, taken about a constant near their mean.

    Sums about zero would lose the variance to cancellation in float32. `first` is near zero but
    must be computed, in a second pass: where EM assigns one child to a parent, it cancels the
    center's rounding error, which would otherwise dominate the gradient.
    """

    mass: Tensor  # [N, J, 1]: sum of r
    center: Tensor  # [N, J, 16]; has no gradient, since no result depends on it
    first: Tensor  # [N, J, 16]: sum of r (V - center)
    second: Tensor  # [N, J, 16]: sum of r (V - center)^2

    def compute_weighted_sum(self) -> Tensor:
        """Sum of r V, [N, J, 16]."""
        return self.first + self.mass * self.center

    def compute_scatter(self, point: Tensor) -> Tensor:
        """Sum of r (V - point)^2, [N, J, 16]."""
        shift = point - self.center
        return (self.second + shift * (self.mass * shift).sub(self.first, alpha=2)).relu()


class Gaussians(NamedTuple):
    """Each parent's log density of a vote V: log_peak - sum(curvature (V - mean)^2)."""

    mean: Tensor  # [N, J, 16]
    curvature: Tensor  # [N, J, 16]: 1 / (2 variance)
    log_peak: Tensor  # [N, J, 1]


class Votes(Protocol):
    """The votes of I children for J parents in N routing problems, stored or not."""

    def compute_moments(self, responsibilities: Tensor) -> Moments:
        """Sum the votes with weights [N, I, J], or [N, I, 1] for all parents, for the M-step."""

    def compute_scores(self, parents: Gaussians) -> Tensor:
        """Log density [N, I, J] of each vote under its parent, for the E-step."""


def compute_center(weighted_sum: Tensor, mass: Tensor) -> Tensor:
    """The weighted mean, detached; zero for a parent whose mass is zero."""
    return weighted_sum.detach() / mass.detach().clamp_min(1e-30)
