"""The repaired mesh itself: positions and data gathered from the input, so that gradients reach it."""

from typing import NamedTuple

import torch
from torch import Tensor

from workbench.diagnostics.defects.connectivity import indices
from workbench.diagnostics.defects.packing import faces_of
from workbench.diagnostics.repair.draft import Draft
from workbench.diagnostics.repair.thin import area_vectors
from workbench.mesh import Mesh

# Vertex data with these names means the same for each corner, so it can move there whole.
_CORNER_NAMES = ("uv", "normals")
# A value continues a face's own if it is within this share of their spread from what they interpolate to.
_CONTINUOUS = 0.1


class Plan(NamedTuple):
    """One item of a finished `Draft`, in that item's own numbering. Any negative number stands for -1."""

    vertex_map: Tensor
    vertex_hosts: Tensor
    seams: Tensor | None
    faces: Tensor
    face_map: Tensor
    corner_map: Tensor
    turned: Tensor
    welded: Tensor

    @staticmethod
    def of(draft: Draft, vertices: slice, faces: slice, old_vertices: slice, old_faces: slice) -> "Plan":
        """From the item's rows in the draft, and those that it had in the input."""
        first_vertex, first_face = old_vertices.start, old_faces.start
        return Plan(
            draft.vertex_map[vertices] - first_vertex,
            draft.vertex_hosts[vertices] - first_face,
            None if draft.seams is None else draft.seams[vertices],
            draft.faces[faces] - vertices.start,
            draft.face_map[faces] - first_face,
            draft.corner_map[faces] - 3 * first_face,
            draft.turned[faces],
            draft.welded[old_vertices] - first_vertex,
        )


def assemble(mesh: Mesh, plan: Plan) -> Mesh:
    """The mesh that a plan makes of its input."""
    device = mesh.verts.device
    plan = Plan._make(None if part is None else part.to(device) for part in plan)
    old_faces, old_count = faces_of(mesh), len(mesh.verts)
    # An invalid index stays as far out of range as it was.
    old = old_faces.flatten()[plan.corner_map]
    beyond = torch.where(old < 0, old, old.clamp(old_count, 2**62) - old_count + len(plan.vertex_map))
    faces = torch.where(plan.faces >= 0, plan.faces, beyond)

    vertex_data, face_data = dict(mesh.vertex_data), dict(mesh.face_data)
    if (plan.welded >= 0).any():
        _move_to_corners(mesh, plan, vertex_data, face_data)
    vertex_data, face_data = _vertex_data(mesh, plan, vertex_data), _face_data(mesh, plan, face_data)
    verts = mesh.verts[plan.vertex_map]
    if plan.turned.any():
        _turn_normals(verts, faces, plan.turned, vertex_data, face_data)
    return Mesh(
        verts,
        None if mesh.faces is None else faces,
        vertex_data=vertex_data,
        face_data=face_data,
        metadata=mesh.metadata,
        seams=False if mesh.seams is None or plan.seams is None else plan.seams,
    )


def _move_to_corners(
    mesh: Mesh, plan: Plan, vertex_data: dict[str, Tensor], face_data: dict[str, Tensor]
) -> None:
    """Keep for each corner the vertex data in which welded copies differ."""
    gone = indices(plan.welded >= 0)
    corners = faces_of(mesh).clamp(0, len(mesh.verts) - 1)
    for name, values in mesh.vertex_data.items():
        old, new = values[gone], values[plan.welded[gone]]
        if ((old == new) | (old.isnan() & new.isnan())).all():
            continue
        per_corner = values[..., None].flatten(1)[corners]
        if name in _CORNER_NAMES and name not in face_data:
            face_data[name] = per_corner
            del vertex_data[name]
        else:
            face_data.setdefault(f"corner_{name}", per_corner)


def _vertex_data(mesh: Mesh, plan: Plan, data: dict[str, Tensor]) -> dict[str, Tensor]:
    new = {name: values[plan.vertex_map] for name, values in data.items()}
    made = indices(plan.vertex_hosts >= 0)
    if len(made):
        corners = faces_of(mesh)[plan.vertex_hosts[made]]
        blend = _Blend(mesh.verts[corners], mesh.verts[plan.vertex_map[made]])
        for name, values in data.items():
            # Labels follow the vertex map.
            if values.is_floating_point():
                new[name] = new[name].index_put((made,), blend(name, values[corners], new[name][made]))
    return new


def _face_data(mesh: Mesh, plan: Plan, data: dict[str, Tensor]) -> dict[str, Tensor]:
    per_corner = [name for name, values in data.items() if _is_per_corner(values)]
    new = {
        name: values.flatten(0, 1)[plan.corner_map] if name in per_corner else values[plan.face_map]
        for name, values in data.items()
    }
    if per_corner and (moved := plan.corner_map // 3 != plan.face_map[:, None]).any():
        where, faces = moved.nonzero(as_tuple=True), faces_of(mesh)
        hosts = plan.face_map[where[0]]
        blend = _Blend(mesh.verts[faces[hosts]], mesh.verts[faces.flatten()[plan.corner_map[where]]])
        for name in per_corner:
            new[name] = new[name].index_put(where, blend(name, data[name][hosts], new[name][where]))
    return new


def _is_per_corner(values: Tensor) -> bool:
    return values.ndim == 3 and values.shape[1] == 3


class _Blend:
    """Data for corners that have moved to new points (n, 3) on or beside their old faces (n, 3, 3)."""

    def __init__(self, triangles: Tensor, points: Tensor) -> None:
        corners = triangles.detach().cpu().double() - points.detach().cpu().double()[:, None]
        shares = torch.linalg.cross(corners.roll(-1, 1), corners.roll(-2, 1))
        weights = (shares * area_vectors(corners)[:, None]).sum(2).clamp(min=0)
        weights = weights / weights.sum(1, keepdim=True)
        nearest = torch.eye(3, dtype=weights.dtype)[corners.norm(dim=2).argmin(1)]
        weights = torch.where(weights.isfinite(), weights, nearest)
        # Values may differ by more where the point lies farther outside the face.
        outside = (weights[..., None] * corners).sum(1).norm(dim=1)
        shortest = (corners.roll(1, 1) - corners).norm(dim=2).amin(1)
        self._weights, self._slack = weights, _CONTINUOUS + (2 * outside / shortest).nan_to_num(0, 0)

    def __call__(self, name: str, own: Tensor, offered: Tensor) -> Tensor:
        """The `offered` values (n, ...), unless a seam parts them from the faces' `own` (n, 3, ...)."""
        if not own.is_floating_point():
            return own[torch.arange(len(own)), self._weights.argmax(1)]
        rows, offered_rows = own[..., None].flatten(2), offered[..., None].flatten(1)
        weights, slack = self._weights.to(rows), self._slack.to(rows)
        # From differences, so that a constant stays exact.
        blended = rows[:, 0] + (weights[..., None] * (rows - rows[:, :1])).sum(1)
        if name == "normals":
            length = rows[:, 0].norm(dim=1, keepdim=True)
            blended = length * torch.nn.functional.normalize(blended, dim=1)
        spread = (rows - rows.roll(1, 1)).norm(dim=2).amax(1)
        continuous = (offered_rows - blended).norm(dim=1) <= slack * spread
        return torch.where(continuous[:, None], offered_rows, blended).view_as(offered)


def _turn_normals(
    verts: Tensor, faces: Tensor, turned: Tensor, vertex_data: dict[str, Tensor], face_data: dict[str, Tensor]
) -> None:
    """Reverse the stored normals that only turned faces use, and that would now point behind them."""
    corners = faces[turned]
    facing = area_vectors(verts.detach()[corners].to(torch.promote_types(verts.dtype, torch.float32)))[
        :, None
    ]
    if (normals := face_data.get("normals")) is not None and normals.shape[1:] == (3, 3):
        behind = (normals[turned] * facing).sum(2, keepdim=True) < 0
        face_data["normals"] = normals.index_put((turned,), torch.where(behind, -1, 1) * normals[turned])
    if (normals := vertex_data.get("normals")) is not None and normals.shape[1:] == (3,):
        behind = (normals[corners] * facing).sum(2) < 0
        ahead = torch.cat([corners[~behind], faces[~turned].flatten()])
        everyone = torch.arange(len(verts), device=verts.device)
        wrong = torch.isin(everyone, corners) & ~torch.isin(everyone, ahead)
        vertex_data["normals"] = torch.where(wrong[:, None], -normals, normals)
