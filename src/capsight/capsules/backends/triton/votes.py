"""Moments, scores and their gradients: output allocation and launch grids."""

import torch
from torch import Tensor

from capsight.capsules.backends.triton import vote_kernels
from capsight.capsules.backends.triton.launch import launch_kernel

_BLOCK = 128  # one output for each thread of Triton's default 4 warps
# Loops are split into chunks until there are about this many threads, which fills a large GPU.
_TARGET_THREAD_COUNT = 2**17
_MIN_CHUNK_SIZE = 8
_MAX_CHILD_CHUNKS = 256


def compute_moments(
    poses: Tensor, weights: Tensor, offsets: Tensor | None, responsibilities: Tensor
) -> list[Tensor]:
    mass, mean, first, second = _sum_chunks(poses, weights, offsets, responsibilities, None)
    assert mean is not None
    chunk_count, *shape, _ = mass.shape
    if chunk_count == 1:
        return [mass[0], mean[0], first[0], second[0]]
    outputs = [poses.new_empty(*shape, width) for width in (1, 16, 16, 16)]
    output_count = outputs[0].numel()
    launch_kernel(
        vote_kernels.merge_moments_kernel, (output_count,),
        mass, mean, first, second, *outputs, output_count, chunk_count,
        MAX_CHUNKS=16 if chunk_count <= 16 else _MAX_CHILD_CHUNKS,
        num_warps=1 if chunk_count <= 16 else 4,
    )  # fmt: skip
    return outputs


def backpropagate_moments(
    poses: Tensor,
    weights: Tensor,
    offsets: Tensor | None,
    responsibilities: Tensor,
    center: Tensor,
    grad_mass: Tensor,
    grad_first: Tensor,
    grad_second: Tensor,
) -> list[Tensor]:
    grad_responsibilities = poses.new_empty(*poses.shape[:2], weights.shape[1])
    gradients = _backpropagate_votes(
        poses, weights, offsets, responsibilities, center,
        grad_mass, grad_first, grad_second, grad_responsibilities,
    )  # fmt: skip
    return [*gradients, grad_responsibilities]


def compute_scores(
    poses: Tensor,
    weights: Tensor,
    offsets: Tensor | None,
    mean: Tensor,
    curvature: Tensor,
    log_peak: Tensor,
) -> list[Tensor]:
    sizes = problem_count, child_count, parent_count, _ = _get_sizes(poses, weights)
    scores = poses.new_empty(problem_count, child_count, parent_count)
    grid, chunk_size = _plan_grid(problem_count * parent_count, child_count)
    launch_kernel(
        vote_kernels.scores_kernel, grid,
        poses, weights, offsets, mean, curvature, log_peak, scores, *sizes, chunk_size,
        BLOCK=_BLOCK,
    )  # fmt: skip
    return [scores]


def backpropagate_scores(
    poses: Tensor,
    weights: Tensor,
    offsets: Tensor | None,
    mean: Tensor,
    curvature: Tensor,
    log_peak: Tensor,
    grad_scores: Tensor,
) -> list[Tensor]:
    inputs = poses, weights, offsets, grad_scores, mean
    gradients = _backpropagate_votes(*inputs, None, None, curvature, None)
    mass, _, first, second = _sum_chunks(*inputs)
    mass, first, second = (x[0] if len(x) == 1 else x.sum(0) for x in (mass, first, second))
    return [*gradients, first.mul_(curvature).mul_(2), second.neg_(), mass]


def _sum_chunks(
    poses: Tensor,
    weights: Tensor,
    offsets: Tensor | None,
    responsibilities: Tensor,
    center: Tensor | None,
) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
    """The moments [chunks, N, J, ...] about `center`, or about each chunk's own mean."""
    sizes = problem_count, child_count, parent_count, _ = _get_sizes(poses, weights)
    grid, chunk_size = _plan_grid(problem_count * parent_count, child_count, _MAX_CHILD_CHUNKS)
    mass, first, second = (
        poses.new_empty(grid[1], problem_count, parent_count, width) for width in (1, 16, 16)
    )
    mean = torch.empty_like(first) if center is None else None
    launch_kernel(
        vote_kernels.moments_kernel, grid,
        poses, weights, offsets, responsibilities, center, mass, mean, first, second,
        *sizes, responsibilities.shape[2], chunk_size, BLOCK=_BLOCK,
    )  # fmt: skip
    return mass, mean, first, second


def _backpropagate_votes(
    poses: Tensor,
    weights: Tensor,
    offsets: Tensor | None,
    responsibilities: Tensor,
    center: Tensor,
    constant: Tensor | None,
    linear: Tensor | None,
    quadratic: Tensor,
    grad_responsibilities: Tensor | None,
) -> list[Tensor]:
    """The gradients of the poses and of the weights."""
    sizes = problem_count, child_count, _, position_count = _get_sizes(poses, weights)
    width = responsibilities.shape[2]
    grad_poses = torch.empty_like(poses)
    launch_kernel(
        vote_kernels.pose_gradient_kernel, (_divide_up(problem_count * child_count, _BLOCK),),
        poses, weights.permute(1, 2, 0, 3).contiguous(), offsets, responsibilities,
        center, linear, quadratic, grad_poses, *sizes, width, BLOCK=_BLOCK,
    )  # fmt: skip
    grid, chunk_size = _plan_grid(weights.numel() // 16, problem_count * position_count)
    grad_weights = weights.new_empty(grid[1], *weights.shape)
    launch_kernel(
        vote_kernels.weight_gradient_kernel, grid,
        poses, weights, offsets, responsibilities, center, constant, linear, quadratic,
        grad_weights, grad_responsibilities, *sizes, width, chunk_size, BLOCK=_BLOCK,
    )  # fmt: skip
    return [grad_poses, grad_weights.sum(0)]


def _get_sizes(poses: Tensor, weights: Tensor) -> tuple[int, int, int, int]:
    """The numbers of problems, children, parents, and positions that share a weight."""
    return poses.shape[0], poses.shape[1], weights.shape[1], poses.shape[1] // weights.shape[0]


def _plan_grid(
    output_count: int, loop_length: int, max_chunks: int = 1024
) -> tuple[tuple[int, int], int]:
    """The grid (blocks of outputs, chunks of the loop), and the chunk size."""
    chunk_count = min(max(1, _TARGET_THREAD_COUNT // max(1, output_count)), max_chunks)
    chunk_size = max(_MIN_CHUNK_SIZE, _divide_up(loop_length, chunk_count))
    return (_divide_up(output_count, _BLOCK), _divide_up(loop_length, chunk_size)), chunk_size


def _divide_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
