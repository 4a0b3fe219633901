"""A second lower bound on the distance to a node, for queries that huddle in a hollow of the cloud.

From near the center of a sphere every box is about equally far, and its corner is nearer than any point, so
boxes rule out nothing. That is where an untrained network puts its points.

Take the offsets p of a point and u of a query from the middle of the queries, and magnify u to w = u / t,
which reaches the hollow's wall. For t up to 1, |p - u|^2 = (1 - t) |p|^2 + t |p - w|^2 + |u|^2 - t |w|^2. A
node stores its least |p|^2, and its box bounds |p - w|^2 as well as it does for any query near the surface.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from workbench.cpu import simd
from workbench.cpu.distances import BLOCK, axis_term
from workbench.cpu.jit import inline, kernel
from workbench.cpu.shortlist import SearchJob
from workbench.cpu.threads import parallel_for
from workbench.cpu.tree import LEFT, START, STOP, Forest

_MIN_PAIRS = 1 << 25  # In an average item. Comparing fewer costs little more than any search.
_MAX_POINTS_PER_QUERY = 256  # With more, measuring all the points could cost more than the search.
_SAMPLES = 32
_CENTER_SAMPLES = 2048  # An error in the center loosens the bound.
_MAX_SPREAD = 1 / 8  # The queries' standard deviation, as a share of the cloud's size.


class Hollows(NamedTuple):
    """What the bound needs.

    Attributes:
        is_used: (N,) whether an item's queries lie in a hollow. If none do, the other arrays are empty.
        centers: (N, D) the middle of each item's queries.
        floors: For each node of the forest, the least squared distance from the center to its points.
        margin: The share by which each term of the bound is lowered, for its own rounding and a distance's.
    """

    is_used: np.ndarray
    centers: np.ndarray
    floors: np.ndarray
    margin: float


def find_hollows(job: SearchJob, forest: Forest, query_forest: Forest) -> Hollows:
    """Tell from a sample of each item's queries whether they lie close together, and far from every point."""
    (queries, dims), items, points = job.query.shape, len(forest.sizes), len(forest.ids)
    unused = Hollows(np.zeros(items, np.bool_), job.query[:0].copy(), np.empty(0, job.query.dtype), 0.0)
    is_large = queries * points >= _MIN_PAIRS * items**2 and points <= _MAX_POINTS_PER_QUERY * queries
    if job.cityblock or not is_large or query_forest is forest:
        return unused
    numbers, starts = np.arange(items), job.offsets[:-1, None]
    counts = query_forest.nodes[2 * job.offsets[:-1] + numbers, STOP, None].astype(np.int64)
    roots, limits = 2 * forest.offsets[:-1] + numbers, np.finfo(job.query.dtype)

    def sample(size: int) -> np.ndarray:
        positions = starts + counts * np.arange(1, 2 * size, 2) // (2 * size)
        return job.query.take(starts + query_forest.ids.take(positions, mode="clip"), 0, mode="clip")

    with np.errstate(all="ignore"):  # An item may be empty, or its squares may overflow.
        spreads = sample(_SAMPLES).var(1).sum(1)
        sizes = (forest.boxes[roots, dims:] - forest.boxes[roots, :dims]).max(1)
        is_used = (counts[:, 0] > 0) & (spreads < np.square(_MAX_SPREAD * sizes))
        if not is_used.any():
            return unused
        centers = sample(min(_CENTER_SAMPLES, queries // items + 1)).mean(1, np.float64).astype(limits.dtype)
        margin = 2 * (dims + 8) * float(limits.eps)
        hollows = Hollows(is_used, centers, np.zeros(len(forest.nodes), limits.dtype), margin)
    coords = forest.rows.reshape(-1)
    parallel_for(lambda *span: _fit_floors(*span, forest, coords, hollows), items, 65536 * items // points)
    floors = hollows.floors[roots]
    # Within these limits, what a term loses by underflow is inside the margin, and none overflows.
    is_in_range = (floors > limits.tiny / limits.eps) & (
        np.maximum(sizes, np.sqrt(floors)) < limits.max**0.5 / (8 * dims)
    )
    return hollows._replace(is_used=is_used & (floors > spreads) & is_in_range)


@kernel
def _fit_floors(start: int, stop: int, forest: Forest, coords: np.ndarray, hollows: Hollows) -> None:
    """Compute the `floors` of the items `start:stop`, from the leaves up. `coords` is `forest.rows`, flat."""
    is_used, centers, floors, _ = hollows
    dims = centers.shape[1]
    for item in range(start, stop):
        offset = forest.offsets[item]
        root = 2 * offset + item
        for node in range(root + forest.sizes[item] * is_used[item] - 1, root - 1, -1):
            left = root + forest.nodes[node, LEFT]
            if left > root:
                floors[node] = min(floors[left], floors[left + 1])
                continue
            first, least = offset + forest.nodes[node, START], np.inf
            size = offset + forest.nodes[node, STOP] - first
            for i in range(size):
                total = 0.0
                for axis in range(dims):
                    total += (np.float64(coords[first * dims + axis * size + i]) - centers[item, axis]) ** 2
                least = min(least, total)
            floors[node] = least


@inline
def magnify(
    hollows: Hollows, item: int, root: int, columns: np.ndarray, dims: int, terms: np.ndarray
) -> None:
    """Write the bound's `terms` (D + 3, BLOCK) for the queries `columns` (D, BLOCK).

    They are w, the factors on |p|^2 and on |p - w|^2, and the rest. The last three include the margin.
    """
    center, margin = hollows.centers[item], hollows.margin
    for lane in range(BLOCK):
        square = 0.0
        for axis in range(dims):
            square += (np.float64(columns[axis, lane]) - center[axis]) ** 2
        t = min(max(np.sqrt(square / hollows.floors[root]), margin), 1.0)
        for axis in range(dims):
            terms[axis, lane] = (np.float64(columns[axis, lane]) - center[axis]) / t
        terms[dims, lane], terms[dims + 1, lane] = (1 - t) * (1 - margin), t * (1 - margin)
        terms[dims + 2, lane] = square * (1 - margin) - square / t * (1 + margin)


@intrinsic
def raise_to_floor(_: Any, dists: Any, box: Any, floor: Any, center: Any, terms: Any, dims: Any) -> Any:
    """Raise a node's `dists` (BLOCK,) to the bound from the `terms` of `magnify`, unless that is NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        dists, box, center, terms = simd.array_pointers(context, builder, signature, args, 0, 1, 3, 4)
        floor, dims = args[2], args[5]

        def term(row: Any) -> Any:
            return simd.load_vector(builder, terms, builder.mul(row, dims.type(BLOCK)), BLOCK)

        to_box = cgutils.alloca_once_value(builder, ir.VectorType(floor.type, BLOCK)(None))
        with cgutils.for_range(builder, dims) as loop:
            middle, offsets = simd.load(builder, center, loop.index), term(loop.index)
            lower, upper = (
                simd.broadcast(builder, builder.fsub(simd.load(builder, box, column), middle), BLOCK)
                for column in (loop.index, builder.add(loop.index, dims))
            )
            gaps = builder.fsub(simd.minimum(builder, simd.maximum(builder, offsets, lower), upper), offsets)
            builder.store(builder.fadd(builder.load(to_box), axis_term(builder, gaps, True)), to_box)
        on_floor, on_box, rest = (term(builder.add(dims, dims.type(i))) for i in range(3))
        bound = builder.fadd(
            builder.fmul(on_floor, simd.broadcast(builder, floor, BLOCK)),
            builder.fmul(on_box, builder.load(to_box)),
        )
        old = simd.load_vector(builder, dists, dims.type(0), BLOCK)
        simd.store_vector(builder, simd.maximum(builder, builder.fadd(bound, rest), old), dists, dims.type(0))

    return types.void(dists, box, floor, center, terms, types.intp), generate
