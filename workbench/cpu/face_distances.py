"""The distance from a point to a triangle, rounded as in `portable.closest`, and a bound on that rounding."""

import numpy as np

from workbench.cpu.jit import inline, signed
from workbench.cpu.vectors import Vector, as_vector, cross, dot, has_area, subtract

# As in `portable.closest`, which explains them.
MIN_SINE = 2.0**-27
BOX_DISTANCE_FACTOR = 1 - 1e-12
_THIN_RATIO = 2.0**-6

_ROUNDING = 2.0**-47  # The relative error of a well-shaped face's distance is several times less.
_MAX_RELATIVE_ERROR = 1e-3  # A face with more relies on counting as no nearer than its box.
_TINY_SQUARE = 1e-200  # Products with a smaller square may underflow.
_UNDERFLOW = 1e-50  # What other faces' distances lose to underflow is less than this.

Corners = tuple[Vector, Vector, Vector]


@inline
def as_corners(triangle: np.ndarray) -> Corners:
    return as_vector(triangle[0]), as_vector(triangle[1]), as_vector(triangle[2])


@inline
def distance_to_face(p: Vector, corners: Corners, tolerance: float, bound: float) -> tuple[float, int]:
    """The squared distance and the closest region, or inf if the face is beyond `bound`.

    It has no loop, so that a loop around it can be vectorized.
    """
    a, b, c = corners
    base_corner, origin, ab, ac, normal = _plane(corners)
    ap, squared_normal, is_inside = subtract(p, origin), dot(normal, normal), False
    distance, region = np.inf, 6 + base_corner
    if _has_plane(squared_normal, ab, ac, tolerance):
        height = dot(ap, normal)
        distance = height * height / squared_normal
        if distance > 1.01 * bound + 1e-20 * dot(ap, ap):
            return np.inf, 0
        weight_b, weight_c = dot(cross(ap, ac), normal), dot(cross(ab, ap), normal)
        is_inside = (weight_b > 0) & (weight_c > 0) & (weight_b + weight_c < squared_normal)
    if not is_inside:
        # With the casts, numba compiles the helper once, and not for each constant.
        nearest = _nearer(_distance_to_side(p, a, b, signed(0)), _distance_to_side(p, b, c, signed(1)))
        distance, region = _nearer(nearest, _distance_to_side(p, c, a, signed(2)))
    if distance > bound:
        return np.inf, 0
    gaps = _gap(p[0], a[0], b[0], c[0]), _gap(p[1], a[1], b[1], c[1]), _gap(p[2], a[2], b[2], c[2])
    return larger(distance, dot(gaps, gaps) * BOX_DISTANCE_FACTOR), region


@inline
def _plane(corners: Corners) -> tuple[int, Vector, Vector, Vector, Vector]:
    """The number and position of the corner to measure from, the two sides there, and their cross product."""
    a, b, c = corners
    ab, ac, bc = subtract(b, a), subtract(c, a), subtract(c, b)
    normal = cross(ab, ac)
    if has_area(dot(normal, normal), ab, ac, _THIN_RATIO) or larger(dot(ab, ab), dot(ac, ac)) <= dot(bc, bc):
        return 0, a, ab, ac, normal
    # A needle's two long sides cancel in their cross product, so start from the widest corner.
    base_corner, first, second, third = (1, b, c, a) if dot(ac, ac) >= dot(ab, ab) else (2, c, a, b)
    ab, ac = subtract(second, first), subtract(third, first)
    return base_corner, first, ab, ac, cross(ab, ac)


@inline
def _has_plane(squared_normal: float, ab: Vector, ac: Vector, tolerance: float) -> bool:
    return squared_normal > tolerance * tolerance * dot(ab, ab) * dot(ac, ac)


@inline
def _distance_to_side(p: Vector, a: Vector, b: Vector, side: int) -> tuple[float, int]:
    """The squared distance and the closest region, for the side number `side`, from `a` to `b`."""
    corner_a, corner_b = side, (side + 1) % 3
    # From the lexicographically lower end, so that both faces at an edge round alike.
    if (a[0] > b[0]) | (a[0] == b[0]) & ((a[1] > b[1]) | (a[1] == b[1]) & (a[2] > b[2])):
        a, b, corner_a, corner_b = b, a, corner_b, corner_a
    ab, ap = subtract(b, a), subtract(p, a)
    along, squared_length = dot(ap, ab), dot(ab, ab)
    if along <= 0:
        return dot(ap, ap), corner_a
    if along >= squared_length:
        return dot(subtract(p, b), subtract(p, b)), corner_b
    across = cross(ap, ab)
    return dot(across, across) / squared_length, 3 + side


@inline
def _nearer(first: tuple[float, int], second: tuple[float, int]) -> tuple[float, int]:
    return second if second[0] < first[0] else first


@inline
def _gap(x: float, a: float, b: float, c: float) -> float:
    """The distance from `x` to the interval that a, b and c span."""
    return larger(larger(smaller(smaller(a, b), c) - x, x - larger(larger(a, b), c)), 0.0)


@inline
def larger(a: float, b: float) -> float:
    return a if a > b else b  # One instruction, where max() also has to look for NaN.


@inline
def smaller(a: float, b: float) -> float:
    return a if a < b else b


@inline
def rounding_error(corners: Corners, tolerance: float) -> tuple[float, float]:
    """How far the root of `distance_to_face` may be off: a share of the true distance, plus a length.

    A face that is too flat to have a plane is taken to consist of its sides.
    """
    _, _, ab, ac, normal = _plane(corners)
    squares = dot(ab, ab), dot(ac, ac), dot(subtract(ac, ab), subtract(ac, ab)), dot(normal, normal)
    squared_length, relative = larger(larger(squares[0], squares[1]), squares[2]), _ROUNDING
    if _has_plane(squares[3], ab, ac, tolerance):
        # The plane's tilt, and how far past a tip the inside seems to reach, grow with length over width.
        relative *= squared_length / np.sqrt(squares[3])
    share = relative  # Of the face's length.
    if relative > _MAX_RELATIVE_ERROR:
        relative, share = 1 - BOX_DISTANCE_FACTOR, 2.0
    for square in squares:
        if 0 < square < _TINY_SQUARE:
            relative, share = 1.0, 2.0
    return relative, share * np.sqrt(squared_length) + _UNDERFLOW
