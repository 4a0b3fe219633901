"""Edges from faces, and adjacency from edges. torch sorts, and a kernel before and after does the rest."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.cuda.launch import Kernel, ceil_div, clamp_index, program_index

_BLOCK = tl.constexpr(128)
_WORK = 1024 * _BLOCK.value  # At most three binary searches for each lane.
_NO_EDGE = tl.constexpr(2**63 - 1)  # The key that sorts last.


def mesh_edges(faces: Tensor, num_verts: int) -> Tensor:
    """See `portable.graph.mesh_edges`. This synchronizes once, for the number of edges."""
    # With a spare key the last distinct one is always _NO_EDGE, and the host need not look at it.
    keys = faces.new_empty(faces.numel() + 1, dtype=torch.int64)
    _store_side_keys.launch(
        _num_blocks(len(faces) + 1), _WORK, faces.contiguous(), keys, len(faces), num_verts, warps=4
    )
    keys = keys.unique()
    edges = keys.new_empty((len(keys) - 1, 2))
    _unpack_keys.launch(_num_blocks(edges.numel()), _WORK, keys, edges, edges.numel(), warps=4)
    return edges


def face_edges(faces: Tensor, edges: Tensor, num_verts: int) -> Tensor:
    """See `portable.graph.face_edges`."""
    side_edges = edges.new_empty(faces.shape)
    _find_sides.launch(
        _num_blocks(len(faces)),
        _WORK,
        *(faces.contiguous(), edges.contiguous(), side_edges, len(faces), len(edges), num_verts),
        warps=4,
    )
    return side_edges


def adjacency(edges: Tensor, num_verts: int) -> tuple[Tensor, Tensor, Tensor]:
    """See `portable.graph.adjacency`. The edges' ends are sorted by their vertex, as 32-bit keys."""
    items, ends, edges = len(edges), 2 * edges.shape[1], edges.contiguous()
    rows = edges.new_empty((items, ends), dtype=torch.int32)
    _store_end_keys.launch(_num_blocks(items * ends), _WORK, edges, rows, items * ends, num_verts, warps=4)
    rows, order = rows.sort(stable=True)
    offsets = order.new_empty((items, num_verts + 1))
    neighbors, edge_ids = torch.empty_like(rows), torch.empty_like(rows)
    blocks = _num_blocks(max(ends, num_verts + 1))
    _fill_adjacency.launch(
        items * blocks,
        _WORK,
        *(edges, rows, order, offsets, neighbors, edge_ids, ends, num_verts, blocks),
        warps=4,
    )
    return offsets, neighbors, edge_ids


def _num_blocks(count: int) -> int:
    return ceil_div(count, _BLOCK.value)


@Kernel
def _store_side_keys(
    first_program: tl.int64, faces: tl.tensor, keys: tl.tensor, count: tl.int64, num_verts: tl.int64
) -> None:
    """A key for each side of `faces` (count, 3), and _NO_EDGE after them."""
    face = program_index(first_program) * _BLOCK + tl.arange(0, _BLOCK)
    sides = _side_keys(faces + face * 3, face < count, num_verts)
    for side in tl.static_range(3):
        tl.store(keys + face * 3 + side, sides[side], face * 3 + side <= count * 3)


@Kernel
def _unpack_keys(first_program: tl.int64, keys: tl.tensor, edges: tl.tensor, ends: tl.int64) -> None:
    """Each lane writes one end of `edges` (E, 2), from the upper or lower half of its edge's key."""
    end = program_index(first_program) * _BLOCK + tl.arange(0, _BLOCK)
    key = tl.load(keys + (end >> 1), end < ends, 0)
    tl.store(edges + end, tl.where((end & 1) == 0, key >> 32, key & 0x7FFFFFFF), end < ends)


@Kernel
def _find_sides(
    first_program: tl.int64,
    faces: tl.tensor,
    edges: tl.tensor,
    side_edges: tl.tensor,
    count: tl.int64,
    num_edges: tl.int64,
    num_verts: tl.int64,
) -> None:
    """Each lane counts the sorted `edges` that come before each side of its face, by a binary search."""
    face = program_index(first_program) * _BLOCK + tl.arange(0, _BLOCK)
    sides = _side_keys(faces + face * 3, face < count, num_verts)
    for side in tl.static_range(3):
        before, remaining = tl.zeros((_BLOCK,), tl.int64), num_edges
        while remaining > 0:
            half = (remaining + 1) >> 1
            edge = edges + (before + half - 1) * 2
            before += tl.where(((tl.load(edge) << 32) | tl.load(edge + 1)) < sides[side], half, 0)
            remaining -= half
        tl.store(side_edges + face * 3 + side, tl.where(sides[side] == _NO_EDGE, -1, before), face < count)


@triton.jit
def _side_keys(corners: tl.tensor, in_bounds: tl.tensor, num_verts: tl.tensor) -> tl.tuple:
    a, b, c = (
        tl.load(corners, in_bounds, 0),
        tl.load(corners + 1, in_bounds, 0),
        tl.load(corners + 2, in_bounds, 0),
    )
    valid = (tl.minimum(tl.minimum(a, b), c) >= 0) & (tl.maximum(tl.maximum(a, b), c) < num_verts)
    return _key(a, b, valid), _key(b, c, valid), _key(c, a, valid)


@triton.jit
def _key(a: tl.tensor, b: tl.tensor, valid: tl.tensor) -> tl.tensor:
    """The lower vertex in the upper 32 bits and the higher in the lower, or _NO_EDGE."""
    return tl.where(valid & (a != b), (tl.minimum(a, b) << 32) | tl.maximum(a, b), _NO_EDGE)


@Kernel
def _store_end_keys(
    first_program: tl.int64, edges: tl.tensor, rows: tl.tensor, ends: tl.int64, num_verts: tl.int64
) -> None:
    """Each end's vertex, or for a loop `num_verts`, which sorts last."""
    end = program_index(first_program) * _BLOCK + tl.arange(0, _BLOCK)
    vertex, other = tl.load(edges + end, end < ends, 0), tl.load(edges + (end ^ 1), end < ends, 0)
    tl.store(rows + end, tl.where(vertex == other, num_verts, vertex).to(tl.int32), end < ends)


@Kernel
def _fill_adjacency(
    first_program: tl.int64,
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
    """Write the CSR adjacency from the sorted `rows` (N, ends) and their `order`.

    Lane i writes entry i, and finds the offset of vertex i by a binary search.
    """
    program = program_index(first_program)
    item, base = program // blocks, program % blocks * _BLOCK
    slot, start = base + tl.arange(0, _BLOCK), item * ends
    used = tl.load(rows + start + slot, slot < ends, 0x7FFFFFFF) < num_verts
    end = clamp_index(tl.load(order + start + slot, used, 0), ends)
    tl.store(neighbors + start + slot, tl.load(edges + start + (end ^ 1), used, 0).to(tl.int32), slot < ends)
    tl.store(edge_ids + start + slot, (end >> 1).to(tl.int32), slot < ends)

    before, remaining = tl.zeros((_BLOCK,), tl.int64), tl.where(base <= num_verts, ends, 0)
    while remaining > 0:
        half = (remaining + 1) >> 1
        before += tl.where(tl.load(rows + start + before + half - 1) < slot, half, 0)
        remaining -= half
    tl.store(offsets + item * (num_verts + 1) + slot, before, slot <= num_verts)
