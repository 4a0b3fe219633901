"""The one mesh that a viewer opens on, out of whatever the user passed."""

import math
import os
from pathlib import Path

import numpy as np
from torch import Tensor

from workbench.checks import counted
from workbench.diagnostics import diagnose
from workbench.io import load
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh
from workbench.view.frame import Floats, Indices

Source = MeshLike | str | os.PathLike[str]


class Subject:
    """A snapshot of a mesh or cloud, or of a batch's first bad item.

    Attributes:
        mesh: Detached and copied, so that an optimiser's next step does not change it under the viewer.
        item: Its index in each of the batch dimensions; empty if it came alone.
        report: Its defects.
        faces: (F, 3); none for a cloud.
        title, size, origin: Plain text: what it is, how large, and which item of a batch.
    """

    def __init__(self, source: Source) -> None:
        whole = _read(source)
        self.item: tuple[int, ...] = ()
        self.origin = ""
        self._batch_shape = _batch_shape(whole)
        if self._batch_shape:
            self.item, self.origin = _choose_item(whole)
        self.mesh = _snapshot(whole, self.item)
        self.report = diagnose(self.mesh)
        faces = self.mesh.faces
        self.faces: Indices = np.empty((0, 3), dtype=np.int64) if faces is None else faces.cpu().numpy()

        self.title = "Point cloud" if self.is_cloud else "Mesh"
        if isinstance(source, str | os.PathLike):
            self.title = Path(source).name
        self.size = counted(len(self.mesh.verts), "point")
        if not self.is_cloud:
            vertices = counted(len(self.mesh.verts), "vertex", "vertices")
            self.size = f"{vertices}, {counted(len(self.faces), 'face')}"

    @property
    def is_cloud(self) -> bool:
        return len(self.faces) == 0

    def counterpart(self, source: Source) -> Tensor:
        """The points (P, 3) to compare with: a target's vertices, or those of its matching item."""
        target = _read(source)
        shape = _batch_shape(target)
        if shape and shape != self._batch_shape:
            mine = f"has batch shape {self._batch_shape}" if self._batch_shape else "is not a batch"
            raise ValueError(
                f"explore: target has batch shape {shape}, but the mesh {mine}. "
                "Pass one target, or one for each item."
            )
        return _snapshot(target, self.item if shape else ()).verts.to(self.mesh.verts.device)


def as_array(values: Tensor) -> Floats:
    """A tensor's values in float64, the precision in which scenes are laid out."""
    return values.detach().cpu().double().numpy()


def _read(source: Source) -> Mesh | MeshBatch:
    return load(source) if isinstance(source, str | os.PathLike) else as_mesh(source)


def _batch_shape(mesh: Mesh | MeshBatch) -> tuple[int, ...]:
    leading = tuple(mesh.verts.shape[:-2])
    return (len(mesh), *leading) if isinstance(mesh, MeshBatch) else leading


def _choose_item(batch: Mesh | MeshBatch) -> tuple[tuple[int, ...], str]:
    shape = _batch_shape(batch)
    if math.prod(shape) == 0:
        raise ValueError("explore: the batch is empty, so there is nothing to show.")
    bad = diagnose(batch).bad_items
    first = bad[0] if bad else (0,) * len(shape)
    item = first if isinstance(first, tuple) else (first,)
    reason = f"the first of {len(bad):,} with errors" if len(bad) > 1 else "the only one with errors"
    name = f"item {item if len(item) > 1 else item[0]} of a batch of {' x '.join(map(str, shape))}"
    return item, f"{name}, {reason if bad else 'in which none has errors'}"


def _snapshot(whole: Mesh | MeshBatch, item: tuple[int, ...]) -> Mesh:
    if isinstance(whole, MeshBatch):
        return _snapshot(whole[item[0]], item[1:])
    mesh = (whole[item] if item else whole).detach()
    faces = None if mesh.faces is None else mesh.faces.clone()
    data = {name: values.clone() for name, values in mesh.vertex_data.items()}
    return Mesh(mesh.verts.clone(), faces, vertex_data=data)
