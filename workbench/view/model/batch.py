"""Whatever the user passed, as a batch of meshes to choose from."""

import math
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
from workbench.view.widgets.traits import as_integer

Source = MeshLike | str | os.PathLike[str]
# An index into each batch dimension; empty for a mesh that came alone.
Place = tuple[int, ...]


def read(function: str, source: Source) -> tuple[Mesh | MeshBatch, str]:
    """The geometry, and the name of its file if it has one."""
    if isinstance(source, str | os.PathLike):
        return load(source), Path(source).name
    whole = as_mesh(source)
    if whole.verts.is_meta:
        raise ValueError(f"{function}: a mesh on the meta device has no values to draw.")
    if math.prod(batch_shape(whole)) == 0:
        raise ValueError(f"{function}: the batch is empty, so there is nothing to show.")
    return whole, ""


def batch_shape(whole: Mesh | MeshBatch) -> Place:
    leading = tuple(whole.verts.shape[:-2])
    return (len(whole), *leading) if isinstance(whole, MeshBatch) else leading


def item_of(whole: Mesh | MeshBatch, place: Place) -> Mesh:
    if isinstance(whole, MeshBatch):
        whole, place = whole[place[0]], place[1:]
    return whole[place] if place else whole


def public(place: Place) -> int | Place | None:
    """A place as users write it: None, an int, or a tuple for several batch dimensions."""
    return place if len(place) > 1 else place[0] if place else None


class Items:
    """A snapshot of a mesh or a batch, so that an optimizer's next step does not change it under a viewer.

    Attributes:
        whole: On the CPU.
        device: Where it came from.
        shape: Of the batch; empty for a single mesh.
    """

    def __init__(self, whole: Mesh | MeshBatch, name: str = "", grad: Tensor | None = None) -> None:
        """An item with a non-finite `grad` (..., V, 3) counts as bad, too."""
        self.whole, self.name, self._grad = snapshot(whole), name, grad
        self.device, self.shape = whole.verts.device, batch_shape(whole)

    @property
    def are_several(self) -> bool:
        """Whether there is anything to choose. PyTorch3D holds even a single mesh as a batch."""
        return math.prod(self.shape) > 1

    def __getitem__(self, place: Place) -> Mesh:
        return item_of(self.whole, place)

    @cached_property
    def bad(self) -> list[Place]:
        """The items with errors: what `Report.bad_items` lists, without the cost of a whole diagnosis."""
        whole = self.whole
        spoilt = nonfinite_points(whole.verts)
        if self._grad is not None:
            spoilt |= nonfinite_points(self._grad).cpu()
        faces = torch.empty(0, 3, device="cpu") if whole.faces is None else whole.faces
        invalid = invalid_faces(faces, whole.verts.shape[-2])
        if isinstance(whole, MeshBatch):
            parts = spoilt.split(whole.num_verts.tolist(), -1), invalid.split(whole.num_faces.tolist())
            bad = torch.stack([verts.any(-1) | faces.any() for verts, faces in zip(*parts, strict=True)])
        else:
            bad = spoilt.any(-1) | invalid.any()
        return [tuple(place) for place in bad.nonzero().tolist()]

    @cached_property
    def warned(self) -> dict[Place, list[str]]:
        """Among several items, those with warnings but no errors, and the report keys of those warnings."""
        if not self.are_several:
            return {}
        report, bad = diagnose(self.whole), set(self.bad)
        warnings = [key for key, defect in DEFECTS.items() if defect.severity == "warning"]
        places = (place for place in np.ndindex(self.shape) if place not in bad)
        found = {place: [key for key in warnings if len(report[place][key])] for place in places}
        return {place: keys for place, keys in found.items() if keys}

    @property
    def first(self) -> Place:
        """The item to open on: the first with errors, or else with warnings, or else the first."""
        if self.shape and self.bad:
            return self.bad[0]
        return next(iter(self.warned), (0,) * len(self.shape))

    def place(self, item: Any) -> Place:
        """The place that a user's index stands for. Raises IndexError or TypeError if there is none."""
        parts = () if item is None else item if isinstance(item, tuple | list) else (item,)
        place = tuple(as_integer(part) for part in parts)
        if len(place) != len(self.shape) or any(
            not -n <= i < n for i, n in zip(place, self.shape, strict=True)
        ):
            raise IndexError(item)
        return tuple(i % n for i, n in zip(place, self.shape, strict=True))

    def places(self, most: int) -> list[Place]:
        """The first so many items, and as many with errors and with warnings."""
        first = np.unravel_index(np.arange(min(math.prod(self.shape), most)), self.shape)
        return sorted(
            {*map(tuple, np.stack(first, -1).tolist()), *self.bad[:most], *list(self.warned)[:most]}
        )

    def rows(self, values: Tensor, element: str, place: Place, *, width: int = 0) -> Tensor:
        """One item's part of values (..., N) or, with a `width`, (..., N, width) for every vertex or face."""
        axis = -2 if width else -1
        if isinstance(self.whole, MeshBatch):
            counts = (self.whole.num_faces if element == "face" else self.whole.num_verts).tolist()
            values, place = values.narrow(axis, sum(counts[: place[0]]), counts[place[0]]), place[1:]
        return values[place] if values.ndim > -axis else values
