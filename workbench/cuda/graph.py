"""Edges from faces and adjacency from edges: torch sorts, and one kernel on either side does all the rest."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.cuda.launch import Kernel, ceil_div, clamped, program_number

_BLOCK = tl.constexpr(128)
_WORK = 1024 * _BLOCK.value  # At most three binary searches for each lane.
_NO_EDGE = tl.constexpr(2**63 - 1)  # The key that sorts last.


def mesh_edges(faces: Tensor, num_verts: int) -> Tensor:
    """See `portable.graph.mesh_edges`. This synchronizes once, for the number of edges."""
    # With a spare key the last distinct one is always _NO_EDGE, and the host need not look at it.
    keys = faces.new_empty(faces.numel() + 1, dtype=torch.int64)
    _key_sides.launch(
        _blocks(len(faces) + 1), _WORK, faces.contiguous(), keys, len(faces), num_verts, warps=4
    )
    keys = keys.unique()
    edges = keys.new_empty((len(keys) - 1, 2))
    _unpack_keys.launch(_blocks(edges.numel()), _WORK, keys, edges, edges.numel(), warps=4)
    return edges


def face_edges(faces: Tensor, edges: Tensor, num_verts: int) -> Tensor:
    """See `portable.graph.face_edges`."""
    numbers = edges.new_empty(faces.shape)
    _find_sides.launch(
        _blocks(len(faces)),
        _WORK,
        *(faces.contiguous(), edges.contiguous(), numbers, len(faces), len(edges), num_verts),
        warps=4,
    )
    return numbers


def adjacency(edges: Tensor, num_verts: int) -> tuple[Tensor, Tensor, Tensor]:
    """See `portable.graph.adjacency`. The edges' ends are sorted by their vertex, as 32-bit keys."""
    items, ends, edges = len(edges), 2 * edges.shape[1], edges.contiguous()
    rows = edges.new_empty((items, ends), dtype=torch.int32)
    _key_ends.launch(_blocks(items * ends), _WORK, edges, rows, items * ends, num_verts, warps=4)
    rows, order = rows.sort(stable=True)
    offsets = order.new_empty((items, num_verts + 1))
    neighbors, edge_ids = torch.empty_like(rows), torch.empty_like(rows)
    blocks = _blocks(max(ends, num_verts + 1))
    _link.launch(
        items * blocks,
        _WORK,
        *(edges, rows, order, offsets, neighbors, edge_ids, ends, num_verts, blocks),
        warps=4,
    )
    return offsets, neighbors, edge_ids


def _blocks(count: int) -> int:
    return ceil_div(count, _BLOCK.value)


@Kernel
def _key_sides(
    first: tl.int64, faces: tl.tensor, keys: tl.tensor, count: tl.int64, num_verts: tl.int64
) -> None:
    """A key for each side of `faces` (count, 3), and _NO_EDGE after them."""
    face = program_number(first) * _BLOCK + tl.arange(0, _BLOCK)
    sides = _side_keys(faces + face * 3, face < count, num_verts)
    for side in tl.static_range(3):
        tl.store(keys + face * 3 + side, sides[side], face * 3 + side <= count * 3)


@Kernel
def _unpack_keys(first: tl.int64, keys: tl.tensor, edges: tl.tensor, ends: tl.int64) -> None:
    end = program_number(first) * _BLOCK + tl.arange(0, _BLOCK)
    key = tl.load(keys + (end >> 1), end < ends, 0)
    tl.store(edges + end, tl.where((end & 1) == 0, key >> 32, key & 0x7FFFFFFF), end < ends)


@Kernel
def _find_sides(
    first: tl.int64,
    faces: tl.tensor,
    edges: tl.tensor,
    numbers: tl.tensor,
    count: tl.int64,
    num_edges: tl.int64,
    num_verts: tl.int64,
) -> None:
    """Each lane counts the sorted `edges` that come before each side of its face, by a binary search."""
    face = program_number(first) * _BLOCK + tl.arange(0, _BLOCK)
    sides = _side_keys(faces + face * 3, face < count, num_verts)
    for side in tl.static_range(3):
        before, left = tl.zeros((_BLOCK,), tl.int64), num_edges
        while left > 0:
            half = (left + 1) >> 1
            edge = edges + (before + half - 1) * 2
            before += tl.where(((tl.load(edge) << 32) | tl.load(edge + 1)) < sides[side], half, 0)
            left -= half
        tl.store(numbers + face * 3 + side, tl.where(sides[side] == _NO_EDGE, -1, before), face < count)


@triton.jit
def _side_keys(corners: tl.tensor, inside: tl.tensor, num_verts: tl.tensor) -> tl.tuple:
    a, b, c = tl.load(corners, inside, 0), tl.load(corners + 1, inside, 0), tl.load(corners + 2, inside, 0)
    valid = (tl.minimum(tl.minimum(a, b), c) >= 0) & (tl.maximum(tl.maximum(a, b), c) < num_verts)
    return _key(a, b, valid), _key(b, c, valid), _key(c, a, valid)


@triton.jit
def _key(a: tl.tensor, b: tl.tensor, valid: tl.tensor) -> tl.tensor:
    """The lower vertex in the upper 32 bits and the higher in the lower, or _NO_EDGE."""
    return tl.where(valid & (a != b), (tl.minimum(a, b) << 32) | tl.maximum(a, b), _NO_EDGE)


@Kernel
def _key_ends(
    first: tl.int64, edges: tl.tensor, rows: tl.tensor, ends: tl.int64, num_verts: tl.int64
) -> None:
    """Each end's vertex, or for a loop `num_verts`, which sorts last."""
    end = program_number(first) * _BLOCK + tl.arange(0, _BLOCK)
    own, other = tl.load(edges + end, end < ends, 0), tl.load(edges + (end ^ 1), end < ends, 0)
    tl.store(rows + end, tl.where(own == other, num_verts, own).to(tl.int32), end < ends)


@Kernel
def _link(
    first: tl.int64,
    edges: tl.tensor,
    rows: tl.tensor,
    order: tl.tensor,
    offsets: tl.tensor,
    neighbors: tl.tensor,
    edge_ids: tl.tensor,
    ends: tl.int64,
    num_verts: tl.int64,
    blocks: tl.int64,
) -> None:
    """From the sorted `rows` (N, ends) and their `order`, lane i writes entry i and vertex i's offset."""
    program = program_number(first)
    item, base = program // blocks, program % blocks * _BLOCK
    place, start = base + tl.arange(0, _BLOCK), item * ends
    used = tl.load(rows + start + place, place < ends, 0x7FFFFFFF) < num_verts
    end = clamped(tl.load(order + start + place, used, 0), ends)
    tl.store(
        neighbors + start + place, tl.load(edges + start + (end ^ 1), used, 0).to(tl.int32), place < ends
    )
    tl.store(edge_ids + start + place, (end >> 1).to(tl.int32), place < ends)

    before, left = tl.zeros((_BLOCK,), tl.int64), tl.where(base <= num_verts, ends, 0)
    while left > 0:
        half = (left + 1) >> 1
        before += tl.where(tl.load(rows + start + before + half - 1) < place, half, 0)
        left -= half
    tl.store(offsets + item * (num_verts + 1) + place, before, place <= num_verts)
