"""The search for intersections between the leaves of a `FaceTree` that touch.

Nearly every leaf of a surface touches only a few others. One that touches many is *crowded*, as in a fan,
among long thin faces or in a collapsed mesh. The pairs of two crowded faces are left to `crowded_faces`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from workbench.cpu.face_tree import (
    MAX_LEAF_SIZE,
    ROOT,
    Faces,
    FaceTree,
    build_tree,
    face_box,
    faces_in_box,
    find_leaves,
    node_box,
    positions_in,
    touch,
)
from workbench.cpu.jit import inline_source, kernel, signed, unsigned
from workbench.cpu.predicates import Scratch, new_scratch
from workbench.cpu.simd import lowest_bit
from workbench.cpu.threads import parallel_for
from workbench.cpu.tree import LEFT, START, STOP
from workbench.cpu.triangle_pairs import in_view, intersect, look_apart

# A leaf is crowded if it touches this many leaves, or finding them takes more steps than that.
_MAX_NEAR_LEAVES = 48
_MAX_STEPS = 1024


class Found(NamedTuple):
    """Where a kernel records intersections.

    Attributes:
        is_hit: (T,) the faces that intersect any. All threads share it, and only ever set entries.
        pairs: T times the lower face plus the higher, for as many pairs as fit. Empty if none are wanted.
        num_pairs: (1,) the number of pairs, whether they fit or not.
    """

    is_hit: np.ndarray
    pairs: np.ndarray
    num_pairs: np.ndarray


class Search(NamedTuple):
    """Work for `parallel_for`: `run(start, stop, found)` records the intersections of some of `size` rows."""

    run: Callable[..., None]
    size: int
    grain: int


def near_search(faces: Faces) -> tuple[Search, np.ndarray]:
    """The search that finds once each pair with a face that is not crowded, and the crowded faces (n,)."""
    tree = build_tree(faces, faces.centers, faces.views > 0, MAX_LEAF_SIZE)
    leaves = find_leaves(tree)
    near, num_near = np.empty((len(leaves), _MAX_NEAR_LEAVES), np.uint32), np.zeros(len(tree.nodes), np.int64)

    def list_near(start: int, stop: int) -> None:
        _list_near_leaves(
            start, stop, tree, leaves, np.empty(tree.depth + 2, np.int64), _MAX_STEPS, near, num_near
        )

    def run(start: int, stop: int, found: Found) -> None:
        _search_near_leaves(start, stop, tree, leaves, near, num_near, new_scratch(), found)

    parallel_for(list_near, len(leaves), 256)
    crowded = positions_in(tree, np.flatnonzero(num_near > _MAX_NEAR_LEAVES))
    return Search(run, len(leaves), 32), tree.ids[crowded]


@kernel
def _list_near_leaves(
    start: int,
    stop: int,
    tree: FaceTree,
    leaves: np.ndarray,
    stack: np.ndarray,
    max_steps: int,
    near: np.ndarray,
    num_near: np.ndarray,
) -> None:
    """For the rows `start:stop` of `leaves`, list the leaves that each touches, itself included.

    `num_near` is by node. It is more than a row of `near` can hold if the leaf is crowded.
    """
    nodes, boxes = tree.nodes, tree.boxes
    for row in range(start, stop):
        leaf = leaves[row]
        box, stack[0], height, count, steps = node_box(boxes, leaf), nodes[leaf, ROOT], 1, 0, 0
        while height:
            height, steps = height - 1, steps + 1
            node = unsigned(stack[height])
            left = nodes[node, LEFT]
            if steps > max_steps or count == _MAX_NEAR_LEAVES:
                count = _MAX_NEAR_LEAVES + 1
                break
            if left == 0:
                near[row, count] = node
                count += 1
                continue
            for child in range(left, left + 2):
                stack[height] = child
                height += touch(box, node_box(boxes, child))
        num_near[leaf] = count


@kernel
def _search_near_leaves(
    start: int,
    stop: int,
    tree: FaceTree,
    leaves: np.ndarray,
    near: np.ndarray,
    num_near: np.ndarray,
    scratch: Scratch,
    found: Found,
) -> None:
    """Test the rows `start:stop` of `leaves` against their later and their crowded neighbors."""
    nodes = tree.nodes
    for row in range(start, stop):
        leaf = leaves[row]
        first, last = nodes[leaf, START], nodes[leaf, STOP]
        for slot in range(num_near[leaf] if num_near[leaf] <= _MAX_NEAR_LEAVES else 0):
            other = signed(near[row, slot])
            if nodes[other, START] < first and num_near[other] <= _MAX_NEAR_LEAVES:
                continue
            lanes = faces_in_box(tree.bounds, first, last, node_box(tree.boxes, other))
            while lanes:
                position = first + signed(lowest_bit(lanes))
                lanes &= lanes - 1
                lowest = position + 1 if other == leaf else nodes[other, START]
                check_leaf(tree, position, lowest, nodes[other, STOP], scratch, found)


@inline_source
def check_leaf(tree: FaceTree, position: int, first: int, last: int, scratch: Scratch, found: Found) -> None:
    """Test the face at one position against those at the positions `first:last` of a leaf."""
    verts, corners, views, ids, bounds, _, _, _ = tree
    is_hit, pairs, count = found
    lanes, view = faces_in_box(bounds, first, last, face_box(bounds, position)), signed(views[position])
    triangle = in_view(verts, corners, unsigned(position), view)
    while lanes:
        other = first + signed(lowest_bit(lanes))
        lanes &= lanes - 1
        if other == position or look_apart(triangle, in_view(verts, corners, unsigned(other), view)):
            continue
        a, b = ids[position], ids[other]
        is_known = len(pairs) == 0 and is_hit[a] and is_hit[b]
        if is_known or not intersect(verts, corners, views, position, other, scratch):
            continue
        is_hit[a] = is_hit[b] = True
        if len(pairs):
            pairs[min(count[0], len(pairs) - 1)] = min(a, b) * len(is_hit) + max(a, b)
            count[0] += 1
