"""Exact k nearest neighbors within each item of a packed batch, by brute force."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from workbench.portable.neighbors import smallest_allowed
from workbench.portable.vectors import TILE, distances, tile_multiplier


def search_packed(
    query: Tensor,
    query_mask: Tensor | None,
    query_batch: Tensor,
    points: Tensor,
    valid: Tensor | None,
    points_batch: Tensor,
    k: int,
    cityblock: bool,
    limit: float,
) -> tuple[Tensor, Tensor]:
    """The k nearest of `points` (P, D) to each of `query` (Q, D), among those of the query's own item.

    Args:
        query_batch: (Q,) the item of each query, in ascending order. If it or `points_batch` (P,) is out of
            order, the result means nothing, but its indices are in range.

    Returns:
        Distances and indices of rows of `points`, both (Q, k). The rest is as in `neighbors.search`.
    """
    dists = query.new_full((len(query), k), torch.inf)
    idx = torch.full_like(dists, -1, dtype=torch.int64)
    for rows, columns in _tiles(query_batch, points_batch):
        table = distances(query[rows, None], points[None, columns], cityblock)
        allowed = (table <= limit) & (query_batch[rows, None] == points_batch[columns])
        if valid is not None:
            allowed &= valid[columns]
        if query_mask is not None:
            allowed &= query_mask[rows, None]
        width = min(k, table.shape[1])
        dists[rows, :width], found = smallest_allowed(table, allowed, width)
        idx[rows, :width] = torch.where(found < 0, -1, found + columns.start)
    return dists, idx


def _tiles(query_batch: Tensor, points_batch: Tensor) -> Iterator[tuple[slice, slice]]:
    """Runs of queries, each with the run of points that their items span. More than one synchronizes."""
    size, queries = TILE * tile_multiplier(query_batch.device), len(query_batch)
    if queries * len(points_batch) <= size:
        yield slice(0, queries), slice(0, len(points_batch))
        return
    queries_at, points_at = query_batch.cpu().numpy(), points_batch.cpu().numpy()
    firsts, ends = points_at.searchsorted(queries_at), points_at.searchsorted(queries_at, "right")
    row = 0
    while row < queries:
        widths = ends[row : row + size // max(ends[row] - firsts[row], 1) + 1] - firsts[row]
        count = max(int((widths * np.arange(1, len(widths) + 1)).searchsorted(size, "right")), 1)
        if widths[count - 1] > 0:
            yield slice(row, row + count), slice(int(firsts[row]), int(ends[row + count - 1]))
        row += count
