"""Turning picked faces and random draws into samples: by a kernel where possible, or else by formula."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.dispatch import kernels
from workbench.dispatch.backends import force_backend, forced_backend
from workbench.dispatch.cpu_op import can_use_cpu_op
from workbench.dispatch.modes import may_need_derivative
from workbench.dispatch.surface import spread_to_corners
from workbench.ops.masks import nan_factor
from workbench.ops.mesh_scale import scaled_verts
from workbench.ops.numerics import normalize
from workbench.ops.samples import interpolate_corners
from workbench.ops.surface import Surface, gather_corners, unnormalized_normals


class Placement(NamedTuple):
    """The samples' positions, barycentric weights, face normals and face vertex indices; each (..., n, 3)."""

    points: Tensor
    bary: Tensor
    normals: Tensor
    corner_idx: Tensor


def fold_onto_triangle(draws: Tensor) -> Tensor:
    """Uniform barycentric weights (..., 3) from the last two columns of `draws` (..., 3).

    Those are a point of the unit square, whose far half is folded over the diagonal onto the near half.
    """
    _, u, v = draws.unbind(-1)
    rest = 1 - u - v
    folded, unchanged = torch.stack([-rest, 1 - u, 1 - v], -1), torch.stack([rest, u, v], -1)
    return torch.where((rest < 0)[..., None], folded, unchanged)


def place_samples_by_formula(surface: Surface, face_idx: Tensor, draws: Tensor) -> Placement:
    """Place the samples with plain torch operators, which work under any transform."""
    bary, corner_idx = fold_onto_triangle(draws.to(surface.verts.dtype)), surface.corner_indices(face_idx)
    triangles = surface.corner_positions(corner_idx)
    points, normals = interpolate_corners(triangles, bary), normalize(unnormalized_normals(triangles))
    return Placement(points, bary, normals, corner_idx)


def place_samples_fused(
    surface: Surface,
    scales: Tensor | None,
    face_offsets: Tensor,
    face_idx: Tensor,
    draws: Tensor,
    nan_items: Tensor | None = None,
) -> Placement:
    """Place the samples with the kernel. The draws must have the surface's batch shape. Face -1 gives NaN.

    Args:
        scales: The `mesh_scales` at which the faces were picked.
        nan_items: For a surface whose values are unchecked, the items whose gradients must all be NaN.
    """
    # A copy, as the caller is free to edit the original before the backward pass.
    verts = surface.verts.clone() if may_need_derivative(surface.verts) else surface.verts
    return Placement(*_PlaceSamples.apply(verts, surface, scales, face_offsets, face_idx, draws, nan_items))


class _PlaceSamples(torch.autograd.Function):
    """The `place_samples` kernel. A backward pass that is differentiated in turn uses plain torch."""

    @staticmethod
    def forward(
        ctx: Any,
        verts: Tensor,
        surface: Surface,
        scales: Tensor | None,
        face_offsets: Tensor,
        face_idx: Tensor,
        draws: Tensor,
        nan_items: Tensor | None,
    ) -> tuple[Tensor, ...]:
        args = scaled_verts(surface, scales), surface.faces, face_offsets, face_idx, draws
        points, bary, normals, corner_idx = kernels.place_samples(*args)
        if scales is not None:
            points /= scales[..., None, None]
        nan_or_one = None
        if nan_items is not None:
            # `trace_nan` cannot see the kernel write its NaN, and would warn of one of unknown origin.
            # Multiplying by 1 makes a torch operator of ours the writer.
            for part in (points, bary, normals):
                part.mul_(1)
            if ctx.needs_input_grad[0]:
                nan_or_one = surface.broadcast_to_coords(nan_factor(nan_items, verts.dtype))
        ctx.save_for_backward(verts, bary, corner_idx, nan_or_one)
        ctx.mark_non_differentiable(bary, corner_idx)
        ctx.set_materialize_grads(False)  # Most losses use no normals, whose gradient is costly.
        ctx.packed, ctx.backend = surface.packed, forced_backend()
        return points, bary, normals, corner_idx

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        verts, bary, corner_idx, nan_or_one = ctx.saved_tensors
        grad_points, _, grad_normals, _ = grads
        with force_backend(ctx.backend):
            gradient = None if grad_points is None else _backward_points(verts, bary, corner_idx, grad_points)
        if grad_normals is not None:
            from_normals = _backward_normals(verts, corner_idx, ctx.packed, grad_normals)
            gradient = from_normals if gradient is None else gradient + from_normals
        if gradient is not None and nan_or_one is not None:
            gradient = gradient * nan_or_one
        return gradient, None, None, None, None, None, None


def _backward_points(verts: Tensor, bary: Tensor, corner_idx: Tensor, grad: Tensor) -> Tensor:
    """Spread each sample's gradient over its corners by their weights. Corners of -1 go to a spare row."""
    if not torch.is_grad_enabled() and can_use_cpu_op(verts):
        return spread_to_corners(grad, bary, corner_idx, verts.shape)
    batch, count = verts.shape[:-2], verts.shape[-2]
    corner_gradients = (bary.unsqueeze(-1) * grad.unsqueeze(-2)).reshape(*batch, -1, 3)
    rows = (corner_idx + 1).view(*batch, -1, 1).expand(corner_gradients.shape)
    return (
        verts.new_zeros((*batch, count + 1, 3)).scatter_add(-2, rows, corner_gradients).narrow(-2, 1, count)
    )


def _backward_normals(verts: Tensor, corner_idx: Tensor, packed: bool, grad: Tensor) -> Tensor:
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        normals = normalize(unnormalized_normals(gather_corners(verts, corner_idx, packed)))
    return torch.autograd.grad(normals, verts, grad, create_graph=create_graph)[0]
