"""The faces that pass through, overlap or touch other faces of their mesh."""

import torch
from torch import Tensor

from workbench.diagnostics.defects.connectivity import Connectivity
from workbench.diagnostics.defects.indexing import mask_to_indices, select_rows
from workbench.diagnostics.defects.open_seams import snap_closed_seams
from workbench.dispatch.intersections import intersecting_faces


def find_self_intersecting_faces(
    verts: Tensor, connectivity: Connectivity, is_usable: Tensor, vertex_item_ids: Tensor | None
) -> Tensor:
    """The indices of the faces that intersect another, among the valid and finite ones under a mask (F,).

    A duplicate face covers the face that it repeats, which is a defect of another kind. So it is listed only
    if that face is.

    Args:
        vertex_item_ids: (V,) the item of each vertex, if several meshes are packed. Items do not meet.
    """
    face_ids = mask_to_indices(is_usable & ~connectivity.is_duplicate_face)
    if len(face_ids) < 2:
        return face_ids[:0]
    faces = select_rows(connectivity.faces, face_ids)
    if vertex_item_ids is None:
        offsets = faces.new_tensor([0, len(faces)])
    else:
        counts = vertex_item_ids[faces[:, 0]].unique_consecutive(return_counts=True)[1]
        offsets = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    is_hit = intersecting_faces(snap_closed_seams(verts, connectivity.seams), faces, None, offsets)
    return connectivity.with_duplicates(face_ids[is_hit])
