"""Separating the sheets that meet at a non-manifold edge or vertex, so that closed parts stay closed.

Both fixes first label the corners, so that corners with the same label are to share a vertex. Then
`_split_by_labels` makes the copies of the vertices.
"""

import math

import torch
from torch import Tensor

from workbench.diagnostics.defects.components import connected_components
from workbench.diagnostics.defects.connectivity import Connectivity
from workbench.diagnostics.defects.indexing import first_occurrence, indices_to_mask, mask_to_indices
from workbench.diagnostics.repair.duplicate_faces import is_redundant_face
from workbench.diagnostics.repair.editable_mesh import Actions, EditableMesh

# The angles around an edge are rounded to this many steps. Faces at the same step count as coincident.
_ANGLE_STEPS = 4096
# After this many attempts to pair the faces at an edge, all of them are cut apart.
_MAX_PAIRING_ATTEMPTS = 6
# How many solids may be nested in each other at one edge, and still be paired correctly.
_MAX_NESTING_DEPTH = 8


def cut_nonmanifold_edges(mesh: EditableMesh, edges: Tensor) -> Actions:
    """Cut the surface along its non-manifold edges (n, 2), keeping the faces there in pairs."""
    input_edges = mesh.vertex_map[edges].sort().values
    _split_by_labels(mesh, edge_manifold_labels(mesh.verts, mesh.connectivity))
    return {"cut": input_edges}


def split_nonmanifold_vertices(mesh: EditableMesh, vertices: Tensor) -> Actions:
    """Give each fan at the non-manifold vertices (n,) its own copy of the vertex."""
    connectivity = mesh.connectivity
    _split_by_labels(mesh, _labels_per_fan(connectivity, vertices, connectivity.face_edges))
    return {"split": mesh.vertex_map[vertices]}


def edge_manifold_labels(verts: Tensor, connectivity: Connectivity) -> Tensor:
    """Labels (P, 3) for the corners of the proper faces. Used as faces, they have no non-manifold edge.

    Around each non-manifold edge, the faces are paired across the solid between them. Where a surface touches
    itself along a single edge, that separates neither end of the edge. So the next attempt pairs the faces
    across the gaps between the solids instead.
    """
    proper_ids = connectivity.proper_face_ids
    unjoined_faces = connectivity.faces[proper_ids]
    is_redundant = is_redundant_face(connectivity)[proper_ids]
    labels = connectivity.proper_faces
    for attempt in range(_MAX_PAIRING_ATTEMPTS + 1):
        is_nonmanifold = connectivity.faces_per_edge > 2
        if not is_nonmanifold.any():
            break
        halfedge_edges = connectivity.face_edges.flatten().clone()
        halfedges = mask_to_indices(is_nonmanifold[halfedge_edges])
        twins = halfedges.clone()
        if attempt < _MAX_PAIRING_ATTEMPTS:
            needs_twin = ~is_redundant[halfedges // 3]
            pairing = _HalfedgePairing(connectivity, unjoined_faces, halfedges[needs_twin])
            if attempt == 0:
                pairing.pair_by_vertex_indices()
                pairing.pair_by_sheet()
            pairing.pair_by_angle(verts, across_solid=attempt % 2 == 0)
            twins[needs_twin] = pairing.twins
        # Each pair, and each halfedge that is left over, becomes an edge of its own.
        halfedge_edges[halfedges] = len(connectivity.edges) + halfedges.minimum(twins)
        labels = _labels_per_fan(connectivity, connectivity.edges[is_nonmanifold], halfedge_edges.view(-1, 3))
        distinct_labels, labels = labels.unique(return_inverse=True)
        connectivity = Connectivity(labels, len(distinct_labels))
    return labels


def _labels_per_fan(connectivity: Connectivity, vertices: Tensor, face_edges: Tensor) -> Tensor:
    """Labels (P, 3) for the corners: one for each fan at these vertices, and one for each other vertex.

    `face_edges` (P, 3) is as for `Connectivity.fan_labels`.
    """
    faces, num_verts = connectivity.proper_faces, connectivity.num_verts
    is_selected = indices_to_mask(vertices, num_verts)[faces]
    return torch.where(is_selected, num_verts + connectivity.fan_labels(face_edges), faces)


def _split_by_labels(mesh: EditableMesh, corner_labels: Tensor) -> None:
    """Copy each vertex once for every label (P, 3) among its corners. The first label keeps the original."""
    connectivity = mesh.connectivity
    vertices = mesh.faces[connectivity.proper_face_ids].flatten()
    first_with_label = first_occurrence(corner_labels.flatten())
    first_with_vertex_and_label = first_occurrence(vertices * len(vertices) + first_with_label)
    needs_copy = first_with_vertex_and_label != first_occurrence(vertices)
    first_corners, copy_index = first_with_vertex_and_label[needs_copy].unique(return_inverse=True)
    vertices[needs_copy] = mesh.copy_vertices(vertices[first_corners])[copy_index]
    mesh.faces = mesh.faces.index_put((connectivity.proper_face_ids,), vertices.view(-1, 3))
    if mesh.seams is not None:
        # A cut must not count as a seam, or operators would join it again.
        is_cut_off = first_with_label != first_occurrence(connectivity.proper_faces.flatten())
        new_seam_labels = mesh.seams.max() + 1 + first_with_label[is_cut_off]
        mesh.seams = mesh.seams.index_put((vertices[is_cut_off],), new_seam_labels)
    mesh.invalidate()


class _HalfedgePairing:
    """Chooses a twin for each of some halfedges (H,), among those of the same edge.

    Each `pair_by_` method pairs some of the halfedges that have no twin yet.

    Attributes:
        twins: (H,) the twin of each halfedge, or the halfedge itself while it has none.
    """

    def __init__(self, connectivity: Connectivity, unjoined_faces: Tensor, halfedges: Tensor) -> None:
        self._connectivity = connectivity
        self._unjoined_faces = unjoined_faces
        self._halfedges = halfedges
        self._edges = connectivity.face_edges.flatten()[halfedges]
        self._is_ascending = connectivity.is_ascending.flatten()[halfedges]
        self.twins = halfedges.clone()

    def pair_by_vertex_indices(self) -> None:
        """Pair the halfedges that already share both their vertices before any seam is joined."""
        tails = self._unjoined_faces.flatten()[self._halfedges]
        heads = self._unjoined_faces.roll(-1, 1).flatten()[self._halfedges]
        keys = tails.minimum(heads) * self._connectivity.num_verts + tails.maximum(heads)
        self._pair_by_label(first_occurrence(keys))

    def pair_by_sheet(self) -> None:
        """Pair the halfedges whose faces are connected to each other through manifold edges."""
        edges = self._connectivity.face_edges.flatten()
        manifold = mask_to_indices(self._connectivity.faces_per_edge[edges] == 2)
        first_on_edge = manifold[first_occurrence(edges[manifold])]
        sheets = connected_components(len(edges) // 3, manifold // 3, first_on_edge // 3)
        self._pair_by_label(sheets[self._halfedges // 3])

    def pair_by_angle(self, verts: Tensor, *, across_solid: bool) -> None:
        """Around each edge, match the faces at which a solid (or a gap) begins and ends, like brackets."""
        # The angle grows in the direction of an ascending halfedge's normal, so such a halfedge ends a solid.
        keys = 2 * (self._edges * _ANGLE_STEPS + self._angle_steps(verts)) + ~self._is_ascending
        order = keys.argsort(stable=True)
        is_opening = self._is_ascending != across_solid
        for _ in range(_MAX_NESTING_DEPTH):
            order = order[self._is_unpaired[order]]
            edges = self._edges[order]
            successors = torch.where(edges == edges.roll(-1), order.roll(-1), order[first_occurrence(edges)])
            is_match = is_opening[order] & ~is_opening[successors]
            self._pair(order[is_match], successors[is_match])
        # Faces with inconsistent orientations still close a surface, so the rest is paired in order.
        order = order[self._is_unpaired[order]]
        rank_on_edge = torch.arange(len(order)) - first_occurrence(self._edges[order])
        seconds = mask_to_indices(rank_on_edge % 2 == 1)
        self._pair(order[seconds - 1], order[seconds])

    @property
    def _is_unpaired(self) -> Tensor:
        return self.twins == self._halfedges

    def _pair(self, a: Tensor, b: Tensor) -> None:
        """Pair the halfedges at the indices `a` and `b` of the list."""
        self.twins[a] = self._halfedges[b]
        self.twins[b] = self._halfedges[a]

    def _pair_by_label(self, labels: Tensor) -> None:
        """Pair the unpaired halfedges of an edge where exactly two of them have the same label (H,)."""
        unpaired = mask_to_indices(self._is_unpaired)
        firsts = first_occurrence(labels[unpaired] * len(self._connectivity.edges) + self._edges[unpaired])
        is_second_of_two = (firsts.bincount()[firsts] == 2) & (firsts != torch.arange(len(unpaired)))
        self._pair(unpaired[firsts[is_second_of_two]], unpaired[is_second_of_two])

    def _angle_steps(self, verts: Tensor) -> Tensor:
        """The angle (H,) of each face around its edge, from the edge's first face, in 0 to `_ANGLE_STEPS`."""
        faces, corners = self._halfedges // 3, self._halfedges % 3
        tail, head, apex = (verts[self._unjoined_faces[faces, (corners + i) % 3]].double() for i in range(3))
        is_ascending = self._is_ascending[:, None]
        low, high = torch.where(is_ascending, tail, head), torch.where(is_ascending, head, tail)
        axis = high - low
        normals = torch.linalg.cross(axis, apex - low)
        first_normals = normals[first_occurrence(self._edges)]
        sine = (torch.linalg.cross(first_normals, normals) * axis).sum(1) / axis.norm(dim=1)
        cosine = (first_normals * normals).sum(1)
        revolutions = sine.atan2(cosine).nan_to_num() / math.tau
        return (revolutions * _ANGLE_STEPS).round().long() % _ANGLE_STEPS
