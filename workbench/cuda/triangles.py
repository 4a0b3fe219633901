"""The squared distance from a point to a triangle inside kernels, rounded as in `portable.closest`."""

import triton
import triton.language as tl

from workbench.cuda.vectors import choose, cross, dot, has_area, minus

_THIN = tl.constexpr(2.0**-6)  # As in `portable.closest`.


@triton.jit
def to_triangle(p: tl.tuple, a: tl.tuple, b: tl.tuple, c: tl.tuple, TOLERANCE: tl.constexpr) -> tl.tuple:
    """The squared distance and the region. A triangle flatter than `TOLERANCE` is only its sides."""
    best, region = _to_side(p, a, b, 0)
    distance, part = _to_side(p, b, c, 1)
    best, region = tl.where(distance < best, distance, best), tl.where(distance < best, part, region)
    distance, part = _to_side(p, c, a, 2)
    best, region = tl.where(distance < best, distance, best), tl.where(distance < best, part, region)

    base = _base_corner(a, b, c)
    origin = _corner(base, a, b, c)
    ab, ac, ap = (
        minus(_corner(base, b, c, a), origin),
        minus(_corner(base, c, a, b), origin),
        minus(p, origin),
    )
    normal = cross(ab, ac)
    squared, height = dot(normal, normal), dot(ap, normal)
    at_b, at_c = dot(cross(ap, ac), normal), dot(cross(ab, ap), normal)
    has_plane = squared > TOLERANCE * TOLERANCE * dot(ab, ab) * dot(ac, ac)
    inside = has_plane & (at_b > 0) & (at_c > 0) & (at_b + at_c < squared)
    return tl.where(inside, height * height / squared, best), tl.where(inside, 6 + base, region)


@triton.jit
def _base_corner(a: tl.tuple, b: tl.tuple, c: tl.tuple) -> tl.tensor:
    """0, or a thin face's widest corner: a needle's two long sides would cancel in their cross product."""
    ab, ac, bc = minus(b, a), minus(c, a), minus(c, b)
    normal, to_b, to_c = cross(ab, ac), dot(ab, ab), dot(ac, ac)
    stays = has_area(dot(normal, normal), ab, ac, _THIN) | (tl.maximum(to_b, to_c) <= dot(bc, bc))
    return tl.where(stays, 0, tl.where(to_c >= to_b, 1, 2))


@triton.jit
def _corner(index: tl.tensor, a: tl.tuple, b: tl.tuple, c: tl.tuple) -> tl.tuple:
    return choose(index == 0, a, choose(index == 1, b, c))


@triton.jit
def _to_side(p: tl.tuple, start: tl.tuple, end: tl.tuple, SIDE: tl.constexpr) -> tl.tuple:
    # From the lexicographically lower end, so that both faces at an edge round alike.
    swap = (start[1] > end[1]) | ((start[1] == end[1]) & (start[2] > end[2]))
    swap = (start[0] > end[0]) | ((start[0] == end[0]) & swap)
    a, b = choose(swap, end, start), choose(swap, start, end)
    ab, ap, bp = minus(b, a), minus(p, a), minus(p, b)
    along, length, across = dot(ap, ab), dot(ab, ab), cross(ap, ab)
    before = along <= 0
    beyond, gap = before | (along >= length), choose(before, ap, bp)
    corner = tl.where(before == swap, (SIDE + 1) % 3, SIDE)
    return tl.where(beyond, dot(gap, gap), dot(across, across) / length), tl.where(beyond, corner, 3 + SIDE)
