"""Defects that depend only on the faces, and the edges and fans that they are found from."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.checks import invalid_faces
from workbench.diagnostics.defects.components import connected_components, two_coloring
from workbench.diagnostics.defects.indexing import (
    first_occurrence,
    index_dtype,
    indices_to_mask,
    mask_to_indices,
    select_rows,
)
from workbench.dispatch import kernels
from workbench.dispatch.backends import force_backend, forced_backend
from workbench.mesh import Mesh
from workbench.torch_internals import is_transform_active

# The quick test for manifold vertices walks around at most this many edges of each.
_MAX_WALK_STEPS = 9


def faces_of(mesh: Mesh) -> Tensor:
    """The faces (F, 3) of a mesh. For a point cloud, F is 0."""
    return mesh.verts.new_empty((0, 3), dtype=torch.int64) if mesh.faces is None else mesh.faces


class Hinges(NamedTuple):
    """The H edges that have exactly two faces, not counting duplicates.

    Attributes:
        edge_ids: (H,) their rows in `Connectivity.edges`.
        face_a, face_b: (H,) their faces, among the proper faces.
        is_consistent: Mask (H,) of those along which the two faces run in opposite directions.
    """

    edge_ids: Tensor
    face_a: Tensor
    face_b: Tensor
    is_consistent: Tensor


class Parts(NamedTuple):
    """The N sets of proper faces that are connected through hinges. A duplicate face is a part by itself.

    Attributes:
        face_parts: (P,) the part of each proper face.
        first_faces: (N,) the first proper face of each part.
        is_closed: Mask (N,) of the parts that have no rim, are oriented consistently, and have only one side.
    """

    face_parts: Tensor
    first_faces: Tensor
    is_closed: Tensor


class Connectivity:
    """The edges, fans and topological defects of faces (F, 3), each computed lazily and once.

    It holds no positions, so meshes with the same faces can share it. Unlike a mesh's `Topology`, which
    serves the operators, it can analyze faces with invalid indices. These terms are used here and in
    `repair`:

    - A *valid* face uses only vertices that exist.
    - A *proper* face is a valid face with three different vertices. Only those have edges and an
      orientation. There are P of them, and E edges.
    - *Halfedge* i of a face runs from its corner i to its corner i + 1, and is what the operators call
      a side. Where halfedges or corners are numbered, the number is 3 * face + i.
    - A *fan* is a set of faces around one vertex that are connected through the edges at that vertex.
    - An edge is *open* if it has an odd number of faces, not counting duplicates. Usually that number is 1.
    - A *hinge* is an edge that has exactly two faces, not counting duplicates.
    - The *joined* surface is the mesh with the copies of each vertex along its seams merged. Edges, fans and
      duplicate faces are those of the joined surface.

    Attributes:
        seams: (V,) the first copy of each vertex, as in `Mesh.seams`, or None.
    """

    def __init__(self, faces: Tensor, num_verts: int, seams: Tensor | None = None) -> None:
        self.faces = faces
        self.num_verts = num_verts
        self.seams = seams

    @staticmethod
    def of(mesh: Mesh) -> "Connectivity":
        """The connectivity of a mesh, or the one that all its batch dimensions share."""
        return Connectivity(faces_of(mesh), mesh.verts.shape[-2], mesh.seams)

    # The joined surface

    @cached_property
    def joined_vertices(self) -> Tensor | None:
        """For each vertex (V,), the lowest copy that it is merged with. None if there are no seams.

        Copies are merged only where open edges meet. An edge that two faces already share by index is closed,
        so two closed bodies that touch stay separate.
        """
        if self.seams is None:
            return None
        unjoined, seams = Connectivity(self.faces, self.num_verts), self.seams
        is_open = unjoined.unique_faces_per_edge % 2 == 1
        open_edges = unjoined.edges[is_open]
        open_edges = open_edges.gather(1, seams[open_edges].argsort(dim=1))
        low, high = seams[open_edges].T
        _, group, group_sizes = (low * self.num_verts + high).unique(return_inverse=True, return_counts=True)
        links = [
            torch.stack([open_edges, open_edges[first_occurrence(group)]], -1).view(-1, 2),
            # An open edge between two copies of one vertex, as at the pole of a UV sphere, is a point.
            open_edges[low == high],
        ]
        is_unmatched = group_sizes[group] == 1
        if is_unmatched.any():
            is_unmatched_edge = is_open.masked_scatter(is_open, is_unmatched)
            links.append(_links_to_duplicates(unjoined, seams, is_unmatched_edge))
        return connected_components(self.num_verts, *torch.cat(links).T)

    @cached_property
    def joined_faces(self) -> Tensor:
        """The faces (F, 3) of the joined surface. Invalid faces are left as they are."""
        if self.joined_vertices is None:
            return self.faces
        return self.faces.index_put((self.valid_face_ids,), self.joined_vertices[self.valid_faces])

    # Faces

    @cached_property
    def is_invalid_face(self) -> Tensor:
        """Mask (F,) of the faces that use a vertex which does not exist."""
        return invalid_faces(self.faces, self.num_verts)

    @cached_property
    def valid_face_ids(self) -> Tensor:
        """The indices (N,) of the valid faces. Only those faces may be used to index vertices."""
        return mask_to_indices(~self.is_invalid_face)

    @cached_property
    def valid_faces(self) -> Tensor:
        """The vertices (N, 3) of the valid faces, as the mesh gives them."""
        return select_rows(self.faces, self.valid_face_ids)

    @cached_property
    def proper_face_ids(self) -> Tensor:
        """The indices (P,) of the proper faces."""
        a, b, c = self.joined_faces.T
        return mask_to_indices(~self.is_invalid_face & (a != b) & (b != c) & (c != a))

    @cached_property
    def proper_faces(self) -> Tensor:
        """The vertices (P, 3) of the proper faces, on the joined surface."""
        return select_rows(self.joined_faces, self.proper_face_ids)

    @cached_property
    def first_equal_face(self) -> Tensor:
        """For each face (F,), the first face with the same three vertices in any order. Itself if invalid."""
        valid_ids = self.valid_face_ids
        a, b, c = select_rows(self.joined_faces, valid_ids).T
        low, high = a.minimum(b).minimum(c), a.maximum(b).maximum(c)
        # This is low * V + middle, computed in place from middle = a + b + c - low - high.
        pair_keys = low.mul_(self.num_verts - 1).add_(a).add_(b).add_(c).sub_(high)
        if self.num_verts**3 >= 2**63:
            # Three indices no longer fit in one integer, but the rank of a pair and one index do.
            pair_keys = pair_keys.unique(return_inverse=True)[1]
        keys, order = pair_keys.mul_(self.num_verts).add_(high).sort(stable=True)
        duplicates = mask_to_indices(keys[1:] == keys[:-1]) + 1
        firsts = torch.searchsorted(keys, keys[duplicates])
        face_ids = torch.arange(len(self.faces), device=keys.device)
        return face_ids.index_put_((valid_ids[order[duplicates]],), valid_ids[order[firsts]])

    @cached_property
    def is_duplicate_face(self) -> Tensor:
        """Mask (F,) of the valid faces that have the same three vertices, in any order, as an earlier one."""
        return self.first_equal_face != torch.arange(len(self.faces), device=self.faces.device)

    def with_duplicates(self, face_ids: Tensor) -> Tensor:
        """The sorted indices of some faces (n,) that are no duplicates, and of all their duplicates."""
        if len(face_ids) == 0:
            return face_ids
        return mask_to_indices(indices_to_mask(face_ids, len(self.faces))[self.first_equal_face])

    # Edges

    @property
    def edges(self) -> Tensor:
        """The edges (E, 2) of the proper faces, as sorted pairs in lexicographic order."""
        return self._edges_and_face_edges[0]

    @property
    def face_edges(self) -> Tensor:
        """The edge (P, 3) of each halfedge of each proper face."""
        return self._edges_and_face_edges[1]

    @cached_property
    def _edges_and_face_edges(self) -> tuple[Tensor, Tensor]:
        faces = self.proper_faces
        if len(faces) == 0:
            return faces[:, :2], faces
        # The kernels are called directly, since the operators would also build and cache an adjacency.
        # Inside a `torch.func` transform, tensors have no memory that a compiled kernel could read.
        with force_backend("portable" if is_transform_active() else forced_backend()):
            edges = kernels.mesh_edges(faces, self.num_verts)
            return edges, kernels.face_edges(faces, edges, self.num_verts)

    @cached_property
    def faces_per_edge(self) -> Tensor:
        """The number of faces (E,) at each edge: 1 on a boundary, and more than 2 if it is non-manifold."""
        return self.face_edges.flatten().bincount(minlength=len(self.edges))

    @cached_property
    def unique_faces_per_edge(self) -> Tensor:
        """The number of faces (E,) at each edge, not counting duplicate faces."""
        duplicate_edges = self.face_edges[select_rows(self.is_duplicate_face, self.proper_face_ids)]
        return self.faces_per_edge - duplicate_edges.flatten().bincount(minlength=len(self.edges))

    @cached_property
    def hinges(self) -> Hinges:
        """The edges that have exactly two faces, with those faces."""
        halfedge_edges = self.face_edges.flatten()
        duplicates = mask_to_indices(select_rows(self.is_duplicate_face, self.proper_face_ids))
        edge_ids = mask_to_indices(self.unique_faces_per_edge == 2)

        def reduce_per_edge(values: Tensor, reduce: str) -> Tensor:
            """Reduce values (P, 3) or (P, 1) over the halfedges of each hinge, ignoring duplicate faces."""
            values = values.expand(-1, 3).index_fill(0, duplicates, 0).flatten()
            reduced = values.new_zeros(len(self.edges)).scatter_reduce_(0, halfedge_edges, values, reduce)
            return select_rows(reduced, edge_ids)

        face_ids = torch.arange(len(self.proper_face_ids), device=edge_ids.device)[:, None]
        face_a = reduce_per_edge(face_ids, "amax")
        face_b = reduce_per_edge(face_ids, "sum").sub_(face_a)
        return Hinges(edge_ids, face_a, face_b, reduce_per_edge(self.is_ascending.byte(), "sum") == 1)

    @property
    def boundary_edges(self) -> Tensor:
        """The edges (n, 2) that have one face."""
        return self.unjoined_edges(self.faces_per_edge == 1)

    @property
    def nonmanifold_edges(self) -> Tensor:
        """The edges (n, 2) that have more than two faces."""
        return self.unjoined_edges(self.faces_per_edge > 2)

    def unjoined_edges(self, edge_mask: Tensor) -> Tensor:
        """The sorted edges (n, 2) under a mask (E,), each as the two vertices that its first face uses."""
        if self.joined_vertices is None:
            return self.edges[edge_mask]
        halfedges = mask_to_indices(edge_mask[self.face_edges].flatten())
        halfedges = halfedges[first_occurrence(self.face_edges.flatten()[halfedges]).unique()]
        faces = select_rows(self.faces, self.proper_face_ids)
        tails, heads = faces.flatten()[halfedges], faces.roll(-1, 1).flatten()[halfedges]
        pairs = torch.stack([tails, heads], 1).sort().values
        return pairs[(pairs[:, 0] * self.num_verts + pairs[:, 1]).argsort()]

    # Vertices

    @cached_property
    def is_unreferenced_vertex(self) -> Tensor:
        """Mask (V,) of the vertices that no face uses. A point cloud has none."""
        used = self.faces.flatten()
        if self.is_invalid_face.any():
            used = used[(used >= 0) & (used < self.num_verts)]
        is_unreferenced = torch.full((self.num_verts,), len(self.faces) > 0, device=used.device)
        return is_unreferenced.scatter_(0, used, False)

    @cached_property
    def is_nonmanifold_vertex(self) -> Tensor:
        """Mask (V,) of the vertices that have more than one fan."""
        if len(self.proper_face_ids) == 0:
            return torch.zeros_like(self.is_unreferenced_vertex)
        outgoing, incoming = self._edge_ends_at_corners(self.face_edges)
        is_candidate = ~self._has_one_small_closed_fan(outgoing, incoming)
        corners = mask_to_indices(is_candidate.index_select(0, self.proper_faces.flatten()))
        ends, links = torch.stack([outgoing[corners], incoming[corners]]).unique(return_inverse=True)
        roots = connected_components(len(ends), *links)
        is_root = roots == torch.arange(len(ends), device=ends.device)
        fan_vertices = self.edges.flatten()[ends[is_root]]
        return fan_vertices.bincount(minlength=self.num_verts) > 1

    def fan_labels(self, face_edges: Tensor) -> Tensor:
        """A label (P, 3) for each corner, which the corners of one fan share.

        Args:
            face_edges: (P, 3) `self.face_edges`, or a copy that cuts the surface by giving some halfedges new
                edge numbers, from E up to E + 3 P.
        """
        outgoing, incoming = self._edge_ends_at_corners(face_edges)
        num_ends = 2 * (len(self.edges) + face_edges.numel())
        return connected_components(num_ends, outgoing, incoming)[outgoing].view(-1, 3)

    def _edge_ends_at_corners(self, face_edges: Tensor) -> tuple[Tensor, Tensor]:
        """The two edge ends (3 P,) that meet in each corner: of its outgoing and of its incoming halfedge.

        Edge e has the end 2 e at its lower vertex, and the end 2 e + 1 at its higher one. Each corner links
        two ends, and a fan is a connected component of those links.
        """
        dtype = index_dtype(4 * face_edges.numel())
        head_ends = face_edges.to(dtype, copy=True).mul_(2).add_(self.is_ascending)
        tail_ends = head_ends ^ 1
        return tail_ends.flatten(), head_ends.roll(1, 1).flatten()

    def _has_one_small_closed_fan(self, outgoing: Tensor, incoming: Tensor) -> Tensor:
        """Mask (V,) of the vertices where a short walk from face to face passes every edge and returns.

        That shows nearly every vertex of an ordinary mesh to be manifold, at a fraction of the cost of
        finding connected components.
        """
        end_vertices = self.edges.flatten()
        ends = torch.arange(len(end_vertices), dtype=outgoing.dtype, device=end_vertices.device)
        current = start = ends.new_zeros(self.num_verts).scatter_(0, end_vertices, ends)
        next_end = ends.index_put_((outgoing,), incoming)
        is_walking = torch.ones_like(start, dtype=torch.bool)
        steps = torch.ones_like(start, dtype=torch.uint8)
        for _ in range(_MAX_WALK_STEPS):
            current = next_end.index_select(0, current)
            is_walking &= current != start
            steps += is_walking
        return ~is_walking & (steps == end_vertices.bincount(minlength=self.num_verts))

    # Orientation

    @cached_property
    def is_ascending(self) -> Tensor:
        """Mask (P, 3) of the halfedges that run from the lower vertex index to the higher."""
        a, b, c = self.proper_faces.T
        return torch.stack([a < b, b < c, c < a], 1)

    def halfedge_balance(self, face_mask: Tensor) -> Tensor:
        """For each edge (E,), its ascending minus its descending halfedges in the faces under a mask (F,).

        It is zero at every edge of a closed surface that is oriented consistently.
        """
        selected = select_rows(face_mask, self.proper_face_ids)
        signs = (2 * self.is_ascending[selected] - 1).flatten()
        return torch.zeros_like(self.faces_per_edge).index_add_(0, self.face_edges[selected].flatten(), signs)

    @cached_property
    def flipped_faces(self) -> Tensor:
        """The indices of the faces that are oriented against the majority of their component.

        In a tie, the component's first face sets the orientation. Components are connected only through edges
        of exactly two faces, not counting duplicates.
        """
        _, face_a, face_b, is_consistent = self.hinges
        if is_consistent.all():
            return face_a[:0]
        # Consistent patches are found first, so a surface that cannot be oriented keeps the cut that it has.
        face_patch = self._face_patches

        # Patches that meet at an inconsistent edge have opposite orientations, and their faces vote.
        inconsistent = mask_to_indices(~is_consistent)
        opposed_pairs = torch.stack([face_patch[face_a[inconsistent]], face_patch[face_b[inconsistent]]])
        patches, links = opposed_pairs.unique(return_inverse=True)
        roots, opposes_root = two_coloring(len(patches), *links)
        votes = face_patch.bincount()[patches] * (2 * opposes_root - 1)
        is_root_outvoted = torch.zeros_like(roots).scatter_add_(0, roots, votes)[roots] > 0
        is_flipped_patch = torch.zeros_like(face_patch, dtype=torch.bool)
        is_flipped_patch.index_fill_(0, patches[opposes_root ^ is_root_outvoted], True)
        return self.proper_face_ids[mask_to_indices(is_flipped_patch.index_select(0, face_patch))]

    @cached_property
    def _face_patches(self) -> Tensor:
        """For each proper face (P,), the lowest face that it reaches through consistent hinges."""
        _, face_a, face_b, is_consistent = self.hinges
        if not is_consistent.all():
            # The others become links from face 0 to itself, which is cheaper than selecting the rest.
            face_a, face_b = face_a.where(is_consistent, 0), face_b.where(is_consistent, 0)
        return connected_components(len(self.proper_face_ids), face_a, face_b)

    # Parts

    @cached_property
    def parts(self) -> Parts:
        """The pieces of the surface. Bodies that touch only at vertices or edges are separate ones."""
        edge_ids, face_a, face_b, is_consistent = self.hinges
        roots, inconsistent = self._face_patches, mask_to_indices(~is_consistent)
        if len(inconsistent):
            links = roots[face_a[inconsistent]], roots[face_b[inconsistent]]
            roots = connected_components(len(roots), *links)[roots]
        is_first = roots == torch.arange(len(roots), device=roots.device)
        face_parts, first_faces = (is_first.cumsum(0) - 1).index_select(0, roots), mask_to_indices(is_first)

        # A closed part runs along each edge as often in one direction as in the other.
        is_in_doubt = ~indices_to_mask(edge_ids[is_consistent], len(self.edges)) | (self.faces_per_edge > 2)
        is_closed = torch.ones_like(first_faces, dtype=torch.bool)
        if is_in_doubt.any():
            halfedges = mask_to_indices(is_in_doubt.index_select(0, self.face_edges.flatten()))
            keys = face_parts[halfedges // 3] * len(self.edges) + self.face_edges.flatten()[halfedges]
            keys, groups = keys.unique(return_inverse=True)
            signs = 2 * self.is_ascending.flatten()[halfedges] - 1
            balance = torch.zeros_like(keys).index_add_(0, groups, signs)
            is_closed[keys[balance != 0] // len(self.edges)] = False
            is_closed[face_parts[self._faces_with_backs()]] = False
        return Parts(face_parts, first_faces, is_closed)

    def _faces_with_backs(self) -> Tensor:
        """The proper faces (n,) that have a duplicate of the opposite orientation."""
        proper_ids = self.proper_face_ids
        duplicates = mask_to_indices(select_rows(self.is_duplicate_face, proper_ids))
        firsts = torch.searchsorted(proper_ids, self.first_equal_face[proper_ids[duplicates]])
        # Three vertices make two ascending halfedges in one orientation, and one in the other.
        return firsts[self.is_ascending[duplicates].sum(1) != self.is_ascending[firsts].sum(1)]


def _links_to_duplicates(unjoined: Connectivity, seams: Tensor, is_unmatched_edge: Tensor) -> Tensor:
    """Pairs of vertices (L, 2) that join each isolated face to the face that it duplicates, if there is one.

    Such a face has its own copies of the vertices. Its open edges find no match, because the edges of the
    face that it duplicates are already closed.

    Args:
        unjoined: The connectivity of the mesh without its seams.
        seams: (V,) the first copy of each vertex.
        is_unmatched_edge: Mask (E,) of the open edges of `unjoined` that meet no other open edge.
    """
    faces = unjoined.proper_faces.gather(1, seams[unjoined.proper_faces].argsort(dim=1))
    first_equal = Connectivity(seams[faces], unjoined.num_verts).first_equal_face
    is_isolated = (unjoined.unique_faces_per_edge[unjoined.face_edges] == 1).all(1)
    needs_link = is_isolated & is_unmatched_edge[unjoined.face_edges].any(1)
    needs_link |= needs_link[first_equal]
    return torch.stack([faces[needs_link], faces[first_equal[needs_link]]], -1).view(-1, 2)
