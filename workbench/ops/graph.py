"""The weighted graphs that smoothing and the mesh losses use: a mesh's edges, or its nearest neighbors."""

from dataclasses import dataclass

import torch
from torch import Tensor

from workbench.dispatch.graph import (
    Adjacency,
    adjacency,
    face_edges,
    joined_face_edges,
    joined_graph,
    mesh_graph,
)
from workbench.dispatch.indexing import scatter_sum, sum_by_edge, take_rows
from workbench.dispatch.modes import is_tracing
from workbench.dispatch.scaling import to_safe_scale
from workbench.dispatch.smoothing import edge_vectors, laplacian
from workbench.mesh.topology import Segments
from workbench.ops.cloud import Cloud
from workbench.ops.cotangents import half_cotangents
from workbench.ops.masks import mask_and, masked
from workbench.ops.neighbors import Neighbors, search_kernel
from workbench.ops.numerics import dot
from workbench.ops.options import Weighting
from workbench.ops.seams import any_copy, is_first_copy
from workbench.ops.surface import Surface


@dataclass
class Graph:
    """Undirected edges, each listed once.

    Attributes:
        edges: (..., E, 2). A loop from a vertex to itself is a placeholder, and counts for nothing.
        adjacency: The same edges by vertex, for the kernels.
        valid: (..., E) the edges that belong to a valid face; None for all.
    """

    edges: Tensor
    adjacency: Adjacency
    valid: Tensor | None = None

    def laplacian(self, x: Tensor, weights: Tensor | None) -> Tensor:
        """(..., V, 3) each vertex's weighted sum of the differences to its neighbors."""
        return laplacian(x, weights, self.edges, *self.adjacency)

    def weighted_degrees(self, weights: Tensor | None) -> Tensor:
        """(..., V) each vertex's sum of weights or, without any, its number of neighbors."""
        offsets = self.adjacency[0]
        if weights is None:
            return offsets[..., 1:] - offsets[..., :-1]
        count = offsets.shape[-1] - 1
        starts, ends = self.edges[..., 0], self.edges[..., 1]
        return scatter_sum(weights, starts, count) + scatter_sum(weights, ends, count)

    def inverse_lengths(self, x: Tensor) -> Tensor:
        """(..., E) 1 over each edge's length. An edge of zero length has no direction, and gets 0."""
        vectors = edge_vectors(x, self.edges)
        squared = dot(vectors, vectors)
        usable = mask_and(self.valid, ~(squared <= torch.finfo(x.dtype).tiny))
        return masked(torch.where(usable, squared, 1).sqrt().reciprocal(), usable)


class MeshGraph(Graph):
    """The edges of a mesh's valid faces. Across a seam they join the first copies of their ends."""

    def __init__(self, surface: Surface) -> None:
        faces = surface.faces if surface.topology.faces is None else surface.topology.faces
        seams = surface.topology.seams
        num_verts_or_seams = surface.verts.shape[-2] if seams is None else seams
        self._operator_args = faces, num_verts_or_seams, is_tracing()
        find_edges = mesh_graph if seams is None else joined_graph
        edges, offsets, neighbors, edge_ids = find_edges(*self._operator_args)
        self._cached_face_edges: Tensor | None = None
        super().__init__(edges, (offsets, neighbors, edge_ids))
        self._surface = surface
        # The kernel leaves out only the faces with an index outside all V vertices. Other invalid faces,
        # with a bad vertex or an index into another item, need a mask.
        if surface.valid is not None and (surface.bad_verts is not None or surface.packed):
            valid_sides = surface.valid.long()[..., None].expand(*surface.valid.shape, 3)
            self.valid = self.sum_over_sides(valid_sides) > 0

    @property
    def _face_edges(self) -> Tensor:
        """(F, 3) the edge along each side of each face, or -1. Lazy, since most smoothing needs none."""
        if self._cached_face_edges is None:
            seamless = self._surface.topology.seams is None
            find_face_edges = face_edges if seamless else joined_face_edges
            self._cached_face_edges = find_face_edges(*self._operator_args)
        return self._cached_face_edges

    def sum_over_sides(self, values: Tensor) -> Tensor:
        """(..., E) the sum along each edge of `values` (..., F, 3), one for each side of each face."""
        return sum_by_edge(values, self._face_edges, self.edges.shape[0])

    def at_sides(self, values: Tensor) -> Tensor:
        """(..., F, 3) the per-edge `values` (..., E) on each side of each face; 0 where it is no edge."""
        padded = torch.nn.functional.pad(values, (1, 0))
        return padded.index_select(-1, self._face_edges.flatten() + 1).unflatten(-1, self._face_edges.shape)

    def boundary(self) -> Tensor:
        """Mask (..., V) of the ends of edges that belong to just one valid face with distinct corners."""
        has_three_edges = mask_and(self._surface.valid, (self._face_edges >= 0).all(-1)).long()
        face_counts = self.sum_over_sides(has_three_edges[..., None].expand(*has_three_edges.shape, 3))
        return self.weighted_degrees((face_counts == 1).long()) > 0

    def cotangents(self) -> Tensor:
        """(..., E) half the cotangents opposite each edge, summed and clamped at 0. Flat faces add none."""
        return half_cotangents(self._surface, self._face_edges, self.edges.shape[0]).clamp(min=0)


def fixed_weights(graph: Graph, weighting: Weighting, dtype: torch.dtype) -> Tensor | None:
    """The part (..., E) of the weights that smoothing does not change; None for all 1."""
    if weighting == "cotangent" and isinstance(graph, MeshGraph):
        return graph.cotangents()
    return None if graph.valid is None else graph.valid.to(dtype)


def neighbor_graph(surface: Surface, k: int) -> Graph:
    """An edge wherever either vertex is among the other's k nearest, within the same item."""
    valid = None if surface.bad_verts is None else ~surface.bad_verts
    seams = surface.topology.seams
    if seams is not None:
        valid = mask_and(None if valid is None else any_copy(valid, seams), is_first_copy(seams))
    dists, idx = _nearest_others(surface.verts.detach(), valid, surface.topology.vertex_segments, k)
    starts = torch.arange(idx.shape[-2], device=idx.device)[:, None].expand_as(idx)
    ends = torch.where(idx >= 0, idx, starts)

    def gather_at_neighbors(values: Tensor) -> Tensor:
        return take_rows(values, ends.flatten(-2)).view(idx.shape)

    # Distances are symmetric and ties go to the lower index, so i is in j's list if it beats j's last entry.
    last_dist, last_idx = gather_at_neighbors(dists[..., -1:]), gather_at_neighbors(idx[..., -1:])
    mutual = (last_idx < 0) | (dists < last_dist) | ((dists == last_dist) & (starts <= last_idx))
    is_duplicate = mutual & (ends < starts)  # The other end lists this edge too, so here it becomes a loop.
    edges = torch.stack([starts, torch.where(is_duplicate, starts, ends)], -1).flatten(-3, -2)
    offsets, neighbors, edge_ids = adjacency(edges, idx.shape[-2])
    return Graph(edges, (offsets, neighbors, edge_ids))


def _nearest_others(verts: Tensor, valid: Tensor | None, segments: Segments | None, k: int) -> Neighbors:
    """The neighbors (..., V, k) of each vertex in its item, at a scale at which their squares stay in range.

    k is reduced to what the largest item can give.
    """
    item_ids = None if segments is None else segments.item_ids
    largest = verts.shape[-2] if segments is None else max([0, *segments.counts])
    cloud = Cloud(to_safe_scale(masked(verts, valid, 1), item_ids), valid, None, item_ids)
    return search_kernel(cloud, cloud, min(k, max(largest - 1, 1)), exclude_self=True)
