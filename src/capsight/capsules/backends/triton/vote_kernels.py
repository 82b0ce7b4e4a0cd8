"""Triton kernels over votes that exist only in registers.

With the residual d = M W + offset - center, every quantity here is a derivative of

    sum over (n, i, j) of  r (constant + linear . d + quadratic . d^2)

In each kernel a thread owns one output and loops over the summed index, so there are no atomics
and results are deterministic. Threads past the end repeat the last output and store nothing.
Child i has the weights of type i // position_count and the offset of i % position_count.
"""

import triton
import triton.language as tl

from capsight.capsules.backends.triton.matrices import (
    add_matmul,
    add_product,
    add_scaled,
    load_matrix,
    make_zeros,
    multiply,
    scale,
    store_matrix,
    subtract,
    sum_products,
    transpose,
)

# Not specialized on sizes, so that one compilation serves all layers.
_jit_kernel = triton.jit(
    do_not_specialize=[
        "problem_count",
        "child_count",
        "parent_count",
        "position_count",
        "responsibility_width",
        "chunk_size",
    ]
)


@triton.jit
def _get_thread_indices(count, BLOCK: tl.constexpr):
    indices = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    return tl.minimum(indices, count - 1), indices < count


@triton.jit
def _compute_vote(pose, weight, offsets, position, BLOCK: tl.constexpr):
    offset = make_zeros(BLOCK) if offsets is None else load_matrix(offsets + 16 * position)
    return add_matmul(offset, pose, weight)


@triton.jit
def _compute_vote_gradient(residual, responsibility, linear, quadratic):
    """The derivative by the vote. Without `linear`, `quadratic` is a Gaussian's curvature."""
    if linear is None:
        gradient = scale(multiply(residual, quadratic), -2 * responsibility)
    else:
        slope = add_product(add_product(linear, residual, quadratic), residual, quadratic)
        gradient = scale(slope, responsibility)
    return gradient


@_jit_kernel
def moments_kernel(
    poses, weights, offsets, responsibilities, centers, masses, means, firsts, seconds,
    problem_count, child_count, parent_count, position_count, responsibility_width, chunk_size,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """One thread for each (n, j) and chunk of children.

    It writes the moments about `centers` or, without those, about `means`, which a first pass
    finds. See `Moments` for why one pass is not enough.
    """
    output_count = problem_count.to(tl.int64) * parent_count
    output, mask = _get_thread_indices(output_count, BLOCK)
    first_child, parent = output // parent_count * child_count, output % parent_count
    poses += 16 * first_child
    weights += 16 * parent
    responsibilities += first_child * responsibility_width + parent % responsibility_width
    zeros = tl.full((BLOCK,), 0, tl.int32)
    first, second = make_zeros(BLOCK), make_zeros(BLOCK)
    start = tl.program_id(1) * chunk_size
    end = tl.minimum(start + chunk_size, child_count)
    center = make_zeros(BLOCK) if centers is None else load_matrix(centers + 16 * output)
    for phase in tl.static_range(0 if centers is None else 1, 2):
        mass = zeros.to(tl.float32)
        for child in range(start, end):
            pose = load_matrix(poses + 16 * child)
            weight = load_matrix(weights + 16 * (child // position_count * parent_count))
            responsibility = tl.load(responsibilities + child * responsibility_width)
            vote = _compute_vote(pose, weight, offsets, zeros + child % position_count, BLOCK)
            mass += responsibility
            if phase == 0:
                center = add_scaled(center, vote, responsibility)
            else:
                residual = subtract(vote, center)
                first = add_scaled(first, residual, responsibility)
                second = add_product(second, scale(residual, responsibility), residual)
        if phase == 0:
            center = scale(center, 1 / tl.maximum(mass, 1e-30))
    output += tl.program_id(1) * output_count
    tl.store(masses + output, mass, mask)
    store_matrix(firsts + 16 * output, first, mask)
    store_matrix(seconds + 16 * output, second, mask)
    if centers is None:
        store_matrix(means + 16 * output, center, mask)


@triton.jit(do_not_specialize=["output_count", "chunk_count"])
def merge_moments_kernel(
    chunk_masses, chunk_means, chunk_firsts, chunk_seconds, masses, means, firsts, seconds,
    output_count, chunk_count, MAX_CHUNKS: tl.constexpr,
):  # fmt: skip
    """One program for each (n, j): combines the chunks' moments about their own means."""
    output, entry = tl.program_id(0), tl.arange(0, 16)
    chunk = tl.arange(0, MAX_CHUNKS)[:, None]
    row, mask = chunk * output_count + output, chunk < chunk_count
    chunk_mass = tl.load(chunk_masses + row, mask, 0.0)
    chunk_mean = tl.load(chunk_means + 16 * row + entry[None, :], mask, 0.0)
    chunk_first = tl.load(chunk_firsts + 16 * row + entry[None, :], mask, 0.0)
    chunk_second = tl.load(chunk_seconds + 16 * row + entry[None, :], mask, 0.0)
    mass = tl.sum(chunk_mass)
    mean = tl.sum(chunk_mass * chunk_mean, 0) / tl.maximum(mass, 1e-30)
    shift = chunk_mean - mean[None, :]
    first = chunk_first + chunk_mass * shift
    tl.store(masses + output, mass)
    tl.store(means + 16 * output + entry, mean)
    tl.store(firsts + 16 * output + entry, tl.sum(first, 0))
    tl.store(seconds + 16 * output + entry, tl.sum(chunk_second + shift * (chunk_first + first), 0))


@_jit_kernel
def scores_kernel(
    poses, weights, offsets, means, curvatures, log_peaks, scores,
    problem_count, child_count, parent_count, position_count, chunk_size, BLOCK: tl.constexpr,
):  # fmt: skip
    """One thread for each (n, j) and chunk of children."""
    output, mask = _get_thread_indices(problem_count.to(tl.int64) * parent_count, BLOCK)
    first_child, parent = output // parent_count * child_count, output % parent_count
    poses += 16 * first_child
    weights += 16 * parent
    scores += first_child * parent_count + parent
    mean, curvature = load_matrix(means + 16 * output), load_matrix(curvatures + 16 * output)
    log_peak = tl.load(log_peaks + output)
    start = tl.program_id(1) * chunk_size
    for child in range(start, tl.minimum(start + chunk_size, child_count)):
        pose = load_matrix(poses + 16 * child)
        weight = load_matrix(weights + 16 * (child // position_count * parent_count))
        position = tl.full((BLOCK,), 0, tl.int32) + child % position_count
        residual = subtract(_compute_vote(pose, weight, offsets, position, BLOCK), mean)
        score = log_peak - sum_products(multiply(residual, curvature), residual)
        tl.store(scores + child * parent_count, score, mask)


@_jit_kernel
def pose_gradient_kernel(
    poses, weights, offsets, responsibilities, centers, linears, quadratics, grad_poses,
    problem_count, child_count, parent_count, position_count, responsibility_width,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """One thread for each (n, i). `weights` is [J, 4, T, 4], so that its loads coalesce."""
    output, mask = _get_thread_indices(problem_count.to(tl.int64) * child_count, BLOCK)
    first_parent = output // child_count * parent_count
    child, type_count = (output % child_count).to(tl.int32), child_count // position_count
    position = child % position_count
    weights += 4 * (child // position_count)
    responsibilities += output * responsibility_width
    pose, gradient = load_matrix(poses + 16 * output), make_zeros(BLOCK)
    for parent in range(parent_count):
        row = 16 * (first_parent + parent)
        weight = load_matrix(weights + 16 * (parent * type_count), 4 * type_count)
        responsibility = tl.load(responsibilities + tl.minimum(parent, responsibility_width - 1))
        center, quadratic = load_matrix(centers + row), load_matrix(quadratics + row)
        residual = subtract(_compute_vote(pose, weight, offsets, position, BLOCK), center)
        if linears is None:
            grad_vote = _compute_vote_gradient(residual, responsibility, None, quadratic)
        else:
            linear = load_matrix(linears + row)
            grad_vote = _compute_vote_gradient(residual, responsibility, linear, quadratic)
        gradient = add_matmul(gradient, grad_vote, transpose(weight))
    store_matrix(grad_poses + 16 * output, gradient, mask)


@_jit_kernel
def weight_gradient_kernel(
    poses, weights, offsets, responsibilities, centers, constants, linears, quadratics,
    grad_weights, grad_responsibilities,
    problem_count, child_count, parent_count, position_count, responsibility_width, chunk_size,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """One thread for each (t, j) and chunk of (n, p).

    Given `linears`, it also writes the derivative by the responsibilities.
    """
    output_count = child_count // position_count * parent_count
    output, mask = _get_thread_indices(output_count, BLOCK)
    first_child, parent = output // parent_count * position_count, output % parent_count
    responsibilities += parent % responsibility_width
    weight, gradient = load_matrix(weights + 16 * output), make_zeros(BLOCK)
    start = tl.program_id(1) * chunk_size
    for index in range(start, tl.minimum(start + chunk_size, problem_count * position_count)):
        problem = tl.cast(index // position_count, tl.int64)
        position = tl.full((BLOCK,), 0, tl.int32) + index % position_count
        child = problem * child_count + first_child + position
        row = problem * parent_count + parent
        pose = load_matrix(poses + 16 * child)
        responsibility = tl.load(responsibilities + child * responsibility_width)
        center, quadratic = load_matrix(centers + 16 * row), load_matrix(quadratics + 16 * row)
        residual = subtract(_compute_vote(pose, weight, offsets, position, BLOCK), center)
        if linears is None:
            grad_vote = _compute_vote_gradient(residual, responsibility, None, quadratic)
        else:
            linear = load_matrix(linears + 16 * row)
            grad_vote = _compute_vote_gradient(residual, responsibility, linear, quadratic)
            terms = sum_products(add_product(linear, residual, quadratic), residual)
            value = tl.load(constants + row) + terms
            tl.store(grad_responsibilities + child * parent_count + parent, value, mask)
        gradient = add_matmul(gradient, transpose(pose), grad_vote)
    store_matrix(grad_weights + 16 * (tl.program_id(1) * output_count + output), gradient, mask)
