"""The closest point on a mesh, through a tree of the triangles' bounding boxes, and then their discs.

Boxes rule out too little among long thin faces, and among faces that are almost equally far. So the walk
counts its steps, and stops once the excess would have paid for a better search. `oriented_walk` suits the
first case and `face_scan` the second. All three find the same faces, and the last two compile only if needed.
"""

from math import isqrt

import numpy as np
import torch
from torch import Tensor

from workbench.checks import flatness_tolerance
from workbench.cpu.budget import PENDING, Budget, charge, is_spent, new_budget, steps_per_query
from workbench.cpu.discs import WIDTH, disc_distances, fit_discs
from workbench.cpu.distances import BLOCK, box_distance
from workbench.cpu.face_distances import BOX_DISTANCE_FACTOR, MIN_SINE, as_corners, distance_to_face
from workbench.cpu.face_scan import scan_faces
from workbench.cpu.face_table import FaceTable, face_table
from workbench.cpu.jit import as_array, as_flat_mask, inline, kernel, signed, unsigned
from workbench.cpu.oriented_boxes import fit_oriented_boxes
from workbench.cpu.oriented_walk import OrientedForest, walk_oriented
from workbench.cpu.shortlist import NO_INDEX, is_closer
from workbench.cpu.simd import lowest_bit, prefetch
from workbench.cpu.threads import parallel_for
from workbench.cpu.tree import LEFT, MIN_INDEX, START, STOP, Forest, fit_boxes, partition, root_node
from workbench.cpu.vectors import as_vector, dot

# The allowance of a `Budget` grows with the root of the number of faces, as does a walk from afar.
_BASE_ALLOWANCE, _BASE_EXCESS, _EXCESS_PER_FACE = 200, 50_000, 3
_SCAN_STEPS_PER_STEP = 3  # A scan reads memory in order, so its steps are quicker than a walk's.
_SCAN_EXCESS_RATIO = 8  # It takes many before it finishes its first query.
_STEPS_PER_TRIANGLE = 3


def closest_faces(
    query: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor
) -> tuple[Tensor, Tensor]:
    """See `portable.closest.closest_faces`."""
    forest, triangles = triangle_forest(verts, faces, valid, offsets, WIDTH)
    discs, (rows, order), depth = fit_discs(triangles), order_queries(query), int(forest.depths.max())
    tolerance = max(flatness_tolerance(verts.dtype), MIN_SINE)
    found = np.full((2, len(rows)), PENDING)
    allowance = _BASE_ALLOWANCE + isqrt(int(np.diff(forest.offsets).max()))
    budget = new_budget(allowance, _BASE_EXCESS + _EXCESS_PER_FACE * len(triangles))

    def work(start: int, stop: int) -> None:
        scratch = np.empty(depth + 1), np.empty(depth + 1, np.uint32), np.empty(WIDTH)
        _walk(start, stop, rows, order, forest, triangles, discs, tolerance, budget, *scratch, found)

    parallel_for(work, len(rows), 64)
    if PENDING in found[0]:
        table = face_table(triangles, forest.ids, tolerance)
        tree = OrientedForest(forest, fit_oriented_boxes(forest, table.columns), discs)
        _search_in_turns(query, rows, order, tree, table, budget, found)
    face, region = (torch.from_numpy(values.copy()).view(query.shape[:-1]) for values in found)
    return face, region


def _search_in_turns(
    query: Tensor,
    rows: np.ndarray,
    order: Forest,
    tree: OrientedForest,
    table: FaceTable,
    first_budget: Budget,
    found: np.ndarray,
) -> None:
    """Finish the pending queries. Each search runs for as long as it is not much slower than the other."""
    allowance, max_excess, _ = first_budget
    while PENDING in found[0]:
        budget = new_budget(allowance, max_excess)
        walk_oriented(rows, order, tree, table, budget, found)
        if PENDING in found[0]:
            steps = steps_per_query(budget)
            limits = _SCAN_STEPS_PER_STEP * steps, _SCAN_EXCESS_RATIO * max_excess
            scan_faces(as_array(query).reshape(-1, 3), tree.forest, table, *limits, found)
            allowance, max_excess = 2 * steps, 2 * max_excess


def triangle_forest(
    verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor, leaf_size: int
) -> tuple[Forest, np.ndarray]:
    """A tree for each of the N S meshes, and the corners (N F, 3, 3) of the face at each position."""
    positions, corners, mask = as_array(verts), as_array(faces), as_flat_mask(valid)
    batch, count, items = len(verts), len(faces), len(verts) * (len(offsets) - 1)
    starts = np.append(np.arange(batch)[:, None] * count + as_array(offsets)[:-1], batch * count)
    centers = np.empty((batch * count, 3), positions.dtype)
    parallel_for(lambda a, b: _find_centers(a, b, positions, corners, centers), len(centers), 16384)
    forest = partition(centers, starts, mask, leaf_size)
    triangles = np.zeros((len(centers), 3, 3), positions.dtype)

    def fit_trees(start: int, stop: int) -> None:
        _gather_triangles(start, stop, positions, corners, forest, triangles)
        fit_boxes(start, stop, forest, triangles.reshape(-1), 3, None, None)

    parallel_for(fit_trees, items, 8192 * items // len(centers))
    return forest, triangles


def order_queries(query: Tensor) -> tuple[np.ndarray, Forest]:
    """The queries (N, S, Q, 3) as rows in float64, and an order in which each is near the one before."""
    rows, starts = as_array(query).reshape(-1, 3), np.arange(query.shape[:2].numel() + 1) * query.shape[2]
    return rows.astype(np.float64), partition(rows, starts, as_flat_mask(None), BLOCK)


@kernel
def _find_centers(start: int, stop: int, verts: np.ndarray, faces: np.ndarray, centers: np.ndarray) -> None:
    """Write 3/4 of each face's centroid into `centers` (N F, 3). That orders alike, and cannot overflow."""
    for row in range(start, stop):
        cloud, face = verts[row // len(faces)], faces[row % len(faces)]
        for axis in range(3):
            centers[row, axis] = (
                cloud[face[0], axis] / 4 + cloud[face[1], axis] / 4 + cloud[face[2], axis] / 4
            )


@kernel
def _gather_triangles(
    start: int, stop: int, verts: np.ndarray, faces: np.ndarray, forest: Forest, triangles: np.ndarray
) -> None:
    """Copy each face's corners to its position in `triangles` (N F, 3, 3), for the items `start:stop`."""
    for item in range(start, stop):
        offset = forest.offsets[item]
        for position in range(offset, offset + forest.nodes[root_node(forest.offsets, item), STOP]):
            cloud, face = verts[offset // len(faces)], faces[offset % len(faces) + forest.ids[position]]
            for corner in range(3):
                for axis in range(3):
                    triangles[position, corner, axis] = cloud[face[corner], axis]


@kernel
def _walk(
    start: int,
    stop: int,
    query: np.ndarray,
    query_forest: Forest,
    forest: Forest,
    triangles: np.ndarray,
    discs: np.ndarray,
    tolerance: float,
    budget: Budget,
    stack_dists: np.ndarray,
    stack_nodes: np.ndarray,
    disc_dists: np.ndarray,
    found: np.ndarray,
) -> None:
    """Write to `found` (2, N Q) the face and region of the queries at `start:stop` in `query_forest`.

    The traversal is depth first, nearer child first, in float64. `portable.closest` defines the regions.
    Once the budget is spent, the queries that need a search stay pending.
    """
    queries, one = query_forest.offsets[1], unsigned(1)
    for query_position in range(start, stop):
        item = query_position // queries
        root, offset = root_node(forest.offsets, item), forest.offsets[item]
        nodes, boxes = forest.nodes[root:], forest.boxes[root:]
        row = item * queries + query_forest.ids[query_position]
        prefetch(query, item * queries + query_forest.ids[min(query_position + 2, stop - 1)])
        point, best, face, region, steps = query[row], np.inf, NO_INDEX, 0, 0
        stack_dists[0], stack_nodes[0] = 0, 0
        # A query at infinity is not searched.
        height = unsigned(dot(as_vector(point), as_vector(point)) < np.inf and nodes[0, STOP] > 0)
        if height and is_spent(budget):
            continue
        while height:
            height -= one
            box_dist, node = stack_dists[height], stack_nodes[height]
            while is_closer(box_dist, nodes[node, MIN_INDEX], best, face):
                near, steps = nodes[node, LEFT], steps + 1
                if near == 0:
                    first, count = offset + nodes[node, START], signed(nodes[node, STOP] - nodes[node, START])
                    lanes = disc_distances(discs, first, point, best, disc_dists) & ((1 << count) - 1)
                    while lanes:
                        lane = _nearest_lane(lanes, disc_dists)
                        if disc_dists[unsigned(lane)] > best:
                            break
                        lanes, position = lanes ^ (1 << lane), unsigned(first + lane)
                        corners, steps = as_corners(triangles[position]), steps + _STEPS_PER_TRIANGLE
                        distance, new_region = distance_to_face(as_vector(point), corners, tolerance, best)
                        if is_closer(distance, forest.ids[position], best, face):
                            best, face, region = distance, signed(forest.ids[position]), new_region
                    break
                far = np.uint32(near + 1)
                box_dist = box_distance(boxes[near], point, 3) * BOX_DISTANCE_FACTOR
                far_dist = box_distance(boxes[far], point, 3) * BOX_DISTANCE_FACTOR
                if far_dist < box_dist:
                    near, far, box_dist, far_dist = far, near, far_dist, box_dist
                stack_dists[height], stack_nodes[height] = far_dist, far
                height += one
                node = near
        found[0, row], found[1, row] = -1 if face == NO_INDEX else face, region
        charge(budget, steps)


@inline
def _nearest_lane(lanes: int, dists: np.ndarray) -> int:
    """The lane of a mask, which is not empty, that has the least distance."""
    nearest = lowest_bit(lanes)
    lanes &= lanes - 1
    while lanes:
        lane = lowest_bit(lanes)
        nearest = lane if dists[lane] < dists[nearest] else nearest
        lanes &= lanes - 1
    return signed(nearest)
