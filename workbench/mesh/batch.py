"""Meshes of different topologies, packed into one."""

import operator
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, overload

import torch
from torch import Tensor

from workbench.errors import GeometryError
from workbench.mesh.geometry import Geometry, as_verts
from workbench.mesh.mesh import Mesh
from workbench.mesh.tensors import TensorLike, as_indices, joined
from workbench.mesh.topology import Segments, Topology

if TYPE_CHECKING:
    from workbench.mesh.convert import MeshLike


class MeshBatch(Geometry):
    """Meshes or clouds of different sizes, packed so that an operator handles them all at once.

    `verts` (V, 3) and `faces` (F, 3) are the items' rows end to end, and `faces` indexes the packed
    vertices. An index that is out of range in its own mesh is out of range here too: it never reaches a
    neighbour's vertices. `batch[i]` gives item i back as it went in, except that dtypes promote, and that a
    cloud packed beside meshes has empty faces rather than None.

    Vertex data that only some items have is packed with NaN, or 0 for integers, in the others' rows.

    Example:
        >>> batch = wb.MeshBatch([wb.examples.sphere(0), wb.examples.sphere(1)])
        >>> batch.num_verts
        tensor([12, 42])
        >>> batch[1]
        Mesh(verts=(42, 3), faces=(80, 3))
    """

    _lacking: tuple[tuple[int, str], ...] = ()  # (item, name) for each piece of vertex data that is filler

    def __init__(self, meshes: "Iterable[MeshLike]") -> None:
        items = _as_items(meshes)
        self._verts = joined([item.verts for item in items]) if items else torch.empty(0, 3)
        vertex_items = Segments.of([len(item.verts) for item in items], self._verts.device)
        face_counts = [0 if item.faces is None else len(item.faces) for item in items]
        face_items = Segments.of(face_counts, self._verts.device)
        faces = None
        if local := [item.faces for item in items if item.faces is not None]:
            faces = _pack_faces(torch.cat(local), vertex_items, face_items)
        self._topology = Topology(faces, vertex_items, face_items)
        names = list({name: None for item in items for name in item.vertex_data})
        self._vertex_data = {name: _pack_data(items, name) for name in names}
        self._lacking = tuple(
            (i, name) for i, item in enumerate(items) for name in names if name not in item.vertex_data
        )

    @classmethod
    def from_padded(
        cls, verts: TensorLike, faces: TensorLike | None = None, *, num_verts: TensorLike | None = None
    ) -> "MeshBatch":
        """A batch from verts (N, V, 3) and faces (N, F, 3) whose padding rows are all -1.

        Without `num_verts` (N,), every item keeps all V vertices, and its padding counts as unused ones.
        """
        verts = as_verts(verts)
        if verts.ndim != 3:
            raise ValueError(f"from_padded: verts must have shape (N, V, 3), not {tuple(verts.shape)}.")
        size, longest = verts.shape[:2]
        counts = [longest] * size
        if num_verts is not None:
            given = as_indices(num_verts, "num_verts", torch.device("cpu"))
            if given.shape != (size,):
                raise ValueError(f"from_padded: num_verts needs shape ({size},), not {tuple(given.shape)}.")
            counts = given.tolist()
        if bad := [i for i, count in enumerate(counts) if not 0 <= count <= longest]:
            raise GeometryError(
                f"from_padded: item {bad[0]} has num_verts {counts[bad[0]]}, outside 0 to {longest}.",
                items=bad,
            )
        clouds = [points[:count] for points, count in zip(verts.unbind(), counts, strict=True)]
        if faces is None:
            return cls(clouds)
        faces = as_indices(faces, "faces", verts.device)
        if faces.ndim != 3 or len(faces) != size or faces.shape[2] != 3:
            raise ValueError(f"from_padded: faces must have shape ({size}, F, 3), not {tuple(faces.shape)}.")
        return cls([Mesh(v, f[(f != -1).any(-1)]) for v, f in zip(clouds, faces.unbind(), strict=True)])

    @property
    def num_verts(self) -> Tensor:
        """(N,) the number of vertices in each item."""
        return self._segments()[0].offsets.diff()

    @property
    def num_faces(self) -> Tensor:
        """(N,) the number of faces in each item."""
        return self._segments()[1].offsets.diff()

    def __len__(self) -> int:
        return len(self._segments()[0].counts)

    def __iter__(self) -> Iterator[Mesh]:
        return iter([self[i] for i in range(len(self))])

    @overload
    def __getitem__(self, index: int) -> Mesh: ...
    @overload
    def __getitem__(self, index: slice | list[int]) -> "MeshBatch": ...
    def __getitem__(self, index: Any) -> "Mesh | MeshBatch":
        if isinstance(index, slice):
            return MeshBatch([self[i] for i in range(len(self))[index]])
        if isinstance(index, list) or getattr(index, "ndim", 0) > 0:
            chosen = torch.arange(len(self))[torch.as_tensor(index).cpu()].tolist() if len(index) else []
            return MeshBatch([self[i] for i in chosen])
        item = operator.index(index)
        if not -len(self) <= item < len(self):
            raise IndexError(f"There is no item {item} in a batch of {len(self)}.")
        item %= len(self)
        vertex_items, face_items = self._segments()
        start, count = vertex_items.span(item)
        faces = self.faces
        if faces is not None:
            faces, total = faces.narrow(0, *face_items.span(item)), self._verts.shape[-2]
            faces = torch.where(faces >= total, faces - total + count, faces - start * (faces >= 0))
        data = {
            name: values.narrow(self._vertex_axis(name), start, count)
            for name, values in self._vertex_data.items()
            if (item, name) not in self._lacking
        }
        return Mesh(self._verts.narrow(-2, start, count), faces, vertex_data=data)

    def __repr__(self) -> str:
        return self._describe(f"len={len(self)}")

    def __getstate__(self) -> dict[str, Any]:
        num_verts, num_faces = self._topology.item_counts()
        parts = {"verts": self._verts, "faces": self.faces, "vertex_data": self._vertex_data}
        return {**parts, "num_verts": num_verts, "num_faces": num_faces, "lacking": self._lacking}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._verts, self._vertex_data, self._lacking = state["verts"], state["vertex_data"], state["lacking"]
        segments = (Segments.of(state[key], self._verts.device) for key in ("num_verts", "num_faces"))
        self._topology = Topology(state["faces"], *segments)

    def _segments(self) -> tuple[Segments, Segments]:
        topology = self._topology
        assert topology.vertex_items is not None
        assert topology.face_items is not None
        return topology.vertex_items, topology.face_items

    def _rebuilt(self, verts: Tensor, topology: Topology, vertex_data: dict[str, Tensor]) -> "MeshBatch":
        new = self._assemble(verts, topology, vertex_data)
        new._lacking = self._lacking
        return new


def _as_items(meshes: "Iterable[MeshLike]") -> list[Mesh]:
    # Conversion makes batches too, so it imports this module.
    from workbench.mesh.convert import as_mesh, has_pair_dtypes

    if isinstance(meshes, list | tuple) and has_pair_dtypes(meshes):
        raise TypeError("MeshBatch takes a list of meshes, but this is one. Pass [(verts, faces)].")
    items: list[Mesh] = []
    for thing in meshes:
        mesh = as_mesh(thing)
        if mesh.verts.ndim != 2:
            raise ValueError(
                f"MeshBatch: item {len(items)} is itself a batch, with verts {tuple(mesh.verts.shape)}. "
                "Pass its meshes one by one."
            )
        if items and mesh.verts.device != items[0].verts.device:
            raise ValueError(
                f"MeshBatch: item {len(items)} is on {mesh.verts.device}, item 0 on {items[0].verts.device}."
            )
        items.extend(mesh if isinstance(mesh, MeshBatch) else [mesh])
    return items


def _pack_faces(local: Tensor, vertex_items: Segments, face_items: Segments) -> Tensor:
    """Shift indices to the packed vertices. One past its mesh's end goes as far past the batch's end."""
    start = vertex_items.offsets[face_items.owners, None]
    count = vertex_items.offsets.diff()[face_items.owners, None]
    return torch.where(local >= count, local - count + sum(vertex_items.counts), local + start * (local >= 0))


def _pack_data(items: list[Mesh], name: str) -> Tensor:
    model = next(item.vertex_data[name] for item in items if name in item.vertex_data)
    filler = torch.nan if model.is_floating_point() else 0
    parts = []
    for i, item in enumerate(items):
        values = item.vertex_data.get(name)
        if values is None:
            values = model.new_full((len(item.verts), *model.shape[1:]), filler)
        if values.shape[1:] != model.shape[1:]:
            raise ValueError(
                f"MeshBatch: vertex_data[{name!r}] has rows of shape {tuple(values.shape[1:])} in item {i}, "
                f"but {tuple(model.shape[1:])} in an earlier one."
            )
        parts.append(values)
    return joined(parts)
