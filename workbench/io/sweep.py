"""Triangles for a large polygon in O(n log n) steps, by one sweep along x.

The sweep line crosses the polygon in intervals, each above a floor: a side that runs to the right. Behind
the line, every convex corner is cut off as soon as both its neighbors have been reached. A corner that
splits an interval is first joined to the last corner that the interval met.
"""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

# Of the polygon's size. It parts the sides that coincide where an outline bridges to a hole.
_INSET = 1e-11
# No usual side is upright after this turn.
_TURN = np.exp(0.1j)


@dataclass(slots=True)
class _Interval:
    floor: int  # The corner at the left end of the side below it
    latest: int  # The node that it met last


class _Rings:
    """What is left of the polygon, as linked nodes. A corner has several once diagonals meet there."""

    def __init__(self, points: np.ndarray) -> None:
        size = len(points)
        self.x, self.y = points.real.tolist(), points.imag.tolist()
        self.order = np.argsort(points)
        self.rank = np.argsort(self.order).tolist()
        self.corner = list(range(size))
        self.before = [size - 1, *range(size - 1)]
        self.after = [*range(1, size), 0]
        self.triangles: list[tuple[int, int, int]] = []

    def area(self, a: int, b: int, c: int) -> float:
        """Twice the signed area between three corners."""
        x, y = self.x, self.y
        return (x[b] - x[a]) * (y[c] - y[a]) - (y[b] - y[a]) * (x[c] - x[a])

    def cut_behind(self, node: int) -> None:
        """Cut off the convex corners on both sides of the node that the sweep has just reached."""
        now = self.rank[self.corner[node]]
        for links in (self.before, self.after):
            while True:
                tip = links[node]
                start, end = self.before[tip], self.after[tip]
                a, b, c = self.corner[start], self.corner[tip], self.corner[end]
                if max(self.rank[a], self.rank[b], self.rank[c]) > now or self.area(a, b, c) <= 0:
                    break
                self.triangles.append((a, b, c))
                self.after[start], self.before[end] = end, start

    def join(self, node: int, earlier: int) -> int:
        """Split a ring along a diagonal. `node` stays above it, and its twin below is returned."""
        twin, earlier_twin = len(self.corner), len(self.corner) + 1
        last, following = self.before[node], self.after[earlier]
        self.corner += [self.corner[node], self.corner[earlier]]
        self.before += [last, twin]
        self.after += [earlier_twin, following]
        self.after[last], self.before[following] = twin, earlier_twin
        self.after[earlier], self.before[node] = node, earlier
        return twin


def swept_triangles(outline: np.ndarray) -> np.ndarray:
    """Triangles (T, 3) for a counterclockwise outline (n,) of about unit size, in the complex plane.

    Repeated corners are left out. If the outline crosses itself, the triangles do not cover it.
    """
    kept = np.flatnonzero(outline != np.roll(outline, 1))
    rings, size = _Rings(_inset(outline[kept]) * _TURN), len(kept)
    intervals: list[_Interval] = []  # From the bottom up
    for corner in rings.order.tolist():

        def is_above(interval: _Interval, corner: int = corner) -> bool:
            return rings.area(interval.floor, (interval.floor + 1) % size, corner) < 0

        previous, following = (corner - 1) % size, (corner + 1) % size
        ends_floor = rings.rank[previous] < rings.rank[corner]
        starts_floor = rings.rank[following] > rings.rank[corner]
        place = bisect_right(intervals, False, key=is_above)
        if starts_floor and not ends_floor:
            if place and rings.area(previous, corner, following) < 0:  # It splits an interval.
                twin = rings.join(corner, intervals[place - 1].latest)
                rings.cut_behind(twin)
                intervals[place - 1].latest = twin
            intervals.insert(place, _Interval(corner, corner))
        elif not place:
            break
        elif starts_floor:
            intervals[place - 1] = _Interval(corner, corner)
        elif not ends_floor:
            intervals[place - 1].latest = corner
        else:
            del intervals[place - 1]
            if place > 1 and rings.area(previous, corner, following) < 0:  # It merges two intervals.
                intervals[place - 2].latest = corner
        rings.cut_behind(corner)
    return kept[np.array(rings.triangles, np.int64).reshape(-1, 3)]


def _inset(outline: np.ndarray) -> np.ndarray:
    sides = np.roll(outline, -1) - outline
    directions = sides / abs(sides)
    return outline + 1j * _INSET * (directions + np.roll(directions, 1))
