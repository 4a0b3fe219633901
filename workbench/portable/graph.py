"""Edges from faces and adjacency from edges, by sorting."""

import torch
from torch import Tensor

from workbench.checks import invalid_faces


def mesh_edges(faces: Tensor, num_verts: int) -> Tensor:
    """The undirected edges (E, 2) of `faces` (F, 3), as sorted pairs in lexicographic order.

    `faces` may be empty. No edge joins a vertex to itself, or comes from a face with a bad index.
    """
    keys, is_edge = _sides(faces, num_verts)
    keys = keys[is_edge].unique()
    return torch.stack([keys // max(num_verts, 1), keys % max(num_verts, 1)], 1)


def face_edges(faces: Tensor, edges: Tensor, num_verts: int) -> Tensor:
    """(F, 3) which of the `mesh_edges` lies along each side, from corner i to the next; -1 for none."""
    keys, is_edge = _sides(faces, num_verts)
    edge_keys = edges[:, 0] * num_verts + edges[:, 1]
    return torch.where(is_edge, torch.searchsorted(edge_keys, keys.contiguous()), -1)


def _sides(faces: Tensor, num_verts: int) -> tuple[Tensor, Tensor]:
    """(F, 3) a key that sorts as the side's two vertices do, and whether the side is an edge."""
    ends = faces.roll(-1, 1)
    low, high = torch.minimum(faces, ends), torch.maximum(faces, ends)
    return low * num_verts + high, (low != high) & ~invalid_faces(faces, num_verts)[:, None]


def adjacency(edges: Tensor, num_verts: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each vertex's neighbors along `edges` (N, E, 2), in the edges' order. E may be 0; loops are left out.

    Returns:
        Offsets (N, V + 1) into two int32 arrays (N, 2 E), which are 0 past the last offset: the neighbors,
        and the edges that lead to them.
    """
    loops = (edges[..., :1] == edges[..., 1:]).expand_as(edges)
    rows, order = edges.masked_fill(loops, num_verts).flatten(1).sort(stable=True)
    vertices = torch.arange(num_verts + 1, device=edges.device).repeat(len(edges), 1)
    used = rows < num_verts
    neighbors = edges.flip(-1).flatten(1).gather(1, order)
    return torch.searchsorted(rows, vertices), (neighbors * used).int(), (order // 2 * used).int()
