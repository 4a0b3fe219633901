"""What Mesh and MeshBatch have in common: positions and per-vertex data over a topology."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor

from workbench.mesh.summary import summary_html
from workbench.mesh.tensors import TensorLike, as_floats, as_tensor, vertex_axis
from workbench.mesh.topology import Topology


class Geometry:
    """The base of `Mesh` and `MeshBatch`."""

    _verts: Tensor
    _topology: Topology
    _vertex_data: dict[str, Tensor]

    @property
    def verts(self) -> Tensor:
        """Positions (..., V, 3). To replace them, use `with_verts`."""
        return self._verts

    @property
    def faces(self) -> Tensor | None:
        """Triangles (F, 3) as int64 indices into `verts`, or None for points."""
        return self._topology.faces

    @property
    def vertex_data(self) -> dict[str, Tensor]:
        """Named per-vertex values, such as "colors"."""
        return self._vertex_data

    def with_verts(self, verts: TensorLike) -> Self:
        """The same faces and vertex data at new positions (..., V, 3). Cached connectivity is shared."""
        verts = as_verts(verts, self._verts.dtype)
        if verts.shape[-2] != self._verts.shape[-2]:
            raise ValueError(
                f"with_verts: this mesh has {self._verts.shape[-2]} vertices, but verts has shape "
                f"{tuple(verts.shape)}. To drop vertices, use mesh.select(mask)."
            )
        data = {}
        for name, values in self._vertex_data.items():
            axis = self._vertex_axis(name)
            if axis and verts.shape[:-2] != self._verts.shape[:-2]:
                values = _rebatch(values, axis, verts.shape[:-2], name)
            data[name] = values.to(verts.device)
        return self._rebuilt(verts, self._topology.to(verts.device), data)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """As `Tensor.to`. A device applies to everything, a dtype to the vertices alone."""
        verts = self._verts.to(*args, **kwargs)
        if not verts.is_floating_point():
            raise TypeError(f"Vertices must stay floating-point, so they cannot become {verts.dtype}.")
        return self.with_verts(verts)

    def detach(self) -> Self:
        """The same values, cut off from the autograd graph."""
        return self._mapped(Tensor.detach)

    def pin_memory(self) -> Self:
        """A copy in page-locked memory; `DataLoader(pin_memory=True)` calls this."""
        return self._mapped(Tensor.pin_memory)

    def _repr_html_(self) -> str | None:
        return summary_html(type(self).__name__, self._verts, self._topology, self._vertex_data)

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> Self:
        data = {name: function(values) for name, values in self._vertex_data.items()}
        return self._rebuilt(function(self._verts), self._topology, data)

    def _rebuilt(self, verts: Tensor, topology: Topology, vertex_data: dict[str, Tensor]) -> Self:
        return self._assemble(verts, topology, vertex_data)

    @classmethod
    def _assemble(cls, verts: Tensor, topology: Topology, vertex_data: dict[str, Tensor]) -> Self:
        """An instance from parts, unchecked: a pytree's leaves need not even be tensors."""
        new = object.__new__(cls)
        new._verts, new._topology, new._vertex_data = verts, topology, vertex_data
        return new

    def _vertex_axis(self, name: str) -> int:
        shape = self._verts.shape
        return vertex_axis(self._vertex_data[name], shape[:-2], shape[-2], f"vertex_data[{name!r}]")

    def _describe(self, *first: str) -> str:
        verts = self._verts
        if not isinstance(verts, Tensor):
            return f"{type(self).__name__}(verts={verts!r})"
        parts = [*first, f"verts={tuple(verts.shape)}"]
        if self.faces is not None:
            parts.append(f"faces={tuple(self.faces.shape)}")
        if self._vertex_data:
            parts.append(f"vertex_data={list(self._vertex_data)}")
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


def as_vertex_data(data: Mapping[str, TensorLike] | None, verts: Tensor) -> dict[str, Tensor]:
    """`data` as tensors beside `verts`, each with a row for every vertex."""
    if data is not None and not isinstance(data, Mapping):
        raise TypeError(f"vertex_data must map names to per-vertex values, not be a {type(data).__name__}.")
    tensors = {}
    for name, value in (data or {}).items():
        label = f"vertex_data[{name!r}]"
        tensors[name] = as_tensor(value, label).to(verts.device)
        vertex_axis(tensors[name], verts.shape[:-2], verts.shape[-2], label)
    return tensors


def _rebatch(values: Tensor, axis: int, batch_shape: torch.Size, name: str) -> Tensor:
    try:
        return values.expand(*batch_shape, *values.shape[axis:])
    except RuntimeError:
        raise ValueError(
            f"with_verts: vertex_data[{name!r}] has the batch shape {tuple(values.shape[:axis])}, which does "
            f"not broadcast to the new vertices' {tuple(batch_shape)}. Take an item with mesh[i]."
        ) from None
