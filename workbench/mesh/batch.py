"""Meshes of different topologies, packed into one."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import torch
from torch import Tensor

from workbench.checkpoints import State, make_state, public_class, read_state
from workbench.errors import GeometryError
from workbench.mesh.attributes import ELEMENTS, Data, Element
from workbench.mesh.geometry import Geometry, as_verts
from workbench.mesh.mesh import Mesh, assemble_mesh
from workbench.mesh.packing import pack_data, pack_faces, pack_seams, unpack_faces
from workbench.mesh.tensors import TensorLike, as_indices, joined
from workbench.mesh.topology import Segments, Topology

if TYPE_CHECKING:
    from workbench.mesh.convert import MeshLike


class Item(NamedTuple):
    """What the packed tensors do not say about one mesh.

    Attributes:
        lacking: ("vertex" or "face", name) for each piece of data of which its rows are only filler.
        metadata: The items of its `metadata`.
        has_seams: Whether its `seams` were a tensor.
        lacking_alpha: "vertex" and "face", if its colors for those were given an alpha to match the others'.
    """

    lacking: tuple[tuple[str, str], ...] = ()
    metadata: tuple[tuple[str, tuple[str, ...]], ...] = ()
    has_seams: bool = False
    lacking_alpha: tuple[str, ...] = ()

    def to_state(self) -> State:
        return {
            "missing_data": self.lacking,
            "metadata": dict(self.metadata),
            "has_seams": self.has_seams,
            "missing_alpha": self.lacking_alpha,
        }

    @staticmethod
    def from_state(state: State) -> "Item":
        """The inverse of `to_state`. It also takes lists for tuples, as JSON returns them."""
        return Item(
            tuple((element, name) for element, name in state["missing_data"]),
            tuple((name, tuple(texts)) for name, texts in state["metadata"].items()),
            state["has_seams"],
            tuple(state["missing_alpha"]),
        )


@public_class()
class MeshBatch(Geometry):
    """Meshes or clouds of different sizes, packed so that an operator handles them all at once.

    `verts` (V, 3) and `faces` (F, 3) are the items' rows end to end, and `faces` indexes the packed
    vertices. An index that is out of range in its own mesh is out of range here too: it never reaches a
    neighbor's vertices. `batch[i]` gives item i back as it went in, except that dtypes promote, and that a
    cloud packed beside meshes has empty faces rather than None.

    Vertex or face data that only some items have is packed with NaN, or 0 for integers, in the others' rows.
    Indices into `metadata`, such as "material", are packed with -1.
    RGB colors are packed with an alpha of 1 beside RGBA ones. `metadata` stays with each item.

    Example:
        >>> batch = wb.MeshBatch([wb.examples.sphere(0), wb.examples.sphere(1)])
        >>> batch.num_verts
        tensor([12, 42])
        >>> batch[1]
        Mesh(verts=(42, 3), faces=(80, 3))
    """

    def __init__(self, meshes: "Iterable[MeshLike]") -> None:
        items = _as_items(meshes)
        self._verts = joined([item.verts for item in items]) if items else torch.empty(0, 3)
        vertex_items = Segments.of([item._count("vertex") for item in items], self._verts.device)
        face_items = Segments.of([item._count("face") for item in items], self._verts.device)
        faces = pack_faces(items, vertex_items, face_items)
        self.topology = Topology(faces, vertex_items, face_items, pack_seams(items, vertex_items))
        self._vertex_data, self._face_data = pack_data(items, "vertex"), pack_data(items, "face")
        self._items = tuple([self._describe_item(item) for item in items])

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
        return self.segments()[0].offsets.diff()

    @property
    def num_faces(self) -> Tensor:
        """(N,) the number of faces in each item."""
        return self.segments()[1].offsets.diff()

    def __len__(self) -> int:
        return len(self.segments()[0].counts)

    def __iter__(self) -> Iterator[Mesh]:
        # Each tensor is split once. Slicing it for every item would make the backward pass quadratic.
        vertex_items, face_items = self.segments()
        if len(self) == 0:
            return iter([])
        verts, absent = self._verts.split(vertex_items.counts, -2), [None] * len(self)
        faces: Sequence[Tensor | None] = absent
        seams: Sequence[Tensor | None] = absent
        if self.faces is not None:
            starts = vertex_items.offsets[face_items.owners, None]
            counts = self.num_verts[face_items.owners, None]
            faces = unpack_faces(self.faces, starts, counts, self._count("vertex")).split(face_items.counts)
        if self.seams is not None:
            seams = (self.seams - vertex_items.offsets[vertex_items.owners]).split(vertex_items.counts)
        data = self._split("vertex", vertex_items), self._split("face", face_items)
        return iter([_item(*parts) for parts in zip(self._items, verts, faces, seams, *data, strict=True)])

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
        vertex_items, face_items = self.segments()
        start, count = vertex_items.span(item)
        faces, seams = self.faces, self.seams
        if faces is not None:
            faces = unpack_faces(faces.narrow(0, *face_items.span(item)), start, count, self._count("vertex"))
        if seams is not None:
            seams = seams.narrow(0, start, count) - start
        data = self._narrow("vertex", start, count), self._narrow("face", *face_items.span(item))
        return _item(self._items[item], self._verts.narrow(-2, start, count), faces, seams, *data)

    def __repr__(self) -> str:
        return self._describe(f"len={len(self)}")

    def __getstate__(self) -> State:
        num_verts, num_faces = self.topology.item_counts()
        items = [item.to_state() for item in self._items]
        return make_state(**self._stored_tensors(), num_verts=num_verts, num_faces=num_faces, items=items)

    def __setstate__(self, state: State) -> None:
        state = read_state(MeshBatch, state)
        counts = state["num_verts"], state["num_faces"]
        self._verts, self._items = state["verts"], tuple(Item.from_state(item) for item in state["items"])
        self._vertex_data, self._face_data = state["vertex_data"], state["face_data"]
        self.topology = Topology.of(state["faces"], state["seams"], counts, self._verts.device)

    def segments(self) -> tuple[Segments, Segments]:
        topology = self.topology
        assert topology.vertex_items is not None
        assert topology.face_items is not None
        return topology.vertex_items, topology.face_items

    def rebuild(self, verts: Tensor, topology: Topology, vertex_data: Data, face_data: Data) -> "MeshBatch":
        new = self._assemble(verts, topology, vertex_data, face_data)
        new._items = self._items
        return new

    def _describe_item(self, mesh: Mesh) -> Item:
        lacking, lacking_alpha = [], []
        for element in ELEMENTS:
            own, packed = mesh.data_of(element), self.data_of(element)
            lacking += [(element, name) for name in packed if name not in own]
            if "colors" in own and own["colors"].shape[1:] != packed["colors"].shape[1:]:
                lacking_alpha.append(element)
        return Item(
            tuple(lacking), tuple(mesh.metadata.items()), mesh.seams is not None, tuple(lacking_alpha)
        )

    def _narrow(self, element: Element, start: int, count: int) -> Data:
        data = self.data_of(element)
        return {name: x.narrow(self.row_axis(element, name), start, count) for name, x in data.items()}

    def _split(self, element: Element, items: Segments) -> list[Data]:
        data = self.data_of(element)
        parts = {name: x.split(items.counts, self.row_axis(element, name)) for name, x in data.items()}
        return [{name: rows[i] for name, rows in parts.items()} for i in range(len(self))]


def _item(
    item: Item, verts: Tensor, faces: Tensor | None, seams: Tensor | None, vertex_data: Data, face_data: Data
) -> Mesh:
    data = {"vertex": vertex_data, "face": face_data}
    for element, name in item.lacking:
        data[element].pop(name, None)
    for element in item.lacking_alpha:
        data[element]["colors"] = data[element]["colors"][..., :3]
    topology = Topology(faces, seams=seams if item.has_seams else None)
    return assemble_mesh(verts, topology, vertex_data, face_data, dict(item.metadata))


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
