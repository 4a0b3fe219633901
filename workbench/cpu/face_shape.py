"""A face's sides and normal inside kernels, as in `checks.unit_sides` and `checks.is_flat`."""

import numpy as np

from workbench.cpu.jit import inline
from workbench.cpu.vectors import Vector, as_vector, cross, dot, scaled, subtract

Triple = tuple[Vector, Vector, Vector]  # A face's corners, or its sides.

_SMALLEST_SIZE = float(np.finfo(np.float64).tiny)  # Its inverse is finite.


@inline
def triangle_at(verts: np.ndarray, corners: np.ndarray) -> Triple:
    return as_vector(verts[corners[0]]), as_vector(verts[corners[1]]), as_vector(verts[corners[2]])


@inline
def face_shape(triangle: Triple, tolerance: float, cap: float) -> tuple[Triple, Vector, float, float]:
    """The sides scaled to a size of about 1, the cross product of two of them, its length, and that scale.

    The length is 0 for a degenerate face. `tolerance` and `cap` are the least and the most flatness allowed.
    """
    a, b, c = triangle
    ab, bc, ca = subtract(b, a), subtract(c, b), subtract(a, c)
    extent_from_a = max(_max_abs(ab), _max_abs(ca))
    scale = 1 / max(extent_from_a, _max_abs(bc), _SMALLEST_SIZE)
    extent_from_a = extent_from_a if extent_from_a > 0 else 1.0
    sides = scaled(scale, ab), scaled(scale, bc), scaled(scale, ca)
    normal = cross(sides[0], sides[1])
    length = np.sqrt(dot(normal, normal))
    threshold = min(max(tolerance * _max_abs(a) / extent_from_a / 2, tolerance), cap)
    return sides, normal, 0.0 if length <= threshold else length, scale


@inline
def _max_abs(a: Vector) -> float:
    return max(abs(a[0]), abs(a[1]), abs(a[2]))
