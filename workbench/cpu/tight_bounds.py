"""Bounds for groups of long faces, which stay tight where axis-aligned boxes all overlap.

Each node of a `FaceTree` gets two. An oriented box suits parallel faces. Three *corner boxes* suit faces that
spread out: each face has one corner in each, and so lies in their convex hull. In a fan, one of the three is
a single point, at which another face of the fan may touch the hull without intersecting anything in it.

Axes and planes are only guesses. Each is then checked with a bound on the rounding error.
"""

import math
from typing import NamedTuple

import numpy as np

from workbench.cpu.face_tree import FaceTree
from workbench.cpu.jit import inline, kernel, unsigned
from workbench.cpu.predicates import ROUNDING, UNDERFLOW
from workbench.cpu.threads import parallel_for
from workbench.cpu.tree import LEFT, START, STOP
from workbench.cpu.triangle_pairs import Triangle
from workbench.cpu.vectors import Vector, as_vector, cross, dot, subtract

_LOW, _HIGH = 3, 4


class TightBounds(NamedTuple):
    """The bounds of M nodes.

    Attributes:
        corners: (M, 3, 6) the corner boxes, each as its lower corner and then its upper one.
        slabs: (M, 3, 5) the oriented box. A row is a unit axis, and the `_LOW` and `_HIGH` ends along it,
            measured from the lower corner of the node's axis-aligned box.
    """

    corners: np.ndarray
    slabs: np.ndarray


def fit_tight_bounds(tree: FaceTree) -> TightBounds:
    bounds = TightBounds(np.empty((len(tree.nodes), 3, 6)), np.empty((len(tree.nodes), 3, 5)))
    _fit_corner_boxes(tree, bounds.corners, np.empty((3, 6)))
    parallel_for(lambda a, b: _fit_slabs(a, b, tree, bounds.slabs), len(tree.nodes), 64)
    return bounds


@kernel
def _fit_corner_boxes(tree: FaceTree, boxes: np.ndarray, face: np.ndarray) -> None:
    """From the leaves up. Each face or child joins in the order of corners that keeps the boxes small."""
    for node in range(len(tree.nodes) - 1, -1, -1):
        left, own = tree.nodes[node, LEFT], boxes[node]
        first, last = (left, left + 2) if left else (tree.nodes[node, START], tree.nodes[node, STOP])
        for part in range(first, last):
            for entry in range(0 if left else 18):
                face[entry // 6, entry % 6] = tree.verts[tree.corners[part, entry // 6], entry % 3]
            added, best, best_order = boxes[part] if left else face, np.inf, 0
            for order in range(0 if part == first else 6):
                size = 0.0
                for entry in range(9):
                    i, j, axis = entry // 3, _permuted(entry // 3, order), entry % 3
                    size += max(own[i, 3 + axis], added[j, 3 + axis]) - min(own[i, axis], added[j, axis])
                if size < best:
                    best, best_order = size, order
            for entry in range(18):
                i, column = entry // 6, entry % 6
                value = added[_permuted(i, best_order), column]
                if part == first or (value < own[i, column]) == (column < 3):
                    own[i, column] = value


@inline
def _permuted(i: int, order: int) -> int:
    return (order + (i if order < 3 else 3 - i)) % 3


@kernel
def _fit_slabs(start: int, stop: int, tree: FaceTree, slabs: np.ndarray) -> None:
    """The first axis follows the middle face's longest side, and the second the widest spread across that."""
    verts, corners = tree.verts, tree.corners.reshape(-1)
    for node in range(start, stop):
        first, last = 3 * tree.nodes[node, START], 3 * tree.nodes[node, STOP]
        middle, along, across = (first + last) // 6 * 3, (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)
        tail = as_vector(verts[corners[middle]])
        for i in range(3):
            side = subtract(
                as_vector(verts[corners[middle + i]]), as_vector(verts[corners[middle + (i + 1) % 3]])
            )
            along = side if dot(side, side) > dot(along, along) else along
        along = _unit(along)
        for i in range(first, last):
            normal = cross(along, subtract(as_vector(verts[unsigned(corners[i])]), tail))
            across = normal if dot(normal, normal) > dot(across, across) else across
        across, origin = _unit(across), as_vector(tree.boxes[node])
        for row, axis in enumerate((across, cross(along, across), along)):
            low, high, is_finite = np.inf, -np.inf, True
            for i in range(first, last):
                below, above = _extent(as_vector(verts[unsigned(corners[i])]), origin, axis)
                low, high, is_finite = min(low, below), max(high, above), is_finite and above - below < np.inf
            slab = slabs[node, row]
            slab[0], slab[1], slab[2] = axis
            slab[_LOW], slab[_HIGH] = (low, high) if is_finite else (-np.inf, np.inf)


@inline
def is_outside_slabs(triangle: Triangle, origin: Vector, slabs: np.ndarray) -> bool:
    """Whether a triangle certainly misses an oriented box (3, 5)."""
    for row in range(3):
        axis, is_above, is_below = as_vector(slabs[row]), True, True
        for corner in triangle:
            below, above = _extent(corner, origin, axis)
            is_above &= below > slabs[row, _HIGH]
            is_below &= above < slabs[row, _LOW]
        if is_above or is_below:
            return True
    return False


@inline
def is_beyond_side(tail: Vector, head: Vector, third: Vector, boxes: np.ndarray, spokes: np.ndarray) -> bool:
    """Whether a plane through a triangle's side has corner boxes (3, 6) in front, and the triangle behind.

    A box that is exactly one end of the side may lie in the plane. `spokes` (4, 3) is scratch space.
    """
    # Seen along the side, the best normal bisects the two most different directions that must be in front.
    edge = subtract(head, tail)
    count = ends = 0
    widest, bisector = 2.0, edge
    for i in range(4):
        offset = subtract(tail, third)
        if i < 3:
            low, high = as_vector(boxes[i]), as_vector(boxes[i, 3:])
            if low == high and (low == tail) | (low == head):
                ends |= 1 << i
                continue
            offset = subtract(subtract(low, tail), subtract(tail, high))
        spoke = _unit(cross(offset, edge))
        for j in range(count):
            x, y, z = as_vector(spokes[j])
            if dot(spoke, (x, y, z)) < widest:
                widest, bisector = dot(spoke, (x, y, z)), (spoke[0] + x, spoke[1] + y, spoke[2] + z)
        spokes[count, 0], spokes[count, 1], spokes[count, 2] = spoke
        count += 1

    # The plane holds the side exactly, so the error of its rounded normal is part of the bound.
    normal = cross(edge, bisector)
    for i in range(4):
        height = error = 0.0
        for axis in range(3):
            near = far = tail[axis] - third[axis]
            if i < 3:
                near, far = boxes[i, axis] - tail[axis], boxes[i, 3 + axis] - tail[axis]
            j, k = (axis + 1) % 3, (axis + 2) % 3
            height += normal[axis] * (near if normal[axis] > 0 else far)
            terms = abs(edge[j] * bisector[k]) + abs(edge[k] * bisector[j])
            error += (ROUNDING * terms + UNDERFLOW) * max(-near, far) + UNDERFLOW
        if not (error < height < np.inf or ends >> i & 1):
            return False
    return True


@inline
def _extent(point: Vector, origin: Vector, axis: Vector) -> tuple[float, float]:
    """Bounds on a point's coordinate along a unit axis. After an overflow they are NaN, or say nothing."""
    offset = subtract(point, origin)
    error = ROUNDING * (abs(offset[0]) + abs(offset[1]) + abs(offset[2])) + UNDERFLOW
    return dot(offset, axis) - error, dot(offset, axis) + error


@inline
def _unit(vector: Vector) -> Vector:
    scale = 1 / math.sqrt(dot(vector, vector))
    return vector[0] * scale, vector[1] * scale, vector[2] * scale
