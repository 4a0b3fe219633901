"""The bounding-box tree behind the neighbour, farthest-point and closest-point searches.

A node's points are counting-sorted into a grid of up to 2^12 cells over their own bounding box, in Morton
order, and the cells are joined into a binary subtree. A cell that is still too full gets a grid of its own.
Refitting the grid at each round is what keeps clusters, lines and far outliers from collapsing into one
cell; copies of one point are split by position, which leaves them in index order.
"""

from typing import NamedTuple

import numpy as np

from workbench.cpu.distances import BLOCK, generic_dims
from workbench.cpu.jit import inline, kernel, signed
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


def partition(points: np.ndarray, offsets: np.ndarray, sound: np.ndarray, leaf_size: int) -> Forest:
    """Trees, without boxes yet, over the rows of `points` (T, D) that the flat mask `sound` keeps."""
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
        most = int((offsets[start + 1 : stop + 1] - offsets[start:stop]).max(initial=0))
        grid = _Grid(
            np.empty((2, dims), points.dtype),
            np.empty((2, dims)),
            np.empty(_GRID_BITS, np.int64),
            np.empty(dims, np.int64),
            np.empty((dims, 1 << _GRID_BITS), np.uint16),
            np.empty(most, np.uint16),
            np.empty((1 << _GRID_BITS) + 2, np.uint32),
        )
        spare = np.empty((most, dims), points.dtype), np.empty(most, np.uint32)
        stacks = np.empty((most // leaf_size + 2, 2), np.int64), np.empty((_GRID_BITS + 2, 4), np.int64)
        given = start, stop, points, sound, leaf_size, generic_dims(dims), forest
        in_one_piece(lambda: _partition(*given, grid, *spare, *stacks), long=most >= _LONG_BUILD)

    in_parallel(work, items, 8192 * items // max(total, 1))
    return forest


def point_forest(points: np.ndarray, sound: np.ndarray) -> Forest:
    """Searchable trees over `points` (N, P, D). Each leaf's rows are stored axis by axis, as one block."""
    items, count, dims = points.shape
    forest = partition(points.reshape(-1, dims), np.arange(items + 1) * count, sound, BLOCK)

    def work(start: int, stop: int) -> None:
        fit_boxes(start, stop, forest, forest.rows, generic_dims(dims))
        _transpose_leaves(start, stop, forest, forest.rows.reshape(-1), np.empty(BLOCK * dims, points.dtype))

    in_parallel(work, items, 32768 // max(count, 1))
    return forest


class _Grid(NamedTuple):
    """Scratch space for sorting one node's points into cells."""

    box: np.ndarray  # (2, D) lower and upper corner
    spans: np.ndarray  # (2, D) half a cell's width; cells per unit length
    axes: np.ndarray  # the axis that each bit of a cell's code halves, highest bit first
    cells: np.ndarray  # (D,) cells along each axis
    bits: np.ndarray  # (D, cells) what a cell coordinate adds to the code
    codes: np.ndarray  # each point's cell
    starts: np.ndarray  # where each cell starts once sorted


@kernel
def _partition(
    start: int,
    stop: int,
    points: np.ndarray,
    sound: np.ndarray,
    leaf_size: int,
    any_dims: int | None,
    forest: Forest,
    grid: _Grid,
    spare_rows: np.ndarray,
    spare_ids: np.ndarray,
    crowded: np.ndarray,
    stack: np.ndarray,
) -> None:
    dims = 3 if any_dims is None else any_dims
    for item in range(start, stop):
        offset = forest.offsets[item]
        rows, ids, nodes = (
            forest.rows[offset:],
            forest.ids[offset:],
            forest.nodes[root(forest.offsets, item) :],
        )
        count = 0
        for i in range(forest.offsets[item + 1] - offset):
            if len(sound) == 0 or sound[offset + i]:
                ids[count] = i
                for axis in range(dims):
                    rows[count, axis] = points[offset + i, axis]
                count += 1
        nodes[0, START], nodes[0, STOP], nodes[0, LEFT] = 0, count, 0
        size, deepest, waiting = 1, 1, 1 if count > leaf_size else 0
        crowded[0, 0], crowded[0, 1] = 0, 1
        while waiting:
            waiting -= 1
            node, depth = crowded[waiting, 0], crowded[waiting, 1]
            first, last = signed(nodes[node, START]), signed(nodes[node, STOP])
            bits = 1
            while bits < _GRID_BITS and leaf_size << bits < 8 * (last - first):
                bits += 1
            _assign_cells(rows[first:last], dims, bits, grid)
            _sort_by_cell(rows[first:last], ids[first:last], dims, 1 << bits, grid, spare_rows, spare_ids)

            # Halve the range of cells until its points fit a leaf, skipping the halves that are empty.
            stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = node, depth, 0, 1 << bits
            height = 1
            while height:
                height -= 1
                node, depth, low, high = (
                    stack[height, 0],
                    stack[height, 1],
                    stack[height, 2],
                    stack[height, 3],
                )
                nodes[node, START], nodes[node, STOP] = first + grid.starts[low], first + grid.starts[high]
                nodes[node, LEFT] = 0
                deepest = max(deepest, depth)
                while grid.starts[high] > grid.starts[low] + leaf_size:
                    middle = (low + high) // 2
                    if middle == low:
                        crowded[waiting, 0], crowded[waiting, 1] = node, depth
                        waiting += 1
                        break
                    if grid.starts[middle] == grid.starts[low]:
                        low = middle
                    elif grid.starts[middle] == grid.starts[high]:
                        high = middle
                    else:
                        nodes[node, LEFT] = size
                        for child, begin, end in ((size + 1, middle, high), (size, low, middle)):
                            stack[height, 0], stack[height, 1] = child, depth + 1
                            stack[height, 2], stack[height, 3] = begin, end
                            height += 1
                        size += 2
                        break
        forest.sizes[item], forest.depths[item] = size, deepest


@inline
def _assign_cells(rows: np.ndarray, dims: int, bits: int, grid: _Grid) -> None:
    """Give each row a code of `bits` bits, each of which halves the axis that is then the longest."""
    box, spans, count = grid.box, grid.spans, len(rows)
    for axis in range(dims):
        box[0, axis] = box[1, axis] = rows[0, axis]
    for i in range(count):
        _include(box[0], box[1], rows[i], dims)
    longest = 0.0
    for axis in range(dims):
        spans[0, axis] = 0.5 * box[1, axis] - 0.5 * box[0, axis]  # Halved first, so as not to overflow.
        longest = max(longest, spans[0, axis])
        grid.cells[axis], grid.bits[axis, 0] = 1, 0
    if longest < 1e-300:
        for i in range(count):
            grid.codes[i] = (i << bits) // count
        return
    for bit in range(bits):
        chosen = 0
        for axis in range(dims):
            if spans[0, axis] > spans[0, chosen]:
                chosen = axis
        grid.axes[bit] = chosen
        spans[0, chosen] *= 0.5
    for bit in range(bits):
        axis = grid.axes[bits - 1 - bit]
        cells = grid.cells[axis]
        for cell in range(cells):
            grid.bits[axis, cells + cell] = grid.bits[axis, cell] | 1 << bit
        grid.cells[axis] = 2 * cells
    for axis in range(dims):
        spans[1, axis] = 1 / spans[0, axis] if grid.cells[axis] > 1 else 0.0
    for i in range(count):
        code = 0
        for axis in range(dims):
            cell = signed((0.5 * rows[i, axis] - 0.5 * box[0, axis]) * spans[1, axis])
            code |= grid.bits[axis, min(np.uint64(cell), np.uint64(grid.cells[axis] - 1))]
        grid.codes[i] = code


@inline
def _sort_by_cell(
    rows: np.ndarray,
    ids: np.ndarray,
    dims: int,
    cells: int,
    grid: _Grid,
    spare_rows: np.ndarray,
    spare_ids: np.ndarray,
) -> None:
    """A stable counting sort, after which cell c holds the rows from `starts[c]` to `starts[c + 1]`."""
    starts = grid.starts
    for cell in range(cells + 2):
        starts[cell] = 0
    for i in range(len(rows)):
        starts[grid.codes[i] + 2] += 1
        spare_ids[i] = ids[i]
        for axis in range(dims):
            spare_rows[i, axis] = rows[i, axis]
    for cell in range(cells):
        starts[cell + 2] += starts[cell + 1]
    for i in range(len(rows)):
        position = starts[grid.codes[i] + 1]
        starts[grid.codes[i] + 1] = position + 1
        ids[position] = spare_ids[i]
        for axis in range(dims):
            rows[position, axis] = spare_rows[i, axis]


@inline
def _include(lower: np.ndarray, upper: np.ndarray, point: np.ndarray, dims: int) -> None:
    for axis in range(dims):
        value = point[axis]
        lower[axis] = value if value < lower[axis] else lower[axis]
        upper[axis] = value if value > upper[axis] else upper[axis]


@kernel
def fit_boxes(start: int, stop: int, forest: Forest, rows: np.ndarray, any_dims: int | None) -> None:
    """Fill in tight boxes and FIRST from the leaves up. Each of `rows` is one or more points, end to end."""
    dims = 3 if any_dims is None else any_dims
    for item in range(start, stop):
        offset, base = forest.offsets[item], root(forest.offsets, item)
        nodes, boxes = forest.nodes[base:], forest.boxes[base:]
        for node in range(forest.sizes[item] - 1, -1, -1):
            lower, upper, left = boxes[node], boxes[node, dims:], signed(nodes[node, LEFT])
            for axis in range(dims):
                lower[axis], upper[axis] = np.inf, -np.inf
            if left:
                for child in range(left, left + 2):
                    _include(lower, upper, boxes[child], dims)
                    _include(lower, upper, boxes[child, dims:], dims)
                nodes[node, FIRST] = min(nodes[left, FIRST], nodes[left + 1, FIRST])
                continue
            first = np.uint32(0xFFFFFFFF)
            for position in range(offset + nodes[node, START], offset + nodes[node, STOP]):
                first = min(first, forest.ids[position])
                for column in range(0, rows.shape[1], dims):
                    _include(lower, upper, rows[position, column:], dims)
            nodes[node, FIRST] = first


@kernel
def _transpose_leaves(start: int, stop: int, forest: Forest, coords: np.ndarray, spare: np.ndarray) -> None:
    dims = forest.rows.shape[1]
    for item in range(start, stop):
        nodes = forest.nodes[root(forest.offsets, item) :]
        for node in range(forest.sizes[item]):
            if nodes[node, LEFT] == 0:
                count = signed(nodes[node, STOP]) - signed(nodes[node, START])
                leaf = coords[(forest.offsets[item] + nodes[node, START]) * dims :]
                for i in range(count * dims):
                    spare[i] = leaf[i]
                for axis in range(dims):
                    for i in range(count):
                        leaf[axis * count + i] = spare[np.uint64(i * dims + axis)]
