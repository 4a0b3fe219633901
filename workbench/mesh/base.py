"""What Mesh and MeshBatch have in common: vertex positions, a topology, and vertex and face data."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from workbench.mesh.attributes import Data, Element, with_own_storage
from workbench.mesh.html_summary import summary_html
from workbench.mesh.tensors import TensorLike, as_floats, row_axis
from workbench.mesh.topology import Topology


class MeshBase:
    """The base of `Mesh` and `MeshBatch`.

    `topology`, `map_tensors`, `rebuild`, `from_parts`, `data_of`, `num_elements` and `row_axis` serve the
    rest of this package. They are not in the manual, and may change.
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
        """(V,) the index of each vertex's first copy, which may be itself. None if there are no seams."""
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
        vertex_data, face_data = self._data_for_verts(verts, "vertex"), self._data_for_verts(verts, "face")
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
        """The same topology, with `function` applied to the vertices and to all data."""
        vertex_data = {name: function(values) for name, values in self._vertex_data.items()}
        face_data = {name: function(values) for name, values in self._face_data.items()}
        return self.rebuild(function(self._verts), self.topology, vertex_data, face_data)

    def rebuild(self, verts: Tensor, topology: Topology, vertex_data: Data, face_data: Data) -> Self:
        """An instance with these parts, unchecked, and with the metadata and the up axis of this one."""
        raise NotImplementedError

    @classmethod
    def from_parts(cls, verts: Tensor, topology: Topology, vertex_data: Data, face_data: Data) -> Self:
        """An instance without metadata. Nothing is checked, because a pytree's leaves need not be tensors."""
        new = object.__new__(cls)
        new._verts, new.topology = verts, topology
        new._vertex_data, new._face_data = vertex_data, face_data
        return new

    def data_of(self, element: Element) -> Data:
        """`vertex_data` or `face_data`."""
        return self._vertex_data if element == "vertex" else self._face_data

    def num_elements(self, element: Element) -> int:
        """The number of vertices or of faces."""
        if element == "vertex":
            return self._verts.shape[-2]
        return 0 if self.faces is None else self.faces.shape[0]

    def row_axis(self, element: Element, name: str) -> int:
        """The axis of a data field that runs over the vertices or faces."""
        values, label = self.data_of(element)[name], f"{element}_data[{name!r}]"
        return row_axis(values, self._verts.shape[:-2], self.num_elements(element), label, element)

    def _data_for_verts(self, verts: Tensor, element: Element) -> Data:
        """The data on the device of new `verts`. Fields that have batch dimensions are expanded to theirs."""
        data = {}
        for name, values in self.data_of(element).items():
            axis = self.row_axis(element, name)
            if axis and verts.shape[:-2] != self._verts.shape[:-2]:
                values = _expand_batch(values, axis, verts.shape[:-2], f"{element}_data[{name!r}]")
            data[name] = values.to(verts.device)
        return data

    def _tensor_state(self) -> dict[str, Any]:
        """The tensors that a pickle stores, by their keys there."""
        compact = self.map_tensors(with_own_storage)
        faces, seams = (None if part is None else with_own_storage(part) for part in (self.faces, self.seams))
        data = {"vertex_data": compact.vertex_data, "face_data": compact.face_data}
        return {"verts": compact.verts, "faces": faces, "seams": seams, **data}

    def _format_repr(self, *leading_parts: str) -> str:
        verts = self._verts
        if not isinstance(verts, Tensor):
            return f"{type(self).__name__}(verts={verts!r})"
        parts = [*leading_parts, f"verts={tuple(verts.shape)}"]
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


def _expand_batch(values: Tensor, axis: int, batch_shape: torch.Size, label: str) -> Tensor:
    try:
        return values.expand(*batch_shape, *values.shape[axis:])
    except RuntimeError:
        raise ValueError(
            f"with_verts: {label} has the batch shape {tuple(values.shape[:axis])}, which does "
            f"not broadcast to the new vertices' {tuple(batch_shape)}. Take an item with mesh[i]."
        ) from None
