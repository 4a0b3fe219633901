"""Edge collapses, edge flips and ear removals, many at a time, checked to keep the surface manifold.

Nothing here changes a mesh: a `Submesh` lists candidate `Edits`, which `remeshing` then applies. Corners and
halfedges are both numbered 3 * face + i, and a halfedge starts at the corner with its number.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.diagnostics.defects.connectivity import Connectivity
from workbench.diagnostics.defects.indexing import first_occurrence, indices_to_mask, mask_to_indices

# The kinds of edit, and what `Repaired.actions` calls each.
EAR_REMOVAL, EDGE_COLLAPSE, EDGE_FLIP = range(3)
ACTION_NAMES = ("dropped", "collapsed", "flipped")

# Each face has this many edit ids: one for each of its halfedges, in each direction.
_EDITS_PER_FACE = 6
# A vertex with more faces is never collapsed, since the cost of trying its edges is quadratic in that number.
_MAX_FACES_PER_VERTEX = 256


class Edits(NamedTuple):
    """A table of candidate edits to a `Submesh`. An edit has one row for each face that it changes.

    Every new face is a copy of an existing face, its *source face*, with one corner moved to another vertex.
    All fields have the shape (R,).

    Attributes:
        edit_id: The edit that the row belongs to.
        kind: `EAR_REMOVAL`, `EDGE_COLLAPSE` or `EDGE_FLIP`.
        old_face: The face that the row replaces or removes.
        has_new_face: Whether that face is replaced. If it is removed, the fields below have no meaning.
        moved_corner: The corner of the source face that moves.
        destination_corner: A corner at the vertex that it moves to.
        crosses_seam: Whether a seam lies between those corners, so that the new face needs its own copy of
            the destination's vertex.
    """

    edit_id: Tensor
    kind: Tensor
    old_face: Tensor
    has_new_face: Tensor
    moved_corner: Tensor
    destination_corner: Tensor
    crosses_seam: Tensor

    @staticmethod
    def cat(tables: "Sequence[Edits]") -> "Edits":
        return Edits(*map(torch.cat, zip(*tables, strict=True)))

    @property
    def bad_face(self) -> Tensor:
        """The face (R,) that the row's edit was proposed to get rid of."""
        return self.edit_id // _EDITS_PER_FACE

    @property
    def source_face(self) -> Tensor:
        """The face (R,) that the row's new face is made from."""
        return self.moved_corner // 3

    def select(self, rows: Tensor | slice) -> "Edits":
        return Edits(*(column[rows] for column in self))

    def reject(self, row_mask: Tensor) -> "Edits":
        """The table without the edits that have any row under the mask (R,)."""
        return self.select(mask_to_indices(self.reduce_per_edit(row_mask.long()) == 0))

    def reduce_per_edit(self, values: Tensor, reduce: str = "sum") -> Tensor:
        """For each row (R,), the reduction of values (R,) over all the rows of its edit."""
        size = int(self.edit_id.max()) + 1 if len(values) else 0
        reduced = values.new_zeros(size).scatter_reduce_(0, self.edit_id, values, reduce, include_self=False)
        return reduced[self.edit_id]

    def new_corner_values(self, corner_values: Tensor) -> Tensor:
        """The values (R, 3, ...) at the corners of the new faces, from those (N, 3, ...) of the submesh."""
        new = corner_values[self.source_face]
        destination_values = corner_values.flatten(0, 1)[self.destination_corner]
        new[torch.arange(len(new)), self.moved_corner % 3] = destination_values
        return new


def next_corner(corners: Tensor) -> Tensor:
    """The next corner of the same face."""
    return corners - corners % 3 + (corners + 1) % 3


def previous_corner(corners: Tensor) -> Tensor:
    """The previous corner of the same face. It lies opposite the halfedge with the given number."""
    return corners - corners % 3 + (corners + 2) % 3


class Submesh:
    """Some bad faces together with all the proper faces that share a vertex with them, N faces in all.

    Attributes:
        faces: (N, 3) the vertices on the joined surface, renumbered from 0.
        unjoined_faces: (N, 3) the vertices in the whole mesh, which differ across a seam.
        triangles: (N, 3, 3) the positions of the corners.
    """

    def __init__(self, joined_faces: Tensor, unjoined_faces: Tensor, triangles: Tensor) -> None:
        vertices, self.faces = joined_faces.unique(return_inverse=True)
        self.unjoined_faces = unjoined_faces
        self.triangles = triangles
        self._num_verts = len(vertices)
        self._connectivity = Connectivity(self.faces, self._num_verts)

    @cached_property
    def faces_per_halfedge(self) -> Tensor:
        """The number of faces (N, 3) at the edge of each halfedge."""
        return self._connectivity.faces_per_edge[self._connectivity.face_edges]

    @cached_property
    def twins(self) -> Tensor:
        """For each halfedge (3 N,), the other halfedge of its edge. Itself, unless there are exactly two."""
        edges = self._connectivity.face_edges.flatten()
        halfedges = torch.arange(len(edges))
        sums = torch.zeros_like(self._connectivity.faces_per_edge).scatter_add_(0, edges, halfedges)
        return torch.where(self.faces_per_halfedge.flatten() == 2, sums[edges] - halfedges, halfedges)

    def ear_removals(self, faces: Tensor) -> Edits:
        """Edits that remove the ears among some faces (n,): those with at least two boundary edges."""
        ears = faces[(self.faces_per_halfedge[faces] == 1).sum(1) >= 2]
        return Edits(
            edit_id=_EDITS_PER_FACE * ears,
            kind=torch.full_like(ears, EAR_REMOVAL),
            old_face=ears,
            has_new_face=torch.zeros_like(ears, dtype=torch.bool),
            moved_corner=3 * ears,
            destination_corner=3 * ears,
            crosses_seam=torch.zeros_like(ears, dtype=torch.bool),
        )

    def edge_collapses(self, origins: Tensor, destinations: Tensor) -> Edits:
        """Edits that merge the vertex of each origin corner (n,) into that of a corner (n,) of the same face.

        Collapses are left out if they would make the surface non-manifold, or pull its boundary inward.
        """
        vertices, unjoined_vertices = self.faces.flatten(), self.unjoined_faces.flatten()
        is_forward = destinations == next_corner(origins)
        halfedges = torch.where(is_forward, origins, destinations)
        is_boundary_edge = self.faces_per_halfedge.flatten()[halfedges] == 1
        is_allowed = self._is_collapsible_vertex[vertices[origins]]
        is_allowed &= is_boundary_edge | ~self._is_boundary_vertex[vertices[origins]]
        origins, destinations, is_forward, is_boundary_edge = (
            values[is_allowed] for values in (origins, destinations, is_forward, is_boundary_edge)
        )

        # There is a row for each face at the origin. The faces that contain the edge itself disappear.
        row_collapse, corners = self._corners_at(vertices[origins])
        is_destination = self.faces[corners // 3] == vertices[destinations][row_collapse, None]
        has_new_face = ~is_destination.any(1)

        # A seam may run along the edge. Each of its two faces then supplies the destination for its own side.
        twin_rows = mask_to_indices(~has_new_face & (corners != origins[row_collapse]))
        twin_corners = corners[twin_rows]
        at_destination = twin_corners - twin_corners % 3 + is_destination[twin_rows].long().argmax(1)
        twin_origins = origins.index_put((row_collapse[twin_rows],), twin_corners)
        twin_destinations = destinations.index_put((row_collapse[twin_rows],), at_destination)
        on_own_side = unjoined_vertices[corners] == unjoined_vertices[origins[row_collapse]]
        on_twin_side = unjoined_vertices[corners] == unjoined_vertices[twin_origins[row_collapse]]

        edits = Edits(
            edit_id=(2 * origins + is_forward)[row_collapse],
            kind=torch.full_like(corners, EDGE_COLLAPSE),
            old_face=corners // 3,
            has_new_face=has_new_face,
            moved_corner=corners,
            destination_corner=torch.where(
                on_twin_side & ~on_own_side, twin_destinations[row_collapse], destinations[row_collapse]
            ),
            crosses_seam=~(on_own_side | on_twin_side),
        )
        # A disappearing face whose other two edges are both on the boundary would leave a dangling edge.
        num_boundary_edges = (self.faces_per_halfedge[edits.old_face] == 1).sum(1)
        is_dangling = ~has_new_face & (num_boundary_edges - is_boundary_edge[row_collapse].long() == 2)
        return self._reject_nonmanifold(edits.reject(is_dangling))

    def edge_flips(self, halfedges: Tensor) -> Edits:
        """Edits that flip the edge of each halfedge (n,), except where the result would be non-manifold.

        The halfedge's own face is taken to be thin, so both new faces have the twin's face as their source.
        """
        vertices, unjoined_vertices = self.faces.flatten(), self.unjoined_faces.flatten()
        has_twin = self.faces_per_halfedge.flatten() == 2
        # The two faces must be oriented consistently, unless the thin one disagrees with all its neighbors.
        is_inconsistent = has_twin & (vertices[self.twins] == vertices)
        is_flipped_face = is_inconsistent.view(-1, 3)[halfedges // 3].all(1)
        is_allowed = has_twin[halfedges] & (~is_inconsistent[halfedges] | is_flipped_face)
        is_allowed &= vertices[previous_corner(halfedges)] != vertices[previous_corner(self.twins[halfedges])]
        halfedges = halfedges[is_allowed]
        twins = self.twins[halfedges]

        def unjoined_edges(corners: Tensor) -> Tensor:
            ends = torch.stack([unjoined_vertices[corners], unjoined_vertices[next_corner(corners)]], 1)
            return ends.sort().values

        edit_ids = (2 * halfedges).repeat(2)
        edits = Edits(
            edit_id=edit_ids,
            kind=torch.full_like(edit_ids, EDGE_FLIP),
            old_face=torch.cat([halfedges, twins]) // 3,
            has_new_face=torch.ones_like(edit_ids, dtype=torch.bool),
            moved_corner=torch.cat([twins, next_corner(twins)]),
            destination_corner=previous_corner(halfedges).repeat(2),
            crosses_seam=(unjoined_edges(halfedges) != unjoined_edges(twins)).any(1).repeat(2),
        )
        return self._reject_nonmanifold(edits)

    def independent_set(self, edits: Edits, face_ranks: Tensor) -> Edits:
        """A maximal set of the edits in which no two touch the same edge, so that all can be applied at once.

        Of two edits in conflict, the one whose bad face is lower in `face_ranks` (N,) is taken.
        """
        old_keys = self._face_edge_keys(self.faces[edits.old_face])
        new_keys = self._face_edge_keys(edits.new_corner_values(self.faces))
        new_keys = torch.where(edits.has_new_face[:, None], new_keys, old_keys)
        edges, row_edges = torch.cat([old_keys, new_keys], 1).unique(return_inverse=True)
        distinct_face_ranks = face_ranks.argsort(stable=True).argsort()
        ranks = distinct_face_ranks[edits.bad_face] * _EDITS_PER_FACE + edits.edit_id % _EDITS_PER_FACE

        is_edge_taken = torch.zeros_like(edges, dtype=torch.bool)
        chosen = [edits.select(slice(0))]
        while len(ranks):
            lowest_rank = torch.empty_like(edges).scatter_reduce_(
                0,
                row_edges.flatten(),
                ranks.repeat_interleave(row_edges.shape[1]),
                "amin",
                include_self=False,
            )
            is_chosen = edits.reduce_per_edit(lowest_rank[row_edges].amin(1), "amin") == ranks
            chosen.append(edits.select(is_chosen))
            is_edge_taken[row_edges[is_chosen]] = True
            pending = mask_to_indices(edits.reduce_per_edit(is_edge_taken[row_edges].sum(1)) == 0)
            edits, row_edges, ranks = edits.select(pending), row_edges[pending], ranks[pending]
        return Edits.cat(chosen)

    def _reject_nonmanifold(self, edits: Edits) -> Edits:
        """Reject the edits that would create an edge or a face that exists outside the faces they change.

        For a collapse, this is the link condition.
        """
        vertices, face_edges = self.faces.flatten(), self._connectivity.face_edges
        edge_keys = self._edge_keys(*self._connectivity.edges.T)
        num_edges = len(edge_keys)
        edit_edge_keys = edits.edit_id[:, None] * num_edges + face_edges[edits.old_face]
        changed_edges = edit_edge_keys.flatten().sort().values
        new_vertices = vertices[edits.destination_corner]

        is_rejected = torch.zeros_like(edits.has_new_face)
        for fixed_corners in next_corner(edits.moved_corner), previous_corner(edits.moved_corner):
            edge_exists, edges = _find_in_sorted(
                edge_keys, self._edge_keys(new_vertices, vertices[fixed_corners])
            )
            is_changed, _ = _find_in_sorted(changed_edges, edits.edit_id * num_edges + edges)
            is_rejected |= edge_exists & ~is_changed
        fixed_edges = face_edges.flatten()[next_corner(edits.moved_corner)]
        face_exists, _ = _find_in_sorted(self._face_keys, fixed_edges * self._num_verts + new_vertices)
        return edits.reject((is_rejected | face_exists) & edits.has_new_face)

    @cached_property
    def _face_keys(self) -> Tensor:
        """Sorted keys (3 N,), three for each face, which each combine an edge with the opposite vertex."""
        opposite_vertices = self.faces.roll(1, 1)
        keys = self._connectivity.face_edges * self._num_verts + opposite_vertices
        return keys.flatten().sort().values

    @cached_property
    def _is_collapsible_vertex(self) -> Tensor:
        """Mask (V,) of the vertices that are manifold and have no more than `_MAX_FACES_PER_VERTEX` faces."""
        connectivity = self._connectivity
        on_nonmanifold_edge = indices_to_mask(connectivity.nonmanifold_edges, self._num_verts)
        is_nonmanifold = connectivity.is_nonmanifold_vertex | on_nonmanifold_edge
        return ~is_nonmanifold & (self._faces_per_vertex <= _MAX_FACES_PER_VERTEX)

    @cached_property
    def _is_boundary_vertex(self) -> Tensor:
        return indices_to_mask(self._connectivity.boundary_edges, self._num_verts)

    @cached_property
    def _faces_per_vertex(self) -> Tensor:
        return self.faces.flatten().bincount()

    @cached_property
    def _corners_by_vertex(self) -> Tensor:
        return self.faces.flatten().argsort(stable=True)

    def _corners_at(self, vertices: Tensor) -> tuple[Tensor, Tensor]:
        """All corners at some vertices (n,): indices (R,) into `vertices`, and the corners (R,)."""
        queries = torch.repeat_interleave(self._faces_per_vertex[vertices])
        starts = (self._faces_per_vertex.cumsum(0) - self._faces_per_vertex)[vertices]
        offsets = torch.arange(len(queries)) - first_occurrence(queries)
        return queries, self._corners_by_vertex[starts[queries] + offsets]

    def _edge_keys(self, a: Tensor, b: Tensor) -> Tensor:
        """One integer for each undirected edge between the vertices `a` and `b`."""
        return a.minimum(b) * self._num_verts + a.maximum(b)

    def _face_edge_keys(self, faces: Tensor) -> Tensor:
        return self._edge_keys(faces, faces.roll(1, 1))


def _find_in_sorted(sorted_keys: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """Whether each query is among the sorted keys, and if so at which index."""
    indices = torch.searchsorted(sorted_keys, queries).clamp(max=len(sorted_keys) - 1)
    return sorted_keys[indices] == queries, indices
