"""Choosing faces, by area or by distance, as operators without derivatives.

Both take the faces of S meshes end to end, with `offsets` (S + 1,), and questions (..., S, Q) about them.
"""

from math import prod

import torch
from torch import Tensor

from workbench.dispatch import kernels
from workbench.dispatch.batching import QueryGroups, Shape, batch_of, flatten, flatten_optional
from workbench.dispatch.custom_op import custom_op


def _shape(questions: Tensor, core: int, verts: Tensor, valid: Tensor | None) -> Shape:
    return (*batch_of((questions, core), (verts, 2), (valid, 1)), *questions.shape[-core:][:2])


def _grouped(shape: Shape, verts: Tensor, valid: Tensor | None) -> tuple[QueryGroups, Tensor, Tensor | None]:
    batch = batch_of((verts, 2), (valid, 1))
    questions = QueryGroups((*batch, shape[-2]), shape[:-1], shape[-1])
    return questions, flatten(verts, batch, 2), flatten_optional(valid, batch, 1)


@custom_op(
    "pick_faces(Tensor draws, Tensor verts, Tensor faces, Tensor? sound, Tensor offsets) -> Tensor",
    fake=lambda draws, verts, faces, valid, _: faces.new_empty(_shape(draws, 2, verts, valid)),
    core_dims=(2, 2, None, 1, None),
)
def pick_faces(draws: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor) -> Tensor:
    """`portable.surface.pick_faces` over batch dimensions that broadcast."""
    shape = _shape(draws, 2, verts, valid)
    if prod(shape) * len(faces) * verts.shape[-2] == 0:
        return faces.new_full(shape, -1)
    questions, verts, valid = _grouped(shape, verts, valid)
    draws = questions.group(draws, 1).unflatten(0, (len(verts), -1))
    picked = kernels.pick_faces(verts, faces, valid, offsets, draws)
    return questions.ungroup(picked.flatten(0, 1))


def _empty_closest(
    query: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor
) -> tuple[Tensor, Tensor]:
    shape = _shape(query, 3, verts, valid)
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
    shape = _shape(query, 3, verts, valid)
    if prod(shape) * len(faces) * verts.shape[-2] == 0:
        return faces.new_full(shape, -1), torch.zeros(shape, dtype=torch.int64, device=faces.device)
    questions, verts, valid = _grouped(shape, verts, valid)
    query = questions.group(query, 2).unflatten(0, (len(verts), -1))
    face, region = kernels.closest_faces(query, verts, faces, valid, offsets)
    return questions.ungroup(face.flatten(0, 1)), questions.ungroup(region.flatten(0, 1))
