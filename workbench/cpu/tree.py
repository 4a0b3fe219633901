"""The bounding-box tree behind the neighbor, farthest-point and closest-point searches.

A node's points are counting-sorted into a grid of up to 2^12 cells over their own bounding box, in Morton
order, and split on the bits of their cells' codes. A cell that is still too full gets a grid of its own.
Refitting the grid at each round is what keeps clusters, lines and far outliers from collapsing into one
cell; duplicates of one point are split by position, which leaves them in index order.
"""

from typing import NamedTuple

import numpy as np

from workbench.cpu.distances import BLOCK, dims_argument, maximum, minimum
from workbench.cpu.jit import inline, kernel, signed, unsigned
from workbench.cpu.simd import highest_bit
from workbench.cpu.threads import parallel_for, run_interruptibly

START, STOP, LEFT, MIN_INDEX = range(4)  # The columns of `Forest.nodes`.

_GRID_BITS = 12
_LONG_BUILD_POINTS = 1 << 21  # Building a tree of this many points would noticeably delay Ctrl-C.


class Forest(NamedTuple):
    """One tree for each of N batch items, over T points in all.

    A position is a point's place in the tree's order, in which every node's points are contiguous. Positions,
    node numbers and point indices count from the start of their own item.

    Attributes:
        offsets: (N + 1,) where each item starts in `ids` and `rows`. `root_node` says where its nodes start.
        ids: (T,) the index of the point at each position.
        rows: (T + BLOCK, D) the point at each position. The spare rows let a block be read past a leaf's end.
        nodes: (2 T + N, 4) the node's positions, START to STOP; its LEFT child, with the right one next,
            or 0 in a leaf; and the MIN_INDEX of its points. Sized for the worst case, since pages that are
            never touched cost nothing.
        boxes: (2 T + N, 2 D) each node's lower corner, then its upper corner.
        sizes: (N,) the number of nodes in each tree.
        depths: (N,) the number of levels in each tree.
    """

    offsets: np.ndarray
    ids: np.ndarray
    rows: np.ndarray
    nodes: np.ndarray
    boxes: np.ndarray
    sizes: np.ndarray
    depths: np.ndarray


@inline
def root_node(offsets: np.ndarray, item: int) -> int:
    """The row of an item's root in `Forest.nodes` and `Forest.boxes`."""
    return 2 * offsets[item] + item


@inline
def item_at(offsets: np.ndarray, row: int) -> int:
    """The item that holds a row. Empty items start at the same row as the next one."""
    item, span = 0, len(offsets) - 1
    while span > 1:
        half = span >> 1
        item += half * (offsets[item + half] <= row)
        span -= half
    return item


def partition(points: np.ndarray, offsets: np.ndarray, valid: np.ndarray, leaf_size: int) -> Forest:
    """Trees over the rows of `points` (T, D) that the flat mask `valid` keeps, split into items by `offsets`.

    The boxes are left for `fit_boxes`. Without them, the result serves as a spatial order of the points.
    """
    (total, dims), items = points.shape, len(offsets) - 1
    forest = Forest(
        offsets,
        np.empty(total, np.uint32),
        np.empty((total + BLOCK, dims), points.dtype),
        np.empty((2 * total + items, 4), np.uint32),
        np.empty((2 * total + items, 2 * dims), points.dtype),
        np.empty(items, np.int64),
        np.empty(items, np.int64),
    )
    forest.rows[total:] = 0

    def work(start: int, stop: int) -> None:
        max_points = int(offsets[stop] - offsets[start])  # Pages never touched cost nothing.
        grid = _Grid(
            np.empty((3, dims)),
            np.empty(_GRID_BITS, np.uint64),
            np.empty(dims, np.uint64),
            np.empty((dims, 1 << _GRID_BITS), np.uint16),
        )
        sorter = _Sorter(
            np.empty(1 << _GRID_BITS, np.uint32),
            np.empty(max_points, np.uint16),
            np.empty(max_points, np.uint32),
            np.empty((max_points, dims), points.dtype),
        )
        arguments = start, stop, points, valid, leaf_size, dims_argument(dims), forest, grid, sorter
        run_interruptibly(
            lambda: _partition(*arguments, np.empty(max_points, np.uint16)),
            is_long=max_points >= _LONG_BUILD_POINTS,
        )

    parallel_for(work, items, 8192 * items // max(total, 1))
    return forest


def point_forest(points: np.ndarray, offsets: np.ndarray, valid: np.ndarray) -> Forest:
    """Searchable trees, from the arguments of `partition`. Each leaf's rows are stored axis by axis."""
    (total, dims), items = points.shape, len(offsets) - 1
    forest = partition(points, offsets, valid, BLOCK)

    def work(start: int, stop: int) -> None:
        scratch = np.empty(BLOCK * dims, points.dtype)
        fit_boxes(start, stop, forest, forest.rows.reshape(-1), 1, dims_argument(dims), scratch)

    parallel_for(work, items, 32768 * items // max(total, 1))
    return forest


class _Grid(NamedTuple):
    """Scratch space for a grid of cells over one node's points."""

    frame: np.ndarray  # (3, D) half of the lower corner, half of a cell's width, and that width's inverse.
    axes: np.ndarray  # The axis that each bit of a cell's code halves, lowest bit first.
    cells: np.ndarray  # (D,) the number of cells along each axis.
    code_table: np.ndarray  # (D, cells) the bits that a cell's coordinate along an axis adds to its code.


class _Sorter(NamedTuple):
    """Scratch space for the counting sort."""

    starts: np.ndarray  # The position at which each cell starts after sorting.
    codes: np.ndarray  # Each point's cell before sorting.
    ids: np.ndarray  # `Forest.ids` before sorting.
    rows: np.ndarray  # `Forest.rows` before sorting.


@kernel
def _partition(
    start: int,
    stop: int,
    points: np.ndarray,
    valid: np.ndarray,
    leaf_size: int,
    runtime_dims: int | None,
    forest: Forest,
    grid: _Grid,
    sorter: _Sorter,
    codes: np.ndarray,
) -> None:
    """Build the trees of the items `start:stop`, breadth first.

    `codes` holds the cell at each position, in the last grid that covered it.
    """
    dims = 3 if runtime_dims is None else runtime_dims
    for item in range(start, stop):
        offset = forest.offsets[item]
        rows, ids = forest.rows[offset:], forest.ids[offset:]
        nodes, count = forest.nodes[root_node(forest.offsets, item) :], forest.offsets[item + 1] - offset
        # Without a mask, the first sort reads the points where they are, which saves two copies.
        is_copied = len(valid) > 0 or count <= leaf_size
        if is_copied:
            total, count = count, 0
            for i in range(total):
                if len(valid) == 0 or valid[offset + i]:
                    ids[count] = i
                    for axis in range(dims):
                        rows[count, axis] = points[offset + i, axis]
                    count += 1
        nodes[0, START], nodes[0, STOP] = 0, count
        node, size, depth, next_level = 0, 1, 0, 0
        while node < size:
            if node == next_level:
                depth, next_level = depth + 1, size
            first, last, left = signed(nodes[node, START]), signed(nodes[node, STOP]), 0
            if last - first > leaf_size:
                if node == 0 or codes[first] == codes[last - 1]:
                    bits = min(highest_bit((8 * (last - first) - 1) // leaf_size) + 1, _GRID_BITS)
                    source, source_ids = points[offset : offset + count], ids[:0]
                    if node or is_copied:
                        source, source_ids = sorter.rows[: last - first], sorter.ids[: last - first]
                        for row in range(unsigned(last - first)):
                            source_ids[row] = ids[unsigned(first) + row]
                            for axis in range(dims):
                                source[row, axis] = rows[unsigned(first) + row, axis]
                    _assign_cells(source, dims, bits, grid, sorter.codes)
                    _sort_by_cell(
                        source, source_ids, rows[first:], ids[first:], codes[first:], dims, bits, sorter
                    )
                # Binary search: the right child starts where the highest differing bit becomes 1.
                bit, middle, span = 1 << highest_bit(codes[first] ^ codes[last - 1]), first, last - first
                while span > 1:
                    half = span >> 1
                    middle += half * (codes[unsigned(middle + half)] & bit == 0)
                    span -= half
                left, size = size, size + 2
                nodes[left, START], nodes[left, STOP] = first, middle + 1
                nodes[left + 1, START], nodes[left + 1, STOP] = middle + 1, last
            nodes[node, LEFT] = left
            node += 1
        forest.sizes[item], forest.depths[item] = size, depth


@inline
def _assign_cells(rows: np.ndarray, dims: int, bits: int, grid: _Grid, codes: np.ndarray) -> None:
    """Give the `rows` codes of `bits` bits. Each bit halves the axis that is then the longest."""
    frame, axes, cells, code_table = grid
    count, has_extent = unsigned(len(rows)), False
    for a in range(0, dims, 3):  # Three axes in one pass, so that their comparisons overlap.
        b, c = min(a + 1, dims - 1), min(a + 2, dims - 1)
        low = high = rows[0, a], rows[0, b], rows[0, c]
        for i in range(count):
            x, y, z = rows[i, a], rows[i, b], rows[i, c]
            low = minimum(x, low[0]), minimum(y, low[1]), minimum(z, low[2])
            high = maximum(x, high[0]), maximum(y, high[1]), maximum(z, high[2])
        for axis in range(a, c + 1):
            span = 0.5 * high[axis - a] - 0.5 * low[axis - a]  # Halved first, so as not to overflow.
            frame[0, axis], frame[1, axis], frame[2, axis] = 0.5 * low[axis - a], span, 0
            cells[axis], code_table[axis, 0] = 1, 0
            has_extent |= span >= 1e-300
    if not has_extent:
        for i in range(count):
            codes[i] = (signed(i) << bits) // len(rows)
        return
    for bit in range(bits - 1, -1, -1):
        longest = 0
        for axis in range(dims):
            if frame[1, axis] > frame[1, longest]:
                longest = axis
        width = 0.5 * frame[1, longest]
        axes[bit], frame[1, longest], frame[2, longest] = longest, width, 1 / width
    for bit in range(bits):
        split_axis = axes[bit]
        known = cells[split_axis]
        for cell in range(known):
            code_table[split_axis, known + cell] = code_table[split_axis, cell] | 1 << bit
        cells[split_axis] = known + known
    for i in range(count):
        code = 0
        for axis in range(dims):
            coordinate = signed((0.5 * rows[i, axis] - frame[0, axis]) * frame[2, axis])
            last_cell = signed(cells[axis]) - 1
            code |= code_table[axis, min(unsigned(coordinate), unsigned(last_cell))]
        codes[i] = code


@inline
def _sort_by_cell(
    old_rows: np.ndarray,
    old_ids: np.ndarray,
    rows: np.ndarray,
    ids: np.ndarray,
    codes: np.ndarray,
    dims: int,
    bits: int,
    sorter: _Sorter,
) -> None:
    """Sort by `sorter.codes`, stably, into `rows`, `ids` and `codes`. Empty `old_ids` count from 0."""
    starts, old_codes, count = sorter.starts, sorter.codes, unsigned(len(old_rows))
    for cell in range(unsigned(1 << bits)):
        starts[cell] = 0
    for i in range(count):
        starts[old_codes[i]] += 1
    total = 0
    for cell in range(unsigned(1 << bits)):
        starts[cell], total = total, total + starts[cell]
    for i in range(count):
        code = old_codes[i]
        position = starts[code]
        starts[code], codes[position], ids[position] = position + 1, code, old_ids[i] if len(old_ids) else i
        for axis in range(dims):
            rows[position, axis] = old_rows[i, axis]


@kernel
def fit_boxes(
    start: int,
    stop: int,
    forest: Forest,
    coords: np.ndarray,
    points_per_position: int,
    runtime_dims: int | None,
    scratch: np.ndarray | None,
) -> None:
    """Compute the tight boxes and MIN_INDEX of the items `start:stop`, from the leaves up.

    The flat `coords` hold one point for each position, or a triangle's three. If `scratch` is given, with
    room for one leaf, each leaf's points are also rearranged axis by axis.
    """
    dims = 3 if runtime_dims is None else runtime_dims
    offsets, ids, _, nodes, boxes, sizes, _ = forest
    for item in range(start, stop):
        offset, root = offsets[item], root_node(offsets, item)
        for node in range(root + sizes[item] - 1, root - 1, -1):
            left = root + nodes[node, LEFT]
            if left > root:
                for column in range(2 * dims):
                    a, b = boxes[left, column], boxes[left + 1, column]
                    is_lower_corner = column < dims
                    boxes[node, column] = a if (a < b) == is_lower_corner else b
                nodes[node, MIN_INDEX] = min(nodes[left, MIN_INDEX], nodes[left + 1, MIN_INDEX])
                continue
            first, last = offset + nodes[node, START], offset + nodes[node, STOP]
            count, min_index = unsigned((last - first) * points_per_position), np.uint32(0xFFFFFFFF)
            leaf, leaf_ids = coords[first * points_per_position * dims :], ids[first:last]
            far = coords.dtype.type(np.inf)
            for a in range(0, dims, 3):  # One loop for all the work, since its end is hard to predict.
                b, c = min(a + 1, dims - 1), min(a + 2, dims - 1)
                low, high = (far, far, far), (-far, -far, -far)
                for i in range(count):
                    row = i * unsigned(dims)
                    x, y, z = leaf[row + unsigned(a)], leaf[row + unsigned(b)], leaf[row + unsigned(c)]
                    low = minimum(x, low[0]), minimum(y, low[1]), minimum(z, low[2])
                    high = maximum(x, high[0]), maximum(y, high[1]), maximum(z, high[2])
                    min_index = min(min_index, leaf_ids[min(i, unsigned(len(leaf_ids) - 1))])
                    if scratch is not None:
                        scratch[unsigned(a) * count + i] = x
                        scratch[unsigned(b) * count + i] = y
                        scratch[unsigned(c) * count + i] = z
                for axis in range(a, c + 1):
                    boxes[node, axis], boxes[node, dims + axis] = low[axis - a], high[axis - a]
            nodes[node, MIN_INDEX] = min_index
            if scratch is not None:
                for i in range(count * unsigned(dims)):
                    leaf[i] = scratch[i]
