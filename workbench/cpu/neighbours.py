"""Exact k nearest neighbours: a tree walk, or a scan where a tree would not repay its building."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from workbench.cpu import shortlist, simd
from workbench.cpu.distances import (
    BLOCK,
    block_distances,
    box_distance,
    generic_dims,
    least_lanes,
    point_distance,
)
from workbench.cpu.jit import array, inline, kernel, mask_array
from workbench.cpu.threads import in_parallel, side_by_side
from workbench.cpu.tree import FIRST, LEFT, START, STOP, Forest, partition, point_forest, root

_MOST_TREE_DIMS = 12  # Beyond this, boxes rule out too little.
_FEWEST_TREE_QUERIES = 64  # Building a tree costs about as much as this many scans.
_TILE = 16  # Queries that share one pass over the points.


class _Job(NamedTuple):
    """A search's arguments and results, with the batch flattened into the rows."""

    query: np.ndarray
    cityblock: bool
    limit: float
    dists: np.ndarray
    idx: np.ndarray


def build_index(points: Tensor, sound: Tensor | None) -> Forest | None:
    """What `search` can reuse for `points` (N, P, D)."""
    return point_forest(array(points), mask_array(sound)) if points.shape[2] <= _MOST_TREE_DIMS else None


def search(
    query: Tensor,
    wanted: Tensor | None,
    points: Tensor,
    sound: Tensor | None,
    k: int,
    cityblock: bool,
    limit: float,
    index: Forest | None = None,
) -> tuple[Tensor, Tensor]:
    """See `portable.neighbours.search`."""
    items, queries, dims = query.shape
    rows = array(query).reshape(-1, dims)
    # NumPy asks for huge pages, which torch does not; faulting in a large result is several times quicker.
    dists, idx = np.empty((len(rows), k), rows.dtype), np.empty((len(rows), k), np.int64)
    job = _Job(rows, cityblock, rows.dtype.type(limit), dists, idx)
    if index is None and (dims > _MOST_TREE_DIMS or queries < _FEWEST_TREE_QUERIES):
        _search_by_scan(job, array(points), sound)
    else:
        _search_by_tree(job, mask_array(wanted), array(points), mask_array(sound), index)
    if wanted is not None:
        unwanted = ~mask_array(wanted)
        dists[unwanted], idx[unwanted] = np.inf, -1
    return torch.from_numpy(dists).view(items, queries, k), torch.from_numpy(idx).view(items, queries, k)


def _search_by_tree(
    job: _Job, wanted: np.ndarray, points: np.ndarray, sound: np.ndarray, index: Forest | None
) -> None:
    items, count, dims = points.shape
    queries, k = len(job.query) // items, min(job.idx.shape[1], count)
    built: dict[str, Forest] = {}

    def index_points() -> None:
        built["points"] = index or point_forest(points, sound)

    def order_queries() -> None:
        built["queries"] = partition(job.query, np.arange(items + 1) * queries, wanted, BLOCK)

    if queries == count and job.query.ctypes.data == points.ctypes.data and np.array_equal(wanted, sound):
        index_points()
    else:
        side_by_side(index_points, order_queries, worthwhile=index is None and len(job.query) > 20_000)
    forest = built["points"]
    order, coords, depth = built.get("queries", forest), forest.rows.reshape(-1), int(forest.depths.max())

    def work(start: int, stop: int) -> None:
        best = k, shortlist.long_k(k), *shortlist.allocate(k, points.dtype)
        stack = np.empty(depth + 1, points.dtype), np.empty(depth + 1, np.uint32)
        block = np.empty(BLOCK, points.dtype)
        _walk(start, stop, job, order, points, forest, coords, generic_dims(dims), *best, *stack, block)

    in_parallel(work, len(job.query), 4096 // (k + 4) // max(dims - 3, 1) ** 2)


@kernel
def _walk(
    start: int,
    stop: int,
    job: _Job,
    order: Forest,
    points: np.ndarray,
    forest: Forest,
    coords: np.ndarray,
    any_dims: int | None,
    k: int,
    long: int | None,
    best_dists: np.ndarray,
    best_ids: np.ndarray,
    stack_dists: np.ndarray,
    stack_nodes: np.ndarray,
    block: np.ndarray,
) -> None:
    """Depth first, nearer child first. Queries come in the order of their own tree, so each is near the
    last, whose neighbours bound the search before it starts and are still in the cache."""
    dims = 3 if any_dims is None else any_dims
    queries = order.offsets[1]
    for item in range(start // queries, (stop - 1) // queries + 1):
        base, offset = root(forest.offsets, item), forest.offsets[item]
        nodes, boxes, cloud = forest.nodes[base:], forest.boxes[base:], points[item]
        first_row, previous = item * queries, -1
        last_row = first_row + order.nodes[root(order.offsets, item), STOP]
        for position in range(max(start, first_row), min(stop, last_row)):
            row = first_row + order.ids[position]
            point, bound = job.query[row], job.limit
            ahead = first_row + order.ids[min(position + 8, last_row - 1)]
            simd.prefetch(job.query, ahead)
            simd.prefetch(job.dists, ahead)
            simd.prefetch(job.idx, ahead)
            if previous >= 0 and job.idx[previous, k - 1] >= 0:
                bound = min(bound, _reach(point, cloud, job.idx[previous, :k], dims, job.cityblock))
            shortlist.reset(best_dists, best_ids, k, long, bound)
            stack_dists[0], stack_nodes[0], height = 0, 0, 1
            while height:
                height -= 1
                gap, node = stack_dists[height], stack_nodes[height]
                # Among equally distant points only a lower index wins, which bounds the work on copies.
                while shortlist.beats(gap, nodes[node, FIRST], best_dists[0], best_ids[0]):
                    near = nodes[node, LEFT]
                    if near == 0:
                        first = offset + nodes[node, START]
                        size = offset + nodes[node, STOP] - first
                        lanes = block_distances(
                            coords, first * dims, size, point, dims, job.cityblock, best_dists[0], block
                        )
                        if k == 1:
                            lanes = least_lanes(block, size)
                        shortlist.offer(
                            best_dists, best_ids, long, lanes & (1 << size) - 1, block, forest.ids[first:]
                        )
                        break
                    far = np.uint32(near + 1)
                    gap = box_distance(boxes[near], point, dims, job.cityblock)
                    far_gap = box_distance(boxes[far], point, dims, job.cityblock)
                    if far_gap < gap:
                        near, far, gap, far_gap = far, near, far_gap, gap
                    stack_dists[height], stack_nodes[height] = far_gap, far
                    height += far_gap <= best_dists[0]
                    node = near
            shortlist.write_out(best_dists, best_ids, k, long, job.dists[row], job.idx[row])
            previous = row


@inline
def _reach(point: np.ndarray, cloud: np.ndarray, chosen: np.ndarray, dims: int, cityblock: bool) -> float:
    """The distance to the farthest of the `chosen` points."""
    reach = point.dtype.type(0)
    for i in range(len(chosen)):
        distance = point_distance(point, cloud[np.uint64(chosen[i])], dims, cityblock)
        reach = distance if distance > reach else reach
    return reach


def _search_by_scan(job: _Job, points: np.ndarray, sound: Tensor | None) -> None:
    items, count, dims = points.shape
    k = min(job.idx.shape[1], count)
    # An odd number of blocks, so that the axes of one block do not all fall into the same cache sets.
    columns = np.empty((items, dims, (-(-count // BLOCK) | 1) * BLOCK), points.dtype)
    columns[:, :, :count] = points.transpose(0, 2, 1)
    columns[:, :, count:] = np.nan  # NaN is within no bound.
    if sound is not None:
        np.copyto(columns[:, :, :count], np.nan, where=~array(sound)[:, None])
    ids = np.arange(columns.shape[2], dtype=np.uint32)

    def work(start: int, stop: int) -> None:
        best = k, shortlist.long_k(k), *shortlist.allocate(k, points.dtype, min(_TILE, stop - start))
        _scan(start, stop, job, columns.reshape(items, -1), ids, *best, np.empty(BLOCK, points.dtype))

    in_parallel(work, len(job.query), 2_000_000 // (count * dims + 200 * k))


@kernel
def _scan(
    start: int,
    stop: int,
    job: _Job,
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
