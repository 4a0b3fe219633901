"""The plane that fits each point's neighbors best."""

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.jit import as_array, inline, kernel, unsigned
from workbench.cpu.threads import parallel_for
from workbench.cpu.vectors import Vector

_MAX_SWEEPS = 8
_NEGLIGIBLE = 1e-18  # An off-diagonal entry this small counts as 0, in a matrix whose trace is 1.


def fit_planes(points: Tensor, idx: Tensor) -> tuple[Tensor, Tensor]:
    """See `portable.planes.fit_planes`."""
    (items, count, dims), k = points.shape, idx.shape[-1]
    coords = as_array(points).astype(np.float64, copy=False).reshape(-1, dims)
    neighbors = as_array(idx).reshape(-1, k)
    normals, variances = np.empty_like(coords), np.empty((len(coords), 2))

    def fit(start: int, stop: int) -> None:
        covariances = np.empty((stop - start, dims, dims))
        _covariances(start, count, tuple(range(dims)), coords, neighbors, np.empty((dims, k)), covariances)
        if dims == 3:
            _smallest_eigenvectors(covariances, normals[start:stop], variances[start:stop])
        else:
            values, vectors = np.linalg.eigh(covariances)
            normals[start:stop], variances[start:stop] = vectors[..., 0], values[:, :2]

    parallel_for(fit, len(coords), 32_768 // (dims * dims * max(k, 16)))
    return (
        torch.from_numpy(normals).view(points.shape).to(points.dtype),
        torch.from_numpy(variances).view(items, count, 2).to(points.dtype),
    )


@kernel
def _covariances(
    start: int,
    count: int,
    axes: tuple[int, ...],
    points: np.ndarray,
    idx: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the covariances of the neighborhoods from row `start` on into `out`, scaled to a trace of 1 or 0.

    `count` is the number of points in one item, `axes` is `tuple(range(D))`, and `offsets` (D, k) is scratch
    space.
    """
    dims = len(axes)  # A tuple's length is a compile-time constant, so the loops unroll.
    for row in range(len(out)):
        i, num_neighbors, size = start + row, 0, 0.0
        first = i - i % count
        while num_neighbors < idx.shape[1] and idx[i, num_neighbors] >= 0:
            j = unsigned(first + idx[i, num_neighbors])
            for a in range(dims):
                offsets[a, num_neighbors] = points[j, a] - points[i, a]
            num_neighbors += 1
        for a in range(dims):
            mean = 0.0
            for n in range(num_neighbors):
                mean += offsets[a, n]
            mean /= num_neighbors
            for n in range(num_neighbors):
                offsets[a, n] -= mean
                size = max(size, abs(offsets[a, n]))
        scale, trace = 1 / size, 0.0  # Without scaling, the squares could underflow.
        for a in range(dims):
            for n in range(num_neighbors):
                offsets[a, n] *= scale
                trace += offsets[a, n] * offsets[a, n]
        for a in range(dims):
            for b in range(a + 1):
                total = 0.0
                for n in range(num_neighbors):
                    total += offsets[a, n] * offsets[b, n]
                out[row, a, b] = out[row, b, a] = total / trace if trace > 0 else 0.0


@kernel
def _smallest_eigenvectors(covariances: np.ndarray, normals: np.ndarray, variances: np.ndarray) -> None:
    """For each of `covariances` (n, 3, 3), write its smallest eigenvector and its two smallest eigenvalues.

    This is Jacobi's method in registers: a, b and c are the diagonal, and u, v and w the eigenvectors. After
    each rotation the axes are cycled, so that the same code handles the next off-diagonal entry.
    """
    for i in range(len(covariances)):
        a, b, c = covariances[i, 0, 0], covariances[i, 1, 1], covariances[i, 2, 2]
        ab, bc, ca = covariances[i, 0, 1], covariances[i, 1, 2], covariances[i, 2, 0]
        u, v, w = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
        for _ in range(3 * _MAX_SWEEPS):
            if abs(ab) + abs(bc) + abs(ca) <= 3 * _NEGLIGIBLE:
                break
            if abs(ab) > _NEGLIGIBLE:
                half = (b - a) / 2
                tan = ab / (half + np.copysign(np.sqrt(half * half + ab * ab), half))
                cos = 1 / np.sqrt(1 + tan * tan)
                sin = tan * cos
                a, b = a - tan * ab, b + tan * ab
                ca, bc = cos * ca - sin * bc, sin * ca + cos * bc
                u, v = _linear_combination(cos, u, -sin, v), _linear_combination(sin, u, cos, v)
            a, b, c, ab, bc, ca, u, v, w = b, c, a, bc, ca, 0.0, v, w, u
        if b < a:
            a, b, u = b, a, v
        if c < a:
            a, c, u = c, a, w
        normals[i, 0], normals[i, 1], normals[i, 2] = u
        variances[i, 0], variances[i, 1] = a, min(b, c)


@inline
def _linear_combination(s: float, u: Vector, t: float, v: Vector) -> Vector:
    return s * u[0] + t * v[0], s * u[1] + t * v[1], s * u[2] + t * v[2]
