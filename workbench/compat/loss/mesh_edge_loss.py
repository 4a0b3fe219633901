"""The regularizer of edge lengths."""

from typing import Any

from torch import Tensor

from workbench.compat._arguments import check_tensor, translate_errors
from workbench.compat._batches import as_batch, has_faces_by_mesh, with_placeholder_faces, zero_loss
from workbench.compat._triangles import validated
from workbench.dispatch.indexing import scatter_sum
from workbench.dispatch.smoothing import edge_vectors
from workbench.mesh import MeshBatch
from workbench.ops import edge_loss
from workbench.ops.graph import MeshGraph
from workbench.ops.masks import masked
from workbench.ops.numerics import safe_divisor, safe_norm

_NAME = "mesh_edge_loss"


def mesh_edge_loss(meshes: Any, target_length: float | Tensor = 0.0) -> Tensor:
    """`wb.edge_loss`: the mean squared deviation of a mesh's edge lengths, averaged over the batch.

    An empty mesh counts as 0. `target_length` may be a tensor, with one length for all or one for each of
    `meshes.edges_packed()`, and then gets a gradient.
    """
    batch = as_batch(_NAME, meshes)
    if not any(has_faces_by_mesh(batch)):
        return zero_loss(batch)
    if isinstance(target_length, Tensor):
        return _loss_with_tensor_target(batch, target_length)
    filled, real = with_placeholder_faces(batch)
    with translate_errors(_NAME, "edge_loss"):
        losses = edge_loss(filled, target_length=target_length, reduction="none")
    return masked(losses, real).mean(-1)


def _loss_with_tensor_target(batch: MeshBatch, lengths: Tensor) -> Tensor:
    guard, surface = validated(_NAME, batch)
    edges, count = MeshGraph(surface).edges, surface.verts.shape[-2]
    if lengths.numel() != 1:
        check_tensor(_NAME, "target_length", lengths, len(edges))
    vectors, real = edge_vectors(surface.verts, edges), edges[:, 0] != edges[:, 1]
    errors = masked((safe_norm(vectors) - lengths.to(vectors).flatten()).square(), real)
    totals, counts = (
        surface.sum_over_verts(scatter_sum(x, edges[:, 0], count)) for x in (errors, real.long())
    )
    return guard.finish(totals / safe_divisor(counts), 0).mean(-1)
