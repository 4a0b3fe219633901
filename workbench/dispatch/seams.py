"""Finding seams: the vertices that are exact copies of others."""

import numpy as np
import torch
from torch import Tensor

from workbench.dispatch.custom_op import custom_op
from workbench.dispatch.modes import is_concrete

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, which spreads any bit upwards
# A coordinate below this fraction of its vertex's largest counts as 0. sin(2 pi) is 2^-52 in float64.
_ZERO_TOLERANCE = 2.0**-48


def find_seams(verts: Tensor) -> Tensor:
    """The `first_copies` of vertices (..., V, 3), with a coordinate that is only rounding error taken as 0.

    Generated spheres, tubes and rings begin at sin(0) and end at sin(2 pi), which no dtype rounds together.
    """
    verts = verts.detach()
    sizes = verts.abs()
    if verts.numel() and verts.is_cpu and is_concrete(verts):  # Most meshes have no such coordinate.
        tiny = sizes < _ZERO_TOLERANCE * sizes.nan_to_num(0).max()
        if not sizes[tiny].any():
            return first_copies(verts)
    return first_copies(verts.masked_fill(sizes < _ZERO_TOLERANCE * sizes.amax(-1, keepdim=True), 0))


@custom_op(
    "first_copies(Tensor points) -> Tensor",
    fake=lambda points: points.new_empty(points.shape[-2], dtype=torch.int64),
    core_dims=(2,),
    batched_result=False,
    capturable=False,
)
def first_copies(points: Tensor) -> Tensor:
    """(P,) for each of the points (..., P, D), the first that is at its position in every batch item.

    A non-finite point has no position, so it is a copy of nothing.
    """
    rows = points.detach().movedim(-2, 0).flatten(1).cpu()
    if rows.dtype == torch.bfloat16:  # NumPy has none.
        rows = rows.float()
    first_copy = np.arange(len(rows)) if rows.numel() == 0 else _first_equal_rows(rows.numpy())
    return torch.from_numpy(first_copy).to(points.device)


def _first_equal_rows(rows: np.ndarray) -> np.ndarray:
    """For each row, the index of the first row that equals it.

    One sort of integers, each a row's hash above its index, is many times faster than a sort by columns. Only
    the few rows whose hashes collide are sorted by columns.
    """
    first_copy = np.arange(len(rows))
    index_bits = len(rows).bit_length()
    index_mask = (1 << index_bits) - 1
    keys = (_hashes(rows) >> index_bits << index_bits) | first_copy.view(np.uint64)
    keys.sort()
    is_new_hash = (keys[1:] ^ keys[:-1]) > index_mask
    if is_new_hash.all():
        return first_copy
    order = (keys & index_mask).view(np.int64)
    first_copy[order] = _first_of_run(order, is_new_hash)
    # Equal hashes do not prove equal rows. Comparing column by column is several times faster than by row.
    finite, differs = np.ones(len(rows), bool), np.zeros(len(rows), bool)
    for column in rows.T:
        finite &= np.isfinite(column)
        differs |= column[first_copy] != column
    first_copy[~finite] = np.flatnonzero(~finite)

    collisions = np.flatnonzero(finite & differs)
    collisions = collisions[np.lexsort(rows[collisions].T)]
    first_copy[collisions] = _first_of_run(collisions, (rows[collisions[1:]] != rows[collisions[:-1]]).any(1))
    return first_copy


def _hashes(rows: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        with np.errstate(invalid="ignore"):
            hashes ^= (column + 0).view(f"u{rows.itemsize}")  # Adding 0 turns -0 into 0.
        hashes ^= hashes >> 32
        hashes *= _HASH_MULTIPLIER
    return hashes


def _first_of_run(values: np.ndarray, breaks: np.ndarray) -> np.ndarray:
    """For each of the values (N,), the first of its run. `breaks` (N - 1,) says where a new run follows."""
    starts = np.flatnonzero(np.append(True, breaks)[: len(values)])
    return values[starts].repeat(np.diff(starts, append=len(values)))
