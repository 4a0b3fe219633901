"""What the mesh losses need of a topology, in the form they use it, so that a warm call derives nothing."""

from typing import NamedTuple

import torch
from torch import Tensor

from workbench.checks import invalid_faces
from workbench.dispatch import graph
from workbench.dispatch.host import mark_constant


class LossTables(NamedTuple):
    """Constants of a topology.

    Attributes:
        faces: (F, 3) a copy that nobody edits; `corners` is the same, flattened.
        starts: (E,) each edge's first vertex; `ends` has its second.
        adjacency: For the kernels, with a leading dimension of 1.
        degrees: (V, 1) each vertex's number of neighbors, or 1 if it has none.
        edge_items: (E,) the item of each edge; None for a single mesh.
        num_edges: () or (S,) the edges of each item.
        num_used: () or (S,) its vertices that have a neighbor.
    """

    faces: Tensor
    corners: Tensor
    starts: Tensor
    ends: Tensor
    adjacency: graph.Adjacency
    degrees: Tensor
    edge_items: Tensor | None
    num_edges: Tensor
    num_used: Tensor


class Packing(NamedTuple):
    """How a MeshBatch divides: its items' numbers of vertices and of faces, and the item of each row."""

    counts: tuple[tuple[int, ...], ...]
    vertex_owners: Tensor
    face_owners: Tensor


def loss_tables(
    faces: Tensor, num_verts: int, dtype: torch.dtype, packing: Packing | None
) -> LossTables | None:
    """None if some face has no edge: it has an index outside its item, or names one vertex three times.

    Numbers are in `dtype`.
    """
    owners = None if packing is None else packing.vertex_owners

    def derive() -> LossTables | None:
        if invalid_faces(faces, num_verts).any():
            return None
        if packing is not None and (packing.vertex_owners[faces] != packing.face_owners[:, None]).any():
            return None
        if (faces == faces[:, :1]).all(1).any():
            return None
        edges, offsets, neighbors, edge_ids = graph.mesh_graph(faces, num_verts, False)
        (starts, ends), degrees = edges.unbind(1), offsets.diff()
        copy = faces.clone(memory_format=torch.contiguous_format)
        mark_constant(copy)

        def by_item(values: Tensor) -> Tensor:
            if packing is None:
                return values.sum()
            return values.new_zeros(len(packing.counts[0])).index_add_(0, packing.vertex_owners, values)

        return LossTables(
            copy,
            copy.flatten(),
            starts,
            ends,
            (offsets[None], neighbors[None], edge_ids[None]),
            degrees.clamp(min=1).to(dtype)[:, None],
            None if owners is None else owners[starts],
            (by_item(degrees) // 2).to(dtype),
            by_item(degrees.clamp(max=1)).to(dtype),
        )

    return graph.derived(faces, num_verts, ("loss tables", dtype, packing and packing.counts), derive)


def side_edges(faces: Tensor, num_verts: int) -> Tensor:
    """(3 F,) the edge from each corner to the next: counted from 1, with 0 for none."""

    def derive() -> Tensor:
        numbers = graph.face_edges(faces, num_verts, False).flatten() + 1
        mark_constant(numbers)
        return numbers

    return graph.derived(faces, num_verts, "side edges", derive)
