"""4x4 matrices in registers, one for each thread.

A matrix is a tuple of four rows of shape [BLOCK, 4]. With BLOCK threads in a program, each row
is one 16-byte load, and no operation here exchanges data between threads.
"""

import triton
import triton.language as tl


@triton.jit
def load_matrix(pointer, row_stride=4):
    """Load a matrix from each of the pointers [BLOCK]."""
    row = pointer[:, None] + tl.arange(0, 4)[None, :]
    return (
        tl.load(row),
        tl.load(row + row_stride),
        tl.load(row + 2 * row_stride),
        tl.load(row + 3 * row_stride),
    )


@triton.jit
def store_matrix(pointer, matrix, mask):
    row = pointer[:, None] + tl.arange(0, 4)[None, :]
    for index in tl.static_range(4):
        tl.store(row + 4 * index, matrix[index], mask[:, None])


@triton.jit
def make_zeros(BLOCK: tl.constexpr):
    row = tl.full((BLOCK, 4), 0.0, tl.float32)
    return row, row, row, row


@triton.jit
def subtract(a, b):
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]


@triton.jit
def multiply(a, b):
    """The elementwise product."""
    return a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]


@triton.jit
def scale(a, factor):
    """The product with one scalar [BLOCK] for each matrix."""
    column = factor[:, None]
    return a[0] * column, a[1] * column, a[2] * column, a[3] * column


@triton.jit
def add_scaled(a, b, factor):
    """a + b factor, with one scalar [BLOCK] for each matrix."""
    column = factor[:, None]
    return a[0] + b[0] * column, a[1] + b[1] * column, a[2] + b[2] * column, a[3] + b[3] * column


@triton.jit
def add_product(a, b, c):
    """a + b c, elementwise."""
    return a[0] + b[0] * c[0], a[1] + b[1] * c[1], a[2] + b[2] * c[2], a[3] + b[3] * c[3]


@triton.jit
def sum_products(a, b):
    """The sum [BLOCK] of the elementwise product."""
    return tl.sum(a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3], 1)


@triton.jit
def add_matmul(a, b, c):
    """a + b @ c."""
    return (
        _add_row_product(a[0], b[0], c),
        _add_row_product(a[1], b[1], c),
        _add_row_product(a[2], b[2], c),
        _add_row_product(a[3], b[3], c),
    )


@triton.jit
def transpose(matrix):
    a, b = _split_row(matrix[0]), _split_row(matrix[1])
    c, d = _split_row(matrix[2]), _split_row(matrix[3])
    return (
        _join_row(a[0], b[0], c[0], d[0]),
        _join_row(a[1], b[1], c[1], d[1]),
        _join_row(a[2], b[2], c[2], d[2]),
        _join_row(a[3], b[3], c[3], d[3]),
    )


@triton.jit
def _add_row_product(total, row, matrix):
    entries = _split_row(row)
    for index in tl.static_range(4):
        total += entries[index][:, None] * matrix[index]
    return total


@triton.jit
def _split_row(row):
    even, odd = tl.split(tl.reshape(row, (row.shape[0], 2, 2)))
    a, c = tl.split(even)
    b, d = tl.split(odd)
    return a, b, c, d


@triton.jit
def _join_row(a, b, c, d):
    return tl.reshape(tl.join(tl.join(a, c), tl.join(b, d)), (a.shape[0], 4))
