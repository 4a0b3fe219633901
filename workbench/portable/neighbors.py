"""Exact k nearest neighbors by brute force, a tile at a time."""

import torch
from torch import Tensor

from workbench.portable.vectors import TILE, distances, tile_multiplier


def build_index(points: Tensor, valid: Tensor | None) -> object:
    """What `search` can reuse for `points` (N, P, D): here, nothing. Each backend has its own kind."""
    return None


def search(
    query: Tensor,
    query_mask: Tensor | None,
    points: Tensor,
    valid: Tensor | None,
    k: int,
    cityblock: bool,
    limit: float,
    index: object = None,
) -> tuple[Tensor, Tensor]:
    """The k nearest of `points` (N, P, D) to each of `query` (N, Q, D), ties to the lower index.

    Args:
        query_mask: (N, Q) the queries to answer; None for all. The others may hold anything.
        valid: (N, P) the points to consider, likewise.
        cityblock: City-block distances rather than squared Euclidean ones.
        limit: The largest distance allowed.
        index: From the same backend's `build_index(points, valid)`.

    Returns:
        Distances and indices, both (N, Q, k), nearest first and padded with inf and -1.
    """
    (items, queries, _), count = query.shape, points.shape[1]
    dists = query.new_full((items, queries, k), torch.inf)
    idx = torch.full_like(dists, -1, dtype=torch.int64)
    rows = max(TILE * tile_multiplier(query.device) // count, 1)
    group, k = max(rows // queries, 1), min(k, count)
    for item in range(0, items, group):
        batch = slice(item, item + group)
        for row in range(0, queries, rows):
            tile = batch, slice(row, row + rows)
            table = distances(query[tile][:, :, None], points[batch, None], cityblock)
            allowed = table <= limit
            if valid is not None:
                allowed &= valid[batch, None]
            if query_mask is not None:
                allowed &= query_mask[tile][..., None]
            dists[tile][..., :k], idx[tile][..., :k] = smallest_allowed(table, allowed, k)
    return dists, idx


def smallest_allowed(table: Tensor, allowed: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's k smallest allowed entries and their indices. `topk` alone would break ties arbitrarily."""
    # Non-negative floats order as their bits do, and integers leave room above an overflowed distance.
    keys = table.view(torch.int32 if table.dtype == torch.float32 else torch.int64)
    keys = keys.masked_fill(~allowed, torch.iinfo(keys.dtype).max)
    last = keys.topk(k, largest=False).values[..., -1:]
    count = keys.shape[-1]
    columns = torch.arange(count, device=keys.device)
    rank = torch.where(keys < last, columns, torch.where(keys == last, columns + count, 2 * count))
    idx = rank.topk(k, largest=False).indices
    idx = idx.gather(-1, keys.gather(-1, idx).argsort(stable=True))
    missing = ~allowed.gather(-1, idx)
    return table.gather(-1, idx).masked_fill(missing, torch.inf), idx.masked_fill(missing, -1)
