"""A triangle mesh or a point cloud."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from workbench.checkpoints import State, make_state, public_class, read_state
from workbench.checks import invalid_faces
from workbench.dispatch.modes import is_concrete
from workbench.dispatch.seams import find_seams, first_copies
from workbench.mesh.attributes import Data, Element, Metadata, UpAxis, as_data, as_metadata
from workbench.mesh.base import MeshBase, as_verts
from workbench.mesh.tensors import TensorLike, as_indices, as_tensor
from workbench.mesh.topology import Topology
from workbench.mesh.trimesh_interop import to_trimesh

if TYPE_CHECKING:
    import trimesh


@public_class()
class Mesh(MeshBase):
    """A triangle mesh, a batch of meshes with one topology, or, without faces, a point cloud.

    Only shapes and types are checked. A Mesh may hold NaN and face indices out of range, so that they can
    be examined. Tensors are held as they are, not copied, and gradients flow through them.

    Args:
        verts: Positions (..., V, 3).
        faces: Triangles (F, 3) of vertex indices, shared by the whole batch.
        vertex_data: Named values of shape (V, ...), or with the batch dimensions of `verts` in front.
        face_data: The same for the faces, (F, ...). A value for each corner has the shape (F, 3, C).
        metadata: Named lists of text, such as the material names that `face_data["material"]` indexes.
        seams: True makes the vertices that are now at exactly the same position, in every batch item, copies
            of one vertex. Operators read them as one, at their mean, and they move together. Integers (V,),
            such as another mesh's `seams`, do the same for the vertices that have equal integers.
        up_axis: "y" or "z", if it is known which axis points up. Viewers start with it upright.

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
        face_data: Mapping[str, TensorLike] | None = None,
        metadata: Mapping[str, Sequence[str]] | None = None,
        seams: bool | TensorLike | None = False,
        up_axis: UpAxis | None = None,
    ) -> None:
        if up_axis not in ("y", "z", None):
            raise ValueError(f'up_axis must be "y", "z" or None, not {up_axis!r}.')
        self._verts = as_verts(verts)
        if faces is None:
            self.topology = Topology(None)
        else:
            faces = _as_faces(faces, self._verts.device)
            self.topology = Topology(faces, seams=_as_seams(seams, self._verts))
        self._vertex_data = as_data(vertex_data, "vertex", self._verts, self.num_elements("vertex"))
        self._face_data = as_data(face_data, "face", self._verts, self.num_elements("face"))
        self._metadata = as_metadata(metadata)
        self._up_axis = up_axis

    @property
    def metadata(self) -> dict[str, tuple[str, ...]]:
        """Named lists of text. Where `face_data` has the same name, its numbers are indices into the list."""
        return self._metadata

    @property
    def up_axis(self) -> UpAxis | None:
        """The axis that points up, "y" or "z", or None if that is not known. No operator depends on it."""
        return self._up_axis

    def select(self, vertex_mask: TensorLike) -> "Mesh":
        """The vertices where the (V,) mask is true, in order, and the faces that use only those.

        Faces with an index out of range are dropped. Data and seams are kept. Differentiable in the
        vertices kept.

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
        kept_verts = mask.nonzero()[:, 0]
        faces, face_data = self.faces, {}
        if faces is not None:
            valid_faces = (~invalid_faces(faces, num_verts)).nonzero()[:, 0]
            kept_faces = valid_faces[mask[faces[valid_faces]].all(-1)]
            new_vertex_ids = mask.cumsum(0) - 1
            faces = new_vertex_ids[faces[kept_faces]]
            face_data = self._select_data("face", kept_faces)
        return Mesh(
            self._verts.index_select(-2, kept_verts),
            faces,
            vertex_data=self._select_data("vertex", kept_verts),
            face_data=face_data,
            metadata=self._metadata,
            seams=None if self.seams is None else self.seams[kept_verts],
            up_axis=self._up_axis,
        )

    def to_trimesh(self) -> "trimesh.Trimesh | trimesh.PointCloud":
        """A copy as a `trimesh.Trimesh`, or a `trimesh.PointCloud`, with nothing merged or reordered."""
        if self._verts.ndim > 2:
            raise ValueError("to_trimesh: trimesh has no batches. Take an item first: mesh[i].to_trimesh().")
        return to_trimesh(self._verts, self.faces, self._vertex_data, self._face_data)

    def __getitem__(self, index: Any) -> "Mesh":
        """Part of a batch: `index` applies to the batch dimensions of `verts`."""
        if self._verts.ndim == 2:
            raise TypeError("This Mesh is not a batch, so it has no items. Use .verts, .faces or .select().")
        index = index if isinstance(index, tuple) else (index,)
        torch.empty(self._verts.shape[:-2], device=self._verts.device)[index]  # Raises for too many indices.
        verts = self._verts[(*index, slice(None), slice(None))]
        return self.rebuild(
            verts,
            self.topology,
            self._index_batch_data("vertex", index),
            self._index_batch_data("face", index),
        )

    def __repr__(self) -> str:
        return self._format_repr()

    def __getstate__(self) -> State:
        return make_state(**self._tensor_state(), metadata=self._metadata, up_axis=self._up_axis)

    def __setstate__(self, state: State) -> None:
        state = read_state(Mesh, state)
        self._verts, self.topology = state["verts"], Topology(state["faces"], seams=state["seams"])
        self._vertex_data, self._face_data = state["vertex_data"], state["face_data"]
        self._metadata, self._up_axis = state["metadata"], state["up_axis"]

    def rebuild(self, verts: Tensor, topology: Topology, vertex_data: Data, face_data: Data) -> "Mesh":
        return assemble_mesh(verts, topology, vertex_data, face_data, dict(self._metadata), self._up_axis)

    def _select_data(self, element: Element, rows: Tensor) -> Data:
        data = self.data_of(element)
        return {name: x.index_select(self.row_axis(element, name), rows) for name, x in data.items()}

    def _index_batch_data(self, element: Element, index: tuple[Any, ...]) -> Data:
        """The data with `index` applied to its batch dimensions. Fields that the batch shares stay whole."""
        data = {}
        for name, values in self.data_of(element).items():
            axis = self.row_axis(element, name)
            other_axes = [slice(None)] * (values.ndim - axis)
            data[name] = values[(*index, *other_axes)] if axis else values
        return data


def assemble_mesh(
    verts: Tensor,
    topology: Topology,
    vertex_data: Data,
    face_data: Data,
    metadata: Metadata,
    up_axis: UpAxis | None,
) -> Mesh:
    """A Mesh from parts that are known to be consistent, without any check."""
    mesh = Mesh.from_parts(verts, topology, vertex_data, face_data)
    mesh._metadata, mesh._up_axis = metadata, up_axis
    return mesh


def _as_seams(seams: bool | TensorLike | None, verts: Tensor) -> Tensor | None:
    """The argument `seams` as the index (V,) of each vertex's first copy, or None if no vertex has copies."""
    if seams is None or seams is False:
        return None
    with torch.inference_mode(False):  # Autograd cannot save a tensor that was made in inference mode.
        labels = find_seams(verts) if seams is True else as_indices(seams, "seams", verts.device)
        if labels.shape != verts.shape[-2:-1]:
            raise ValueError(
                f"seams must be True, False or an integer for each vertex, of shape ({verts.shape[-2]},), "
                f"not {tuple(labels.shape)}."
            )
        if _has_no_copies(labels):
            return None
        if seams is True:
            return labels
        if _are_first_copies(labels):
            return labels.clone()
        first = first_copies(labels[:, None])
        return None if _has_no_copies(first) else first


def _are_first_copies(labels: Tensor) -> bool:
    """Whether each label is known to be the first vertex that has it, as in another mesh's `seams`."""
    if not is_concrete(labels):
        return False
    vertex_ids = torch.arange(len(labels), device=labels.device)
    if ((labels < 0) | (labels > vertex_ids)).any():
        return False
    return torch.equal(labels.index_select(0, labels), labels)


def _has_no_copies(labels: Tensor) -> bool:
    """Whether the labels are known to be strictly increasing, and so all different."""
    return is_concrete(labels) and bool((labels[1:] > labels[:-1]).all())


def _as_faces(value: TensorLike, device: torch.device) -> Tensor:
    faces = as_indices(value, "faces", device)
    if faces.shape == (0,):
        return faces.reshape(0, 3)
    if faces.ndim != 2 or faces.shape[1] != 3:
        hint = " For faces that differ between items, use wb.MeshBatch.from_padded." if faces.ndim > 2 else ""
        raise ValueError(f"faces must be triangles of shape (F, 3), not {tuple(faces.shape)}.{hint}")
    return faces
