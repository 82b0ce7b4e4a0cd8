"""The E-step and its gradient: a softmax over the parents in all of a child's windows."""

import triton
import triton.language as tl

from capsight.capsules.backends.triton.launch import launch_kernel

_TILE_SIZE = 512


def launch_assign(tensors: tuple, min_log_evidence: float, window_count: int) -> None:
    scores, _, occurrences = tensors[:3]
    problem_count, window_size, parent_count = scores.shape
    child_count, slot_count = (window_size, 1) if occurrences is None else occurrences.shape
    total_count = problem_count // window_count * child_count
    column_count = max(16, 1 << (parent_count - 1).bit_length())
    row_count = max(1, _TILE_SIZE // column_count)
    launch_kernel(
        _assign_kernel, (-(-total_count // row_count),), *tensors, min_log_evidence,
        total_count, child_count, slot_count, window_count * window_size, parent_count,
        ROWS=row_count, COLUMNS=column_count,
        # Fused rounding would leave a residue in the gradient of a saturated softmax.
        enable_fp_fusion=False,
    )  # fmt: skip


@triton.jit
def _find_rows(occurrences, child, slot, child_count, slot_count, rows_per_sample, mask):
    """The row of the scores in which each child occurs for the `slot`-th time, and a mask."""
    if occurrences is None:
        row = child
    else:
        row = tl.load(occurrences + child % child_count * slot_count + slot, mask, -1)
        mask = row >= 0
        row += child // child_count * rows_per_sample
    return row, mask


@triton.jit(do_not_specialize=["total_count", "child_count", "slot_count", "rows_per_sample"])
def _assign_kernel(
    scores, activations, occurrences,
    responsibilities,  # the output; in the backward pass, its gradient
    grad_scores, grad_activations,
    min_log_evidence, total_count, child_count, slot_count, rows_per_sample, parent_count,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    child = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    parent, is_child = tl.arange(0, COLUMNS)[None, :], child < total_count
    evidence = tl.full((ROWS, 1), 0.0, tl.float32)
    max_score, weighted_gradient = evidence + min_log_evidence, evidence
    for slot in range(slot_count):
        row, is_row = _find_rows(
            occurrences, child, slot, child_count, slot_count, rows_per_sample, is_child
        )
        index, mask = row * parent_count + parent, is_row & (parent < parent_count)
        score = tl.load(scores + index, mask, -float("inf"))
        new_max = tl.maximum(max_score, tl.max(score, 1)[:, None])
        density, rescale = tl.exp(score - new_max), tl.exp(max_score - new_max)
        evidence, max_score = evidence * rescale + tl.sum(density, 1)[:, None], new_max
        if grad_scores is not None:
            gradient = tl.load(responsibilities + index, mask, 0.0)
            gradient *= tl.load(activations + row, is_row, 0.0)
            weighted_gradient = weighted_gradient * rescale + tl.sum(gradient * density, 1)[:, None]
    min_evidence = tl.exp(min_log_evidence - max_score)
    inverse_evidence = 1 / tl.maximum(evidence, min_evidence)
    mean_gradient = tl.where(evidence < min_evidence, 0.0, weighted_gradient * inverse_evidence)
    for slot in range(slot_count):
        row, is_row = _find_rows(
            occurrences, child, slot, child_count, slot_count, rows_per_sample, is_child
        )
        index, mask = row * parent_count + parent, is_row & (parent < parent_count)
        score = tl.load(scores + index, mask, -float("inf"))
        probability = tl.exp(score - max_score) * inverse_evidence
        activation = tl.load(activations + row, is_row, 0.0)
        if grad_scores is None:
            tl.store(responsibilities + index, probability * activation, mask)
        else:
            gradient = tl.load(responsibilities + index, mask, 0.0)
            grad_score = probability * (gradient * activation - mean_gradient)
            tl.store(grad_scores + index, grad_score, mask)
            tl.store(grad_activations + row, tl.sum(gradient * probability, 1)[:, None], is_row)
