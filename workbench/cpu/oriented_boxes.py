"""A box around each node of a tree of triangles, turned to fit them.

An axis-aligned box around long thin faces that run at a slant is nearly empty, and overlaps most others.
"""

import numpy as np

from workbench.cpu.face_distances import larger, smaller
from workbench.cpu.face_table import ABSOLUTE, RELATIVE, column_corners
from workbench.cpu.jit import inline, kernel, signed, unsigned
from workbench.cpu.threads import parallel_for
from workbench.cpu.tree import START, STOP, Forest
from workbench.cpu.vectors import Vector, cross, dot, subtract

# A box is a row of three unit axes, its low and high end along each, and a factor for squared distances.
# The ends and the factor allow for rounding, so that no face's computed distance is less than its box's.
_LOW, _HIGH, _FACTOR, _COLUMNS = 9, 12, 15, 16
_ROUNDING = 2.0**-48  # Covers a coordinate along an axis, and axes that are not quite at right angles.
_SAMPLED_FACES = 8  # About so many of a node's faces choose its axes.


def fit_oriented_boxes(forest: Forest, columns: np.ndarray) -> np.ndarray:
    """A box for each row of `forest.nodes` that is in use. `columns` are those of its `FaceTable`."""
    items = np.arange(len(forest.sizes)).repeat(forest.sizes)
    offsets, earlier_nodes = forest.offsets[items], (forest.sizes.cumsum() - forest.sizes)[items]
    rows = 2 * offsets + items + np.arange(len(items)) - earlier_nodes
    boxes = np.empty((len(forest.nodes), _COLUMNS))

    def work(start: int, stop: int) -> None:
        _fit(rows[start:stop], offsets[start:stop], forest.nodes, columns, boxes)

    parallel_for(work, len(rows), 64)
    return boxes


@kernel
def _fit(
    rows: np.ndarray, offsets: np.ndarray, nodes: np.ndarray, columns: np.ndarray, boxes: np.ndarray
) -> None:
    """Fit the boxes of the nodes at `rows`, whose items' triangles start at `offsets`."""
    for i in range(len(rows)):
        first, last = offsets[i] + signed(nodes[rows[i], START]), offsets[i] + signed(nodes[rows[i], STOP])
        if first == last:  # The root of an item without faces.
            continue
        axes, box = _choose_axes(columns, first, last), boxes[rows[i]]
        low, high, relative, margin = (np.inf, np.inf, np.inf), (-np.inf, -np.inf, -np.inf), 0.0, 0.0
        for position in range(unsigned(first), unsigned(last)):
            relative = larger(relative, columns[RELATIVE, position])
            margin = larger(margin, columns[ABSOLUTE, position])
            for point in column_corners(columns, position):
                x, y, z = dot(point, axes[0]), dot(point, axes[1]), dot(point, axes[2])
                low = smaller(low[0], x), smaller(low[1], y), smaller(low[2], z)
                high = larger(high[0], x), larger(high[1], y), larger(high[2], z)
        margin += _ROUNDING * np.sqrt(dot(low, low) + dot(high, high))
        for axis in range(3):
            box[3 * axis], box[3 * axis + 1], box[3 * axis + 2] = axes[axis]
            box[_LOW + axis], box[_HIGH + axis] = low[axis] - margin, high[axis] + margin
        box[_FACTOR] = 1 - 2 * (relative + _ROUNDING)


@inline
def _choose_axes(columns: np.ndarray, first: int, last: int) -> tuple[Vector, Vector, Vector]:
    """One axis follows the longest side, and one the widest spread across that. Only a sample is read."""
    step = (last - first) // _SAMPLED_FACES + 1
    tail, along = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)
    for i in range(first, last, step):
        corners = column_corners(columns, i)
        for corner in range(3):
            side = subtract(corners[corner], corners[(corner + 1) % 3])
            if dot(side, side) >= dot(along, along):
                tail, along = corners[corner], side
    along, normal = _unit(along, (1.0, 0.0, 0.0)), (0.0, 0.0, 0.0)
    for i in range(first, last, step):
        for point in column_corners(columns, i):
            spread = cross(along, subtract(point, tail))
            normal = spread if dot(spread, spread) > dot(normal, normal) else normal
    # On a line, `normal` is zero or rounding noise, and may point anywhere.
    across = cross(_unit(normal, along), along)
    if dot(across, across) < 0.5:
        across = cross((1.0, 0.0, 0.0) if abs(along[0]) < 0.5 else (0.0, 1.0, 0.0), along)
    across = _unit(across, across)
    return along, across, cross(along, across)


@inline
def _unit(vector: Vector, default: Vector) -> Vector:
    """`vector` at length 1, or `default` if it is too short for that to be accurate."""
    length = np.sqrt(dot(vector, vector))
    return (vector[0] / length, vector[1] / length, vector[2] / length) if length > 1e-150 else default


@inline
def oriented_box_distance(box: np.ndarray, point: Vector) -> float:
    """A lower bound on the squared distance from `point` to each face in a box."""
    total = 0.0
    for axis in range(3):
        x = dot(point, (box[3 * axis], box[3 * axis + 1], box[3 * axis + 2]))
        gap = larger(larger(box[_LOW + axis] - x, x - box[_HIGH + axis]), 0.0)
        total += gap * gap
    return total * box[_FACTOR]
