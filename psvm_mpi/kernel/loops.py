"""The compiled loop that evaluates kernels, and the vector type that it is written in.

Rows are transposed, LANES at a time, into a panel that stays in the first-level cache. For each
point, the panel's products, the kernel function and the weighted sum then stay in registers, and
a zero in a sparse point costs nothing.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

from lowrank_io.arrays import Array
from lowrank_io.runtime.jit import compiled

# Four registers of float32: enough independent work, and no spills. LLVM splits the vector.
# It must follow the features that numba's cache is keyed by, which the user may have set.
FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 64 if "+avx512f" in FEATURES else 32
# Terms added in the kernel's own precision before their sum moves to float64.
TERMS_PER_FLUSH = 32
GAUSSIAN, LAPLACIAN, POLYNOMIAL = range(3)
I32 = ir.IntType(32)


class Lanes(types.Type):
    """LANES floats, with +, −, × and abs."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        vector = ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES)
        super().__init__(manager, lanes, vector)


def _repeat(builder: Any, scalar: Any) -> Any:
    vector = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(vector, scalar, I32(0))
    return builder.shuffle_vector(first, vector, ir.Constant(ir.VectorType(I32, LANES), None))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    vector = context.get_value_type(Lanes(signature.args[0].dtype))
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), vector.as_pointer())


@intrinsic
def _splat(typing: Any, value: Any) -> Any:
    return Lanes(value)(value), lambda _, builder, __, arguments: _repeat(builder, arguments[0])


@intrinsic
def _load(typing: Any, array: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_address(context, builder, *call), align=4)

    return Lanes(array.dtype)(array, types.intp), emit


@intrinsic
def _store(typing: Any, array: Any, start: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, value), emit


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return left(left, right), emit

    overload(function)(lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Lanes) else None)


for _pair in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _define_operator(*_pair)


@intrinsic
def _abs(typing: Any, x: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        shape = ir.FunctionType(arguments[0].type, [arguments[0].type])
        name = f"llvm.fabs.v{LANES}f{x.dtype.bitwidth}"
        return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), arguments)

    return x(x), emit


@intrinsic
def _exp2(typing: Any, x: Any) -> Any:
    """2 to the power min(x, 0): a polynomial for the fraction, the exponent bits for the rest."""
    # The floors keep products of two kernel values clear of slow subnormal numbers.
    mantissa, degree, floor = (23, 5, -60.0) if x.dtype.bitwidth == 32 else (52, 11, -500.0)

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        value = arguments[0]
        integer = ir.IntType(x.dtype.bitwidth)

        def constant(number: float) -> Any:
            return _repeat(builder, value.type.element(float(number)))

        for comparison, limit in ((">", constant(floor)), ("<", constant(0.0))):
            value = builder.select(builder.fcmp_ordered(comparison, value, limit), value, limit)
        rounder = constant(1.5 * 2**mantissa)  # adding it leaves round(x) in the low bits
        shifted = builder.fadd(value, rounder)
        fraction = builder.fsub(value, builder.fsub(shifted, rounder))
        nodes = np.cos(np.pi * (np.arange(64) + 0.5) / 64) / 2
        powers = nodes[:, None] ** np.arange(degree, 0, -1)
        coefficients = np.linalg.lstsq(powers / 2 ** nodes[:, None], 1 - 2**-nodes)[0]
        result = constant(coefficients[0])
        for coefficient in (*coefficients[1:], 1.0):
            product = builder.fmul(result, fraction, flags=["contract"])
            result = builder.fadd(product, constant(coefficient), flags=["contract"])
        bits = ir.VectorType(integer, LANES)
        whole = builder.shl(builder.bitcast(shifted, bits), _repeat(builder, integer(mantissa)))
        return builder.bitcast(builder.add(builder.bitcast(result, bits), whole), value.type)

    return x(x), emit


@compiled(inline="always")
def _add_product(kind: int, total: Any, a: Any, value: float) -> Any:
    b = _splat(value)
    if kind == LAPLACIAN:
        return total + (_abs(a) + _abs(b) - _abs(a - b))
    return total + a * b


@compiled(inline="always")
def _finish(kind: int, degree: int, x: Any) -> Any:
    if kind != POLYNOMIAL:
        return _exp2(x)
    power = x
    for _ in range(degree - 1):
        power = power * x
    return power


@compiled()
def evaluate(
    kind: int,
    degree: int,
    rows: tuple[Array, Array, Array, Array],
    points: tuple[Array, Array, Array, Array],
    width: int,
    first: int,
    last: int,
    block: Array,
    add_block: bool,
    weights: Array,
    sums: Array,
) -> None:
    """Evaluate the kernel between rows[first:last] and all points, over `width` columns.

    Both are (values, columns, starts, offsets), as in `Rows`. `block` is flat, a line for each
    point, padded to whole panels; with `add_block` it brings the products of other columns.
    With no `weights` the values go into `block`; else their weighted sum is added to `sums`.
    """
    values, columns, starts, offsets = rows
    point_values, point_columns, point_starts, point_offsets = points
    dense, dense_points = len(starts) == 0, len(point_starts) == 0
    line = (last - first + LANES - 1) // LANES * LANES
    buffer = np.zeros((width + 3) * LANES, values.dtype)
    aligned = buffer[(64 - np.intp(buffer.ctypes.data) % 64) // buffer.itemsize :]
    scratch, panel = aligned[:LANES], aligned[LANES:]
    zero = _splat(buffer[0])

    for top in range(first, last, LANES):
        count = min(LANES, last - top)
        for lane in range(count):
            row = top + lane
            scratch[lane] = offsets[row]
            if dense:
                for column in range(width):
                    panel[np.uintp(column * LANES + lane)] = values[np.uintp(row * width + column)]
            else:
                for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                    panel[np.uintp(columns[entry] * LANES + lane)] = values[entry]
        row_offsets, total = _load(scratch, 0), zero

        # Two points at a time, so that neither waits for its own previous addition.
        for p in range(0, len(point_offsets), 2):
            q = min(p + 1, len(point_offsets) - 1)
            at_p, at_q = p * line + top - first, q * line + top - first
            x, y = row_offsets + _splat(point_offsets[p]), row_offsets + _splat(point_offsets[q])
            if add_block:
                x, y = x + _load(block, at_p), y + _load(block, at_q)
            if dense_points:
                for column in range(width):
                    a = _load(panel, column * LANES)
                    x = _add_product(kind, x, a, point_values[np.uintp(p * width + column)])
                    y = _add_product(kind, y, a, point_values[np.uintp(q * width + column)])
            else:
                i, j = np.intp(point_starts[p]), np.intp(point_starts[q])
                while i < point_starts[p + 1] or j < point_starts[q + 1]:
                    if i < point_starts[p + 1]:
                        a = _load(panel, point_columns[np.uintp(i)] * LANES)
                        x = _add_product(kind, x, a, point_values[np.uintp(i)])
                    if j < point_starts[q + 1]:
                        a = _load(panel, point_columns[np.uintp(j)] * LANES)
                        y = _add_product(kind, y, a, point_values[np.uintp(j)])
                    i, j = i + 1, j + 1
            x, y = _finish(kind, degree, x), _finish(kind, degree, y)

            if len(weights) == 0:
                _store(block, at_p, x)
                _store(block, at_q, y)
                continue
            total = total + x * _splat(weights[p])
            if q > p:
                total = total + y * _splat(weights[q])
            if (q + 1) % TERMS_PER_FLUSH == 0 or q + 1 == len(weights):
                _store(scratch, 0, total)
                total = zero
                for lane in range(count):
                    sums[np.uintp(top + lane)] += scratch[lane]

        if not dense:
            for row in range(top, top + count):
                for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                    panel[np.uintp(columns[entry] * LANES + row - top)] = 0


@compiled()
def scatter_products(
    kind: int,
    by_column: tuple[Array, Array, Array],
    points: tuple[Array, Array, Array, Array],
    first: int,
    last: int,
    block: Array,
) -> None:
    """Set block[point, row − first] to the products over rare columns, from an inverted index."""
    values, rows, starts = by_column
    point_values, point_columns, point_starts, _ = points
    block[:] = 0
    for point in range(len(block)):
        for entry in range(point_starts[point], point_starts[point + 1]):
            column, b = point_columns[entry], point_values[entry]
            match, end = starts[column], starts[column + 1]
            above = end
            while match < above:
                middle = (match + above) // 2
                match, above = (middle + 1, above) if rows[middle] < first else (match, middle)
            while match < end and rows[match] < last:
                a = values[match]
                product = abs(a) + abs(b) - abs(a - b) if kind == LAPLACIAN else a * b
                block[point, rows[match] - first] += product
                match += 1
