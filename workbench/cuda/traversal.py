"""The walk through a `tree` that the searches share, with one warp to a query.

The lanes measure a node's 32 boxes or a leaf's 32 elements at once, from whole cache lines, and then all take
the same branch. So nothing diverges, and a few thousand queries fill a device. Many queries are taken in the
tree's own order, a run of them to each warp, so that one finds in the cache what the last has read.
"""

import triton
import triton.language as tl
from torch import Tensor

from workbench.cuda import launch
from workbench.cuda.distances import as_keys
from workbench.cuda.launch import Kernel, ceil_div, cost, given, program_number, selected
from workbench.cuda.shortlist import LANES, NOBODY, any_row, precedes, unless
from workbench.cuda.tree import LEVELS, Tree, group_counts, padded_dims

_HOMES_PER_WARP = 16
_FEWEST_SORTED = 1 << 16  # Fewer queries, or a tree of fewer elements, do not repay the sorting.


def repays_sorting(queries: int, elements: int) -> bool:
    """Whether to take one item's queries `in_tree_order`."""
    return min(queries, elements) >= _FEWEST_SORTED and queries <= NOBODY.value


def in_tree_order(query: Tensor, tree: Tree) -> Tensor:
    """(N, ..., Q) int32, the order of contiguous queries (N, ..., Q, D) by the leaf that they lie in."""
    homes = tree.ids.new_empty(query.shape[:-1])
    items, queries, dims = len(query), homes.numel() // len(query), query.shape[-1]
    rows = launch.rows_per_program(queries, 1)
    _find_homes.launch(
        items * ceil_div(queries, rows * _HOMES_PER_WARP),
        cost(query, _HOMES_PER_WARP * 8192),
        *(
            query,
            homes,
            *tree.arguments(),
            len(group_counts(tree.ids.shape[1])),
            queries,
            dims,
            _HOMES_PER_WARP,
        ),
        AXES=padded_dims(dims),
        ROWS=rows,
    )
    return homes.argsort(stable=True).int()


@triton.jit
def own_run(first: tl.tensor, queries: tl.tensor, length: tl.tensor) -> tl.tuple:
    """A program's item, and the start and end of its run among that item's queries."""
    program, runs = program_number(first), tl.cdiv(queries, length)
    start = program % runs * length
    return program // runs, start, tl.minimum(start + length, queries)


@triton.jit
def pending_run(first: tl.tensor, pending: tl.tensor, queries: tl.tensor, length: tl.tensor) -> tl.tuple:
    """`own_run`, which is empty for a program that is not `pending` in an optional mask."""
    item, start, stop = own_run(first, queries, length)
    return item, start, tl.where(selected(pending, program_number(first), start < stop), stop, start)


@triton.jit
def finish_run(first: tl.tensor, pending: tl.tensor, budget: tl.tensor) -> None:
    """A program that has used up its `budget` stays `pending`."""
    tl.store(pending + program_number(first), budget <= 0, given(pending))


@triton.jit
def query_at(order: tl.tensor, offset: tl.tensor, places: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """The queries at some `places` of an optional order, which starts at `offset`."""
    return tl.where(given(order), tl.load(order + offset + places, inside & given(order), 0), places)


@triton.jit
def load_point(point: tl.tensor, mask: tl.tensor, dims: tl.tensor, AXES: tl.constexpr) -> tl.tuple:
    coords: tl.tuple = ()
    for axis in tl.static_range(AXES):
        coords += (tl.load(point + axis, mask & (axis < dims), 0),)
    return coords


@triton.jit
def of_item(tree: tl.tuple, item: tl.tensor, AXES: tl.constexpr, CORNERS: tl.constexpr) -> tl.tuple:
    """From `Tree.arguments`, each lane's pointers into one item's tree, and the number of its leaves."""
    coords, ids, boxes, lowest, leaves, groups = tree
    lanes = tl.arange(0, LANES)[None, :]
    return (
        coords + item * leaves * (CORNERS * AXES * LANES) + lanes,
        ids + item * leaves * LANES + lanes,
        boxes + item * groups * (2 * AXES * LANES) + lanes,
        lowest + item * groups * LANES + lanes,
        leaves,
    )


@triton.jit
def search(
    best: tl.tuple,
    budget: tl.tensor,
    tree: tl.tuple,
    question: tl.tuple,
    box_keys: tl.constexpr,
    read_leaf: tl.constexpr,
) -> tl.tuple:
    """Improve on `best`, which begins with the key and the id [ROWS, 1] that an element has to precede.

    Args:
        budget: How many nodes it may visit. What is left of it is returned after the new `best`.
        tree: From `of_item`.
        question: The query's coordinates, and then whatever else the two functions need.
        box_keys: (question, lower corners, upper corners, boxes, level) to a bound on the keys in each box.
        read_leaf: (best, question, tree, leaf, mask of the rows that visit it) to the new `best`.
    """
    root = tl.zeros(best[1].shape, tl.int64)
    return _visit(best, budget, tree, question, root, root == 0, box_keys, read_leaf, LEVELS)


@triton.jit
def _visit(
    best: tl.tuple,
    budget: tl.tensor,
    tree: tl.tuple,
    question: tl.tuple,
    node: tl.tensor,
    visiting: tl.tensor,
    box_keys: tl.constexpr,
    read_leaf: tl.constexpr,
    LEVEL: tl.constexpr,
) -> tl.tuple:
    """Search below `node`, nearest child first, while any child could hold something better.

    The recursion unrolls when it is compiled, so the stack is a few registers.
    """
    if LEVEL == 0:
        best = read_leaf(best, question, tree, node, visiting)
    else:
        lanes = tl.arange(0, LANES)[None, :]
        # Above a tree's top level, a node has just its first child.
        lowest = tl.where(visiting & (lanes == 0), 0, NOBODY)
        keys = tl.zeros(lowest.shape, best[0].dtype)
        if _has_level(tree, LEVEL):
            level_start = tl.zeros((), tl.int64)
            for level in tl.static_range(1, LEVEL):
                level_start += _groups_in(tree[4], level)
            lower, upper, lowest = _load_group(tree, level_start + node, visiting, len(question[0]))
            keys = box_keys(question, lower, upper, node * LANES + lanes, LEVEL)
        keys = unless(lowest == NOBODY, keys)
        ranks = _ranks(keys)
        # Among equally distant elements only a lower index wins, which bounds the work on copies.
        child = tl.min(tl.where(precedes(keys, lowest, best[0], best[1]), ranks, NOBODY), 1, keep_dims=True)
        while any_row(child != NOBODY) & (budget > 0):
            below = node * LANES + (child & (LANES - 1))
            best, budget = _visit(
                best, budget - 1, tree, question, below, child != NOBODY, box_keys, read_leaf, LEVEL - 1
            )
            ranks = tl.where(ranks == child, NOBODY, ranks)
            promising = precedes(keys, lowest, best[0], best[1])
            child = tl.min(tl.where(promising, ranks, NOBODY), 1, keep_dims=True)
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
def _load_group(tree: tl.tuple, group: tl.tensor, visiting: tl.tensor, AXES: tl.constexpr) -> tl.tuple:
    """The lower corners, upper corners and first indices of the boxes in one of all the groups."""
    _, _, boxes, lowest, _ = tree
    box = boxes + group * (2 * AXES * LANES)
    lower: tl.tuple = ()
    upper: tl.tuple = ()
    for axis in tl.static_range(AXES):
        lower += (tl.load(box + axis * LANES, visiting, 0),)
        upper += (tl.load(box + (AXES + axis) * LANES, visiting, 0),)
    return lower, upper, tl.load(lowest + group * LANES, visiting, NOBODY)


@triton.jit
def box_distances(point: tl.tuple, lower: tl.tuple, upper: tl.tuple, cityblock: tl.tensor) -> tl.tensor:
    """In the point's dtype. They round as the distances to points do, so they never exceed those."""
    gaps: tl.tuple = ()
    for axis in tl.static_range(len(point)):
        gaps += (tl.maximum(tl.maximum(lower[axis] - point[axis], point[axis] - upper[axis]), 0),)
    return distance(gaps, cityblock)


@triton.jit
def distance(differences: tl.tuple, cityblock: tl.tensor) -> tl.tensor:
    """The sum of their absolute values or of their squares."""
    total = tl.where(cityblock != 0, tl.abs(differences[0]), differences[0] * differences[0])
    for axis in tl.static_range(1, len(differences)):
        total += tl.where(cityblock != 0, tl.abs(differences[axis]), differences[axis] * differences[axis])
    return total


@Kernel
def _find_homes(
    first: tl.int64,
    query: tl.tensor,
    homes: tl.tensor,
    coords: tl.tensor,
    ids: tl.tensor,
    boxes: tl.tensor,
    lowest: tl.tensor,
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
    item, start, stop = own_run(first, queries, run * ROWS)
    tree = of_item((coords, ids, boxes, lowest, leaves, groups), item, AXES, 1)
    for place in range(start, stop, ROWS):
        rows = place + tl.arange(0, ROWS)[:, None].to(tl.int64)
        point = load_point(query + (item * queries + rows) * dims, rows < stop, dims, AXES)
        node, level_start = tl.zeros((ROWS, 1), tl.int64), groups
        for level in range(levels, 0, -1):
            level_start -= _groups_in(leaves, level)
            lower, upper, firsts = _load_group(tree, level_start + node, rows < stop, AXES)
            keys = unless(firsts == NOBODY, as_keys(box_distances(point, lower, upper, 0)))
            node = node * LANES + (tl.min(_ranks(keys), 1, keep_dims=True) & (LANES - 1))
        tl.store(homes + item * queries + rows, node, rows < stop)
