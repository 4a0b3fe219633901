"""The regularizer of the angles between faces, blind to their winding."""

from typing import Any

import torch
from torch import Tensor

from workbench.compat._batches import as_batch, has_faces_by_mesh, zero_loss
from workbench.compat._triangles import triangles_of, validated
from workbench.dispatch.indexing import scatter_sum
from workbench.ops.graph import MeshGraph
from workbench.ops.numerics import safe_divisor

_NAME = "mesh_normal_consistency"


def mesh_normal_consistency(meshes: Any) -> Tensor:
    """The mean of 1 - cos of the bend between two faces at an edge, averaged over the batch.

    Unlike in `wb.normal_consistency_loss`, a flipped face costs nothing more, and a pair with a collinear
    face costs 1. A face that repeats an index is left out, and a mesh without pairs counts as 0.
    """
    batch = as_batch(_NAME, meshes)
    if not any(has_faces_by_mesh(batch)):
        return zero_loss(batch)
    guard, surface = validated(_NAME, batch)
    graph, triangles, faces = MeshGraph(surface), triangles_of(surface), surface.faces

    def count_at_edges(chosen: Tensor) -> Tensor:
        return graph.sum_over_sides(chosen.long()[..., None].expand(*chosen.shape, 3))

    def sum_over_edges(values: Tensor) -> Tensor:
        return surface.sum_over_verts(scatter_sum(values, graph.edges[:, 0], surface.verts.shape[-2]))

    # Turn each face so that it runs up the edge. Two normals are then opposite where the surface is flat, and
    # their pair costs 1 + cos. The cosines of all an edge's pairs follow from the length of the normals' sum.
    following = faces.roll(-1, 1)
    sums = graph.sum_over_sides(triangles.normals.mT[..., None] * torch.sign(following - faces))
    face_counts = count_at_edges((following != faces).all(-1))
    pairs = face_counts * (face_counts - 1) // 2
    costs = (2 * pairs - count_at_edges(triangles.have_area()) + sums.square().sum(-2)) / 2
    losses = sum_over_edges(torch.where(pairs > 0, costs, 0)) / safe_divisor(sum_over_edges(pairs))
    return guard.finish(losses, 0).mean(-1)
