"""The k nearest neighbors, by a walk through the points' tree."""

import torch
import triton
import triton.language as tl

from workbench.cuda import launch, schedule, shortlist, traversal
from workbench.cuda.distances import as_keys, limit_key
from workbench.cuda.launch import Kernel, cost, optional, selected
from workbench.cuda.request import Found, Request
from workbench.cuda.shortlist import LANES, NOBODY
from workbench.cuda.tree import Tree, padded_dims


def search(request: Request, tree: Tree, sort: bool) -> Found:
    """With `sort`, the queries are taken in the tree's order. The tree's own points always are."""
    query, points, k = request.query.contiguous(), request.points, request.k
    (items, queries, dims), depth = query.shape, shortlist.depth_for(k)
    order = None
    if request.query.data_ptr() == points.data_ptr() and query.shape == points.shape:
        order = tree.order
    elif sort:
        order = traversal.in_tree_order(query, tree)
    found = request.results()
    schedule.launch_walks(
        _walk,
        (items, queries),
        tree.ids.shape[1],
        (512 * k * (depth + 4), cost(points, LANES.value * padded_dims(dims))),
        *(query, request.mask(request.query_mask), optional(order, torch.int32, query.device)),
        *(*found, *tree.arguments()),
        *(queries, 0 if order is None else order.shape[1], dims, k),
        *(int(request.cityblock), limit_key(request.limit, query.dtype)),
        AXES=padded_dims(dims),
        DEPTH=depth,
        registers=_registers(query.dtype, dims, depth),
    )
    return found


def _registers(dtype: torch.dtype, dims: int, depth: int) -> int:
    """The fewest with which the usual search does not spill. It waits on shuffles, so it wants many warps."""
    if dtype != torch.float32 or dims > 3 or depth > 1:
        return launch.MOST_REGISTERS
    return 64 if launch.compute_capability() >= 90 else 96


@Kernel
def _walk(
    first: tl.int64,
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
    lowest: tl.tensor,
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
    item, start, stop = traversal.pending_run(first, pending, queries, run * ROWS)
    tree = traversal.of_item((coords, ids, boxes, lowest, leaves, groups), item, AXES, 1)
    for place in range(start, stop, ROWS):
        places = place + tl.arange(0, ROWS)[:, None].to(tl.int64)
        inside = places < stop
        rows = item * queries + traversal.query_at(order, item * order_width, places, inside)
        asking = selected(query_mask, rows, inside)
        question = traversal.load_point(query + rows * dims, asking, dims, AXES), cityblock, k
        found = shortlist.empty(asking, limit, k, dists, DEPTH)
        found, budget = traversal.search(found, budget, tree, question, _box_keys, _read_leaf)
        shortlist.write_out(found, dists + rows * k, idx + rows * k, inside, k)
    traversal.finish_run(first, pending, budget)


@triton.jit
def _box_keys(
    question: tl.tuple, lower: tl.tuple, upper: tl.tuple, boxes: tl.tensor, LEVEL: tl.constexpr
) -> tl.tensor:
    return as_keys(traversal.box_distances(question[0], lower, upper, question[1]))


@triton.jit
def _read_leaf(
    found: tl.tuple, question: tl.tuple, tree: tl.tuple, leaf: tl.tensor, visiting: tl.tensor
) -> tl.tuple:
    point, cityblock, k = question
    coords = tree[0] + leaf * (len(point) * LANES)
    differences: tl.tuple = ()
    for axis in tl.static_range(len(point)):
        differences += (point[axis] - tl.load(coords + axis * LANES, visiting, float("inf")),)
    keys = as_keys(traversal.distance(differences, cityblock))
    return shortlist.offer_warp(found, keys, tl.load(tree[1] + leaf * LANES, visiting, NOBODY), k)
