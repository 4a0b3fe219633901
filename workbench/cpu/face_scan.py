"""The closest faces by a vectorized scan of a list of candidates, which nearby queries narrow down together.

This serves queries from which many faces are almost equally far, as in a collapsed mesh or near the center of
a sphere. No box tells such faces apart. But moving a query changes the distances to two faces by nearly the
same amount, so one exact scan from the middle of a group of queries rules out most faces for all of them.
Each smaller group then does the same with what is left, down a tree of the queries. That is the filtering of
Kanungo et al., "An efficient k-means clustering algorithm", 2002, with triangles in place of the means.
"""

from typing import NamedTuple

import numpy as np

from workbench.cpu.budget import PENDING
from workbench.cpu.face_distances import Corners, larger, smaller
from workbench.cpu.face_table import (
    ABSOLUTE,
    LANES,
    RELATIVE,
    ROWS,
    FaceTable,
    column_corners,
    measure_columns,
    new_columns,
)
from workbench.cpu.jit import inline, kernel, signed, unsigned
from workbench.cpu.threads import parallel_for
from workbench.cpu.tree import LEFT, START, STOP, Forest, fit_boxes, partition
from workbench.cpu.vectors import Vector, as_vector, dot, subtract

_LEAF_SIZE = 8
_NARROWING_RATIO = 0.6  # A group narrows its list once its radius is this share of the last group's that did.
_MIN_NARROWED = 16  # A shorter list is left as it is.
_MAX_KEPT_SHARE = 0.75  # So is one that would not shrink to this share. All lists then fit in 4 of the first.
# A task that has taken so many steps, and so many for each candidate, hands its larger groups back as tasks.
_STEPS_PER_TASK, _STEPS_PER_CANDIDATE, _MIN_TASK_QUERIES = 1 << 19, 16, 64
_TASKS_PER_ROUND = 32  # Tasks make further tasks, so this limits how many lists exist at a time.

_ROUNDING = 2.0**-48  # More than the relative error of a few sums and products.

_POSITION = ROWS  # A list's columns have one more row: where each is in the `FaceTable`.
_NODE, _FIRST, _LAST = range(3)  # The columns of the stack: a group, and the columns of its list.
_HEIGHT, _STEPS, _FINISHED = range(3)  # The entries of `_Scratch.counts`.

_HASH_FACTORS = np.random.default_rng(0).integers(1 << 64, size=9, dtype=np.uint64) | np.uint64(1)


class _Task(NamedTuple):
    """A node of an item's tree of queries, and its candidates' positions in the order of their indices."""

    item: int
    node: int
    candidates: np.ndarray | None  # None for all of the item's faces.


class _Scratch(NamedTuple):
    table: np.ndarray  # (ROWS + 1, 4 C) the lists of the groups on the current path, end to end.
    dists: np.ndarray  # (C,) what the last scan found.
    regions: np.ndarray  # (C,)
    kept: np.ndarray  # (C,) the columns that a group keeps.
    stack: np.ndarray  # (depth + 1, 3) the groups that are waiting.
    radii: np.ndarray  # (depth + 1,) for each of them, the radius of the group that last narrowed its list.
    counts: np.ndarray  # (3,) how many are waiting, the steps taken, and the queries finished.


def scan_faces(
    query: np.ndarray, forest: Forest, faces: FaceTable, allowance: int, max_excess: int, found: np.ndarray
) -> None:
    """Write the face and the region of the pending rows of `query` (N Q, 3) into `found` (2, N Q).

    It stops once it has taken `max_excess` steps more than `allowance` for each query that it has finished.
    """
    items, is_pending = len(forest.sizes), found[0] == PENDING
    groups = partition(query, np.arange(items + 1) * (len(query) // items), is_pending, _LEAF_SIZE)
    fit_boxes(0, items, groups, groups.rows.reshape(-1), 1, None, None)
    depth, excess = int(groups.depths.max()), 0
    tasks = [_Task(item, 0, None) for item in np.flatnonzero(is_pending.reshape(items, -1).any(1)).tolist()]
    running: list[_Task] = []

    def work(start: int, stop: int) -> None:
        nonlocal excess
        for item, root, candidates in running[start:stop]:
            if excess > max_excess:
                return
            if candidates is None:
                candidates = _distinct_faces(forest, faces, item)
            scratch = _new_scratch(len(candidates), depth)
            _search(item, root, candidates, groups, faces, scratch, found)
            height, steps, finished = scratch.counts.tolist()
            excess += steps - allowance * finished
            for node, first, last in scratch.stack[:height].tolist():
                tasks.append(_Task(item, node, scratch.table[_POSITION, first:last].astype(np.int64)))

    while tasks and excess <= max_excess:
        running[:] = tasks[-_TASKS_PER_ROUND:]
        del tasks[-_TASKS_PER_ROUND:]
        parallel_for(work, len(running), 1)


def _distinct_faces(forest: Forest, faces: FaceTable, item: int) -> np.ndarray:
    """The positions of an item's faces in the order of their indices, without later copies of a face."""
    offset = int(forest.offsets[item])
    stop = offset + int(forest.nodes[2 * offset + item, STOP])
    order, words = faces.ids[offset:stop].argsort(), faces.columns[:9, offset:stop].view(np.uint64)
    hashes = np.zeros(len(order), np.uint64)
    for row, factor in zip(words, _HASH_FACTORS, strict=True):
        hashes += (row ^ (row >> 32)) * factor  # A round number has all its bits at the top.
    _, firsts, labels = np.unique(hashes[order], return_index=True, return_inverse=True)
    originals = order[firsts[labels]]
    is_copy = originals != order
    is_copy[is_copy] = (words[:, order[is_copy]] == words[:, originals[is_copy]]).all(0)
    return offset + order[~is_copy]


def _new_scratch(count: int, depth: int) -> _Scratch:
    return _Scratch(
        new_columns(ROWS + 1, int(count / (1 - _MAX_KEPT_SHARE))),
        np.empty(count + LANES),
        np.empty(count + LANES, np.int64),
        np.empty(count, np.uint64),
        np.empty((depth + 1, 3), np.int64),
        np.empty(depth + 1),
        np.empty(3, np.int64),
    )


@kernel
def _search(
    item: int,
    root: int,
    candidates: np.ndarray,
    groups: Forest,
    faces: FaceTable,
    scratch: _Scratch,
    found: np.ndarray,
) -> None:
    """Search depth first below the node `root` of `groups`. What is left on the stack is still to be done."""
    table, dists, regions, kept, stack, radii, counts = scratch
    for row in range(ROWS + 1):
        for i in range(len(candidates)):
            table[row, i] = faces.columns[row, unsigned(candidates[i])] if row < ROWS else candidates[i]
    offset, steps, finished = groups.offsets[item], len(candidates), 0
    max_steps = _STEPS_PER_TASK + _STEPS_PER_CANDIDATE * len(candidates)
    nodes, boxes = groups.nodes[2 * offset + item :], groups.boxes[2 * offset + item :]
    stack[0, _NODE], stack[0, _FIRST], stack[0, _LAST], radii[0], height = root, 0, len(candidates), np.inf, 1
    while height:
        node, first, last = stack[height - 1, _NODE], stack[height - 1, _FIRST], stack[height - 1, _LAST]
        start, stop = offset + signed(nodes[node, START]), offset + signed(nodes[node, STOP])
        if steps > max_steps and stop - start >= _MIN_TASK_QUERIES:
            break
        height -= 1
        low, high = as_vector(boxes[node]), as_vector(boxes[node, 3:])
        center = (low[0] + high[0]) / 2, (low[1] + high[1]) / 2, (low[2] + high[2]) / 2
        extent = _spans(center, center, low, high)
        radius, last_radius = np.sqrt(dot(extent, extent)), radii[height]
        if last - first >= _MIN_NARROWED and radius < _NARROWING_RATIO * last_radius and low != high:
            measure_columns(center, table, first, last - first, faces.tolerance, dists, regions)
            steps += 2 * (last - first)
            first, last = _narrow(center, extent, table, first, last, dists, kept)
            last_radius = radius
        if nodes[node, LEFT] and low != high and last - first > LANES:
            for child in range(2):
                stack[height, _NODE], radii[height] = nodes[node, LEFT] + child, last_radius
                stack[height, _FIRST], stack[height, _LAST] = first, last
                height += 1
            continue
        nearest = 0
        for position in range(start, stop):
            if position == start or low != high:  # Copies of one query need one scan.
                point = as_vector(groups.rows[position])
                measure_columns(point, table, first, last - first, faces.tolerance, dists, regions)
                nearest, steps = _first_least(dists, last - first), steps + last - first
            row = offset + groups.ids[position]
            found[0, row] = faces.ids[signed(table[_POSITION, first + nearest])]
            found[1, row] = regions[nearest]
        finished += stop - start
    counts[_HEIGHT], counts[_STEPS], counts[_FINISHED] = height, steps, finished


@inline
def _first_least(dists: np.ndarray, count: int) -> int:
    """The first of the least among `count` distances. They order as their bits, which vectorizes."""
    least, first = np.float64(np.inf).view(np.int64), 0
    for i in range(count):
        least = min(least, np.float64(dists[unsigned(i)]).view(np.int64))
    while np.float64(dists[unsigned(first)]).view(np.int64) != least and first < count - 1:
        first += 1
    return first


@inline
def _narrow(
    center: Vector,
    extent: Vector,
    table: np.ndarray,
    first: int,
    last: int,
    dists: np.ndarray,
    kept: np.ndarray,
) -> tuple[int, int]:
    """The columns of the candidates that may be nearest within `extent`, on each axis, of `center`.

    `dists` are from `center`. For two points x and y, the difference of the squared distances to them is
    linear in the query, with the gradient 2 (x - y). With x on the nearest face and y on another, that limits
    how much the other can gain. So does the sum of their distances, as neither changes faster than the query.
    """
    nearest, radius = _first_least(dists, last - first), np.sqrt(dot(extent, extent))
    best, best_corners = dists[nearest], column_corners(table, first + nearest)
    best_relative, best_absolute = table[RELATIVE, first + nearest], table[ABSOLUTE, first + nearest]
    (best_low, best_high), tip = _box(best_corners), _nearest_corner(center, best_corners)
    for i in range(last - first):
        column, distance = unsigned(first + i), dists[unsigned(i)]
        a, b, c = corners = column_corners(table, column)
        (low, high), both = _box(corners), np.sqrt(distance) + np.sqrt(best)
        gain = 2 * smaller(dot(extent, _spans(best_low, best_high, low, high)), radius * both)
        # From afar, it is tighter to ask whether the face is behind the tip as seen from every query.
        depth = smaller(_depth(a, tip, center, extent), _depth(b, tip, center, extent))
        lag = larger(distance - best - gain, 2 * smaller(depth, _depth(c, tip, center, extent)))
        absolute = table[ABSOLUTE, column] + best_absolute
        reach = both + 2 * (radius + absolute)
        error = (table[RELATIVE, column] + best_relative) * reach + absolute
        # Both faces are rounded here and at the query, and a square is off by twice its root times as much.
        dists[unsigned(i)] = lag - 4 * error * reach
    count = 0
    for i in range(last - first):
        kept[unsigned(count)] = first + i
        count += dists[unsigned(i)] <= 0
    if count > _MAX_KEPT_SHARE * (last - first):
        return first, last
    for row in range(ROWS + 1):
        for i in range(count):
            table[row, unsigned(last + i)] = table[row, kept[unsigned(i)]]
    return last, last + count


@inline
def _nearest_corner(point: Vector, corners: Corners) -> Vector:
    nearest, best = corners[0], np.inf
    for corner in corners:
        offset = subtract(corner, point)
        if dot(offset, offset) < best:
            nearest, best = corner, dot(offset, offset)
    return nearest


@inline
def _depth(point: Vector, tip: Vector, center: Vector, extent: Vector) -> float:
    """The least of (point - tip) . (tip - query) over a box of queries, rounded down.

    The squared distance to `point` exceeds that to `tip` by at least twice this. It is concave in `point`, so
    over a face it is least at a corner.
    """
    offset, view = subtract(point, tip), subtract(tip, center)
    sizes = abs(offset[0]), abs(offset[1]), abs(offset[2])
    scale = dot(sizes, (abs(view[0]) + extent[0], abs(view[1]) + extent[1], abs(view[2]) + extent[2]))
    return dot(offset, view) - dot(sizes, extent) - _ROUNDING * scale


@inline
def _box(corners: Corners) -> tuple[Vector, Vector]:
    a, b, c = corners
    return _lower(_lower(a, b), c), _upper(_upper(a, b), c)


@inline
def _spans(low: Vector, high: Vector, other_low: Vector, other_high: Vector) -> Vector:
    """How far a point of one box can be from a point of the other, on each axis."""
    return _upper(subtract(high, other_low), subtract(other_high, low))


@inline
def _lower(a: Vector, b: Vector) -> Vector:
    return smaller(a[0], b[0]), smaller(a[1], b[1]), smaller(a[2], b[2])


@inline
def _upper(a: Vector, b: Vector) -> Vector:
    return larger(a[0], b[0]), larger(a[1], b[1]), larger(a[2], b[2])
