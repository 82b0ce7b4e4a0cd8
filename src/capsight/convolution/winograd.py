"""Winograd's F(4x4, 5x5) algorithm for 9x9 convolutions of stride 2, without gradients.

Such a convolution is a 5x5 one of stride 1 over the four phases of the input. An 8x8 tile of that
yields 4x4 outputs from 64 products for each pair of channels: 16 for each output instead of 81.
See Lavin and Gray (2016). The interpolation points are 0, 1, -1, 2, -2, 1/2, -1/2 and infinity.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from capsight.cpu.launch import Arrays, Sizes, launch_kernel
from capsight.cpu.simd import fill_vector, load_scalar, load_vector, store_vector
from capsight.jit import jit

_GROUP_SIZE = 16  # tiles
# The filter transform evaluates a polynomial at each point, times the factor that
# `_transform_inputs` omits.
_POINTS = 0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5
_SCALES = 1.0, -2 / 9, -2 / 9, 1 / 90, 1 / 90, 32 / 45, 32 / 45


def make_winograd_convolution(weight: Tensor) -> Callable[..., Tensor]:
    """The convolution of float32 features by `weight` [O, C, 9, 9], with stride 2 and padding 4.

    O must be a multiple of 64, and C of 16.
    """
    out_channels, in_channels = weight.shape[:2]
    rows = [[s * x**power for power in range(5)] for x, s in zip(_POINTS, _SCALES, strict=True)]
    matrix = torch.tensor([*rows, [0, 0, 0, 0, 1]], dtype=torch.float64)
    phases = functional.pad(weight.double(), (0, 1, 0, 1)).unflatten(3, (5, 2)).unflatten(2, (5, 2))
    filters = torch.einsum("ay,bx,ocypxq->abpqco", matrix, matrix, phases)
    filters = filters.reshape(64, 4 * in_channels, -1, 64).transpose(1, 2).float().contiguous()

    def convolve_tiles(features: Tensor, bias: Tensor | None = None) -> Tensor:
        batch_size, _, height, width = features.shape
        row_count, column_count = -(-height // 8), -(-width // 8)
        padding = 0, 0, 4, 4 + -width % 8, 4, 4 + -height % 8
        images = functional.pad(features.movedim(1, -1), padding).contiguous()
        result = features.new_empty(batch_size, 4 * row_count, 4 * column_count, out_channels)
        group_count = -(-batch_size * row_count * column_count // _GROUP_SIZE)
        thread_count = max(1, min(torch.get_num_threads(), group_count))
        # The two buffers hold one group for each thread. One more vector in each tile keeps the
        # tiles in different cache sets.
        inputs = features.new_empty(thread_count, _GROUP_SIZE, 256 * in_channels + 16)
        products = features.new_empty(thread_count, _GROUP_SIZE, 64 * out_channels + 16)
        sizes = batch_size, row_count, column_count, in_channels // 16, out_channels // 16
        tensors = images, filters, result, inputs, products
        launch_kernel(_run_tiles, _run_tiles_parallel, thread_count, sizes, tensors)
        result = result[:, : (height + 1) // 2, : (width + 1) // 2].contiguous()
        return (result if bias is None else result.add_(bias)).movedim(-1, 1)

    return convolve_tiles


@jit()
def _load_eight(array: Any, start: int, step: int) -> tuple[Any, ...]:
    return (
        load_vector(array, start), load_vector(array, start + step),
        load_vector(array, start + 2 * step), load_vector(array, start + 3 * step),
        load_vector(array, start + 4 * step), load_vector(array, start + 5 * step),
        load_vector(array, start + 6 * step), load_vector(array, start + 7 * step),
    )  # fmt: skip


@jit()
def _transform_inputs(d: tuple[Any, ...]) -> tuple[Any, ...]:
    even_1, odd_1 = d[2] + d[6] - 4.25 * d[4], d[1] + d[5] - 4.25 * d[3]
    even_2, odd_2 = d[6] + 0.25 * d[2] - 1.25 * d[4], 0.5 * d[1] - 2.5 * d[3] + 2 * d[5]
    even_3, odd_3 = d[6] + 4 * d[2] - 5 * d[4], 2 * d[1] - 2.5 * d[3] + 0.5 * d[5]
    return (
        d[0] - d[6] + 5.25 * (d[4] - d[2]),
        even_1 + odd_1, even_1 - odd_1,
        even_2 + odd_2, even_2 - odd_2,
        even_3 + odd_3, even_3 - odd_3,
        d[7] - d[1] + 5.25 * (d[3] - d[5]),
    )  # fmt: skip


@jit()
def _transform_outputs(m: tuple[Any, ...]) -> tuple[Any, ...]:
    even_1, even_2, even_3 = m[1] + m[2], m[3] + m[4], m[5] + m[6]
    odd_1, odd_2, odd_3 = m[1] - m[2], m[3] - m[4], m[5] - m[6]
    return (
        m[0] + even_1 + even_2 + even_3,
        odd_1 + 2 * odd_2 + 0.5 * odd_3,
        even_1 + 4 * even_2 + 0.25 * even_3,
        odd_1 + 8 * odd_2 + 0.125 * odd_3 + m[7],
    )


@jit()
def _add_scaled(
    totals: tuple[Any, ...], vectors: tuple[Any, ...], factor: float
) -> tuple[Any, ...]:
    return (
        totals[0] + factor * vectors[0], totals[1] + factor * vectors[1],
        totals[2] + factor * vectors[2], totals[3] + factor * vectors[3],
    )  # fmt: skip


@jit()
def _multiply_tiles(
    inputs: Any, filters: Any, products: Any, in_depth: int, out_depth: int
) -> None:
    """For each of the 64 points, a matrix product in register blocks of 4 tiles by 64 channels."""
    in_stride, out_stride, length = 16 * (256 * in_depth + 1), 64 * out_depth + 1, 64 * in_depth
    zero = fill_vector(0.0)
    for block in range(16 * out_depth):
        point = block // (out_depth // 4)
        for tile in range(0, _GROUP_SIZE, 4):
            a = b = c = d = zero, zero, zero, zero
            for k in range(length):
                index, start = 4 * (block * length + k), tile * in_stride + point * length + k
                row = (
                    load_vector(filters, index), load_vector(filters, index + 1),
                    load_vector(filters, index + 2), load_vector(filters, index + 3),
                )  # fmt: skip
                a = _add_scaled(a, row, load_scalar(inputs, start))
                b = _add_scaled(b, row, load_scalar(inputs, start + in_stride))
                c = _add_scaled(c, row, load_scalar(inputs, start + 2 * in_stride))
                d = _add_scaled(d, row, load_scalar(inputs, start + 3 * in_stride))
            for v in range(4):
                target = tile * out_stride + 4 * block + v
                store_vector(products, target, a[v])
                store_vector(products, target + out_stride, b[v])
                store_vector(products, target + 2 * out_stride, c[v])
                store_vector(products, target + 3 * out_stride, d[v])


@jit()
def _run_tiles(part: int, part_count: int, sizes: Sizes, arrays: Arrays) -> None:
    """Convolve one group of tiles at a time, so that the intermediate values stay in the cache.

    Indices count vectors, and a depth is a channel count divided by 16.
    """
    batch_size, row_count, column_count, in_depth, out_depth = sizes
    images, filters, result, inputs, products = arrays
    inputs = inputs[part * inputs.size // part_count :]
    products = products[part * products.size // part_count :]
    in_line, out_line = 8 * (column_count + 1) * in_depth, 4 * column_count * out_depth
    tile_count = batch_size * row_count * column_count
    group_count = (tile_count + _GROUP_SIZE - 1) // _GROUP_SIZE
    scratch = np.empty(64 * 16, np.float32)
    for group in range(group_count * part // part_count, group_count * (part + 1) // part_count):
        for slot in range(_GROUP_SIZE):
            # The last group repeats its last tile.
            row, column = divmod(min(group * _GROUP_SIZE + slot, tile_count - 1), column_count)
            corner = 8 * (row + row // row_count) * in_line + 8 * column * in_depth
            for k in range(4 * in_depth):  # (row phase, column phase, channel)
                source = corner + k // (2 * in_depth) * in_line + k % (2 * in_depth)
                for x in range(8):
                    start = source + 2 * x * in_depth
                    values = _transform_inputs(_load_eight(images, start, 2 * in_line))
                    for y in range(8):
                        store_vector(scratch, 8 * y + x, values[y])
                target = slot * (256 * in_depth + 1) + k
                for y in range(8):
                    values = _transform_inputs(_load_eight(scratch, 8 * y, 1))
                    for x in range(8):
                        store_vector(inputs, target + (8 * y + x) * 4 * in_depth, values[x])

        _multiply_tiles(inputs, filters, products, in_depth, out_depth)

        for slot in range(min(_GROUP_SIZE, tile_count - group * _GROUP_SIZE)):
            row, column = divmod(group * _GROUP_SIZE + slot, column_count)
            for k in range(out_depth):
                for x in range(8):
                    start = slot * (64 * out_depth + 1) + x * out_depth + k
                    outputs = _transform_outputs(_load_eight(products, start, 8 * out_depth))
                    for y in range(4):
                        store_vector(scratch, 8 * y + x, outputs[y])
                target = 4 * row * out_line + 4 * column * out_depth + k
                for y in range(4):
                    outputs = _transform_outputs(_load_eight(scratch, 8 * y, 1))
                    for x in range(4):
                        store_vector(result, target + y * out_line + x * out_depth, outputs[x])


@jit(parallel=True)
def _run_tiles_parallel(part_count: int, sizes: Sizes, arrays: Arrays) -> None:
    for part in numba.prange(part_count):
        _run_tiles(np.int64(part), part_count, sizes, arrays)
