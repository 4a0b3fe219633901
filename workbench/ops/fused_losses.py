"""The mesh losses in ordinary training: value and gradient together, in a few operators.

A loss is a sum of terms over a count. Each `*_terms` function returns both for every item, with the gradient
of the sum, so the backward pass only has to scale that. The formulas in `mesh_losses` serve all other
derivatives.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from workbench.dispatch import kernels
from workbench.dispatch.backends import requested, requesting
from workbench.dispatch.batching import flatten, flatten_optional, reshaped
from workbench.dispatch.graph import joined_faces
from workbench.dispatch.loss_topology import LossTables, Packing, loss_tables, side_edges
from workbench.dispatch.modes import is_plain_autograd, may_need_derivative
from workbench.mesh.topology import Topology
from workbench.ops.numerics import dot, safe_divisor
from workbench.ops.surface import Surface, sum_by_owner


class Terms(NamedTuple):
    """Each item's sum and count, and the gradient (..., V, 3) of the sums, if it was asked for."""

    sums: Tensor
    counts: Tensor
    gradient: Tensor | None


Formula: TypeAlias = Callable[[Surface], Tensor]
Rule: TypeAlias = Callable[[Surface, LossTables, bool], Terms]


def tables_for(surface: Surface) -> LossTables | None:
    """None where `fused_loss` does not apply: under a transform, and to an empty or a broken topology."""
    verts, topology = surface.verts, surface.topology
    if not is_plain_autograd(verts) or verts.numel() == 0 or surface.has_empty_items:
        return None
    packing = None
    if topology.vertex_items is not None and topology.face_items is not None:
        owners = topology.vertex_items.owners, topology.face_items.owners
        packing = Packing(tuple(topology.item_counts()), *owners)
    return loss_tables(_joined_faces(surface), verts.shape[-2], verts.dtype, packing)


def _joined_faces(surface: Surface) -> Tensor:
    seams = surface.topology.seams
    return surface.faces if seams is None else joined_faces(surface.faces, seams)


def fused_loss(
    surface: Surface, tables: LossTables, rule: Rule, formula: Formula, *, propagate: bool
) -> Tensor:
    """What `formula` gives, by `rule`.

    The vertices must be finite, unless `propagate` is set. Then an item that has a face on a bad vertex gets
    a NaN loss, and NaN gradients throughout.
    """
    differentiable = may_need_derivative(surface.verts)
    # A copy, as the caller is free to edit the original before the backward pass.
    verts = surface.verts.clone() if differentiable or propagate else surface.verts
    with torch.no_grad():
        if propagate:  # Unlike infinity, NaN reaches the sum of every term that it touches.
            verts.masked_fill_(verts.isinf(), torch.nan)
        surface = replace(surface, verts=verts)
        total, count, gradient = rule(surface, tables, differentiable)
        if propagate:
            count = total.clamp(count, count)  # The count, or NaN where the sum is.
    if not differentiable:
        return total / count
    topology = replace(surface.topology, faces=tables.faces, seams=None)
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
        ctx.topology, ctx.formula, ctx.backend = topology, formula, requested()
        return total / count

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        verts, count, gradient = ctx.saved_tensors
        surface = Surface(verts, ctx.topology.faces, ctx.topology)
        if torch.is_grad_enabled():  # The result will be differentiated in turn.
            with requesting(ctx.backend):
                totals = ctx.formula(replace(surface, verts=verts.nan_to_num(0))) * count
            (gradient,) = torch.autograd.grad(totals.sum(), verts, create_graph=True)
        return gradient * surface.for_coordinates(grad / count), None, None, None, None, None


def edge_terms(surface: Surface, tables: LossTables, differentiate: bool, *, target: float) -> Terms:
    x, weights = surface.verts, None
    errors = x.index_select(-2, tables.ends).sub_(x.index_select(-2, tables.starts))
    if target:
        lengths = dot(errors, errors).sqrt()
        errors = (lengths - target)[..., None]
        if differentiate:  # Not errors / lengths, which is NaN where a length overflows.
            weights = 1 - target / safe_divisor(lengths)
    total = _sum_of_squares(surface, errors, tables.edge_items)
    if not differentiate:
        return Terms(total, tables.num_edges, None)
    batch = tuple(x.shape[:-2])
    pulls = kernels.laplacian(flatten(x, batch, 2), tables.adjacency, flatten_optional(weights, batch, 1))
    return Terms(total, tables.num_edges, reshaped(pulls.mul_(-2), x.shape))


def laplacian_terms(surface: Surface, tables: LossTables, differentiate: bool) -> Terms:
    x, items = surface.verts, surface.topology.vertex_items
    batch = tuple(x.shape[:-2])
    offsets = kernels.laplacian(flatten(x, batch, 2), tables.adjacency, None).div_(tables.degrees)
    total = _sum_of_squares(surface, reshaped(offsets, x.shape), None if items is None else items.owners)
    if not differentiate:
        return Terms(total, tables.num_used, None)
    # The Laplacian is symmetric, so it is its own transpose.
    pulls = kernels.laplacian(offsets.div_(tables.degrees), tables.adjacency, None)
    return Terms(total, tables.num_used, reshaped(pulls.mul_(2), x.shape))


def bending_terms(surface: Surface, tables: LossTables, differentiate: bool) -> Terms:
    """The kernel gives the gradient in any case."""
    sides = side_edges(_joined_faces(surface), surface.verts.shape[-2])
    terms, gradient = kernels.normal_consistency(surface.verts, tables.corners, sides, len(tables.starts) + 1)
    total, pairs = surface.sum_over_faces(terms).unbind()
    return Terms(total, pairs.clamp(min=1), gradient)


def _sum_of_squares(surface: Surface, rows: Tensor, owners: Tensor | None) -> Tensor:
    """Of `rows` (..., M, C), for each item."""
    if owners is None:
        return (rows * rows).sum((-2, -1))
    return sum_by_owner(dot(rows, rows), owners, surface.batch[-1])
