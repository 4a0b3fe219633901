"""Exact k nearest neighbors: by tree traversal, or by brute force where building a tree would cost more."""

import numpy as np
import torch
from torch import Tensor

from workbench.cpu import shortlist
from workbench.cpu.distances import BLOCK, as_columns, block_distances
from workbench.cpu.jit import as_array, as_flat_mask, kernel
from workbench.cpu.shortlist import SearchJob
from workbench.cpu.threads import parallel_for, run_concurrently
from workbench.cpu.tree import Forest, partition, point_forest
from workbench.cpu.walk import walk

_MAX_TREE_DIMS = 12  # Beyond this, boxes rule out too little.
_MIN_TREE_QUERIES = 64  # Building a tree costs about as much as this many scans.
_PAGE_BYTES = 1 << 12
_MIN_PREFAULT_BYTES = 1 << 28
_TILE = 16  # Queries that share one pass over the points.


def build_index(points: Tensor, valid: Tensor | None) -> Forest | None:
    """The trees that `search` can reuse for `points` (N, P, D), or None if D is too large for a tree."""
    if points.shape[2] > _MAX_TREE_DIMS:
        return None
    return point_forest(as_array(points), as_flat_mask(valid))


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
    items, queries, dims = query.shape
    rows = as_array(query).reshape(-1, dims)
    # NumPy asks for huge pages, which torch does not; faulting in a large result is several times quicker.
    dists, idx = np.empty((len(rows), k), rows.dtype), np.empty((len(rows), k), np.int64)
    _prefault(dists)
    _prefault(idx)
    job = SearchJob(rows, cityblock, rows.dtype.type(limit), dists, idx)
    if index is None and (dims > _MAX_TREE_DIMS or queries < _MIN_TREE_QUERIES):
        _search_by_scan(job, as_array(points), as_flat_mask(valid))
    else:
        _search_by_tree(job, as_flat_mask(query_mask), as_array(points), as_flat_mask(valid), index)
    if query_mask is not None:
        skipped = ~as_flat_mask(query_mask)
        dists[skipped], idx[skipped] = np.inf, -1
    shape = items, queries, k
    return torch.from_numpy(dists.reshape(shape)), torch.from_numpy(idx.reshape(shape))


def _prefault(result: np.ndarray) -> None:
    """Touch every page of a huge result, in interruptible ranges.

    Rows are written in no order, so otherwise the first range of the search would fault in all of the pages.
    """
    if result.nbytes > _MIN_PREFAULT_BYTES:
        pages = result.reshape(-1)[:: _PAGE_BYTES // result.itemsize]
        parallel_for(lambda start, stop: pages[start:stop].fill(0), len(pages), 1024)


def _search_by_tree(
    job: SearchJob, query_mask: np.ndarray, points: np.ndarray, valid: np.ndarray, index: Forest | None
) -> None:
    items, count, _ = points.shape
    queries, k = len(job.query) // items, min(job.idx.shape[1], count)
    forests: dict[str, Forest] = {}

    def index_points() -> None:
        forests["points"] = index or point_forest(points, valid)

    def sort_queries() -> None:
        forests["queries"] = partition(job.query, np.arange(items + 1) * queries, query_mask, BLOCK)

    # A cloud that is searched for its own points needs one tree only. The cheap conditions come first.
    is_same_memory = (
        queries == count
        and np.may_share_memory(job.query, points)
        and job.query.ctypes.data == points.ctypes.data
    )
    if is_same_memory and np.array_equal(query_mask, valid):
        index_points()
    else:
        run_concurrently(index_points, sort_queries, use_threads=index is None and len(job.query) > 20_000)
    walk(job, forests["points"], forests.get("queries", forests["points"]), k)


def _search_by_scan(job: SearchJob, points: np.ndarray, valid: np.ndarray) -> None:
    items, count, dims = points.shape
    k = min(job.idx.shape[1], count)
    large_k = shortlist.large_k_argument(k)
    columns = as_columns(points, valid)
    ids = np.arange(columns.shape[2], dtype=np.uint32)

    def work(start: int, stop: int) -> None:
        shortlists = shortlist.allocate(k, points.dtype, min(_TILE, stop - start))
        block = np.empty(BLOCK, points.dtype)
        _scan(start, stop, job, columns.reshape(items, -1), ids, k, large_k, *shortlists, block)

    parallel_for(work, len(job.query), 2_000_000 // (count * dims + 200 * k))


@kernel
def _scan(
    start: int,
    stop: int,
    job: SearchJob,
    columns: np.ndarray,
    ids: np.ndarray,
    k: int,
    large_k: int | None,
    best_dists: np.ndarray,
    best_ids: np.ndarray,
    block: np.ndarray,
) -> None:
    """Compare the queries `start:stop` with every block of points, a tile of queries at a time.

    `columns` (N, D P') holds the points axis by axis, and `ids` is `arange(P')`. `best_dists` and `best_ids`
    hold a shortlist for each query of a tile, and `block` (BLOCK,) is scratch space.
    """
    queries, dims = len(job.query) // len(columns), job.query.shape[1]
    while start < stop:
        item = start // queries
        tile = min(_TILE, stop - start, (item + 1) * queries - start)
        for i in range(tile):
            shortlist.reset(best_dists[i], best_ids[i], k, large_k, job.limit)
        for first in range(0, len(ids), BLOCK):
            for i in range(tile):
                point, bound = job.query[start + i], best_dists[i, 0]
                lanes = block_distances(
                    columns[item], first, len(ids), point, dims, job.cityblock, bound, block
                )
                shortlist.add_candidates(best_dists[i], best_ids[i], large_k, lanes, block, ids[first:])
        for i in range(tile):
            shortlist.write_result(
                best_dists[i], best_ids[i], k, large_k, job.dists[start + i], job.idx[start + i]
            )
        start += tile
