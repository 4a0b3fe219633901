"""Packing a DataLoader's samples."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from workbench.mesh.batch import MeshBatch
from workbench.mesh.convert import has_pair_dtypes, is_mesh
from workbench.mesh.tensors import as_tensor


def collate(samples: Sequence[Any]) -> Any:
    """A `collate_fn` for `DataLoader` that packs meshes into a MeshBatch.

    Meshes may sit inside tuples, lists and dicts; whatever is beside them is collated as torch would.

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
        return type(first)(*fields) if hasattr(first, "_fields") else fields
    if is_mesh(first):
        return MeshBatch(samples)
    if _is_coordinates(first) and len({len(sample) for sample in samples}) > 1:
        raise ValueError(
            f"collate: one field has a different number of rows in each sample, first {tuple(first.shape)}. "
            "To have it packed, return it from the dataset inside a wb.Mesh."
        )
    return default_collate(list(samples))


def _is_mesh_sample(parts: Sequence[Any]) -> bool:
    """Whether a sample's parts are (verts, faces), rather than points beside a target or their colors."""
    if len(parts) != 2 or not _is_coordinates(parts[0]):
        return False
    if parts[1] is None:
        return True
    if not _is_coordinates(parts[1]) or not has_pair_dtypes(parts):
        return False
    return as_tensor(parts[1][:0], "faces").dtype != torch.uint8


def _is_coordinates(thing: Any) -> bool:
    return isinstance(thing, Tensor | np.ndarray) and thing.ndim == 2 and thing.shape[1] == 3
