"""Triangles for one concave polygon, whose outline (n,) is counterclockwise in the complex plane.

mapbox-earcut triangulates up to 4,000 corners. Its worst case is cubic: a spiral takes it 1 s at that size,
and 2 minutes at 20,000 corners. So larger polygons go to a sweep line, which takes 0.3 s for the same one.
Either may skip collinear corners or make flat triangles of them, so cracks and flat triangles are then fixed.
"""

import heapq
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from workbench.errors import FileFormatError
from workbench.forking import delay_forks

COLLINEAR_SINE = 1e-6  # A corner whose angle has a smaller sine would make a degenerate triangle.
_MAX_EARCUT_CORNERS = 4000
_MAX_CORNERS = 1_000_000
_INSET = 1e-11  # Shrinking an outline by this much separates the edges that coincide at a bridge to a hole.
_ROTATION = np.exp(0.1j)  # Axis-aligned edges are no longer parallel to the sweep line after this.
_ADVICE = "export the mesh as triangles"

Triangle = tuple[int, int, int]


def triangulate_concave(outline: np.ndarray) -> np.ndarray:
    """Triangles (n - 2, 3) that cover an outline (n,) of about unit size."""
    size = len(outline)
    if size > _MAX_CORNERS:
        cause = f"a concave polygon has {size:,} corners, and the limit is {_MAX_CORNERS:,}"
        raise FileFormatError(f"{cause}; {_ADVICE}")
    if size <= _MAX_EARCUT_CORNERS:
        with delay_forks():
            import mapbox_earcut

        points = np.column_stack([outline.real, outline.imag])
        ears = mapbox_earcut.triangulate_float64(points, np.array([size], np.uint32)).reshape(-1, 3)
    else:
        ears = _triangulate_by_sweep(outline)
    triangles = _fill_gaps(np.sort(ears).tolist(), size)
    if size > _MAX_EARCUT_CORNERS and _has_inverted_area(outline[np.array(triangles)]):
        cause = f"a polygon of {size:,} corners crosses itself"
        raise FileFormatError(f"{cause}, and the limit for those is {_MAX_EARCUT_CORNERS:,}; {_ADVICE}")
    return np.array(_flip_flat_triangles(triangles, outline.tolist()))


def _has_inverted_area(corners: np.ndarray) -> bool:
    """Whether a visible share of some triangles (T, 3) is clockwise."""
    areas = ((corners[:, 1] - corners[:, 0]).conj() * (corners[:, 2] - corners[:, 0])).imag
    return bool(-areas[areas < 0].sum() > COLLINEAR_SINE * areas.sum())


def _fill_gaps(ears: list[list[int]], size: int) -> list[Triangle]:
    """All n - 2 triangles of a polygon, given some with ascending corners. Fans fill the gaps."""
    lower_neighbors = defaultdict(list, {size - 1: [0]})
    for low, middle, high in ears:
        lower_neighbors[middle].append(low)
        lower_neighbors[high].append(low)
    triangles: list[Triangle] = []
    stack: list[int] = []  # The corners so far that no diagonal has cut off
    for corner in range(size):
        lowest = min(lower_neighbors[corner], default=corner)
        while len(stack) > 1 and stack[-2] >= lowest:
            tip = stack.pop()
            triangles.append((stack[-1], tip, corner))
        stack.append(corner)
    return triangles


def _flip_flat_triangles(triangles: list[Triangle], points: list[complex]) -> list[Triangle]:
    """Flip the long edge of each flat triangle, the longest first, so that it shares its neighbor's area."""
    triangle_of_edge: dict[tuple[int, int], int] = {}
    queue: list[tuple[float, int, Triangle]] = []

    def set_triangle(index: int, triangle: Triangle) -> None:
        triangles[index] = triangle
        for a, b, _ in _rotations(triangle):
            triangle_of_edge[a, b] = index
        if flat := _flat_rotation(triangle, points):
            heapq.heappush(queue, (-abs(points[flat[2]] - points[flat[0]]), index, flat))

    for index, triangle in enumerate(triangles):
        set_triangle(index, triangle)
    while queue:
        _, index, (a, b, c) = heapq.heappop(queue)
        if (a, b, c) not in _rotations(triangles[index]) or (a, c) not in triangle_of_edge:
            continue
        neighbor = triangle_of_edge[a, c]
        d = sum(triangles[neighbor]) - a - c
        if _is_better_flipped(a, b, c, d, points):
            del triangle_of_edge[a, c], triangle_of_edge[c, a]
            set_triangle(index, (a, b, d))
            set_triangle(neighbor, (b, c, d))
    return triangles


def _is_better_flipped(a: int, b: int, c: int, d: int, points: list[complex]) -> bool:
    """Whether the diagonal b-d leaves fewer flat triangles than a-c, or as many and is shorter."""
    nonflat = [triangle for triangle in [(a, b, d), (b, c, d)] if not _flat_rotation(triangle, points)]
    if any(_turn(triangle, points).imag <= 0 for triangle in nonflat):
        return False
    num_nonflat_before = 0 if _flat_rotation((a, c, d), points) else 1
    return (len(nonflat), abs(points[c] - points[a])) > (num_nonflat_before, abs(points[d] - points[b]))


def _flat_rotation(triangle: Triangle, points: list[complex]) -> Triangle | None:
    """The triangle with its angle of 180 degrees in the middle, or None if it has no such angle."""
    for a, b, c in _rotations(triangle):
        turn = _turn((a, b, c), points)
        if abs(turn.imag) < COLLINEAR_SINE * turn.real:
            return a, b, c
    return None


def _turn(triangle: Triangle, points: list[complex]) -> complex:
    """A complex number whose argument is the change of direction at the middle corner."""
    a, b, c = triangle
    return (points[b] - points[a]).conjugate() * (points[c] - points[b])


def _rotations(triangle: Triangle) -> list[Triangle]:
    a, b, c = triangle
    return [(a, b, c), (b, c, a), (c, a, b)]


@dataclass(slots=True)
class _Interval:
    """A stretch of the sweep line that is inside the polygon."""

    lower_edge: int  # The edge below it, by the corner at its left end
    last_node: int  # The node that it met last


class _LinkedPolygon:
    """What is left of the polygon, as rings of linked nodes. A corner has several where diagonals meet."""

    def __init__(self, points: np.ndarray) -> None:
        size = len(points)
        self.x, self.y = points.real.tolist(), points.imag.tolist()
        self.order = np.argsort(points)  # The corners as the sweep line reaches them
        self.rank = np.argsort(self.order).tolist()  # Each corner's place in that order
        self.corner = list(range(size))  # Each node's corner
        self.previous, self.next = [size - 1, *range(size - 1)], [*range(1, size), 0]
        self.triangles: list[Triangle] = []

    def area(self, a: int, b: int, c: int) -> float:
        """Twice the signed area between three corners."""
        x, y = self.x, self.y
        return (x[b] - x[a]) * (y[c] - y[a]) - (y[b] - y[a]) * (x[c] - x[a])

    def clip_ears(self, node: int) -> None:
        """Cut off the convex corners on both sides of the node that the sweep has just reached."""
        rank = self.rank[self.corner[node]]
        for links in (self.previous, self.next):
            while True:
                start, end = self.previous[links[node]], self.next[links[node]]
                a, b, c = self.corner[start], self.corner[links[node]], self.corner[end]
                if max(self.rank[a], self.rank[b], self.rank[c]) > rank or self.area(a, b, c) <= 0:
                    break
                self.triangles.append((a, b, c))
                self.next[start], self.previous[end] = end, start

    def add_diagonal(self, node: int, earlier: int) -> int:
        """Split a ring along a diagonal. `node` stays above it, and its copy below is returned."""
        copy, earlier_copy = len(self.corner), len(self.corner) + 1
        before, after = self.previous[node], self.next[earlier]
        self.corner += [self.corner[node], self.corner[earlier]]
        self.previous += [before, copy]
        self.next += [earlier_copy, after]
        self.next[before], self.previous[after] = copy, earlier_copy
        self.next[earlier], self.previous[node] = node, earlier
        return copy


def _triangulate_by_sweep(outline: np.ndarray) -> np.ndarray:
    """Triangles (T, 3) in O(n log n) steps, without repeated corners. Wrong if the outline crosses itself.

    A line sweeps along x, and each convex corner is cut off once the line has reached both its neighbors.
    A corner that splits an interval is first joined by a diagonal to the last one that the interval met.
    """
    distinct = np.flatnonzero(outline != np.roll(outline, 1))
    points, size = outline[distinct], len(distinct)
    edges = np.roll(points, -1) - points
    directions = edges / abs(edges)
    polygon = _LinkedPolygon((points + 1j * _INSET * (directions + np.roll(directions, 1))) * _ROTATION)
    intervals: list[_Interval] = []  # From the bottom up
    for corner in polygon.order.tolist():

        def is_above(interval: _Interval, corner: int = corner) -> bool:
            return polygon.area(interval.lower_edge, (interval.lower_edge + 1) % size, corner) < 0

        before, after = (corner - 1) % size, (corner + 1) % size
        ends_lower_edge = polygon.rank[before] < polygon.rank[corner]
        starts_lower_edge = polygon.rank[after] > polygon.rank[corner]
        index = bisect_right(intervals, False, key=is_above)
        if starts_lower_edge and not ends_lower_edge:
            if index and polygon.area(before, corner, after) < 0:  # It splits an interval.
                copy = polygon.add_diagonal(corner, intervals[index - 1].last_node)
                polygon.clip_ears(copy)
                intervals[index - 1].last_node = copy
            intervals.insert(index, _Interval(corner, corner))
        elif not index:
            break
        elif starts_lower_edge:
            intervals[index - 1] = _Interval(corner, corner)
        elif not ends_lower_edge:
            intervals[index - 1].last_node = corner
        else:
            del intervals[index - 1]
            if index > 1 and polygon.area(before, corner, after) < 0:  # It merges two intervals.
                intervals[index - 2].last_node = corner
        polygon.clip_ears(corner)
    return distinct[np.array(polygon.triangles, np.int64).reshape(-1, 3)]
