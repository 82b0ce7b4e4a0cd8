"""Moments, scores and their gradients, over votes that exist only in registers.

With the residual d = M W + offset - center, every quantity here is a derivative of

    sum over (n, i, j) of  r (constant + linear . d + quadratic . d^2)

Children are ordered (t, p): type t selects the weights, and position p the offset.
"""

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from capsight.cpu.launch import Arrays, Sizes, count_threads, launch_kernel
from capsight.cpu.simd import (
    add_matmul,
    broadcast_rows,
    fill_vector,
    load_lanes,
    load_rows,
    load_scalar,
    load_vector,
    store_lanes,
    store_vector,
    sum_rows,
    sum_vectors,
    transpose_matrix,
)
from capsight.jit import jit


def compute_moments(
    poses: Tensor, weights: Tensor, offsets: Tensor | None, responsibilities: Tensor
) -> list[Tensor]:
    thread_count, sizes, offsets = _plan_launch(poses, weights, offsets, responsibilities.shape[2])
    mass, center, first, second = (
        poses.new_zeros(len(poses), weights.shape[1], width) for width in (1, 16, 16, 16)
    )
    tensors = poses, weights, offsets, responsibilities, mass, center, first, second
    launch_kernel(_run_moments, _run_moments_parallel, thread_count, sizes, tensors)
    return [mass, center, first, second]


def compute_scores(
    poses: Tensor, weights: Tensor, offsets: Tensor | None, *parents: Tensor
) -> list[Tensor]:
    thread_count, sizes, offsets = _plan_launch(poses, weights, offsets, weights.shape[1])
    scores = poses.new_empty(*poses.shape[:2], weights.shape[1])
    tensors = poses, weights, offsets, *parents, scores
    launch_kernel(_run_scores, _run_scores_parallel, thread_count, sizes, tensors)
    return [scores]


def backpropagate_moments(
    poses: Tensor,
    weights: Tensor,
    offsets: Tensor | None,
    responsibilities: Tensor,
    center: Tensor,
    *coefficients: Tensor,
) -> list[Tensor]:
    grad_responsibilities = poses.new_empty(*poses.shape[:2], weights.shape[1])
    others = center, *coefficients, grad_responsibilities, None, None
    gradients = _backpropagate_votes(poses, weights, offsets, responsibilities, *others)
    return [*gradients, grad_responsibilities]


def backpropagate_scores(
    poses: Tensor,
    weights: Tensor,
    offsets: Tensor | None,
    mean: Tensor,
    curvature: Tensor,
    log_peak: Tensor,
    grad_scores: Tensor,
) -> list[Tensor]:
    grad_parents = [torch.zeros_like(x) for x in (mean, curvature)]
    others = mean, None, None, -2 * curvature, None, *grad_parents
    gradients = _backpropagate_votes(poses, weights, offsets, grad_scores, *others)
    return [*gradients, *grad_parents, grad_scores.sum(1).unsqueeze(-1)]


def _backpropagate_votes(
    poses: Tensor,
    weights: Tensor,
    offsets: Tensor | None,
    responsibilities: Tensor,
    *others: Tensor | None,
) -> list[Tensor]:
    thread_count, sizes, offsets = _plan_launch(poses, weights, offsets, responsibilities.shape[2])
    grad_poses = torch.empty_like(poses)
    grad_weights = weights.new_zeros(thread_count, *weights.shape)
    tensors = poses, weights, offsets, responsibilities, grad_poses, grad_weights, *others
    launch_kernel(_run_gradients, _run_gradients_parallel, thread_count, sizes, tensors)
    return [grad_poses, grad_weights.sum(0)]


def _plan_launch(
    poses: Tensor, weights: Tensor, offsets: Tensor | None, responsibility_width: int
) -> tuple[int, Sizes, Tensor]:
    """The thread count, the sizes, and the offsets or zeros."""
    (problem_count, child_count), (type_count, parent_count) = poses.shape[:2], weights.shape[:2]
    thread_count = count_threads(problem_count, problem_count * child_count * parent_count)
    position_count = child_count // type_count
    sizes = problem_count, type_count, position_count, parent_count, responsibility_width
    return (
        thread_count,
        sizes,
        poses.new_zeros(position_count, 4, 4) if offsets is None else offsets,
    )


@jit()
def _allocate_vectors(count: int) -> NDArray[np.float32]:
    """Zeroed room for `count` vectors, rounded up to a multiple of 16, on a cache line."""
    size = 256 * ((count + 15) // 16)
    array = np.zeros(size + 16, np.float32)
    start = -np.int64(array.ctypes.data) % 64 // 4
    return array[start : start + size]


@jit()
def _run_moments(part: int, part_count: int, sizes: Sizes, arrays: Arrays) -> None:
    problem_count, type_count, position_count, parent_count, width = sizes
    poses, weights, offsets, responsibilities, masses, centers, firsts, seconds = arrays
    parent_stride, child_count = int(width > 1), type_count * position_count
    for n in range(problem_count * part // part_count, problem_count * (part + 1) // part_count):
        first_child, first_parent = n * child_count, n * parent_count
        for j in range(0, parent_count, 16):
            mass = fill_vector(0.0)
            for child in range(first_child, first_child + child_count):
                if width == 1:
                    mass = mass + load_scalar(responsibilities, child)
                else:
                    mass = mass + load_lanes(responsibilities, child * width + j, width - j, 0.0)
            store_lanes(masses, first_parent + j, parent_count - j, mass)

        for t in range(type_count):
            for p in range(position_count):
                child = first_child + t * position_count + p
                pose, offset = load_vector(poses, child), load_vector(offsets, p)
                for j in range(parent_count):
                    r = load_scalar(responsibilities, child * width + j * parent_stride)
                    vote = add_matmul(offset, pose, load_rows(weights, t * parent_count + j))
                    parent = first_parent + j
                    store_vector(centers, parent, load_vector(centers, parent) + r * vote)
        for parent in range(first_parent, first_parent + parent_count):
            store_vector(centers, parent, load_vector(centers, parent) / max(masses[parent], 1e-30))

        for t in range(type_count):
            for p in range(position_count):
                child = first_child + t * position_count + p
                pose, offset = load_vector(poses, child), load_vector(offsets, p)
                for j in range(parent_count):
                    r = load_scalar(responsibilities, child * width + j * parent_stride)
                    vote = add_matmul(offset, pose, load_rows(weights, t * parent_count + j))
                    parent = first_parent + j
                    residual = vote - load_vector(centers, parent)
                    second = load_vector(seconds, parent) + r * residual * residual
                    store_vector(firsts, parent, load_vector(firsts, parent) + r * residual)
                    store_vector(seconds, parent, second)


@jit()
def _run_scores(part: int, part_count: int, sizes: Sizes, arrays: Arrays) -> None:
    problem_count, type_count, position_count, parent_count, _ = sizes
    poses, weights, offsets, means, curvatures, log_peaks, scores = arrays
    terms = _allocate_vectors(parent_count)
    for n in range(problem_count * part // part_count, problem_count * (part + 1) // part_count):
        first_parent = n * parent_count
        for t in range(type_count):
            for p in range(position_count):
                child = (n * type_count + t) * position_count + p
                pose, offset = load_vector(poses, child), load_vector(offsets, p)
                for j in range(parent_count):
                    vote = add_matmul(offset, pose, load_rows(weights, t * parent_count + j))
                    residual = vote - load_vector(means, first_parent + j)
                    slope = residual * load_vector(curvatures, first_parent + j)
                    store_vector(terms, j, residual * slope)
                for j in range(0, parent_count, 16):
                    log_peak = load_lanes(log_peaks, first_parent + j, parent_count - j, 0.0)
                    score = log_peak - sum_vectors(terms, j)
                    store_lanes(scores, child * parent_count + j, parent_count - j, score)


@jit()
def _run_gradients(part: int, part_count: int, sizes: Sizes, arrays: Arrays) -> None:
    """The backward pass of the moments if `linears` is given, and otherwise of the scores."""
    if arrays[8].size:
        _backpropagate_part(part, part_count, sizes, arrays, True)
    else:
        _backpropagate_part(part, part_count, sizes, arrays, False)


@jit(inline=True)
def _backpropagate_part(
    part: int, part_count: int, sizes: Sizes, arrays: Arrays, is_moments: bool
) -> None:
    problem_count, type_count, position_count, parent_count, width = sizes
    poses, weights, offsets, responsibilities, grad_poses, grad_weights = arrays[:6]
    centers, constants, linears, quadratics, grad_responsibilities = arrays[6:11]
    grad_means, grad_curvatures = arrays[11:]
    parent_stride, terms = int(width > 1), _allocate_vectors(parent_count)
    for n in range(problem_count * part // part_count, problem_count * (part + 1) // part_count):
        first_parent = n * parent_count
        for t in range(type_count):
            first_gradient = (part * type_count + t) * parent_count
            for p in range(position_count):
                child = (n * type_count + t) * position_count + p
                pose, offset = load_vector(poses, child), load_vector(offsets, p)
                transposed_pose = transpose_matrix(pose)
                # The row sums of `sum_k` are column k of the pose's gradient.
                sum_0 = sum_1 = sum_2 = sum_3 = fill_vector(0.0)
                for j in range(parent_count):
                    parent, rows = first_parent + j, load_rows(weights, t * parent_count + j)
                    r = load_scalar(responsibilities, child * width + j * parent_stride)
                    residual = add_matmul(offset, pose, rows) - load_vector(centers, parent)
                    quadratic = load_vector(quadratics, parent)
                    if is_moments:
                        secant = load_vector(linears, parent) + residual * quadratic
                        store_vector(terms, j, residual * secant)
                        grad_vote = r * (secant + residual * quadratic)
                    else:
                        weighted = r * residual
                        grad_vote = weighted * quadratic
                        grad_mean = load_vector(grad_means, parent) - grad_vote
                        grad_curvature = load_vector(grad_curvatures, parent) - weighted * residual
                        store_vector(grad_means, parent, grad_mean)
                        store_vector(grad_curvatures, parent, grad_curvature)
                    sum_0, sum_1 = sum_0 + grad_vote * rows[0], sum_1 + grad_vote * rows[1]
                    sum_2, sum_3 = sum_2 + grad_vote * rows[2], sum_3 + grad_vote * rows[3]
                    gradient = load_vector(grad_weights, first_gradient + j)
                    gradient = add_matmul(gradient, transposed_pose, broadcast_rows(grad_vote))
                    store_vector(grad_weights, first_gradient + j, gradient)
                store_vector(grad_poses, child, sum_rows(sum_0, sum_1, sum_2, sum_3))
                if is_moments:
                    for j in range(0, parent_count, 16):
                        start, count = child * parent_count + j, parent_count - j
                        constant = load_lanes(constants, first_parent + j, count, 0.0)
                        value = constant + sum_vectors(terms, j)
                        store_lanes(grad_responsibilities, start, count, value)


@jit(parallel=True)
def _run_moments_parallel(part_count: int, sizes: Sizes, arrays: Arrays) -> None:
    for part in numba.prange(part_count):
        _run_moments(np.int64(part), part_count, sizes, arrays)


@jit(parallel=True)
def _run_scores_parallel(part_count: int, sizes: Sizes, arrays: Arrays) -> None:
    for part in numba.prange(part_count):
        _run_scores(np.int64(part), part_count, sizes, arrays)


@jit(parallel=True)
def _run_gradients_parallel(part_count: int, sizes: Sizes, arrays: Arrays) -> None:
    for part in numba.prange(part_count):
        _run_gradients(np.int64(part), part_count, sizes, arrays)
