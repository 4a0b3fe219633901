"""The first k points, by index, inside a ball around each query: a scan that stops when it has k."""

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.distances import BLOCK, as_columns, block_distances
from workbench.cpu.jit import as_array, as_flat_mask, kernel, signed
from workbench.cpu.simd import lowest_bit
from workbench.cpu.threads import parallel_for

MAX_SCAN_PER_NEIGHBOR = 4096  # See `portable.first_in_ball`.


def first_in_ball(
    query: Tensor, query_mask: Tensor, points: Tensor, valid: Tensor | None, k: int, limit: float
) -> Tensor:
    """See `portable.first_in_ball.first_in_ball`."""
    items, count, dims = points.shape
    rows, mask = as_array(query).reshape(-1, dims), as_flat_mask(query_mask)
    columns = as_columns(as_array(points), as_flat_mask(valid)).reshape(items, -1)
    idx, bound = np.full((len(rows), k), -1), rows.dtype.type(limit)

    def work(start: int, stop: int) -> None:
        _scan(start, stop, rows, mask, columns, bound, np.empty(BLOCK, rows.dtype), idx)

    parallel_for(work, len(rows), 4_000_000 // (count * dims))
    return torch.from_numpy(idx).view(*query_mask.shape, k)


@kernel
def _scan(
    start: int,
    stop: int,
    query: np.ndarray,
    query_mask: np.ndarray,
    columns: np.ndarray,
    limit: float,
    block: np.ndarray,
    idx: np.ndarray,
) -> None:
    """Fill the rows `start:stop` of `idx` (N Q, k). `columns` (N, D P') holds the points axis by axis."""
    queries, dims, k = len(query) // len(columns), query.shape[1], idx.shape[1]
    count = columns.shape[1] // dims
    for row in range(start, stop):
        cloud, point, first, found = columns[row // queries], query[row], 0, 0
        while query_mask[row] and found < k and first < count:
            lanes = block_distances(cloud, first, count, point, dims, False, limit, block)
            while lanes and found < k:
                idx[row, found] = first + signed(lowest_bit(lanes))
                lanes &= lanes - 1
                found += 1
            first += BLOCK
