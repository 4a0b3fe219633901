"""Distances inside kernels: from a point to a box, and to a block of points at once.

All of them add the axes in order, without fused multiply-add, as `portable/` does. So a box is never farther
than a point inside it, even after rounding, and every backend sees the same ties.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from workbench.cpu import simd
from workbench.cpu.jit import inline

BLOCK = 32  # The number of points that are processed as one vector, and the most that a leaf holds.


@inline
def box_distance(box: np.ndarray, point: np.ndarray, dims: int) -> float:
    """The squared distance from `point` (D,) to `box` (2 D,), given as its lower and upper corners."""
    zero = total = point.dtype.type(0)
    for axis in range(dims):
        gap = maximum(maximum(box[axis] - point[axis], point[axis] - box[dims + axis]), zero)
        total += gap * gap
    return total


@inline
def maximum(a: float, b: float) -> float:
    return a if a > b else b  # One instruction, where max() also has to look for NaN.


@inline
def minimum(a: float, b: float) -> float:
    return a if a < b else b


def sum_over_axes(
    builder: Any, difference_along: Callable[[Any], Any], vector_type: Any, dims: Any, cityblock: Any
) -> Any:
    """Emit a vector of city-block or squared distances. `difference_along(axis)` emits their differences."""
    total = cgutils.alloca_once_value(
        builder, vector_type([-0.0] * vector_type.count)
    )  # Adding to -0 is free.
    with builder.if_else(cityblock) as branches:
        for branch, is_squared in zip(branches, (False, True), strict=True):
            with branch, cgutils.for_range(builder, dims) as loop:
                term = axis_term(builder, difference_along(loop.index), is_squared)
                builder.store(builder.fadd(builder.load(total), term), total)
    return builder.load(total)


def axis_term(builder: Any, difference: Any, is_squared: bool) -> Any:
    """Emit what one axis adds to a squared or a city-block distance."""
    if is_squared:
        return builder.fmul(difference, difference)
    return simd.maximum(builder, builder.fneg(difference), difference)


@intrinsic
def block_distances(
    _: Any, coords: Any, start: Any, stride: Any, point: Any, dims: Any, cityblock: Any, bound: Any, out: Any
) -> Any:
    """Write the distances from `point` to BLOCK points to `out`. Return the lane mask of those <= `bound`.

    Axis a of the block is `coords[start + a * stride:][:BLOCK]`. This is an intrinsic because the compiler
    does not turn a loop of comparisons into a mask.
    """
    signature = types.int64(
        coords, types.intp, types.intp, point, types.intp, types.boolean, coords.dtype, out
    )

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, start, stride, _, dims, cityblock, bound, _ = args
        coords, point, out = simd.array_pointers(context, builder, signature, args, 0, 3, 7)

        def difference_along(axis: Any) -> Any:
            values = simd.load_vector(builder, coords, builder.add(start, builder.mul(axis, stride)), BLOCK)
            return builder.fsub(values, simd.broadcast(builder, simd.load(builder, point, axis), BLOCK))

        distances = sum_over_axes(
            builder, difference_along, ir.VectorType(bound.type, BLOCK), dims, cityblock
        )
        simd.store_vector(builder, distances, out, start.type(0))
        return simd.lane_mask(
            builder, builder.fcmp_ordered("<=", distances, simd.broadcast(builder, bound, BLOCK))
        )

    return signature, generate


@intrinsic
def lanes_within(_: Any, block: Any, bound: Any) -> Any:
    """The lane mask of the distances in `block` that are at most `bound`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (block,) = simd.array_pointers(context, builder, signature, args, 0)
        values = simd.load_vector(builder, block, cgutils.intp_t(0), BLOCK)
        return simd.lane_mask(
            builder, builder.fcmp_ordered("<=", values, simd.broadcast(builder, args[1], BLOCK))
        )

    return types.int64(block, block.dtype), generate


@intrinsic
def minimum_lanes(_: Any, block: Any, size: Any) -> Any:
    """The lane mask of those among the first `size` distances in `block` that equal their minimum."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (block,) = simd.array_pointers(context, builder, signature, args, 0)
        values = simd.load_vector(builder, block, args[1].type(0), BLOCK)
        in_use = simd.first_lanes(builder, args[1], BLOCK)
        values = builder.select(in_use, values, values.type([np.inf] * BLOCK))
        smallest = simd.call_llvm(builder, "vector.reduce.fmin", values.type.element, values)
        return simd.lane_mask(
            builder, builder.fcmp_ordered("==", values, simd.broadcast(builder, smallest, BLOCK))
        )

    return types.int64(block, types.int32), generate


def as_columns(points: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """`points` (N, P, D) transposed to (N, D, P'), where P' is a whole number of blocks.

    The padding, and the points that the flat mask `valid` leaves out, are NaN, which is within no bound.
    """
    items, count, dims = points.shape
    # An odd number of blocks, so that the axes of one block do not all fall into the same cache sets.
    columns = np.empty((items, dims, (-(-count // BLOCK) | 1) * BLOCK), points.dtype)
    columns[:, :, :count] = points.transpose(0, 2, 1)
    columns[:, :, count:] = np.nan
    if len(valid):
        np.copyto(columns[:, :, :count], np.nan, where=~valid.reshape(items, 1, count))
    return columns


def dims_argument(dims: int) -> int | None:
    """A kernel's `runtime_dims` argument. None compiles a variant for three axes, whose loops unroll."""
    return None if dims == 3 else dims
