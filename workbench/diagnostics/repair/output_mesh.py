"""Building the repaired mesh. Positions and data are gathered from the input, so that gradients reach it."""

from typing import NamedTuple

import torch
from torch import Tensor

from workbench.diagnostics.defects.connectivity import faces_of
from workbench.diagnostics.defects.indexing import mask_to_indices
from workbench.diagnostics.defects.triangles import area_normals
from workbench.diagnostics.repair.editable_mesh import EditableMesh
from workbench.mesh import Mesh

# These fields have the same meaning in `face_data`, with a value for each corner, as in `vertex_data`.
_PER_CORNER_FIELDS = ("uv", "normals")
# A value is continuous with a face's values if it is within this fraction of their range from their
# interpolation. Otherwise a seam lies between them.
_CONTINUITY_TOLERANCE = 0.1


class IndexMaps(NamedTuple):
    """One item of a finished `EditableMesh`, in the item's own numbering.

    The fields are those of `EditableMesh`, except that any negative index stands for -1.
    """

    faces: Tensor
    seams: Tensor | None
    vertex_map: Tensor
    face_map: Tensor
    corner_map: Tensor
    is_reversed: Tensor
    interpolation_faces: Tensor
    welded_to: Tensor

    @staticmethod
    def of(
        mesh: EditableMesh, vertices: slice, faces: slice, input_vertices: slice, input_faces: slice
    ) -> "IndexMaps":
        """The maps of one item. The slices are its rows in `mesh`, and its rows in the packed input."""
        return IndexMaps(
            faces=mesh.faces[faces] - vertices.start,
            seams=None if mesh.seams is None else mesh.seams[vertices],
            vertex_map=mesh.vertex_map[vertices] - input_vertices.start,
            face_map=mesh.face_map[faces] - input_faces.start,
            corner_map=mesh.corner_map[faces] - 3 * input_faces.start,
            is_reversed=mesh.is_reversed[faces],
            interpolation_faces=mesh.interpolation_faces[vertices] - input_faces.start,
            welded_to=mesh.welded_to[input_vertices] - input_vertices.start,
        )

    def to(self, device: torch.device) -> "IndexMaps":
        return IndexMaps._make(None if field is None else field.to(device) for field in self)


def build_output_mesh(mesh: Mesh, maps: IndexMaps) -> Mesh:
    """The repaired mesh, from the unbatched input and the maps of its repair."""
    maps = maps.to(mesh.verts.device)
    verts = mesh.verts[maps.vertex_map]
    faces = _restore_invalid_indices(mesh, maps)
    vertex_data, face_data = dict(mesh.vertex_data), dict(mesh.face_data)
    if (maps.welded_to >= 0).any():
        _move_welded_data_to_corners(mesh, maps, vertex_data, face_data)
    vertex_data = _gather_vertex_data(mesh, maps, vertex_data)
    face_data = _gather_face_data(mesh, maps, face_data)
    if maps.is_reversed.any():
        _reverse_stored_normals(verts, faces, maps.is_reversed, vertex_data, face_data)
    return Mesh(
        verts,
        None if mesh.faces is None else faces,
        vertex_data=vertex_data,
        face_data=face_data,
        metadata=mesh.metadata,
        seams=False if mesh.seams is None or maps.seams is None else maps.seams,
        up_axis=mesh.up_axis,
    )


def _restore_invalid_indices(mesh: Mesh, maps: IndexMaps) -> Tensor:
    """The new faces (F, 3), in which each invalid index is as far out of range as it was in the input."""
    input_indices = faces_of(mesh).flatten()[maps.corner_map]
    past_the_end = input_indices.clamp(len(mesh.verts), 2**62) - len(mesh.verts) + len(maps.vertex_map)
    invalid_indices = torch.where(input_indices < 0, input_indices, past_the_end)
    return torch.where(maps.faces >= 0, maps.faces, invalid_indices)


def _move_welded_data_to_corners(
    mesh: Mesh, maps: IndexMaps, vertex_data: dict[str, Tensor], face_data: dict[str, Tensor]
) -> None:
    """Store for each corner the vertex data in which welded copies differ. Changes the two dicts in place."""
    welded = mask_to_indices(maps.welded_to >= 0)
    faces = faces_of(mesh).clamp(0, len(mesh.verts) - 1)
    for name, values in mesh.vertex_data.items():
        old, new = values[welded], values[maps.welded_to[welded]]
        if ((old == new) | (old.isnan() & new.isnan())).all():
            continue
        corner_values = values[..., None].flatten(1)[faces]
        if name in _PER_CORNER_FIELDS and name not in face_data:
            face_data[name] = corner_values
            del vertex_data[name]
        else:
            face_data.setdefault(f"corner_{name}", corner_values)


def _gather_vertex_data(mesh: Mesh, maps: IndexMaps, data: dict[str, Tensor]) -> dict[str, Tensor]:
    gathered = {name: values[maps.vertex_map] for name, values in data.items()}
    created = mask_to_indices(maps.interpolation_faces >= 0)
    if len(created):
        faces = faces_of(mesh)[maps.interpolation_faces[created]]
        interpolator = _CornerInterpolator(mesh.verts[faces], mesh.verts[maps.vertex_map[created]])
        for name, values in data.items():
            # Integer data, such as labels, just follows the vertex map.
            if values.is_floating_point():
                new_values = interpolator.values_at_points(name, values[faces], gathered[name][created])
                gathered[name] = gathered[name].index_put((created,), new_values)
    return gathered


def _gather_face_data(mesh: Mesh, maps: IndexMaps, data: dict[str, Tensor]) -> dict[str, Tensor]:
    per_corner_names = [name for name, values in data.items() if values.ndim == 3 and values.shape[1] == 3]
    gathered = {
        name: values.flatten(0, 1)[maps.corner_map] if name in per_corner_names else values[maps.face_map]
        for name, values in data.items()
    }
    if not per_corner_names:
        return gathered
    is_moved = maps.corner_map // 3 != maps.face_map[:, None]
    if is_moved.any():
        moved = is_moved.nonzero(as_tuple=True)
        input_faces = faces_of(mesh)
        source_faces = maps.face_map[moved[0]]
        destinations = input_faces.flatten()[maps.corner_map[moved]]
        interpolator = _CornerInterpolator(mesh.verts[input_faces[source_faces]], mesh.verts[destinations])
        for name in per_corner_names:
            new_values = interpolator.values_at_points(name, data[name][source_faces], gathered[name][moved])
            gathered[name] = gathered[name].index_put(moved, new_values)
    return gathered


class _CornerInterpolator:
    """Data for corners that have moved to new points (n, 3), on or beside their old triangles (n, 3, 3)."""

    def __init__(self, triangles: Tensor, points: Tensor) -> None:
        offsets = triangles.detach().cpu().double() - points.detach().cpu().double()[:, None]
        opposite_normals = torch.linalg.cross(offsets.roll(-1, 1), offsets.roll(-2, 1))
        barycentric = (opposite_normals * area_normals(offsets)[:, None]).sum(2).clamp(min=0)
        barycentric = barycentric / barycentric.sum(1, keepdim=True)
        # A degenerate triangle has no barycentric coordinates, so its nearest corner is used.
        nearest_corner = torch.eye(3, dtype=barycentric.dtype)[offsets.norm(dim=2).argmin(1)]
        self._weights = torch.where(barycentric.isfinite(), barycentric, nearest_corner)
        # Continuous values may differ by more where the point lies farther outside the triangle.
        distance_outside = (self._weights[..., None] * offsets).sum(1).norm(dim=1)
        shortest_edge = (offsets.roll(1, 1) - offsets).norm(dim=2).amin(1)
        self._tolerances = _CONTINUITY_TOLERANCE + (2 * distance_outside / shortest_edge).nan_to_num(0, 0)

    def values_at_points(self, name: str, triangle_values: Tensor, destination_values: Tensor) -> Tensor:
        """The values (n, ...) of one field for the moved corners.

        They are the values (n, ...) that the mesh already has at the destinations. Where a seam lies between,
        they are interpolated from the triangles' values (n, 3, ...). Integers are the nearest corner's.
        """
        if not triangle_values.is_floating_point():
            return triangle_values[torch.arange(len(triangle_values)), self._weights.argmax(1)]
        corners = triangle_values[..., None].flatten(2)
        destinations = destination_values[..., None].flatten(1)
        weights, tolerances = self._weights.to(corners), self._tolerances.to(corners)
        # Interpolating the differences keeps a constant exact.
        interpolated = corners[:, 0] + (weights[..., None] * (corners - corners[:, :1])).sum(1)
        if name == "normals":
            length = corners[:, 0].norm(dim=1, keepdim=True)
            interpolated = length * torch.nn.functional.normalize(interpolated, dim=1)
        value_range = (corners - corners.roll(1, 1)).norm(dim=2).amax(1)
        is_continuous = (destinations - interpolated).norm(dim=1) <= tolerances * value_range
        return torch.where(is_continuous[:, None], destinations, interpolated).view_as(destination_values)


def _reverse_stored_normals(
    verts: Tensor,
    faces: Tensor,
    is_reversed: Tensor,
    vertex_data: dict[str, Tensor],
    face_data: dict[str, Tensor],
) -> None:
    """Negate the stored normals that only reversed faces use, and that point behind those faces.

    Changes the two dicts in place.
    """
    reversed_faces = faces[is_reversed]
    triangles = verts.detach()[reversed_faces].to(torch.promote_types(verts.dtype, torch.float32))
    face_normals = area_normals(triangles)[:, None]
    if (normals := face_data.get("normals")) is not None and normals.shape[1:] == (3, 3):
        is_backward = (normals[is_reversed] * face_normals).sum(2, keepdim=True) < 0
        signs = torch.where(is_backward, -1, 1)
        face_data["normals"] = normals.index_put((is_reversed,), signs * normals[is_reversed])
    if (normals := vertex_data.get("normals")) is not None and normals.shape[1:] == (3,):
        is_backward = (normals[reversed_faces] * face_normals).sum(2) < 0
        unchanged = torch.cat([reversed_faces[~is_backward], faces[~is_reversed].flatten()])
        vertices = torch.arange(len(verts), device=verts.device)
        is_negated = torch.isin(vertices, reversed_faces) & ~torch.isin(vertices, unchanged)
        vertex_data["normals"] = torch.where(is_negated[:, None], -normals, normals)
