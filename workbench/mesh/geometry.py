"""What Mesh and MeshBatch have in common: positions and data over a topology."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from workbench.mesh.attributes import Data, Element, standalone
from workbench.mesh.summary import summary_html
from workbench.mesh.tensors import TensorLike, as_floats, row_axis
from workbench.mesh.topology import Topology


class Geometry:
    """The base of `Mesh` and `MeshBatch`.

    `topology`, `map_tensors`, `rebuild`, `data_of` and `row_axis` serve the other packages of workbench.
    They are not in the manual, and may change.
    """

    _verts: Tensor
    topology: Topology
    _vertex_data: Data
    _face_data: Data

    @property
    def verts(self) -> Tensor:
        """Positions (..., V, 3). To replace them, use `with_verts`."""
        return self._verts

    @property
    def faces(self) -> Tensor | None:
        """Triangles (F, 3) as int64 indices into `verts`, or None for points."""
        return self.topology.faces

    @property
    def seams(self) -> Tensor | None:
        """(V,) the first of the copies of each vertex, which may be itself; None if there are no seams."""
        return self.topology.seams

    @property
    def vertex_data(self) -> dict[str, Tensor]:
        """Named per-vertex values, such as "colors"."""
        return self._vertex_data

    @property
    def face_data(self) -> dict[str, Tensor]:
        """Named per-face values, such as "material", and per-corner values (F, 3, C), such as "uv"."""
        return self._face_data

    def with_verts(self, verts: TensorLike) -> Self:
        """The same faces, seams and data at new positions (..., V, 3). Cached connectivity is shared."""
        verts = as_verts(verts, self._verts.dtype)
        if verts.shape[-2] != self._verts.shape[-2]:
            raise ValueError(
                f"with_verts: this mesh has {self._verts.shape[-2]} vertices, but verts has shape "
                f"{tuple(verts.shape)}. To drop vertices, use mesh.select(mask)."
            )
        vertex_data, face_data = self._data_beside(verts, "vertex"), self._data_beside(verts, "face")
        return self.rebuild(verts, self.topology.to(verts.device), vertex_data, face_data)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """As `Tensor.to`. A device applies to everything, a dtype to the vertices alone."""
        verts = self._verts.to(*args, **kwargs)
        if not verts.is_floating_point():
            raise TypeError(f"Vertices must stay floating-point, so they cannot become {verts.dtype}.")
        return self.with_verts(verts)

    def detach(self) -> Self:
        """The same values, cut off from the autograd graph."""
        return self.map_tensors(Tensor.detach)

    def pin_memory(self) -> Self:
        """A copy in page-locked memory; `DataLoader(pin_memory=True)` calls this."""
        return self.map_tensors(Tensor.pin_memory)

    def __copy__(self) -> Self:
        return self.map_tensors(lambda tensor: tensor)

    def _repr_html_(self) -> str | None:
        data = {"Vertex data": self._vertex_data, "Face data": self._face_data}
        return summary_html(type(self).__name__, self._verts, self.topology, data)

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> Self:
        vertex_data = {name: function(values) for name, values in self._vertex_data.items()}
        face_data = {name: function(values) for name, values in self._face_data.items()}
        return self.rebuild(function(self._verts), self.topology, vertex_data, face_data)

    def rebuild(self, verts: Tensor, topology: Topology, vertex_data: Data, face_data: Data) -> Self:
        """With other tensors, and all that is not a tensor kept."""
        raise NotImplementedError

    @classmethod
    def _assemble(cls, verts: Tensor, topology: Topology, vertex_data: Data, face_data: Data) -> Self:
        """An instance from its tensors, unchecked: a pytree's leaves need not even be tensors."""
        new = object.__new__(cls)
        new._verts, new.topology = verts, topology
        new._vertex_data, new._face_data = vertex_data, face_data
        return new

    def data_of(self, element: Element) -> Data:
        return self._vertex_data if element == "vertex" else self._face_data

    def _count(self, element: Element) -> int:
        if element == "vertex":
            return self._verts.shape[-2]
        return 0 if self.faces is None else self.faces.shape[0]

    def row_axis(self, element: Element, name: str) -> int:
        values, label = self.data_of(element)[name], f"{element}_data[{name!r}]"
        return row_axis(values, self._verts.shape[:-2], self._count(element), label, element)

    def _data_beside(self, verts: Tensor, element: Element) -> Data:
        """On the device of other vertices, and with their batch dimensions where it has any."""
        data = {}
        for name, values in self.data_of(element).items():
            axis = self.row_axis(element, name)
            if axis and verts.shape[:-2] != self._verts.shape[:-2]:
                values = _rebatch(values, axis, verts.shape[:-2], f"{element}_data[{name!r}]")
            data[name] = values.to(verts.device)
        return data

    def _stored_tensors(self) -> dict[str, Any]:
        """Pickles hold the public parts alone, so that they outlive any change to the inside."""
        own = self.map_tensors(standalone)
        faces, seams = (None if part is None else standalone(part) for part in (self.faces, self.seams))
        data = {"vertex_data": own.vertex_data, "face_data": own.face_data}
        return {"verts": own.verts, "faces": faces, "seams": seams, **data}

    def _describe(self, *first: str) -> str:
        verts = self._verts
        if not isinstance(verts, Tensor):
            return f"{type(self).__name__}(verts={verts!r})"
        parts = [*first, f"verts={tuple(verts.shape)}"]
        if self.faces is not None:
            parts.append(f"faces={tuple(self.faces.shape)}")
        if self._vertex_data:
            parts.append(f"vertex_data={list(self._vertex_data)}")
        if self._face_data:
            parts.append(f"face_data={list(self._face_data)}")
        if self.seams is not None:
            parts.append("seams=True")
        if verts.dtype != torch.float32:
            parts.append(f"dtype={verts.dtype}")
        if verts.device.type != "cpu":
            parts.append(f"device='{verts.device}'")
        return f"{type(self).__name__}({', '.join(parts)})"


def as_verts(value: TensorLike, dtype: torch.dtype | None = None) -> Tensor:
    """`value` as positions (..., V, 3)."""
    verts = as_floats(value, "verts", dtype=dtype)
    if verts.shape == (0,):
        verts = verts.reshape(0, 3)
    if verts.ndim < 2 or verts.shape[-1] != 3:
        raise ValueError(f"verts must have shape (..., V, 3), not {tuple(verts.shape)}.")
    return verts


def _rebatch(values: Tensor, axis: int, batch_shape: torch.Size, label: str) -> Tensor:
    try:
        return values.expand(*batch_shape, *values.shape[axis:])
    except RuntimeError:
        raise ValueError(
            f"with_verts: {label} has the batch shape {tuple(values.shape[:axis])}, which does "
            f"not broadcast to the new vertices' {tuple(batch_shape)}. Take an item with mesh[i]."
        ) from None
