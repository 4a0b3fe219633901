"""The closest faces through a tree with oriented boxes, whose leaves are measured as vectors."""

from typing import NamedTuple

import numpy as np

from workbench.cpu.budget import PENDING, Budget, charge, is_spent
from workbench.cpu.discs import WIDTH, disc_distances
from workbench.cpu.distances import box_distance
from workbench.cpu.face_distances import BOX_DISTANCE_FACTOR, larger
from workbench.cpu.face_table import FaceTable, measure_columns
from workbench.cpu.jit import inline, kernel, signed, unsigned
from workbench.cpu.oriented_boxes import oriented_box_distance
from workbench.cpu.shortlist import NO_INDEX, is_closer
from workbench.cpu.threads import parallel_for
from workbench.cpu.tree import LEFT, MIN_INDEX, START, STOP, Forest, root_node
from workbench.cpu.vectors import as_vector

_STEPS_PER_NODE = 2


class OrientedForest(NamedTuple):
    """A forest of triangles, with the results of `fit_oriented_boxes` and `fit_discs`."""

    forest: Forest
    boxes: np.ndarray
    discs: np.ndarray


class _Scratch(NamedTuple):
    stack_dists: np.ndarray  # (depth + 1,)
    stack_nodes: np.ndarray  # (depth + 1,)
    dists: np.ndarray  # (WIDTH,) to the faces of one leaf.
    regions: np.ndarray  # (WIDTH,)


def walk_oriented(
    query: np.ndarray,
    order: Forest,
    tree: OrientedForest,
    faces: FaceTable,
    budget: Budget,
    found: np.ndarray,
) -> None:
    """Write the face and the region of the pending rows of `query` (N Q, 3) into `found` (2, N Q)."""
    height = int(tree.forest.depths.max()) + 1

    def work(start: int, stop: int) -> None:
        scratch = _Scratch(
            np.empty(height), np.empty(height, np.uint32), np.empty(WIDTH), np.empty(WIDTH, np.int64)
        )
        _walk(start, stop, query, order, tree, faces, budget, scratch, found)

    parallel_for(work, len(query), 64)


@kernel
def _walk(
    start: int,
    stop: int,
    query: np.ndarray,
    order: Forest,
    tree: OrientedForest,
    faces: FaceTable,
    budget: Budget,
    scratch: _Scratch,
    found: np.ndarray,
) -> None:
    """Go depth first, nearer child first, for the queries at the positions `start:stop` of `order`."""
    (stack_dists, stack_nodes, dists, regions), forest, queries = scratch, tree.forest, order.offsets[1]
    one = unsigned(1)
    for query_position in range(start, stop):
        item = query_position // queries
        row = item * queries + order.ids[query_position]
        if found[0, row] != PENDING or is_spent(budget):
            continue
        root, offset, point = root_node(forest.offsets, item), forest.offsets[item], query[row]
        best, face, region, steps = np.inf, NO_INDEX, 0, 0
        nodes, boxes, oriented = forest.nodes[root:], forest.boxes[root:], tree.boxes[root:]
        stack_dists[0], stack_nodes[0], height = 0, 0, one
        while height:
            height -= one
            box_dist, node = stack_dists[height], stack_nodes[height]
            while nodes[node, LEFT] and is_closer(box_dist, nodes[node, MIN_INDEX], best, face):
                node, far = nodes[node, LEFT], np.uint32(nodes[node, LEFT] + 1)
                box_dist = _node_distance(boxes[node], oriented[node], point)
                far_dist = _node_distance(boxes[far], oriented[far], point)
                if far_dist < box_dist:
                    node, far, box_dist, far_dist = far, node, far_dist, box_dist
                stack_dists[height], stack_nodes[height] = far_dist, far
                height, steps = height + one, steps + _STEPS_PER_NODE
            if not is_closer(box_dist, nodes[node, MIN_INDEX], best, face):
                continue
            first, count = offset + nodes[node, START], signed(nodes[node, STOP] - nodes[node, START])
            steps += _STEPS_PER_NODE
            if not disc_distances(tree.discs, first, point, best, dists) & ((1 << count) - 1):
                continue
            measure_columns(as_vector(point), faces.columns, first, count, faces.tolerance, dists, regions)
            steps += count
            for i in range(count):
                index = signed(faces.ids[unsigned(first + i)])
                if is_closer(dists[i], index, best, face):
                    best, face, region = dists[i], index, regions[i]
        found[0, row], found[1, row] = face, region
        charge(budget, steps)


@inline
def _node_distance(box: np.ndarray, oriented_box: np.ndarray, point: np.ndarray) -> float:
    aligned = box_distance(box, point, 3) * BOX_DISTANCE_FACTOR
    return larger(aligned, oriented_box_distance(oriented_box, as_vector(point)))
