"""Sums over each vertex's neighbors. One lane writes each vertex, so results repeat bit for bit."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.cuda.launch import Kernel, ceil_div, clamped, cost, given, optional, program_number
from workbench.cuda.rounding import divide, root

_BLOCK = tl.constexpr(128)

Adjacency = tuple[Tensor, Tensor, Tensor]


def laplacian(x: Tensor, adjacency: Adjacency, weights: Tensor | None) -> Tensor:
    """See `portable.smoothing.laplacian`."""
    return _sweeps(x, adjacency, weights, False, [None], None, 1)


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
    return _sweeps(x, adjacency, weights, inverse_distance, [*rates], pinned, steps)


def _sweeps(
    x: Tensor,
    adjacency: Adjacency,
    weights: Tensor | None,
    inverse: bool,
    rates: list[Tensor | None],
    pinned: Tensor | None,
    steps: int,
) -> Tensor:
    """One launch for each half step, back and forth between two buffers."""
    (items, count, _), device, entries = x.shape, x.device, adjacency[1].shape[1]
    graph = (
        *(part.contiguous() for part in adjacency),
        optional(weights, x.dtype, device),
        optional(pinned, torch.bool, device),
        *(count, len(adjacency[0]), entries, *_sizes(weights), int(inverse)),
    )
    factors = [(optional(rate, x.dtype, device), *_sizes(rate)) for rate in rates] * steps
    buffers = [x.new_empty(x.shape) for _ in factors[:2]]
    blocks, x = ceil_div(count, _BLOCK.value), x.contiguous()
    work = cost(x, 32 * (ceil_div(entries, blocks) + _BLOCK.value))
    registers = 48 if x.dtype == torch.float32 else 128  # It waits on memory, so wants many threads.
    tiny = torch.finfo(x.dtype).tiny
    for turn, factor in enumerate(factors):
        out = buffers[turn % 2]
        _gather.launch(items * blocks, work, x, out, *factor, *graph, TINY=tiny, warps=4, registers=registers)
        x = out
    return x


def _sizes(table: Tensor | None) -> tuple[int, ...]:
    return (1, 1) if table is None else tuple(table.shape)


@Kernel
def _gather(
    first: tl.int64,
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
    """Weighted sums of the differences to the neighbors; given `rates`, a half step along their mean.

    A lane adds up its own vertex's neighbors in order. A hub with more of them than there are lanes would
    keep the others waiting, so the whole block adds up each of those afterwards.
    """
    program, blocks, lanes = program_number(first), tl.cdiv(count, _BLOCK), tl.arange(0, _BLOCK)
    item, base = program // blocks, program % blocks * _BLOCK
    own, row = base + lanes, tl.minimum(item, graphs - 1)
    inside, points, starts = own < count, x + item * count * 3, offsets + row * (count + 1)
    graph = (
        neighbors + row * entries,
        edge_ids + row * entries,
        weights + tl.minimum(item, weight_rows - 1) * edges,
        given(weights),
        count,
        edges,
    )
    start = clamped(tl.load(starts + own, inside, 0), entries + 1)
    stop = clamped(tl.load(starts + own + 1, inside, 0), entries + 1)
    hubs = stop - start > _BLOCK
    here = _position(points, own, inside)
    zero = tl.zeros((_BLOCK,), x.dtype.element_ty)
    sums = zero, zero, zero, zero
    for step in range(tl.max(tl.where(hubs, 0, stop - start).to(tl.int32), 0)):
        sums = _add_pull(sums, points, here, graph, start + step, start + step < stop, inverse, TINY)

    lane = tl.min(tl.where(hubs, lanes, _BLOCK), 0)
    while lane < _BLOCK:
        hub, shares = base + lane, (zero, zero, zero, zero)
        center, end = _position(points, hub, True), clamped(tl.load(starts + hub + 1), entries + 1)
        for entry in range(clamped(tl.load(starts + hub), entries + 1), end, _BLOCK):
            places = entry + lanes.to(tl.int64)
            shares = _add_pull(shares, points, center, graph, places, places < end, inverse, TINY)
        sums = (
            tl.where(lanes == lane, tl.sum(shares[0], 0), sums[0]),
            tl.where(lanes == lane, tl.sum(shares[1], 0), sums[1]),
            tl.where(lanes == lane, tl.sum(shares[2], 0), sums[2]),
            tl.where(lanes == lane, tl.sum(shares[3], 0), sums[3]),
        )
        lane = tl.min(tl.where(hubs & (lanes > lane), lanes, _BLOCK), 0)

    stepping = given(rates)
    place = tl.minimum(item, rate_rows - 1) * rate_columns + tl.minimum(own, rate_columns - 1)
    factor = divide(tl.load(rates + place, inside & stepping, 0), tl.where(sums[3] == 0, 1, sums[3]))
    held = tl.load(pinned + item * count + own, inside & given(pinned), 0) != 0
    for axis in tl.static_range(3):
        moved = tl.where(held, here[axis], here[axis] + factor * sums[axis])
        tl.store(out + (item * count + own) * 3 + axis, tl.where(stepping, moved, sums[axis]), inside)


@triton.jit
def _position(points: tl.tensor, index: tl.tensor, mask: tl.tensor) -> tl.tuple:
    at = points + index * 3
    return tl.load(at, mask, 0), tl.load(at + 1, mask, 0), tl.load(at + 2, mask, 0)


@triton.jit
def _add_pull(
    sums: tl.tuple,
    points: tl.tensor,
    here: tl.tuple,
    graph: tl.tuple,
    places: tl.tensor,
    live: tl.tensor,
    inverse: tl.tensor,
    TINY: tl.constexpr,
) -> tl.tuple:
    """`sums` of x, y, z and the weights, plus the neighbor at each of `places` in the adjacency."""
    neighbors, edge_ids, weights, weighted, count, edges = graph
    there = _position(points, clamped(tl.load(neighbors + places, live, 0), count), live)
    edge = clamped(tl.load(edge_ids + places, live & weighted, 0), edges)
    weight = tl.load(weights + edge, live & weighted, 1)
    dx, dy, dz = there[0] - here[0], there[1] - here[1], there[2] - here[2]
    if inverse != 0:
        squared = dx * dx + dy * dy + dz * dz
        weight = tl.where(squared <= tl.full((), TINY, squared.dtype), 0, divide(weight, root(squared)))
    return (
        tl.where(live, sums[0] + weight * dx, sums[0]),
        tl.where(live, sums[1] + weight * dy, sums[1]),
        tl.where(live, sums[2] + weight * dz, sums[2]),
        tl.where(live, sums[3] + weight, sums[3]),
    )
