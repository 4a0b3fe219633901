"""How much the normals of faces that share an edge differ, with the gradient.

One pass over the faces adds up the normals at each edge, and a second compares each face with those sums.
Both add in the order of the faces, on one thread, so no result depends on the number of threads.
"""

import numpy as np
import torch
from torch import Tensor

from workbench.checks import MAX_FLATNESS_TOLERANCE, flatness_tolerance
from workbench.cpu.face_shape import face_shape, triangle_at
from workbench.cpu.jit import as_array, kernel
from workbench.cpu.threads import sequential_ranges
from workbench.cpu.vectors import add_scaled, as_vector, cross, dot, scaled, subtract

_FACES_PER_RANGE = 1 << 16  # Ctrl-C takes effect between two ranges.


def normal_consistency(
    verts: Tensor, corners: Tensor, side_edges: Tensor, num_edges: int
) -> tuple[Tensor, Tensor]:
    """See `portable.normal_consistency.normal_consistency`."""
    positions, count = as_array(verts).reshape(-1, *verts.shape[-2:]), len(corners) // 3
    mesh = positions, as_array(corners).reshape(count, 3), as_array(side_edges).reshape(count, 3)
    face_table, edge_sums = np.empty((len(positions) * count, 5)), np.zeros((len(positions), num_edges, 4))
    terms = np.empty((2, *verts.shape[:-2], count), positions.dtype)
    gradient = np.zeros(verts.shape, positions.dtype)
    for start, stop in sequential_ranges(len(face_table), _FACES_PER_RANGE):
        _sum_normals(
            start, stop, *mesh, flatness_tolerance(verts.dtype), MAX_FLATNESS_TOLERANCE, face_table, edge_sums
        )
    for start, stop in sequential_ranges(len(face_table), _FACES_PER_RANGE):
        _compare_normals(
            start, stop, *mesh, face_table, edge_sums, terms.reshape(2, -1), gradient.reshape(positions.shape)
        )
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
    face_table: np.ndarray,
    edge_sums: np.ndarray,
) -> None:
    """Add each face's unit normal, and a count of 1, to its edges' rows of `edge_sums` (N, E, 4).

    The face's row of `face_table` (N F, 5) gets that normal, 1 over the length of `face_shape`, and its
    scale. The second of these is 0 for a degenerate face.
    """
    for row in range(start, stop):
        item, face = divmod(row, len(corners))
        _, normal, length, scale = face_shape(triangle_at(verts[item], corners[face]), tolerance, cap)
        face_table[row, 3] = 0
        if length == 0:
            continue
        inverse = 1 / length
        face_table[row, 0], face_table[row, 1], face_table[row, 2] = scaled(inverse, normal)
        face_table[row, 3], face_table[row, 4] = inverse, scale
        for side in range(3):
            total = edge_sums[item, side_edges[face, side]]
            for axis in range(3):
                total[axis] += face_table[row, axis]
            total[3] += 1


@kernel
def _compare_normals(
    start: int,
    stop: int,
    verts: np.ndarray,
    corners: np.ndarray,
    side_edges: np.ndarray,
    face_table: np.ndarray,
    edge_sums: np.ndarray,
    terms: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Write each face's cost and number of pairs into `terms` (2, N F), and add to `gradient` (N, V, 3)."""
    for row in range(start, stop):
        terms[0, row] = terms[1, row] = 0
        if face_table[row, 3] == 0:
            continue
        item, face = divmod(row, len(corners))
        normal, grad_normal, cost, num_pairs = as_vector(face_table[row]), (0.0, 0.0, 0.0), 0.0, 0.0
        for side in range(3):
            total = edge_sums[item, side_edges[face, side]]
            deviation = add_scaled(normal, -1 / total[3], as_vector(total))
            cost += total[3] * dot(deviation, deviation)
            num_pairs += total[3] - 1
            grad_normal = add_scaled(grad_normal, 2 * total[3], deviation)
        terms[0, row], terms[1, row] = cost, num_pairs
        grad_normal = scaled(face_table[row, 3], add_scaled(grad_normal, -dot(normal, grad_normal), normal))
        triangle, scale = triangle_at(verts[item], corners[face]), face_table[row, 4]
        for corner in range(3):
            opposite = subtract(triangle[(corner + 2) % 3], triangle[(corner + 1) % 3])
            grad_corner = scaled(scale, cross(grad_normal, scaled(scale, opposite)))
            out = gradient[item, corners[face, corner]]
            for axis in range(3):
                out[axis] += grad_corner[axis]
