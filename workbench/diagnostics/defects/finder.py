"""Finding the defects that depend on vertex positions."""

from functools import cached_property

import torch
from torch import Tensor

from workbench.checks import degenerate_triangles, nonfinite_points
from workbench.diagnostics.defects.connectivity import Connectivity
from workbench.diagnostics.defects.crossings import find_self_intersecting_faces
from workbench.diagnostics.defects.folds import find_folded_edges
from workbench.diagnostics.defects.indexing import HASH_MULTIPLIER, mask_to_indices
from workbench.diagnostics.defects.inversion import find_inverted_faces
from workbench.diagnostics.defects.triangles import in_chunks, is_thin
from workbench.diagnostics.outliers import is_far_point, is_far_point_packed


class DefectFinder:
    """The defects of vertex positions on a `Connectivity`, each computed lazily and once.

    All indices that it returns are sorted.

    Attributes:
        verts: (V, 3) detached, in float32 or float64.
        connectivity: The faces, and the defects that depend only on them.
        has_nonfinite_data: Mask (V,) of the vertices with NaN or infinity in their data or their faces' data.
        vertex_item_ids: (V,) the batch item of each vertex, if several meshes are packed together.
        is_mesh_vertex: Mask (V,) of the vertices whose item is a mesh and not a point cloud, if it is packed.
    """

    def __init__(
        self,
        verts: Tensor,
        connectivity: Connectivity,
        has_nonfinite_data: Tensor,
        vertex_item_ids: Tensor | None = None,
        is_mesh_vertex: Tensor | None = None,
    ) -> None:
        # Half precision is judged in float32, because that is what the operators compute in.
        self.verts = verts.detach() if verts.dtype == torch.float64 else verts.detach().float()
        self.connectivity = connectivity
        self.has_nonfinite_data = has_nonfinite_data
        self.vertex_item_ids = vertex_item_ids
        self.is_mesh_vertex = is_mesh_vertex

    @cached_property
    def is_nonfinite_vertex(self) -> Tensor:
        """Mask (V,) of the vertices with a NaN or infinite coordinate."""
        return nonfinite_points(self.verts)

    @cached_property
    def nonfinite_faces(self) -> Tensor:
        """The indices of the valid faces with a non-finite vertex."""
        face_ids = self.connectivity.valid_face_ids
        if not self.is_nonfinite_vertex.any():
            return face_ids[:0]
        return face_ids[self.is_nonfinite_vertex[self.connectivity.valid_faces].any(-1)]

    @cached_property
    def far_vertices(self) -> Tensor:
        """The indices of the vertices that are extreme outliers, as `outliers.is_far_point` defines them."""
        vertex_ids, points = self._finite_vertices
        if self.vertex_item_ids is None:
            return vertex_ids[is_far_point(points)]
        return vertex_ids[is_far_point_packed(points, self.vertex_item_ids[vertex_ids])]

    @cached_property
    def unreferenced_vertices(self) -> Tensor:
        """The indices of the vertices that no face uses. A point cloud has none, even among meshes."""
        is_unreferenced = self.connectivity.is_unreferenced_vertex
        if self.is_mesh_vertex is not None:
            is_unreferenced = is_unreferenced & self.is_mesh_vertex
        return mask_to_indices(is_unreferenced)

    @property
    def duplicate_vertices(self) -> Tensor:
        """The indices of the finite vertices at exactly the position of an earlier one."""
        return self.duplicate_vertex_pairs[0]

    @cached_property
    def duplicate_vertex_pairs(self) -> tuple[Tensor, Tensor]:
        """The `duplicate_vertices` (n,), and for each the first vertex (n,) at its position.

        The file readers answer the same question in NumPy, for input that is mostly duplicates. Here they are
        rare, and the vertices may be on any device or inside a `torch.func` transform.
        """
        vertex_ids, points = self._finite_vertices
        integer_dtype = torch.int64 if points.dtype == torch.float64 else torch.int32
        keys = (points + 0.0).view(integer_dtype)  # The sum turns -0.0 into 0.0.
        if self.vertex_item_ids is not None:
            keys = torch.cat([keys, self.vertex_item_ids[vertex_ids, None].to(integer_dtype)], 1)

        # One sort by a hash leaves few candidates for the lexicographic sort that compares them exactly.
        hashes = torch.zeros_like(vertex_ids)
        for column in keys.T:
            hashes = (hashes ^ (hashes >> 32) ^ column) * HASH_MULTIPLIER
        hashes, order = hashes.sort()
        is_tie = hashes[1:] == hashes[:-1]
        candidates = torch.cat([order[1:][is_tie], order[:-1][is_tie]]).unique()
        for column in keys.T:
            candidates = candidates[column[candidates].sort(stable=True).indices]

        is_first = torch.ones_like(candidates, dtype=torch.bool)
        is_first[1:] = (keys[candidates[1:]] != keys[candidates[:-1]]).any(-1)
        firsts = candidates[is_first][is_first.cumsum(0) - 1]
        duplicates, order = candidates[~is_first].sort()
        return vertex_ids[duplicates], vertex_ids[firsts[~is_first][order]]

    @cached_property
    def degenerate_faces(self) -> Tensor:
        """The indices of the valid, finite faces whose area is zero to within rounding."""
        face_ids, is_degenerate = self._thin_faces
        return face_ids[is_degenerate]

    @cached_property
    def sliver_faces(self) -> Tensor:
        """The indices of the faces that are very thin, but not degenerate."""
        face_ids, is_degenerate = self._thin_faces
        return face_ids[~is_degenerate]

    @cached_property
    def self_intersecting_faces(self) -> Tensor:
        """The indices of the valid, finite faces that cross, overlap or touch another face."""
        arguments = self.verts, self.connectivity, self._is_usable_face, self.vertex_item_ids
        return find_self_intersecting_faces(*arguments)

    @cached_property
    def inverted_faces(self) -> Tensor:
        """The indices of the faces of closed parts that are inside out."""
        return find_inverted_faces(self.verts, self.connectivity, self._is_usable_face, self.vertex_item_ids)

    @cached_property
    def folded_edges(self) -> Tensor:
        """The edges (n, 2) whose two faces nearly lie on each other."""
        return find_folded_edges(self.verts, self.connectivity, self.degenerate_faces)

    @cached_property
    def _is_usable_face(self) -> Tensor:
        """Mask (F,) of the valid faces whose corners are finite."""
        return (~self.connectivity.is_invalid_face).index_fill_(0, self.nonfinite_faces, False)

    @cached_property
    def _finite_vertices(self) -> tuple[Tensor, Tensor]:
        """The indices (n,) and the positions (n, 3) of the finite vertices."""
        vertex_ids = mask_to_indices(~self.is_nonfinite_vertex)
        return vertex_ids, self.verts.index_select(0, vertex_ids)

    @cached_property
    def _thin_faces(self) -> tuple[Tensor, Tensor]:
        """The indices (n,) of the slivers and degenerate faces, and the mask (n,) of the degenerate ones."""
        faces, coordinates = self.connectivity.valid_faces, self.verts.T.contiguous()
        thin = mask_to_indices(in_chunks(lambda chunk: is_thin(coordinates, chunk), faces))
        return self.connectivity.valid_face_ids[thin], degenerate_triangles(self.verts[faces[thin]])
