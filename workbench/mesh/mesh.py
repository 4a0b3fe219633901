"""A triangle mesh or a point cloud."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from workbench.checks import invalid_faces
from workbench.mesh.geometry import Geometry, as_vertex_data, as_verts
from workbench.mesh.tensors import TensorLike, as_indices, as_tensor
from workbench.mesh.topology import Topology

if TYPE_CHECKING:
    import trimesh


class Mesh(Geometry):
    """A triangle mesh, a batch of meshes with one topology, or, without faces, a point cloud.

    Only shapes and types are checked. A Mesh may hold NaN and face indices out of range, so that they can
    be seen. Tensors are held as they are, not copied, and gradients flow through them.

    Args:
        verts: Positions (..., V, 3).
        faces: Triangles (F, 3) of vertex indices, shared by the whole batch.
        vertex_data: Named values of shape (V, ...), or with the batch dimensions of `verts` in front.

    Example:
        >>> wb.Mesh([[0, 0, 0], [3, 0, 0], [0, 4, 0]], [[0, 1, 2]])
        Mesh(verts=(3, 3), faces=(1, 3))
    """

    def __init__(
        self,
        verts: TensorLike,
        faces: TensorLike | None = None,
        *,
        vertex_data: Mapping[str, TensorLike] | None = None,
    ) -> None:
        self._verts = as_verts(verts)
        self._topology = Topology(None if faces is None else _as_faces(faces, self._verts.device))
        self._vertex_data = as_vertex_data(vertex_data, self._verts)

    def select(self, vertex_mask: TensorLike) -> "Mesh":
        """The vertices where the (V,) mask is true, in order, and the faces that use only those.

        Faces with an index out of range are dropped. Differentiable in the vertices kept.

        Example:
            >>> mesh = wb.Mesh([[0, 0, 0], [torch.nan, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2], [0, 2, 3]])
            >>> mesh.select(mesh.verts.isfinite().all(-1)).faces
            tensor([[0, 1, 2]])
        """
        mask = as_tensor(vertex_mask, "vertex_mask").to(self._verts.device)
        num_verts = self._verts.shape[-2]
        if mask.dtype != torch.bool or mask.shape != (num_verts,):
            raise ValueError(
                f"select: vertex_mask must be a boolean mask of shape ({num_verts},), "
                f"not {mask.dtype} of shape {tuple(mask.shape)}."
            )
        kept, faces = mask.nonzero()[:, 0], self.faces
        if faces is not None:
            faces = faces[~invalid_faces(faces, num_verts)]
            faces = (mask.cumsum(0) - 1)[faces[mask[faces].all(-1)]]
        data = {name: x.index_select(self._vertex_axis(name), kept) for name, x in self._vertex_data.items()}
        return Mesh(self._verts.index_select(-2, kept), faces, vertex_data=data)

    def to_trimesh(self) -> "trimesh.Trimesh | trimesh.PointCloud":
        """A copy as a `trimesh.Trimesh`, or a `trimesh.PointCloud`, with nothing merged or reordered."""
        import trimesh

        if self._verts.ndim > 2:
            raise ValueError("to_trimesh: trimesh has no batches. Take an item first: mesh[i].to_trimesh().")
        verts = self._verts.detach().cpu().double().numpy().copy()
        data = {
            name: (x.float() if x.dtype == torch.bfloat16 else x).detach().cpu().numpy().copy()
            for name, x in self._vertex_data.items()
        }
        colors = data.pop("colors") if "colors" in data and data["colors"].shape[1:] in {(3,), (4,)} else None
        if self.faces is None:
            cloud = trimesh.PointCloud(verts, colors=colors)
            cloud.vertex_attributes = data
            return cloud
        faces = self.faces.cpu().numpy().copy()
        return trimesh.Trimesh(verts, faces, vertex_colors=colors, vertex_attributes=data, process=False)

    def __getitem__(self, index: Any) -> "Mesh":
        """Part of a batch: `index` applies to the batch dimensions of `verts`."""
        if self._verts.ndim == 2:
            raise TypeError("This Mesh is not a batch, so it has no items. Use .verts, .faces or .select().")
        index = index if isinstance(index, tuple) else (index,)
        torch.empty(self._verts.shape[:-2], device=self._verts.device)[index]  # Refuses an index too deep.
        data = {}
        for name, values in self._vertex_data.items():
            axis = self._vertex_axis(name)
            data[name] = values[(*index, *[slice(None)] * (values.ndim - axis))] if axis else values
        return self._rebuilt(self._verts[(*index, slice(None), slice(None))], self._topology, data)

    def __repr__(self) -> str:
        return self._describe()

    # Pickles hold the public parts alone, so that they outlive any change to the inside.
    def __getstate__(self) -> dict[str, Any]:
        return {"verts": self._verts, "faces": self.faces, "vertex_data": self._vertex_data}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._verts, self._vertex_data = state["verts"], state["vertex_data"]
        self._topology = Topology(state["faces"])


def _as_faces(value: TensorLike, device: torch.device) -> torch.Tensor:
    faces = as_indices(value, "faces", device)
    if faces.shape == (0,):
        return faces.reshape(0, 3)
    if faces.ndim != 2 or faces.shape[1] != 3:
        hint = " For faces that differ between items, use wb.MeshBatch.from_padded." if faces.ndim > 2 else ""
        raise ValueError(f"faces must be triangles of shape (F, 3), not {tuple(faces.shape)}.{hint}")
    return faces
