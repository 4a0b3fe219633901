"""A flat disc around each triangle, which rules out most of a leaf's triangles with a few vector operations.

Seen from afar, hundreds of triangles have a box or a plane that is nearer than the closest point. Only a
handful have such a disc.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from workbench.cpu import simd
from workbench.cpu.jit import kernel
from workbench.cpu.threads import parallel_for
from workbench.cpu.vectors import as_vector, cross, dot, subtract

WIDTH = 16  # The number of discs that are measured as one vector.

# A triangle whose corners lie farther off its disc than this share of the radius gets a ball instead.
_MAX_THICKNESS = 1e-6
# A bound is lowered by this share of itself and of the squared radius. That covers the thickness, and the
# rounding errors of both the bound and the triangle's own distance.
_SLACK = 1e-5


def fit_discs(triangles: np.ndarray) -> np.ndarray:
    """(7, T + WIDTH) the center, unit normal and radius for `triangles` (T, 3, 3). A ball has no normal."""
    discs = np.empty((7, len(triangles) + WIDTH))
    discs[:, len(triangles) :] = 0
    parallel_for(lambda start, stop: _fit(start, stop, triangles, discs), len(triangles), 8192)
    return discs


@kernel
def _fit(start: int, stop: int, triangles: np.ndarray, discs: np.ndarray) -> None:
    for row in range(start, stop):
        a, b, c = as_vector(triangles[row, 0]), as_vector(triangles[row, 1]), as_vector(triangles[row, 2])
        center = (
            (a[0] + b[0] + c[0]) * (1 / 3),
            (a[1] + b[1] + c[1]) * (1 / 3),
            (a[2] + b[2] + c[2]) * (1 / 3),
        )
        a, b, c = subtract(a, center), subtract(b, center), subtract(c, center)
        radius = np.sqrt(max(dot(a, a), dot(b, b), dot(c, c)))
        normal = cross(subtract(b, a), subtract(c, a))
        length = np.sqrt(dot(normal, normal))
        thickness = max(abs(dot(a, normal)), abs(dot(b, normal)), abs(dot(c, normal)))
        # The square of a shorter normal is subnormal, and so inexact.
        scale = 1 / length if length > 1e-100 and thickness < _MAX_THICKNESS * radius * length else 0.0
        for axis in range(3):
            discs[axis, row], discs[3 + axis, row] = center[axis], normal[axis] * scale
        discs[6, row] = radius


@intrinsic
def disc_distances(_: Any, discs: Any, start: Any, point: Any, bound: Any, out: Any) -> Any:
    """Write lower bounds on the squared distances from `point` to WIDTH triangles from `start` to `out`.

    Returns the lane mask of those that are not above `bound`.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        discs, point, out = simd.array_pointers(context, builder, signature, args, 0, 2, 4)
        start, index = args[1], args[1].type
        stride = builder.extract_value(
            context.make_array(signature.args[0])(context, builder, args[0]).shape, 1
        )
        vector = ir.VectorType(ir.DoubleType(), WIDTH)

        def row(number: int) -> Any:
            return simd.load_vector(
                builder, discs, builder.add(start, builder.mul(index(number), stride)), WIDTH
            )

        def square(values: Any) -> Any:
            return builder.fmul(values, values)

        squared = height = zero = vector(None)
        for axis in range(3):
            gap = builder.fsub(
                simd.broadcast(builder, simd.load(builder, point, index(axis)), WIDTH), row(axis)
            )
            squared = builder.fadd(squared, square(gap))
            height = builder.fadd(height, builder.fmul(gap, row(3 + axis)))
        across = simd.maximum(builder, builder.fsub(squared, square(height)), zero)
        beyond = builder.fsub(simd.call_llvm(builder, "sqrt", vector, across), row(6))
        total = builder.fadd(square(height), square(simd.maximum(builder, beyond, zero)))
        slack = builder.fmul(builder.fadd(total, square(row(6))), vector([_SLACK] * WIDTH))
        lowest = builder.fsub(total, slack)
        simd.store_vector(builder, lowest, out, index(0))
        limit = simd.broadcast(builder, args[3], WIDTH)
        return simd.lane_mask(builder, builder.fcmp_unordered("<=", lowest, limit))

    return types.int64(discs, types.intp, point, types.float64, out), generate
