"""The connectivity that the fused mesh losses need, cached in the form in which they use it."""

from typing import NamedTuple

import torch
from torch import Tensor

from workbench.dispatch import graph
from workbench.dispatch.backends import backend_for
from workbench.dispatch.host import mark_constant


class EdgeTables(NamedTuple):
    """What the edge loss and the Laplacian loss need where they are torch operators around `laplacian`.

    Attributes:
        starts: (E,) each edge's first vertex; `ends` has its second.
        degrees: (V, 1) each vertex's number of neighbors, or 1 if it has none.
        edge_item_ids: (E,) the item of each edge; None for a single mesh.
        num_edges: () or (S,) the number of edges of each item.
        num_connected: () or (S,) the number of its vertices that have a neighbor.
    """

    starts: Tensor
    ends: Tensor
    degrees: Tensor
    edge_item_ids: Tensor | None
    num_edges: Tensor
    num_connected: Tensor


class LossTopology(NamedTuple):
    """The connectivity of a mesh, or of the S items of a MeshBatch.

    Attributes:
        faces: (F, 3) a private copy; `corners` is the same, flattened.
        edge_count: The number of edges of all items together.
        adjacency: For the kernels, with a leading dimension of 1.
        tables: None on the "cpu" backend, which has a kernel for each loss.
    """

    faces: Tensor
    corners: Tensor
    edge_count: int
    adjacency: graph.Adjacency
    tables: EdgeTables | None


class ItemLayout(NamedTuple):
    """How a MeshBatch is packed: its items' numbers of vertices and of faces, and the item of each row."""

    counts: tuple[tuple[int, ...], ...]
    vertex_item_ids: Tensor
    face_item_ids: Tensor


def cached_loss_topology(
    faces: Tensor, num_verts: int, dtype: torch.dtype, layout: ItemLayout | None
) -> LossTopology | None:
    """The cached `LossTopology` of `faces`, with its counts in `dtype`. `layout` is None for a single mesh.

    Returns None if some face has no edge, because it has an index outside its item or names one vertex three
    times.
    """
    counts = None if layout is None else layout.counts
    entry = graph.cache_entry(faces, num_verts)

    def compute() -> LossTopology | None:
        copy = faces.clamp(0, num_verts - 1).contiguous()
        if not torch.equal(copy, faces):
            return None
        if layout is not None and (layout.vertex_item_ids[faces] != layout.face_item_ids[:, None]).any():
            return None
        if (faces == faces[:, :1]).all(1).any():
            return None
        edges, offsets, neighbors, edge_ids = entry.graph(faces)
        mark_constant(copy)
        tables = None if backend_for(faces.device) == "cpu" else _edge_tables(edges, offsets, dtype, layout)
        return LossTopology(
            copy, copy.flatten(), len(edges), (offsets[None], neighbors[None], edge_ids[None]), tables
        )

    return entry.get(("loss topology", dtype, counts), compute)


def _edge_tables(edges: Tensor, offsets: Tensor, dtype: torch.dtype, layout: ItemLayout | None) -> EdgeTables:
    (starts, ends), degrees = edges.unbind(1), offsets.diff()

    def sum_by_item(values: Tensor) -> Tensor:
        if layout is None:
            return values.sum()
        return values.new_zeros(len(layout.counts[0])).index_add_(0, layout.vertex_item_ids, values)

    return EdgeTables(
        starts,
        ends,
        degrees.clamp(min=1).to(dtype)[:, None],
        None if layout is None else layout.vertex_item_ids[starts],
        (sum_by_item(degrees) // 2).to(dtype),
        sum_by_item(degrees.clamp(max=1)).to(dtype),
    )


def side_edges(faces: Tensor, num_verts: int) -> Tensor:
    """(3 F,) the index, plus 1, of the edge from each corner to the next; 0 where there is none."""
    entry = graph.cache_entry(faces, num_verts)

    def compute() -> Tensor:
        edge_idx = entry.face_edges(faces).flatten() + 1
        mark_constant(edge_idx)
        return edge_idx

    return entry.get("side edges", compute)
