"""Sums over each vertex's neighbors. One lane writes each vertex, so results repeat bit for bit."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.cuda.launch import Kernel, ceil_div, clamp_index, cost, is_given, program_index, tensor_or_null
from workbench.cuda.rounding import divide, sqrt

_BLOCK = tl.constexpr(128)

Adjacency = tuple[Tensor, Tensor, Tensor]


def laplacian(x: Tensor, adjacency: Adjacency, weights: Tensor | None) -> Tensor:
    """See `portable.smoothing.laplacian`."""
    return _run_passes(x, adjacency, weights, False, [None], None, 1)


def smooth(
    x: Tensor,
    adjacency: Adjacency,
    weights: Tensor | None,
    inverse_distance: bool,
    rates: list[Tensor],
    pinned: Tensor | None,
    steps: int,
) -> Tensor:
    """See `portable.smoothing.smooth`."""
    return _run_passes(x, adjacency, weights, inverse_distance, [*rates], pinned, steps)


def _run_passes(
    x: Tensor,
    adjacency: Adjacency,
    weights: Tensor | None,
    inverse: bool,
    rates: list[Tensor | None],
    pinned: Tensor | None,
    steps: int,
) -> Tensor:
    """Launch one pass for each rate of each step, alternating between two output buffers."""
    (items, count, _), device, entries = x.shape, x.device, adjacency[1].shape[1]
    graph = (
        *(part.contiguous() for part in adjacency),
        tensor_or_null(weights, x.dtype, device),
        tensor_or_null(pinned, torch.bool, device),
        *(count, len(adjacency[0]), entries, *_shape_or_ones(weights), int(inverse)),
    )
    factors = [(tensor_or_null(rate, x.dtype, device), *_shape_or_ones(rate)) for rate in rates] * steps
    buffers = [x.new_empty(x.shape) for _ in factors[:2]]
    blocks, x = ceil_div(count, _BLOCK.value), x.contiguous()
    work = cost(x, 32 * (ceil_div(entries, blocks) + _BLOCK.value))
    registers = 48 if x.dtype == torch.float32 else 128  # Memory-bound, so it needs many threads.
    tiny = torch.finfo(x.dtype).tiny
    for number, factor in enumerate(factors):
        out = buffers[number % 2]
        _sum_neighbors.launch(
            items * blocks, work, x, out, *factor, *graph, TINY=tiny, warps=4, registers=registers
        )
        x = out
    return x


def _shape_or_ones(table: Tensor | None) -> tuple[int, ...]:
    return (1, 1) if table is None else tuple(table.shape)


@Kernel
def _sum_neighbors(
    first_program: tl.int64,
    x: tl.tensor,
    out: tl.tensor,
    rates: tl.tensor,
    rate_rows: tl.int64,
    rate_columns: tl.int64,
    offsets: tl.tensor,
    neighbors: tl.tensor,
    edge_ids: tl.tensor,
    weights: tl.tensor,
    pinned: tl.tensor,
    count: tl.int64,
    graphs: tl.int64,
    entries: tl.int64,
    weight_rows: tl.int64,
    edges: tl.int64,
    inverse: tl.int32,
    TINY: tl.constexpr,
) -> None:
    """Weighted sums of the differences to the neighbors; with `rates`, a step along their mean instead.

    `x` and `out` are (N, V, 3), and the adjacency is in CSR form. A lane adds up its own vertex's neighbors
    in order. A hub, which has more neighbors than there are lanes, would keep the other lanes waiting, so the
    whole block adds up each hub afterwards.
    """
    program, blocks, lanes = program_index(first_program), tl.cdiv(count, _BLOCK), tl.arange(0, _BLOCK)
    item, base = program // blocks, program % blocks * _BLOCK
    vertex, row = base + lanes, tl.minimum(item, graphs - 1)
    in_bounds, points, starts = vertex < count, x + item * count * 3, offsets + row * (count + 1)
    graph = (
        neighbors + row * entries,
        edge_ids + row * entries,
        weights + tl.minimum(item, weight_rows - 1) * edges,
        is_given(weights),
        count,
        edges,
    )
    start = clamp_index(tl.load(starts + vertex, in_bounds, 0), entries + 1)
    stop = clamp_index(tl.load(starts + vertex + 1, in_bounds, 0), entries + 1)
    is_hub = stop - start > _BLOCK
    position = _load_position(points, vertex, in_bounds)
    zero = tl.zeros((_BLOCK,), x.dtype.element_ty)
    sums = zero, zero, zero, zero
    for step in range(tl.max(tl.where(is_hub, 0, stop - start).to(tl.int32), 0)):
        sums = _add_neighbor(sums, points, position, graph, start + step, start + step < stop, inverse, TINY)

    lane = tl.min(tl.where(is_hub, lanes, _BLOCK), 0)
    while lane < _BLOCK:
        hub, partial_sums = base + lane, (zero, zero, zero, zero)
        center, end = _load_position(points, hub, True), clamp_index(tl.load(starts + hub + 1), entries + 1)
        for entry in range(clamp_index(tl.load(starts + hub), entries + 1), end, _BLOCK):
            slots = entry + lanes.to(tl.int64)
            partial_sums = _add_neighbor(
                partial_sums, points, center, graph, slots, slots < end, inverse, TINY
            )
        sums = (
            tl.where(lanes == lane, tl.sum(partial_sums[0], 0), sums[0]),
            tl.where(lanes == lane, tl.sum(partial_sums[1], 0), sums[1]),
            tl.where(lanes == lane, tl.sum(partial_sums[2], 0), sums[2]),
            tl.where(lanes == lane, tl.sum(partial_sums[3], 0), sums[3]),
        )
        lane = tl.min(tl.where(is_hub & (lanes > lane), lanes, _BLOCK), 0)

    has_rates = is_given(rates)
    slot = tl.minimum(item, rate_rows - 1) * rate_columns + tl.minimum(vertex, rate_columns - 1)
    factor = divide(tl.load(rates + slot, in_bounds & has_rates, 0), tl.where(sums[3] == 0, 1, sums[3]))
    is_pinned = tl.load(pinned + item * count + vertex, in_bounds & is_given(pinned), 0) != 0
    for axis in tl.static_range(3):
        moved = tl.where(is_pinned, position[axis], position[axis] + factor * sums[axis])
        tl.store(out + (item * count + vertex) * 3 + axis, tl.where(has_rates, moved, sums[axis]), in_bounds)


@triton.jit
def _load_position(points: tl.tensor, index: tl.tensor, mask: tl.tensor) -> tl.tuple:
    pointer = points + index * 3
    return tl.load(pointer, mask, 0), tl.load(pointer + 1, mask, 0), tl.load(pointer + 2, mask, 0)


@triton.jit
def _add_neighbor(
    sums: tl.tuple,
    points: tl.tensor,
    position: tl.tuple,
    graph: tl.tuple,
    slots: tl.tensor,
    mask: tl.tensor,
    inverse: tl.tensor,
    TINY: tl.constexpr,
) -> tl.tuple:
    """Add the neighbor at each of `slots` in the adjacency to the `sums` of x, y, z and the weights."""
    neighbors, edge_ids, weights, weighted, count, edges = graph
    neighbor = _load_position(points, clamp_index(tl.load(neighbors + slots, mask, 0), count), mask)
    edge = clamp_index(tl.load(edge_ids + slots, mask & weighted, 0), edges)
    weight = tl.load(weights + edge, mask & weighted, 1)
    dx, dy, dz = neighbor[0] - position[0], neighbor[1] - position[1], neighbor[2] - position[2]
    if inverse != 0:
        squared = dx * dx + dy * dy + dz * dz
        weight = tl.where(squared <= tl.full((), TINY, squared.dtype), 0, divide(weight, sqrt(squared)))
    return (
        tl.where(mask, sums[0] + weight * dx, sums[0]),
        tl.where(mask, sums[1] + weight * dy, sums[1]),
        tl.where(mask, sums[2] + weight * dz, sums[2]),
        tl.where(mask, sums[3] + weight, sums[3]),
    )
