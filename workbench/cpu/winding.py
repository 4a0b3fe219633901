"""Whether points are inside a mesh, by winding numbers summed over a tree of the triangles.

A distant node stands in for its triangles with the first two terms of their multipole series (Barill et al.,
"Fast winding numbers for soups and clouds", 2018). The rest of each series has a bound, and a query is
summed again, with fewer nodes counted as distant, until the bounds leave no doubt about the answer.
"""

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.closest import order_queries, triangle_forest
from workbench.cpu.jit import inline, kernel, unsigned
from workbench.cpu.threads import parallel_for
from workbench.cpu.tree import LEFT, START, STOP, Forest, root_node
from workbench.cpu.vectors import Vector, as_vector, cross, dot, subtract

_LEAF_SIZE = 8
_FIRST_RATIO = 4.0  # A node is distant beyond twice its radius. This is the square of that.
_HALF = 2 * np.pi  # The solid angle of a winding number of 1/2.
_TOLERANCE = 0.01 * 4 * np.pi  # Or a query in the plane of a hole's rim would visit every triangle.

# The columns of a node's moments. About its CENTER of area, the solid angle that it fills from an offset x is
# (DIPOLE . x + QUADRUPOLE(x) / |x|^2) / |x|^3. That form has the factors of xx, yy, zz, xy, yz and zx.
# SPREAD is the integral of the squared distance from the center.
_CENTER, _SQUARED_RADIUS, _DIPOLE, _QUADRUPOLE, _SPREAD, _AREA, _COLUMNS = 0, 3, 4, 7, 13, 14, 15


def is_inside(query: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor) -> Tensor:
    """See `portable.winding.is_inside`."""
    forest, triangles = triangle_forest(verts, faces, valid, offsets, _LEAF_SIZE)
    items, depth = len(forest.sizes), int(forest.depths.max())
    moments = np.zeros((len(forest.nodes), _COLUMNS))
    parallel_for(
        lambda a, b: _find_moments(a, b, forest, triangles, moments), items, 4096 * items // len(triangles)
    )
    rows, order = order_queries(query)
    inside = np.zeros(len(rows), np.bool_)

    def work(start: int, stop: int) -> None:
        _classify(
            start, stop, rows, order, forest, triangles, moments, np.empty(depth + 1, np.uint64), inside
        )

    parallel_for(work, len(rows), 64)
    return torch.from_numpy(inside).view(query.shape[:-1])


@kernel
def _find_moments(start: int, stop: int, forest: Forest, triangles: np.ndarray, moments: np.ndarray) -> None:
    """Fill in the `moments`, which are zeros, of the items `start:stop`, from the leaves up."""
    for item in range(start, stop):
        offset, root = forest.offsets[item], root_node(forest.offsets, item)
        for node in range(root + forest.sizes[item] - 1, root - 1, -1):
            left = root + forest.nodes[node, LEFT]
            if left > root:
                _merge_children(moments[node], moments[left : left + 2], forest.boxes[node])
            elif forest.nodes[node, STOP]:
                first, last = offset + forest.nodes[node, START], offset + forest.nodes[node, STOP]
                _sum_triangles(moments[node], triangles[first:last])


@inline
def _sum_triangles(row: np.ndarray, triangles: np.ndarray) -> None:
    center = as_vector(triangles[0, 0])
    for i in range(len(triangles)):
        centroid, dipole = _centroid_and_dipole(triangles[i])
        center = _add_area(row, center, centroid, np.sqrt(dot(dipole, dipole)))
    for i in range(len(triangles)):
        centroid, dipole = _centroid_and_dipole(triangles[i])
        area = np.sqrt(dot(dipole, dipole))
        _add_part(row, subtract(centroid, center), dipole, area)
        for corner in range(3):
            position = as_vector(triangles[i, corner])
            from_center, from_centroid = subtract(position, center), subtract(position, centroid)
            row[_SQUARED_RADIUS] = max(row[_SQUARED_RADIUS], dot(from_center, from_center))
            row[_SPREAD] += area * dot(from_centroid, from_centroid) / 12


@inline
def _centroid_and_dipole(triangle: np.ndarray) -> tuple[Vector, Vector]:
    a, b, c = as_vector(triangle[0]), as_vector(triangle[1]), as_vector(triangle[2])
    x, y, z = cross(subtract(b, a), subtract(c, a))
    centroid = (a[0] + b[0] + c[0]) / 3, (a[1] + b[1] + c[1]) / 3, (a[2] + b[2] + c[2]) / 3
    return centroid, (x / 2, y / 2, z / 2)


@inline
def _merge_children(row: np.ndarray, children: np.ndarray, box: np.ndarray) -> None:
    center, radius, to_corner = as_vector(children[0]), 0.0, 0.0
    for i in range(2):
        center = _add_area(row, center, as_vector(children[i]), children[i, _AREA])
    for i in range(2):
        child = children[i]
        offset = subtract(as_vector(child), center)
        _add_part(row, offset, as_vector(child[_DIPOLE:]), child[_AREA])
        for column in range(_QUADRUPOLE, _SPREAD + 1):
            row[column] += child[column]
        radius = max(radius, np.sqrt(dot(offset, offset)) + np.sqrt(child[_SQUARED_RADIUS]))
    for axis in range(3):
        gap = max(center[axis] - box[axis], box[3 + axis] - center[axis])
        to_corner += gap * gap
    row[_SQUARED_RADIUS] = min(radius * radius, to_corner)


@inline
def _add_area(row: np.ndarray, center: Vector, position: Vector, area: float) -> Vector:
    """Add an area at `position` to a node whose center was `center`. Store and return its new center."""
    row[_AREA] += area
    share = area / row[_AREA] if area > 0 else 0.0
    for axis in range(3):
        row[_CENTER + axis] = position[axis] * share + center[axis] * (1 - share)
    return as_vector(row)


@inline
def _add_part(row: np.ndarray, offset: Vector, dipole: Vector, area: float) -> None:
    """Add the moments that a part has by lying at this offset from the node's center."""
    for axis in range(3):
        other = (axis + 1) % 3
        row[_DIPOLE + axis] += dipole[axis]
        row[_QUADRUPOLE + axis] += dot(offset, dipole) - 3 * offset[axis] * dipole[axis]
        row[_QUADRUPOLE + 3 + axis] -= 3 * (offset[axis] * dipole[other] + offset[other] * dipole[axis])
    row[_SPREAD] += area * dot(offset, offset)


@kernel
def _classify(
    start: int,
    stop: int,
    query: np.ndarray,
    order: Forest,
    forest: Forest,
    triangles: np.ndarray,
    moments: np.ndarray,
    stack: np.ndarray,
    inside: np.ndarray,
) -> None:
    """Decide for the queries at the positions `start:stop` of `order`."""
    queries = order.offsets[1]
    for position in range(start, stop):
        item = position // queries
        root, row = root_node(forest.offsets, item), item * queries + order.ids[position]
        point, ratio = as_vector(query[row]), _FIRST_RATIO
        while point[0] < np.inf:
            angle, error = _sum_tree(
                point, ratio, forest.nodes[root:], moments[root:], triangles[forest.offsets[item] :], stack
            )
            inside[row] = abs(angle) > _HALF
            if not error > max(abs(abs(angle) - _HALF), _TOLERANCE):
                break
            ratio *= 2


@inline
def _sum_tree(
    point: Vector,
    ratio: float,
    nodes: np.ndarray,
    moments: np.ndarray,
    triangles: np.ndarray,
    stack: np.ndarray,
) -> tuple[float, float]:
    """The solid angle that one tree fills, and a bound on its error."""
    angle, error, height = 0.0, 0.0, 1
    stack[0] = 0
    while height:
        height -= 1
        node = stack[unsigned(height)]
        row = moments[node]
        x, y, z = offset = subtract(as_vector(row), point)
        squared = dot(offset, offset)
        if squared > ratio * row[_SQUARED_RADIUS]:
            inverse, form = 1 / squared, row[_QUADRUPOLE:]
            second = x * (form[0] * x + form[3] * y) + y * (form[1] * y + form[4] * z)
            second += z * (form[2] * z + form[5] * x)
            angle += (dot(as_vector(row[_DIPOLE:]), offset) + second * inverse) * inverse * np.sqrt(inverse)
            # With t = radius / distance <= 1/2, the further terms sum to at most (3 + 4 t + 5 t^2 + ...)
            # times spread / distance^4.
            error += (4 + 16 * row[_SQUARED_RADIUS] * inverse) * row[_SPREAD] * inverse * inverse
        elif nodes[node, LEFT]:
            stack[unsigned(height)], stack[unsigned(height + 1)] = nodes[node, LEFT], nodes[node, LEFT] + 1
            height += 2
        else:
            for position in range(nodes[node, START], nodes[node, STOP]):
                angle += _solid_angle(point, triangles[position])
    return angle, error


@inline
def _solid_angle(point: Vector, triangle: np.ndarray) -> float:
    """As in `portable.winding`."""
    first, second, third = as_vector(triangle[0]), as_vector(triangle[1]), as_vector(triangle[2])
    a, b, c = subtract(first, point), subtract(second, point), subtract(third, point)
    to_a, to_b, to_c = np.sqrt(dot(a, a)), np.sqrt(dot(b, b)), np.sqrt(dot(c, c))
    volume = dot(a, cross(subtract(second, first), subtract(third, first)))
    return 2 * np.arctan2(volume, to_a * to_b * to_c + dot(a, b) * to_c + dot(b, c) * to_a + dot(c, a) * to_b)
