"""Meshes as pytrees, so that they pass through vmap, grad, compile and export.

The leaves are the vertices and the data. The topology is structure: it is the same for every item that vmap
maps over, and grad has nothing to say about it. So are the faces' labels, such as their materials, which grad
would refuse as leaves. What export is tracing always becomes a leaf, because the program has to hand the real
tensor back.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.checkpoints import upgrade_batch_items
from workbench.mesh.attributes import Element
from workbench.mesh.batch import Item, MeshBatch
from workbench.mesh.mesh import Mesh, assemble_mesh
from workbench.mesh.topology import Topology, are_equal
from workbench.torch_internals import (
    GetAttrKey,
    is_dynamo_exporting,
    is_fake,
    is_vmapped,
    register_pytree_node,
)


@dataclass(frozen=True, eq=False)
class _Labels:
    """Face data in the structure, which is compared by value."""

    values: Tensor

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Labels) and are_equal(self.values, other.values)

    def __hash__(self) -> int:
        return hash(self.values.shape)


class _Structure(NamedTuple):
    topology: Topology | None  # None where export is tracing it: strict export can keep plain values only.
    counts: tuple[tuple[int, ...], ...]
    has_faces: bool
    has_seams: bool
    names: tuple[str, ...]
    face_fields: tuple[tuple[str, _Labels | None], ...]  # None for a leaf
    items: tuple[tuple[Any, ...], ...]  # The fields of each `Item`. A Mesh has one.

    def __eq__(self, other: object) -> bool:
        """Metadata is carried but not compared, or two files that differ in a comment would not match."""
        return isinstance(other, _Structure) and _compared(self) == _compared(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(_compared(self))


def _compared(structure: _Structure) -> tuple[Any, ...]:
    return *structure[:-1], *[Item(*item)._replace(metadata=()) for item in structure.items]


def _flatten(mesh: Mesh | MeshBatch) -> tuple[list[Any], _Structure]:
    topology = mesh.topology
    leaves = [mesh.verts, *[_as_leaf(mesh, "vertex", values) for values in mesh.vertex_data.values()]]
    face_fields = []
    for name, values in mesh.face_data.items():
        is_structure = not _is_traced(values) and _are_labels(mesh, values)
        face_fields.append((name, _Labels(values) if is_structure else None))
        if not is_structure:
            leaves.append(_as_leaf(mesh, "face", values))
    traced = _is_traced(topology.anchor(), topology.seams)
    if traced:
        leaves += [part for part in (topology.faces, topology.seams) if part is not None]
    items = mesh._items if isinstance(mesh, MeshBatch) else (Item(metadata=tuple(mesh.metadata.items())),)
    return leaves, _Structure(
        None if traced else topology,
        tuple(topology.item_counts()),
        topology.faces is not None,
        topology.seams is not None,
        (*mesh.vertex_data,),
        tuple(face_fields),
        tuple([tuple(item) for item in items]),
    )


def _is_traced(*tensors: Any) -> bool:
    if torch.compiler.is_dynamo_compiling():
        return is_dynamo_exporting()
    return any(is_fake(tensor) for tensor in tensors)


def _are_labels(mesh: Mesh | MeshBatch, values: Any) -> bool:
    """Whether face data is integers that all items of a batch have in common."""
    if not isinstance(values, Tensor) or values.is_floating_point() or values.is_complex():
        return False
    if is_vmapped(values):
        return False
    return not _has_batch(mesh, "face", values)


def _has_batch(mesh: Mesh | MeshBatch, element: Element, values: Tensor) -> bool:
    verts = mesh.verts
    if not isinstance(verts, Tensor) or verts.ndim <= 2:
        return False
    return values.shape[: verts.ndim - 1] == (*verts.shape[:-2], mesh._count(element))


def _as_leaf(mesh: Mesh | MeshBatch, element: Element, values: Any) -> Any:
    """vmap maps over every leaf, so data that the batch shares needs the batch dimensions too."""
    verts = mesh.verts
    if not isinstance(values, Tensor) or not isinstance(verts, Tensor) or verts.ndim <= 2:
        return values
    if _has_batch(mesh, element, values) or values.shape[:1] != (mesh._count(element),):
        return values
    return values.expand(*verts.shape[:-2], *values.shape)


def _flatten_with_keys(mesh: Mesh | MeshBatch) -> tuple[list[tuple[Any, Any]], _Structure]:
    leaves, structure = _flatten(mesh)
    names = ["verts", *(f"vertex_data_{i}" for i in range(len(structure.names)))]
    names += [f"face_data_{i}" for i, (_, labels) in enumerate(structure.face_fields) if labels is None]
    names += ["faces", "seams"]
    return [(GetAttrKey(name), leaf) for name, leaf in zip(names, leaves, strict=False)], structure


def _unflatten(cls: type[Mesh | MeshBatch], leaves: Any, structure: _Structure) -> Mesh | MeshBatch:
    verts, *rest = leaves
    vertex_data = {name: rest.pop(0) for name in structure.names}
    face_data = {name: rest.pop(0) if x is None else x.values for name, x in structure.face_fields}
    topology = structure.topology
    if topology is None:
        faces = rest.pop(0) if structure.has_faces else None
        seams = rest.pop(0) if structure.has_seams else None
        topology = Topology.of(faces, seams, structure.counts, getattr(verts, "device", torch.device("cpu")))
    items = tuple([Item(*item) for item in structure.items])
    if cls is Mesh:
        return assemble_mesh(verts, topology, vertex_data, face_data, dict(items[0].metadata))
    batch = MeshBatch._assemble(verts, topology, vertex_data, face_data)
    batch._items = items
    return batch


def _to_json(structure: _Structure) -> dict[str, Any]:
    """The structure as `torch.export.save` stores it."""
    stored, topology = structure._asdict(), structure.topology
    if topology is not None:
        anchor = topology.anchor()
        faces, seams = (None if part is None else part.tolist() for part in (topology.faces, topology.seams))
        device = "cpu" if anchor is None else str(anchor.device)
        stored["topology"] = {"faces": faces, "seams": seams, "device": device}
    stored["face_fields"] = [(name, x and _labels_to_json(x.values)) for name, x in structure.face_fields]
    stored["items"] = [Item(*item).to_state() for item in structure.items]
    return stored


def _labels_to_json(values: Tensor) -> dict[str, Any]:
    dtype = str(values.dtype).removeprefix("torch.")
    return {"values": values.tolist(), "shape": values.shape, "dtype": dtype, "device": str(values.device)}


def _labels_from_json(stored: dict[str, Any]) -> _Labels:
    values = torch.tensor(stored["values"], dtype=getattr(torch, stored["dtype"]), device=stored["device"])
    return _Labels(values.reshape(stored["shape"]))


def _from_json(stored: dict[str, Any]) -> _Structure:
    counts, topology = _as_tuples(stored["counts"]), stored["topology"]
    if "items" not in stored:
        items = upgrade_batch_items(stored["lacking"], len(counts[0]) if counts else 1)
        stored = {**stored, "items": items, "has_seams": False, "face_fields": ()}
    if topology is not None:
        device = torch.device(topology["device"])
        faces, seams = (
            None if part is None else torch.tensor(part, dtype=torch.int64, device=device)
            for part in (topology["faces"], topology.get("seams"))
        )
        topology = Topology.of(None if faces is None else faces.reshape(-1, 3), seams, counts, device)
    return _Structure(
        topology,
        counts,
        stored["has_faces"],
        stored["has_seams"],
        tuple(stored["names"]),
        tuple((name, labels and _labels_from_json(labels)) for name, labels in stored["face_fields"]),
        tuple(tuple(Item.from_state(item)) for item in stored["items"]),
    )


def _as_tuples(value: Any) -> Any:
    return tuple(_as_tuples(part) for part in value) if isinstance(value, list | tuple) else value


for _cls in (Mesh, MeshBatch):
    register_pytree_node(
        _cls,
        _flatten,
        partial(_unflatten, _cls),
        serialized_type_name=f"workbench.{_cls.__name__}",
        to_dumpable_context=_to_json,
        from_dumpable_context=_from_json,
        flatten_with_keys_fn=_flatten_with_keys,
    )
