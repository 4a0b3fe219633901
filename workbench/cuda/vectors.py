"""3-vectors inside kernels, as tuples of float64. Sums run in the same order as in `portable.vectors`."""

import triton
import triton.language as tl


@triton.jit
def widened(a: tl.tuple) -> tl.tuple:
    return a[0].to(tl.float64), a[1].to(tl.float64), a[2].to(tl.float64)


@triton.jit
def minus(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@triton.jit
def dot(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@triton.jit
def cross(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@triton.jit
def least(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return tl.minimum(a[0], b[0]), tl.minimum(a[1], b[1]), tl.minimum(a[2], b[2])


@triton.jit
def most(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return tl.maximum(a[0], b[0]), tl.maximum(a[1], b[1]), tl.maximum(a[2], b[2])


@triton.jit
def choose(condition: tl.tensor, a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return tl.where(condition, a[0], b[0]), tl.where(condition, a[1], b[1]), tl.where(condition, a[2], b[2])


@triton.jit
def has_area(squared_cross: tl.tensor, ab: tl.tuple, ac: tl.tuple, FLATNESS: tl.constexpr) -> tl.tensor:
    """Whether the triangles with these two sides are more than lines, to within `FLATNESS`."""
    size = tl.maximum(dot(ab, ab), dot(ac, ac)) * FLATNESS
    return squared_cross > size * size
