"""The fused path of the mesh losses: value and gradient together, in a few operators.

A loss is a sum of terms divided by their count. Each `*_terms` function returns both for every item, with the
gradient of the sum, so the backward pass only has to scale that. The formulas in `mesh_losses` serve all
other derivatives.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from workbench.dispatch import kernels, vertex_losses
from workbench.dispatch.backends import force_backend, forced_backend
from workbench.dispatch.batching import flatten, flatten_optional, reshape_if_needed
from workbench.dispatch.graph import joined_faces
from workbench.dispatch.loss_topology import ItemLayout, LossTopology, cached_loss_topology, side_edges
from workbench.dispatch.modes import is_plain_autograd, may_need_derivative
from workbench.mesh.topology import Topology
from workbench.ops.numerics import dot, safe_divisor
from workbench.ops.surface import Surface, sum_by_item_id


class LossTerms(NamedTuple):
    """Each item's sum and count, and the gradient (..., V, 3) of the sums, if it was asked for."""

    sums: Tensor
    counts: Tensor
    gradient: Tensor | None


Formula: TypeAlias = Callable[[Surface], Tensor]
FusedTerms: TypeAlias = Callable[[Surface, LossTopology, bool], LossTerms]


def loss_topology_for(surface: Surface) -> LossTopology | None:
    """The cached `LossTopology`. None if the loss cannot be fused: under a transform, or for bad faces."""
    verts, topology = surface.verts, surface.topology
    if not is_plain_autograd(verts) or verts.numel() == 0 or surface.has_empty_items:
        return None
    layout = None
    if topology.vertex_segments is not None and topology.face_segments is not None:
        item_ids = topology.vertex_segments.item_ids, topology.face_segments.item_ids
        layout = ItemLayout(tuple(topology.item_counts()), *item_ids)
    return cached_loss_topology(_joined_faces(surface), verts.shape[-2], verts.dtype, layout)


def _joined_faces(surface: Surface) -> Tensor:
    seams = surface.topology.seams
    return surface.faces if seams is None else joined_faces(surface.faces, seams)


def fused_loss(
    surface: Surface,
    loss_topology: LossTopology,
    fused_terms: FusedTerms,
    formula: Formula,
    *,
    propagate: bool,
) -> Tensor:
    """The loss of each item, computed by `fused_terms`. The equivalent `formula` serves higher derivatives.

    The vertices must be finite, unless `propagate` is set. Then an item that has a face on a bad vertex gets
    a NaN loss, and NaN gradients throughout.
    """
    needs_gradient = may_need_derivative(surface.verts)
    # A copy, as the caller is free to edit the original before the backward pass.
    verts = surface.verts.clone() if needs_gradient or propagate else surface.verts
    with torch.no_grad():
        if propagate:  # Unlike infinity, NaN reaches the sum of every term that it touches.
            verts.masked_fill_(verts.isinf(), torch.nan)
        surface = replace(surface, verts=verts)
        total, count, gradient = fused_terms(surface, loss_topology, needs_gradient)
        if propagate:
            count = total.clamp(count, count)  # The count, or NaN where the sum is.
    if not needs_gradient:
        return total / count
    topology = replace(surface.topology, faces=loss_topology.faces, seams=None)
    return _MeshLoss.apply(verts, total, count, gradient, topology, formula)


class _MeshLoss(torch.autograd.Function):
    """`total / count` as a function of the vertices."""

    @staticmethod
    def forward(
        ctx: Any,
        verts: Tensor,
        total: Tensor,
        count: Tensor,
        gradient: Tensor,
        topology: Topology,
        formula: Formula,
    ) -> Tensor:
        ctx.save_for_backward(verts, count, gradient)
        ctx.topology, ctx.formula, ctx.backend = topology, formula, forced_backend()
        return total / count

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        verts, count, gradient = ctx.saved_tensors
        surface = Surface(verts, ctx.topology.faces, ctx.topology)
        if torch.is_grad_enabled():  # The result will be differentiated in turn.
            with force_backend(ctx.backend):
                totals = ctx.formula(replace(surface, verts=verts.nan_to_num(0))) * count
            (gradient,) = torch.autograd.grad(totals.sum(), verts, create_graph=True)
        return gradient * surface.broadcast_to_coords(grad / count), None, None, None, None, None


def edge_terms(
    surface: Surface, loss_topology: LossTopology, needs_gradient: bool, *, target: float
) -> LossTerms:
    """The terms of `edge_loss`. Their gradient is -2 times a weighted Laplacian of the vertices."""
    x, tables, weights = surface.verts, loss_topology.tables, None
    if tables is None:
        return _sum_by_item(surface, *vertex_losses.edge_terms(x, *loss_topology.adjacency, target))
    errors = x.index_select(-2, tables.ends).sub_(x.index_select(-2, tables.starts))
    if target:
        lengths = dot(errors, errors).sqrt()
        errors = (lengths - target)[..., None]
        if needs_gradient:  # Not errors / lengths, which is NaN where a length overflows.
            weights = 1 - target / safe_divisor(lengths)
    total = _sum_of_squares(surface, errors, tables.edge_item_ids)
    if not needs_gradient:
        return LossTerms(total, tables.num_edges, None)
    batch = tuple(x.shape[:-2])
    laplacians = kernels.laplacian(
        flatten(x, batch, 2), loss_topology.adjacency, flatten_optional(weights, batch, 1)
    )
    return LossTerms(total, tables.num_edges, reshape_if_needed(laplacians.mul_(-2), x.shape))


def laplacian_terms(surface: Surface, loss_topology: LossTopology, needs_gradient: bool) -> LossTerms:
    """The terms of `laplacian_loss` with uniform weights."""
    x, tables, segments = surface.verts, loss_topology.tables, surface.topology.vertex_segments
    if tables is None:
        return _sum_by_item(
            surface, *vertex_losses.laplacian_terms(x, *loss_topology.adjacency, needs_gradient)
        )
    batch = tuple(x.shape[:-2])
    to_mean = kernels.laplacian(flatten(x, batch, 2), loss_topology.adjacency, None).div_(tables.degrees)
    item_ids = None if segments is None else segments.item_ids
    total = _sum_of_squares(surface, reshape_if_needed(to_mean, x.shape), item_ids)
    if not needs_gradient:
        return LossTerms(total, tables.num_connected, None)
    # The Laplacian is symmetric, so it is its own transpose.
    laplacians = kernels.laplacian(to_mean.div_(tables.degrees), loss_topology.adjacency, None)
    return LossTerms(total, tables.num_connected, reshape_if_needed(laplacians.mul_(2), x.shape))


def normal_consistency_terms(
    surface: Surface, loss_topology: LossTopology, needs_gradient: bool
) -> LossTerms:
    """The terms of `normal_consistency_loss`. The kernel computes the gradient even if it is not needed."""
    sides = side_edges(_joined_faces(surface), surface.verts.shape[-2])
    num_edges = loss_topology.edge_count + 1  # With a spare one for the sides that are no edge.
    terms, gradient = kernels.normal_consistency(surface.verts, loss_topology.corners, sides, num_edges)
    total, pairs = surface.sum_over_faces(terms).unbind()
    return LossTerms(total, pairs.clamp(min=1), gradient)


def _sum_by_item(surface: Surface, terms: Tensor, gradient: Tensor | None) -> LossTerms:
    """From each vertex's cost and count (2, ..., V)."""
    total, count = surface.sum_over_verts(terms).unbind()
    return LossTerms(total, count, gradient)


def _sum_of_squares(surface: Surface, rows: Tensor, item_ids: Tensor | None) -> Tensor:
    """Each item's sum of the squares of `rows` (..., M, C), where `item_ids` (M,) is the item of each row."""
    if item_ids is None:
        return (rows * rows).sum((-2, -1))
    return sum_by_item_id(dot(rows, rows), item_ids, surface.batch[-1])
