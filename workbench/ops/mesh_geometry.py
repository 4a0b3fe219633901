"""The areas of a mesh's faces, and the normals of its faces and vertices."""

from typing import Literal

import torch
from torch import Tensor

from workbench.checks import is_flat
from workbench.dispatch.indexing import scatter_sum, take_rows
from workbench.mesh import MeshLike, as_mesh
from workbench.ops.guard import NanGuard
from workbench.ops.masks import fill_nan, masked
from workbench.ops.mesh_scale import mesh_scales
from workbench.ops.numerics import cross, dot, max_abs, safe_normalize
from workbench.ops.options import NanPolicy, check_choice
from workbench.ops.surface import Surface, require_faces, validate_mesh


def face_areas(mesh: MeshLike, *, nan_policy: NanPolicy = "raise") -> Tensor:
    """The area (..., F) of each face. For a MeshBatch they are packed, as its `faces` are.

    A degenerate face, and one that "omit" leaves out, has area 0 and no gradient.

    Example:
        >>> wb.face_areas(([[0, 0, 0], [3, 0, 0], [0, 4, 0]], [[0, 1, 2]]))
        tensor([6.])
    """
    guard = NanGuard("face_areas", nan_policy)
    surface = _validate(guard, mesh, "")
    return _finish_faces(guard, surface, normals_and_areas(surface.triangles())[1][..., None])[..., 0]


def face_normals(mesh: MeshLike, *, nan_policy: NanPolicy = "raise") -> Tensor:
    """The unit normal (..., F, 3) of each face, by the right-hand rule. For a MeshBatch they are packed.

    A degenerate face, and one that "omit" leaves out, gets zeros and no gradient.

    Example:
        >>> wb.face_normals(([[0, 0, 0], [3, 0, 0], [0, 4, 0]], [[0, 1, 2]]))
        tensor([[0., 0., 1.]])
    """
    guard = NanGuard("face_normals", nan_policy)
    surface = _validate(guard, mesh, "For the normals of its points, use wb.estimate_normals.")
    return _finish_faces(guard, surface, normals_and_areas(surface.triangles())[0])


def vertex_normals(
    mesh: MeshLike,
    *,
    weighting: Literal["area", "angle", "uniform"] = "area",
    nan_policy: NanPolicy = "raise",
) -> Tensor:
    """The unit normal (..., V, 3) of each vertex, which is a weighted mean of the normals of its faces.

    For a MeshBatch they are packed, as its `verts` are. The copies of a vertex along a mesh's `seams` get one
    normal, from the faces of them all. A vertex gets zeros if it has no face with an area, or if its faces'
    normals cancel.

    Args:
        weighting: By each face's "area", as in PyTorch3D and libigl; by its "angle" at the vertex, as in
            trimesh, which does not depend on how a flat side is cut into triangles; or "uniform".

    Example:
        >>> ball = wb.examples.sphere()
        >>> torch.allclose(wb.vertex_normals(ball), ball.verts, atol=0.01)
        True
    """
    guard = NanGuard("vertex_normals", nan_policy)
    check_choice(guard.function, "weighting", weighting, ("area", "angle", "uniform"))
    surface = _validate(guard, mesh, "For the normals of its points, use wb.estimate_normals.")
    triangles, seams = surface.triangles(), surface.topology.seams
    if (scales := mesh_scales(surface)) is not None:  # Only the areas' ratios matter.
        triangles = triangles * _broadcast_to_faces(surface, scales)[..., None, None]
    normals, areas = normals_and_areas(triangles)
    if weighting == "angle":
        weights = _corner_angles(triangles, normals, areas > 0)
    else:
        weights = areas if weighting == "area" else (areas > 0).to(areas.dtype)
        weights = weights[..., None].expand(*weights.shape, 3)

    corners, count = surface.joined_faces().flatten(), surface.verts.shape[-2]
    size = max(count, 1)  # Invalid faces name vertex 0, even if there is none.
    terms = normals.mT[..., None] * weights[..., None, :, :]
    sums = scatter_sum(terms.flatten(-2), corners, size)[..., :count].mT
    total = scatter_sum(weights.detach().flatten(-2), corners, size)[..., :count]
    # What is left of normals that cancel, as on a double-sided sheet, is rounding error.
    has_direction = sums.detach().abs().amax(-1) > 4 * torch.finfo(sums.dtype).eps * total
    result = safe_normalize(masked(sums, has_direction, 1)).contiguous()
    if seams is not None:
        result = take_rows(result, seams)
        result = result if surface.bad_verts is None else masked(result, ~surface.bad_verts, 1)
    if guard.nan_items is None:
        return result
    return fill_nan(result, surface.broadcast_to_verts(guard.nan_items), 1)


def normals_and_areas(triangles: Tensor) -> tuple[Tensor, Tensor]:
    """The unit normals (..., 3) and the areas (...) of triangles (..., 3, 3); zeros for degenerate ones."""
    sides = triangles[..., 1:, :] - triangles[..., :1, :]
    size = max_abs(sides.flatten(-2))  # Sides of about length 1 keep the products in range at any scale.
    product = cross(*(sides / size[..., None]).unbind(-2))
    squared = dot(product, product)
    has_area = ~is_flat(squared.detach(), triangles)
    length = torch.where(has_area, squared, 1).sqrt()
    areas = masked(length, has_area) * size[..., 0] / 2 * size[..., 0]
    return masked(product, has_area, 1) / length[..., None], areas


def _corner_angles(triangles: Tensor, normals: Tensor, has_area: Tensor) -> Tensor:
    """(..., 3) the angle at each corner; 0 in a degenerate face."""
    sides = triangles.roll(-1, -2) - triangles
    leaving = sides / max_abs(sides)
    arriving = leaving.roll(1, -2)
    sines, cosines = dot(cross(arriving, leaving), normals[..., None, :]), -dot(arriving, leaving)
    return sines.atan2(torch.where(has_area[..., None], cosines, 1))


def _validate(guard: NanGuard, value: MeshLike, advice: str) -> Surface:
    mesh = as_mesh(value)
    require_faces(guard.function, mesh, advice)
    with guard.deferred_checks():
        return validate_mesh(guard, mesh)


def _broadcast_to_faces(surface: Surface, per_item: Tensor) -> Tensor:
    """One value for each item, in a shape that broadcasts against (..., F)."""
    segments = surface.topology.face_segments
    if segments is None or per_item.ndim == 0:
        return per_item[..., None]
    return per_item[..., segments.item_ids]


def _finish_faces(guard: NanGuard, surface: Surface, values: Tensor) -> Tensor:
    """`guard.finish` for values (..., F, C), which are packed for a MeshBatch."""
    if guard.nan_items is None:
        return values
    return fill_nan(values, _broadcast_to_faces(surface, guard.nan_items), 1)
