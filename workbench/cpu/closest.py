"""The closest point on a mesh, through a tree of the triangles' bounding boxes."""

import numpy as np
import torch
from torch import Tensor

from workbench.checks import flatness
from workbench.cpu.distances import BLOCK, box_distance
from workbench.cpu.jit import array, inline, kernel, mask_array, signed
from workbench.cpu.shortlist import NOBODY, beats
from workbench.cpu.threads import in_parallel
from workbench.cpu.tree import FIRST, LEFT, START, STOP, Forest, fit_boxes, partition, root
from workbench.cpu.vectors import Vector, cross, dot, has_area, load, minus

_LEAF_SIZE = 8
_THIN, _LEAST_SINE, _SLACK = 2.0**-6, 2.0**-27, 1 - 1e-12  # As in `portable.closest`.


def closest_faces(
    query: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor
) -> tuple[Tensor, Tensor]:
    """See `portable.closest.closest_faces`."""
    positions, corners, mask = array(verts), array(faces), mask_array(valid)
    batch, count, items = len(verts), len(faces), len(verts) * (len(offsets) - 1)
    starts = np.append(np.arange(batch)[:, None] * count + array(offsets)[:-1], batch * count)
    centers = np.empty((batch * count, 3), positions.dtype)
    in_parallel(lambda a, b: _find_centers(a, b, positions, corners, centers), len(centers), 16384)
    forest = partition(centers, starts, mask, _LEAF_SIZE)
    triangles = np.empty((len(centers), 3, 3), positions.dtype)

    def finish(start: int, stop: int) -> None:
        _arrange(start, stop, positions, corners, forest, triangles)
        fit_boxes(start, stop, forest, triangles.reshape(-1), 3, None, None)

    in_parallel(finish, items, 8192 * items // len(centers))
    rows = array(query).reshape(-1, 3)
    order = partition(rows, np.arange(items + 1) * query.shape[-2], mask_array(None), BLOCK)
    exact, depth = rows.astype(np.float64), int(forest.depths.max())
    tolerance = max(flatness(verts.dtype), _LEAST_SINE)
    found = np.empty((2, len(rows)), np.int64)

    def work(start: int, stop: int) -> None:
        stack = np.empty(depth + 1), np.empty(depth + 1, np.uint32)
        _walk(start, stop, exact, order, forest, triangles, tolerance, *stack, found[0], found[1])

    in_parallel(work, len(rows), 64)
    face, region = (torch.from_numpy(values.copy()).view(query.shape[:-1]) for values in found)
    return face, region


@kernel
def _find_centers(start: int, stop: int, verts: np.ndarray, faces: np.ndarray, centers: np.ndarray) -> None:
    for row in range(start, stop):
        cloud, face = verts[row // len(faces)], faces[row % len(faces)]
        for axis in range(3):
            centers[row, axis] = (
                cloud[face[0], axis] / 4 + cloud[face[1], axis] / 4 + cloud[face[2], axis] / 4
            )


@kernel
def _arrange(
    start: int, stop: int, verts: np.ndarray, faces: np.ndarray, forest: Forest, triangles: np.ndarray
) -> None:
    """Copy each triangle's corners to its position in the tree."""
    for item in range(start, stop):
        offset = forest.offsets[item]
        for position in range(offset, offset + forest.nodes[root(forest.offsets, item), STOP]):
            cloud, face = verts[offset // len(faces)], faces[offset % len(faces) + forest.ids[position]]
            for corner in range(3):
                for axis in range(3):
                    triangles[position, corner, axis] = cloud[face[corner], axis]


@kernel
def _walk(
    start: int,
    stop: int,
    query: np.ndarray,
    order: Forest,
    forest: Forest,
    triangles: np.ndarray,
    tolerance: float,
    stack_dists: np.ndarray,
    stack_nodes: np.ndarray,
    faces: np.ndarray,
    regions: np.ndarray,
) -> None:
    """Depth first, nearer child first, in float64, with the queries in the order of their own tree."""
    queries = order.offsets[1]
    for place in range(start, stop):
        item = place // queries
        base, offset = root(forest.offsets, item), forest.offsets[item]
        nodes, boxes, row = forest.nodes[base:], forest.boxes[base:], item * queries + order.ids[place]
        point, best, face, region = query[row], np.inf, NOBODY, 0
        stack_dists[0], stack_nodes[0], height = 0, 0, int(point[0] < np.inf)
        while height:
            height -= 1
            gap, node = stack_dists[height], stack_nodes[height]
            while beats(gap, nodes[node, FIRST], best, face):
                near = nodes[node, LEFT]
                if near == 0:
                    for position in range(offset + nodes[node, START], offset + nodes[node, STOP]):
                        distance, part = _to_triangle(load(point), triangles[position], tolerance, best)
                        if not beats(distance, forest.ids[position], best, face):
                            continue
                        distance = max(distance, _to_box(load(point), triangles[position]) * _SLACK)
                        if beats(distance, forest.ids[position], best, face):
                            best, face, region = distance, signed(forest.ids[position]), part
                    break
                far = np.uint32(near + 1)
                gap = box_distance(boxes[near], point, 3) * _SLACK
                far_gap = box_distance(boxes[far], point, 3) * _SLACK
                if far_gap < gap:
                    near, far, gap, far_gap = far, near, far_gap, gap
                stack_dists[height], stack_nodes[height] = far_gap, far
                height += 1
                node = near
        faces[row], regions[row] = -1 if face == NOBODY else face, region


@inline
def _to_box(p: Vector, triangle: np.ndarray) -> float:
    a, b, c = load(triangle[0]), load(triangle[1]), load(triangle[2])
    gaps = _gap(p[0], a[0], b[0], c[0]), _gap(p[1], a[1], b[1], c[1]), _gap(p[2], a[2], b[2], c[2])
    return dot(gaps, gaps)


@inline
def _gap(x: float, a: float, b: float, c: float) -> float:
    return max(min(a, b, c) - x, x - max(a, b, c), 0.0)


@inline
def _to_triangle(p: Vector, triangle: np.ndarray, tolerance: float, bound: float) -> tuple[float, int]:
    """The squared distance and the region; just inf if the triangle's plane is well beyond `bound`."""
    a, b, c = load(triangle[0]), load(triangle[1]), load(triangle[2])
    ab, ac, ap = minus(b, a), minus(c, a), minus(p, a)
    normal = cross(ab, ac)
    squared, base = dot(normal, normal), 0
    if not has_area(squared, ab, ac, _THIN):
        # A needle's two long sides cancel in their cross product, so start from the widest corner.
        across = dot(minus(c, b), minus(c, b))
        if max(dot(ab, ab), dot(ac, ac)) > across:
            base = 1 if dot(ac, ac) >= dot(ab, ab) else 2
            first, second, third = (b, c, a) if base == 1 else (c, a, b)
            ab, ac, ap = minus(second, first), minus(third, first), minus(p, first)
            normal = cross(ab, ac)
            squared = dot(normal, normal)
    if squared > tolerance * tolerance * dot(ab, ab) * dot(ac, ac):
        height = dot(ap, normal)
        plane = height * height / squared
        if plane > 1.01 * bound + 1e-20 * dot(ap, ap):
            return np.inf, 0
        at_b, at_c = dot(cross(ap, ac), normal), dot(cross(ab, ap), normal)
        if at_b > 0 and at_c > 0 and at_b + at_c < squared:
            return plane, 6 + base
    best, region = np.inf, 0
    for side, start, end in ((0, a, b), (1, b, c), (2, c, a)):
        distance, part = _to_side(p, start, end, side)
        if distance < best or side == 0:
            best, region = distance, part
    return best, region


@inline
def _to_side(p: Vector, a: Vector, b: Vector, side: int) -> tuple[float, int]:
    at_a, at_b = side, (side + 1) % 3
    if a > b:  # Both faces at an edge then round alike, and their tie goes to the lower index.
        a, b, at_a, at_b = b, a, at_b, at_a
    ab, ap = minus(b, a), minus(p, a)
    along, length = dot(ap, ab), dot(ab, ab)
    if along <= 0:
        return dot(ap, ap), at_a
    if along >= length:
        return dot(minus(p, b), minus(p, b)), at_b
    across = cross(ap, ab)
    return dot(across, across) / length, 3 + side
