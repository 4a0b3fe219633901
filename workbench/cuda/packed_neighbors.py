"""Exact k nearest neighbors within each item of a packed batch.

Each query gets the range of rows that its item holds. A scan reads only that range. A walk goes through one
tree of all the points, in which each item keeps its own range of the leaves. No size depends on the items, so
these stay on the device.
"""

from typing import Literal

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from workbench.cuda import launch, neighbors, scan, schedule, top_k, traversal, tree
from workbench.cuda.distances import as_keys, fixed_dims, limit_key, scan_layout, tile_distances
from workbench.cuda.launch import Kernel, ceil_div, cost, load_mask, program_index, tensor_or_null
from workbench.cuda.search_args import SearchArgs, SearchResult
from workbench.cuda.top_k import LANES
from workbench.cuda.walk import leaf_keys

Method = Literal["walk", "scan", "table"]

_TILE = tl.constexpr(128)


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
    """See `portable.packed_neighbors.search_packed`."""
    args = query, query_mask, query_batch, points, valid, points_batch, k, cityblock, limit
    return search_packed_by(choose(query, points, k), *args)


def choose(query: Tensor, points: Tensor, k: int) -> Method:
    """The method for the worst case, in which all the points belong to one item. All give the same results.

    "table" tells the caller to use `portable/`, which synchronizes. That takes what the lists of the others
    cannot hold, and a scan that could outlast a watchdog.
    """
    (count, dims), k = points.shape, min(k, len(points))
    work = cost(points, dims) + 4 * k
    steps = launch.steps_per_program(points.device, work * launch.WARPS_PER_PROCESSOR, count)
    can_scan, can_walk = k <= scan.MAX_K and steps == count, k <= top_k.MAX_K and dims <= tree.MAX_DIMS
    if can_scan and (not can_walk or neighbors.choose(query[None], points[None], k, False) == "scan"):
        return "scan"
    return "walk" if can_walk else "table"


def variant(query: Tensor, points: Tensor, k: int) -> tuple[int, str, int]:
    """As `neighbors.variant`."""
    return neighbors.variant_of(choose(query, points, k), points, k)


def search_packed_by(
    method: Method,
    query: Tensor,
    query_mask: Tensor | None,
    query_batch: Tensor,
    points: Tensor,
    valid: Tensor | None,
    points_batch: Tensor,
    k: int,
    cityblock: bool,
    limit: float,
) -> SearchResult:
    """`search_packed` by one method."""
    assert method != "table"
    args = SearchArgs(query[None], query_mask, points[None], valid, min(k, len(points)), cityblock, limit)
    ranges = torch.stack(
        [torch.searchsorted(points_batch, query_batch, right=side) for side in (False, True)]
    )
    dists, idx = _by_scan(args, ranges) if method == "scan" else _by_walk(args, ranges, points_batch)
    if missing := k - args.k:
        dists, idx = pad(dists, (0, missing), value=torch.inf), pad(idx, (0, missing), value=-1)
    return dists[0], idx[0]


def _by_scan(args: SearchArgs, ranges: Tensor) -> SearchResult:
    (_, queries, dims), count, result = args.query.shape, args.points.shape[1], args.new_result()
    rows = launch.rows_per_program(queries, 1 if fixed_dims(args.points) else 4)
    _scan_packed.launch(
        ceil_div(queries, rows),
        rows * count * (cost(args.points, dims) + 4 * args.k),
        *(args.query.contiguous(), args.mask_or_null(args.query_mask), ranges),
        *(scan_layout(args.points), args.mask_or_null(args.valid), *result),
        *(queries, count, dims, args.k, int(args.cityblock), limit_key(args.limit, args.query.dtype)),
        DIMS=fixed_dims(args.points),
        ROWS=rows,
        DEPTH=top_k.depth_for(args.k),
    )
    return result


def _by_walk(args: SearchArgs, ranges: Tensor, points_batch: Tensor) -> SearchResult:
    query, points, result = args.query.contiguous(), args.points, args.new_result()
    (_, queries, dims), depth = query.shape, top_k.depth_for(args.k)
    point_tree = tree.build(
        points, args.valid, torch.searchsorted(points_batch, points_batch, out_int32=True)
    )
    is_self_search = args.query.data_ptr() == points.data_ptr() and query.shape == points.shape
    order = tensor_or_null(point_tree.order if is_self_search else None, torch.int32, query.device)
    schedule.launch_walks(
        _walk_packed,
        (1, queries),
        point_tree.ids.shape[1],
        (512 * args.k * (depth + 4), cost(points, LANES.value * tree.padded_dims(dims))),
        *(query, args.mask_or_null(args.query_mask), ranges, order, *result, *point_tree.arguments()),
        *(queries, dims, args.k, int(args.cityblock), limit_key(args.limit, query.dtype)),
        AXES=tree.padded_dims(dims),
        DEPTH=depth,
    )
    return result


@Kernel
def _scan_packed(
    first_program: tl.int64,
    query: tl.tensor,
    query_mask: tl.tensor,
    ranges: tl.tensor,
    points: tl.tensor,
    valid: tl.tensor,
    dists: tl.tensor,
    idx: tl.tensor,
    queries: tl.int64,
    count: tl.int64,
    dims: tl.int64,
    k: tl.int64,
    cityblock: tl.int32,
    limit: tl.int64,
    DIMS: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """One warp takes ROWS queries through the points of their items, whose `ranges` are (2, Q)."""
    rows = program_index(first_program) * ROWS + tl.arange(0, ROWS)[:, None]
    in_bounds, lanes = rows < queries, tl.arange(0, _TILE)[None, :]
    is_active = load_mask(query_mask, rows, in_bounds)
    first, end = tl.load(ranges + rows, is_active, count), tl.load(ranges + queries + rows, is_active, 0)
    best = top_k.empty(is_active, limit, k, dists, DEPTH)
    for start in range(tl.min(tl.min(first, 1), 0), tl.max(tl.max(end, 1), 0), _TILE):
        tile_dists, present = tile_distances(
            query + rows * dims, is_active, points, start, lanes, count, dims, cityblock, DIMS
        )
        ids = (start + lanes).to(tl.int32)
        present = load_mask(valid, start + lanes, present)
        is_excluded = ~present | (ids < first.to(tl.int32)) | (ids >= end.to(tl.int32))
        best = top_k.insert(best, top_k.mask_out(is_excluded, as_keys(tile_dists)), ids)
    top_k.store(best, dists + rows * k, idx + rows * k, in_bounds, k)


@Kernel
def _walk_packed(
    first_program: tl.int64,
    pending: tl.tensor,
    budget: tl.int32,
    run: tl.int64,
    query: tl.tensor,
    query_mask: tl.tensor,
    ranges: tl.tensor,
    order: tl.tensor,
    dists: tl.tensor,
    idx: tl.tensor,
    coords: tl.tensor,
    ids: tl.tensor,
    boxes: tl.tensor,
    min_ids: tl.tensor,
    leaves: tl.int64,
    groups: tl.int64,
    queries: tl.int64,
    dims: tl.int64,
    k: tl.int64,
    cityblock: tl.int32,
    limit: tl.int64,
    AXES: tl.constexpr,
    DEPTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """As `walk._walk` for one item, in which each query sees only its range of the rows."""
    item, start, stop = traversal.pending_query_range(first_program, pending, queries, run * ROWS)
    point_tree = traversal.item_tree((coords, ids, boxes, min_ids, leaves, groups), item, AXES, 1)
    for slot in range(start, stop, ROWS):
        slots = slot + tl.arange(0, ROWS)[:, None].to(tl.int64)
        in_bounds = slots < stop
        rows = traversal.query_at(order, 0, slots, in_bounds)
        is_active = load_mask(query_mask, rows, in_bounds)
        first = tl.load(ranges + rows, is_active, 0).to(tl.int32)
        end = tl.load(ranges + queries + rows, is_active, 0).to(tl.int32)
        query_data = (
            traversal.load_point(query + rows * dims, is_active, dims, AXES),
            cityblock,
            k,
            first,
            end,
        )
        best = top_k.empty(is_active, limit, k, dists, DEPTH)
        best, budget = traversal.search(best, budget, point_tree, query_data, _box_keys, _read_leaf)
        top_k.store(best, dists + rows * k, idx + rows * k, in_bounds, k)
    traversal.update_pending(first_program, pending, budget)


@triton.jit
def _box_keys(
    query_data: tl.tuple, lower: tl.tuple, upper: tl.tuple, boxes: tl.tensor, LEVEL: tl.constexpr
) -> tl.tensor:
    point, cityblock, _, first, end = query_data
    span: tl.constexpr = LANES**LEVEL
    is_other_item = (boxes * span >= end) | ((boxes + 1) * span <= first)
    return top_k.mask_out(is_other_item, as_keys(traversal.box_distances(point, lower, upper, cityblock)))


@triton.jit
def _read_leaf(
    best: tl.tuple, query_data: tl.tuple, point_tree: tl.tuple, leaf: tl.tensor, is_visiting: tl.tensor
) -> tl.tuple:
    point, cityblock, k, first, end = query_data
    keys, ids = leaf_keys(point, cityblock, point_tree, leaf, is_visiting)
    return top_k.insert_per_lane(best, top_k.mask_out((ids < first) | (ids >= end), keys), ids, k)
