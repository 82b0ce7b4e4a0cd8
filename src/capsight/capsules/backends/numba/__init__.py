"""Routing kernels for CPUs. `backends.operators` declares their signatures."""

from functools import partial

from capsight.capsules.backends import assignment
from capsight.capsules.backends.numba.assign import launch_assign
from capsight.capsules.backends.numba.fit import backpropagate_fit, fit_parents
from capsight.capsules.backends.numba.votes import (
    backpropagate_moments,
    backpropagate_scores,
    compute_moments,
    compute_scores,
)

assign_children = partial(assignment.assign_children, launch_assign)
backpropagate_assignment = partial(assignment.backpropagate_assignment, launch_assign)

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
