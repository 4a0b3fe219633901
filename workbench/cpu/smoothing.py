"""Sums over each vertex's neighbors. One thread writes each vertex, so results do not depend on threads."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from workbench.cpu import simd
from workbench.cpu.jit import as_array, as_flat_mask, kernel, unsigned
from workbench.cpu.threads import parallel_for

# Neighbors lie anywhere in memory, so a pass asks for the one that is this many entries ahead.
PREFETCH_DISTANCE = 192


class Adjacency(NamedTuple):
    """The arrays of `graph.adjacency`. Each has one row that the batch shares, or a row for each item."""

    offsets: np.ndarray
    neighbors: np.ndarray
    edge_ids: np.ndarray


def laplacian(x: Tensor, adjacency: tuple[Tensor, Tensor, Tensor], weights: Tensor | None) -> Tensor:
    """See `portable.smoothing.laplacian`."""
    values = as_array(x)
    out = np.empty_like(values)
    no_rates = np.empty((1, 0), values.dtype)
    run_pass(
        values,
        as_adjacency(adjacency),
        None if weights is None else as_array(weights),
        False,
        no_rates,
        as_flat_mask(None),
        out,
    )
    return torch.from_numpy(out)


def smooth(
    x: Tensor,
    adjacency: tuple[Tensor, Tensor, Tensor],
    weights: Tensor | None,
    inverse_distance: bool,
    rates: list[Tensor],
    pinned: Tensor | None,
    steps: int,
) -> Tensor:
    """See `portable.smoothing.smooth`."""
    values = as_array(x)
    graph = as_adjacency(adjacency), None if weights is None else as_array(weights), inverse_distance
    mask, factors = as_flat_mask(pinned), [as_array(rate) for rate in rates]
    buffers = np.empty_like(values), np.empty_like(values)
    for half_step in range(steps * len(factors)):
        run_pass(values, *graph, factors[half_step % len(factors)], mask, buffers[half_step % 2])
        values = buffers[half_step % 2]
    return torch.from_numpy(values)


def as_adjacency(adjacency: tuple[Tensor, Tensor, Tensor]) -> Adjacency:
    offsets, neighbors, edge_ids = (as_array(part) for part in adjacency)
    return Adjacency(offsets.view(np.uint64), neighbors.view(np.uint32), edge_ids.view(np.uint32))


def run_pass(
    x: np.ndarray,
    graph: Adjacency,
    weights: np.ndarray | None,
    inverse_distance: bool,
    rates: np.ndarray,
    pinned: np.ndarray,
    out: np.ndarray,
) -> None:
    """Run `_update_vertices` over all vertices of `x` (N, V, 3)."""
    min_squared_length = np.finfo(x.dtype).tiny if inverse_distance else None
    update = partial(_update_vertices, x, graph, weights, min_squared_length, rates, pinned, out)
    for_all_vertices(update, graph, len(x))


def for_all_vertices(work: Callable[[int, int], None], graph: Adjacency, items: int) -> None:
    """`parallel_for` over the vertices of all items, for work that visits each one's neighbors."""
    count = graph.offsets.shape[1] - 1
    parallel_for(work, items * count, 100_000 * count // max(graph.neighbors.shape[1], count))


@kernel
def _update_vertices(
    x: np.ndarray,
    graph: Adjacency,
    weights: np.ndarray | None,
    min_squared_length: float | None,
    rates: np.ndarray,
    pinned: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Write each vertex's weighted sum of the differences to its neighbors into `out` (N, V, 3).

    If `rates` is not empty, write the vertex instead, moved by its rate toward its neighbors' weighted mean.
    """
    count, one, has_rates = x.shape[1], x.dtype.type(1), rates.size > 0
    for item in range(start // count, (stop - 1) // count + 1):
        points, row = x[item], item % len(graph.offsets)
        offsets, neighbors, edge_ids = graph.offsets[row], graph.neighbors[row], graph.edge_ids[row]
        weight_offset = 0 if weights is None else item % len(weights) * weights.shape[1]
        item_rates, sums = rates[item % len(rates)], out[item]
        for i in range(unsigned(max(start - item * count, 0)), unsigned(min(stop - item * count, count))):
            sx, sy, sz, total = neighbor_sum(
                points, i, offsets, neighbors, edge_ids, weights, weight_offset, min_squared_length
            )
            px, py, pz = points[i, 0], points[i, 1], points[i, 2]
            if has_rates and len(pinned) and pinned[unsigned(item * count) + i]:
                sx, sy, sz = px, py, pz
            elif has_rates:
                factor = item_rates[min(i, unsigned(len(item_rates) - 1))] / (one if total == 0 else total)
                sx, sy, sz = px + factor * sx, py + factor * sy, pz + factor * sz
            sums[i, 0], sums[i, 1], sums[i, 2] = sx, sy, sz


@intrinsic
def neighbor_sum(
    _: Any,
    points: Any,
    i: Any,
    offsets: Any,
    neighbors: Any,
    edge_ids: Any,
    weights: Any,
    weight_offset: Any,
    min_squared_length: Any,
) -> Any:
    """Vertex i's weighted sum of the differences to its neighbors, and the sum of the weights: four numbers.

    Each point is one vector. Edge e weighs `weights.flat[weight_offset + e]`, or 1 if `weights` is None. If
    `min_squared_length` is given, weights are divided by the edges' lengths, and shorter edges weigh 0.
    """
    has_weights, inverse_distance = weights != types.none, min_squared_length != types.none

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        points, offsets, neighbors, edge_ids = simd.array_pointers(
            context, builder, signature, args, 0, 2, 3, 4
        )
        vertex, weight_offset, min_squared_length = args[1], args[6], args[7]
        float_type = points.element_type

        def load_index(values: Any, entry: Any) -> Any:
            return builder.zext(simd.load(builder, values, entry), vertex.type)

        def prefetch(values: Any, index: Any) -> None:
            simd.prefetch_address(builder, simd.advance(builder, values, index).address)

        def load_point(index: Any) -> Any:
            return simd.load_vector(builder, points, builder.mul(index, index.type(3)), 3)

        def components(vector: Any) -> list[Any]:
            return [builder.extract_element(vector, ir.IntType(32)(axis)) for axis in range(3)]

        center = load_point(vertex)
        first, last = (load_index(offsets, entry) for entry in (vertex, builder.add(vertex, vertex.type(1))))
        weighted_sum = cgutils.alloca_once_value(builder, center.type(None))
        total = cgutils.alloca_once_value(builder, float_type(0))
        num_entries = context.make_array(signature.args[3])(context, builder, args[3]).nitems
        distance = vertex.type(PREFETCH_DISTANCE)
        has_room = builder.icmp_unsigned("<=", builder.add(last, distance), num_entries)
        distance = builder.select(has_room, distance, vertex.type(0))
        with cgutils.for_range(builder, last, start=first) as loop:
            ahead = builder.add(loop.index, distance)
            prefetch(points, builder.mul(load_index(neighbors, ahead), vertex.type(3)))
            difference = builder.fsub(load_point(load_index(neighbors, loop.index)), center)
            weight = float_type(1)
            if has_weights:
                (values,) = simd.array_pointers(context, builder, signature, args, 5)
                prefetch(values, builder.add(weight_offset, load_index(edge_ids, ahead)))
                edge = load_index(edge_ids, loop.index)
                weight = simd.load(builder, values, builder.add(weight_offset, edge))
            if inverse_distance:
                squared = reduce(builder.fadd, components(builder.fmul(difference, difference)))
                length = builder.call(builder.module.declare_intrinsic("llvm.sqrt", [float_type]), [squared])
                is_short = builder.fcmp_ordered("<=", squared, min_squared_length)
                weight = builder.select(is_short, float_type(0), builder.fdiv(weight, length))
            difference = builder.fmul(simd.broadcast(builder, weight, 3), difference)
            builder.store(builder.fadd(builder.load(weighted_sum), difference), weighted_sum)
            builder.store(builder.fadd(builder.load(total), weight), total)
        sums = [*components(builder.load(weighted_sum)), builder.load(total)]
        return context.make_tuple(builder, signature.return_type, sums)

    argument_types = points, types.intp, offsets, neighbors, edge_ids, weights, types.intp, min_squared_length
    return types.UniTuple(points.dtype, 4)(*argument_types), generate
