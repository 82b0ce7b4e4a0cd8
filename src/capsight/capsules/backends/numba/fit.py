"""The M-steps of `routing` and their gradients.

Each kernel serves both directions: given `grad_masses`, it recomputes the forward pass, reads the
output arrays as gradients, and writes the gradients of the inputs.
"""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from capsight.capsules.constants import EPSILON, MIN_VARIANCE
from capsight.cpu.launch import Arrays, Sizes, count_threads, launch_kernel
from capsight.cpu.simd import (
    compute_sqrt,
    load_vector,
    select_where_positive,
    store_vector,
    sum_lanes,
    sum_logs,
)
from capsight.jit import jit

Vector = Any  # the type of `simd`

_VOTES_PER_PARENT = 32  # fitting a parent takes about as long as processing this many votes
_LOG_TAU = math.log(math.tau)
# Lane t holds t, and the weight of 1 / (kappa + t) in the sum of digammas; see `VBRouting`.
_TERM_OFFSETS = np.arange(16, dtype=np.float32)
_TERM_WEIGHTS = (16 - _TERM_OFFSETS) // 2


def fit_parents(
    mass: Tensor, center: Tensor, first: Tensor, second: Tensor, biases: Tensor, *options: Any
) -> list[Tensor]:
    outputs = [torch.empty_like(x) for x in (center, center, mass, mass)]
    _launch_fit([mass, center, first, second, biases, *outputs, *[None] * 4], *options)
    return outputs


def backpropagate_fit(*arguments: Any) -> list[Tensor]:
    grad_outputs, inputs, options = arguments[:4], arguments[4:9], arguments[9:]
    mass, center, *_, biases = inputs
    gradients = [torch.empty_like(x) for x in (mass, center, center)]
    grad_biases = biases.new_empty(len(mass), *biases.shape)
    _launch_fit([*inputs, *grad_outputs, *gradients, grad_biases], *options)
    return [*gradients, grad_biases.sum(0)]


def _launch_fit(tensors: list[Any], algorithm: str, *scalars: float) -> None:
    sizes = problem_count, parent_count = tuple(tensors[0].shape[:2])
    thread_count = count_threads(problem_count, problem_count * parent_count * _VOTES_PER_PARENT)
    if algorithm == "em":
        launch_kernel(_run_em, _run_em_parallel, thread_count, sizes, tensors, scalars)
    else:
        launch_kernel(_run_vb, _run_vb_parallel, thread_count, sizes, tensors)


@jit()
def _compute_mean_scatter(
    mass: float, inverse_count: float, center: Vector, first: Vector, second: Vector
) -> tuple[Vector, Vector, Vector]:
    """The mean, its offset from the center, and the scatter about it."""
    mean = (first + mass * center) * inverse_count
    shift = mean - center
    scatter = second + shift * (mass * shift - 2 * first)
    return mean, shift, select_where_positive(scatter, scatter)


@jit()
def _backpropagate_mean_scatter(
    mass: float,
    inverse_count: float,
    first: Vector,
    shift: Vector,
    grad_mean: Vector,
    grad_scatter: Vector,
) -> tuple[float, Vector]:
    """The gradients of the mass and of the first moment."""
    grad_sum = (grad_mean + 2 * grad_scatter * (mass * shift - first)) * inverse_count
    return sum_lanes(shift * (grad_scatter * shift - grad_sum)), grad_sum - 2 * shift * grad_scatter


@jit()
def _run_em(
    part: int, part_count: int, sizes: Sizes, arrays: Arrays, scalars: tuple[float, ...]
) -> None:
    problem_count, parent_count = sizes
    masses, centers, firsts, seconds, biases, means, curvatures, log_peaks, logits = arrays[:9]
    grad_masses, grad_firsts, grad_seconds, grad_biases = arrays[9:]
    inverse_temperature, extra_epsilon, floor = scalars
    min_variance = max(extra_epsilon, MIN_VARIANCE)
    unit_costs, advantages = np.empty(parent_count), np.empty(parent_count)
    grad_advantages = np.empty(parent_count)
    for n in range(problem_count * part // part_count, problem_count * (part + 1) // part_count):
        mean_cost = 0.0
        for j in range(parent_count):
            row = n * parent_count + j
            inverse_mass = 1 / (masses[row] + extra_epsilon + EPSILON)
            mean, _, scatter = _compute_mean_scatter(
                masses[row], inverse_mass,
                load_vector(centers, row), load_vector(firsts, row), load_vector(seconds, row),
            )  # fmt: skip
            variance = scatter * inverse_mass
            deviation = compute_sqrt(variance + (floor + min_variance))
            unit_costs[j] = biases[j] + sum_logs(deviation + EPSILON)
            advantages[j] = -(masses[row] + extra_epsilon) * unit_costs[j]
            mean_cost -= advantages[j] / parent_count
            if not grad_masses.size:
                store_vector(means, row, mean)
                store_vector(curvatures, row, 0.5 / (variance + (floor + EPSILON / 2)))
                log_variances = sum_logs(variance + (floor + EPSILON / math.tau))
                log_peaks[row] = -(log_variances + 16 * _LOG_TAU) / 2
        cost_variance = min_variance
        for j in range(parent_count):
            advantages[j] += mean_cost
            cost_variance += advantages[j] * advantages[j] / parent_count
        cost_std = math.sqrt(cost_variance)
        inverse_std = 1 / (cost_std + EPSILON)

        grad_std = grad_advantage_sum = 0.0
        for j in range(parent_count):
            row = n * parent_count + j
            logit = inverse_temperature * (biases[parent_count + j] + advantages[j] * inverse_std)
            activation = 1 / (1 + math.exp(-logit))
            if grad_masses.size:
                slope = activation * (1 - activation) / (activation + EPSILON)
                grad_bias = inverse_temperature * (logits[row] + log_peaks[row] * slope)
                grad_biases[(2 * n + 1) * parent_count + j] = grad_bias
                grad_advantages[j] = grad_bias * inverse_std
                grad_advantage_sum += grad_advantages[j]
                grad_std -= grad_advantages[j] * advantages[j] * inverse_std
            else:
                logits[row] = logit
                log_peaks[row] += math.log(activation + EPSILON)
        if not grad_masses.size:
            continue

        for j in range(parent_count):
            row = n * parent_count + j
            mass, first = masses[row], load_vector(firsts, row)
            inverse_mass = 1 / (mass + extra_epsilon + EPSILON)
            _, shift, scatter = _compute_mean_scatter(
                mass, inverse_mass, load_vector(centers, row), first, load_vector(seconds, row)
            )
            variance = scatter * inverse_mass
            deviation = compute_sqrt(variance + (floor + min_variance))
            curvature = 0.5 / (variance + (floor + EPSILON / 2))
            grad_cost = (grad_advantage_sum - grad_std * advantages[j] / cost_std) / parent_count
            grad_cost -= grad_advantages[j]
            grad_bias = grad_cost * (mass + extra_epsilon)
            grad_scatter = inverse_mass * (
                grad_bias / (2 * deviation * (deviation + EPSILON))
                - log_peaks[row] / (2 * (variance + (floor + EPSILON / math.tau)))
                - 2 * load_vector(curvatures, row) * curvature * curvature
            )
            grad_scatter = select_where_positive(scatter, grad_scatter)
            grad_mass, grad_first = _backpropagate_mean_scatter(
                mass, inverse_mass, first, shift, load_vector(means, row), grad_scatter
            )
            grad_mass += grad_cost * unit_costs[j] - sum_lanes(grad_scatter * variance)
            grad_masses[row], grad_biases[2 * n * parent_count + j] = grad_mass, grad_bias
            store_vector(grad_firsts, row, grad_first)
            store_vector(grad_seconds, row, grad_scatter)


@jit()
def _compute_digamma(x: float) -> float:
    """For x >= 1: the recurrence up to 6, then the asymptotic series."""
    total = 0.0
    while 0 < x < 6:
        total, x = total + 1 / x, x + 1
    square = 1 / (x * x)
    return math.log(x) - 0.5 / x - square * (1 / 12 - square * (1 / 120 - square / 252)) - total


@jit()
def _compute_trigamma(x: float) -> float:
    total = 0.0
    while 0 < x < 6:
        total, x = total + 1 / (x * x), x + 1
    square = 1 / (x * x)
    return total + square / 2 + (1 + square * (1 / 6 - square * (1 / 30 - square / 42))) / x


@jit()
def _run_vb(part: int, part_count: int, sizes: Sizes, arrays: Arrays) -> None:
    problem_count, parent_count = sizes
    masses, centers, firsts, seconds, biases, means, curvatures, log_peaks, logits = arrays[:9]
    grad_masses, grad_firsts, grad_seconds, grad_biases = arrays[9:]
    term_offsets = load_vector(_TERM_OFFSETS.copy(), 0)
    term_weights = load_vector(_TERM_WEIGHTS.copy(), 0)
    for n in range(problem_count * part // part_count, problem_count * (part + 1) // part_count):
        kappa_sum = grad_log_mixing_sum = 0.0
        for j in range(parent_count):
            kappa_sum += 1.0 + masses[n * parent_count + j]
        psi_sum = _compute_digamma(kappa_sum)
        for j in range(parent_count):
            row = n * parent_count + j
            mass, first = masses[row], load_vector(firsts, row)
            kappa = 1.0 + mass
            mean, shift, scatter = _compute_mean_scatter(
                mass, 1 / kappa, load_vector(centers, row), first, load_vector(seconds, row)
            )
            inverse_scale = 1 + scatter + mean * mean
            psi, terms = _compute_digamma(kappa), term_weights / (kappa + term_offsets)
            log_height = 8 * (psi - _LOG_TAU) + sum_lanes(terms) - sum_logs(inverse_scale) / 2
            mixing, entropy = math.exp(psi - psi_sum), 8 - log_height
            curvature = (kappa + 16) / (2 * inverse_scale)
            if not grad_masses.size:
                store_vector(means, row, mean)
                store_vector(curvatures, row, curvature)
                log_peaks[row] = psi - psi_sum + log_height - 8 / kappa
                logits[row] = biases[parent_count + j] - biases[j] - mixing * entropy
                continue

            grad_log_peak, grad_logit = log_peaks[row], logits[row]
            grad_curvature = load_vector(curvatures, row)
            grad_log_mixing = grad_log_peak - grad_logit * mixing * entropy
            grad_log_height = grad_log_peak + grad_logit * mixing
            grad_log_mixing_sum += grad_log_mixing
            grad_scatter = (-grad_log_height / 2 - grad_curvature * curvature) / inverse_scale
            grad_mean = load_vector(means, row) + 2 * mean * grad_scatter
            grad_scatter = select_where_positive(scatter, grad_scatter)
            grad_mass, grad_first = _backpropagate_mean_scatter(
                mass, 1 / kappa, first, shift, grad_mean, grad_scatter
            )
            grad_masses[row] = (
                grad_mass
                + sum_lanes(grad_curvature / (2 * inverse_scale))
                - grad_log_height * sum_lanes(terms / (kappa + term_offsets))
                + 8 * grad_log_peak / (kappa * kappa)
                + _compute_trigamma(kappa) * (grad_log_mixing + 8 * grad_log_height)
            )
            store_vector(grad_firsts, row, grad_first)
            store_vector(grad_seconds, row, grad_scatter)
            grad_biases[2 * n * parent_count + j] = -grad_logit
            grad_biases[(2 * n + 1) * parent_count + j] = grad_logit
        if grad_masses.size:
            grad_kappa_sum = _compute_trigamma(kappa_sum) * grad_log_mixing_sum
            for j in range(parent_count):
                grad_masses[n * parent_count + j] -= grad_kappa_sum


@jit(parallel=True)
def _run_em_parallel(
    part_count: int, sizes: Sizes, arrays: Arrays, scalars: tuple[float, ...]
) -> None:
    for part in numba.prange(part_count):
        _run_em(np.int64(part), part_count, sizes, arrays, scalars)


@jit(parallel=True)
def _run_vb_parallel(part_count: int, sizes: Sizes, arrays: Arrays) -> None:
    for part in numba.prange(part_count):
        _run_vb(np.int64(part), part_count, sizes, arrays)
