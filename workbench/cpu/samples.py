"""Surface samples, placed within the faces that were drawn for them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.jit import array, kernel
from workbench.cpu.simd import prefetch
from workbench.cpu.threads import in_parallel
from workbench.cpu.vectors import cross, dot, load, minus


class _Samples(NamedTuple):
    points: np.ndarray
    bary: np.ndarray
    normals: np.ndarray
    corners: np.ndarray


def place_samples(
    verts: Tensor, faces: Tensor, offsets: Tensor, picked: Tensor, draws: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """See `portable.samples.place_samples`."""
    positions, shape = array(verts).reshape(-1, *verts.shape[-2:]), (picked.numel(), 3)
    out = _Samples(*(np.empty(shape, dtype) for dtype in (*[positions.dtype] * 3, np.int64)))
    given = positions, array(faces), array(offsets), array(picked).reshape(-1), array(draws).reshape(shape)
    in_parallel(lambda a, b: _place(a, b, picked.shape[-1], *given, out), picked.numel(), 4096)
    points, bary, normals, corners = (torch.from_numpy(values.reshape(draws.shape)) for values in out)
    return points, bary, normals, corners


@kernel
def _place(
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
    meshes, real, corners = len(offsets) - 1, verts.dtype.type, out.corners
    for item in range(start // n, (stop - 1) // n + 1):
        cloud, first = verts[item // meshes], offsets[item % meshes]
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
            u, v = real(draws[i, 1]), real(draws[i, 2])
            rest = real(1) - u - v
            folded = real(rest < 0)  # As a factor, since a branch on it would be a coin toss.
            u, v = abs(folded - u), abs(folded - v)
            out.bary[i, 0], out.bary[i, 1], out.bary[i, 2] = abs(rest), u, v
            a, b, c = cloud[corners[i, 0]], cloud[corners[i, 1]], cloud[corners[i, 2]]
            for axis in range(3):
                out.points[i, axis] = a[axis] + (u * (b[axis] - a[axis]) + v * (c[axis] - a[axis]))
            # The face was drawn by this very product, so its square is neither 0 nor infinite.
            normal = cross(minus(load(b), load(a)), minus(load(c), load(a)))
            length = np.sqrt(dot(normal, normal))
            out.normals[i, 0], out.normals[i, 1], out.normals[i, 2] = (
                normal[0] / length,
                normal[1] / length,
                normal[2] / length,
            )
