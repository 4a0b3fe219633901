"""Distances inside kernels: to a box, and to a block of points at once.

All add the axes in order, without fused multiply-add, as `portable/` does. So a box is never farther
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

BLOCK = 32


@inline
def box_distance(box: np.ndarray, point: np.ndarray, dims: int) -> float:
    """Squared. `box` is the lower corner followed by the upper."""
    zero = total = point.dtype.type(0)
    for axis in range(dims):
        gap = _larger(_larger(box[axis] - point[axis], point[axis] - box[dims + axis]), zero)
        total += gap * gap
    return total


@inline
def _larger(a: float, b: float) -> float:
    return a if a > b else b  # One instruction, where max() also has to look for NaN.


def add_axes(builder: Any, gap: Callable[[Any], Any], vector: Any, dims: Any, cityblock: Any) -> Any:
    """The IR for a `vector` of distances, given that for their differences `gap(axis)`."""
    total = cgutils.alloca_once_value(builder, vector(None))
    with builder.if_else(cityblock) as branches:
        for branch, squared in zip(branches, (False, True), strict=True):
            with branch, cgutils.for_range(builder, dims) as loop:
                own = gap(loop.index)
                term = builder.fmul(own, own) if squared else simd.larger(builder, builder.fneg(own), own)
                builder.store(builder.fadd(builder.load(total), term), total)
    return builder.load(total)


@intrinsic
def block_distances(
    _: Any, coords: Any, start: Any, stride: Any, point: Any, dims: Any, cityblock: Any, bound: Any, out: Any
) -> Any:
    """Write the distances from `point` to BLOCK points into `out`; return a bit for each one <= `bound`.

    Axis a of the block is `coords[start + a * stride:][:BLOCK]`. This is vector IR, because the compiler
    turns no loop into a comparison mask.
    """
    signature = types.int64(
        coords, types.intp, types.intp, point, types.intp, types.boolean, coords.dtype, out
    )

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, start, stride, _, dims, cityblock, bound, _ = args
        coords, point, out = simd.data(context, builder, signature, args, 0, 3, 7)

        def gap(axis: Any) -> Any:
            values = simd.load(builder, coords, builder.add(start, builder.mul(axis, stride)), BLOCK)
            return builder.fsub(values, simd.spread(builder, builder.load(builder.gep(point, [axis])), BLOCK))

        distances = add_axes(builder, gap, ir.VectorType(bound.type, BLOCK), dims, cityblock)
        simd.store(builder, distances, out, start.type(0))
        return simd.bits(builder, builder.fcmp_ordered("<=", distances, simd.spread(builder, bound, BLOCK)))

    return signature, generate


@intrinsic
def least_lanes(_: Any, block: Any, size: Any) -> Any:
    """A bit for each of the first `size` distances in `block` that is the least of them."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (block,) = simd.data(context, builder, signature, args, 0)
        values = simd.load(builder, block, args[1].type(0), BLOCK)
        inside = simd.first_lanes(builder, args[1], BLOCK)
        values = builder.select(inside, values, values.type([np.inf] * BLOCK))
        least = simd.call(builder, "vector.reduce.fmin", values.type.element, values)
        return simd.bits(builder, builder.fcmp_ordered("==", values, simd.spread(builder, least, BLOCK)))

    return types.int64(block, types.int32), generate


def as_columns(points: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """`points` (N, P, D) axis by axis, in whole blocks. Padding and what the flat mask omits are NaN.

    NaN is within no bound.
    """
    items, count, dims = points.shape
    # An odd number of blocks, so that the axes of one block do not all fall into the same cache sets.
    columns = np.empty((items, dims, (-(-count // BLOCK) | 1) * BLOCK), points.dtype)
    columns[:, :, :count] = points.transpose(0, 2, 1)
    columns[:, :, count:] = np.nan
    if len(valid):
        np.copyto(columns[:, :, :count], np.nan, where=~valid.reshape(items, 1, count))
    return columns


def generic_dims(dims: int) -> int | None:
    """A kernel's `any_dims` argument. None compiles a variant with three axes, whose loops unroll."""
    return None if dims == 3 else dims
