"""The E-step and its gradient: a softmax over the parents in all of a child's windows."""

import numba
import numpy as np
from numpy.typing import NDArray

from capsight.cpu.launch import Arrays, Sizes, count_threads, launch_kernel
from capsight.cpu.simd import (
    compute_exp,
    fill_vector,
    find_max_lane,
    load_lanes,
    load_scalar,
    load_vector,
    select_max,
    store_lanes,
    store_scalar,
    store_vector,
    sum_lanes,
)
from capsight.jit import jit

Table = NDArray[np.int64]


def launch_assign(tensors: tuple, min_log_evidence: float, window_count: int) -> None:
    scores, activations, occurrences, *outputs = tensors
    problem_count, window_size, parent_count = scores.shape
    table = np.arange(window_size).reshape(-1, 1) if occurrences is None else occurrences.numpy()
    sample_count = problem_count // window_count
    sizes = sample_count, window_count * window_size, parent_count
    launch_kernel(
        _run_assign, _run_assign_parallel, count_threads(sample_count, scores.numel()),
        sizes, (scores, activations, *outputs), table, min_log_evidence,
    )  # fmt: skip


@jit()
def _run_assign(
    part: int, part_count: int, sizes: Sizes, arrays: Arrays, table: Table, min_log_evidence: float
) -> None:
    """Given `grad_scores`, this is the backward pass, and `responsibilities` is their gradient."""
    slot_count, block_count = table.shape[1], (sizes[2] + 15) // 16
    # Constant counts unroll the loops of the common cases, so that consecutive children overlap.
    if slot_count == 1 and block_count == 1:
        _assign_part(part, part_count, sizes, arrays, table, min_log_evidence, 1, 1)
    elif slot_count == 1 and block_count == 2:
        _assign_part(part, part_count, sizes, arrays, table, min_log_evidence, 1, 2)
    else:
        _assign_part(
            part, part_count, sizes, arrays, table, min_log_evidence, slot_count, block_count
        )


@jit(inline=True)
def _assign_part(
    part: int,
    part_count: int,
    sizes: Sizes,
    arrays: Arrays,
    table: Table,
    min_log_evidence: float,
    slot_count: int,
    block_count: int,
) -> None:
    sample_count, rows_per_sample, parent_count = sizes
    scores, activations, responsibilities, grad_scores, grad_activations = arrays
    child_count = len(table)
    rows = np.empty(slot_count, np.int64)
    densities = np.empty(16 * block_count * slot_count, np.float32)
    for sample in range(sample_count * part // part_count, sample_count * (part + 1) // part_count):
        for child in range(child_count):
            row_count, maxima = 0, fill_vector(min_log_evidence)
            for slot in range(slot_count):
                if table[child, slot] >= 0:
                    rows[row_count] = row = sample * rows_per_sample + table[child, slot]
                    row_count += 1
                    for j in range(0, 16 * block_count, 16):
                        score = load_lanes(
                            scores, row * parent_count + j, parent_count - j, -np.inf
                        )
                        maxima = select_max(score, maxima)
            max_score = find_max_lane(maxima)

            evidences = weighted_gradients = fill_vector(0.0)
            for slot in range(row_count):
                activation = load_scalar(activations, rows[slot])
                for block in range(block_count):
                    start, count = rows[slot] * parent_count + 16 * block, parent_count - 16 * block
                    density = compute_exp(load_lanes(scores, start, count, -np.inf) - max_score)
                    store_vector(densities, slot * block_count + block, density)
                    evidences = evidences + density
                    if grad_scores.size:
                        gradient = load_lanes(responsibilities, start, count, 0.0)
                        weighted_gradients = weighted_gradients + gradient * activation * density
            evidence = sum_lanes(evidences)
            # The lower bound can apply only if no score exceeds it, and then it equals 1.
            is_clamped = evidence < 1
            inverse_evidence = np.float32(1) if is_clamped else np.float32(1) / evidence
            mean_gradient = np.float32(0)
            if grad_scores.size and not is_clamped:
                mean_gradient = sum_lanes(weighted_gradients) * inverse_evidence

            for slot in range(row_count):
                activation, grad_activation = load_scalar(activations, rows[slot]), fill_vector(0.0)
                for block in range(block_count):
                    start, count = rows[slot] * parent_count + 16 * block, parent_count - 16 * block
                    density = load_vector(densities, slot * block_count + block)
                    probability = density * inverse_evidence
                    if grad_scores.size:
                        gradient = load_lanes(responsibilities, start, count, 0.0)
                        grad_score = probability * (gradient * activation - mean_gradient)
                        store_lanes(grad_scores, start, count, grad_score)
                        grad_activation = grad_activation + gradient * probability
                    else:
                        store_lanes(responsibilities, start, count, probability * activation)
                if grad_scores.size:
                    store_scalar(grad_activations, rows[slot], sum_lanes(grad_activation))


@jit(parallel=True)
def _run_assign_parallel(
    part_count: int, sizes: Sizes, arrays: Arrays, table: Table, min_log_evidence: float
) -> None:
    for part in numba.prange(part_count):
        _run_assign(np.int64(part), part_count, sizes, arrays, table, min_log_evidence)
