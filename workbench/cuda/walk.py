"""The k nearest neighbors, by a walk (a depth-first traversal) through the points' tree."""

import torch
import triton
import triton.language as tl

from workbench.cuda import launch, schedule, top_k, traversal
from workbench.cuda.distances import as_keys, limit_key
from workbench.cuda.launch import Kernel, cost, load_mask, tensor_or_null
from workbench.cuda.search_args import SearchArgs, SearchResult
from workbench.cuda.top_k import LANES, NO_INDEX
from workbench.cuda.tree import Tree, padded_dims


def search(args: SearchArgs, tree: Tree, sort: bool) -> SearchResult:
    """Search `tree`, with the queries sorted by leaf if `sort` is set or they are the tree's own points."""
    query, points, k = args.query.contiguous(), args.points, args.k
    (items, queries, dims), depth = query.shape, top_k.depth_for(k)
    order = None
    if args.query.data_ptr() == points.data_ptr() and query.shape == points.shape:
        order = tree.order
    elif sort:
        order = traversal.sort_queries(query, tree)
    result = args.new_result()
    schedule.launch_walks(
        _walk,
        (items, queries),
        tree.ids.shape[1],
        (512 * k * (depth + 4), cost(points, LANES.value * padded_dims(dims))),
        *(query, args.mask_or_null(args.query_mask), tensor_or_null(order, torch.int32, query.device)),
        *(*result, *tree.arguments()),
        *(queries, 0 if order is None else order.shape[1], dims, k),
        *(int(args.cityblock), limit_key(args.limit, query.dtype)),
        AXES=padded_dims(dims),
        DEPTH=depth,
        registers=_registers(query.dtype, dims, depth),
    )
    return result


def _registers(dtype: torch.dtype, dims: int, depth: int) -> int:
    """The fewest registers that do not spill. The kernel stalls on shuffles, so it needs many warps."""
    if dtype != torch.float32 or dims > 3 or depth > 1:
        return launch.MAX_REGISTERS
    return 64 if launch.compute_capability() >= 90 else 96


@Kernel
def _walk(
    first_program: tl.int64,
    pending: tl.tensor,
    budget: tl.int32,
    run: tl.int64,
    query: tl.tensor,
    query_mask: tl.tensor,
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
    order_width: tl.int64,
    dims: tl.int64,
    k: tl.int64,
    cityblock: tl.int32,
    limit: tl.int64,
    AXES: tl.constexpr,
    DEPTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """One warp finds the neighbors of a run of queries, one after another, each in a `top_k` list.

    `query` is (N, Q, D), `order` is null or (N, order_width), and `dists` and `idx` are (N, Q, k). The
    arguments from `coords` to `groups` are `Tree.arguments`.
    """
    item, start, stop = traversal.pending_query_range(first_program, pending, queries, run * ROWS)
    tree = traversal.item_tree((coords, ids, boxes, min_ids, leaves, groups), item, AXES, 1)
    for slot in range(start, stop, ROWS):
        slots = slot + tl.arange(0, ROWS)[:, None].to(tl.int64)
        in_bounds = slots < stop
        rows = item * queries + traversal.query_at(order, item * order_width, slots, in_bounds)
        is_active = load_mask(query_mask, rows, in_bounds)
        query_data = traversal.load_point(query + rows * dims, is_active, dims, AXES), cityblock, k
        best = top_k.empty(is_active, limit, k, dists, DEPTH)
        best, budget = traversal.search(best, budget, tree, query_data, _box_keys, _read_leaf)
        top_k.store(best, dists + rows * k, idx + rows * k, in_bounds, k)
    traversal.update_pending(first_program, pending, budget)


@triton.jit
def _box_keys(
    query_data: tl.tuple, lower: tl.tuple, upper: tl.tuple, boxes: tl.tensor, LEVEL: tl.constexpr
) -> tl.tensor:
    return as_keys(traversal.box_distances(query_data[0], lower, upper, query_data[1]))


@triton.jit
def _read_leaf(
    best: tl.tuple, query_data: tl.tuple, tree: tl.tuple, leaf: tl.tensor, is_visiting: tl.tensor
) -> tl.tuple:
    point, cityblock, k = query_data
    keys, ids = leaf_keys(point, cityblock, tree, leaf, is_visiting)
    return top_k.insert_per_lane(best, keys, ids, k)


@triton.jit
def leaf_keys(
    point: tl.tuple, cityblock: tl.tensor, tree: tl.tuple, leaf: tl.tensor, is_visiting: tl.tensor
) -> tl.tuple:
    """The keys of the distances to a leaf's points, and their ids."""
    coords = tree[0] + leaf * (len(point) * LANES)
    differences: tl.tuple = ()
    for axis in tl.static_range(len(point)):
        differences += (point[axis] - tl.load(coords + axis * LANES, is_visiting, float("inf")),)
    keys = as_keys(traversal.distance(differences, cityblock))
    return keys, tl.load(tree[1] + leaf * LANES, is_visiting, NO_INDEX)
