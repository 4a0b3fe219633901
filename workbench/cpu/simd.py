"""Helpers for the numba intrinsics that write LLVM vector code by hand.

An `@intrinsic` returns its signature and a function `generate`, which emits the IR through llvmlite's
`builder`. LLVM lowers vectors of any width to the processor's SIMD instructions. A lane is one element of a
vector, and a lane mask is an int64 with one bit for each lane.
"""

from math import prod
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_CACHE_LINE = 64


class Pointer(NamedTuple):
    """An address and the type of the elements there. LLVM's opaque pointers do not carry that type."""

    address: Any
    element_type: Any


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`np.empty` from the start of a cache line. A vector that crosses into the next line takes two loads."""
    size = prod(shape) * dtype.itemsize
    space = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, space, -space.__array_interface__["data"][0] % _CACHE_LINE)


def array_pointers(context: Any, builder: Any, signature: Any, args: Any, *positions: int) -> list[Pointer]:
    """Pointers to the first elements of the arrays at these positions among an intrinsic's arguments."""
    pointers = []
    for position in positions:
        array_type = signature.args[position]
        array = context.make_array(array_type)(context, builder, args[position])
        pointers.append(Pointer(array.data, context.get_data_type(array_type.dtype)))
    return pointers


def stack_copy(builder: Any, vector: Any) -> Pointer:
    """A copy of `vector` on the stack, whose lanes can be read by a run-time index."""
    address = cgutils.alloca_once_value(builder, vector)
    return Pointer(_address_for(builder, address, vector.type.element), vector.type.element)


def advance(builder: Any, pointer: Pointer, count: Any) -> Pointer:
    """`pointer + count`, in elements."""
    address = builder.gep(pointer.address, [count], source_etype=pointer.element_type)
    return Pointer(address, pointer.element_type)


def load(builder: Any, pointer: Pointer, index: Any) -> Any:
    """`pointer[index]`."""
    return builder.load(advance(builder, pointer, index).address, typ=pointer.element_type)


def store(builder: Any, value: Any, pointer: Pointer, index: Any) -> None:
    """`pointer[index] = value`."""
    builder.store(value, advance(builder, pointer, index).address)


def load_vector(builder: Any, pointer: Pointer, start: Any, width: int) -> Any:
    """`pointer[start : start + width]`, which need not be aligned."""
    vector_type = ir.VectorType(pointer.element_type, width)
    address = _address_for(builder, advance(builder, pointer, start).address, vector_type)
    return builder.load(address, align=1, typ=vector_type)


def store_vector(builder: Any, vector: Any, pointer: Pointer, start: Any) -> None:
    """`pointer[start : start + len(vector)] = vector`, which need not be aligned."""
    address = _address_for(builder, advance(builder, pointer, start).address, vector.type)
    builder.store(vector, address, align=1)


def _address_for(builder: Any, address: Any, value_type: Any) -> Any:
    """`address`, ready for an access of `value_type`. Only a typed pointer needs a cast."""
    is_typed = hasattr(address.type, "pointee")
    return builder.bitcast(address, value_type.as_pointer()) if is_typed else address


def broadcast(builder: Any, scalar: Any, width: int) -> Any:
    """A vector with `scalar` in each of its `width` lanes."""
    first = builder.insert_element(ir.VectorType(scalar.type, width)(None), scalar, ir.IntType(32)(0))
    return shuffle(builder, first, first, [0] * width)


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    """The given lanes of the concatenation of two vectors."""
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def first_lanes(builder: Any, count: Any, width: int) -> Any:
    """A boolean vector that is true in the first `count` lanes."""
    lanes = ir.VectorType(count.type, width)([*range(width)])
    return builder.icmp_signed("<", lanes, broadcast(builder, count, width))


def minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def is_closer(builder: Any, dists: Any, ids: Any, other_dists: Any, other_ids: Any) -> Any:
    """A boolean vector: where the first distance is smaller, or is equal and has the lower index."""
    wins_tie = builder.and_(
        builder.fcmp_ordered("==", dists, other_dists), builder.icmp_unsigned("<", ids, other_ids)
    )
    return builder.or_(builder.fcmp_ordered("<", dists, other_dists), wins_tie)


def lane_mask(builder: Any, flags: Any) -> Any:
    """The boolean vector `flags` as an int64 with one bit for each lane."""
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), ir.IntType(64))


def call_llvm(builder: Any, name: str, result_type: Any, *vectors: Any) -> Any:
    """Call the function `llvm.<name>` that is overloaded on the type of `vectors`. They must hold no NaN."""
    vector_type = vectors[0].type
    is_integer = isinstance(vector_type.element, ir.IntType)
    suffix = f"v{vector_type.count}{vector_type.element.intrinsic_name}"
    function_type = ir.FunctionType(result_type, [vector_type] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.{suffix}")
    return builder.call(function, vectors, fastmath=() if is_integer else ("nnan",))


def prefetch_address(builder: Any, address: Any) -> None:
    """Start loading the memory at `address` into the processor's cache."""
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    for_reading, highest_locality, data_cache = map(cgutils.int32_t, (0, 3, 1))
    builder.call(
        function, [builder.bitcast(address, cgutils.voidptr_t), for_reading, highest_locality, data_cache]
    )


@intrinsic
def prefetch(_: Any, array: Any, row: Any) -> Any:
    """Start loading `array[row]` into the processor's cache. A row out of range is harmless."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        offset = builder.mul(args[1], builder.extract_value(array.strides, 0))
        prefetch_address(builder, cgutils.pointer_add(builder, array.data, offset, cgutils.voidptr_t))

    return types.void(array, types.intp), generate


@intrinsic
def prefetch_row(_: Any, array: Any, row: Any) -> Any:
    """As `prefetch`, for a row that may be longer than a cache line: its start, its middle and its end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        length = builder.extract_value(array.strides, 0)
        start, one = builder.mul(args[1], length), length.type(1)
        for offset in length.type(0), builder.lshr(length, one), builder.sub(length, one):
            num_bytes = builder.add(start, offset)
            prefetch_address(builder, cgutils.pointer_add(builder, array.data, num_bytes, cgutils.voidptr_t))

    return types.void(array, types.intp), generate


@intrinsic
def lowest_bit(_: Any, value: Any) -> Any:
    """The position of the lowest set bit of a non-zero integer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.uint64(types.int64), generate


@intrinsic
def count_bits(_: Any, value: Any) -> Any:
    """The number of set bits in an integer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), generate


@intrinsic
def highest_bit(_: Any, value: Any) -> Any:
    """The position of the highest set bit of a non-zero integer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(args[0].type(63), builder.ctlz(args[0], cgutils.true_bit))

    return types.int64(types.int64), generate
