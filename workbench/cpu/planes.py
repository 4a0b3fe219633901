"""The plane that fits each point's neighbors best."""

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.jit import as_array, inline, kernel, signed, unsigned
from workbench.cpu.simd import prefetch_row
from workbench.cpu.threads import parallel_for
from workbench.cpu.vectors import Vector, as_vector, subtract

_MAX_SWEEPS = 8
_NEGLIGIBLE = 1e-18  # An off-diagonal entry this small counts as 0, in a matrix whose trace is 1.
_LANES = 32  # The number of 3 x 3 matrices that are diagonalized side by side.
_LOOKAHEAD = 4  # Points often come in no order, so the neighbors of a later one are prefetched.

# The rows of a block of matrices, each _LANES long: the diagonal; the entries xy, yz and zx; and the three
# eigenvectors. Constant offsets into one array let the compiler vectorize the loops over the lanes.
# They are not Python's integers, for each of which numba would compile a helper again.
_DIAGONAL, _OFF_DIAGONAL, _VECTORS, _ROWS = map(signed, (0, 3, 6, 15))


def fit_planes(points: Tensor, idx: Tensor) -> tuple[Tensor, Tensor]:
    """See `portable.planes.fit_planes`."""
    (items, count, dims), k = points.shape, idx.shape[-1]
    coords = as_array(points).astype(np.float64, copy=False).reshape(-1, dims)
    neighbors = as_array(idx).reshape(-1, k)
    normals, variances = np.empty_like(coords), np.empty((len(coords), 2))

    def fit(start: int, stop: int) -> None:
        if dims == 3:
            _fit_in_3d(start, stop, count, coords, neighbors, np.zeros(_ROWS * _LANES), normals, variances)
            return
        covariances = np.empty((stop - start, dims, dims))
        _covariances(start, count, tuple(range(dims)), coords, neighbors, np.empty((dims, k)), covariances)
        values, vectors = np.linalg.eigh(covariances)
        normals[start:stop], variances[start:stop] = vectors[..., 0], values[:, :2]

    parallel_for(fit, len(coords), (32_768 if dims == 3 else 32_768 // dims**2) // max(k, 16))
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
def _fit_in_3d(
    start: int,
    stop: int,
    count: int,
    points: np.ndarray,
    idx: np.ndarray,
    block: np.ndarray,
    normals: np.ndarray,
    variances: np.ndarray,
) -> None:
    """Fit the planes of the rows `start:stop`, by Jacobi's method on a `block` of covariances at a time."""
    for first in range(start, stop, _LANES):
        lanes = min(_LANES, stop - first)
        for lane in range(lanes):
            diagonal, off_diagonal = _covariance_in_3d(first + lane, count, points, idx)
            _write(block, _DIAGONAL, lane, diagonal)
            _write(block, _OFF_DIAGONAL, lane, off_diagonal)
            for entry in range(9):
                block[unsigned((_VECTORS + entry) * _LANES + lane)] = entry % 4 == 0
        # Only whole sweeps leave the axes in place, so that no result depends on the other lanes.
        for step in range(3 * _MAX_SWEEPS):
            if _rotate(block) == 0 and step % 3 == 2:
                break
        for lane in range(lanes):
            (a, b, c), least = _read(block, _DIAGONAL, lane), 0
            if b < a:
                a, b, least = b, a, 1
            if c < a:
                a, c, least = c, a, 2
            i = unsigned(first + lane)
            normals[i, 0], normals[i, 1], normals[i, 2] = _read(block, _VECTORS + 3 * least, lane)
            variances[i, 0], variances[i, 1] = a, min(b, c)


@inline
def _covariance_in_3d(i: int, count: int, points: np.ndarray, idx: np.ndarray) -> tuple[Vector, Vector]:
    """As `_covariances`, for one point and in registers: the diagonal, and the entries xy, yz and zx."""
    first, center, later = i - i % count, as_vector(points[i]), min(i + _LOOKAHEAD, len(idx) - 1)
    num_neighbors, sum_x, sum_y, sum_z, size = 0, 0.0, 0.0, 0.0, 0.0
    while num_neighbors < idx.shape[1] and idx[unsigned(i), unsigned(num_neighbors)] >= 0:
        prefetch_row(points, first + idx[unsigned(later), unsigned(num_neighbors)])
        j = unsigned(first + idx[unsigned(i), unsigned(num_neighbors)])
        x, y, z = subtract(as_vector(points[j]), center)
        sum_x, sum_y, sum_z, size = sum_x + x, sum_y + y, sum_z + z, size + (abs(x) + abs(y) + abs(z))
        num_neighbors += 1
    mean, scale = (sum_x / num_neighbors, sum_y / num_neighbors, sum_z / num_neighbors), 1 / size
    xx = yy = zz = xy = yz = zx = 0.0
    for n in range(num_neighbors):
        j = unsigned(first + idx[unsigned(i), unsigned(n)])
        x, y, z = subtract(subtract(as_vector(points[j]), center), mean)
        x, y, z = x * scale, y * scale, z * scale
        xx, yy, zz, xy, yz, zx = xx + x * x, yy + y * y, zz + z * z, xy + x * y, yz + y * z, zx + z * x
    trace = xx + yy + zz
    if not trace > 0:
        return (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)
    return (xx / trace, yy / trace, zz / trace), (xy / trace, yz / trace, zx / trace)


@inline
def _rotate(block: np.ndarray) -> int:
    """Rotate each matrix's entry xy away, and cycle the axes. Returns how many are not diagonal yet.

    a, b and c are the diagonal, and u, v and w the eigenvectors.
    """
    unfinished = 0
    for lane in range(_LANES):
        (a, b, c), (ab, bc, ca) = _read(block, _DIAGONAL, lane), _read(block, _OFF_DIAGONAL, lane)
        u, v = _read(block, _VECTORS, lane), _read(block, _VECTORS + 3, lane)
        w, half = _read(block, _VECTORS + 6, lane), (b - a) / 2
        tan = ab / (half + np.copysign(np.sqrt(half * half + ab * ab), half))
        tan = tan if abs(ab) > _NEGLIGIBLE else 0.0
        cos = 1 / np.sqrt(1 + tan * tan)
        sin = tan * cos
        ca, bc = cos * ca - sin * bc, sin * ca + cos * bc
        _write(block, _DIAGONAL, lane, (b + tan * ab, c, a - tan * ab))
        _write(block, _OFF_DIAGONAL, lane, (bc, ca, 0.0))
        _write(block, _VECTORS, lane, _linear_combination(sin, u, cos, v))
        _write(block, _VECTORS + 3, lane, w)
        _write(block, _VECTORS + 6, lane, _linear_combination(cos, u, -sin, v))
        unfinished += (abs(bc) > _NEGLIGIBLE) | (abs(ca) > _NEGLIGIBLE)
    return unfinished


@inline
def _read(block: np.ndarray, row: int, lane: int) -> Vector:
    i = row * _LANES + lane
    return block[unsigned(i)], block[unsigned(i + _LANES)], block[unsigned(i + 2 * _LANES)]


@inline
def _write(block: np.ndarray, row: int, lane: int, values: Vector) -> None:
    i = row * _LANES + lane
    block[unsigned(i)], block[unsigned(i + _LANES)], block[unsigned(i + 2 * _LANES)] = values


@inline
def _linear_combination(s: float, u: Vector, t: float, v: Vector) -> Vector:
    return s * u[0] + t * v[0], s * u[1] + t * v[1], s * u[2] + t * v[2]
