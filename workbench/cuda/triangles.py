"""The squared distance from a point to a triangle inside kernels, rounded as in `portable.closest`."""

import triton
import triton.language as tl

from workbench.cuda.vectors import cross, dot, has_area, select, subtract

_THIN_RATIO = tl.constexpr(2.0**-6)  # As in `portable.closest`.


@triton.jit
def distance_to_triangle(
    p: tl.tuple, a: tl.tuple, b: tl.tuple, c: tl.tuple, TOLERANCE: tl.constexpr
) -> tl.tuple:
    """The squared distance, and the region: corner 0 to 2, side 3 to 5, or 6 plus the base corner inside.

    A triangle that is flatter than `TOLERANCE` counts as its three sides.
    """
    best, region = _distance_to_side(p, a, b, 0)
    distance, side_region = _distance_to_side(p, b, c, 1)
    best, region = tl.where(distance < best, distance, best), tl.where(distance < best, side_region, region)
    distance, side_region = _distance_to_side(p, c, a, 2)
    best, region = tl.where(distance < best, distance, best), tl.where(distance < best, side_region, region)

    base = _base_corner(a, b, c)
    origin = _corner(base, a, b, c)
    ab, ac, ap = (
        subtract(_corner(base, b, c, a), origin),
        subtract(_corner(base, c, a, b), origin),
        subtract(p, origin),
    )
    normal = cross(ab, ac)
    squared, height = dot(normal, normal), dot(ap, normal)
    weight_b, weight_c = dot(cross(ap, ac), normal), dot(cross(ab, ap), normal)
    has_plane = squared > TOLERANCE * TOLERANCE * dot(ab, ab) * dot(ac, ac)
    is_interior = has_plane & (weight_b > 0) & (weight_c > 0) & (weight_b + weight_c < squared)
    return tl.where(is_interior, height * height / squared, best), tl.where(is_interior, 6 + base, region)


@triton.jit
def _base_corner(a: tl.tuple, b: tl.tuple, c: tl.tuple) -> tl.tensor:
    """The corner to measure from: 0, or a thin face's widest, since its long sides' cross product cancels."""
    ab, ac, bc = subtract(b, a), subtract(c, a), subtract(c, b)
    normal, to_b, to_c = cross(ab, ac), dot(ab, ab), dot(ac, ac)
    keeps_first = has_area(dot(normal, normal), ab, ac, _THIN_RATIO) | (tl.maximum(to_b, to_c) <= dot(bc, bc))
    return tl.where(keeps_first, 0, tl.where(to_c >= to_b, 1, 2))


@triton.jit
def _corner(index: tl.tensor, a: tl.tuple, b: tl.tuple, c: tl.tuple) -> tl.tuple:
    return select(index == 0, a, select(index == 1, b, c))


@triton.jit
def _distance_to_side(p: tl.tuple, start: tl.tuple, end: tl.tuple, SIDE: tl.constexpr) -> tl.tuple:
    # From the lexicographically lower end, so that both faces at an edge round alike.
    swap = (start[1] > end[1]) | ((start[1] == end[1]) & (start[2] > end[2]))
    swap = (start[0] > end[0]) | ((start[0] == end[0]) & swap)
    a, b = select(swap, end, start), select(swap, start, end)
    ab, ap, bp = subtract(b, a), subtract(p, a), subtract(p, b)
    along, length, across = dot(ap, ab), dot(ab, ab), cross(ap, ab)
    before = along <= 0
    beyond, to_corner = before | (along >= length), select(before, ap, bp)
    corner = tl.where(before == swap, (SIDE + 1) % 3, SIDE)
    return tl.where(beyond, dot(to_corner, to_corner), dot(across, across) / length), tl.where(
        beyond, corner, 3 + SIDE
    )
