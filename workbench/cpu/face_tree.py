"""A bounding-box tree over the faces of each item of a batch, laid out for finding faces that meet."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from workbench.cpu import simd
from workbench.cpu.jit import inline, kernel, signed, unsigned
from workbench.cpu.predicates import Scratch, new_scratch, orient2d
from workbench.cpu.threads import parallel_for
from workbench.cpu.tree import LEFT, START, STOP, partition
from workbench.cpu.vectors import as_vector, cross, subtract

Box = tuple[float, float, float, float, float, float]

ROOT = 3  # The last column of `FaceTree.nodes`.
MAX_LEAF_SIZE = 32


class Faces(NamedTuple):
    """The T faces of N meshes, end to end.

    Attributes:
        verts: (V, 3) in float64.
        corners: (T, 3) rows of `verts`.
        offsets: (N + 1,) where each mesh's faces start.
        views: (T,) as `triangle_pairs` defines them. 0 for a face that is left out, or has no area at all.
        centers: (T, 3) 3/4 of each centroid, which orders alike and cannot overflow.
    """

    verts: np.ndarray
    corners: np.ndarray
    offsets: np.ndarray
    views: np.ndarray
    centers: np.ndarray


class FaceTree(NamedTuple):
    """The trees of all the meshes, with M nodes in all. Positions and nodes are numbered through them all.

    Attributes:
        verts: As in `Faces`.
        corners, views: As in `Faces`, by position. Those past the end of a mesh's tree are not set.
        ids: (T,) the face at each position.
        bounds: (6, T + MAX_LEAF_SIZE) the box of the face at each position: its lower corner, then its upper.
        nodes: (M, 4) START, STOP and LEFT as in `tree.Forest`, and the ROOT of the node's tree.
        boxes: (M, 6) the box of each node.
        depth: The most levels of any tree.
    """

    verts: np.ndarray
    corners: np.ndarray
    views: np.ndarray
    ids: np.ndarray
    bounds: np.ndarray
    nodes: np.ndarray
    boxes: np.ndarray
    depth: int


def measure_faces(verts: np.ndarray, corners: np.ndarray, offsets: np.ndarray, valid: np.ndarray) -> Faces:
    """Only the faces under the flat mask `valid` are read. They must be finite."""
    faces = Faces(verts, corners, offsets, np.zeros(len(corners), np.uint8), np.empty((len(corners), 3)))
    parallel_for(lambda a, b: _measure(a, b, faces, valid, new_scratch()), len(corners), 8192)
    return faces


@kernel
def _measure(start: int, stop: int, faces: Faces, valid: np.ndarray, scratch: Scratch) -> None:
    verts, corners, _, views, centers = faces
    points = scratch.points
    for face in range(start, stop):
        if len(valid) and not valid[face]:
            continue
        for axis in range(3):
            for corner in range(3):
                points[corner, axis] = verts[unsigned(corners[face, corner]), axis]
            centers[face, axis] = points[0, axis] / 4 + points[1, axis] / 4 + points[2, axis] / 4
        a, b, c = as_vector(points[0]), as_vector(points[1]), as_vector(points[2])
        nx, ny, nz = cross(subtract(b, a), subtract(c, a))
        steepest = 0 if abs(nx) > max(abs(ny), abs(nz)) else 1 if abs(ny) > abs(nz) else 2
        for axis in range(steepest, steepest + 3):  # Rounding may hide which axis that is.
            x, y = (axis + 1) % 3, (axis + 2) % 3
            turn = orient2d(scratch, signed(0), signed(1), signed(2), x, y)
            if turn != 0:
                views[face] = 4 * x + y if turn > 0 else 4 * y + x
                break


def build_tree(faces: Faces, keys: np.ndarray, mask: np.ndarray, leaf_size: int) -> FaceTree:
    """Trees over the faces under a mask (T,), in which faces with nearby `keys` (T, D) share nodes."""
    forest = partition(keys, faces.offsets, mask, leaf_size)
    items = np.arange(len(forest.sizes)).repeat(forest.sizes)
    roots, offsets = (forest.sizes.cumsum() - forest.sizes)[items], faces.offsets[items]
    nodes = forest.nodes[2 * offsets + items + np.arange(len(items)) - roots].astype(np.int64)
    nodes[:, START] += offsets
    nodes[:, STOP] += offsets
    nodes[:, LEFT] += roots * (nodes[:, LEFT] > 0)
    nodes[:, ROOT] = roots
    local_ids, depth, count = forest.ids, int(forest.depths.max()), len(keys)
    del forest

    tree = FaceTree(
        faces.verts,
        np.empty((count, 3), np.int64),
        np.empty(count, np.uint8),
        np.empty(count, np.int64),
        np.empty((6, count + MAX_LEAF_SIZE)),
        nodes,
        np.empty((len(nodes), 6)),
        depth,
    )
    parallel_for(lambda a, b: _fill_leaves(a, b, faces, local_ids, tree), len(nodes), 1024)
    _fit_branches(nodes, tree.boxes)
    return tree


@kernel
def _fill_leaves(start: int, stop: int, faces: Faces, local_ids: np.ndarray, tree: FaceTree) -> None:
    """Copy the faces of the leaves among the nodes `start:stop` to their positions, and fit their boxes."""
    verts, corners, views, ids, bounds, nodes, boxes, _ = tree
    for node in range(start, stop):
        if nodes[node, LEFT]:
            continue
        first, last = unsigned(nodes[node, START]), unsigned(nodes[node, STOP])
        for position in range(first, last):
            face = nodes[nodes[node, ROOT], START] + local_ids[position]
            ids[position], views[position] = face, faces.views[face]
            for corner in range(3):
                corners[position, corner] = faces.corners[face, corner]
        for axis in range(3):
            low, high = np.inf, -np.inf
            for position in range(first, last):
                a = verts[unsigned(corners[position, 0]), axis]
                b = verts[unsigned(corners[position, 1]), axis]
                c = verts[unsigned(corners[position, 2]), axis]
                bounds[axis, position], bounds[3 + axis, position] = min(a, b, c), max(a, b, c)
                low, high = min(low, bounds[axis, position]), max(high, bounds[3 + axis, position])
            boxes[node, axis], boxes[node, 3 + axis] = low, high


@kernel
def _fit_branches(nodes: np.ndarray, boxes: np.ndarray) -> None:
    for node in range(len(nodes) - 1, -1, -1):
        left = nodes[node, LEFT]
        for axis in range(3 if left else 0):
            boxes[node, axis] = min(boxes[left, axis], boxes[left + 1, axis])
            boxes[node, 3 + axis] = max(boxes[left, 3 + axis], boxes[left + 1, 3 + axis])


def find_leaves(tree: FaceTree) -> np.ndarray:
    """The leaves that have faces, in the order of their positions."""
    nodes = tree.nodes
    leaves = np.flatnonzero((nodes[:, LEFT] == 0) & (nodes[:, STOP] > nodes[:, START]))
    return leaves[nodes[leaves, START].argsort()]


def positions_in(tree: FaceTree, leaves: np.ndarray) -> np.ndarray:
    starts, sizes = tree.nodes[leaves, START], tree.nodes[leaves, STOP] - tree.nodes[leaves, START]
    return (starts - sizes.cumsum() + sizes).repeat(sizes) + np.arange(sizes.sum())


@inline
def node_box(boxes: np.ndarray, node: int) -> Box:
    i = unsigned(node)
    return boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3], boxes[i, 4], boxes[i, 5]


@inline
def face_box(bounds: np.ndarray, position: int) -> Box:
    i = unsigned(position)
    return bounds[0, i], bounds[1, i], bounds[2, i], bounds[3, i], bounds[4, i], bounds[5, i]


@inline
def touch(a: Box, b: Box) -> bool:
    return (a[0] <= b[3]) & (a[1] <= b[4]) & (a[2] <= b[5]) & (b[0] <= a[3]) & (b[1] <= a[4]) & (b[2] <= a[5])


@intrinsic
def faces_in_box(_: Any, bounds: Any, start: Any, stop: Any, box: Any) -> Any:
    """A lane mask of the faces at the positions `start:stop` of a leaf whose boxes touch a box (6,)."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (pointer,) = simd.array_pointers(context, builder, signature, args, 0)
        shape = context.make_array(signature.args[0])(context, builder, args[0]).shape
        stride = builder.extract_value(shape, 1)
        touches = simd.first_lanes(builder, builder.sub(args[2], args[1]), MAX_LEAF_SIZE)
        for row in range(6):
            first = builder.add(builder.mul(stride, stride.type(row)), args[1])
            values = simd.load_vector(builder, pointer, first, MAX_LEAF_SIZE)
            limit = simd.broadcast(builder, builder.extract_value(args[3], (row + 3) % 6), MAX_LEAF_SIZE)
            touches = builder.and_(touches, builder.fcmp_ordered("<=" if row < 3 else ">=", values, limit))
        return simd.lane_mask(builder, touches)

    return types.int64(bounds, types.int64, types.int64, box), generate
