"""Half the cotangents opposite each edge, and their backward pass. `ops.cotangents` has the formula.

Both kernels add in the order of the faces, on one thread, so no result depends on the number of threads.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from workbench.checks import MAX_FLATNESS_TOLERANCE, flatness_tolerance
from workbench.cpu.face_shape import Triple, face_shape, triangle_at
from workbench.cpu.jit import as_array, as_flat_mask, inline, kernel
from workbench.cpu.threads import sequential_ranges
from workbench.cpu.vectors import Vector, add_scaled, cross, dot, scaled

_FACES_PER_RANGE = 1 << 16  # Ctrl-C takes effect between two ranges.


class _Meshes(NamedTuple):
    """N meshes of one topology.

    Attributes:
        verts: (N, V, 3).
        face_edges: (F, 3) the edge along each side, or -1.
        valid: (N F,) the faces to use; empty for all.
        tolerance: With `cap`, the limits of `face_shape`.
    """

    verts: np.ndarray
    faces: np.ndarray
    face_edges: np.ndarray
    valid: np.ndarray
    tolerance: float
    cap: float


def half_cotangents(
    verts: Tensor, faces: Tensor, valid: Tensor | None, face_edges: Tensor, num_edges: int
) -> Tensor:
    """(N, E) for `verts` (N, V, 3) and `valid` (N, F). Degenerate faces add nothing."""
    meshes = _as_meshes(verts, faces, valid, face_edges)
    sums = np.zeros((len(verts), num_edges), meshes.verts.dtype)
    for start, stop in sequential_ranges(len(verts) * len(faces), _FACES_PER_RANGE):
        _add_cotangents(start, stop, meshes, sums)
    return torch.from_numpy(sums)


def half_cotangents_backward(
    grad: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, face_edges: Tensor
) -> Tensor:
    """The gradient (N, V, 3) of the vertices, from that (N, E) of `half_cotangents`."""
    meshes, grad_sums = _as_meshes(verts, faces, valid, face_edges), as_array(grad)
    grad_verts = np.zeros(verts.shape, meshes.verts.dtype)
    for start, stop in sequential_ranges(len(verts) * len(faces), _FACES_PER_RANGE):
        _add_gradients(start, stop, meshes, grad_sums, grad_verts)
    return torch.from_numpy(grad_verts)


def _as_meshes(verts: Tensor, faces: Tensor, valid: Tensor | None, face_edges: Tensor) -> _Meshes:
    arrays = as_array(verts), as_array(faces), as_array(face_edges), as_flat_mask(valid)
    return _Meshes(*arrays, flatness_tolerance(verts.dtype), MAX_FLATNESS_TOLERANCE)


@kernel
def _add_cotangents(start: int, stop: int, meshes: _Meshes, sums: np.ndarray) -> None:
    """Add half of each face's cotangents to the opposite edges' entries of `sums` (N, E)."""
    verts, faces, face_edges, valid, tolerance, cap = meshes
    for row in range(start, stop):
        item, face = divmod(row, len(faces))
        sides, _, length, _ = face_shape(triangle_at(verts[item], faces[face]), tolerance, cap)
        if length == 0 or (len(valid) and not valid[row]):
            continue
        halves = _half_cotangents(sides, length)
        for side in range(3):
            if face_edges[face, side] >= 0:
                sums[item, face_edges[face, side]] += halves[side]


@kernel
def _add_gradients(
    start: int, stop: int, meshes: _Meshes, grad_sums: np.ndarray, grad_verts: np.ndarray
) -> None:
    """Add each face's share of `grad_sums` (N, E) to its corners' rows of `grad_verts` (N, V, 3)."""
    verts, faces, face_edges, valid, tolerance, cap = meshes
    for row in range(start, stop):
        item, face = divmod(row, len(faces))
        sides, normal, length, scale = face_shape(triangle_at(verts[item], faces[face]), tolerance, cap)
        if length == 0 or (len(valid) and not valid[row]):
            continue
        edges, of_edges = face_edges[face], grad_sums[item]
        grads = _at_edge(of_edges, edges[0]), _at_edge(of_edges, edges[1]), _at_edge(of_edges, edges[2])
        # Each half is a dot product of two sides over the length, whose own derivative comes first.
        grad_normal = scaled(-dot(grads, _half_cotangents(sides, length)) / (length * length), normal)
        grad_dots = scaled(-0.5 / length, grads)
        for corner in range(3):
            following, preceding = (corner + 1) % 3, (corner + 2) % 3
            gradient = cross(grad_normal, sides[following])
            gradient = add_scaled(gradient, grad_dots[following], sides[corner])
            gradient = add_scaled(gradient, grad_dots[corner] - grad_dots[preceding], sides[following])
            gradient = add_scaled(gradient, -grad_dots[following], sides[preceding])
            for axis in range(3):
                grad_verts[item, faces[face, corner], axis] += scale * gradient[axis]


@inline
def _half_cotangents(sides: Triple, length: float) -> Vector:
    """Half the cotangent of the angle opposite each side."""
    return scaled(-0.5 / length, (dot(sides[1], sides[2]), dot(sides[2], sides[0]), dot(sides[0], sides[1])))


@inline
def _at_edge(values: np.ndarray, edge: int) -> float:
    return np.float64(values[edge]) if edge >= 0 else 0.0
