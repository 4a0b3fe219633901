"""Projecting points onto a mesh: what `closest_point`, `signed_distance` and `compare` have in common."""

from typing import NamedTuple

import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.dispatch.batching import broadcast_shapes
from workbench.dispatch.scaling import floor_power_of_two, magnitudes, saturating_multiply
from workbench.dispatch.surface import closest_faces
from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.tensors import TensorLike
from workbench.ops.cloud import (
    Cloud,
    PointsLike,
    as_points,
    check_compatible,
    to_compute_dtype,
    validate_points,
)
from workbench.ops.guard import NanGuard
from workbench.ops.masks import masked
from workbench.ops.mesh_scale import mesh_scales
from workbench.ops.numerics import cross, dot, max_abs, safe_divisor
from workbench.ops.options import compute_dtype
from workbench.ops.surface import Surface, check_has_valid_faces, validate_mesh

# Regions 0 to 2 are a face's corners, 3 to 5 its sides, and 6 to 8 its interior, measured from each corner.
_FIRST_SIDE_REGION = 3
_FIRST_INTERIOR_REGION = 6
_MAX_COORDINATE = 2.0**150  # The sixth power of any length within it fits in float64.


class Projection(NamedTuple):
    """The nearest points of a surface, in the widest dtype of the device.

    Attributes:
        face: (..., Q) numbered within its item; -1 for none, where all floats are 0.
        region: (..., Q) the part of that face which is nearest.
        triangles: (..., Q, 3, 3) the face's corners, from the one at which the region starts.
        points: (..., Q, 3).
        residuals: (..., Q, 3) as long as the distance.
        bary: (..., Q, 3) the weights of the corners in `triangles`.
    """

    face: Tensor
    region: Tensor
    triangles: Tensor
    points: Tensor
    residuals: Tensor
    bary: Tensor

    @property
    def is_interior(self) -> Tensor:
        """(..., Q) whether the point is inside its face. Its residual then starts with the signed height."""
        return self.region >= _FIRST_INTERIOR_REGION


def validate_queries(
    guard: NanGuard, query: PointsLike, lengths: TensorLike | None, mesh: Mesh | MeshBatch
) -> tuple[Cloud, Surface]:
    """The queries and the mesh in one dtype, with `nan_policy` applied."""
    query_arg = as_points(guard.function, "query", query, lengths, "query_lengths", like=mesh.verts)
    dtype = compute_dtype(query_arg.coords, mesh.verts)
    with guard.deferred_checks():
        surface = validate_mesh(guard, mesh, dtype)
        check_compatible(guard.function, "query", query_arg.coords, "the mesh", surface.verts, surface.batch)
        check_has_valid_faces(guard, surface)
        return validate_points(guard, to_compute_dtype(query_arg, dtype), are_queries=True), surface


def project_onto_surface(query: Tensor, valid: Tensor | None, surface: Surface) -> Projection:
    """Project finite points (..., Q, 3) of the surface's dtype, of which only the `valid` (..., Q) count."""
    query = query.expand(*broadcast_shapes(query.shape[:-2], surface.batch), -1, -1)
    kernel_query, verts = kernel_arguments(query.detach(), valid, surface)
    face, region = closest_faces(kernel_query, verts, surface.faces, surface.valid, surface.face_offsets())
    if not surface.packed:
        face, region = face[..., 0, :], region[..., 0, :]

    # Start each face at the corner that its region starts at, so that one formula serves each kind of region.
    corner = torch.arange(3, device=face.device)
    rotated_corner_idx = surface.corner_indices(face).gather(-1, (corner + region[..., None]) % 3)
    wide_dtype = widest_float(face.device)
    triangles = surface.corner_positions(rotated_corner_idx).to(wide_dtype)
    needs_rescaling = wide_dtype == surface.verts.dtype  # The products of float32 cannot overflow float64.
    parts = _project(masked(query, face >= 0, 1).to(wide_dtype), triangles, region, needs_rescaling)
    return Projection(face, region, triangles, *parts)


def kernel_arguments(query: Tensor, valid: Tensor | None, surface: Surface) -> tuple[Tensor, Tensor]:
    """The queries (..., S, Q, 3) and the vertices, as the kernels take them."""
    query = query.expand(*broadcast_shapes(query.shape[:-2], surface.batch), -1, -1)
    query, verts = _scale_for_kernel(query, surface)
    if valid is not None:  # Masked queries are zeros, which might be equally near to every face.
        query = torch.where(valid[..., None], query, torch.inf)
    return query if surface.packed else query[..., None, :, :], verts


def _scale_for_kernel(query: Tensor, surface: Surface) -> tuple[Tensor, Tensor]:
    """The queries and the vertices for the kernel, in units in which it neither overflows nor underflows."""
    verts = surface.verts.detach()
    if verts.dtype != torch.float64:
        return query, verts
    if (scales := mesh_scales(surface)) is not None:
        query = saturating_multiply(query, scales[..., None, None])
        verts = saturating_multiply(verts, surface.broadcast_to_coords(scales))

    def clamp_distance(points: Tensor) -> Tensor:
        """Move very distant points towards the origin. At such a distance, only their direction matters."""
        return points * (_MAX_COORDINATE / magnitudes(points)).clamp(max=1)[..., None]

    return clamp_distance(query), clamp_distance(verts)


def _project(
    query: Tensor, triangles: Tensor, region: Tensor, needs_rescaling: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Project onto the first corner, the first side's line or the plane, as each `region` says.

    Returns:
        The points, the residuals and the barycentric weights, each (..., 3). A residual is as long as the
        distance. Over a face's interior it holds the height alone, which is more accurate.
    """
    a, b, c = triangles.unbind(-2)
    inside = region >= _FIRST_INTERIOR_REGION
    # A side that the region does not use is zeroed, which leaves no weight on the corner at its end.
    ab, ac, ap = masked(b - a, region >= _FIRST_SIDE_REGION, 1), masked(c - a, inside, 1), query - a
    if needs_rescaling:  # Sides of about length 1 keep the products in range at any scale.
        size_b, size_c = floor_power_of_two(max_abs(ab)), floor_power_of_two(max_abs(ac))
        ab, ac = ab / size_b, ac / size_c
    normal = cross(ab, ac)
    normal_squared = safe_divisor(dot(normal, normal))
    weight_b = torch.where(
        inside, dot(cross(ap, ac), normal) / normal_squared, dot(ap, ab) / safe_divisor(dot(ab, ab))
    )
    weight_c = dot(cross(ab, ap), normal) / normal_squared
    offset = weight_b[..., None] * ab + weight_c[..., None] * ac
    height = torch.nn.functional.pad((dot(ap, normal) / normal_squared.sqrt())[..., None], (0, 2))
    residuals = torch.where(inside[..., None], height, ap - offset)
    if needs_rescaling:
        weight_b, weight_c = weight_b / size_b[..., 0], weight_c / size_c[..., 0]
    return a + offset, residuals, torch.stack([1 - weight_b - weight_c, weight_b, weight_c], -1)
