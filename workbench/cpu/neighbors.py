"""Exact k nearest neighbors: by tree traversal, or by brute force where building a tree would cost more."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.distances import BLOCK
from workbench.cpu.jit import as_array, as_flat_mask
from workbench.cpu.scan import scan
from workbench.cpu.shortlist import SearchJob
from workbench.cpu.threads import parallel_for, run_concurrently
from workbench.cpu.tree import Forest, partition, point_forest
from workbench.cpu.walk import walk

MAX_TREE_DIMS = 12  # Beyond this, boxes rule out too little.
MIN_TREE_QUERIES = 64  # Building a tree costs about as much as this many scans.
_PAGE_BYTES = 1 << 12
_MIN_PREFAULT_BYTES = 1 << 28


class Items(NamedTuple):
    """How the rows of the queries and of the points divide among N items.

    Attributes:
        query_offsets: (N + 1,) where each item's queries start.
        offsets: (N + 1,) where its points start.
        first_indices: (N,) the index that the results give to its first point.
        largest: The most points in one item.
        pairs: The number of pairs of a query and a point of its item.
    """

    query_offsets: np.ndarray
    offsets: np.ndarray
    first_indices: np.ndarray
    largest: int
    pairs: int


def equal_items(count: int, queries: int, points: int) -> Items:
    """Items of one size, whose indices each count from 0."""
    numbers = np.arange(count + 1)
    return Items(numbers * queries, numbers * points, numbers * 0, points, count * queries * points)


def build_index(points: Tensor, valid: Tensor | None) -> Forest | None:
    """The trees that `search` can reuse for `points` (N, P, D), or None if D is too large for a tree."""
    items, count, dims = points.shape
    if dims > MAX_TREE_DIMS:
        return None
    return point_forest(as_array(points).reshape(-1, dims), np.arange(items + 1) * count, as_flat_mask(valid))


def search(
    query: Tensor,
    query_mask: Tensor | None,
    points: Tensor,
    valid: Tensor | None,
    k: int,
    cityblock: bool,
    limit: float,
    index: Forest | None = None,
) -> tuple[Tensor, Tensor]:
    """See `portable.neighbors.search`."""
    shape, items = (*query.shape[:2], k), equal_items(len(query), query.shape[1], points.shape[1])
    dists, idx = search_items(query, query_mask, points, valid, items, k, cityblock, limit, index)
    return torch.from_numpy(dists.reshape(shape)), torch.from_numpy(idx.reshape(shape))


def search_items(
    query: Tensor,
    query_mask: Tensor | None,
    points: Tensor,
    valid: Tensor | None,
    items: Items,
    k: int,
    cityblock: bool,
    limit: float,
    index: Forest | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """`search` for items of any sizes. All the leading dimensions count as rows, in the result too."""
    dims = query.shape[-1]
    queries, rows = as_array(query).reshape(-1, dims), as_array(points).reshape(-1, dims)
    # NumPy asks for huge pages, which torch does not; faulting in a large result is several times quicker.
    dists, idx = np.empty((len(queries), k), rows.dtype), np.empty((len(queries), k), np.int64)
    _prefault(dists)
    _prefault(idx)
    query_offsets, offsets, first_indices, largest, pairs = items
    job = SearchJob(queries, query_offsets, first_indices, cityblock, rows.dtype.type(limit), dists, idx)
    k = min(k, largest)
    if index is None and (dims > MAX_TREE_DIMS or pairs < MIN_TREE_QUERIES * len(rows)):
        scan(job, rows, as_flat_mask(valid), offsets, k, pairs)
    else:
        forest, query_forest = _forests(
            job, as_flat_mask(query_mask), rows, as_flat_mask(valid), offsets, index
        )
        walk(job, forest, query_forest, k, has_sorted_rows=query_forest is not forest)
    if query_mask is not None:
        skipped = ~as_flat_mask(query_mask)
        dists[skipped], idx[skipped] = np.inf, -1
    return dists, idx


def _prefault(result: np.ndarray) -> None:
    """Touch every page of a huge result, in interruptible ranges.

    Rows are written in no order, so otherwise the first range of the search would fault in all of the pages.
    """
    if result.nbytes > _MIN_PREFAULT_BYTES:
        pages = result.reshape(-1)[:: _PAGE_BYTES // result.itemsize]
        parallel_for(lambda start, stop: pages[start:stop].fill(0), len(pages), 1024)


def _forests(
    job: SearchJob,
    query_mask: np.ndarray,
    points: np.ndarray,
    valid: np.ndarray,
    offsets: np.ndarray,
    index: Forest | None,
) -> tuple[Forest, Forest]:
    """The trees of the points, and those that put the queries in order."""
    forests: dict[str, Forest] = {}

    def index_points() -> None:
        forests["points"] = index or point_forest(points, offsets, valid)

    def sort_queries() -> None:
        forests["queries"] = partition(job.query, job.offsets, query_mask, BLOCK)

    # A cloud that is searched for its own points needs one tree only. The cheap conditions come first.
    is_same_memory = (
        len(job.query) == len(points)
        and np.may_share_memory(job.query, points)
        and job.query.ctypes.data == points.ctypes.data
    )
    if is_same_memory and np.array_equal(job.offsets, offsets) and np.array_equal(query_mask, valid):
        index_points()
    else:
        run_concurrently(index_points, sort_queries, use_threads=index is None and len(job.query) > 20_000)
    return forests["points"], forests.get("queries", forests["points"])
