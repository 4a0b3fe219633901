"""Triangles for one concave polygon.

earcut finds the cuts, or a sweep if there are many corners. Either may drop corners that lie on a straight
line, or make flat triangles of them, which would leave a crack or a degenerate face. The rest of this file
puts that right.
"""

import heapq
from collections import defaultdict

import mapbox_earcut
import numpy as np

from workbench.errors import FileFormatError
from workbench.io.sweep import swept_triangles

# A corner whose sine is below this is straight. Cutting it off would make a degenerate face.
COLLINEAR_SINE = 1e-6
# earcut copes with outlines that cross themselves, but its time is cubic: a minute for a spiral of 20,000.
_MOST_FOR_EARCUT = 4000
MAX_CORNERS = 1_000_000

Triangle = tuple[int, int, int]


def triangulate_concave(outline: np.ndarray) -> np.ndarray:
    """Triangles (n - 2, 3) that cover a counterclockwise outline (n,) in the complex plane."""
    size = len(outline)
    if size > MAX_CORNERS:
        raise FileFormatError(
            f"a concave polygon has {size:,} corners, and the limit is {MAX_CORNERS:,}; "
            "export the mesh as triangles"
        )
    if size <= _MOST_FOR_EARCUT:
        points = np.column_stack([outline.real, outline.imag])
        ears = mapbox_earcut.triangulate_float64(points, np.array([size], np.uint32)).reshape(-1, 3)
    else:
        ears = swept_triangles(outline)
    triangles = _completed(np.sort(ears).tolist(), size)
    if size > _MOST_FOR_EARCUT and _overlap(outline[np.array(triangles)]):
        raise FileFormatError(
            f"a polygon of {size:,} corners crosses itself, and the limit for those is {_MOST_FOR_EARCUT:,}; "
            "export the mesh as triangles"
        )
    return np.array(_without_flat(triangles, outline.tolist()))


def _overlap(corners: np.ndarray) -> bool:
    """Whether a visible share of some triangles (T, 3) is turned over."""
    areas = ((corners[:, 1] - corners[:, 0]).conj() * (corners[:, 2] - corners[:, 0])).imag
    return bool(-areas[areas < 0].sum() > COLLINEAR_SINE * areas.sum())


def _completed(ears: list[list[int]], size: int) -> list[Triangle]:
    """All n - 2 triangles of a polygon, given some with ascending corners. Fans fill the gaps."""
    lower_neighbors = defaultdict(list, {size - 1: [0]})
    for low, middle, high in ears:
        lower_neighbors[middle].append(low)
        lower_neighbors[high].append(low)
    triangles: list[Triangle] = []
    chain: list[int] = []  # The corners so far that no diagonal has cut off
    for corner in range(size):
        reach = min(lower_neighbors[corner], default=corner)
        while len(chain) > 1 and chain[-2] >= reach:
            tip = chain.pop()
            triangles.append((chain[-1], tip, corner))
        chain.append(corner)
    return triangles


def _without_flat(triangles: list[Triangle], points: list[complex]) -> list[Triangle]:
    """Flip the long side of each flat triangle, the longest first, so that it shares its neighbor's area."""
    owners: dict[tuple[int, int], int] = {}
    flat: list[tuple[float, int, Triangle]] = []

    def place(index: int, triangle: Triangle) -> None:
        triangles[index] = triangle
        for a, b, _ in _rotations(triangle):
            owners[a, b] = index
        if straight := _straight_middle(triangle, points):
            heapq.heappush(flat, (-abs(points[straight[2]] - points[straight[0]]), index, straight))

    for index, triangle in enumerate(triangles):
        place(index, triangle)
    while flat:
        _, index, (a, b, c) = heapq.heappop(flat)
        if (a, b, c) not in _rotations(triangles[index]) or (a, c) not in owners:
            continue
        other = owners[a, c]
        d = sum(triangles[other]) - a - c
        if _is_better_flipped(a, b, c, d, points):
            del owners[a, c], owners[c, a]
            place(index, (a, b, d))
            place(other, (b, c, d))
    return triangles


def _is_better_flipped(a: int, b: int, c: int, d: int, points: list[complex]) -> bool:
    """Whether the diagonal b-d leaves fewer flat triangles than a-c, or as many and is shorter."""
    flipped = [triangle for triangle in [(a, b, d), (b, c, d)] if not _straight_middle(triangle, points)]
    if any(_turn(triangle, points).imag <= 0 for triangle in flipped):
        return False
    solid_before = int(not _straight_middle((a, c, d), points))
    return (len(flipped), abs(points[c] - points[a])) > (solid_before, abs(points[d] - points[b]))


def _straight_middle(triangle: Triangle, points: list[complex]) -> Triangle | None:
    """A flat triangle with its straight corner in the middle, or None if it has no such corner."""
    for rotation in _rotations(triangle):
        turn = _turn(rotation, points)
        if abs(turn.imag) < COLLINEAR_SINE * turn.real:
            return rotation
    return None


def _turn(triangle: Triangle, points: list[complex]) -> complex:
    """A number whose angle is the turn at the middle corner."""
    a, b, c = triangle
    return (points[b] - points[a]).conjugate() * (points[c] - points[b])


def _rotations(triangle: Triangle) -> list[Triangle]:
    a, b, c = triangle
    return [(a, b, c), (b, c, a), (c, a, b)]
