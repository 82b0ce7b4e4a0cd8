"""Routing kernels for CUDA devices. `backends.operators` declares their signatures."""

from capsight.capsules.backends.triton.assign import assign_children, backpropagate_assignment
from capsight.capsules.backends.triton.fit import backpropagate_fit, fit_parents
from capsight.capsules.backends.triton.votes import (
    backpropagate_moments,
    backpropagate_scores,
    compute_moments,
    compute_scores,
)

__all__ = [
    "assign_children",
    "backpropagate_assignment",
    "backpropagate_fit",
    "backpropagate_moments",
    "backpropagate_scores",
    "compute_moments",
    "compute_scores",
    "fit_parents",
]
