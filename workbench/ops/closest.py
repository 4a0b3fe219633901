"""The closest point on a mesh's surface."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from workbench.checkpoints import public_class
from workbench.mesh import MeshLike, as_mesh
from workbench.mesh.tensors import TensorLike
from workbench.ops.cloud import PointsLike
from workbench.ops.guard import NanGuard
from workbench.ops.masks import masked
from workbench.ops.numerics import dot, safe_norm
from workbench.ops.options import NanPolicy, check_choice
from workbench.ops.projection import project_onto_surface, validate_queries
from workbench.ops.surface import require_faces
from workbench.torch_internals import register_namedtuple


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
    cloud, surface = validate_queries(guard, query, query_lengths, mesh)
    dtype = surface.verts.dtype

    nearest = project_onto_surface(cloud.masked_coords(), cloud.valid, surface)
    residuals, found = nearest.residuals, nearest.face >= 0
    dists = safe_norm(residuals) if metric == "euclidean" else dot(residuals, residuals)
    dists = torch.where(found, dists, torch.inf)
    corner = torch.arange(3, device=found.device)
    bary = masked(nearest.bary.gather(-1, (corner - nearest.region[..., None]) % 3), found, 1)
    return ClosestPoints(
        guard.finish(nearest.points.to(dtype), 2, cloud.nan_rows),
        guard.finish(dists.to(dtype), 1, cloud.nan_rows),
        guard.finish(nearest.face, 1),
        guard.finish(bary.to(dtype), 2, cloud.nan_rows),
    )
