"""Meshes of different topologies, packed into one."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, overload

import torch
from torch import Tensor

from workbench.checkpoints import State, make_state, public_class, read_state
from workbench.errors import GeometryError
from workbench.mesh.attributes import ELEMENTS, Data, Element, UpAxis
from workbench.mesh.base import MeshBase, as_verts
from workbench.mesh.mesh import Mesh, assemble_mesh
from workbench.mesh.mesh_like import MeshLike, as_mesh_or_items, has_mesh_dtypes
from workbench.mesh.packing import pack_data, pack_faces, pack_seams, unpack_faces
from workbench.mesh.tensors import TensorLike, as_indices, concat
from workbench.mesh.topology import Segments, Topology


class ItemInfo(NamedTuple):
    """What is needed, besides the packed tensors, to give one mesh of a batch back as it went in.

    Attributes:
        missing_data: ("vertex" or "face", name) for each packed field in which its rows are only filler.
        metadata: The entries of its `metadata`.
        has_seams: Whether its `seams` were a tensor, and not None.
        missing_alpha: "vertex" or "face" wherever its RGB colors were given an alpha to match the others'.
        up_axis: Its `up_axis`.
    """

    missing_data: tuple[tuple[str, str], ...] = ()
    metadata: tuple[tuple[str, tuple[str, ...]], ...] = ()
    has_seams: bool = False
    missing_alpha: tuple[str, ...] = ()
    up_axis: UpAxis | None = None

    def to_state(self) -> State:
        return {
            "missing_data": self.missing_data,
            "metadata": dict(self.metadata),
            "has_seams": self.has_seams,
            "missing_alpha": self.missing_alpha,
            "up_axis": self.up_axis,
        }

    @staticmethod
    def from_state(state: State) -> "ItemInfo":
        """The inverse of `to_state`. It also takes lists for tuples, as JSON returns them."""
        return ItemInfo(
            tuple((element, name) for element, name in state["missing_data"]),
            tuple((name, tuple(texts)) for name, texts in state["metadata"].items()),
            state["has_seams"],
            tuple(state["missing_alpha"]),
            state["up_axis"],
        )


@public_class()
class MeshBatch(MeshBase):
    """Meshes or clouds of different sizes, packed so that an operator handles them all at once.

    `verts` (V, 3) and `faces` (F, 3) are the items' rows end to end, and `faces` indexes the packed
    vertices. An index that is out of range in its own mesh is out of range here too: it never reaches a
    neighbor's vertices. `batch[i]` gives item i back as it went in, except that dtypes promote, and that a
    cloud packed together with meshes has empty faces rather than None.

    Vertex or face data that only some items have is packed with NaN, or 0 for integers, in the others' rows.
    Indices into `metadata`, such as "material", are packed with -1.
    RGB colors get an alpha of 1 if other items have RGBA. `metadata` and `up_axis` stay with each item.

    Example:
        >>> batch = wb.MeshBatch([wb.examples.sphere(0), wb.examples.sphere(1)])
        >>> batch.num_verts
        tensor([12, 42])
        >>> batch[1]
        Mesh(verts=(42, 3), faces=(80, 3))
    """

    def __init__(self, meshes: Iterable[MeshLike]) -> None:
        items = _as_mesh_list(meshes)
        self._verts = concat([item.verts for item in items]) if items else torch.empty(0, 3)
        vertex_segments = Segments.from_counts(
            [item.num_elements("vertex") for item in items], self._verts.device
        )
        face_segments = Segments.from_counts(
            [item.num_elements("face") for item in items], self._verts.device
        )
        faces = pack_faces(items, vertex_segments, face_segments)
        self.topology = Topology(faces, vertex_segments, face_segments, pack_seams(items, vertex_segments))
        self._vertex_data = pack_data(items, "vertex")
        self._face_data = pack_data(items, "face")
        self.item_infos = tuple([self._item_info(item) for item in items])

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
        size, max_verts = verts.shape[:2]
        counts = [max_verts] * size
        if num_verts is not None:
            lengths = as_indices(num_verts, "num_verts", torch.device("cpu"))
            if lengths.shape != (size,):
                raise ValueError(f"from_padded: num_verts needs shape ({size},), not {tuple(lengths.shape)}.")
            counts = lengths.tolist()
        if bad_items := [i for i, count in enumerate(counts) if not 0 <= count <= max_verts]:
            first = bad_items[0]
            raise GeometryError(
                f"from_padded: item {first} has num_verts {counts[first]}, outside 0 to {max_verts}.",
                items=bad_items,
            )
        clouds = [points[:count] for points, count in zip(verts.unbind(), counts, strict=True)]
        if faces is None:
            return cls(clouds)
        faces = as_indices(faces, "faces", verts.device)
        if faces.ndim != 3 or len(faces) != size or faces.shape[2] != 3:
            raise ValueError(f"from_padded: faces must have shape ({size}, F, 3), not {tuple(faces.shape)}.")
        unpadded_faces = [rows[(rows != -1).any(-1)] for rows in faces.unbind()]
        return cls([Mesh(*pair) for pair in zip(clouds, unpadded_faces, strict=True)])

    @property
    def num_verts(self) -> Tensor:
        """(N,) the number of vertices in each item."""
        return self.segments()[0].offsets.diff()

    @property
    def num_faces(self) -> Tensor:
        """(N,) the number of faces in each item."""
        return self.segments()[1].offsets.diff()

    @property
    def up_axis(self) -> UpAxis | None:
        """The `up_axis` that all items share, or None if they differ."""
        axes = {item.up_axis for item in self.item_infos}
        return axes.pop() if len(axes) == 1 else None

    def __len__(self) -> int:
        return len(self.segments()[0].counts)

    def __iter__(self) -> Iterator[Mesh]:
        # Each tensor is split once. Slicing it for every item would make the backward pass quadratic.
        vertex_segments, face_segments = self.segments()
        if len(self) == 0:
            return iter([])
        verts = self._verts.split(vertex_segments.counts, -2)
        faces: Sequence[Tensor | None] = [None] * len(self)
        seams: Sequence[Tensor | None] = [None] * len(self)
        if self.faces is not None:
            starts = vertex_segments.offsets[face_segments.item_ids, None]
            counts = self.num_verts[face_segments.item_ids, None]
            faces = unpack_faces(self.faces, starts, counts, self.num_elements("vertex")).split(
                face_segments.counts
            )
        if self.seams is not None:
            seams = (self.seams - vertex_segments.offsets[vertex_segments.item_ids]).split(
                vertex_segments.counts
            )
        data = self._split_data("vertex", vertex_segments), self._split_data("face", face_segments)
        items = zip(self.item_infos, verts, faces, seams, *data, strict=True)
        return iter([_unpacked_mesh(*parts) for parts in items])

    @overload
    def __getitem__(self, index: int) -> Mesh: ...
    @overload
    def __getitem__(self, index: slice | list[int]) -> "MeshBatch": ...
    def __getitem__(self, index: Any) -> "Mesh | MeshBatch":
        if isinstance(index, slice):
            return MeshBatch([self[i] for i in range(len(self))[index]])
        if isinstance(index, list) or getattr(index, "ndim", 0) > 0:
            indices = torch.arange(len(self))[torch.as_tensor(index).cpu()].tolist() if len(index) else []
            return MeshBatch([self[i] for i in indices])
        item = operator.index(index)
        if not -len(self) <= item < len(self):
            raise IndexError(f"There is no item {item} in a batch of {len(self)}.")
        item %= len(self)
        vertex_segments, face_segments = self.segments()
        start, count = vertex_segments.span(item)
        faces, seams = self.faces, self.seams
        if faces is not None:
            faces = unpack_faces(
                faces.narrow(0, *face_segments.span(item)), start, count, self.num_elements("vertex")
            )
        if seams is not None:
            seams = seams.narrow(0, start, count) - start
        data = self._narrow_data("vertex", start, count), self._narrow_data("face", *face_segments.span(item))
        return _unpacked_mesh(
            self.item_infos[item], self._verts.narrow(-2, start, count), faces, seams, *data
        )

    def __repr__(self) -> str:
        return self._format_repr(f"len={len(self)}")

    def __getstate__(self) -> State:
        num_verts, num_faces = self.topology.item_counts()
        items = [item.to_state() for item in self.item_infos]
        return make_state(**self._tensor_state(), num_verts=num_verts, num_faces=num_faces, items=items)

    def __setstate__(self, state: State) -> None:
        state = read_state(MeshBatch, state)
        counts = state["num_verts"], state["num_faces"]
        self._verts = state["verts"]
        self.item_infos = tuple(ItemInfo.from_state(item) for item in state["items"])
        self._vertex_data, self._face_data = state["vertex_data"], state["face_data"]
        self.topology = Topology.from_counts(state["faces"], state["seams"], counts, self._verts.device)

    def segments(self) -> tuple[Segments, Segments]:
        """How the packed vertices, and the packed faces, divide among the items."""
        topology = self.topology
        assert topology.vertex_segments is not None
        assert topology.face_segments is not None
        return topology.vertex_segments, topology.face_segments

    def rebuild(self, verts: Tensor, topology: Topology, vertex_data: Data, face_data: Data) -> "MeshBatch":
        new = self.from_parts(verts, topology, vertex_data, face_data)
        new.item_infos = self.item_infos
        return new

    def _item_info(self, mesh: Mesh) -> ItemInfo:
        missing_data, missing_alpha = [], []
        for element in ELEMENTS:
            unpacked, packed = mesh.data_of(element), self.data_of(element)
            missing_data += [(element, name) for name in packed if name not in unpacked]
            if "colors" in unpacked and unpacked["colors"].shape[1:] != packed["colors"].shape[1:]:
                missing_alpha.append(element)
        return ItemInfo(
            tuple(missing_data),
            tuple(mesh.metadata.items()),
            mesh.seams is not None,
            tuple(missing_alpha),
            mesh.up_axis,
        )

    def _narrow_data(self, element: Element, start: int, count: int) -> Data:
        data = self.data_of(element)
        return {name: x.narrow(self.row_axis(element, name), start, count) for name, x in data.items()}

    def _split_data(self, element: Element, segments: Segments) -> list[Data]:
        data = self.data_of(element)
        parts = {name: x.split(segments.counts, self.row_axis(element, name)) for name, x in data.items()}
        return [{name: rows[i] for name, rows in parts.items()} for i in range(len(self))]


def _unpacked_mesh(
    info: ItemInfo,
    verts: Tensor,
    faces: Tensor | None,
    seams: Tensor | None,
    vertex_data: Data,
    face_data: Data,
) -> Mesh:
    """One item from its rows of the packed tensors, without what packing added to them."""
    data = {"vertex": vertex_data, "face": face_data}
    for element, name in info.missing_data:
        data[element].pop(name, None)
    for element in info.missing_alpha:
        data[element]["colors"] = data[element]["colors"][..., :3]
    topology = Topology(faces, seams=seams if info.has_seams else None)
    return assemble_mesh(verts, topology, vertex_data, face_data, dict(info.metadata), info.up_axis)


def _as_mesh_list(values: Iterable[MeshLike]) -> list[Mesh]:
    """The meshes to pack, checked to be unbatched and on one device."""
    if isinstance(values, list | tuple) and has_mesh_dtypes(values):
        raise TypeError("MeshBatch takes a list of meshes, but this is one. Pass [(verts, faces)].")
    meshes = _flatten_batches(values)
    for i, mesh in enumerate(meshes):
        if mesh.verts.ndim != 2:
            raise ValueError(
                f"MeshBatch: item {i} is itself a batch, with verts {tuple(mesh.verts.shape)}. "
                "Pass its meshes one by one."
            )
        if mesh.verts.device != meshes[0].verts.device:
            raise ValueError(
                f"MeshBatch: item {i} is on {mesh.verts.device}, item 0 on {meshes[0].verts.device}."
            )
    return meshes


def _flatten_batches(values: Iterable[MeshLike]) -> list[Mesh]:
    """Each value as a Mesh. A value that is a batch contributes all of its items."""
    meshes = []
    for value in values:
        converted = value if isinstance(value, MeshBatch) else as_mesh_or_items(value)
        if isinstance(converted, Mesh):
            meshes.append(converted)
        else:
            meshes.extend(_flatten_batches(converted))
    return meshes
