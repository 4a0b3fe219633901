"""Cutting a long loop along chords, into pieces that are short enough to triangulate in cubic time.

Each cut takes time in proportion to its piece, and is the best of a few that start at random vertices.
"""

from collections.abc import Callable

import numpy as np

from workbench.cpu.boundary_loops import plane_axes, unit

_MAX_PIECE_EDGES = 64
_STARTS = 8
_RETRIES = 6
_MAX_WORK_PER_LEVEL = 12  # Times the loop's length. Cuts that are lopsided for longer are given up.
_CLEARANCE = 0.02  # A chord that passes a vertex at a smaller angle leaves room only for slivers.

# Takes rows of the loop, in shapes that broadcast, and tells which pairs the mesh already has as edges.
IsEdge = Callable[[np.ndarray, np.ndarray], np.ndarray]


def split_loop(points: np.ndarray, normal: np.ndarray | None, is_edge: IsEdge) -> list[np.ndarray] | None:
    """The pieces of a loop (n, 3), each as ascending rows. None if no way to cut it was found.

    Args:
        normal: Chords stay inside the loop as it is seen along this. Without one, they are only short.
    """
    random = np.random.default_rng(0)
    outline = None if normal is None else points @ np.stack(plane_axes(normal), 1)
    pending, pieces = [np.arange(len(points))], []
    budget = _MAX_WORK_PER_LEVEL * len(points) * len(points).bit_length()
    while pending:
        rows = pending.pop()
        if len(rows) <= _MAX_PIECE_EDGES:
            pieces.append(rows)
            continue
        for _ in range(_RETRIES):
            starts = random.integers(len(rows), size=_STARTS)
            if outline is None:
                stops, penalties = _nearest_across(points[rows], starts), np.ones(_STARTS)
            else:
                stops, penalties = _visible(outline[rows], starts)
            arcs = np.minimum((stops - starts) % len(rows), (starts - stops) % len(rows))
            lengths = np.linalg.norm(points[rows[stops]] - points[rows[starts]], axis=1)
            is_chord = (arcs > 1) & (lengths > 0) & (penalties < np.inf) & ~is_edge(rows[starts], rows[stops])
            if is_chord.any():
                break
        budget -= len(rows)
        if budget < 0 or not is_chord.any():
            return None
        best = np.where(is_chord, penalties * lengths / arcs**1.5, np.inf).argmin()
        low, high = sorted((starts[best], stops[best]))
        pending += [rows[low : high + 1], np.concatenate([rows[: low + 1], rows[high:]])]
    return pieces


def _nearest_across(points: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each start, the nearest row in the half of the loop that is opposite to it."""
    rows = (starts[:, None] + np.arange(len(points) // 4, 3 * len(points) // 4)) % len(points)
    squares = np.square(points[rows] - points[starts, None]).sum(2)
    return rows[np.arange(len(starts)), np.where(squares > 0, squares, np.inf).argmin(1)]


def _visible(outline: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each start, a row of the counterclockwise `outline` (n, 2) that it sees, and that chord's penalty.

    A ray along the inner bisector meets an edge. Of the vertices in front of that edge, on one side of the
    ray, the one at the smallest angle is hidden by nothing. The penalty is infinite where there is none.
    """
    z, tries = outline[:, 0] + 1j * outline[:, 1], np.arange(len(starts))
    before, here, after = (outline[(starts + step) % len(z)] for step in (-1, 0, 1))
    tangents = unit(here - before) + unit(after - here)
    # In its own row, each start is at 0 and its ray is the positive real axis.
    seen = (z - z[starts, None]) * (-tangents[:, 1] - 1j * tangents[:, 0])[:, None]
    following = np.roll(seen, -1, 1)
    crosses = (seen.imag <= 0) & (following.imag > 0)
    hits = (seen.conj() * following).imag / (following.imag - seen.imag)
    hits = np.where(crosses & (hits > 0), hits, np.inf)
    edges = hits.argmin(1)
    tails, heads = seen[tries, edges, None], following[tries, edges, None]

    is_in_front = ((heads - tails).conj() * (seen - tails)).imag >= 0
    is_in_front[tries, edges] = is_in_front[tries, (edges + 1) % len(z)] = True
    angles = np.angle(seen) * np.where(tries % 2, 1, -1)[:, None]
    stops = np.where(is_in_front & (angles >= 0) & (seen != 0), angles, np.inf).argmin(1)

    along = seen / seen[tries, stops, None]  # The chord now runs from 0 to 1.
    to_nearer_end = np.minimum(along.real, 1 - along.real)
    to_nearer_end[tries, stops] = 0
    clearances = np.where(to_nearer_end > 0, np.abs(along.imag) / to_nearer_end, np.inf).min(1)
    return stops, np.where(hits[tries, edges] < np.inf, 1 + _CLEARANCE / clearances, np.inf)
