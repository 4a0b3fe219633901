"""A second lower bound on the distance to a node, for queries that huddle in a hollow of the cloud.

From near the center of a sphere every box is about equally far, and its corner is nearer than any point, so
boxes rule out nothing. That is where an untrained network puts its points. With offsets p and u from the
middle of the queries, |p - u|^2 = |p|^2 - 2 p.u + |u|^2. A node stores its least |p|^2 exactly, and its box
bounds only p.u, which is small.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from workbench.cpu import simd
from workbench.cpu.distances import BLOCK
from workbench.cpu.jit import kernel
from workbench.cpu.shortlist import SearchJob
from workbench.cpu.threads import parallel_for
from workbench.cpu.tree import LEFT, START, STOP, Forest

_MIN_PAIRS = 1 << 25  # In an average item. Comparing fewer costs little more than any search.
_MAX_POINTS_PER_QUERY = 256  # With more, measuring all the points could cost more than the search.
_SAMPLES = 32
_MAX_SPREAD = 1 / 8  # The queries' standard deviation, as a share of the cloud's size.


class Hollows(NamedTuple):
    """What the bound needs.

    Attributes:
        is_used: (N,) whether an item's queries lie in a hollow. If none do, the other arrays are empty.
        centers: (N, D) the middle of each item's queries.
        floors: For each node of the forest, the least squared distance from the center to its points.
    """

    is_used: np.ndarray
    centers: np.ndarray
    floors: np.ndarray


def find_hollows(job: SearchJob, forest: Forest, query_forest: Forest) -> Hollows:
    """Tell from a sample of each item's queries whether they lie close together, and far from every point."""
    (queries, dims), items, points = job.query.shape, len(forest.sizes), len(forest.ids)
    unused = Hollows(np.zeros(items, np.bool_), job.query[:0].copy(), np.empty(0, job.query.dtype))
    is_large = queries * points >= _MIN_PAIRS * items**2 and points <= _MAX_POINTS_PER_QUERY * queries
    if job.cityblock or not is_large or query_forest is forest:
        return unused
    numbers, starts = np.arange(items), job.offsets[:-1, None]
    counts = query_forest.nodes[2 * job.offsets[:-1] + numbers, STOP, None].astype(np.int64)
    positions = starts + counts * np.arange(1, 2 * _SAMPLES, 2) // (2 * _SAMPLES)
    rows = starts + query_forest.ids.take(positions, mode="clip")
    samples, roots = job.query.take(rows, 0, mode="clip"), 2 * forest.offsets[:-1] + numbers
    with np.errstate(all="ignore"):  # An item may be empty, or its squares may overflow.
        spreads = samples.var(1).sum(1)
        sizes = (forest.boxes[roots, dims:] - forest.boxes[roots, :dims]).max(1)
        is_used = (counts[:, 0] > 0) & (spreads < np.square(_MAX_SPREAD * sizes))
        if not is_used.any():
            return unused
        hollows = Hollows(is_used, samples.mean(1), np.zeros(len(forest.nodes), job.query.dtype))
    coords = forest.rows.reshape(-1)
    parallel_for(lambda *span: _fit_floors(*span, forest, coords, hollows), items, 65536 * items // points)
    return hollows._replace(is_used=is_used & (hollows.floors[roots] > spreads))


@kernel
def _fit_floors(start: int, stop: int, forest: Forest, coords: np.ndarray, hollows: Hollows) -> None:
    """Compute the `floors` of the items `start:stop`, from the leaves up. `coords` is `forest.rows`, flat."""
    is_used, centers, floors = hollows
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


@intrinsic
def raise_to_floor(_: Any, dists: Any, box: Any, floor: Any, center: Any, columns: Any, dims: Any) -> Any:
    """Raise a node's `dists` (BLOCK,) from the queries `columns` (D, BLOCK) to the second bound.

    The bound is lowered by more than its own rounding error and that of a distance. Overflow makes it NaN,
    which raises nothing.
    """
    limits = np.finfo(floor.name)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        dists, box, center, columns = simd.array_pointers(context, builder, signature, args, 0, 1, 3, 4)
        floor, dims = args[2], args[5]
        vector_type = ir.VectorType(floor.type, BLOCK)
        bound, terms = (
            cgutils.alloca_once_value(builder, simd.broadcast(builder, floor, BLOCK)) for _ in range(2)
        )
        with cgutils.for_range(builder, dims) as loop:
            middle = simd.load(builder, center, loop.index)
            queries = simd.load_vector(builder, columns, builder.mul(loop.index, dims.type(BLOCK)), BLOCK)
            offsets = builder.fsub(queries, simd.broadcast(builder, middle, BLOCK))
            products = []
            for column in loop.index, builder.add(loop.index, dims):
                side = builder.fsub(simd.load(builder, box, column), middle)
                products.append(
                    builder.fmul(offsets, simd.broadcast(builder, builder.fadd(side, side), BLOCK))
                )
            squares, largest = builder.fmul(offsets, offsets), simd.maximum(builder, *products)
            size = simd.maximum(builder, largest, builder.fneg(simd.minimum(builder, *products)))
            builder.store(builder.fadd(builder.load(bound), builder.fsub(squares, largest)), bound)
            builder.store(builder.fadd(builder.load(terms), builder.fadd(squares, size)), terms)
        roundings = builder.sitofp(builder.add(dims, dims.type(6)), floor.type)
        share = simd.broadcast(builder, builder.fmul(roundings, floor.type(2 * float(limits.eps))), BLOCK)
        error = builder.fadd(
            builder.fmul(builder.load(terms), share), vector_type([float(limits.tiny)] * BLOCK)
        )
        old = simd.load_vector(builder, dists, dims.type(0), BLOCK)
        new = simd.maximum(builder, builder.fsub(builder.load(bound), error), old)
        simd.store_vector(builder, new, dists, dims.type(0))

    return types.void(dists, box, floor, center, columns, types.intp), generate
