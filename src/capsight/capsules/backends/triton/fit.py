"""The M-steps of `routing` and their gradients, with one program for each routing problem.

One kernel serves both directions: given output gradients, it recomputes the forward pass and
writes the input gradients in place of the outputs.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from capsight.capsules import constants
from capsight.capsules.backends.triton.launch import launch_kernel

_EPSILON = tl.constexpr(constants.EPSILON)
_MIN_VARIANCE = tl.constexpr(constants.MIN_VARIANCE)
_TAU = tl.constexpr(math.tau)
_LOG_TAU = tl.constexpr(math.log(math.tau))


def fit_parents(
    mass: Tensor, center: Tensor, first: Tensor, second: Tensor, biases: Tensor, *options: object
) -> list[Tensor]:
    outputs = [torch.empty_like(x) for x in (center, center, mass, mass)]
    _launch_fit([mass, center, first, second, biases], outputs, [None] * 4, *options)
    return outputs


def backpropagate_fit(*arguments: Tensor) -> list[Tensor]:
    grad_outputs, inputs, options = arguments[:4], arguments[4:9], arguments[9:]
    mass, center, *_, biases = inputs
    gradients = [torch.empty_like(x) for x in (mass, center, center)]
    grad_biases = biases.new_empty(len(mass), *biases.shape)
    _launch_fit(inputs, grad_outputs, [*gradients, grad_biases], *options)
    return [*gradients, grad_biases.sum(0)]


def _launch_fit(inputs, outputs, gradients, algorithm, *scalars):
    problem_count, parent_count, _ = inputs[0].shape
    block = max(16, 1 << (parent_count - 1).bit_length())
    launch_kernel(
        _fit_kernel, (problem_count,), *inputs, *outputs, *gradients, *map(float, scalars),
        parent_count, IS_EM=algorithm == "em", BLOCK=block, num_warps=min(block // 16, 16),
    )  # fmt: skip


@triton.jit
def _compute_digamma(x):
    """For x >= 1: six steps of the recurrence, then the asymptotic series."""
    total = 1 / x + 1 / (x + 1) + 1 / (x + 2) + 1 / (x + 3) + 1 / (x + 4) + 1 / (x + 5)
    inverse = 1 / (x + 6)
    square = inverse * inverse
    series = inverse / 2 + square * (1 / 12 - square * (1 / 120 - square / 252))
    return tl.log(x + 6) - series - total


@triton.jit
def _compute_trigamma(x):
    inverse = 1 / (x + 6)
    square = inverse * inverse
    total = inverse + square * (0.5 + inverse * (1 / 6 - square * (1 / 30 - square / 42)))
    for step in tl.static_range(6):
        total += 1 / ((x + step) * (x + step))
    return total


@triton.jit
def _sum_entries(values):
    return tl.sum(values, 1)[:, None]


@triton.jit
def _sum_parents(values, mask):
    return tl.sum(tl.where(mask, values, 0.0), 0)[None, :]


@triton.jit(do_not_specialize=["parent_count"])
def _fit_kernel(
    masses, centers, firsts, seconds, biases,
    means, curvatures, log_peaks, logits,  # the outputs; in the backward pass, their gradients
    grad_masses, grad_firsts, grad_seconds, grad_biases,
    inverse_temperature, extra_epsilon, variance_floor, parent_count,
    IS_EM: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    problem = tl.program_id(0).to(tl.int64)
    parent, entry = tl.arange(0, BLOCK)[:, None], tl.arange(0, 16)[None, :]
    mask, row = parent < parent_count, problem * parent_count + parent
    index = 16 * row + entry
    mass, center = tl.load(masses + row, mask, 0.0), tl.load(centers + index, mask, 0.0)
    first, second = tl.load(firsts + index, mask, 0.0), tl.load(seconds + index, mask, 0.0)
    cost_bias = tl.load(biases + parent, mask, 0.0)
    logit_bias = tl.load(biases + parent_count + parent, mask, 0.0)

    inverse_count = 1 / (mass + extra_epsilon + _EPSILON) if IS_EM else 1 / (1 + mass)
    mean = (first + mass * center) * inverse_count
    shift = mean - center
    scatter = second + shift * (mass * shift - 2 * first)
    is_clamped = scatter <= 0
    scatter = tl.where(is_clamped, 0.0, scatter)
    if IS_EM:
        min_variance = tl.maximum(extra_epsilon, _MIN_VARIANCE)
        variance = scatter * inverse_count
        deviation = tl.sqrt(variance + (variance_floor + min_variance))
        unit_cost = cost_bias + _sum_entries(tl.log(deviation + _EPSILON))
        cost = (mass + extra_epsilon) * unit_cost
        advantage = _sum_parents(cost, mask) / parent_count - cost
        cost_std = tl.sqrt(_sum_parents(advantage * advantage, mask) / parent_count + min_variance)
        logit = inverse_temperature * (logit_bias + advantage / (cost_std + _EPSILON))
        activation = 1 / (1 + tl.exp(-logit))
        padded_variance = variance + (variance_floor + _EPSILON / _TAU)
        log_volume = (_sum_entries(tl.log(padded_variance)) + 16 * _LOG_TAU) / 2
        log_peak = tl.log(activation + _EPSILON) - log_volume
        curvature = 0.5 / (variance + (variance_floor + _EPSILON / 2))
    else:
        kappa = 1 + mass
        kappa_sum = _sum_parents(kappa, mask)
        inverse_scale = 1 + scatter + mean * mean
        psi = _compute_digamma(kappa)
        log_mixing = psi - _compute_digamma(kappa_sum)
        terms = ((16 - entry) // 2).to(tl.float32) / (kappa + entry)
        log_height = 8 * psi + _sum_entries(terms - tl.log(inverse_scale * _TAU) / 2)
        mixing, entropy = tl.exp(log_mixing), 8 - log_height
        logit = logit_bias - cost_bias - mixing * entropy
        log_peak = log_mixing + log_height - 8 * inverse_count
        curvature = (kappa + 16) / (2 * inverse_scale)

    if grad_masses is None:
        tl.store(means + index, mean, mask)
        tl.store(curvatures + index, curvature, mask)
        tl.store(log_peaks + row, log_peak, mask)
        tl.store(logits + row, logit, mask)
    else:
        grad_mean = tl.load(means + index, mask, 0.0)
        grad_curvature = tl.load(curvatures + index, mask, 0.0)
        grad_log_peak = tl.load(log_peaks + row, mask, 0.0)
        grad_logit = tl.load(logits + row, mask, 0.0)
        if IS_EM:
            grad_logit += grad_log_peak * activation * (1 - activation) / (activation + _EPSILON)
            grad_logit_bias = inverse_temperature * grad_logit
            grad_advantage = grad_logit_bias / (cost_std + _EPSILON)
            grad_std = -_sum_parents(grad_advantage * advantage, mask) / (cost_std + _EPSILON)
            grad_advantage += grad_std * (advantage / (parent_count * cost_std))
            grad_cost = _sum_parents(grad_advantage, mask) / parent_count - grad_advantage
            grad_cost_bias = grad_cost * (mass + extra_epsilon)
            grad_variance = (
                grad_cost_bias / (2 * deviation * (deviation + _EPSILON))
                - grad_log_peak / (2 * padded_variance)
                - 2 * grad_curvature * curvature * curvature
            )
            grad_scatter = grad_variance * inverse_count
            grad_mass = grad_cost * unit_cost - _sum_entries(grad_scatter * variance)
        else:
            grad_logit_bias, grad_cost_bias = grad_logit, -grad_logit
            grad_log_mixing = grad_log_peak - grad_logit * mixing * entropy
            grad_log_height = grad_log_peak + grad_logit * mixing
            grad_scatter = -(grad_log_height / 2 + grad_curvature * curvature) / inverse_scale
            grad_mean += 2 * mean * grad_scatter
            grad_entries = grad_curvature / (2 * inverse_scale)
            grad_entries -= grad_log_height * terms / (kappa + entry)
            grad_mass = (
                _sum_entries(grad_entries)
                + 8 * grad_log_peak * inverse_count * inverse_count
                + _compute_trigamma(kappa) * (grad_log_mixing + 8 * grad_log_height)
                - _compute_trigamma(kappa_sum) * _sum_parents(grad_log_mixing, mask)
            )
        grad_scatter = tl.where(is_clamped, 0.0, grad_scatter)
        grad_sum = (grad_mean + 2 * grad_scatter * (mass * shift - first)) * inverse_count
        grad_mass += _sum_entries(shift * (grad_scatter * shift - grad_sum))
        tl.store(grad_masses + row, grad_mass, mask)
        tl.store(grad_firsts + index, grad_sum - 2 * shift * grad_scatter, mask)
        tl.store(grad_seconds + index, grad_scatter, mask)
        grad_biases += 2 * problem * parent_count + parent
        tl.store(grad_biases, grad_cost_bias, mask)
        tl.store(grad_biases + parent_count, grad_logit_bias, mask)
