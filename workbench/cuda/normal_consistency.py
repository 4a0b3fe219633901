"""How much the normals of faces that share an edge differ, with the gradient.

A lane works on one face, and writes a row for each of its corners. torch adds those rows up, by edge after
the first kernel and by vertex after the second, so `torch.use_deterministic_algorithms` governs the order.
"""

from math import prod

import triton
import triton.language as tl
from torch import Tensor

from workbench.checks import FLATNESS_CAP, flatness
from workbench.cuda.launch import Kernel, ceil_div, clamped, cost, program_number
from workbench.cuda.rounding import divide
from workbench.cuda.vectors import (
    cross,
    divided,
    dot,
    load_triangle,
    load_vector,
    minus,
    norm,
    plus_times,
    store_vector,
)

_BLOCK = tl.constexpr(128)
_CAP = tl.constexpr(FLATNESS_CAP)


def normal_consistency(
    verts: Tensor, corners: Tensor, side_edges: Tensor, num_edges: int
) -> tuple[Tensor, Tensor]:
    """See `portable.normal_consistency.normal_consistency`."""
    batch, count = verts.shape[:-2], len(corners) // 3
    programs, work = prod(batch) * ceil_div(count, _BLOCK.value), cost(verts, 512 * _BLOCK.value)
    mesh = verts.contiguous(), corners.contiguous(), verts.shape[-2], count
    tolerance = flatness(verts.dtype)
    entries = verts.new_empty((*batch, 3 * count, 4))
    _spread_normals.launch(programs, work, *mesh, entries, FLATNESS=tolerance, warps=4)
    sums = verts.new_zeros((*batch, num_edges, 4)).index_add_(-2, side_edges, entries)
    terms, shares = verts.new_empty((2, *batch, count)), verts.new_empty((*batch, 3 * count, 3))
    _compare_normals.launch(
        programs,
        work,
        *(*mesh, side_edges.contiguous(), sums, terms, shares, num_edges, prod(batch)),
        FLATNESS=tolerance,
        warps=4,
    )
    return terms, verts.new_zeros(verts.shape).index_add_(-2, corners, shares)


@Kernel
def _spread_normals(
    first: tl.int64,
    verts: tl.tensor,
    corners: tl.tensor,
    num_verts: tl.int64,
    count: tl.int64,
    entries: tl.tensor,
    FLATNESS: tl.constexpr,
) -> None:
    """`entries` (N, 3 F, 4): on each side its face's unit normal and a 1, or zeros if the face is flat."""
    item, face = _faces_of(program_number(first), count)
    inside = face < count
    indices = load_vector(corners + face * 3, inside)
    triangle = load_triangle(verts + item * num_verts * 3, num_verts, indices, inside)
    _, normal, _, _, usable = _measure_face(triangle, FLATNESS)
    for side in tl.static_range(3):
        at = entries + ((item * count + face) * 3 + side) * 4
        store_vector(at, normal, inside)
        tl.store(at + 3, tl.where(usable, 1.0, 0.0), inside)


@Kernel
def _compare_normals(
    first: tl.int64,
    verts: tl.tensor,
    corners: tl.tensor,
    num_verts: tl.int64,
    count: tl.int64,
    side_edges: tl.tensor,
    sums: tl.tensor,
    terms: tl.tensor,
    shares: tl.tensor,
    num_edges: tl.int64,
    items: tl.int64,
    FLATNESS: tl.constexpr,
) -> None:
    """From the edges' `sums` (N, E, 4): `terms` (2, N, F), and the corners' `shares` of the gradient."""
    item, face = _faces_of(program_number(first), count)
    inside, row = face < count, item * count + face
    indices = load_vector(corners + face * 3, inside)
    triangle = load_triangle(verts + item * num_verts * 3, num_verts, indices, inside)
    sides, normal, length, size, usable = _measure_face(triangle, FLATNESS)
    zero = tl.zeros((_BLOCK,), verts.dtype.element_ty)
    total, partners, turn = zero, zero, (zero, zero, zero)
    for side in tl.static_range(3):
        edge = clamped(tl.load(side_edges + face * 3 + side, inside, 0), num_edges)
        at = sums + (item * num_edges + edge) * 4
        sharing = tl.load(at + 3, inside & usable, 1)
        deviation = minus(normal, divided(load_vector(at, inside & usable), sharing))
        total += sharing * dot(deviation, deviation)
        partners += sharing - 1
        turn = plus_times(turn, 2 * sharing, deviation)
    tl.store(terms + row, total, inside)
    tl.store(terms + items * count + row, partners, inside)
    turn = divided(divided(plus_times(turn, -dot(normal, turn), normal), length), size)
    for corner in tl.static_range(3):
        store_vector(shares + (row * 3 + corner) * 3, cross(turn, sides[(corner + 1) % 3]), inside)


@triton.jit
def _faces_of(program: tl.tensor, count: tl.tensor) -> tl.tuple:
    """A program's item, and its block of faces."""
    blocks = tl.cdiv(count, _BLOCK)
    return program // blocks, program % blocks * _BLOCK + tl.arange(0, _BLOCK)


@triton.jit
def _measure_face(triangle: tl.tuple, FLATNESS: tl.constexpr) -> tl.tuple:
    """The sides divided by `size`, the unit normal, its `length` before that, `size`, and whether to use it.

    A face that `checks.is_flat` is not used, and has a normal of 0 and a length of 1. A NaN corner is used.
    """
    a, b, c = triangle
    ab, bc, ca = minus(b, a), minus(c, b), minus(a, c)
    reach = tl.maximum(_largest(ab), _largest(ca))
    size = tl.maximum(reach, _largest(bc))
    size, reach = tl.where(size > 0, size, 1), tl.where(reach > 0, reach, 1)
    sides = divided(ab, size), divided(bc, size), divided(ca, size)
    normal = cross(sides[0], sides[1])
    length, tolerance = norm(normal), tl.full((), FLATNESS, size.dtype)
    allowance = tl.maximum(tolerance * divide(_largest(a), reach) * 0.5, tolerance)
    flat = length <= tl.minimum(allowance, tl.full((), _CAP, size.dtype))
    length = tl.where(flat, 1, length)
    normal = tl.where(flat, 0, normal[0]), tl.where(flat, 0, normal[1]), tl.where(flat, 0, normal[2])
    return sides, divided(normal, length), length, size, ~flat


@triton.jit
def _largest(a: tl.tuple) -> tl.tensor:
    return tl.maximum(tl.maximum(tl.abs(a[0]), tl.abs(a[1])), tl.abs(a[2]))
