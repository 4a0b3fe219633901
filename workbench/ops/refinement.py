"""Splitting every face into four: the new connectivity, and the data on it. Positions play no part."""

import torch
from torch import Tensor

from workbench.dispatch.graph import face_edges, joined_face_edges, mesh_graph
from workbench.dispatch.indexing import scatter_sum
from workbench.mesh.topology import Topology
from workbench.ops.numerics import safe_norm, safe_normalize

# A face's four children, from its corners (0 to 2) and the middles of its sides (3 to 5).
_CHILDREN = [0, 3, 5, 3, 1, 4, 5, 4, 2, 3, 4, 5]


class Refinement:
    """One step of subdivision of faces whose indices are all in range.

    Each item keeps its vertices, and gets one more for each edge. An edge along a seam gets one on each side,
    so that their data can differ, and these are copies of each other. Face i becomes faces 4 i to 4 i + 3.

    Attributes:
        topology: That of the result.
        parents: (V', 2) the two old vertices between which each new one lies; an old vertex twice for itself.
        sources: (V',) where each new vertex is on the joined surface: the first copy of an old vertex, or V
            plus the number of an edge of the `MeshGraph`.
    """

    def __init__(self, topology: Topology, num_verts: int) -> None:
        faces, seams = topology.faces, topology.seams
        assert faces is not None
        edges, sides = mesh_graph(faces, num_verts, False)[0], face_edges(faces, num_verts, False)
        rows = torch.arange(num_verts + len(edges), device=faces.device)
        self.parents, self.sources = torch.cat([rows[:num_verts, None].expand(-1, 2), edges]), rows
        # A side from a vertex to itself is no edge, and is its own middle.
        middles = torch.where(sides < 0, faces, num_verts + sides)
        if seams is not None:
            joined_sides = joined_face_edges(faces, seams, False)
            side_sources = torch.where(joined_sides < 0, seams[faces], num_verts + joined_sides)
            self.sources = torch.cat([seams, rows[num_verts:]])
            self.sources = self.sources.scatter(0, middles.flatten(), side_sources.flatten())
        children = torch.cat([faces, middles], 1)[:, _CHILDREN].view(-1, 3)

        counts = []
        if topology.vertex_segments is not None and topology.face_segments is not None:
            item_ids = topology.vertex_segments.item_ids[self.parents[:, 0]]
            order = item_ids.argsort(stable=True)
            self.parents, self.sources = self.parents[order], self.sources[order]
            children = rows.scatter(0, order, rows)[children]
            face_counts = [4 * count for count in topology.face_segments.counts]
            counts = [scatter_sum(torch.ones_like(rows), item_ids, len(face_counts)).tolist(), face_counts]
        if seams is not None:
            seams = rows.scatter_reduce(0, self.sources, rows, "amin", include_self=False)[self.sources]
        self.topology = Topology.from_counts(children, seams, counts, faces.device)

    def vertex_field(self, name: str, values: Tensor, axis: int) -> Tensor:
        """Data with a row for each old vertex along `axis`, on the new vertices."""
        first, second = (values.index_select(axis, ends) for ends in self.parents.unbind(1))
        return _between(name, first, second, axis + 1)

    def face_field(self, name: str, values: Tensor, axis: int) -> Tensor:
        """Data with a row for each old face along `axis`, on the new faces. Rows (3, C) belong to corners."""
        if values.ndim != axis + 3 or values.shape[-2] != 3:
            return values.repeat_interleave(4, axis)
        middles = _between(name, values, values.roll(-1, -2), axis + 2)
        return torch.cat([values, middles], -2)[..., _CHILDREN, :].unflatten(-2, (4, 3)).flatten(-4, -3)


def _between(name: str, first: Tensor, second: Tensor, leading_dims: int) -> Tensor:
    """The values halfway between two. Labels cannot be mixed, so they are the first's."""
    if not (first.is_floating_point() or first.is_complex()):
        is_blended = name == "colors" and first.dtype != torch.bool
        return ((first.long() + second.long()) // 2).to(first.dtype) if is_blended else first
    middle = first / 2 + second / 2
    if name != "normals" or first.shape[leading_dims:] != (3,):
        return middle
    rescaled = safe_normalize(middle) * ((safe_norm(first) + safe_norm(second)) / 2)[..., None]
    return torch.where((first == second).all(-1, keepdim=True), middle, rescaled)
