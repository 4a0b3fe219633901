"""Getting rid of bad faces without opening the surface: by dropping whole clusters, or by local edits."""

from collections.abc import Callable

import torch
from torch import Tensor

from workbench.diagnostics.defects.components import connected_components
from workbench.diagnostics.defects.connectivity import Connectivity
from workbench.diagnostics.defects.indexing import (
    HASH_MULTIPLIER,
    first_occurrence,
    indices_to_mask,
    mask_to_indices,
)
from workbench.diagnostics.repair.collapse_flip import EDGE_FLIP, Edits, Submesh
from workbench.diagnostics.repair.editable_mesh import EditableMesh

# Edits that depend on a longer chain of other edits are not made, which keeps the running time linear.
_MAX_ROUNDS = 64


def is_droppable(connectivity: Connectivity, is_bad: Tensor) -> Tensor:
    """Mask (F,) of the faces under the mask `is_bad` (F,) that can be dropped without opening the surface.

    Connected bad faces, such as a fin or a whole body, are dropped together or not at all. A face that has
    no edges can always be dropped.
    """
    bad_faces = mask_to_indices(is_bad[connectivity.proper_face_ids])
    edges = connectivity.face_edges[bad_faces].flatten()
    faces_before = connectivity.faces_per_edge[edges]
    faces_after = faces_before - edges.bincount()[edges]
    would_open = (faces_after == 1) | ((faces_after % 2 == 1) & (faces_before % 2 == 0))
    halfedge_faces = torch.arange(len(edges)) // 3
    clusters = connected_components(len(bad_faces), halfedge_faces, first_occurrence(edges) // 3)
    is_needed = indices_to_mask(clusters[halfedge_faces[would_open]], len(bad_faces))[clusters]
    return is_bad.index_fill(0, connectivity.proper_face_ids[bad_faces[is_needed]], False)


def remesh(
    mesh: EditableMesh,
    is_bad: Callable[[Tensor], Tensor],
    propose_edits: Callable[[Submesh, Tensor, Tensor], Edits],
) -> Tensor:
    """Apply rounds of independent local edits around the bad faces, until no more are proposed.

    Args:
        is_bad: Takes indices (n,) of the mesh's faces, and returns the mask (n,) of those to get rid of.
        propose_edits: Takes a submesh, the indices (N,) of its faces in the mesh, and the indices of the bad
            faces in the submesh. Returns edits of which each would be acceptable on its own.

    Returns:
        For each face (F,) that the mesh had at the start, the kind of the last edit that changed it, or -1.
    """
    connectivity = mesh.connectivity
    joined_faces = connectivity.joined_faces.clamp(min=0)
    num_faces = len(joined_faces)
    is_editable = indices_to_mask(connectivity.proper_face_ids, num_faces)
    is_removed = torch.zeros_like(is_editable)
    last_edit_kinds = torch.full((num_faces,), -1)
    face_ranks = _pseudorandom_face_ranks(mesh)
    mesh.select_faces(torch.arange(num_faces))  # This copies the tensors, so they can be edited in place.

    def faces_at(vertices: Tensor) -> Tensor:
        is_selected = indices_to_mask(vertices, connectivity.num_verts)
        return mask_to_indices(is_selected[joined_faces].any(1) & is_editable)

    faces_to_check = connectivity.proper_face_ids
    for _ in range(_MAX_ROUNDS):
        bad_faces = faces_to_check[is_bad(faces_to_check)]
        if len(bad_faces) == 0:
            break
        submesh_faces = faces_at(joined_faces[bad_faces])
        unjoined_faces = mesh.faces[submesh_faces]
        submesh = Submesh(joined_faces[submesh_faces], unjoined_faces, mesh.positions(unjoined_faces))
        proposed = propose_edits(submesh, submesh_faces, torch.searchsorted(submesh_faces, bad_faces))
        edits = submesh.independent_set(proposed, face_ranks[submesh_faces])

        old_faces = submesh_faces[edits.old_face]
        # The next round looks around the edits that were made, and around those that lost a conflict.
        vertices_to_check = torch.cat(
            [joined_faces[old_faces], joined_faces[submesh_faces[proposed.bad_face]]]
        )
        joined_faces[old_faces] = edits.new_corner_values(joined_faces[submesh_faces])
        _write_new_faces(mesh, submesh_faces, edits.select(edits.has_new_face))
        last_edit_kinds[old_faces] = edits.kind
        is_editable[old_faces] = edits.has_new_face
        is_removed[old_faces] = ~edits.has_new_face
        faces_to_check = faces_at(vertices_to_check)
    mesh.drop_faces(mask_to_indices(is_removed))
    mesh.invalidate()
    return last_edit_kinds


def _pseudorandom_face_ranks(mesh: EditableMesh) -> Tensor:
    """A hash (F,) of each face's index within its own item, so that batching does not change the result.

    Settling conflicts in a random order keeps the chains of edits that wait for each other short.
    """
    segments = mesh.input.face_segments
    local_ids = mesh.face_ids - segments.offsets[segments.item_ids[mesh.face_ids]]
    hashes = (local_ids + 1) * HASH_MULTIPLIER
    return (hashes ^ (hashes >> 32)) * HASH_MULTIPLIER


def _write_new_faces(mesh: EditableMesh, submesh_faces: Tensor, edits: Edits) -> None:
    """Replace faces of the mesh in place. `submesh_faces` (N,) maps the faces of the edits to the mesh's."""
    old_faces, source_faces = submesh_faces[edits.old_face], submesh_faces[edits.source_face]
    unjoined_faces = mesh.faces[submesh_faces]
    new_faces = edits.new_corner_values(unjoined_faces)

    # A corner that crosses a seam needs a new vertex, with the data of its own side. Corners that shared a
    # vertex before a collapse share the new one, and so do the two faces of a flip.
    seam_rows = mask_to_indices(edits.crosses_seam)
    corner_vertices = unjoined_faces.flatten()
    old_vertices = torch.where(edits.kind == EDGE_FLIP, -1, corner_vertices[edits.moved_corner])[seam_rows]
    groups = edits.edit_id[seam_rows] * (mesh.num_verts + 1) + old_vertices
    firsts, row_groups = first_occurrence(groups).unique(return_inverse=True)
    first_rows = seam_rows[firsts]
    new_vertices = mesh.copy_vertices(
        corner_vertices[edits.destination_corner[first_rows]],
        interpolation_faces=mesh.face_map[source_faces[first_rows]],
    )
    new_faces[seam_rows, edits.moved_corner[seam_rows] % 3] = new_vertices[row_groups]

    mesh.faces[old_faces] = new_faces
    mesh.corner_map[old_faces] = edits.new_corner_values(mesh.corner_map[submesh_faces])
    mesh.face_map[old_faces] = mesh.face_map[source_faces]
    mesh.is_reversed[old_faces] = mesh.is_reversed[source_faces]
