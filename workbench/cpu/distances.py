"""Distances inside kernels: to a point, to a box, and to a block of points at once.

All three add the axes in order, without fused multiply-add, as `portable/` does. So a box is never farther
than a point inside it, even after rounding, and every backend sees the same ties.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from workbench.cpu.jit import inline

BLOCK = 32


@inline
def point_distance(a: np.ndarray, b: np.ndarray, dims: int, cityblock: bool) -> float:
    total = a.dtype.type(0)
    for axis in range(dims):
        gap = a[axis] - b[axis]
        total += abs(gap) if cityblock else gap * gap
    return total


@inline
def box_distance(box: np.ndarray, point: np.ndarray, dims: int, cityblock: bool) -> float:
    """`box` is the lower corner followed by the upper."""
    zero = total = point.dtype.type(0)
    for axis in range(dims):
        gap = _larger(_larger(box[axis] - point[axis], point[axis] - box[dims + axis]), zero)
        total += gap if cityblock else gap * gap
    return total


@inline
def _larger(a: float, b: float) -> float:
    return a if a > b else b  # One instruction, where max() also has to look for NaN.


@intrinsic
def block_distances(
    _: Any, coords: Any, start: Any, stride: Any, point: Any, dims: Any, cityblock: Any, bound: Any, out: Any
) -> Any:
    """Write the distances from `point` to BLOCK points into `out`; return a bit for each one <= `bound`.

    Axis a of the block is `coords[start + a * stride:][:BLOCK]`. This is vector IR, because the compiler
    turns no loop into a comparison mask; LLVM lowers it to whatever SIMD the processor has.
    """
    signature = types.int64(
        coords, types.intp, types.intp, point, types.intp, types.boolean, coords.dtype, out
    )

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, start, stride, _, dims, cityblock, bound, _ = args
        coords, point, out = (
            context.make_array(signature.args[i])(context, builder, args[i]).data for i in (0, 3, 7)
        )
        vector = ir.VectorType(bound.type, BLOCK)

        def spread(scalar: Any) -> Any:
            first = builder.insert_element(vector(None), scalar, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), BLOCK)(None))

        total = cgutils.alloca_once_value(builder, vector(None))
        with builder.if_else(cityblock) as branches:
            for branch, squared in zip(branches, (False, True), strict=True):
                with branch, cgutils.for_range(builder, dims) as loop:
                    row = builder.gep(coords, [builder.add(start, builder.mul(loop.index, stride))])
                    values = builder.load(builder.bitcast(row, vector.as_pointer()), align=1)
                    gap = builder.fsub(values, spread(builder.load(builder.gep(point, [loop.index]))))
                    if squared:
                        term = builder.fmul(gap, gap)
                    else:
                        term = builder.select(
                            builder.fcmp_ordered("<", gap, vector(None)), builder.fneg(gap), gap
                        )
                    builder.store(builder.fadd(builder.load(total), term), total)
        distances = builder.load(total)
        builder.store(distances, builder.bitcast(out, vector.as_pointer()), align=1)
        within = builder.fcmp_ordered("<=", distances, spread(bound))
        return builder.zext(builder.bitcast(within, ir.IntType(BLOCK)), ir.IntType(64))

    return signature, generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit of a non-zero integer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), generate


def generic_dims(dims: int) -> int | None:
    """A kernel's `any_dims` argument. None compiles a variant with three axes, whose loops unroll."""
    return None if dims == 3 else dims
