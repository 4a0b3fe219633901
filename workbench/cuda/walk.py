"""The search of a `tree`, with one warp to a query.

The lanes measure a node's 32 boxes or a leaf's 32 points at once, from whole cache lines, and then all take
the same branch. So nothing diverges, queries need no sorting, and a few thousand of them fill a device, which
lets a launch be short enough even if no box rules anything out.
"""

import triton
import triton.language as tl

from workbench.cuda import launch, shortlist, tree
from workbench.cuda.distances import as_keys, fixed_dims, limit_key, point_distances
from workbench.cuda.launch import Kernel, ceil_div, cost, program_number, selected
from workbench.cuda.request import Found, Request

_FAN = tl.constexpr(tree.FAN)
_LEVELS = tl.constexpr(tree.LEVELS)
_PAST_ALL = tl.constexpr(tree.MOST_POINTS)


def search(request: Request, index: tree.Tree) -> Found:
    (items, queries, dims), count, k = request.query.shape, request.points.shape[1], request.k
    rows, slots = launch.rows_per_program(items * queries, 1), shortlist.slots_for(k)
    found = request.results()
    _walk.launch(
        ceil_div(items * queries, rows),
        rows * (cost(request.points, count * dims) + 16 * k * (slots + 128)),  # Every leaf, and the list.
        request.query.contiguous(),
        request.mask(request.wanted),
        *index,
        *found,
        *(items, queries, index.ids.shape[1], index.boxes.shape[1], dims, k, int(request.cityblock)),
        limit_key(request.limit, request.query.dtype),
        DIMS=fixed_dims(request.query),
        ROWS=rows,
        SLOTS=slots,
    )
    return found


@Kernel
def _walk(
    first: tl.int64,
    query: tl.tensor,
    wanted: tl.tensor,
    coords: tl.tensor,
    ids: tl.tensor,
    boxes: tl.tensor,
    dists: tl.tensor,
    idx: tl.tensor,
    items: tl.int64,
    queries: tl.int64,
    leaves: tl.int64,
    groups: tl.int64,
    any_dims: tl.int64,
    k: tl.int64,
    cityblock: tl.int32,
    limit: tl.int64,
    DIMS: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    dims = DIMS if DIMS else any_dims
    rows = program_number(first) * ROWS + tl.arange(0, ROWS)[:, None]
    item = rows // queries
    inside = item < items
    asking = selected(wanted, rows, inside)
    found = _visit(
        shortlist.empty(asking, limit, k, dists, SLOTS),
        tl.zeros((ROWS, 1), tl.int64),
        asking,
        query + rows * dims,
        coords + item * leaves * dims * _FAN,
        ids + item * leaves * _FAN,
        boxes + item * groups * (2 * dims + 1) * _FAN,
        leaves,
        dims,
        cityblock,
        _LEVELS,
    )
    shortlist.write_out(found, dists + rows * k, idx + rows * k, inside, k)


@triton.jit
def _visit(
    found: tl.tuple,
    node: tl.tensor,
    visiting: tl.tensor,
    query: tl.tensor,
    coords: tl.tensor,
    ids: tl.tensor,
    boxes: tl.tensor,
    leaves: tl.tensor,
    dims: tl.tensor,
    cityblock: tl.tensor,
    LEVEL: tl.constexpr,
) -> tl.tuple:
    """Search below `node`, nearest child first, until the nearest that is left cannot improve the list.

    The recursion unrolls when it is compiled, so the stack is a few registers. `boxes` points to the level of
    the node's children.
    """
    lanes = tl.arange(0, _FAN)[None, :]
    loading = visiting & (lanes >= 0)
    if LEVEL == 0:
        own = tl.load(ids + node * _FAN + lanes, loading, -1)
        leaf = coords + node * dims * _FAN + lanes
        near = point_distances(query, visiting, leaf, loading, _FAN, dims, cityblock)
        found = shortlist.offer(found, near, own, own >= 0)
    else:
        group = boxes + node * (2 * dims + 1) * _FAN + lanes
        below = boxes + tl.cdiv(leaves, _FAN**LEVEL).to(tl.int64) * (2 * dims + 1) * _FAN
        # Among equally distant points only a lower index wins, which bounds the work on copies.
        lowest = tl.minimum(tl.load(group + 2 * dims * _FAN, loading, float("inf")), _PAST_ALL).to(tl.int32)
        gaps = _box_distances(query, visiting, group, loading, dims, cityblock)
        keys = shortlist.unless(lowest == _PAST_ALL, as_keys(gaps), found)
        children = (lowest << 5) + lanes
        key, child = shortlist.best_of(keys, children)
        going = shortlist.admits(found, key, child >> 5)
        while shortlist.any_row(going):
            inner = node * _FAN + (child & (_FAN - 1))
            found = _visit(found, inner, going, query, coords, ids, below, leaves, dims, cityblock, LEVEL - 1)
            keys = shortlist.unless(children == child, keys, found)
            key, child = shortlist.best_of(keys, children)
            going = shortlist.admits(found, key, child >> 5)
    return found


@triton.jit
def _box_distances(
    query: tl.tensor,
    asking: tl.tensor,
    box: tl.tensor,
    present: tl.tensor,
    dims: tl.tensor,
    cityblock: tl.tensor,
) -> tl.tensor:
    total = tl.zeros(box.shape, box.dtype.element_ty)
    for _ in range(dims):
        at = tl.load(query, asking, 0)
        gap = tl.maximum(tl.load(box, present, 0) - at, at + tl.load(box + dims * _FAN, present, 0))
        gap = tl.maximum(gap, 0)
        total += tl.where(cityblock != 0, gap, gap * gap)
        query += 1
        box += _FAN
    return total
