"""The cheapest triangulation of closed polygons in space, by dynamic programming over their chords.

The method is that of Barequet and Sharir (1995), with the angles between faces in the cost as in Liepa's
"Filling Holes in Meshes" (2003). Lengths are in units of the polygon's mean edge.
"""

from typing import NamedTuple

import numpy as np

from workbench.checks import MAX_FLATNESS_TOLERANCE
from workbench.cpu.jit import inline, kernel
from workbench.cpu.threads import parallel_for
from workbench.cpu.vectors import as_vector, cross, dot, subtract

# A triangle costs its area, and these. Each of the large ones outweighs any sum of those before it.
_THINNESS_COST, _MAX_THINNESS = 0.1, 1e5  # Squared sides over area, of which Delaunay's has the least sum.
_BEND_COST = 2.0  # Times an edge's length and 1 - cos of the angle between its faces' normals.
_BORDER_FOLD_COST, _BORDER_FOLD_COSINE = 1e5, -0.99
_AVOIDED_COST = 1e8
_FOLD_COST, _FOLD_COSINE = 1e10, -0.9

_FLATNESS_MARGIN = 1.25  # `checks.is_flat` rounds differently.
_KEY_MULTIPLIER = 0x2545F4914F6CDD1D


class Outline(NamedTuple):
    """The M positions of some loops, and what no patch may or should contain.

    Attributes:
        points: (M, 3) in float64.
        vertices: (M,).
        border_normals: (M, 3) the unit normal of the face along each position's edge.
        edge_keys: The sorted `edge_key` of the edges that exist already.
        avoided: The sorted `triangle_key` of the triangles to use only as a last resort.
        flatness: The `checks.flatness_tolerance` of the mesh's dtype.
    """

    points: np.ndarray
    vertices: np.ndarray
    border_normals: np.ndarray
    edge_keys: np.ndarray
    avoided: np.ndarray
    flatness: float


class Polygons(NamedTuple):
    """Whole loops, or pieces of them.

    Attributes:
        offsets: (S + 1,) where each starts in the next two.
        positions: Each one's positions in the `Outline`, ascending.
        is_border: Whether the edge from there to the polygon's next position is the loop's own.
        ups: (S, 3) a direction that all of a polygon's triangles should face, or zeros for none.
    """

    offsets: np.ndarray
    positions: np.ndarray
    is_border: np.ndarray
    ups: np.ndarray


def edge_key(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.minimum(a, b) << 32 | np.maximum(a, b)


def triangle_key(triangles: np.ndarray) -> np.ndarray:
    """(n,) a hash of triangles (n, 3) of ascending positions."""
    return (triangles[:, 0] * _KEY_MULTIPLIER + triangles[:, 1]) * _KEY_MULTIPLIER + triangles[:, 2]


def triangulate(outline: Outline, polygons: Polygons) -> np.ndarray:
    """The n - 2 triangles of each polygon in turn, as rows of ascending positions.

    None is degenerate or has a chord that is an edge already. Where that cannot be, the rows are -1.
    """
    sizes = np.diff(polygons.offsets)
    triangles, longest = np.full(((sizes - 2).sum(), 3), -1), int(sizes.max())

    def work(start: int, stop: int) -> None:
        tables = np.empty((longest, longest, 4)), np.empty((longest, longest), np.int64)
        _triangulate(start, stop, outline, polygons, np.empty((longest, 3)), *tables, triangles)

    parallel_for(work, len(sizes), int(50_000 // np.mean(sizes.astype(np.float64) ** 3 + 100)))
    return triangles


@inline
def _contains(keys: np.ndarray, key: int) -> bool:
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] == key:
            return True
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return False


@inline
def _bend_cost(cosine: float, squared_length: float, is_border: bool) -> float:
    cost = _BEND_COST * np.sqrt(squared_length) * (1 - cosine)
    if is_border:
        return cost + _BORDER_FOLD_COST * (cosine < _BORDER_FOLD_COSINE)
    return cost + _FOLD_COST * (cosine < _FOLD_COSINE)


@kernel
def _triangulate(
    start: int,
    stop: int,
    outline: Outline,
    polygons: Polygons,
    local: np.ndarray,
    best: np.ndarray,
    apexes: np.ndarray,
    triangles: np.ndarray,
) -> None:
    """For i < j, `best[i, j]` holds the normal of the face behind the chord i-j, and then the least cost of
    the polygon i..j. `apexes[i, j]` is that face's third corner. `local` holds the rescaled points.
    """
    points, vertices, border_normals, edge_keys, avoided, flatness = outline
    for polygon in range(start, stop):
        first = polygons.offsets[polygon]
        n, positions, up = (
            polygons.offsets[polygon + 1] - first,
            polygons.positions[first:],
            polygons.ups[polygon],
        )
        perimeter = reach = 0.0
        for i in range(n):
            side = subtract(as_vector(points[positions[i]]), as_vector(points[positions[(i + 1) % n]]))
            perimeter += np.sqrt(dot(side, side))
        for i in range(n):
            for axis in range(3):
                local[i, axis] = (points[positions[i], axis] - points[positions[0], axis]) * n / perimeter
                reach = max(reach, abs(points[positions[i], axis]) * n / perimeter)
                # The polygon's last edge is kept below the diagonal.
                best[i, (i + 1) % n, axis] = (
                    border_normals[positions[i], axis] * polygons.is_border[first + i]
                )
            best[i, (i + 1) % n, 3] = 0

        for span in range(2, n):
            for i in range(n - span):
                j = i + span
                best[i, j, 3] = np.inf
                u, v = vertices[positions[i]], vertices[positions[j]]
                if span < n - 1 and _contains(edge_keys, min(u, v) << 32 | max(u, v)):
                    continue
                a, c = as_vector(local[i]), as_vector(local[j])
                ac = subtract(c, a)
                for k in range(i + 1, j):
                    cost = best[i, k, 3] + best[k, j, 3]
                    if not cost < best[i, j, 3]:
                        continue
                    ab, bc = subtract(as_vector(local[k]), a), subtract(c, as_vector(local[k]))
                    x, y, z = cross(ab, ac)
                    double_area, size = np.sqrt(x * x + y * y + z * z), 0.0
                    for axis in range(3):
                        size = max(size, abs(ab[axis]), abs(bc[axis]), abs(ac[axis]))
                    least_height = min(flatness * max(size, reach), MAX_FLATNESS_TOLERANCE * size)
                    if not double_area > _FLATNESS_MARGIN * least_height * size:
                        continue
                    normal = x / double_area, y / double_area, z / double_area
                    thinness = 2 * (dot(ab, ab) + dot(bc, bc) + dot(ac, ac)) / double_area
                    cost += double_area / 2 + _THINNESS_COST * min(thinness, _MAX_THINNESS)
                    cost += _bend_cost(dot(normal, as_vector(best[i, k])), dot(ab, ab), k == i + 1)
                    cost += _bend_cost(dot(normal, as_vector(best[k, j])), dot(bc, bc), j == k + 1)
                    if span == n - 1:
                        cost += _bend_cost(dot(normal, as_vector(best[j, i])), dot(ac, ac), True)
                    cost += _FOLD_COST * (dot(normal, as_vector(up)) < 0)
                    if cost < best[i, j, 3]:
                        key = (positions[i] * _KEY_MULTIPLIER + positions[k]) * _KEY_MULTIPLIER + positions[j]
                        cost += _AVOIDED_COST * _contains(avoided, key)
                    if cost < best[i, j, 3]:
                        best[i, j, 0], best[i, j, 1], best[i, j, 2] = normal
                        best[i, j, 3], apexes[i, j] = cost, k

        if best[0, n - 1, 3] < np.inf:  # The rows that are not yet finished serve as a queue of chords.
            rows, count = triangles[first - 2 * polygon :], 1
            rows[0, 0], rows[0, 2] = 0, n - 1
            for row in range(n - 2):
                i, j = rows[row, 0], rows[row, 2]
                k = apexes[i, j]
                if k > i + 1:
                    rows[count, 0], rows[count, 2], count = i, k, count + 1
                if j > k + 1:
                    rows[count, 0], rows[count, 2], count = k, j, count + 1
                rows[row, 0], rows[row, 1], rows[row, 2] = positions[i], positions[k], positions[j]
