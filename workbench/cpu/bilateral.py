"""Bilateral smoothing. Sums run in one order, so results do not depend on threads."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from workbench.checks import flatness_tolerance
from workbench.cpu.jit import as_array, inline, kernel, unsigned
from workbench.cpu.threads import parallel_for
from workbench.cpu.vectors import Vector, as_vector, cross, dot, has_area, subtract

_BLOCK = 2048  # The faces whose weights stay in the cache between two passes.
_LOWEST_EXPONENT = -60.0  # Weights below this count for nothing, and subnormal ones are slow.
_AREA, _CENTROID = 3, 4  # The columns of `measures`, after the normal.


class _Arrays(NamedTuple):
    """The arguments of `denoise` that are arrays, and its scratch space.

    Attributes:
        measures: (N, F, 7) each face's normal, area and centroid; zeros for one that takes no part.
        filtered: (N, F, 3) the new normals.
        factors: (N, V, 2) for a vertex's offsets along the normals, and for the whole offsets.
        moves: (N, V, 3) zeros between the steps.
    """

    x: np.ndarray
    faces: np.ndarray
    valid: np.ndarray
    neighbors: np.ndarray
    signs: np.ndarray
    is_free: np.ndarray
    may_slide: np.ndarray
    measures: np.ndarray
    filtered: np.ndarray
    factors: np.ndarray
    moves: np.ndarray


def denoise(
    x: Tensor,
    faces: Tensor,
    valid: Tensor,
    neighbors: Tensor,
    signs: Tensor,
    is_free: Tensor,
    may_slide: Tensor,
    sharpness: Tensor,
    own_weight: float,
    sliding: float,
    steps: int,
    vertex_steps: int,
) -> Tensor:
    """See `portable.bilateral.denoise`."""
    verts, items = as_array(x).copy(), len(x)
    arrays = _Arrays(
        verts,
        *map(as_array, (faces, valid, neighbors, signs, is_free, may_slide)),
        *(np.empty((items, len(faces), columns), verts.dtype) for columns in (7, 3)),
        *(np.zeros((*x.shape[:2], columns), verts.dtype) for columns in (2, 3)),
    )
    flatness, factor = flatness_tolerance(x.dtype), sharpness.item()

    def filter_normals(start: int, stop: int) -> None:
        scratch = np.empty((_BLOCK, neighbors.shape[1]), verts.dtype)
        for first in range(start, stop, _BLOCK):
            block = scratch[: min(_BLOCK, stop - first)]
            _find_exponents(first, arrays, factor, block)
            np.exp(block, out=block)  # NumPy's is vectorized, and several times faster than numba's.
            _add_neighbors(first, arrays, own_weight, block)

    def fit_vertices(start: int, stop: int) -> None:
        _find_factors(start, stop, arrays, sliding)
        for _ in range(vertex_steps):
            _move_vertices(start, stop, arrays)

    for _ in range(steps):
        parallel_for(lambda a, b: _measure_faces(a, b, arrays, flatness), items * len(faces), 16384)
        parallel_for(filter_normals, items * len(faces), 4 * _BLOCK)
        parallel_for(fit_vertices, items, 8192 // len(faces))
    return torch.from_numpy(verts)


@kernel
def _measure_faces(start: int, stop: int, arrays: _Arrays, flatness: float) -> None:
    """Fill in the `measures` of the rows `start:stop`, which count the faces of the whole batch."""
    faces = arrays.faces
    item, face = divmod(start, len(faces))
    for _ in range(start, stop):
        x, out = arrays.x[item], arrays.measures[item, face]
        a = as_vector(x[unsigned(faces[face, 0])])
        ab = subtract(as_vector(x[unsigned(faces[face, 1])]), a)
        ac = subtract(as_vector(x[unsigned(faces[face, 2])]), a)
        product = cross(ab, ac)
        is_used = arrays.valid[item, face] and has_area(dot(product, product), ab, ac, flatness)
        out[_AREA] = area = np.sqrt(dot(product, product)) if is_used else 0.0
        scale = 1 / area if is_used else 0.0
        for axis in range(3):
            out[axis] = product[axis] * scale if is_used else 0.0
            out[_CENTROID + axis] = a[axis] + (ab[axis] + ac[axis]) * (1 / 3) if is_used else 0.0
        item, face = (item, face + 1) if face + 1 < len(faces) else (item + 1, 0)


@kernel
def _find_exponents(first: int, arrays: _Arrays, sharpness: float, out: np.ndarray) -> None:
    """Write the exponents of the neighbors' weights into `out` (M, K), for the M faces from row `first`."""
    neighbors, signs = arrays.neighbors, arrays.signs
    item, face = divmod(first, len(neighbors))
    for row in range(len(out)):
        measures = arrays.measures[item]
        normal, centroid = as_vector(measures[face]), as_vector(measures[face, _CENTROID:])
        count, total = 0, 0.0
        for slot in range(neighbors.shape[1]):
            other = measures[unsigned(neighbors[face, slot])]
            offset = subtract(as_vector(other[_CENTROID:]), centroid)
            is_near = signs[face, slot] != 0 and other[_AREA] > 0
            out[row, slot] = squared = dot(offset, offset) if is_near else 0.0
            count, total = count + is_near, total + squared
        scale = count / total if total > 0 else 0.0
        for slot in range(neighbors.shape[1]):
            x, y, z = as_vector(measures[unsigned(neighbors[face, slot])])
            sign = np.float64(signs[face, slot])
            gap = subtract((sign * x, sign * y, sign * z), normal)
            exponent = -sharpness * dot(gap, gap) - scale * out[row, slot]
            out[row, slot] = exponent if exponent > _LOWEST_EXPONENT else _LOWEST_EXPONENT
        item, face = (item, face + 1) if face + 1 < len(neighbors) else (item + 1, 0)


@kernel
def _add_neighbors(first: int, arrays: _Arrays, own_weight: float, similarities: np.ndarray) -> None:
    """Fill in the `filtered` normals of the faces whose `similarities` (M, K) are given."""
    neighbors = arrays.neighbors
    item, face = divmod(first, len(neighbors))
    for row in range(len(similarities)):
        measures, out = arrays.measures[item], arrays.filtered[item, face]
        weight = own_weight * measures[face, _AREA]
        x, y, z = weight * measures[face, 0], weight * measures[face, 1], weight * measures[face, 2]
        for slot in range(neighbors.shape[1]):
            other = measures[unsigned(neighbors[face, slot])]
            weight = np.float64(arrays.signs[face, slot]) * other[_AREA] * similarities[row, slot]
            x, y, z = x + weight * other[0], y + weight * other[1], z + weight * other[2]
        squared = x * x + y * y + z * z
        scale = 1 / np.sqrt(squared) if squared > 0 and measures[face, _AREA] > 0 else 0.0
        out[0], out[1], out[2] = x * scale, y * scale, z * scale
        item, face = (item, face + 1) if face + 1 < len(neighbors) else (item + 1, 0)


@kernel
def _find_factors(start: int, stop: int, arrays: _Arrays, sliding: float) -> None:
    """Fill in the `factors` of the items `start:stop`. They first collect the counts and the changes."""
    faces = arrays.faces
    for item in range(start, stop):
        measures, factors = arrays.measures[item], arrays.factors[item]
        for vertex in range(len(factors)):
            factors[vertex, 0] = factors[vertex, 1] = 0
        for face in range(len(faces)):
            if measures[face, _AREA] > 0:
                change = subtract(as_vector(arrays.filtered[item, face]), as_vector(measures[face]))
                for corner in range(3):
                    factors[unsigned(faces[face, corner]), 0] += 1
                    factors[unsigned(faces[face, corner]), 1] += dot(change, change)
        for vertex in range(len(factors)):
            count = max(factors[vertex, 0], 1.0)
            slide = sliding * factors[vertex, 1] / count if arrays.may_slide[item, vertex] else 0.0
            factor = 1 / (count * (1 + slide)) if arrays.is_free[item, vertex] else 0.0
            factors[vertex, 0], factors[vertex, 1] = factor, factor * slide


@kernel
def _move_vertices(start: int, stop: int, arrays: _Arrays) -> None:
    """Move the vertices of the items `start:stop` once, in place."""
    faces = arrays.faces
    for item in range(start, stop):
        x, factors, moves = arrays.x[item], arrays.factors[item], arrays.moves[item]
        for face in range(len(faces)):
            if not arrays.measures[item, face, _AREA] > 0:
                continue
            a, b, c = unsigned(faces[face, 0]), unsigned(faces[face, 1]), unsigned(faces[face, 2])
            ab, ac = subtract(as_vector(x[b]), as_vector(x[a])), subtract(as_vector(x[c]), as_vector(x[a]))
            to_centroid = (ab[0] + ac[0]) * (1 / 3), (ab[1] + ac[1]) * (1 / 3), (ab[2] + ac[2]) * (1 / 3)
            normal = as_vector(arrays.filtered[item, face])
            _pull(moves[a], factors[a], to_centroid, normal)
            _pull(moves[b], factors[b], subtract(to_centroid, ab), normal)
            _pull(moves[c], factors[c], subtract(to_centroid, ac), normal)
        for vertex in range(len(x)):
            for axis in range(3):
                x[vertex, axis] += moves[vertex, axis]
                moves[vertex, axis] = 0


@inline
def _pull(move: np.ndarray, factors: np.ndarray, offset: Vector, normal: Vector) -> None:
    along, whole = factors[0] * dot(offset, normal), factors[1]
    move[0] += along * normal[0] + whole * offset[0]
    move[1] += along * normal[1] + whole * offset[1]
    move[2] += along * normal[2] + whole * offset[2]
