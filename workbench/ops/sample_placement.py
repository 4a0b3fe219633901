"""Samples from their faces and draws: by a kernel in ordinary training, and otherwise by formula."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.dispatch import kernels
from workbench.dispatch.modes import may_need_derivative
from workbench.ops.masks import nan_factor
from workbench.ops.mesh_scale import scaled_verts
from workbench.ops.numerics import unit
from workbench.ops.samples import blend
from workbench.ops.surface import Surface, area_normals, values_at


class Placement(NamedTuple):
    """(..., n, 3) each."""

    points: Tensor
    bary: Tensor
    normals: Tensor
    corners: Tensor


def fold_onto_triangle(draws: Tensor) -> Tensor:
    """Barycentric weights (..., 3) from the point of the unit square in the last two columns."""
    _, u, v = draws.unbind(-1)
    rest = 1 - u - v
    return torch.where(
        (rest < 0)[..., None], torch.stack([-rest, 1 - u, 1 - v], -1), torch.stack([rest, u, v], -1)
    )


def place(surface: Surface, face_idx: Tensor, draws: Tensor) -> Placement:
    """Under any transform."""
    bary, corners = fold_onto_triangle(draws.to(surface.verts.dtype)), surface.corners_of(face_idx)
    triangles = surface.at_corners(corners)
    return Placement(blend(triangles, bary), bary, unit(area_normals(triangles)), corners)


def fused_place(
    surface: Surface,
    scales: Tensor | None,
    offsets: Tensor,
    face_idx: Tensor,
    draws: Tensor,
    nan_items: Tensor | None = None,
) -> Placement:
    """`place` for draws in the surface's own batch shape, with NaN for face -1.

    `scales` are the `mesh_scales` at which the faces were drawn.
    `nan_items` is for a surface whose values are unchecked. All vertices of those items get NaN gradients.
    """
    # A copy, as the caller is free to edit the original before the backward pass.
    verts = surface.verts.clone() if may_need_derivative(surface.verts) else surface.verts
    return Placement(*_Place.apply(verts, surface, scales, offsets, face_idx, draws, nan_items))


class _Place(torch.autograd.Function):
    """The backward pass is plain torch, so it can be differentiated in turn."""

    @staticmethod
    def forward(
        ctx: Any,
        verts: Tensor,
        surface: Surface,
        scales: Tensor | None,
        offsets: Tensor,
        face_idx: Tensor,
        draws: Tensor,
        nan_items: Tensor | None,
    ) -> tuple[Tensor, ...]:
        given = scaled_verts(surface, scales), surface.faces, offsets, face_idx, draws
        points, bary, normals, corners = kernels.place_samples(*given)
        if scales is not None:
            points /= scales[..., None, None]
        marker = None
        if nan_items is not None:
            # `trace_nan` sees only torch's operators, and warns of a NaN that none of ours has written.
            for part in (points, bary, normals):
                part.mul_(1)
            if ctx.needs_input_grad[0]:
                marker = surface.for_coordinates(nan_factor(nan_items, verts.dtype))
        ctx.save_for_backward(verts, bary, corners, marker)
        ctx.mark_non_differentiable(bary, corners)
        ctx.set_materialize_grads(False)  # Most losses use no normals, whose gradient is costly.
        ctx.packed = surface.packed
        return points, bary, normals, corners

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        verts, bary, corners, marker = ctx.saved_tensors
        grad_points, _, grad_normals, _ = grads
        gradient = None if grad_points is None else _through_points(verts, bary, corners, grad_points)
        if grad_normals is not None:
            turning = _through_normals(verts, corners, ctx.packed, grad_normals)
            gradient = turning if gradient is None else gradient + turning
        if gradient is not None and marker is not None:
            gradient = gradient * marker
        return gradient, None, None, None, None, None, None


def _through_points(verts: Tensor, bary: Tensor, corners: Tensor, grad: Tensor) -> Tensor:
    """Each corner gets its weight's share. Corners of -1 fall into a spare first row."""
    batch, count = verts.shape[:-2], verts.shape[-2]
    shares = (bary.unsqueeze(-1) * grad.unsqueeze(-2)).reshape(*batch, -1, 3)
    rows = (corners + 1).view(*batch, -1, 1).expand(shares.shape)
    return verts.new_zeros((*batch, count + 1, 3)).scatter_add(-2, rows, shares).narrow(-2, 1, count)


def _through_normals(verts: Tensor, corners: Tensor, packed: bool, grad: Tensor) -> Tensor:
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        normals = unit(area_normals(values_at(verts, corners, packed)))
    return torch.autograd.grad(normals, verts, grad, create_graph=create_graph)[0]
