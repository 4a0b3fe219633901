"""Distances inside kernels, and the integer keys by which they are compared.

The axes are added in order, without fused multiply-add, as `portable/` does. So a box is never farther than
a point inside it, even after rounding, and every backend sees the same ties.
"""

import struct

import torch
import triton
import triton.language as tl
from torch import Tensor

KEY_TYPES = {torch.float32: torch.int32, torch.float64: torch.int64}


def fixed_dims(points: Tensor) -> int:
    """A kernel's `DIMS`: 3 compiles a variant whose loops over the axes unroll, and 0 one for any number."""
    return 3 if points.shape[-1] == 3 else 0


def scan_layout(points: Tensor) -> Tensor:
    """Points (N, P, D) laid out so that a warp reads whole cache lines: (N, P, 3), or else (N, D, P)."""
    return (points if fixed_dims(points) else points.mT).contiguous()


def limit_key(limit: float, dtype: torch.dtype) -> int:
    """The key of the largest distance allowed; -1 allows none."""
    formats = "fi" if dtype == torch.float32 else "dq"
    return -1 if limit < 0 else struct.unpack(formats[1], struct.pack(formats[0], abs(limit)))[0]


@triton.jit
def as_keys(dists: tl.tensor) -> tl.tensor:
    """Non-negative floats order as their bits do. NaN, of either sign, comes after infinity."""
    if dists.dtype == tl.float32:
        keys = dists.to(tl.int32, bitcast=True) & 0x7FFFFFFF
    else:
        keys = dists.to(tl.int64, bitcast=True) & 0x7FFFFFFFFFFFFFFF
    return keys


@triton.jit
def point_distances(
    query: tl.tensor,
    is_active: tl.tensor,
    coords: tl.tensor,
    present: tl.tensor,
    axis_stride: tl.tensor,
    dims: tl.tensor,
    cityblock: tl.tensor,
) -> tl.tensor:
    """Distances between queries and points, as pointers to their first coordinates with a mask for each."""
    total = tl.where(is_active & present, 0, 0).to(coords.dtype.element_ty)
    for _ in range(dims):
        difference = tl.load(query, is_active, 0) - tl.load(coords, present, 0)
        total += tl.abs(tl.where(cityblock != 0, difference, difference * difference))
        query += 1
        coords += axis_stride
    return total


@triton.jit
def tile_distances(
    query: tl.tensor,
    is_active: tl.tensor,
    cloud: tl.tensor,
    start: tl.tensor,
    lanes: tl.tensor,
    count: tl.tensor,
    dims: tl.tensor,
    cityblock: tl.tensor,
    DIMS: tl.constexpr,
) -> tl.tuple:
    """`point_distances` to the points `start + lanes` of a cloud in `scan_layout`, and which exist."""
    present, steps = lanes < tl.minimum(count - start, lanes.numel).to(tl.int32), lanes.to(tl.int64)
    if DIMS:
        total = point_distances(
            query, is_active, cloud + start * DIMS + steps * DIMS, present, 1, DIMS, cityblock
        )
    else:
        total = point_distances(query, is_active, cloud + start + steps, present, count, dims, cityblock)
    return total, present
