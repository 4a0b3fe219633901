"""The regularizer of a mesh's Laplacian, unsquared."""

from typing import Any

from torch import Tensor

from workbench.compat._batches import as_batch, has_faces_by_mesh, zero_loss
from workbench.compat._triangles import reciprocal, sum_at_verts, triangles_of, validated
from workbench.ops.graph import MeshGraph
from workbench.ops.numerics import safe_divisor, safe_norm
from workbench.ops.options import check_choice

_NAME = "mesh_laplacian_smoothing"


def mesh_laplacian_smoothing(meshes: Any, method: str = "uniform") -> Tensor:
    """The mean length of the Laplacian over a mesh's vertices, averaged over the batch.

    Unlike in `wb.laplacian_loss`, lengths are not squared, cotangents may be negative, and no gradient flows
    through the weights. An unused vertex counts as 0, and so does an empty mesh.

    Args:
        method: "uniform" and "cot" measure from a vertex to the mean of its neighbors, plain or weighted by
            cotangents. "cotcurv" divides the weighted sum by four times the area of the vertex's faces.
    """
    check_choice(_NAME, "method", method, ("uniform", "cot", "cotcurv"))
    batch = as_batch(_NAME, meshes)
    if not any(has_faces_by_mesh(batch)):
        return zero_loss(batch)
    guard, surface = validated(_NAME, batch)
    graph = MeshGraph(surface)
    if method == "uniform":
        weights, totals = None, graph.weighted_degrees(None).to(surface.verts.dtype)
    else:
        triangles = triangles_of(surface)
        weights = graph.sum_over_sides(triangles.cotangents()).detach()
        if method == "cot":
            totals = graph.weighted_degrees(weights)
        else:
            totals = 4 * sum_at_verts(surface, triangles.areas)
    offsets = graph.laplacian(surface.verts, weights) * reciprocal(totals.detach())[..., None]
    losses = surface.sum_over_verts(safe_norm(offsets)) / safe_divisor(batch.num_verts)
    return guard.finish(losses, 0).mean(-1)
