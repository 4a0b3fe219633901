"""Reversing faces, so that the surface is oriented consistently and no solid ends up inside out."""

import torch
from torch import Tensor

from workbench.diagnostics.defects.cavities import may_be_cavity
from workbench.diagnostics.defects.components import connected_components
from workbench.diagnostics.defects.connectivity import Connectivity
from workbench.diagnostics.defects.finder import DefectFinder
from workbench.diagnostics.defects.indexing import first_occurrence, indices_to_mask, mask_to_indices
from workbench.diagnostics.defects.triangles import area_normals
from workbench.diagnostics.repair.duplicate_faces import is_wall_face
from workbench.diagnostics.repair.editable_mesh import Actions, EditableMesh

# A part with less than this fraction of its area facing outward is meant to be seen from inside, like a room.
_MIN_OUTWARD_FRACTION = 0.1
# A part is a solid if its boundary length over the square root of its area is below this (hemisphere: 2.5).
_MAX_SOLID_BOUNDARY_RATIO = 2.0
# The search for cavities tests this many pairs of a part and a face.
_MAX_CAVITY_PAIRS = 2e7


def orient_faces(mesh: EditableMesh, flipped_faces: Tensor) -> Actions:
    """Reverse the flipped faces (n,). In a solid of which only those face outward, reverse the others."""
    proper_ids = mesh.connectivity.proper_face_ids
    is_flipped = indices_to_mask(flipped_faces, len(mesh.faces))[proper_ids]
    faces = proper_ids[is_flipped ^ _would_be_inside_out(mesh.finder, is_flipped)]
    faces = _faces_safe_to_reverse(mesh.connectivity, faces)
    mesh.reverse_faces(faces)
    return {"turned over": mesh.face_ids[faces]}


def turn_inside_out(mesh: EditableMesh, inverted_faces: Tensor) -> Actions:
    """Reverse the faces (n,) of whole closed parts."""
    mesh.reverse_faces(inverted_faces)
    return {"turned over": mesh.face_ids[inverted_faces]}


def _would_be_inside_out(finder: DefectFinder, is_flipped: Tensor) -> Tensor:
    """Mask (P,) of the faces of solids that reversing the flipped faces (P,) would leave inside out."""
    connectivity = finder.connectivity
    proper_ids, face_edges = connectivity.proper_face_ids, connectivity.face_edges
    triangles = finder.verts[connectivity.faces[proper_ids]].double()
    is_counted = ~connectivity.is_duplicate_face[proper_ids] & triangles.isfinite().flatten(1).all(1)

    # A part is a set of faces that are connected through edges of exactly two faces.
    is_interior = (connectivity.unique_faces_per_edge == 2)[face_edges]
    halfedges = mask_to_indices((is_interior & is_counted[:, None]).flatten())
    first_on_edge = halfedges[first_occurrence(face_edges.flatten()[halfedges])]
    roots = connected_components(len(proper_ids), halfedges // 3, first_on_edge // 3)
    first_faces, face_parts = roots.unique(return_inverse=True)

    def sum_per_part(values: Tensor) -> Tensor:
        sums = values.new_zeros(len(first_faces), *values.shape[1:])
        return sums.index_add_(0, face_parts[is_counted], values[is_counted])

    edge_lengths = (triangles.roll(-1, 1) - triangles).norm(dim=2)
    boundary_length = sum_per_part((edge_lengths * ~is_interior).sum(1))
    triangles = torch.where(is_flipped[:, None, None], triangles.flip(1), triangles)
    vector_areas = area_normals(triangles) / 2
    areas, centroids = vector_areas.norm(dim=1), triangles.mean(1)
    part_area = sum_per_part(areas)
    part_centroid = sum_per_part(centroids * areas[:, None]) / part_area[:, None]
    has_negative_volume = sum_per_part(((centroids - part_centroid[face_parts]) * vector_areas).sum(1)) < 0
    is_solid = boundary_length < _MAX_SOLID_BOUNDARY_RATIO * part_area.sqrt()
    was_partly_outward = sum_per_part(areas * is_flipped) >= _MIN_OUTWARD_FRACTION * part_area
    is_inside_out = has_negative_volume & is_solid & was_partly_outward
    if is_inside_out.any():
        if finder.vertex_item_ids is None:
            part_item_ids = torch.zeros_like(first_faces)
        else:
            part_item_ids = finder.vertex_item_ids[connectivity.faces[proper_ids[first_faces], 0]]
        is_inside_out &= ~may_be_cavity(
            triangles[is_counted], face_parts[is_counted], part_item_ids, is_inside_out, _MAX_CAVITY_PAIRS
        )
    return is_inside_out[face_parts] & is_counted


def _faces_safe_to_reverse(connectivity: Connectivity, faces: Tensor) -> Tensor:
    """The faces (n,), without those of walls, and without clusters whose edges would become less consistent.

    A small sheet between non-manifold edges may be mostly flipped. The majority vote then marks its correct
    faces, which must stay as they are.
    """
    faces = faces[~is_wall_face(connectivity)[faces]]
    balance_before = connectivity.halfedge_balance(~connectivity.is_invalid_face)
    balance_of_faces = connectivity.halfedge_balance(indices_to_mask(faces, len(connectivity.faces)))
    balance_after = balance_before - 2 * balance_of_faces
    edges = connectivity.face_edges[torch.searchsorted(connectivity.proper_face_ids, faces)].flatten()
    halfedges, first_on_edge = torch.arange(len(edges)), first_occurrence(edges)
    clusters = connected_components(len(faces), halfedges // 3, first_on_edge // 3)
    # Each edge counts once, at its first halfedge.
    added_imbalance = (balance_after.abs() - balance_before.abs())[edges].where(first_on_edge == halfedges, 0)
    added_per_cluster = torch.zeros_like(faces).index_add_(0, clusters[halfedges // 3], added_imbalance)
    return faces[added_per_cluster[clusters] <= 0]
