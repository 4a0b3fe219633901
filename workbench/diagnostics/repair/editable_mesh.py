"""The mesh that the fixes edit, which tracks where each vertex, face and corner came from."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import torch
from torch import Tensor

from workbench.diagnostics.defects.batching import PackedMeshes
from workbench.diagnostics.defects.connectivity import Connectivity
from workbench.diagnostics.defects.finder import DefectFinder
from workbench.diagnostics.defects.indexing import first_occurrence, indices_to_mask, mask_to_indices

# Maps what a fix did, such as "dropped", to the input indices of the vertices, faces or edges concerned.
Actions: TypeAlias = dict[str, Tensor]


class EditableMesh:
    """A packed batch during its repair, on the CPU. No vertex ever moves, so only indices are edited.

    Code that assigns to the attributes, rather than calling a method, must then call `invalidate`.

    Attributes:
        input: The meshes before the repair.
        input_finder: Finds their defects.
        requested_fixes: The report keys that are to be fixed.
        faces: (F, 3) indices of the current vertices, with -1 for an invalid index.
        seams: (V,) a label that the copies of a vertex share, or None.
        vertex_map: (V,) the input vertex at whose position each vertex lies.
        face_ids: (F,) the input index of each face, which it keeps when an edit rewrites it.
        face_map: (F,) the input face whose surface each face covers, and whose data it takes. This differs
            from `face_ids` only after an edge flip.
        corner_map: (F, 3) the input corner, numbered 3 * face + i, that each corner came from.
        is_reversed: Mask (F,) of the faces whose orientation was reversed.
        interpolation_faces: (V,) for a vertex that was created on the other side of a seam, the input face in
            which its data is interpolated. -1 for other vertices.
        welded_to: For each input vertex that had faces and was welded, the input vertex that replaces it.
            -1 for other vertices.
    """

    def __init__(self, packed: PackedMeshes, requested_fixes: Collection[str]) -> None:
        self.input = packed
        self.input_finder = packed.make_finder()
        self.requested_fixes = requested_fixes
        self.faces = packed.faces
        self.seams = packed.seams
        self.vertex_map = torch.arange(len(packed.verts))
        self.face_ids = self.face_map = torch.arange(len(packed.faces))
        self.corner_map = torch.arange(packed.faces.numel()).view(-1, 3)
        self.is_reversed = torch.zeros(len(packed.faces), dtype=torch.bool)
        self.interpolation_faces = torch.full_like(self.vertex_map, -1)
        self.welded_to = torch.full_like(self.vertex_map, -1)
        self._finder: DefectFinder | None = self.input_finder

    @property
    def num_verts(self) -> int:
        return len(self.vertex_map)

    @property
    def finder(self) -> DefectFinder:
        """Finds the defects of the current mesh. It is the same object until the next edit."""
        if self._finder is None:
            old, vertex_map = self.input_finder, self.vertex_map
            seams = None if self.seams is None else first_occurrence(self.seams)
            self._finder = DefectFinder(
                old.verts[vertex_map],
                Connectivity(self.faces, self.num_verts, seams),
                old.has_nonfinite_data[vertex_map],
                vertex_item_ids=None if old.vertex_item_ids is None else old.vertex_item_ids[vertex_map],
                is_mesh_vertex=None if old.is_mesh_vertex is None else old.is_mesh_vertex[vertex_map],
            )
        return self._finder

    @property
    def verts(self) -> Tensor:
        """The positions (V, 3) of the current vertices."""
        return self.finder.verts

    @property
    def connectivity(self) -> Connectivity:
        return self.finder.connectivity

    @property
    def is_referenced(self) -> Tensor:
        """Mask (V,) of the vertices that a face uses."""
        return indices_to_mask(self.faces[self.faces >= 0], self.num_verts)

    def positions(self, vertices: Tensor) -> Tensor:
        """The positions (..., 3) of current vertices (...), without building the `finder`."""
        return self.input_finder.verts[self.vertex_map[vertices]]

    def invalidate(self) -> None:
        """Discard the cached `finder`."""
        self._finder = None

    def select_faces(self, selection: Tensor) -> None:
        """Keep only the faces under a mask (F,), or those at some indices, in that order."""
        self.faces = self.faces[selection]
        self.face_ids = self.face_ids[selection]
        self.face_map = self.face_map[selection]
        self.corner_map = self.corner_map[selection]
        self.is_reversed = self.is_reversed[selection]
        self.invalidate()

    def select_vertices(self, indices: Tensor) -> None:
        """Keep only the vertices at these indices, in that order. They must include all that faces use."""
        # The extra entry at the end maps an index of -1 to itself.
        old_to_new = torch.full((self.num_verts + 1,), -1).index_put_((indices,), torch.arange(len(indices)))
        self.faces = old_to_new[self.faces]
        self.vertex_map = self.vertex_map[indices]
        self.interpolation_faces = self.interpolation_faces[indices]
        if self.seams is not None:
            self.seams = self.seams[indices]
        self.invalidate()

    def drop_faces(self, indices: Tensor) -> None:
        if len(indices):
            self.select_faces(~indices_to_mask(indices, len(self.faces)))

    def drop_vertices(self, indices: Tensor) -> None:
        """Drop these vertices, and the faces that use them."""
        if len(indices):
            self.drop_faces(mask_to_indices(torch.isin(self.faces, indices).any(-1)))
            self.select_vertices(mask_to_indices(~indices_to_mask(indices, self.num_verts)))

    def copy_vertices(self, indices: Tensor, interpolation_faces: Tensor | None = None) -> Tensor:
        """Append a copy of each of these vertices (n,), and return the indices (n,) of the copies."""
        copies = self.num_verts + torch.arange(len(indices))
        if interpolation_faces is None:
            interpolation_faces = self.interpolation_faces[indices]
        self.vertex_map = torch.cat([self.vertex_map, self.vertex_map[indices]])
        self.interpolation_faces = torch.cat([self.interpolation_faces, interpolation_faces])
        if self.seams is not None:
            self.seams = torch.cat([self.seams, self.seams[indices]])
        self.invalidate()
        return copies

    def reverse_faces(self, indices: Tensor) -> None:
        """Reverse the orientation of these faces, by swapping their last two corners."""
        self.faces = self.faces.index_put((indices,), self.faces[indices][:, [0, 2, 1]])
        self.corner_map = self.corner_map.index_put((indices,), self.corner_map[indices][:, [0, 2, 1]])
        self.is_reversed = self.is_reversed.index_put((indices,), ~self.is_reversed[indices])
        self.invalidate()

    @contextmanager
    def drop_newly_unreferenced(self) -> Iterator[None]:
        """On leaving the block, drop the vertices that lost their last face in it.

        The block may append vertices, but must not remove or reorder any.
        """
        already_unreferenced = mask_to_indices(~self.is_referenced)
        yield
        is_kept = self.is_referenced.index_fill_(0, already_unreferenced, True)
        if not is_kept.all():
            self.select_vertices(mask_to_indices(is_kept))
