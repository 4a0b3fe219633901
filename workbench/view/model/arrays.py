"""NumPy helpers for arrays with a row for each vertex or face."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Floats = NDArray[np.floating]
Indices = NDArray[np.integer]
Mask = NDArray[np.bool_]

NO_INDICES: Indices = np.empty(0, dtype=np.int64)
# So many rows, and what is computed from them, fit in the cache.
_CHUNK = 1 << 13


def as_array(values: Tensor) -> Floats:
    """A tensor's values in float32 or float64, whichever holds them. It may share the tensor's memory."""
    dtype = torch.float32 if values.is_floating_point() and values.element_size() <= 4 else torch.float64
    return values.detach().cpu().to(dtype).numpy()


def as_exact_array(values: Tensor) -> NDArray:
    """As `as_array`, except that integers and booleans keep their dtype."""
    return as_array(values) if values.is_floating_point() else values.cpu().numpy()


def lengths(vectors: Floats) -> Floats:
    """The float64 lengths (N,) of vectors (N, 3), without the overflow and underflow of their squares."""
    result = np.empty(len(vectors))
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        for start in range(0, len(vectors), _CHUNK):
            x, y, z = vectors[start : start + _CHUNK].T.astype(np.float64, order="C")
            part = np.sqrt(x * x + y * y + z * z, out=result[start : start + _CHUNK])
            # hypot takes ten times as long, so it is kept for the few that need it.
            if len(rows := np.flatnonzero(~((part > 1e-150) & (part < 1e150)))):
                part[rows] = np.hypot(np.hypot(x[rows], y[rows]), z[rows])
    return result


def all_of_three(mask: Mask) -> Mask:
    """`mask.all(-1)` for a mask (N, 3). NumPy takes ten times as long to reduce so short an axis."""
    return mask[:, 0] & mask[:, 1] & mask[:, 2]


def finite_rows(points: Floats) -> Mask:
    return all_of_three(np.isfinite(points))


def subsample(rows: NDArray, limit: int) -> NDArray:
    """At most `limit` of the rows, evenly spaced from the first to the last."""
    if len(rows) <= limit:
        return rows
    return rows[np.linspace(0, len(rows) - 1, limit).round().astype(np.int64)]


def mask_of(ids: Indices, count: int) -> Mask:
    mask = np.zeros(count, dtype=bool)
    mask[ids] = True
    return mask
