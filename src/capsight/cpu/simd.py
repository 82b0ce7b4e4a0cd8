"""A 16-lane float32 vector, which holds a row-major 4x4 matrix, for use inside Numba functions.

Numba does not keep small arrays in registers. LLVM maps this type to the processor's vector
registers: one with AVX-512, two with AVX2, four with NEON. `+`, `-`, `*` and `/` are elementwise
and broadcast a scalar operand. No function here checks bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(_FLOAT, 16), ir.VectorType(_INT, 16)
_CONTRACT = ("contract",)  # allows fused multiply-add


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Float32x16")


_VECTOR = _VectorType()
_ARRAY, _INDEX = types.float32[::1], types.intp


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _VectorType) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_ROWS = types.UniTuple(_VECTOR, 4)


def _define_intrinsic(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)` callable from Numba. An array arrives as its data pointer."""

    def decorate_function(emit: Callable[..., Any]) -> Any:
        def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value).data if kind == _ARRAY else value
                for kind, value in zip(signature.args, arguments, strict=True)
            ]
            return emit(builder, *values)

        typers: list[Callable[..., Any]] = [  # Numba needs a fixed number of parameters
            lambda _, a: (signature, generate_code),
            lambda _, a, b: (signature, generate_code),
            lambda _, a, b, c: (signature, generate_code),
            lambda _, a, b, c, d: (signature, generate_code),
        ]
        typer = typers[len(signature.args) - 1]
        typer.__name__, typer.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(typer)

    return decorate_function


def _call_llvm(builder: Any, name: str, result: Any, *values: Any, flags: tuple = ()) -> Any:
    function_type = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}")
    return builder.call(function, values, fastmath=flags)


def _shuffle_lanes(builder: Any, vector: Any, get_lane: Callable[[int, int], int]) -> Any:
    """The matrix whose entry (row, column) is lane `get_lane(row, column)` of `vector`."""
    lanes = [get_lane(row, column) for row in range(4) for column in range(4)]
    return builder.shuffle_vector(vector, vector, _INTS(lanes))


def _broadcast_scalar(builder: Any, value: Any) -> Any:
    first_lane = builder.insert_element(ir.VectorType(value.type, 16)(None), value, _INT(0))
    return _shuffle_lanes(builder, first_lane, lambda row, column: 0)


def _broadcast_column(builder: Any, matrix: Any, k: int) -> Any:
    return _shuffle_lanes(builder, matrix, lambda row, column: 4 * row + k)


def _broadcast_row(builder: Any, matrix: Any, k: int) -> Any:
    return _shuffle_lanes(builder, matrix, lambda row, column: 4 * k + column)


def _multiply_add(builder: Any, a: Any, b: Any, addend: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=_CONTRACT), addend, flags=_CONTRACT)


def _make_constant(value: float) -> Any:
    return _FLOATS([_FLOAT(value)] * 16)


def _get_address(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), _FLOATS.as_pointer())


def _load_vector(builder: Any, data: Any, index: Any) -> Any:
    address = _get_address(builder, data, builder.mul(index, index.type(16)))
    return builder.load(address, align=4, typ=_FLOATS)


def _transpose_matrix(builder: Any, matrix: Any) -> Any:
    return _shuffle_lanes(builder, matrix, lambda row, column: 4 * column + row)


def _make_lane_mask(builder: Any, count: Any) -> Any:
    counts = _broadcast_scalar(builder, builder.trunc(count, _INT))
    return builder.icmp_signed("<", _INTS(list(range(16))), counts)


@_define_intrinsic(_VECTOR(_ARRAY, _INDEX))
def load_vector(builder: Any, data: Any, index: Any) -> Any:
    """Elements 16 `index` to 16 `index` + 15."""
    return _load_vector(builder, data, index)


@_define_intrinsic(types.void(_ARRAY, _INDEX, _VECTOR))
def store_vector(builder: Any, data: Any, index: Any, vector: Any) -> None:
    builder.store(vector, _get_address(builder, data, builder.mul(index, index.type(16))), align=4)


@_define_intrinsic(_VECTOR(_ARRAY, _INDEX, _INDEX, types.float32))
def load_lanes(builder: Any, data: Any, offset: Any, count: Any, fill: Any) -> Any:
    """Up to `count` elements from `offset`, and `fill` in the other lanes."""
    address, mask = _get_address(builder, data, offset), _make_lane_mask(builder, count)
    fills = _broadcast_scalar(builder, fill)
    return _call_llvm(builder, "masked.load.v16f32.p0", _FLOATS, address, _INT(4), mask, fills)


@_define_intrinsic(types.void(_ARRAY, _INDEX, _INDEX, _VECTOR))
def store_lanes(builder: Any, data: Any, offset: Any, count: Any, vector: Any) -> None:
    address, mask = _get_address(builder, data, offset), _make_lane_mask(builder, count)
    _call_llvm(builder, "masked.store.v16f32.p0", ir.VoidType(), vector, address, _INT(4), mask)


@_define_intrinsic(types.float32(_ARRAY, _INDEX))
def load_scalar(builder: Any, data: Any, index: Any) -> Any:
    """`array[index]` without the test for a negative index."""
    return builder.load(builder.gep(data, [index]), typ=_FLOAT)


@_define_intrinsic(types.void(_ARRAY, _INDEX, types.float32))
def store_scalar(builder: Any, data: Any, index: Any, value: Any) -> None:
    builder.store(value, builder.gep(data, [index]))


@_define_intrinsic(_VECTOR(types.float32))
def fill_vector(builder: Any, value: Any) -> Any:
    return _broadcast_scalar(builder, value)


@_define_intrinsic(_VECTOR(_VECTOR))
def transpose_matrix(builder: Any, matrix: Any) -> Any:
    return _transpose_matrix(builder, matrix)


@_define_intrinsic(_ROWS(_ARRAY, _INDEX))
def load_rows(builder: Any, data: Any, index: Any) -> Any:
    """`broadcast_rows(load_vector(array, index))`, by broadcasting loads instead of shuffles."""
    row_type = ir.VectorType(_FLOAT, 4)
    start = builder.gep(data, [builder.mul(index, index.type(16))])
    addresses = [builder.gep(start, [index.type(4 * k)]) for k in range(4)]
    rows = [
        builder.load(builder.bitcast(address, row_type.as_pointer()), align=4, typ=row_type)
        for address in addresses
    ]
    return cgutils.pack_array(builder, [_broadcast_row(builder, row, 0) for row in rows])


@_define_intrinsic(_ROWS(_VECTOR))
def broadcast_rows(builder: Any, matrix: Any) -> Any:
    """Four matrices, of which number k repeats row k of `matrix`."""
    return cgutils.pack_array(builder, [_broadcast_row(builder, matrix, k) for k in range(4)])


@_define_intrinsic(_VECTOR(_VECTOR, _VECTOR, _ROWS))
def add_matmul(builder: Any, total: Any, left: Any, right_rows: Any) -> Any:
    """`total + left @ right`, given `broadcast_rows(right)`."""
    for k in range(4):
        column, row = _broadcast_column(builder, left, k), builder.extract_value(right_rows, k)
        total = _multiply_add(builder, column, row, total)
    return total


def _sum_rows(builder: Any, matrices: Any) -> Any:
    def add_pairs(a: Any, b: Any) -> Any:
        lanes = [4 * row + lane for row in range(4) for lane in (0, 2, 16, 18)]
        even, odd = (builder.shuffle_vector(a, b, _INTS([n + k for n in lanes])) for k in (0, 1))
        return builder.fadd(even, odd)

    return add_pairs(add_pairs(*matrices[:2]), add_pairs(*matrices[2:]))


@_define_intrinsic(_VECTOR(_VECTOR, _VECTOR, _VECTOR, _VECTOR))
def sum_rows(builder: Any, *matrices: Any) -> Any:
    """The matrix whose column k holds the row sums of argument k."""
    return _sum_rows(builder, matrices)


@_define_intrinsic(_VECTOR(_ARRAY, _INDEX))
def sum_vectors(builder: Any, data: Any, start: Any) -> Any:
    """Lane k is the sum of vector `start` + k; cheaper than 16 calls of `sum_lanes`."""
    vectors = [_load_vector(builder, data, builder.add(start, start.type(k))) for k in range(16)]
    partial_sums = [_transpose_matrix(builder, _sum_rows(builder, vectors[k::4])) for k in range(4)]
    return _sum_rows(builder, partial_sums)


@_define_intrinsic(types.float32(_VECTOR))
def sum_lanes(builder: Any, vector: Any) -> Any:
    name = "vector.reduce.fadd.v16f32"
    return _call_llvm(builder, name, _FLOAT, _FLOAT(-0.0), vector, flags=("reassoc",))


@_define_intrinsic(types.float32(_VECTOR))
def find_max_lane(builder: Any, vector: Any) -> Any:
    return _call_llvm(builder, "vector.reduce.fmax.v16f32", _FLOAT, vector, flags=("nnan",))


@_define_intrinsic(_VECTOR(_VECTOR, _VECTOR))
def select_max(builder: Any, a: Any, b: Any) -> Any:
    """The elementwise maximum; `b` where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_define_intrinsic(_VECTOR(_VECTOR, _VECTOR))
def select_where_positive(builder: Any, condition: Any, vector: Any) -> Any:
    """Zero in the lanes where `condition` <= 0, and `vector` in the others."""
    zeros = _make_constant(0.0)
    return builder.select(builder.fcmp_ordered("<=", condition, zeros), zeros, vector)


@_define_intrinsic(_VECTOR(_VECTOR))
def compute_sqrt(builder: Any, vector: Any) -> Any:
    return _call_llvm(builder, "sqrt.v16f32", _FLOATS, vector)


@_define_intrinsic(types.float64(_VECTOR))
def sum_logs(builder: Any, vector: Any) -> Any:
    """The sum of the logarithms of positive lanes, as one logarithm of their product."""
    double = ir.DoubleType()
    # In two halves: a product of eight float32 numbers cannot overflow float64.
    doubles = builder.fpext(vector, ir.VectorType(double, 16))
    roots = []
    for start in 0, 8:
        half = builder.shuffle_vector(
            doubles, doubles, ir.VectorType(_INT, 8)(list(range(start, start + 8)))
        )
        name = "vector.reduce.fmul.v8f64"
        product = _call_llvm(builder, name, double, double(1), half, flags=("reassoc",))
        roots.append(_call_llvm(builder, "sqrt.f64", double, product))
    return builder.fmul(double(2), _call_llvm(builder, "log.f64", double, builder.fmul(*roots)))


@_define_intrinsic(_VECTOR(_VECTOR))
def compute_exp(builder: Any, x: Any) -> Any:
    """exp(x) for x <= 0. It is zero below -64, which keeps slow subnormals out of later sums."""
    # x = n ln 2 + remainder. Adding `rounder` rounds n and leaves 127 + n in the lowest bits.
    rounder = _make_constant(1.5 * 2**23 + 127)
    biased = _multiply_add(builder, x, _make_constant(1 / math.log(2)), rounder)
    exponent, remainder = builder.fsub(biased, rounder), x
    ln2_high = 355 / 512  # few bits, so that its product with n is exact
    for part in ln2_high, math.log(2) - ln2_high:
        remainder = _multiply_add(builder, exponent, _make_constant(-part), remainder)
    series = _make_constant(1 / math.factorial(7))
    for power in range(6, -1, -1):
        coefficient = _make_constant(1 / math.factorial(power))
        series = _multiply_add(builder, series, remainder, coefficient)
    scale = builder.bitcast(builder.shl(builder.bitcast(biased, _INTS), _INTS([23] * 16)), _FLOATS)
    underflows = builder.fcmp_ordered("<", x, _make_constant(-64.0))
    return builder.select(underflows, _make_constant(0.0), builder.fmul(series, scale))


def _define_operator(symbol: Any, instruction: str) -> None:
    @_define_intrinsic(_VECTOR(_VECTOR, _VECTOR))
    def apply_operator(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=_CONTRACT)

    @overload(symbol)
    def select_implementation(left, right):  # type: ignore[no-untyped-def]  # as in the lambdas
        if left == right == _VECTOR:
            return lambda left, right: apply_operator(left, right)
        if left == _VECTOR:
            return lambda left, right: apply_operator(left, fill_vector(right))
        if right == _VECTOR:
            return lambda left, right: apply_operator(fill_vector(left), right)
        return None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
