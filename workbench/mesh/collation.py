"""Collating the samples of a DataLoader into a MeshBatch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from workbench.mesh.batch import MeshBatch
from workbench.mesh.mesh_like import has_mesh_dtypes, is_mesh
from workbench.mesh.tensors import as_tensor


def collate(samples: Sequence[Any]) -> Any:
    """A `collate_fn` for `DataLoader` that packs meshes into a MeshBatch.

    Meshes may sit inside tuples, lists and dicts; everything else is collated as torch would.

    Example:
        >>> wb.collate([(wb.examples.sphere(0), 7), (wb.examples.sphere(1), 9)])
        [MeshBatch(len=2, verts=(54, 3), faces=(100, 3)), tensor([7, 9])]
    """
    if not samples or _is_coordinates(samples[0]):
        return MeshBatch(samples)
    return _collate_field(samples)


def _collate_field(samples: Sequence[Any]) -> Any:
    first = samples[0]
    if isinstance(first, Mapping):
        return {key: _collate_field([sample[key] for sample in samples]) for key in first}
    if isinstance(first, list | tuple):
        if _is_mesh_sample(first):
            return MeshBatch([tuple(sample) for sample in samples])
        fields = [_collate_field(field) for field in zip(*samples, strict=True)]
        is_named_tuple = hasattr(first, "_fields")
        return type(first)(*fields) if is_named_tuple else fields
    if is_mesh(first):
        return MeshBatch(samples)
    if _is_coordinates(first) and len({len(sample) for sample in samples}) > 1:
        raise ValueError(
            f"collate: one field has a different number of rows in each sample, first {tuple(first.shape)}. "
            "To have it packed, return it from the dataset inside a wb.Mesh."
        )
    return default_collate(list(samples))


def _is_mesh_sample(parts: Sequence[Any]) -> bool:
    """Whether a sample's parts are (verts, faces), rather than points paired with a target or with colors."""
    if len(parts) != 2 or not _is_coordinates(parts[0]):
        return False
    if parts[1] is None:
        return True
    if not _is_coordinates(parts[1]) or not has_mesh_dtypes(parts):
        return False
    return as_tensor(parts[1][:0], "faces").dtype != torch.uint8  # Bytes are colors.


def _is_coordinates(value: Any) -> bool:
    """Whether this is a tensor or an array of shape (N, 3)."""
    return isinstance(value, Tensor | np.ndarray) and value.ndim == 2 and value.shape[1] == 3
