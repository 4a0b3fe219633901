"""Surface samples, placed within the faces that were drawn for them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.jit import as_array, kernel
from workbench.cpu.simd import prefetch
from workbench.cpu.threads import parallel_for, sequential_ranges
from workbench.cpu.vectors import as_vector, cross, dot, subtract


class _Samples(NamedTuple):
    """The results, each (N S n, 3)."""

    points: np.ndarray
    bary: np.ndarray  # Barycentric weights.
    normals: np.ndarray
    corners: np.ndarray  # The vertex indices of each sample's face.


def place_samples(
    verts: Tensor, faces: Tensor, offsets: Tensor, picked: Tensor, draws: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """See `portable.samples.place_samples`."""
    positions, shape = as_array(verts).reshape(-1, *verts.shape[-2:]), (picked.numel(), 3)
    out = _Samples(
        points=np.empty(shape, positions.dtype),
        bary=np.empty(shape, positions.dtype),
        normals=np.empty(shape, positions.dtype),
        corners=np.empty(shape, np.int64),
    )
    inputs = (
        positions,
        as_array(faces),
        as_array(offsets),
        as_array(picked).reshape(-1),
        as_array(draws).reshape(shape),
    )
    parallel_for(lambda a, b: _place_samples(a, b, picked.shape[-1], *inputs, out), picked.numel(), 8192)
    points, bary, normals, corners = (torch.from_numpy(values.reshape(draws.shape)) for values in out)
    return points, bary, normals, corners


def spread_to_corners(values: Tensor, bary: Tensor, corner_idx: Tensor, num_verts: int) -> Tensor:
    """(N, V, 3) each vertex's sum of the samples' `values` (N, n, 3), by its weight in each.

    Corners of -1 are left out. One thread adds, in the order of the samples.
    """
    arrays = as_array(values), as_array(bary), as_array(corner_idx)
    sums = np.zeros((len(values), num_verts, 3), arrays[0].dtype)
    for start, stop in sequential_ranges(values.numel() // 3, 1 << 16):
        _spread_to_corners(start, stop, *arrays, sums)
    return torch.from_numpy(sums)


@kernel
def _spread_to_corners(
    start: int, stop: int, values: np.ndarray, bary: np.ndarray, corners: np.ndarray, sums: np.ndarray
) -> None:
    n = values.shape[1]
    for item in range(start // n, (stop - 1) // n + 1):
        for i in range(max(start - item * n, 0), min(stop - item * n, n)):
            for corner in range(3):
                vertex, weight = corners[item, i, corner], bary[item, i, corner]
                if vertex >= 0:
                    for axis in range(3):
                        sums[item, vertex, axis] += weight * values[item, i, axis]


@kernel
def _place_samples(
    start: int,
    stop: int,
    n: int,
    verts: np.ndarray,
    faces: np.ndarray,
    offsets: np.ndarray,
    picked: np.ndarray,
    draws: np.ndarray,
    out: _Samples,
) -> None:
    """Fill the rows `start:stop` of `out`, in two passes so that the cache misses of many samples overlap."""
    num_meshes, as_float, corners = len(offsets) - 1, verts.dtype.type, out.corners
    for item in range(start // n, (stop - 1) // n + 1):
        cloud, first = verts[item // num_meshes], offsets[item % num_meshes]
        begin, end = max(start, item * n), min(stop, (item + 1) * n)
        for i in range(begin, end):
            prefetch(faces, first + picked[min(i + 32, end - 1)])
            for corner in range(3):
                corners[i, corner] = faces[first + picked[i], corner] if picked[i] >= 0 else -1
        for i in range(begin, end):
            for corner in range(3):
                prefetch(cloud, corners[min(i + 24, end - 1), corner])
            if picked[i] < 0:
                for axis in range(3):
                    out.points[i, axis] = out.bary[i, axis] = out.normals[i, axis] = np.nan
                continue
            u, v = as_float(draws[i, 1]), as_float(draws[i, 2])
            w = as_float(1) - u - v
            # A draw outside the triangle is reflected into it, by arithmetic: a branch is unpredictable.
            reflect = as_float(w < 0)
            u, v = abs(reflect - u), abs(reflect - v)
            out.bary[i, 0], out.bary[i, 1], out.bary[i, 2] = abs(w), u, v
            a, b, c = cloud[corners[i, 0]], cloud[corners[i, 1]], cloud[corners[i, 2]]
            for axis in range(3):
                out.points[i, axis] = a[axis] + (u * (b[axis] - a[axis]) + v * (c[axis] - a[axis]))
            # The face's weight came from this same cross product, so its length is neither 0 nor infinite.
            normal = cross(subtract(as_vector(b), as_vector(a)), subtract(as_vector(c), as_vector(a)))
            length = np.sqrt(dot(normal, normal))
            out.normals[i, 0] = normal[0] / length
            out.normals[i, 1] = normal[1] / length
            out.normals[i, 2] = normal[2] / length
