"""The traversal of a `tree` that the searches share, with one warp for each query.

The lanes measure a node's 32 boxes or a leaf's 32 elements at once, from whole cache lines, and then all take
the same branch. So nothing diverges, and a few thousand queries fill a device. Large numbers of queries are
sorted by leaf, and each warp takes a run of them, so that a query finds its nodes in the cache.
"""

import triton
import triton.language as tl
from torch import Tensor

from workbench.cuda import launch
from workbench.cuda.distances import as_keys
from workbench.cuda.launch import Kernel, ceil_div, cost, is_given, load_mask, program_index
from workbench.cuda.top_k import LANES, NO_INDEX, any_row, mask_out, precedes
from workbench.cuda.tree import LEVELS, Tree, group_counts, padded_dims

_QUERIES_PER_WARP = 16
_MIN_SORTED = 1 << 16  # With fewer queries or elements, sorting costs more than it saves.


def is_worth_sorting(queries: int, elements: int) -> bool:
    """Whether `sort_queries` speeds up a search of this size in one item."""
    return min(queries, elements) >= _MIN_SORTED and queries <= NO_INDEX.value


def sort_queries(query: Tensor, tree: Tree) -> Tensor:
    """The order (N, ..., Q) int32 of contiguous queries (N, ..., Q, D) by the leaf that they lie in."""
    query_leaves = tree.ids.new_empty(query.shape[:-1])
    items, queries, dims = len(query), query_leaves.numel() // len(query), query.shape[-1]
    rows = launch.rows_per_program(queries, 1)
    _find_leaves.launch(
        items * ceil_div(queries, rows * _QUERIES_PER_WARP),
        cost(query, _QUERIES_PER_WARP * 8192),
        *(
            query,
            query_leaves,
            *tree.arguments(),
            len(group_counts(tree.ids.shape[1])),
            queries,
            dims,
            _QUERIES_PER_WARP,
        ),
        AXES=padded_dims(dims),
        ROWS=rows,
    )
    return query_leaves.argsort(stable=True).int()


@triton.jit
def query_range(first_program: tl.tensor, queries: tl.tensor, length: tl.tensor) -> tl.tuple:
    """A program's item, and the start and end of its run among that item's queries."""
    program, runs = program_index(first_program), tl.cdiv(queries, length)
    start = program % runs * length
    return program // runs, start, tl.minimum(start + length, queries)


@triton.jit
def pending_query_range(
    first_program: tl.tensor, pending: tl.tensor, queries: tl.tensor, length: tl.tensor
) -> tl.tuple:
    """Like `query_range`, but empty for a program that is not set in the optional mask `pending`."""
    item, start, stop = query_range(first_program, queries, length)
    return item, start, tl.where(load_mask(pending, program_index(first_program), start < stop), stop, start)


@triton.jit
def update_pending(first_program: tl.tensor, pending: tl.tensor, budget: tl.tensor) -> None:
    """Mark the program as still pending if it has used up its budget of nodes."""
    tl.store(pending + program_index(first_program), budget <= 0, is_given(pending))


@triton.jit
def query_at(order: tl.tensor, offset: tl.tensor, slots: tl.tensor, in_bounds: tl.tensor) -> tl.tensor:
    """The query indices at some slots of an order that starts at `offset`. A null order is the identity."""
    return tl.where(is_given(order), tl.load(order + offset + slots, in_bounds & is_given(order), 0), slots)


@triton.jit
def load_point(point: tl.tensor, mask: tl.tensor, dims: tl.tensor, AXES: tl.constexpr) -> tl.tuple:
    coords: tl.tuple = ()
    for axis in tl.static_range(AXES):
        coords += (tl.load(point + axis, mask & (axis < dims), 0),)
    return coords


@triton.jit
def item_tree(tree: tl.tuple, item: tl.tensor, AXES: tl.constexpr, CORNERS: tl.constexpr) -> tl.tuple:
    """From `Tree.arguments`, one item's (coords, ids, boxes, min_ids, leaves), as a pointer for each lane."""
    coords, ids, boxes, min_ids, leaves, groups = tree
    lanes = tl.arange(0, LANES)[None, :]
    return (
        coords + item * leaves * (CORNERS * AXES * LANES) + lanes,
        ids + item * leaves * LANES + lanes,
        boxes + item * groups * (2 * AXES * LANES) + lanes,
        min_ids + item * groups * LANES + lanes,
        leaves,
    )


@triton.jit
def search(
    best: tl.tuple,
    budget: tl.tensor,
    tree: tl.tuple,
    query_data: tl.tuple,
    box_keys: tl.constexpr,
    read_leaf: tl.constexpr,
) -> tl.tuple:
    """Search the tree for elements that are better than `best`, and return the new `best` and `budget`.

    Args:
        best: Begins with the key and the id [ROWS, 1] that an element must precede.
        budget: How many more nodes may be visited.
        tree: From `item_tree`.
        query_data: The query's coordinates, and then whatever else the two functions need.
        box_keys: Maps (query_data, lower corners, upper corners, box indices, level) to a lower bound on the
            keys in each box.
        read_leaf: Maps (best, query_data, tree, leaf, mask of the rows that visit it) to the new `best`.
    """
    root = tl.zeros(best[1].shape, tl.int64)
    return _visit(best, budget, tree, query_data, root, root == 0, box_keys, read_leaf, LEVELS)


@triton.jit
def _visit(
    best: tl.tuple,
    budget: tl.tensor,
    tree: tl.tuple,
    query_data: tl.tuple,
    node: tl.tensor,
    is_visiting: tl.tensor,
    box_keys: tl.constexpr,
    read_leaf: tl.constexpr,
    LEVEL: tl.constexpr,
) -> tl.tuple:
    """Search below `node`, nearest child first, while any child could hold something better.

    The recursion unrolls when it is compiled, so the stack is a few registers.
    """
    if LEVEL == 0:
        best = read_leaf(best, query_data, tree, node, is_visiting)
    else:
        lanes = tl.arange(0, LANES)[None, :]
        # Above a tree's top level, a node has just its first child.
        min_ids = tl.where(is_visiting & (lanes == 0), 0, NO_INDEX)
        keys = tl.zeros(min_ids.shape, best[0].dtype)
        if _has_level(tree, LEVEL):
            level_start = tl.zeros((), tl.int64)
            for level in tl.static_range(1, LEVEL):
                level_start += _groups_in(tree[4], level)
            lower, upper, min_ids = _load_group(tree, level_start + node, is_visiting, len(query_data[0]))
            keys = box_keys(query_data, lower, upper, node * LANES + lanes, LEVEL)
        keys = mask_out(min_ids == NO_INDEX, keys)
        ranks = _ranks(keys)
        # Among equally distant elements only a lower index wins, which bounds the work on copies.
        child = tl.min(
            tl.where(precedes(keys, min_ids, best[0], best[1]), ranks, NO_INDEX), 1, keep_dims=True
        )
        while any_row(child != NO_INDEX) & (budget > 0):
            child_node = node * LANES + (child & (LANES - 1))
            best, budget = _visit(
                best,
                budget - 1,
                tree,
                query_data,
                child_node,
                child != NO_INDEX,
                box_keys,
                read_leaf,
                LEVEL - 1,
            )
            ranks = tl.where(ranks == child, NO_INDEX, ranks)
            may_improve = precedes(keys, min_ids, best[0], best[1])
            child = tl.min(tl.where(may_improve, ranks, NO_INDEX), 1, keep_dims=True)
    return best, budget


@triton.jit
def _ranks(keys: tl.tensor) -> tl.tensor:
    """The keys' leading bits with the lane in the last five, so that one reduction finds a near child."""
    leading = (keys >> (keys.dtype.primitive_bitwidth - 32)).to(tl.int32)
    return (leading & -LANES) | tl.arange(0, LANES)[None, :]


@triton.jit
def _has_level(tree: tl.tuple, LEVEL: tl.constexpr) -> tl.tensor:
    return tree[4] > (LANES ** (LEVEL - 1) if LEVEL > 1 else 0)


@triton.jit
def _groups_in(leaves: tl.tensor, level: tl.tensor) -> tl.tensor:
    """`leaves` over 32 to the power of `level`, rounded up."""
    return ((leaves - 1) >> 5 * level) + 1


@triton.jit
def _load_group(tree: tl.tuple, group: tl.tensor, is_visiting: tl.tensor, AXES: tl.constexpr) -> tl.tuple:
    """The lower corners, upper corners and lowest ids of a group's boxes. Groups count over all levels."""
    _, _, boxes, min_ids, _ = tree
    box = boxes + group * (2 * AXES * LANES)
    lower: tl.tuple = ()
    upper: tl.tuple = ()
    for axis in tl.static_range(AXES):
        lower += (tl.load(box + axis * LANES, is_visiting, 0),)
        upper += (tl.load(box + (AXES + axis) * LANES, is_visiting, 0),)
    return lower, upper, tl.load(min_ids + group * LANES, is_visiting, NO_INDEX)


@triton.jit
def box_distances(point: tl.tuple, lower: tl.tuple, upper: tl.tuple, cityblock: tl.tensor) -> tl.tensor:
    """Distances to boxes, in the point's dtype. They round like distances to points, so never exceed them."""
    outside: tl.tuple = ()
    for axis in tl.static_range(len(point)):
        outside += (tl.maximum(tl.maximum(lower[axis] - point[axis], point[axis] - upper[axis]), 0),)
    return distance(outside, cityblock)


@triton.jit
def distance(differences: tl.tuple, cityblock: tl.tensor) -> tl.tensor:
    """The sum of their absolute values or of their squares."""
    total = tl.where(cityblock != 0, tl.abs(differences[0]), differences[0] * differences[0])
    for axis in tl.static_range(1, len(differences)):
        total += tl.where(cityblock != 0, tl.abs(differences[axis]), differences[axis] * differences[axis])
    return total


@Kernel
def _find_leaves(
    first_program: tl.int64,
    query: tl.tensor,
    query_leaves: tl.tensor,
    coords: tl.tensor,
    ids: tl.tensor,
    boxes: tl.tensor,
    min_ids: tl.tensor,
    leaves: tl.int64,
    groups: tl.int64,
    levels: tl.int64,
    queries: tl.int64,
    dims: tl.int64,
    run: tl.int64,
    AXES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """The leaf that each query reaches by always taking the nearest child."""
    item, start, stop = query_range(first_program, queries, run * ROWS)
    tree = item_tree((coords, ids, boxes, min_ids, leaves, groups), item, AXES, 1)
    for slot in range(start, stop, ROWS):
        rows = slot + tl.arange(0, ROWS)[:, None].to(tl.int64)
        point = load_point(query + (item * queries + rows) * dims, rows < stop, dims, AXES)
        node, level_start = tl.zeros((ROWS, 1), tl.int64), groups
        for level in range(levels, 0, -1):
            level_start -= _groups_in(leaves, level)
            lower, upper, child_ids = _load_group(tree, level_start + node, rows < stop, AXES)
            keys = mask_out(child_ids == NO_INDEX, as_keys(box_distances(point, lower, upper, 0)))
            node = node * LANES + (tl.min(_ranks(keys), 1, keep_dims=True) & (LANES - 1))
        tl.store(query_leaves + item * queries + rows, node, rows < stop)
