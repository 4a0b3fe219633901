"""The cotangents opposite each edge: by a kernel where possible, or else by formula."""

from typing import Any

import torch
from torch import Tensor

from workbench.checks import is_flat, unit_sides
from workbench.dispatch.cpu_op import can_use_cpu_op
from workbench.dispatch.fused_smoothing import cotangents_backward, cotangents_forward
from workbench.dispatch.indexing import sum_by_edge
from workbench.dispatch.modes import may_need_derivative
from workbench.ops.formula_backward import formula_backward, needs_formula
from workbench.ops.masks import masked
from workbench.ops.numerics import cross, dot
from workbench.ops.surface import Surface


def half_cotangents(surface: Surface, face_edges: Tensor, num_edges: int) -> Tensor:
    """(..., E) half the sum of the cotangents opposite each edge. Flat faces add none.

    `face_edges` (F, 3) is the edge along each side of each face, or -1.
    """
    if not can_use_cpu_op(surface.verts):
        return _by_formula(surface, face_edges, num_edges)
    # A copy, as the caller is free to edit the original before the backward pass.
    verts = surface.verts.clone() if may_need_derivative(surface.verts) else surface.verts
    return _HalfCotangents.apply(verts, surface, face_edges, num_edges)


def _by_formula(surface: Surface, face_edges: Tensor, num_edges: int) -> Tensor:
    triangles = surface.triangles()
    sides = unit_sides(triangles)
    normals = cross(sides[..., 0, :], sides[..., 1, :])
    squared = dot(normals, normals)
    usable = ~is_flat(squared, triangles)
    twice_area = torch.where(usable, squared, 1).sqrt()[..., None]
    cotangents = masked(-dot(sides.roll(-1, -2), sides.roll(1, -2)) / twice_area, usable, 1)
    return sum_by_edge(cotangents, face_edges, num_edges) / 2


class _HalfCotangents(torch.autograd.Function):
    """The kernel, whose backward pass needs nothing but the mesh."""

    @staticmethod
    def forward(ctx: Any, verts: Tensor, surface: Surface, face_edges: Tensor, num_edges: int) -> Tensor:
        mesh = verts, surface.faces, surface.valid, face_edges
        ctx.save_for_backward(*mesh)
        ctx.topology = surface.topology
        return cotangents_forward(*mesh, num_edges)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        verts, faces, valid, face_edges = ctx.saved_tensors
        if not needs_formula(grad):
            return cotangents_backward(grad, verts, faces, valid, face_edges), None, None, None

        def formula(x: Tensor) -> Tensor:
            return _by_formula(Surface(x, faces, ctx.topology, valid), face_edges, grad.shape[-1])

        return *formula_backward(formula, [verts], [True], grad), None, None, None
