"""Exact k nearest neighbors: a tree walk, or a scan where a tree would not repay its building."""

import numpy as np
import torch
from torch import Tensor

from workbench.cpu import shortlist
from workbench.cpu.distances import BLOCK, as_columns, block_distances
from workbench.cpu.jit import array, kernel, mask_array
from workbench.cpu.shortlist import Job
from workbench.cpu.threads import in_parallel, side_by_side
from workbench.cpu.tree import Forest, partition, point_forest
from workbench.cpu.walk import walk

_MOST_TREE_DIMS = 12  # Beyond this, boxes rule out too little.
_FEWEST_TREE_QUERIES = 64  # Building a tree costs about as much as this many scans.
_PAGE, _HUGE = 1 << 12, 1 << 28  # Bytes
_TILE = 16  # Queries that share one pass over the points.


def build_index(points: Tensor, valid: Tensor | None) -> Forest | None:
    """What `search` can reuse for `points` (N, P, D)."""
    return point_forest(array(points), mask_array(valid)) if points.shape[2] <= _MOST_TREE_DIMS else None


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
    rows = array(query).reshape(-1, dims)
    # NumPy asks for huge pages, which torch does not; faulting in a large result is several times quicker.
    dists, idx = np.empty((len(rows), k), rows.dtype), np.empty((len(rows), k), np.int64)
    _touch(dists)
    _touch(idx)
    job = Job(rows, cityblock, rows.dtype.type(limit), dists, idx)
    if index is None and (dims > _MOST_TREE_DIMS or queries < _FEWEST_TREE_QUERIES):
        _search_by_scan(job, array(points), mask_array(valid))
    else:
        _search_by_tree(job, mask_array(query_mask), array(points), mask_array(valid), index)
    if query_mask is not None:
        unwanted = ~mask_array(query_mask)
        dists[unwanted], idx[unwanted] = np.inf, -1
    shape = items, queries, k
    return torch.from_numpy(dists.reshape(shape)), torch.from_numpy(idx.reshape(shape))


def _touch(result: np.ndarray) -> None:
    """Fault in a huge result bit by bit. Rows come in no order, so the first few would wait for all."""
    if result.nbytes > _HUGE:
        pages = result.reshape(-1)[:: _PAGE // result.itemsize]
        in_parallel(lambda start, stop: pages[start:stop].fill(0), len(pages), 1024)


def _search_by_tree(
    job: Job, query_mask: np.ndarray, points: np.ndarray, valid: np.ndarray, index: Forest | None
) -> None:
    items, count, _ = points.shape
    queries, k = len(job.query) // items, min(job.idx.shape[1], count)
    built: dict[str, Forest] = {}

    def index_points() -> None:
        built["points"] = index or point_forest(points, valid)

    def order_queries() -> None:
        built["queries"] = partition(job.query, np.arange(items + 1) * queries, query_mask, BLOCK)

    same = queries == count and np.may_share_memory(job.query, points)  # Quicker to rule out.
    if same and job.query.ctypes.data == points.ctypes.data and np.array_equal(query_mask, valid):
        index_points()
    else:
        side_by_side(index_points, order_queries, worthwhile=index is None and len(job.query) > 20_000)
    walk(job, built["points"], built.get("queries", built["points"]), k)


def _search_by_scan(job: Job, points: np.ndarray, valid: np.ndarray) -> None:
    items, count, dims = points.shape
    k = min(job.idx.shape[1], count)
    columns = as_columns(points, valid)
    ids = np.arange(columns.shape[2], dtype=np.uint32)

    def work(start: int, stop: int) -> None:
        best = k, shortlist.long_k(k), *shortlist.allocate(k, points.dtype, min(_TILE, stop - start))
        _scan(start, stop, job, columns.reshape(items, -1), ids, *best, np.empty(BLOCK, points.dtype))

    in_parallel(work, len(job.query), 2_000_000 // (count * dims + 200 * k))


@kernel
def _scan(
    start: int,
    stop: int,
    job: Job,
    columns: np.ndarray,
    ids: np.ndarray,
    k: int,
    long: int | None,
    best_dists: np.ndarray,
    best_ids: np.ndarray,
    block: np.ndarray,
) -> None:
    """Every query against every block of points, which are stored axis by axis; a tile of queries at once."""
    queries, dims = len(job.query) // len(columns), job.query.shape[1]
    while start < stop:
        item = start // queries
        tile = min(_TILE, stop - start, (item + 1) * queries - start)
        for i in range(tile):
            shortlist.reset(best_dists[i], best_ids[i], k, long, job.limit)
        for first in range(0, len(ids), BLOCK):
            for i in range(tile):
                point, bound = job.query[start + i], best_dists[i, 0]
                lanes = block_distances(
                    columns[item], first, len(ids), point, dims, job.cityblock, bound, block
                )
                shortlist.offer(best_dists[i], best_ids[i], long, lanes, block, ids[first:])
        for i in range(tile):
            shortlist.write_out(best_dists[i], best_ids[i], k, long, job.dists[start + i], job.idx[start + i])
        start += tile
