"""The closest point on a mesh's surface."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from workbench.checkpoints import public_class
from workbench.checks import widest_float
from workbench.dispatch.batching import broadcast_shapes
from workbench.dispatch.scaling import floor_power_of_two, magnitudes, saturating_multiply
from workbench.dispatch.surface import closest_faces
from workbench.mesh import MeshLike, as_mesh
from workbench.mesh.tensors import TensorLike
from workbench.ops.cloud import PointsLike, as_points, check_compatible, to_compute_dtype, validate_points
from workbench.ops.guard import NanGuard
from workbench.ops.masks import masked
from workbench.ops.mesh_scale import mesh_scales
from workbench.ops.numerics import cross, dot, max_abs, safe_divisor, safe_norm
from workbench.ops.options import NanPolicy, check_choice, compute_dtype
from workbench.ops.surface import Surface, check_has_valid_faces, require_faces, validate_mesh
from workbench.torch_internals import register_namedtuple

# Regions 0 to 2 are a face's corners, 3 to 5 its sides, and 6 to 8 its interior, measured from each corner.
_FIRST_SIDE_REGION = 3
_FIRST_INTERIOR_REGION = 6
_MAX_COORDINATE = 2.0**150  # The sixth power of any length within it fits in float64.


@public_class()
class ClosestPoints(NamedTuple):
    """Where on a mesh each query is nearest. Padding and omitted queries get face -1, distance inf and zeros.

    Attributes:
        points: (..., Q, 3).
        dists: (..., Q).
        face_idx: (..., Q) the face that holds the point, numbered within its own mesh.
        bary: (..., Q, 3) the weights of that face's corners.
    """

    points: Tensor
    dists: Tensor
    face_idx: Tensor
    bary: Tensor


register_namedtuple(ClosestPoints, serialized_type_name="workbench.ClosestPoints")


def closest_point(
    query: PointsLike,
    mesh: MeshLike,
    *,
    metric: Literal["euclidean", "sqeuclidean"] = "euclidean",
    query_lengths: TensorLike | None = None,
    nan_policy: NanPolicy = "raise",
) -> ClosestPoints:
    """The point of the surface nearest to each query, exactly, with ties going to the lower face.

    Differentiable in the queries and the vertices: the point slides within its face, along its edge, or
    stays at its corner. A degenerate face counts as the segment or point that it is.

    Args:
        query: (..., Q, 3). Its batch dimensions broadcast with the mesh's, or with a MeshBatch's items.
        metric: How `dists` is reported. There is no city-block projection.
        query_lengths: (...) how many of each item's queries are real.

    Example:
        >>> triangle = ([[0, 0, 0], [4, 0, 0], [0, 4, 0]], [[0, 1, 2]])
        >>> wb.closest_point([[1, 1, 5], [-3, -4, 0]], triangle).points
        tensor([[1., 1., 0.],
                [0., 0., 0.]])
    """
    guard = NanGuard("closest_point", nan_policy)
    check_choice(guard.function, "metric", metric, ("euclidean", "sqeuclidean"))
    mesh = as_mesh(mesh)
    require_faces(guard.function, mesh, "For the nearest of its points, use wb.knn.")
    query_arg = as_points(guard.function, "query", query, query_lengths, "query_lengths", like=mesh.verts)
    dtype = compute_dtype(query_arg.coords, mesh.verts)
    with guard.deferred_checks():
        surface = validate_mesh(guard, mesh, dtype)
        check_compatible(guard.function, "query", query_arg.coords, "the mesh", surface.verts, surface.batch)
        check_has_valid_faces(guard, surface)
        cloud = validate_points(guard, to_compute_dtype(query_arg, dtype), are_queries=True)

    coords = cloud.masked_coords()
    coords = coords.expand(*broadcast_shapes(coords.shape[:-2], surface.batch), -1, -1)
    kernel_query, verts = _scale_for_kernel(coords.detach(), surface)
    if cloud.valid is not None:  # Masked queries are zeros, which might be equally near to every face.
        kernel_query = torch.where(cloud.valid[..., None], kernel_query, torch.inf)
    kernel_query = kernel_query if surface.packed else kernel_query[..., None, :, :]
    face, region = closest_faces(kernel_query, verts, surface.faces, surface.valid, surface.face_offsets())
    if not surface.packed:
        face, region = face[..., 0, :], region[..., 0, :]

    # Start each face at the corner that its region starts at, so that one formula serves each kind of region.
    corner, first_corner = torch.arange(3, device=face.device), (region % 3)[..., None]
    rotated_corner_idx = surface.corner_indices(face).gather(-1, (corner + first_corner) % 3)
    triangles = surface.corner_positions(rotated_corner_idx)
    wide_dtype, found = widest_float(face.device), face >= 0
    needs_rescaling = (
        wide_dtype == dtype
    )  # float32 input needs none, as its products cannot overflow float64.
    points, residuals, bary = _project(
        masked(coords, found, 1).to(wide_dtype), triangles.to(wide_dtype), region, needs_rescaling
    )
    dists = safe_norm(residuals) if metric == "euclidean" else dot(residuals, residuals)
    dists = torch.where(found, dists, torch.inf)
    bary = masked(bary.gather(-1, (corner - first_corner) % 3), found, 1)
    return ClosestPoints(
        guard.finish(points.to(dtype), 2, cloud.nan_rows),
        guard.finish(dists.to(dtype), 1, cloud.nan_rows),
        guard.finish(face, 1),
        guard.finish(bary.to(dtype), 2, cloud.nan_rows),
    )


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
