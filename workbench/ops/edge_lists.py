"""Searches whose results are lists of edges, so that a generous k costs only the neighbors that there are."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.dispatch.modes import is_concrete
from workbench.ops.cloud import Cloud
from workbench.ops.guard import NanGuard
from workbench.ops.neighbors import search_kernel
from workbench.ops.options import Metric

MAX_SINGLE_SEARCH = 130  # Up to this k, the empty slots cost less than searching twice.
_FIRST_WIDTH, _GROWTH = 64, 4
_MAX_UNCHECKED_K = 64


class Found(NamedTuple):
    """The neighbors `idx` (R, W) of the queries `rows` (R,), which ascend. A missing one is -1."""

    rows: Tensor
    idx: Tensor


def largest_item(points: Cloud, k: int) -> int:
    """A bound on the size of the items. A huge k asks for all of an item, so then the size itself is read."""
    count, item_ids = points.raw.shape[-2], points.item_ids
    if item_ids is None or k <= _MAX_UNCHECKED_K or count == 0 or not is_concrete(item_ids):
        return count
    return int(item_ids.unique_consecutive(return_counts=True)[1].max())


def search_balls(
    guard: NanGuard, query: Cloud, points: Cloud, k: int, metric: Metric, radius: float
) -> Iterator[Found]:
    """The nearest k of `points` (P, D) inside `radius` of each of `query` (Q, D), in parts.

    The search starts narrow, and widens only for the queries that filled it. Each round synchronizes, and
    yields the queries that it finished.
    """
    rows = torch.arange(len(query.raw), device=query.raw.device)
    width = k if k <= MAX_SINGLE_SEARCH else _FIRST_WIDTH
    while True:
        idx = search_kernel(query, points, width, metric, False, radius, on_host=guard.has_extreme_scale).idx
        idx = guard.finish(idx, 2)
        is_full = idx[:, -1] >= 0
        if width == k or not is_full.any():
            yield Found(rows, idx)
            return
        yield Found(rows[~is_full], idx[~is_full])
        item_ids = None if query.item_ids is None else query.item_ids[is_full]
        query, rows = Cloud(query.raw[is_full], None, None, item_ids), rows[is_full]
        width = min(width * _GROWTH, k)


def to_edges(parts: Iterable[Found], k: int, exclude_self: bool) -> tuple[Tensor, Tensor]:
    """The queries (E,), in ascending order, and their neighbors (E,): the first k that each has listed."""
    queries, neighbors = [], []
    for rows, idx in parts:
        is_edge = (idx >= 0) & (idx != rows[:, None]) if exclude_self else idx >= 0
        if idx.shape[1] > k:
            is_edge &= is_edge.cumsum(1, dtype=torch.int32) <= k
        slots = is_edge.flatten().nonzero()[:, 0]
        queries.append(rows.index_select(0, slots // idx.shape[1]))
        neighbors.append(idx.flatten().index_select(0, slots))
    if len(queries) == 1:
        return queries[0], neighbors[0]
    ascending, order = torch.cat(queries).sort(stable=True)
    return ascending, torch.cat(neighbors)[order]
