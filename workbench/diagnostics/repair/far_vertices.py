"""Removing far vertices without leaving a hole: a spike is collapsed onto its base."""

import torch
from torch import Tensor

from workbench.diagnostics.defects.components import connected_components
from workbench.diagnostics.defects.finder import DefectFinder
from workbench.diagnostics.defects.indexing import first_occurrence, indices_to_mask, mask_to_indices
from workbench.diagnostics.defects.triangles import DEGENERATE, area_normals, classify_triangles
from workbench.diagnostics.repair.collapse_flip import Edits, Submesh, next_corner, previous_corner
from workbench.diagnostics.repair.editable_mesh import Actions, EditableMesh
from workbench.diagnostics.repair.remeshing import is_droppable, remesh


def remove_far_vertices(mesh: EditableMesh, vertices: Tensor) -> Actions:
    """Drop the far vertices (n,) that no surface needs, and collapse each of the others into a neighbor."""
    vertices = vertices[~_is_in_surrounding_part(mesh.finder, vertices)[vertices]]
    # The edits renumber the vertices, so they are tracked by their indices in the input.
    input_ids = mesh.vertex_map[vertices]
    is_far_in_input = indices_to_mask(input_ids, len(mesh.input.verts))

    def is_far(current_vertices: Tensor) -> Tensor:
        return is_far_in_input[mesh.vertex_map[current_vertices]] & (current_vertices >= 0)

    def has_far_vertex(faces: Tensor) -> Tensor:
        return is_far(mesh.faces[faces]).any(1)

    def propose_edits(submesh: Submesh, _submesh_faces: Tensor, bad_faces: Tensor) -> Edits:
        collapses = _least_area_collapses(submesh, is_far(submesh.unjoined_faces), bad_faces)
        return Edits.cat([submesh.ear_removals(bad_faces), collapses])

    mesh.drop_faces(mask_to_indices(is_droppable(mesh.connectivity, is_far(mesh.faces).any(1))))
    mesh.drop_vertices(mask_to_indices(is_far_in_input[mesh.vertex_map] & ~mesh.is_referenced))
    is_dropped = ~torch.isin(input_ids, mesh.vertex_map)
    if not is_dropped.all():
        with mesh.drop_newly_unreferenced():
            remesh(mesh, has_far_vertex, propose_edits)
    is_collapsed = ~is_dropped & ~torch.isin(input_ids, mesh.vertex_map)
    return {"dropped": input_ids[is_dropped], "collapsed": input_ids[is_collapsed]}


def _is_in_surrounding_part(finder: DefectFinder, far_vertices: Tensor) -> Tensor:
    """Mask (V,) of the vertices of separate parts that extend around the rest, like a ground plane or a sky.

    All the vertices of such a part are far, but only because the part is large.
    """
    connectivity, verts = finder.connectivity, finder.verts.double()
    num_verts = len(verts)
    is_far = indices_to_mask(far_vertices, num_verts)
    # Each corner's joined vertex is linked to its unjoined one, and to the first joined vertex of its face.
    joined_faces = connectivity.joined_faces[connectivity.valid_face_ids]
    linked = torch.cat([connectivity.valid_faces.flatten(), joined_faces[:, :1].expand(-1, 3).flatten()])
    parts = connected_components(num_verts, joined_faces.flatten().repeat(2), linked)
    part_index = parts[:, None].expand(-1, 3)
    box_min = verts.scatter_reduce(0, part_index, verts, "amin")[parts]
    box_max = verts.scatter_reduce(0, part_index, verts, "amax")[parts]

    is_near = ~is_far & verts.isfinite().all(1)
    item_ids = torch.zeros_like(parts) if finder.vertex_item_ids is None else finder.vertex_item_ids
    num_items = int(item_ids.max()) + 1 if num_verts else 0
    item_centers = verts.new_zeros(num_items, 3).index_add_(0, item_ids[is_near], verts[is_near])
    item_centers /= item_ids[is_near].bincount(minlength=num_items)[:, None]

    box_center, box_radius = (box_min + box_max) / 2, (box_max - box_min).norm(dim=1) / 2
    surrounds_center = (box_center - item_centers[item_ids]).norm(dim=1) < box_radius
    is_part_all_far = ~indices_to_mask(parts[~is_far], num_verts)[parts]
    return surrounds_center & is_part_all_far


def _least_area_collapses(submesh: Submesh, is_far_corner: Tensor, bad_faces: Tensor) -> Edits:
    """For each far vertex, the collapse into a neighbor that leaves the least area, and so does not fold.

    Collapses that make fewer degenerate faces take precedence. `is_far_corner` is a mask (N, 3).
    """
    corners = (3 * bad_faces[:, None] + torch.arange(3)).flatten()
    origins = corners.repeat(2)
    destinations = torch.cat([next_corner(corners), previous_corner(corners)])
    is_far_to_near = is_far_corner.flatten()[origins] & ~is_far_corner.flatten()[destinations]
    edits = submesh.edge_collapses(origins[is_far_to_near], destinations[is_far_to_near])

    # New faces that still have a far vertex will change again, so only the others are measured.
    is_final = edits.has_new_face & ~edits.new_corner_values(is_far_corner).any(1)
    new_triangles = edits.new_corner_values(submesh.triangles)
    area = edits.reduce_per_edit(torch.where(is_final, area_normals(new_triangles.double()).norm(dim=1), 0))
    is_degenerate = is_final & (classify_triangles(new_triangles) == DEGENERATE)
    num_degenerate = edits.reduce_per_edit(is_degenerate.long())
    order = area.argsort(stable=True)
    order = order[num_degenerate[order].argsort(stable=True)]
    edits = edits.select(order[area[order].isfinite()])
    best_rows = first_occurrence(submesh.faces.flatten()[edits.moved_corner])
    return edits.select(edits.edit_id == edits.edit_id[best_rows])
