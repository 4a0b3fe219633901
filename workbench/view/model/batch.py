"""Whatever the user passed, as a batch of meshes to choose from."""

import math
import operator
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.checks import invalid_faces, nonfinite_points
from workbench.diagnostics.defects import DEFECTS, diagnose
from workbench.diagnostics.snapshots import snapshot
from workbench.io import load
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh

MeshOrPath = MeshLike | str | os.PathLike[str]
# An index into each batch dimension; empty for a mesh that came alone.
ItemIndex = tuple[int, ...]
# The same as users write it: None, an int, or a tuple for several batch dimensions.
Item = int | ItemIndex | None


def read_mesh(function: str, source: MeshOrPath) -> tuple[Mesh | MeshBatch, str]:
    """The geometry, and the name of its file if it has one."""
    if isinstance(source, str | os.PathLike):
        return load(source), Path(source).name
    whole = as_mesh(source)
    if whole.verts.is_meta:
        raise ValueError(f"{function}: a mesh on the meta device has no values to draw.")
    if math.prod(batch_shape(whole)) == 0:
        raise ValueError(f"{function}: the batch is empty, so there is nothing to show.")
    return whole, ""


def batch_shape(whole: Mesh | MeshBatch) -> tuple[int, ...]:
    leading = tuple(whole.verts.shape[:-2])
    return (len(whole), *leading) if isinstance(whole, MeshBatch) else leading


def item_of(whole: Mesh | MeshBatch, index: ItemIndex) -> Mesh:
    if isinstance(whole, MeshBatch):
        whole, index = whole[index[0]], index[1:]
    return whole[index] if index else whole


def as_item(index: ItemIndex) -> Item:
    if len(index) == 1:
        return index[0]
    return index or None


def as_integer(value: Any) -> int:
    """`operator.index`, except that True and False raise TypeError too."""
    if isinstance(value, bool):
        raise TypeError(value)
    return operator.index(value)


class Batch:
    """A snapshot of a mesh or a batch, so that an optimizer's next step does not change it under a viewer.

    Attributes:
        whole: On the CPU.
        device: Where it came from.
        shape: Of the batch; empty for a single mesh.
    """

    def __init__(self, whole: Mesh | MeshBatch, grad: Tensor | None = None) -> None:
        """An item with a non-finite `grad` (..., V, 3) counts as having errors, too."""
        self.whole, self._grad = snapshot(whole), grad
        self.device, self.shape = whole.verts.device, batch_shape(whole)

    @property
    def has_several(self) -> bool:
        """Whether there is anything to choose. PyTorch3D holds even a single mesh as a batch."""
        return math.prod(self.shape) > 1

    def __getitem__(self, index: ItemIndex) -> Mesh:
        return item_of(self.whole, index)

    @cached_property
    def with_errors(self) -> list[ItemIndex]:
        """What `Report.bad_items` lists, without the cost of a whole diagnosis."""
        whole = self.whole
        nonfinite = nonfinite_points(whole.verts)
        if self._grad is not None:
            nonfinite |= nonfinite_points(self._grad).cpu()
        faces = torch.empty(0, 3, device="cpu") if whole.faces is None else whole.faces
        invalid = invalid_faces(faces, whole.verts.shape[-2])
        if isinstance(whole, MeshBatch):
            parts = nonfinite.split(whole.num_verts.tolist(), -1), invalid.split(whole.num_faces.tolist())
            is_bad = torch.stack([verts.any(-1) | faces.any() for verts, faces in zip(*parts, strict=True)])
        else:
            is_bad = nonfinite.any(-1) | invalid.any()
        return [tuple(index) for index in is_bad.nonzero().tolist()]

    @cached_property
    def with_warnings(self) -> dict[ItemIndex, list[str]]:
        """Among several items, those with warnings but no errors, and the report keys of those warnings."""
        if not self.has_several:
            return {}
        report, with_errors = diagnose(self.whole), set(self.with_errors)
        warnings = [key for key, defect in DEFECTS.items() if defect.severity == "warning"]
        indices = (index for index in np.ndindex(self.shape) if index not in with_errors)
        found = {index: [key for key in warnings if len(report[index][key])] for index in indices}
        return {index: keys for index, keys in found.items() if keys}

    @property
    def first(self) -> ItemIndex:
        """The item to open on: the first with errors, or else with warnings, or else the first."""
        if self.shape and self.with_errors:
            return self.with_errors[0]
        return next(iter(self.with_warnings), (0,) * len(self.shape))

    def index(self, item: Any) -> ItemIndex:
        """The index that a user's `item` stands for. Raises IndexError or TypeError if there is none."""
        if not isinstance(item, tuple | list):
            item = () if item is None else (item,)
        index = tuple(map(as_integer, item))
        if len(index) != len(self.shape):
            raise IndexError(item)
        return tuple(range(size)[i] for i, size in zip(index, self.shape, strict=True))

    def listed(self, limit: int) -> list[ItemIndex]:
        """The first so many items, and as many with errors and with warnings."""
        first = np.unravel_index(np.arange(min(math.prod(self.shape), limit)), self.shape)
        flagged = *self.with_errors[:limit], *list(self.with_warnings)[:limit]
        return sorted({*map(tuple, np.stack(first, -1).tolist()), *flagged})

    def rows(self, values: Tensor, element: str, index: ItemIndex, *, has_columns: bool) -> Tensor:
        """One item's part of values (..., N) or (..., N, C) for every vertex or face."""
        axis = -2 if has_columns else -1
        if isinstance(self.whole, MeshBatch):
            counts = (self.whole.num_faces if element == "face" else self.whole.num_verts).tolist()
            values, index = values.narrow(axis, sum(counts[: index[0]]), counts[index[0]]), index[1:]
        return values[index] if values.ndim > -axis else values
