"""Edges from faces and adjacency from edges, by sorting."""

import torch
from torch import Tensor

from workbench.checks import invalid_faces


def mesh_edges(faces: Tensor, num_verts: int) -> tuple[Tensor, Tensor]:
    """The undirected edges of `faces` (F, 3), which may be empty or hold indices out of range.

    Returns:
        Edges (E, 2) as sorted pairs in lexicographic order. The edge (F, 3) along each side, from corner i to
        the next: -1 for a side that joins a vertex to itself, and throughout a face with a bad index.
    """
    ends = faces.roll(-1, 1)
    low, high = torch.minimum(faces, ends), torch.maximum(faces, ends)
    real = (low != high) & ~invalid_faces(faces, num_verts)[:, None]
    keys, numbers = (low * num_verts + high)[real].unique(return_inverse=True)
    edges = torch.stack([keys // max(num_verts, 1), keys % max(num_verts, 1)], 1)
    return edges, faces.new_full(faces.shape, -1).masked_scatter(real, numbers)


def adjacency(edges: Tensor, num_verts: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each vertex's neighbours along `edges` (N, E, 2), in the edges' order. E may be 0; loops are left out.

    Returns:
        Offsets (N, V + 1) into two int32 arrays (N, 2 E), which are 0 past the last offset: the neighbours,
        and the edges that lead to them.
    """
    loops = (edges[..., :1] == edges[..., 1:]).expand_as(edges)
    rows, order = edges.masked_fill(loops, num_verts).flatten(1).sort(stable=True)
    vertices = torch.arange(num_verts + 1, device=edges.device).repeat(len(edges), 1)
    used = rows < num_verts
    neighbours = edges.flip(-1).flatten(1).gather(1, order)
    return torch.searchsorted(rows, vertices), (neighbours * used).int(), (order // 2 * used).int()
