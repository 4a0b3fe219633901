"""3-vectors inside kernels, as float64 tuples. Sums run in the same order as in `portable.vectors`."""

import numpy as np

from workbench.cpu.jit import inline

Vector = tuple[float, float, float]


@inline
def as_vector(row: np.ndarray) -> Vector:
    return np.float64(row[0]), np.float64(row[1]), np.float64(row[2])


@inline
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def add_scaled(a: Vector, factor: float, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inline
def scaled(factor: float, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@inline
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def has_area(squared_cross: float, ab: Vector, ac: Vector, flatness: float) -> bool:
    """Whether the triangle with the sides `ab` and `ac` is not degenerate.

    `squared_cross` is the squared length of their cross product, and `flatness` is the smallest ratio of the
    triangle's height to its length that counts.
    """
    size = flatness * max(dot(ab, ab), dot(ac, ac))
    return squared_cross > size * size
