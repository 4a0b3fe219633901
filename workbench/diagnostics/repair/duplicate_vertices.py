"""Welding the vertices at one position, wherever the result is manifold."""

import torch
from torch import Tensor

from workbench.diagnostics.defects.components import connected_components
from workbench.diagnostics.defects.connectivity import Connectivity
from workbench.diagnostics.defects.indexing import first_occurrence, indices_to_mask, mask_to_indices
from workbench.diagnostics.repair.editable_mesh import Actions, EditableMesh
from workbench.diagnostics.repair.nonmanifold import edge_manifold_labels


def weld_duplicate_vertices(mesh: EditableMesh, _vertices: Tensor) -> Actions:
    """Merge the copies of a vertex into the first of them, if their faces then form one fan."""
    targets = _weld_targets(mesh)
    vertices = torch.arange(mesh.num_verts)
    is_merged = targets != vertices
    input_ids = mesh.vertex_map[is_merged]
    merged_with_faces = mask_to_indices(is_merged & mesh.is_referenced)
    mesh.welded_to[mesh.vertex_map[merged_with_faces]] = mesh.vertex_map[targets[merged_with_faces]]
    if mesh.seams is not None:
        linked = torch.cat([targets, first_occurrence(mesh.seams)])
        mesh.seams = connected_components(mesh.num_verts, vertices.repeat(2), linked)
    mesh.faces = torch.where(mesh.faces >= 0, targets[mesh.faces], -1)
    mesh.select_vertices(mask_to_indices(~is_merged))
    return {"welded": input_ids}


def connectivity_by_position(mesh: EditableMesh) -> Connectivity:
    """The connectivity that the mesh would have if all the vertices at one position formed a seam."""
    duplicates, firsts = mesh.finder.duplicate_vertex_pairs
    seams = torch.arange(mesh.num_verts).index_put_((duplicates,), firsts)
    return Connectivity(mesh.faces, mesh.num_verts, seams)


def _weld_targets(mesh: EditableMesh) -> Tensor:
    """The vertex (V,) that each vertex is merged into, which may be itself."""
    by_position = connectivity_by_position(mesh)
    first_at_position = by_position.seams
    assert first_at_position is not None

    # Link each corner's vertex to that of the first corner of its fan, once non-manifold edges are cut.
    corner_vertices = mesh.faces[by_position.proper_face_ids].flatten()
    fan_vertices = corner_vertices
    if len(corner_vertices):
        cut_faces = edge_manifold_labels(mesh.verts, by_position)
        cut = Connectivity(cut_faces, int(cut_faces.max()) + 1)
        fan_vertices = corner_vertices[first_occurrence(cut.fan_labels(cut.face_edges).flatten())]
    links = [torch.stack([corner_vertices, fan_vertices])]

    # A copy that is not on the surface merges into one that is, or else into the first copy.
    first_on_surface = first_at_position.scatter_reduce(
        0, first_at_position[corner_vertices], corner_vertices, "amin", include_self=False
    )
    off_surface = mask_to_indices(~indices_to_mask(corner_vertices, mesh.num_verts))
    links.append(torch.stack([off_surface, first_on_surface[first_at_position[off_surface]]]))

    if (joined := mesh.connectivity.joined_vertices) is not None:
        is_coincident = first_at_position[joined] == first_at_position
        forced = mask_to_indices(_is_on_edge_to_keep_whole(mesh)[joined] & is_coincident)
        links.append(torch.stack([forced, joined[forced]]))
    return connected_components(mesh.num_verts, *torch.cat(links, 1))


def _is_on_edge_to_keep_whole(mesh: EditableMesh) -> Tensor:
    """Mask (V,) of the ends of the non-manifold edges of the joined surface that welding must not cut.

    Cutting an edge with an odd number of faces would open the surface. And if the user asked for cuts, they
    are left to that later fix, which records them.
    """
    connectivity = mesh.connectivity
    keep_whole = connectivity.faces_per_edge > 2
    if "nonmanifold_edges" not in mesh.requested_fixes:
        keep_whole &= connectivity.faces_per_edge % 2 == 1
    return indices_to_mask(connectivity.edges[keep_whole], connectivity.num_verts)
