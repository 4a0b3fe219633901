"""What the kernels' vector intrinsics share. LLVM lowers vectors of any width to the processor's SIMD."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def data(context: Any, builder: Any, signature: Any, args: Any, *positions: int) -> list[Any]:
    """Pointers to the first elements of the arrays at these positions among an intrinsic's arguments."""
    return [context.make_array(signature.args[i])(context, builder, args[i]).data for i in positions]


def load(builder: Any, pointer: Any, start: Any, width: int) -> Any:
    vector = ir.VectorType(pointer.type.pointee, width)
    return builder.load(builder.bitcast(builder.gep(pointer, [start]), vector.as_pointer()), align=1)


def store(builder: Any, values: Any, pointer: Any, start: Any) -> None:
    builder.store(values, builder.bitcast(builder.gep(pointer, [start]), values.type.as_pointer()), align=1)


def spread(builder: Any, scalar: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, width)(None), scalar, ir.IntType(32)(0))
    return shuffle(builder, first, first, [0] * width)


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    """The given lanes of two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def first_lanes(builder: Any, count: Any, width: int) -> Any:
    """A mask of the first `count` lanes."""
    lanes = ir.VectorType(count.type, width)([*range(width)])
    return builder.icmp_signed("<", lanes, spread(builder, count, width))


def smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def beats(builder: Any, dists: Any, ids: Any, other_dists: Any, other_ids: Any) -> Any:
    """The lanes where the first pair is nearer, or as near with a lower index."""
    tied = builder.and_(
        builder.fcmp_ordered("==", dists, other_dists), builder.icmp_unsigned("<", ids, other_ids)
    )
    return builder.or_(builder.fcmp_ordered("<", dists, other_dists), tied)


def bits(builder: Any, mask: Any) -> Any:
    """An int64 with one bit for each lane."""
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


def call(builder: Any, name: str, result: Any, *vectors: Any) -> Any:
    """An LLVM intrinsic that is overloaded on its vectors' type, for values that are never NaN."""
    vector = vectors[0].type
    whole = isinstance(vector.element, ir.IntType)
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    kind = ir.FunctionType(result, [vector] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}")
    return builder.call(function, vectors, fastmath=() if whole else ("nnan",))


@intrinsic
def prefetch(_: Any, array: Any, row: Any) -> Any:
    """Start loading a row that will soon be needed."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        offset = builder.mul(args[1], builder.extract_value(array.strides, 0))
        address = cgutils.pointer_add(builder, array.data, offset, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # To read; keep it near; data.

    return types.void(array, types.intp), generate


@intrinsic
def lowest_bit(_: Any, lanes: Any) -> Any:
    """The position of the lowest set bit of a non-zero integer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.uint64(types.int64), generate


@intrinsic
def highest_bit(_: Any, value: Any) -> Any:
    """The position of the highest set bit of a non-zero integer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(args[0].type(63), builder.ctlz(args[0], cgutils.true_bit))

    return types.int64(types.int64), generate
