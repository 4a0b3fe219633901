"""The closest point on a mesh, through a tree of the triangles' bounding boxes, and then their discs."""

import numpy as np
import torch
from torch import Tensor

from workbench.checks import flatness_tolerance
from workbench.cpu.discs import WIDTH, disc_distances, fit_discs
from workbench.cpu.distances import BLOCK, box_distance
from workbench.cpu.jit import as_array, as_flat_mask, inline, kernel, signed
from workbench.cpu.shortlist import NO_INDEX, is_closer
from workbench.cpu.simd import lowest_bit
from workbench.cpu.threads import parallel_for
from workbench.cpu.tree import LEFT, MIN_INDEX, START, STOP, Forest, fit_boxes, partition, root_node
from workbench.cpu.vectors import Vector, as_vector, cross, dot, has_area, subtract

# As in `portable.closest`, which explains them.
_THIN_RATIO = 2.0**-6
_MIN_SINE = 2.0**-27
_BOX_DISTANCE_FACTOR = 1 - 1e-12


def closest_faces(
    query: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor
) -> tuple[Tensor, Tensor]:
    """See `portable.closest.closest_faces`."""
    forest, triangles = triangle_forest(verts, faces, valid, offsets, WIDTH)
    discs, (rows, order), depth = fit_discs(triangles), order_queries(query), int(forest.depths.max())
    tolerance = max(flatness_tolerance(verts.dtype), _MIN_SINE)
    found = np.empty((2, len(rows)), np.int64)

    def work(start: int, stop: int) -> None:
        scratch = np.empty(depth + 1), np.empty(depth + 1, np.uint32), np.empty(WIDTH)
        _walk(start, stop, rows, order, forest, triangles, discs, tolerance, *scratch, found[0], found[1])

    parallel_for(work, len(rows), 64)
    face, region = (torch.from_numpy(values.copy()).view(query.shape[:-1]) for values in found)
    return face, region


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
    stack_dists: np.ndarray,
    stack_nodes: np.ndarray,
    disc_dists: np.ndarray,
    faces: np.ndarray,
    regions: np.ndarray,
) -> None:
    """Find the closest face and its region for the queries at the positions `start:stop` of `query_forest`.

    The traversal is depth first, nearer child first, in float64. `portable.closest` defines the regions.
    """
    queries = query_forest.offsets[1]
    for query_position in range(start, stop):
        item = query_position // queries
        root, offset = root_node(forest.offsets, item), forest.offsets[item]
        nodes = forest.nodes[root:]
        boxes = forest.boxes[root:]
        row = item * queries + query_forest.ids[query_position]
        point, best, face, region = query[row], np.inf, NO_INDEX, 0
        stack_dists[0], stack_nodes[0] = 0, 0
        height = int(point[0] < np.inf)  # A query at infinity is not searched.
        while height:
            height -= 1
            box_dist, node = stack_dists[height], stack_nodes[height]
            while is_closer(box_dist, nodes[node, MIN_INDEX], best, face):
                near = nodes[node, LEFT]
                if near == 0:
                    first, count = offset + nodes[node, START], signed(nodes[node, STOP] - nodes[node, START])
                    lanes = disc_distances(discs, first, point, best, disc_dists) & ((1 << count) - 1)
                    while lanes:
                        lane = _nearest_lane(lanes, disc_dists)
                        if disc_dists[lane] > best:
                            break
                        lanes, position = lanes ^ (1 << lane), first + lane
                        distance, new_region = _distance_to_triangle(
                            as_vector(point), triangles[position], tolerance, best
                        )
                        if not is_closer(distance, forest.ids[position], best, face):
                            continue
                        to_box = _distance_to_box(as_vector(point), triangles[position])
                        distance = max(distance, to_box * _BOX_DISTANCE_FACTOR)
                        if is_closer(distance, forest.ids[position], best, face):
                            best, face, region = distance, signed(forest.ids[position]), new_region
                    break
                far = np.uint32(near + 1)
                box_dist = box_distance(boxes[near], point, 3) * _BOX_DISTANCE_FACTOR
                far_dist = box_distance(boxes[far], point, 3) * _BOX_DISTANCE_FACTOR
                if far_dist < box_dist:
                    near, far, box_dist, far_dist = far, near, far_dist, box_dist
                stack_dists[height], stack_nodes[height] = far_dist, far
                height += 1
                node = near
        faces[row] = -1 if face == NO_INDEX else face
        regions[row] = region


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


@inline
def _distance_to_box(p: Vector, triangle: np.ndarray) -> float:
    """The squared distance to the bounding box of `triangle` (3, 3)."""
    a, b, c = as_vector(triangle[0]), as_vector(triangle[1]), as_vector(triangle[2])
    gaps = (
        _distance_to_interval(p[0], a[0], b[0], c[0]),
        _distance_to_interval(p[1], a[1], b[1], c[1]),
        _distance_to_interval(p[2], a[2], b[2], c[2]),
    )
    return dot(gaps, gaps)


@inline
def _distance_to_interval(x: float, a: float, b: float, c: float) -> float:
    return max(min(a, b, c) - x, x - max(a, b, c), 0.0)


@inline
def _distance_to_triangle(
    p: Vector, triangle: np.ndarray, tolerance: float, bound: float
) -> tuple[float, int]:
    """The squared distance and the closest region, or inf if the triangle's plane is well beyond `bound`."""
    a, b, c = as_vector(triangle[0]), as_vector(triangle[1]), as_vector(triangle[2])
    ab, ac, ap = subtract(b, a), subtract(c, a), subtract(p, a)
    normal = cross(ab, ac)
    squared_normal, base_corner = dot(normal, normal), 0
    if not has_area(squared_normal, ab, ac, _THIN_RATIO):
        # A needle's two long sides cancel in their cross product, so start from the widest corner.
        squared_bc = dot(subtract(c, b), subtract(c, b))
        if max(dot(ab, ab), dot(ac, ac)) > squared_bc:
            base_corner = 1 if dot(ac, ac) >= dot(ab, ab) else 2
            first, second, third = (b, c, a) if base_corner == 1 else (c, a, b)
            ab, ac, ap = subtract(second, first), subtract(third, first), subtract(p, first)
            normal = cross(ab, ac)
            squared_normal = dot(normal, normal)
    if squared_normal > tolerance * tolerance * dot(ab, ab) * dot(ac, ac):
        height = dot(ap, normal)
        plane_distance = height * height / squared_normal
        if plane_distance > 1.01 * bound + 1e-20 * dot(ap, ap):
            return np.inf, 0
        weight_b, weight_c = dot(cross(ap, ac), normal), dot(cross(ab, ap), normal)
        if weight_b > 0 and weight_c > 0 and weight_b + weight_c < squared_normal:
            return plane_distance, 6 + base_corner
    best, region = np.inf, 0
    for side, start, end in ((0, a, b), (1, b, c), (2, c, a)):
        distance, new_region = _distance_to_side(p, start, end, side)
        if distance < best or side == 0:
            best, region = distance, new_region
    return best, region


@inline
def _distance_to_side(p: Vector, a: Vector, b: Vector, side: int) -> tuple[float, int]:
    """The squared distance and the closest region, for the side number `side`, from `a` to `b`."""
    corner_a, corner_b = side, (side + 1) % 3
    if a > b:  # Both faces at an edge then round alike, and their tie goes to the lower index.
        a, b, corner_a, corner_b = b, a, corner_b, corner_a
    ab, ap = subtract(b, a), subtract(p, a)
    along, squared_length = dot(ap, ab), dot(ab, ab)
    if along <= 0:
        return dot(ap, ap), corner_a
    if along >= squared_length:
        return dot(subtract(p, b), subtract(p, b)), corner_b
    across = cross(ap, ab)
    return dot(across, across) / squared_length, 3 + side
