"""Vectors of floats for compiled loops. LLVM splits one to suit the processor's registers.

A vector combines with a vector, or with a scalar of its type, by +, −, × and /. Everything here is
for compiled code only.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

I32 = ir.IntType(32)
TAGS, WORD_BYTES, TILE = 2**12, 64, 8


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


def of_width(lanes: int) -> tuple[Any, Any]:
    """Return load(array, start) and splat(scalar), which make vectors of so many floats."""

    @intrinsic
    def load(typing: Any, array: Any, start: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            kind = context.get_value_type(signature.return_type)
            return builder.load(_address(context, builder, signature, values, kind), align=4)

        return Vector(array.dtype, lanes)(array, types.intp), emit

    @intrinsic
    def splat(typing: Any, value: Any) -> Any:
        return Vector(value, lanes)(value), lambda _, b, __, values: _repeat(b, values[0], lanes)

    return load, splat


def _repeat(builder: Any, value: Any, lanes: int) -> Any:
    """Copy a scalar into every lane; leave a vector as it is."""
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, lanes)(None))


def _address(context: Any, builder: Any, signature: Any, values: Any, kind: Any) -> Any:
    """Point to a `kind` at element values[1] of the contiguous array values[0]."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.bitcast(builder.gep(array.data, [values[1]]), kind.as_pointer())


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    shape = ir.FunctionType(result, [value.type for value in values])
    return builder.call(builder.module.declare_intrinsic(name, fnty=shape), values)


def _define(operation: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    @type_callable(operation)
    def infer(context: Any) -> Any:
        def result(a: Any, b: Any) -> Any:
            vector, other = (a, b) if isinstance(a, Vector) else (b, a)
            fits = isinstance(vector, Vector) and other in (vector, vector.dtype)
            return vector if fits else None

        return result

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_repeat(builder, v, signature.return_type.lanes) for v in values))

    for pair in ((Vector, Vector), (types.Float, Vector), (Vector, types.Float)):
        lower_builtin(operation, *pair)(lower)


def maximum(a: Any, b: Any) -> Any:
    """The larger in each lane; `a` where `b` is NaN."""


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", b, a), b, a)


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(maximum, _larger)


@intrinsic
def store(typing: Any, array: Any, start: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, values[2].type)
        builder.store(values[2], address, align=4)

    return types.void(array, types.intp, vector), emit


@intrinsic
def prefetch(typing: Any, array: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, ir.IntType(8))
        to_write, keep_close, data = I32(1), I32(3), I32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, to_write, keep_close, data)

    return types.void(array, types.intp), emit


def _folded(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    while (half := vector.type.count // 2) > 0:
        low, high = (ir.VectorType(I32, half)([*range(s, s + half)]) for s in (0, half))
        vector = combine(*(builder.shuffle_vector(vector, vector, m) for m in (low, high)))
    return builder.extract_element(vector, I32(0))


@intrinsic
def total(typing: Any, x: Any) -> Any:
    """The sum of the lanes, in an order that no processor changes."""
    return x.dtype(x), lambda _, builder, __, values: _folded(builder, values[0], builder.fadd)


@intrinsic
def largest(typing: Any, x: Any) -> Any:
    return x.dtype(x), lambda _, b, __, values: _folded(b, values[0], partial(_larger, b))


@intrinsic
def tagged(typing: Any, x: Any, first: Any) -> Any:
    """Put each lane's index, under TAGS, in its lowest bits, so that a maximum finds its place.

    `first` is a multiple of the lanes. An infinity may become NaN.
    """

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        integer = ir.IntType(x.dtype.bitwidth)
        bits = ir.VectorType(integer, x.lanes)
        start = _repeat(builder, builder.trunc(values[1], integer), x.lanes)
        high = builder.and_(builder.bitcast(values[0], bits), bits([-TAGS] * x.lanes))
        tags = builder.or_(start, bits([*range(x.lanes)]))
        return builder.bitcast(builder.or_(high, tags), values[0].type)

    return x(x, types.intp), emit


@intrinsic
def tag_of(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        integer = ir.IntType(value.bitwidth)
        tag = builder.and_(builder.bitcast(values[0], integer), integer(TAGS - 1))
        return builder.zext(tag, context.get_value_type(types.intp))

    return types.intp(value), emit


@intrinsic
def copy_word(typing: Any, data: Any, start: Any, separator: Any, out: Any, place: Any) -> Any:
    """Copy bytes up to a separator, or to what is no printable ASCII; return how many.

    It reads WORD_BYTES from data[start] on, and writes as many at out[place], with zeros behind.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        byte, bits = ir.IntType(8), ir.IntType(WORD_BYTES)
        kind, writing = ir.VectorType(byte, WORD_BYTES), signature.replace(args=signature.args[3:])
        text = builder.load(_address(context, builder, signature, values, kind), align=1)

        def each(value: Any) -> Any:
            return _repeat(builder, builder.trunc(value, byte), WORD_BYTES)

        beyond = builder.icmp_unsigned(">", builder.sub(text, each(I32(32))), each(I32(94)))
        stops = builder.or_(beyond, builder.icmp_unsigned("==", text, each(values[2])))
        length = builder.cttz(builder.bitcast(stops, bits), ir.IntType(1)(0))
        kept = builder.icmp_signed("<", kind([*range(WORD_BYTES)]), each(length))
        address = _address(context, builder, writing, values[3:], kind)
        builder.store(builder.select(kept, text, kind(None)), address, align=1)
        return length

    return types.uint64(data, types.intp, types.intp, out, types.intp), emit


@intrinsic
def transpose_tile(typing: Any, array: Any, source: Any, target: Any, stride: Any) -> Any:
    """Copy TILE × TILE values within an array, turned over. Their lines lie `stride` apart."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.VectorType(context.get_value_type(array.dtype), TILE)

        def address(start: Any, line: int) -> Any:
            place = builder.add(start, builder.mul(values[3], values[3].type(line)))
            return _address(context, builder, signature, (values[0], place), kind)

        lines = [builder.load(address(values[1], line), align=4) for line in range(TILE)]
        for bit in (1, 2, 4):  # swap that bit of the line's number with the lane's
            low = [TILE + lane - bit if lane & bit else lane for lane in range(TILE)]
            masks = [ir.VectorType(I32, TILE)([k + side for k in low]) for side in (0, bit)]
            lines = [
                builder.shuffle_vector(lines[k & ~bit], lines[k | bit], masks[bool(k & bit)])
                for k in range(TILE)
            ]
        for line, vector in enumerate(lines):
            builder.store(vector, address(values[2], line), align=4)

    return types.void(array, types.intp, types.intp, types.intp), emit


@intrinsic
def add_pair_products(typing: Any, sums: Any, a: Any, b: Any) -> Any:
    """Each 32-bit lane of `a` and `b` holds two 16-bit integers; add both products to `sums`."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        halves, wide = (ir.VectorType(kind, 2 * a.lanes) for kind in (ir.IntType(16), I32))
        products = builder.mul(
            *(builder.sext(builder.bitcast(v, halves), wide) for v in values[1:])
        )
        masks = (ir.VectorType(I32, a.lanes)([*range(k, 2 * a.lanes, 2)]) for k in (0, 1))
        pairs = builder.add(*(builder.shuffle_vector(products, products, m) for m in masks))
        return builder.add(values[0], pairs)

    return sums(sums, a, b), emit


@intrinsic
def as_floats(typing: Any, x: Any) -> Any:
    kind = ir.VectorType(ir.FloatType(), x.lanes)
    return Vector(types.float32, x.lanes)(x), lambda _, b, __, values: b.sitofp(values[0], kind)


@intrinsic
def absolute(typing: Any, x: Any) -> Any:
    name = f"llvm.fabs.v{x.lanes}f{x.dtype.bitwidth}"
    return x(x), lambda _, builder, __, values: _call(builder, name, values[0].type, *values)


@intrinsic
def exp2(typing: Any, x: Any) -> Any:
    """2 to a power that is at most about 0: a polynomial for the fraction, and exponent bits.

    float64 takes any power, as min(x, 0). In float32 that would cost a twentieth of a kernel value.
    """
    # The floors keep products of two results clear of slow subnormal numbers.
    mantissa, degree, floor = (23, 5, -60.0) if x.dtype.bitwidth == 32 else (52, 11, -500.0)

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        value = arguments[0]
        integer = ir.IntType(x.dtype.bitwidth)

        def constant(number: float) -> Any:
            return _repeat(builder, value.type.element(float(number)), x.lanes)

        value = _larger(builder, constant(floor), value)
        if x.dtype.bitwidth == 64:
            zero = constant(0)
            value = builder.select(builder.fcmp_ordered("<", value, zero), value, zero)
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
        bits = ir.VectorType(integer, x.lanes)
        places = _repeat(builder, integer(mantissa), x.lanes)
        whole = builder.shl(builder.bitcast(shifted, bits), places)
        return builder.bitcast(builder.add(builder.bitcast(result, bits), whole), value.type)

    return x(x), emit
