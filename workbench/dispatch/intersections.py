"""Faces that intersect each other. The exact arithmetic has one kernel, so other devices use the host's.

Both functions take vertices (..., V, 3), the faces (F, 3) of S meshes concatenated, a mask (..., F) of the
faces to test or None for all, and `offsets` (S + 1,) to where each mesh's faces start.
"""

from math import prod
from types import ModuleType

import torch
from torch import Tensor

from workbench.dispatch.batching import batch_shape, flatten, flatten_optional
from workbench.dispatch.custom_op import custom_op
from workbench.dispatch.host import run_on_host
from workbench.dispatch.memory import check_memory
from workbench.forking import delay_forks

_BYTES_PER_PAIR = 32  # At the peak, while the pairs are sorted and numbered.


def _empty_mask(verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor) -> Tensor:
    return faces.new_zeros((*batch_shape((verts, 2), (valid, 1)), faces.shape[0]), dtype=torch.bool)


@custom_op(
    "intersecting_faces(Tensor verts, Tensor faces, Tensor? valid, Tensor offsets) -> Tensor",
    fake=_empty_mask,
    core_dims=(2, None, 1, None),
    capturable=False,
)
def intersecting_faces(verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor) -> Tensor:
    """Mask (..., F) of the faces that intersect another face of their own mesh."""
    batch = batch_shape((verts, 2), (valid, 1))
    if prod(batch) * len(faces) * verts.shape[-2] == 0:
        return _empty_mask(verts, faces, valid, offsets)
    arguments = flatten(verts, batch, 2), faces, flatten_optional(valid, batch, 1), offsets
    mask: Tensor = run_on_host(_kernels().intersecting_faces, arguments)
    return mask.view(*batch, -1)


@custom_op(
    "intersecting_pairs(Tensor verts, Tensor faces, Tensor? valid, Tensor offsets) -> Tensor",
    fake=lambda verts, faces, *_: faces.new_empty((torch.library.get_ctx().new_dynamic_size(), 2)),
    core_dims=(2, None, 1, None),
    capturable=False,
)
def intersecting_pairs(verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor) -> Tensor:
    """The sorted pairs (n, 2) of such faces, with the faces of all batch items numbered in a row."""
    batch = batch_shape((verts, 2), (valid, 1))
    if prod(batch) * len(faces) * verts.shape[-2] == 0:
        return faces.new_empty((0, 2))
    arguments = flatten(verts, batch, 2), faces, flatten_optional(valid, batch, 1), offsets, _check_count
    pairs: Tensor = run_on_host(_kernels().intersecting_pairs, arguments)
    return pairs


def _check_count(count: int) -> None:
    description = (
        "self_intersections: very many faces cross, as in a collapsed mesh. wb.diagnose(mesh) lists them "
        f'quickly under "self_intersecting_faces", but their {count:,} pairs or so'
    )
    check_memory(count * _BYTES_PER_PAIR, torch.device("cpu"), description)


def _kernels() -> ModuleType:
    with delay_forks():
        from workbench.cpu import intersections

    return intersections
