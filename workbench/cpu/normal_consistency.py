"""How much the normals of faces that share an edge differ, with the gradient.

One pass over the faces adds up the normals at each edge, and a second compares each face with those sums.
Both add in the order of the faces, on one thread, so no result depends on the number of threads.
"""

import numpy as np
import torch
from torch import Tensor

from workbench.checks import FLATNESS_CAP, flatness
from workbench.cpu.jit import array, inline, kernel
from workbench.cpu.threads import in_sequence
from workbench.cpu.vectors import Vector, cross, dot, load, minus

_PIECE = 1 << 16  # Faces between two chances for Ctrl-C.


def normal_consistency(
    verts: Tensor, corners: Tensor, side_edges: Tensor, num_edges: int
) -> tuple[Tensor, Tensor]:
    """See `portable.normal_consistency.normal_consistency`."""
    positions, count = array(verts).reshape(-1, *verts.shape[-2:]), len(corners) // 3
    mesh = positions, array(corners).reshape(count, 3), array(side_edges).reshape(count, 3)
    faces, sums = np.empty((len(positions) * count, 5)), np.zeros((len(positions), num_edges, 4))
    terms = np.empty((2, *verts.shape[:-2], count), positions.dtype)
    gradient = np.zeros(verts.shape, positions.dtype)
    for start, stop in in_sequence(len(faces), _PIECE):
        _sum_normals(start, stop, *mesh, flatness(verts.dtype), FLATNESS_CAP, faces, sums)
    for start, stop in in_sequence(len(faces), _PIECE):
        _compare(start, stop, *mesh, faces, sums, terms.reshape(2, -1), gradient.reshape(positions.shape))
    return torch.from_numpy(terms), torch.from_numpy(gradient)


@kernel
def _sum_normals(
    start: int,
    stop: int,
    verts: np.ndarray,
    corners: np.ndarray,
    side_edges: np.ndarray,
    tolerance: float,
    cap: float,
    faces: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each face's unit normal and a 1 to the `sums` of its edges.

    Its row of `faces` keeps that normal, and twice the area as two factors, whose product could overflow. The
    first is 0 for a flat face.
    """
    for row in range(start, stop):
        item, face = divmod(row, len(corners))
        a, b, c = _triangle(verts[item], corners[face])
        ab, bc = minus(b, a), minus(c, b)
        reach = max(_largest(ab), _largest(minus(c, a)))
        size = max(reach, _largest(bc))
        reach = reach if reach > 0 else 1.0
        size = size if size > 0 else 1.0
        normal = cross(_divided(ab, size), _divided(bc, size))
        length = np.sqrt(dot(normal, normal))
        faces[row, 3] = 0
        if length <= min(max(tolerance * _largest(a) / reach / 2, tolerance), cap):  # `checks.is_flat`
            continue
        normal = _divided(normal, length)
        faces[row, 0], faces[row, 1], faces[row, 2] = normal
        faces[row, 3], faces[row, 4] = length * size, size
        for side in range(3):
            total = sums[item, side_edges[face, side]]
            for axis in range(3):
                total[axis] += faces[row, axis]
            total[3] += 1


@kernel
def _compare(
    start: int,
    stop: int,
    verts: np.ndarray,
    corners: np.ndarray,
    side_edges: np.ndarray,
    faces: np.ndarray,
    sums: np.ndarray,
    terms: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Write each face's cost and partners into `terms` (2, N F), and add its share of `gradient`."""
    for row in range(start, stop):
        terms[0, row] = terms[1, row] = 0
        if faces[row, 3] == 0:
            continue
        item, face = divmod(row, len(corners))
        normal, turn, cost, partners = load(faces[row]), (0.0, 0.0, 0.0), 0.0, 0.0
        for side in range(3):
            total = sums[item, side_edges[face, side]]
            deviation = minus(normal, _divided(load(total), total[3]))
            cost += total[3] * dot(deviation, deviation)
            partners += total[3] - 1
            turn = _plus_times(turn, 2 * total[3], deviation)
        terms[0, row], terms[1, row] = cost, partners
        turn = _divided(_plus_times(turn, -dot(normal, turn), normal), faces[row, 3])
        triangle = _triangle(verts[item], corners[face])
        for corner in range(3):
            opposite = minus(triangle[(corner + 2) % 3], triangle[(corner + 1) % 3])
            share, out = _divided(cross(turn, opposite), faces[row, 4]), gradient[item, corners[face, corner]]
            for axis in range(3):
                out[axis] += share[axis]


@inline
def _triangle(verts: np.ndarray, corners: np.ndarray) -> tuple[Vector, Vector, Vector]:
    return load(verts[corners[0]]), load(verts[corners[1]]), load(verts[corners[2]])


@inline
def _largest(a: Vector) -> float:
    return max(abs(a[0]), abs(a[1]), abs(a[2]))


@inline
def _divided(a: Vector, divisor: float) -> Vector:
    return a[0] / divisor, a[1] / divisor, a[2] / divisor


@inline
def _plus_times(a: Vector, factor: float, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]
