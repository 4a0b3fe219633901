"""Removing thin faces by edge collapses and flips, where that preserves the shape.

Slivers and degenerate faces go through the same edits. Those for slivers have extra limits, because a sliver
has some area, and may be a real part of the shape.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from workbench.checks import MAX_FLATNESS_TOLERANCE, flatness_tolerance
from workbench.diagnostics.defects.components import connected_components
from workbench.diagnostics.defects.indexing import indices_to_mask, mask_to_indices
from workbench.diagnostics.defects.triangles import (
    DEGENERATE,
    FACES_PER_CHUNK,
    SLIVER,
    WELL_SHAPED,
    area_normals,
    classify_triangles,
)
from workbench.diagnostics.repair.collapse_flip import ACTION_NAMES, EDGE_FLIP, Edits, Submesh, next_corner
from workbench.diagnostics.repair.editable_mesh import Actions, EditableMesh
from workbench.diagnostics.repair.remeshing import is_droppable, remesh

# Only needles are collapsed: thin faces whose shortest edge is at most this many times their height.
_MAX_NEEDLE_EDGE_RATIO = 4.0
# The cosine of the largest angle by which an edit may rotate a face's normal.
_MIN_NORMAL_COSINE = 0.8
# A sliver may be the rim of a plate or the side of a pin. So an edit may change the area of its faces only by
# the first fraction, and displace them on average only by the second fraction of `_volume_per_area`.
_MAX_AREA_CHANGE = 1e-2
_MAX_MEAN_DISPLACEMENT = 2e-4


def remove_degenerate_faces(mesh: EditableMesh, faces: Tensor) -> Actions:
    """Drop the degenerate faces (n,) that the surface does not need, and remesh around the others."""
    with mesh.drop_newly_unreferenced():
        is_bad = indices_to_mask(faces, len(mesh.faces)) & ~_reaches_far_vertex(mesh)
        droppable = mask_to_indices(is_droppable(mesh.connectivity, is_bad))
        dropped = mesh.face_ids[droppable]
        mesh.drop_faces(droppable)
        edited = _remesh_thin_faces(mesh, DEGENERATE)
    actions = _exclude_faces(edited, mesh.face_ids[mesh.finder.degenerate_faces])
    return actions | {"dropped": torch.cat([dropped, actions["dropped"]])}


def remove_slivers(mesh: EditableMesh, _faces: Tensor) -> Actions:
    """Remesh around the slivers, which `remesh` finds again in each of its rounds."""
    with mesh.drop_newly_unreferenced():
        edited = _remesh_thin_faces(mesh, SLIVER)
    return _exclude_faces(edited, mesh.face_ids[mesh.finder.sliver_faces])


def _remesh_thin_faces(mesh: EditableMesh, bad_class: int) -> Actions:
    """Edit around the faces of one class, and return those that were edited, whether or not they are gone."""
    face_ids, planner = mesh.face_ids, _EditPlanner(mesh, bad_class)
    was_bad = planner.is_bad(torch.arange(len(face_ids)))
    last_edit_kinds = remesh(mesh, planner.is_bad, planner.propose_edits)
    return {name: face_ids[was_bad & (last_edit_kinds == kind)] for kind, name in enumerate(ACTION_NAMES)}


def _exclude_faces(actions: Actions, excluded: Tensor) -> Actions:
    """The actions without some faces (n,), such as those that are still thin after their edit."""
    return {name: face_ids[~torch.isin(face_ids, excluded)] for name, face_ids in actions.items()}


def _reaches_far_vertex(mesh: EditableMesh) -> Tensor:
    """Mask (F,) of the faces that join a far vertex to the rest. They are thin only because they are long."""
    face_ids = mesh.connectivity.proper_face_ids
    is_far = indices_to_mask(mesh.finder.far_vertices, mesh.num_verts)[mesh.faces[face_ids]]
    return indices_to_mask(face_ids[is_far.any(1) & ~is_far.all(1)], len(mesh.faces))


class _EditEffects(NamedTuple):
    """What each row (R,) of some edits does to its face. A removed face counts as well shaped, with no area.

    Attributes:
        old_class, new_class: As from `classify_triangles`.
        old_double_area, new_double_area: Twice the areas.
        displacement: The distance from the old face's plane to the moved corner.
        keeps_normal: Whether the new face's normal is close to that of its source face.
    """

    old_class: Tensor
    new_class: Tensor
    old_double_area: Tensor
    new_double_area: Tensor
    displacement: Tensor
    keeps_normal: Tensor


class _FaceMeasures:
    """The dimensions of the N faces of a submesh, in float64.

    Attributes:
        triangles: (N, 3, 3) the positions of the corners.
        classes: (N,) as from `classify_triangles`.
        normals: (N, 3), with the lengths `double_areas` (N,).
        edge_lengths: (N, 3) the length of each halfedge.
        heights: (N,) the height over the longest edge.
        tolerances: (N,) a distance that rounding the positions could account for.
    """

    def __init__(self, triangles: Tensor) -> None:
        self._input_triangles = triangles  # Whether a face is degenerate depends on their dtype.
        self.triangles = triangles.double()
        self.classes = classify_triangles(triangles)
        self.normals = area_normals(self.triangles)
        self.double_areas = self.normals.norm(dim=1)
        self.edge_lengths = (self.triangles.roll(-1, 1) - self.triangles).norm(dim=2)
        longest = self.edge_lengths.amax(1)
        self.heights = self.double_areas / torch.where(longest > 0, longest, 1)
        rounding_errors = 2 * flatness_tolerance(triangles.dtype) * self.triangles.abs().flatten(1).amax(1)
        self.tolerances = rounding_errors.minimum(MAX_FLATNESS_TOLERANCE * longest)

    def effects_of(self, edits: Edits) -> _EditEffects:
        starts = range(0, len(edits.edit_id) + 1, FACES_PER_CHUNK)
        chunks = [self._effects_of_chunk(edits.select(slice(i, i + FACES_PER_CHUNK))) for i in starts]
        return _EditEffects(*map(torch.cat, zip(*chunks, strict=True)))

    def _effects_of_chunk(self, edits: Edits) -> _EditEffects:
        old, source = edits.old_face, edits.source_face
        new_triangles = edits.new_corner_values(self._input_triangles)
        new_classes = classify_triangles(new_triangles).where(edits.has_new_face, WELL_SHAPED)
        new_normals = area_normals(new_triangles.double()) * edits.has_new_face[:, None]
        new_double_areas = new_normals.norm(dim=1)

        # A degenerate face has no plane to leave, and no normal to rotate.
        to_destination = self.triangles.flatten(0, 1)[edits.destination_corner] - self.triangles[old, 0]
        displacement = (to_destination * self.normals[old]).sum(1).abs() / self.double_areas[old]
        displacement = displacement.masked_fill(self.classes[old] == DEGENERATE, 0)
        alignment = (new_normals * self.normals[source]).sum(1)
        keeps_normal = alignment >= _MIN_NORMAL_COSINE * new_double_areas * self.double_areas[source]
        keeps_normal |= (new_classes == DEGENERATE) | (self.classes[source] == DEGENERATE)
        return _EditEffects(
            self.classes[old],
            new_classes,
            self.double_areas[old],
            new_double_areas,
            displacement,
            keeps_normal,
        )


class _EditPlanner:
    """Chooses one edit for each face of the class `SLIVER` or `DEGENERATE`, for `remesh`.

    It tries to remove the face as an ear, then to collapse its shortest edge, and then to flip its longest.
    """

    def __init__(self, mesh: EditableMesh, bad_class: int) -> None:
        self._mesh = mesh
        self._bad_class = bad_class
        self._is_editable = ~_reaches_far_vertex(mesh) & ~mesh.connectivity.is_invalid_face
        self._is_editable[mesh.finder.nonfinite_faces] = False
        self._volume_per_area = _volume_per_area(mesh, self._is_editable) if bad_class == SLIVER else None

    def is_bad(self, faces: Tensor) -> Tensor:
        mesh = self._mesh
        chunks = faces.split(FACES_PER_CHUNK)
        classes = torch.cat([classify_triangles(mesh.positions(mesh.faces[chunk])) for chunk in chunks])
        return self._is_editable[faces] & (classes == self._bad_class)

    def propose_edits(self, submesh: Submesh, submesh_faces: Tensor, bad_faces: Tensor) -> Edits:
        measures = _FaceMeasures(submesh.triangles)
        shortest = 3 * bad_faces + measures.edge_lengths.argmin(1)[bad_faces]
        longest = 3 * bad_faces + measures.edge_lengths.argmax(1)[bad_faces]
        max_needle_edge = (
            _MAX_NEEDLE_EDGE_RATIO * measures.heights[bad_faces] + measures.tolerances[bad_faces]
        )
        needle_halfedges = shortest[measures.edge_lengths.flatten()[shortest] <= max_needle_edge]

        chosen = [self._safe_ear_removals(submesh, measures, longest)]

        def without_edit(halfedges: Tensor) -> Tensor:
            has_edit = indices_to_mask(torch.cat([edits.bad_face for edits in chosen]), len(submesh_faces))
            return halfedges[~has_edit[halfedges // 3]]

        # As in welding, the higher vertex is merged into the lower one if possible. The two faces at an edge
        # then propose the same collapse.
        vertices = submesh.faces.flatten()
        for remove_higher in True, False:
            tails = without_edit(needle_halfedges)
            heads = next_corner(tails)
            remove_tail = (vertices[tails] > vertices[heads]) == remove_higher
            origins, destinations = tails.where(remove_tail, heads), heads.where(remove_tail, tails)
            collapses = submesh.edge_collapses(origins, destinations)
            chosen.append(self._reject_unsafe(collapses, measures, submesh_faces))
        flips = submesh.edge_flips(without_edit(longest))
        chosen.append(self._reject_unsafe(flips, measures, submesh_faces))
        return Edits.cat(chosen)

    def _safe_ear_removals(
        self, submesh: Submesh, measures: _FaceMeasures, longest_halfedges: Tensor
    ) -> Edits:
        faces, neighbors = longest_halfedges // 3, submesh.twins[longest_halfedges] // 3
        if self._bad_class == SLIVER:
            # A sliver must lie along a much larger face, or a narrow strip would be removed ear by ear.
            faces = faces[measures.double_areas[faces] <= _MAX_AREA_CHANGE * measures.double_areas[neighbors]]
        return submesh.ear_removals(faces)

    def _reject_unsafe(self, edits: Edits, measures: _FaceMeasures, submesh_faces: Tensor) -> Edits:
        """Keep the edits that leave fewer thin faces, and move nothing by more than the bad face's height."""
        effects, bad_faces = measures.effects_of(edits), edits.bad_face

        def count_removed(face_class: int) -> Tensor:
            """By how many (R,) each row's edit reduces the faces of this class or a worse one."""
            before, after = effects.old_class >= face_class, effects.new_class >= face_class
            return edits.reduce_per_edit(before.long() - after.long())

        removed = {face_class: count_removed(face_class) for face_class in (SLIVER, DEGENERATE)}
        is_safe = (removed[self._bad_class] > 0) | _shortens_degenerate_pair(edits, measures)
        is_safe &= (removed[SLIVER] >= 0) & (removed[DEGENERATE] >= 0)
        is_safe &= self._is_editable[submesh_faces[edits.old_face]]
        is_safe &= effects.keeps_normal
        is_safe &= effects.displacement <= (measures.heights + measures.tolerances)[bad_faces]
        if self._volume_per_area is not None:
            old_area = edits.reduce_per_edit(effects.old_double_area)
            new_area = edits.reduce_per_edit(effects.new_double_area)
            is_safe &= (new_area - old_area).abs() <= _MAX_AREA_CHANGE * old_area
            swept_volume = edits.reduce_per_edit(effects.displacement * effects.old_double_area / 3)
            max_displacement = _MAX_MEAN_DISPLACEMENT * self._volume_per_area[submesh_faces[bad_faces]]
            is_safe &= swept_volume <= (max_displacement + measures.tolerances[bad_faces]) * old_area
        return edits.reject(~is_safe)


def _shortens_degenerate_pair(edits: Edits, measures: _FaceMeasures) -> Tensor:
    """Mask (R,) of the flips that shorten the longest edge of two degenerate faces, which they share.

    Such a flip removes neither face. But each new face then has an ordinary face across its longest edge, so
    a later flip can remove it.
    """
    bad, source = edits.bad_face, edits.source_face
    longest = measures.edge_lengths.amax(1)
    opposite_corners = (measures.edge_lengths[source].argmax(1) + 2) % 3
    destinations = measures.triangles.flatten(0, 1)[edits.destination_corner]
    new_length = (destinations - measures.triangles[source, opposite_corners]).norm(dim=1)
    both_degenerate = (measures.classes[bad] == DEGENERATE) & (measures.classes[source] == DEGENERATE)
    is_shorter = (longest[source] == longest[bad]) & (new_length < longest[bad] - measures.tolerances[bad])
    return (edits.kind == EDGE_FLIP) & both_degenerate & is_shorter


def _volume_per_area(mesh: EditableMesh, face_mask: Tensor) -> Tensor:
    """For each face under a mask (F,), the volume of its connected part over its area; 0 for other faces.

    For a plate this is half the thickness. An open part has no volume to lose, so it is credited with some,
    in proportion to the size of its opening.
    """
    face_ids, num_verts = mask_to_indices(face_mask), mesh.num_verts
    faces = mesh.connectivity.joined_faces[face_ids]
    vertex_parts = connected_components(num_verts, faces[:, 0].repeat(2), faces[:, 1:].T.flatten())
    face_parts = vertex_parts[faces[:, 0]]

    def sum_over_part(values: Tensor) -> Tensor:
        return values.new_zeros(num_verts, *values.shape[1:]).index_add_(0, face_parts, values)[face_parts]

    triangles = mesh.verts[mesh.faces[face_ids]].double()
    vector_areas = area_normals(triangles) / 2
    areas, centroids = vector_areas.norm(dim=1), triangles.mean(1)
    part_area = sum_over_part(areas)
    part_centroid = sum_over_part(centroids * areas[:, None]) / part_area[:, None]
    part_volume = sum_over_part(((centroids - part_centroid) * vector_areas).sum(1) / 3).abs()
    opening_area = sum_over_part(vector_areas).norm(dim=1)
    ratios = (part_volume + opening_area * part_area.sqrt() / 6) / part_area
    return ratios.new_zeros(len(face_mask)).index_put_((face_ids,), ratios)
