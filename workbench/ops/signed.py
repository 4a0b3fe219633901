"""The signed distance to a mesh's surface."""

import torch
from torch import Tensor

from workbench.dispatch.surface import is_inside
from workbench.mesh import MeshLike, as_mesh
from workbench.mesh.tensors import TensorLike
from workbench.ops.cloud import PointsLike
from workbench.ops.guard import NanGuard
from workbench.ops.numerics import safe_norm
from workbench.ops.options import NanPolicy
from workbench.ops.projection import kernel_arguments, project_onto_surface, validate_queries
from workbench.ops.surface import require_faces

# Within so many rounding errors of a face, neither side of it can be told from the other.
_ROUNDING_ERRORS = 16


def signed_distance(
    query: PointsLike,
    mesh: MeshLike,
    *,
    query_lengths: TensorLike | None = None,
    nan_policy: NanPolicy = "raise",
) -> Tensor:
    """The distance (..., Q) from each query to the surface, negative inside.

    A query is inside if the surface winds around it more than half a time, in either direction (Jacobson et
    al., "Robust inside-outside segmentation using generalized winding numbers", 2013). So small holes and
    parts that overlap do not flip the sign, but flipped faces do. To turn those over, call
    `wb.repair(mesh, fix="flipped_faces")`.

    Differentiable in the queries and the vertices, as `closest_point` is. For a query that lies on a face,
    the gradient is that face's normal. Padding and omitted queries get inf.

    Args:
        query: (..., Q, 3). Its batch dimensions broadcast with the mesh's, or with a MeshBatch's items.
        query_lengths: (...) how many of each item's queries are real.

    Example:
        >>> wb.signed_distance([[0, 0, 0.5], [0, 3, 0]], wb.examples.sphere()).round(decimals=2)
        tensor([-0.5000,  2.0000])
    """
    guard, mesh = NanGuard("signed_distance", nan_policy), as_mesh(mesh)
    require_faces(guard.function, mesh, "A cloud has no inside. For the nearest of its points, use wb.knn.")
    cloud, surface = validate_queries(guard, query, query_lengths, mesh)
    points = cloud.masked_coords()
    nearest = project_onto_surface(points, cloud.valid, surface)
    kernel_query, verts = kernel_arguments(points.detach(), cloud.valid, surface)
    inside = is_inside(kernel_query, verts, surface.faces, surface.valid, surface.face_offsets())

    dists, heights = safe_norm(nearest.residuals), nearest.residuals[..., 0]
    dists = torch.where(inside if surface.packed else inside[..., 0, :], -dists, dists)
    rounding = (
        _ROUNDING_ERRORS * torch.finfo(dists.dtype).eps * nearest.triangles.detach().abs().amax((-2, -1))
    )
    dists = torch.where(nearest.is_interior & (heights.abs() <= rounding), heights, dists)
    dists = torch.where(nearest.face >= 0, dists, torch.inf)
    return guard.finish(dists.to(surface.verts.dtype), 1, cloud.nan_rows)
