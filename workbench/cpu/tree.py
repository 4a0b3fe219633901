"""The bounding-box tree behind the neighbor, farthest-point and closest-point searches.

A node's points are counting-sorted into a grid of up to 2^12 cells over their own bounding box, in Morton
order, and split on the bits of their cells' codes. A cell that is still too full gets a grid of its own.
Refitting the grid at each round is what keeps clusters, lines and far outliers from collapsing into one
cell; copies of one point are split by position, which leaves them in index order.
"""

from typing import NamedTuple

import numpy as np

from workbench.cpu.distances import BLOCK, generic_dims
from workbench.cpu.jit import inline, kernel, signed, unsigned
from workbench.cpu.simd import highest_bit
from workbench.cpu.threads import in_one_piece, in_parallel

START, STOP, LEFT, FIRST = range(4)  # A node's columns

_GRID_BITS = 12
_LONG_BUILD = 1 << 21  # Points in one tree, from which building it would hold up an interrupt.


class Forest(NamedTuple):
    """One tree for each batch item. Positions, node numbers and ids count from the item's own start.

    Attributes:
        offsets: (N + 1,) where each item starts in `ids` and `rows`. Its root is at `root(offsets, item)`.
        ids: The index of the point at each position.
        rows: The points in that order, (T + BLOCK, D); the spare rows let a block be read past a leaf's end.
        nodes: Positions START to STOP; the LEFT child, with the right one after it, or 0 in a leaf; and the
            FIRST index below the node. Sized for the worst case, but pages never touched cost nothing.
        boxes: Each node's lower corner, then its upper.
        sizes: (N,) nodes in each tree.
        depths: (N,) levels in each tree.
    """

    offsets: np.ndarray
    ids: np.ndarray
    rows: np.ndarray
    nodes: np.ndarray
    boxes: np.ndarray
    sizes: np.ndarray
    depths: np.ndarray


@inline
def root(offsets: np.ndarray, item: int) -> int:
    return 2 * offsets[item] + item


def partition(points: np.ndarray, offsets: np.ndarray, valid: np.ndarray, leaf_size: int) -> Forest:
    """Trees, without boxes yet, over the rows of `points` (T, D) that the flat mask `valid` keeps."""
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
        most = int(offsets[stop] - offsets[start])  # Pages never touched cost nothing.
        grid = _Grid(
            np.empty((3, dims)),
            np.empty(_GRID_BITS, np.uint64),
            np.empty(dims, np.uint64),
            np.empty((dims, 1 << _GRID_BITS), np.uint16),
        )
        sorter = _Sorter(
            np.empty(1 << _GRID_BITS, np.uint32),
            np.empty(most, np.uint16),
            np.empty(most, np.uint32),
            np.empty((most, dims), points.dtype),
        )
        given = start, stop, points, valid, leaf_size, generic_dims(dims), forest, grid, sorter
        in_one_piece(lambda: _partition(*given, np.empty(most, np.uint16)), long=most >= _LONG_BUILD)

    in_parallel(work, items, 8192 * items // max(total, 1))
    return forest


def point_forest(points: np.ndarray, valid: np.ndarray) -> Forest:
    """Searchable trees over `points` (N, P, D). Each leaf's rows are stored axis by axis, as one block."""
    items, count, dims = points.shape
    forest = partition(points.reshape(-1, dims), np.arange(items + 1) * count, valid, BLOCK)

    def work(start: int, stop: int) -> None:
        spare = np.empty(BLOCK * dims, points.dtype)
        fit_boxes(start, stop, forest, forest.rows.reshape(-1), 1, generic_dims(dims), spare)

    in_parallel(work, items, 32768 // max(count, 1))
    return forest


class _Grid(NamedTuple):
    """Scratch space for laying cells over one node's points."""

    frame: np.ndarray  # (3, D) half the lower corner; half a cell's width; cells per unit length
    axes: np.ndarray  # the axis that each bit of a cell's code halves, lowest bit first
    cells: np.ndarray  # (D,) cells along each axis
    bits: np.ndarray  # (D, cells) what a cell coordinate adds to the code


class _Sorter(NamedTuple):
    """Scratch space for the counting sort."""

    starts: np.ndarray  # where each cell starts once sorted
    codes: np.ndarray  # the points' cells, ids and rows before sorting
    ids: np.ndarray
    rows: np.ndarray


@kernel
def _partition(
    start: int,
    stop: int,
    points: np.ndarray,
    valid: np.ndarray,
    leaf_size: int,
    any_dims: int | None,
    forest: Forest,
    grid: _Grid,
    sorter: _Sorter,
    codes: np.ndarray,
) -> None:
    """Level by level. `codes` holds the cell at each position, in the last grid that was laid over it."""
    dims = 3 if any_dims is None else any_dims
    for item in range(start, stop):
        offset = forest.offsets[item]
        rows, ids = forest.rows[offset:], forest.ids[offset:]
        nodes, count = forest.nodes[root(forest.offsets, item) :], 0
        for i in range(forest.offsets[item + 1] - offset):
            if len(valid) == 0 or valid[offset + i]:
                ids[count], codes[count] = i, 0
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
                if codes[first] == codes[last - 1]:
                    bits = min(highest_bit((8 * (last - first) - 1) // leaf_size) + 1, _GRID_BITS)
                    _assign_cells(rows, unsigned(first), unsigned(last), dims, bits, grid, sorter.codes)
                    _sort_by_cell(rows, ids, codes, unsigned(first), unsigned(last), dims, bits, sorter)
                # The right child starts where the highest bit that differs turns on.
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
def _assign_cells(
    rows: np.ndarray, first: int, last: int, dims: int, bits: int, grid: _Grid, codes: np.ndarray
) -> None:
    """Give each row a code of `bits` bits, each of which halves the axis that is then the longest."""
    frame, axes, cells, table = grid
    distinct = False
    for axis in range(dims):
        low = high = rows[first, axis]
        for i in range(first, last):
            value = rows[i, axis]
            low, high = value if value < low else low, value if value > high else high
        span = 0.5 * high - 0.5 * low  # Halved first, so as not to overflow.
        frame[0, axis], frame[1, axis], frame[2, axis], cells[axis], table[axis, 0] = 0.5 * low, span, 0, 1, 0
        distinct |= span >= 1e-300
    if not distinct:
        for i in range(first, last):
            codes[i] = (signed(i - first) << bits) // signed(last - first)
        return
    for bit in range(bits - 1, -1, -1):
        chosen = 0
        for axis in range(dims):
            if frame[1, axis] > frame[1, chosen]:
                chosen = axis
        width = 0.5 * frame[1, chosen]
        axes[bit], frame[1, chosen], frame[2, chosen] = chosen, width, 1 / width
    for bit in range(bits):
        halved = axes[bit]
        count = cells[halved]
        for cell in range(count):
            table[halved, count + cell] = table[halved, cell] | 1 << bit
        cells[halved] = count + count
    for i in range(first, last):
        code = 0
        for axis in range(dims):
            place, top = (
                signed((0.5 * rows[i, axis] - frame[0, axis]) * frame[2, axis]),
                signed(cells[axis]) - 1,
            )
            code |= table[axis, min(unsigned(place), unsigned(top))]
        codes[i] = code


@inline
def _sort_by_cell(
    rows: np.ndarray,
    ids: np.ndarray,
    codes: np.ndarray,
    first: int,
    last: int,
    dims: int,
    bits: int,
    sorter: _Sorter,
) -> None:
    """A stable counting sort by `sorter.codes`, which end up in `codes`."""
    starts, old_codes, old_ids, old_rows = sorter
    for cell in range(1 << bits):
        starts[cell] = 0
    for i in range(first, last):
        starts[old_codes[i]] += 1
        old_ids[i] = ids[i]
        for axis in range(dims):
            old_rows[i, axis] = rows[i, axis]
    total = first
    for cell in range(1 << bits):
        starts[cell], total = total, total + starts[cell]
    for i in range(first, last):
        code = old_codes[i]
        position = starts[code]
        starts[code], codes[position], ids[position] = position + 1, code, old_ids[i]
        for axis in range(dims):
            rows[position, axis] = old_rows[i, axis]


@kernel
def fit_boxes(
    start: int,
    stop: int,
    forest: Forest,
    coords: np.ndarray,
    corners: int,
    any_dims: int | None,
    spare: np.ndarray | None,
) -> None:
    """Fill in tight boxes and FIRST from the leaves up. The flat `coords` hold `corners` points a position.

    Given room for one leaf in `spare`, this also stores each leaf's points axis by axis.
    """
    dims = 3 if any_dims is None else any_dims
    offsets, ids, _, nodes, boxes, sizes, _ = forest
    for item in range(start, stop):
        offset, base = offsets[item], root(offsets, item)
        for node in range(base + sizes[item] - 1, base - 1, -1):
            left = base + nodes[node, LEFT]
            if left > base:
                for column in range(2 * dims):
                    a, b = boxes[left, column], boxes[left + 1, column]
                    boxes[node, column] = a if (a < b) == (column < dims) else b
                nodes[node, FIRST] = min(nodes[left, FIRST], nodes[left + 1, FIRST])
                continue
            first, last, least = (
                offset + nodes[node, START],
                offset + nodes[node, STOP],
                np.uint32(0xFFFFFFFF),
            )
            for position in range(first, last):
                least = min(least, ids[position])
            nodes[node, FIRST], count, leaf = least, (last - first) * corners, first * corners * dims
            for axis in range(dims):
                low, high = coords.dtype.type(np.inf), coords.dtype.type(-np.inf)
                for i in range(count):
                    value = coords[unsigned(leaf + i * dims + axis)]
                    low, high = value if value < low else low, value if value > high else high
                    if spare is not None:
                        spare[unsigned(axis * count + i)] = value
                boxes[node, axis], boxes[node, dims + axis] = low, high
            if spare is not None:
                for i in range(count * dims):
                    coords[unsigned(leaf + i)] = spare[i]
