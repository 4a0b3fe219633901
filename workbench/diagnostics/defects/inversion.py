"""The closed parts of a mesh that are inside out."""

import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.diagnostics.defects.cavities import may_be_cavity
from workbench.diagnostics.defects.connectivity import Connectivity
from workbench.diagnostics.defects.indexing import indices_to_mask, mask_to_indices, select_rows
from workbench.diagnostics.defects.triangles import in_chunks, scaled_sides, transposed_cross

# The search for cavities tests this many pairs of a part and a face, and some more for each face of the mesh.
_CAVITY_PAIRS, _CAVITY_PAIRS_PER_FACE = 2e6, 4


def find_inverted_faces(
    verts: Tensor, connectivity: Connectivity, is_usable: Tensor, vertex_item_ids: Tensor | None
) -> Tensor:
    """The indices of the faces of the closed parts that face inward, and are not cavities in other parts.

    Args:
        is_usable: Mask (F,) of the valid and finite faces.
        vertex_item_ids: (V,) the item of each vertex, if several meshes are packed.
    """
    proper_ids = connectivity.proper_face_ids
    if len(proper_ids) == 0 or not connectivity.parts.is_closed.any():
        return proper_ids[:0]
    face_parts, first_faces, is_closed = connectivity.parts
    faces = select_rows(connectivity.faces, proper_ids)
    is_inverted = is_closed & _has_negative_volume(verts, faces, face_parts, first_faces)
    if not is_inverted.any():
        return proper_ids[:0]

    if len(first_faces) > 1:
        # A part that is damaged still holds its cavities.
        counted = mask_to_indices((is_usable & ~connectivity.is_duplicate_face)[proper_ids])
        is_flipped = indices_to_mask(connectivity.flipped_faces, len(is_usable))[proper_ids]
        oriented_faces = torch.where(is_flipped[:, None], faces.flip(1), faces)[counted]
        triangles = verts.to(widest_float(verts.device))[oriented_faces]
        if vertex_item_ids is None:
            part_item_ids = torch.zeros_like(first_faces)
        else:
            part_item_ids = vertex_item_ids[faces[first_faces, 0]]
        max_pairs = _CAVITY_PAIRS + _CAVITY_PAIRS_PER_FACE * len(faces)
        is_inverted &= ~may_be_cavity(triangles, face_parts[counted], part_item_ids, is_inverted, max_pairs)
    return connectivity.with_duplicates(proper_ids[is_inverted[face_parts]])


def _has_negative_volume(verts: Tensor, faces: Tensor, face_parts: Tensor, first_faces: Tensor) -> Tensor:
    """Mask (N,) of the parts whose volume is further below zero than rounding their vertices could put it."""
    eps = torch.finfo(verts.dtype).eps
    coordinates = verts.T.to(widest_float(verts.device), memory_format=torch.contiguous_format)
    origins = coordinates[:, faces[first_faces, 0]]
    # Each part is measured in units of its largest coordinate, so that no product overflows or underflows.
    magnitudes = coordinates.abs().amax(0)
    units = magnitudes.new_zeros(len(first_faces))
    units = units.scatter_reduce_(0, face_parts, magnitudes[faces[:, 0]], "amax")

    def volume_at_most(chunk: Tensor, parts: Tensor) -> Tensor:
        """Six times the volume between each face and its part's origin, with what rounding may take away."""
        corner, u, v, size = scaled_sides(coordinates, chunk)
        normals, unit = transposed_cross(u, v), units[parts]
        offsets = corner.sub_(origins.gather(1, parts.expand(3, -1))).div_(unit)
        # The rounding of the vertices counts by area, and that of this arithmetic by the size squared.
        error = 2 * eps * normals.abs().sum(0) + 16 * torch.finfo(offsets.dtype).eps
        return ((offsets * normals).sum(0) + error) * (size / unit).square()

    return torch.zeros_like(units).index_add_(0, face_parts, in_chunks(volume_at_most, faces, face_parts)) < 0
