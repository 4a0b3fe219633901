"""Choosing faces, by area or by distance, and telling inside from outside, as operators without derivatives.

All take the faces of S meshes concatenated, with `offsets` (S + 1,) to where each mesh's faces start, and Q
random draws or query points for each mesh.
"""

from math import prod

import torch
from torch import Tensor

from workbench.dispatch import kernels
from workbench.dispatch.backends import forced_backend
from workbench.dispatch.batching import QueryGroups, Shape, batch_shape, flatten, flatten_optional
from workbench.dispatch.cpu_op import cpu_op
from workbench.dispatch.custom_op import custom_op
from workbench.dispatch.dispatcher import load_module


def _result_shape(queries: Tensor, core_dims: int, verts: Tensor, valid: Tensor | None) -> Shape:
    """(..., S, Q), for draws (..., S, Q) or query points (..., S, Q, 3)."""
    return (*batch_shape((queries, core_dims), (verts, 2), (valid, 1)), *queries.shape[-core_dims:][:2])


def _group_by_mesh(
    shape: Shape, verts: Tensor, valid: Tensor | None, offsets: Tensor
) -> tuple[QueryGroups, Tensor, Tensor | None]:
    batch = batch_shape((verts, 2), (valid, 1))
    groups = QueryGroups((*batch, len(offsets) - 1), shape[:-1], shape[-1])
    return groups, flatten(verts, batch, 2), flatten_optional(valid, batch, 1)


@custom_op(
    "pick_faces(Tensor draws, Tensor verts, Tensor faces, Tensor? sound, Tensor offsets) -> Tensor",
    fake=lambda draws, verts, faces, valid, _: faces.new_empty(_result_shape(draws, 2, verts, valid)),
    core_dims=(2, 2, None, 1, None),
)
def pick_faces(draws: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor) -> Tensor:
    """`portable.surface.pick_faces` over batch dimensions that broadcast."""
    shape = _result_shape(draws, 2, verts, valid)
    if prod(shape) * len(faces) * verts.shape[-2] == 0:
        return faces.new_full(shape, -1)
    groups, verts, valid = _group_by_mesh(shape, verts, valid, offsets)
    draws = groups.group(draws, 1).unflatten(0, (len(verts), -1))
    picked = kernels.pick_faces(verts, faces, valid, offsets, draws)
    return groups.ungroup(picked.flatten(0, 1))


@cpu_op("spread_to_corners(Tensor grad, Tensor bary, Tensor corner_idx, int[] shape) -> Tensor")
def spread_to_corners(grad: Tensor, bary: Tensor, corner_idx: Tensor, shape: list[int]) -> Tensor:
    """The gradient of vertices of this shape (..., V, 3), from that of the samples' positions."""
    *batch, num_verts, _ = shape
    rows = (part.reshape(prod(batch), -1, 3) for part in (grad, bary, corner_idx))
    return load_module("cpu", "samples").spread_to_corners(*rows, num_verts).view(shape)


def _empty_closest(
    query: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor
) -> tuple[Tensor, Tensor]:
    shape = _result_shape(query, 3, verts, valid)
    return faces.new_empty(shape), faces.new_empty(shape)


@custom_op(
    "closest_faces(Tensor query, Tensor verts, Tensor faces, Tensor? sound, Tensor offsets)"
    " -> (Tensor, Tensor)",
    fake=_empty_closest,
    core_dims=(3, 2, None, 1, None),
    capturable=False,
)
def closest_faces(
    query: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor
) -> tuple[Tensor, Tensor]:
    """`portable.closest.closest_faces` over batch dimensions that broadcast."""
    shape = _result_shape(query, 3, verts, valid)
    if prod(shape) * len(faces) * verts.shape[-2] == 0:
        return faces.new_full(shape, -1), torch.zeros(shape, dtype=torch.int64, device=faces.device)
    groups, verts, valid = _group_by_mesh(shape, verts, valid, offsets)
    query = groups.group(query, 2).unflatten(0, (len(verts), -1))
    face, region = kernels.closest_faces(query, verts, faces, valid, offsets)
    return groups.ungroup(face.flatten(0, 1)), groups.ungroup(region.flatten(0, 1))


def _all_outside(
    query: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor
) -> Tensor:
    return faces.new_zeros(_result_shape(query, 3, verts, valid), dtype=torch.bool)


@custom_op(
    "is_inside(Tensor query, Tensor verts, Tensor faces, Tensor? valid, Tensor offsets) -> Tensor",
    fake=_all_outside,
    core_dims=(3, 2, None, 1, None),
    capturable=False,
)
def is_inside(query: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor) -> Tensor:
    """`portable.winding.is_inside` over batch dimensions that broadcast."""
    shape = _result_shape(query, 3, verts, valid)
    if prod(shape) * len(faces) * verts.shape[-2] == 0:
        return _all_outside(query, verts, faces, valid, offsets)
    groups, verts, valid = _group_by_mesh(shape, verts, valid, offsets)
    arguments = groups.group(query, 2).unflatten(0, (len(verts), -1)), verts, faces, valid, offsets
    route = kernels.is_inside.route(*arguments)
    if route == "portable" and forced_backend() != "portable" and not kernels.is_inside.is_small(*arguments):
        route = "host"
    return groups.ungroup(kernels.is_inside.run(route, *arguments).flatten(0, 1))
