"""The two stages of bilateral smoothing. Sums run in one order, so results do not depend on threads."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.jit import as_array, kernel, unsigned
from workbench.cpu.threads import parallel_for

_BLOCK = 2048  # The faces whose weights stay in the cache between two passes.


def filter_normals(
    normals: Tensor, neighbors: Tensor, weights: Tensor, sharpness: Tensor, steps: int
) -> Tensor:
    """See `portable.bilateral.filter_normals`."""
    current, graph = as_array(normals), (as_array(neighbors), as_array(weights))
    buffers, factors = (np.empty_like(current), np.empty_like(current)), -as_array(sharpness)

    def work(source: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
        scratch = np.empty((_BLOCK, neighbors.shape[1]), source.dtype)
        for first in range(start, stop, _BLOCK):
            block = scratch[: min(_BLOCK, stop - first)]
            _find_exponents(first, source, *graph, factors, block)
            np.exp(block, out=block)  # NumPy's is vectorized, and several times faster than numba's.
            _add_neighbors(first, source, *graph, block, out)

    for step in range(steps):
        parallel_for(partial(work, current, buffers[step % 2]), len(current) * len(neighbors), 4 * _BLOCK)
        current = buffers[step % 2]
    return torch.from_numpy(current)


def fit_vertices(x: Tensor, faces: Tensor, normals: Tensor, rates: Tensor, steps: int) -> Tensor:
    """See `portable.bilateral.fit_vertices`."""
    verts = as_array(x).copy()
    work = partial(_move_vertices, verts, as_array(faces), as_array(normals), as_array(rates), verts * 0)
    for _ in range(steps):
        parallel_for(work, len(verts), 16384 // len(faces))
    return torch.from_numpy(verts)


@kernel
def _find_exponents(
    first: int,
    normals: np.ndarray,
    neighbors: np.ndarray,
    weights: np.ndarray,
    factors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write factor |n - m|^2 into `out` (M, K), for the M faces from row `first` of the whole batch."""
    one = normals.dtype.type(1)
    lowest = normals.dtype.type(-60)  # Weights below this count for nothing, and subnormal ones are slow.
    item, face = divmod(first, len(neighbors))
    for row in range(len(out)):
        x, y, z = normals[item, face, 0], normals[item, face, 1], normals[item, face, 2]
        for slot in range(neighbors.shape[1]):
            other = normals[item, unsigned(neighbors[face, slot])]
            sign = np.copysign(one, weights[item, face, slot])
            dx, dy, dz = sign * other[0] - x, sign * other[1] - y, sign * other[2] - z
            exponent = factors[item] * (dx * dx + dy * dy + dz * dz)
            out[row, slot] = lowest if exponent < lowest else exponent
        item, face = (item, face + 1) if face + 1 < len(neighbors) else (item + 1, 0)


@kernel
def _add_neighbors(
    first: int,
    normals: np.ndarray,
    neighbors: np.ndarray,
    weights: np.ndarray,
    similarities: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the new normals of the faces whose `similarities` (M, K) are given into `out` (N, F, 3)."""
    one = normals.dtype.type(1)
    item, face = divmod(first, len(neighbors))
    for row in range(len(similarities)):
        x, y, z = normals[item, face, 0], normals[item, face, 1], normals[item, face, 2]
        for slot in range(neighbors.shape[1]):
            other = normals[item, unsigned(neighbors[face, slot])]
            weight = weights[item, face, slot] * similarities[row, slot]
            x, y, z = x + weight * other[0], y + weight * other[1], z + weight * other[2]
        squared = x * x + y * y + z * z
        scale = one if squared == 0 else one / np.sqrt(squared)
        out[item, face, 0], out[item, face, 1], out[item, face, 2] = x * scale, y * scale, z * scale
        item, face = (item, face + 1) if face + 1 < len(neighbors) else (item + 1, 0)


@kernel
def _move_vertices(
    verts: np.ndarray,
    faces: np.ndarray,
    normals: np.ndarray,
    rates: np.ndarray,
    sums: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """One step, in place, for the items `start:stop`. `sums` (N, V, 3) is zero before and after."""
    zero, third = verts.dtype.type(0), verts.dtype.type(1 / 3)
    for item in range(start, stop):
        x, offsets = verts[item], sums[item]
        for face in range(len(faces)):
            a, b, c = unsigned(faces[face, 0]), unsigned(faces[face, 1]), unsigned(faces[face, 2])
            normal = normals[item, face, 0], normals[item, face, 1], normals[item, face, 2]
            height_b = height_c = zero
            for axis in range(3):
                height_b += (x[b, axis] - x[a, axis]) * normal[axis]
                height_c += (x[c, axis] - x[a, axis]) * normal[axis]
            mean = (height_b + height_c) * third
            for axis in range(3):
                offsets[a, axis] += mean * normal[axis]
                offsets[b, axis] += (mean - height_b) * normal[axis]
                offsets[c, axis] += (mean - height_c) * normal[axis]
        for vertex in range(len(x)):
            for axis in range(3):
                x[vertex, axis] += rates[item, vertex] * offsets[vertex, axis]
                offsets[vertex, axis] = zero
