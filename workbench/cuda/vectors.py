"""3-vectors inside kernels, as tuples of coordinates. Sums run in the same order as in `portable.vectors`."""

import triton
import triton.language as tl

from workbench.cuda.launch import clamp_index
from workbench.cuda.rounding import divide, sqrt


@triton.jit
def load_vector(pointer: tl.tensor, mask: tl.tensor) -> tl.tuple:
    return tl.load(pointer, mask, 0), tl.load(pointer + 1, mask, 0), tl.load(pointer + 2, mask, 0)


@triton.jit
def store_vector(pointer: tl.tensor, a: tl.tuple, mask: tl.tensor) -> None:
    for axis in tl.static_range(3):
        tl.store(pointer + axis, a[axis].to(pointer.dtype.element_ty), mask)


@triton.jit
def load_triangle(verts: tl.tensor, num_verts: tl.tensor, face: tl.tuple, mask: tl.tensor) -> tl.tuple:
    """The positions of a face's three corners. Indices that are out of range are clamped."""
    return (
        load_vector(verts + clamp_index(face[0], num_verts) * 3, mask),
        load_vector(verts + clamp_index(face[1], num_verts) * 3, mask),
        load_vector(verts + clamp_index(face[2], num_verts) * 3, mask),
    )


@triton.jit
def to_float64(a: tl.tuple) -> tl.tuple:
    return a[0].to(tl.float64), a[1].to(tl.float64), a[2].to(tl.float64)


@triton.jit
def subtract(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@triton.jit
def add_scaled(a: tl.tuple, factor: tl.tensor, b: tl.tuple) -> tl.tuple:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@triton.jit
def divide_vector(a: tl.tuple, divisor: tl.tensor) -> tl.tuple:
    return divide(a[0], divisor), divide(a[1], divisor), divide(a[2], divisor)


@triton.jit
def dot(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@triton.jit
def norm(a: tl.tuple) -> tl.tensor:
    return sqrt(dot(a, a))


@triton.jit
def cross(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@triton.jit
def minimum(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return tl.minimum(a[0], b[0]), tl.minimum(a[1], b[1]), tl.minimum(a[2], b[2])


@triton.jit
def maximum(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return tl.maximum(a[0], b[0]), tl.maximum(a[1], b[1]), tl.maximum(a[2], b[2])


@triton.jit
def select(condition: tl.tensor, a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return tl.where(condition, a[0], b[0]), tl.where(condition, a[1], b[1]), tl.where(condition, a[2], b[2])


@triton.jit
def has_area(squared_cross: tl.tensor, ab: tl.tuple, ac: tl.tuple, FLATNESS: tl.constexpr) -> tl.tensor:
    """Whether triangles with sides `ab` and `ac` are not degenerate. `squared_cross` is |ab x ac|^2."""
    size = tl.maximum(dot(ab, ab), dot(ac, ac)) * FLATNESS
    return squared_cross > size * size
