"""How much the normals of faces that share an edge differ, with the gradient.

A lane works on one face, and writes a row for each of its corners. torch adds those rows up, by edge after
the first kernel and by vertex after the second, so `torch.use_deterministic_algorithms` governs the order.
"""

from math import prod

import triton
import triton.language as tl
from torch import Tensor

from workbench.checks import MAX_FLATNESS_TOLERANCE, flatness_tolerance
from workbench.cuda.launch import Kernel, ceil_div, clamp_index, cost, program_index
from workbench.cuda.rounding import divide
from workbench.cuda.vectors import (
    add_scaled,
    cross,
    divide_vector,
    dot,
    load_triangle,
    load_vector,
    norm,
    store_vector,
    subtract,
)

_BLOCK = tl.constexpr(128)
_MAX_FLATNESS_TOLERANCE = tl.constexpr(MAX_FLATNESS_TOLERANCE)


def normal_consistency(
    verts: Tensor, corners: Tensor, side_edges: Tensor, num_edges: int
) -> tuple[Tensor, Tensor]:
    """See `portable.normal_consistency.normal_consistency`."""
    batch, count = verts.shape[:-2], len(corners) // 3
    programs, work = prod(batch) * ceil_div(count, _BLOCK.value), cost(verts, 512 * _BLOCK.value)
    mesh = verts.contiguous(), corners.contiguous(), verts.shape[-2], count
    tolerance = flatness_tolerance(verts.dtype)
    entries = verts.new_empty((*batch, 3 * count, 4))
    _store_normals.launch(programs, work, *mesh, entries, FLATNESS=tolerance, warps=4)
    sums = verts.new_zeros((*batch, num_edges, 4)).index_add_(-2, side_edges, entries)
    terms, grad_corners = verts.new_empty((2, *batch, count)), verts.new_empty((*batch, 3 * count, 3))
    _compare_normals.launch(
        programs,
        work,
        *(*mesh, side_edges.contiguous(), sums, terms, grad_corners, num_edges, prod(batch)),
        FLATNESS=tolerance,
        warps=4,
    )
    return terms, verts.new_zeros(verts.shape).index_add_(-2, corners, grad_corners)


@Kernel
def _store_normals(
    first_program: tl.int64,
    verts: tl.tensor,
    corners: tl.tensor,
    num_verts: tl.int64,
    count: tl.int64,
    entries: tl.tensor,
    FLATNESS: tl.constexpr,
) -> None:
    """Write `entries` (N, 3 F, 4): for each side its face's unit normal and a 1, or zeros if it is flat."""
    item, face = _program_faces(program_index(first_program), count)
    in_bounds = face < count
    indices = load_vector(corners + face * 3, in_bounds)
    triangle = load_triangle(verts + item * num_verts * 3, num_verts, indices, in_bounds)
    _, normal, _, _, is_used = _measure_face(triangle, FLATNESS)
    for side in tl.static_range(3):
        pointer = entries + ((item * count + face) * 3 + side) * 4
        store_vector(pointer, normal, in_bounds)
        tl.store(pointer + 3, tl.where(is_used, 1.0, 0.0), in_bounds)


@Kernel
def _compare_normals(
    first_program: tl.int64,
    verts: tl.tensor,
    corners: tl.tensor,
    num_verts: tl.int64,
    count: tl.int64,
    side_edges: tl.tensor,
    sums: tl.tensor,
    terms: tl.tensor,
    grad_corners: tl.tensor,
    num_edges: tl.int64,
    items: tl.int64,
    FLATNESS: tl.constexpr,
) -> None:
    """Compare each face's normal with the mean at its edges, from the edges' `sums` (N, E, 4).

    `terms` (2, N, F) gets each face's loss and its number of neighbors, and `grad_corners` (N, 3 F, 3) the
    gradient at each corner.
    """
    item, face = _program_faces(program_index(first_program), count)
    in_bounds, row = face < count, item * count + face
    indices = load_vector(corners + face * 3, in_bounds)
    triangle = load_triangle(verts + item * num_verts * 3, num_verts, indices, in_bounds)
    sides, normal, length, size, is_used = _measure_face(triangle, FLATNESS)
    zero = tl.zeros((_BLOCK,), verts.dtype.element_ty)
    total, num_pairs, grad_normal = zero, zero, (zero, zero, zero)
    for side in tl.static_range(3):
        edge = clamp_index(tl.load(side_edges + face * 3 + side, in_bounds, 0), num_edges)
        pointer = sums + (item * num_edges + edge) * 4
        face_count = tl.load(pointer + 3, in_bounds & is_used, 1)
        deviation = subtract(normal, divide_vector(load_vector(pointer, in_bounds & is_used), face_count))
        total += face_count * dot(deviation, deviation)
        num_pairs += face_count - 1
        grad_normal = add_scaled(grad_normal, 2 * face_count, deviation)
    tl.store(terms + row, total, in_bounds)
    tl.store(terms + items * count + row, num_pairs, in_bounds)
    grad_normal = divide_vector(
        divide_vector(add_scaled(grad_normal, -dot(normal, grad_normal), normal), length), size
    )
    for corner in tl.static_range(3):
        store_vector(
            grad_corners + (row * 3 + corner) * 3, cross(grad_normal, sides[(corner + 1) % 3]), in_bounds
        )


@triton.jit
def _program_faces(program: tl.tensor, count: tl.tensor) -> tl.tuple:
    """A program's item, and its block of faces."""
    blocks = tl.cdiv(count, _BLOCK)
    return program // blocks, program % blocks * _BLOCK + tl.arange(0, _BLOCK)


@triton.jit
def _measure_face(triangle: tl.tuple, FLATNESS: tl.constexpr) -> tl.tuple:
    """The sides divided by `size`, the unit normal, its `length` before that, `size`, and whether to use it.

    A face that `checks.is_flat` is not used, and has a normal of 0 and a length of 1. A NaN corner is used.
    """
    a, b, c = triangle
    ab, bc, ca = subtract(b, a), subtract(c, b), subtract(a, c)
    longest_at_a = tl.maximum(_max_abs(ab), _max_abs(ca))
    size = tl.maximum(longest_at_a, _max_abs(bc))
    size, longest_at_a = tl.where(size > 0, size, 1), tl.where(longest_at_a > 0, longest_at_a, 1)
    sides = divide_vector(ab, size), divide_vector(bc, size), divide_vector(ca, size)
    normal = cross(sides[0], sides[1])
    length, tolerance = norm(normal), tl.full((), FLATNESS, size.dtype)
    allowance = tl.maximum(tolerance * divide(_max_abs(a), longest_at_a) * 0.5, tolerance)
    flat = length <= tl.minimum(allowance, tl.full((), _MAX_FLATNESS_TOLERANCE, size.dtype))
    length = tl.where(flat, 1, length)
    normal = tl.where(flat, 0, normal[0]), tl.where(flat, 0, normal[1]), tl.where(flat, 0, normal[2])
    return sides, divide_vector(normal, length), length, size, ~flat


@triton.jit
def _max_abs(a: tl.tuple) -> tl.tensor:
    return tl.maximum(tl.maximum(tl.abs(a[0]), tl.abs(a[1])), tl.abs(a[2]))
