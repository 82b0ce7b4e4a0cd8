"""Fused elementwise steps of an int8 transformer block. Each is several passes in PyTorch.

All tensors are contiguous. NumPy has no bfloat16, so the kernels take its bits as uint16.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from capsight.cpu.launch import Sizes, launch_kernel
from capsight.jit import jit

f32 = np.float32
# 2^x on [0, 1) within 1e-4, which is less than bfloat16's rounding error.
_EXP2_COEFFICIENTS = f32(0.9999252), f32(0.6958335), f32(0.2260672), f32(0.0780245)
_MIN_EXPONENT = f32(-60)  # keeps slow subnormals out of later sums


def quantize_layer_norm(tokens: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """Return the layer norm of float32 `tokens` [..., C], clipped and truncated to uint8."""
    levels = torch.empty(tokens.shape, dtype=torch.uint8)
    sizes = tokens.numel() // len(weight), len(weight)
    _launch_rows(_run_norm, _run_norm_parallel, sizes, [tokens, weight, bias, levels], epsilon)
    return levels


def exponentiate_rows(scores: Tensor) -> Tensor:
    """Replace each row of bfloat16 `scores` [..., N] by 2^(row - max(row)). Return its sum."""
    sums = torch.empty(scores.shape[:-1])
    sizes = sums.numel(), scores.shape[-1]
    _launch_rows(_run_exp2, _run_exp2_parallel, sizes, [scores.view(torch.uint16), sums])
    return sums


def quantize_heads(values: Tensor, sums: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    """Return `values / sums * gain + bias` as [B, N, heads * D], clipped and truncated to uint8.

    Args:
        values: [B, heads, N, D] in bfloat16.
        sums: [B, heads, N].
        gain: [heads * D].
        bias: [heads * D].
    """
    levels = torch.empty(len(values), values.shape[2], len(gain), dtype=torch.uint8)
    tensors = [values.view(torch.uint16), sums, gain, bias, levels]
    _launch_rows(_run_heads, _run_heads_parallel, tuple(values.shape), tensors)
    return levels


def _launch_rows(
    kernel: Callable[..., None],
    parallel_kernel: Callable[..., None],
    sizes: Sizes,
    tensors: Sequence[Tensor],
    *arguments: float,
) -> None:
    thread_count = min(torch.get_num_threads(), sizes[0])
    launch_kernel(kernel, parallel_kernel, thread_count, sizes, tensors, *arguments)


@jit()
def _get_part_range(part: int, part_count: int, count: int) -> tuple[int, int]:
    return part * count // part_count, (part + 1) * count // part_count


@jit(fastmath=True)
def _decode_bfloat16(bits: np.uint16) -> np.float32:
    return np.uint32(np.uint32(bits) << np.uint32(16)).view(np.float32)


@jit(fastmath=True)
def _clip_to_uint8(level: np.float32) -> np.uint8:
    return np.uint8(np.int32(min(max(level, f32(0)), f32(255))))


@jit(fastmath=True)
def _run_norm(part: int, part_count: int, sizes: Sizes, arrays: Any, epsilon: float) -> None:
    tokens, weight, bias, levels = arrays
    tokens, levels, width = tokens.reshape(sizes), levels.reshape(sizes), sizes[1]
    for row in range(*_get_part_range(part, part_count, sizes[0])):
        source, target = tokens[row], levels[row]
        total = squares = f32(0)
        for column in range(width):
            total += source[column]
        mean = total / f32(width)
        for column in range(width):
            squares += (source[column] - mean) * (source[column] - mean)
        gain = f32(1 / np.sqrt(squares / width + epsilon))
        for column in range(width):
            level = (source[column] - mean) * gain * weight[column] + bias[column]
            target[column] = _clip_to_uint8(level)


@jit(fastmath=True)
def _run_exp2(part: int, part_count: int, sizes: Sizes, arrays: Any) -> None:
    scores, sums = arrays[0].reshape(sizes), arrays[1]
    c0, c1, c2, c3 = _EXP2_COEFFICIENTS
    for row in range(*_get_part_range(part, part_count, sizes[0])):
        bits = scores[row]
        # Flipping the magnitude bits of negative floats orders them as integers.
        max_key = np.int16(-32768)
        for column in range(sizes[1]):
            signed = np.int16(bits[column])
            max_key = max(max_key, np.int16(signed ^ ((signed >> 15) & 0x7FFF)))
        maximum = _decode_bfloat16(np.uint16(max_key ^ ((max_key >> 15) & 0x7FFF)))
        total = f32(0)
        for column in range(sizes[1]):
            x = max(_decode_bfloat16(bits[column]) - maximum, _MIN_EXPONENT)
            exponent = np.floor(x)
            fraction = x - exponent
            scale = np.int32((np.int32(exponent) + 127) << 23).view(np.float32)
            power = scale * (c0 + fraction * (c1 + fraction * (c2 + fraction * c3)))
            total += power
            bits[column] = np.uint32(f32(power).view(np.uint32) + 0x8000) >> 16
        sums[row] = total


@jit(fastmath=True)
def _run_heads(part: int, part_count: int, sizes: Sizes, arrays: Any) -> None:
    image_count, head_count, token_count, depth = sizes
    values, sums = arrays[0].reshape(sizes), arrays[1].reshape(sizes[:3])
    gain, bias = arrays[2].reshape(head_count, depth), arrays[3].reshape(head_count, depth)
    levels = arrays[4].reshape(image_count, token_count, head_count, depth)
    for image in range(*_get_part_range(part, part_count, image_count)):
        for head in range(head_count):
            for token in range(token_count):
                source, target = values[image, head, token], levels[image, token, head]
                inverse_sum = f32(1) / sums[image, head, token]
                for column in range(depth):
                    value = _decode_bfloat16(source[column]) * inverse_sum
                    target[column] = _clip_to_uint8(value * gain[head, column] + bias[head, column])


@jit(parallel=True)
def _run_norm_parallel(part_count: int, sizes: Sizes, arrays: Any, epsilon: float) -> None:
    for part in numba.prange(part_count):
        _run_norm(np.int64(part), part_count, sizes, arrays, epsilon)


@jit(parallel=True)
def _run_exp2_parallel(part_count: int, sizes: Sizes, arrays: Any) -> None:
    for part in numba.prange(part_count):
        _run_exp2(np.int64(part), part_count, sizes, arrays)


@jit(parallel=True)
def _run_heads_parallel(part_count: int, sizes: Sizes, arrays: Any) -> None:
    for part in numba.prange(part_count):
        _run_heads(np.int64(part), part_count, sizes, arrays)
