"""Sums over each vertex's neighbors. One thread writes each vertex, so no result depends on their number."""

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
from workbench.cpu.jit import array, kernel, mask_array, unsigned
from workbench.cpu.threads import in_parallel


class _Graph(NamedTuple):
    """Each array has one row that the batch shares, or a row for each item."""

    offsets: np.ndarray
    neighbors: np.ndarray
    edge_ids: np.ndarray


def laplacian(x: Tensor, adjacency: tuple[Tensor, Tensor, Tensor], weights: Tensor | None) -> Tensor:
    """See `portable.smoothing.laplacian`."""
    values = array(x)
    out = np.empty_like(values)
    no_rates = np.empty((1, 0), values.dtype)
    _sweep(
        values,
        _as_graph(adjacency),
        None if weights is None else array(weights),
        False,
        no_rates,
        mask_array(None),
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
    values = array(x)
    graph = _as_graph(adjacency), None if weights is None else array(weights), inverse_distance
    mask, factors = mask_array(pinned), [array(rate) for rate in rates]
    buffers = np.empty_like(values), np.empty_like(values)
    for half_step in range(steps * len(factors)):
        _sweep(values, *graph, factors[half_step % len(factors)], mask, buffers[half_step % 2])
        values = buffers[half_step % 2]
    return torch.from_numpy(values)


def _as_graph(adjacency: tuple[Tensor, Tensor, Tensor]) -> _Graph:
    offsets, neighbors, edge_ids = (array(part) for part in adjacency)
    return _Graph(offsets.view(np.uint64), neighbors.view(np.uint32), edge_ids.view(np.uint32))


def _sweep(
    x: np.ndarray,
    graph: _Graph,
    weights: np.ndarray | None,
    inverse: bool,
    rates: np.ndarray,
    pinned: np.ndarray,
    out: np.ndarray,
) -> None:
    items, count, _ = x.shape
    grain = 100_000 * count // max(graph.neighbors.shape[1], count)
    tiny = np.finfo(x.dtype).tiny if inverse else None
    in_parallel(partial(_gather, x, graph, weights, tiny, rates, pinned, out), items * count, grain)


@kernel
def _gather(
    x: np.ndarray,
    graph: _Graph,
    weights: np.ndarray | None,
    tiny: float | None,
    rates: np.ndarray,
    pinned: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Weighted sums of the differences to the neighbors; given `rates`, a half step along their mean."""
    count, one, stepping = x.shape[1], x.dtype.type(1), rates.size > 0
    for item in range(start // count, (stop - 1) // count + 1):
        points, row = x[item], item % len(graph.offsets)
        offsets, neighbors, edge_ids = graph.offsets[row], graph.neighbors[row], graph.edge_ids[row]
        skip = 0 if weights is None else item % len(weights) * weights.shape[1]
        item_rates, sums = rates[item % len(rates)], out[item]
        for i in range(unsigned(max(start - item * count, 0)), unsigned(min(stop - item * count, count))):
            sx, sy, sz, total = _pull(points, i, offsets, neighbors, edge_ids, weights, skip, tiny)
            px, py, pz = points[i, 0], points[i, 1], points[i, 2]
            if stepping and len(pinned) and pinned[unsigned(item * count) + i]:
                sx, sy, sz = px, py, pz
            elif stepping:
                factor = item_rates[min(i, unsigned(len(item_rates) - 1))] / (one if total == 0 else total)
                sx, sy, sz = px + factor * sx, py + factor * sy, pz + factor * sz
            sums[i, 0], sums[i, 1], sums[i, 2] = sx, sy, sz


@intrinsic
def _pull(
    _: Any, points: Any, i: Any, offsets: Any, neighbors: Any, ids: Any, weights: Any, skip: Any, tiny: Any
) -> Any:
    """Vertex i's weighted sum of the differences to its neighbors, then the sum of the weights.

    Each point is one vector. Edge e weighs `weights.flat[skip + e]`, or 1 if there are none. Given `tiny`,
    the least squared length that counts, the weights are divided by the lengths.
    """
    weighted, inverse = weights != types.none, tiny != types.none

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        points, offsets, neighbors, ids = simd.data(context, builder, signature, args, 0, 2, 3, 4)
        vertex, skip, tiny, real = args[1], args[6], args[7], points.type.pointee

        def number(values: Any, entry: Any) -> Any:
            return builder.zext(builder.load(builder.gep(values, [entry])), vertex.type)

        def point(index: Any) -> Any:
            return simd.load(builder, points, builder.mul(index, index.type(3)), 3)

        def axes(vector: Any) -> list[Any]:
            return [builder.extract_element(vector, ir.IntType(32)(axis)) for axis in range(3)]

        own = point(vertex)
        first, last = (number(offsets, at) for at in (vertex, builder.add(vertex, vertex.type(1))))
        pull, total = (cgutils.alloca_once_value(builder, zero) for zero in (own.type(None), real(0)))
        with cgutils.for_range(builder, last, start=first) as loop:
            side, weight = builder.fsub(point(number(neighbors, loop.index)), own), real(1)
            if weighted:
                (values,) = simd.data(context, builder, signature, args, 5)
                weight = builder.load(builder.gep(values, [builder.add(skip, number(ids, loop.index))]))
            if inverse:
                squared = reduce(builder.fadd, axes(builder.fmul(side, side)))
                length = builder.call(builder.module.declare_intrinsic("llvm.sqrt", [real]), [squared])
                short = builder.fcmp_ordered("<=", squared, tiny)
                weight = builder.select(short, real(0), builder.fdiv(weight, length))
            side = builder.fmul(simd.spread(builder, weight, 3), side)
            builder.store(builder.fadd(builder.load(pull), side), pull)
            builder.store(builder.fadd(builder.load(total), weight), total)
        sums = [*axes(builder.load(pull)), builder.load(total)]
        return context.make_tuple(builder, signature.return_type, sums)

    return types.UniTuple(points.dtype, 4)(
        points, types.intp, offsets, neighbors, ids, weights, types.intp, tiny
    ), generate
