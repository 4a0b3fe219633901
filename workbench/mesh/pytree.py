"""Meshes as pytrees, so that they pass through vmap, grad, compile and export.

A pytree splits an object into leaves, which transforms act on, and a context, which they carry along. The
leaves are the vertices and the data. The topology is context, because it is the same for every item that vmap
maps over, and has no gradient. So is integer face data, such as materials, which grad would refuse as a leaf.
A tensor that export is tracing always becomes a leaf, because the program has to hand the real tensor back.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.checkpoints import upgrade_batch_items
from workbench.mesh.attributes import Element
from workbench.mesh.batch import ItemInfo, MeshBatch
from workbench.mesh.mesh import Mesh, assemble_mesh
from workbench.mesh.topology import Topology, are_tensors_equal
from workbench.torch_internals import (
    GetAttrKey,
    is_dynamo_exporting,
    is_fake,
    is_vmapped,
    register_pytree_node,
)


@dataclass(frozen=True, eq=False)
class _FaceLabels:
    """Integer face data in a pytree's context. Contexts are compared, so this compares by value."""

    values: Tensor

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _FaceLabels) and are_tensors_equal(self.values, other.values)

    def __hash__(self) -> int:
        return hash(self.values.shape)


class _Context(NamedTuple):
    """Everything about a mesh but its leaves.

    Attributes:
        topology: None while export is tracing it, since strict export can keep only plain values here. The
            faces and the seams are then the last leaves.
        counts: The topology's `item_counts()`.
        vertex_fields: The names in `vertex_data`.
        face_fields: Each name in `face_data`, with its values, or with None if those are a leaf.
        items: Each `ItemInfo`, as a plain tuple. A Mesh has one, for its metadata and up axis.
    """

    topology: Topology | None
    counts: tuple[tuple[int, ...], ...]
    has_faces: bool
    has_seams: bool
    vertex_fields: tuple[str, ...]
    face_fields: tuple[tuple[str, _FaceLabels | None], ...]
    items: tuple[tuple[Any, ...], ...]

    def __eq__(self, other: object) -> bool:
        """Metadata and up axes are not compared, or two files that differ in a comment would not match."""
        return isinstance(other, _Context) and _comparison_key(self) == _comparison_key(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(_comparison_key(self))


def _comparison_key(context: _Context) -> tuple[Any, ...]:
    items_without_metadata = [ItemInfo(*item)._replace(metadata=(), up_axis=None) for item in context.items]
    return *context[:-1], *items_without_metadata


def _flatten(mesh: Mesh | MeshBatch) -> tuple[list[Any], _Context]:
    topology = mesh.topology
    leaves = [mesh.verts, *[_as_leaf(mesh, "vertex", values) for values in mesh.vertex_data.values()]]
    face_fields = []
    for name, values in mesh.face_data.items():
        is_context = not _is_traced(values) and _is_label_data(mesh, values)
        face_fields.append((name, _FaceLabels(values) if is_context else None))
        if not is_context:
            leaves.append(_as_leaf(mesh, "face", values))
    is_traced = _is_traced(topology.any_tensor(), topology.seams)
    if is_traced:
        leaves += [part for part in (topology.faces, topology.seams) if part is not None]
    if isinstance(mesh, MeshBatch):
        items = mesh.item_infos
    else:
        items = (ItemInfo(metadata=tuple(mesh.metadata.items()), up_axis=mesh.up_axis),)
    return leaves, _Context(
        None if is_traced else topology,
        tuple(topology.item_counts()),
        topology.faces is not None,
        topology.seams is not None,
        (*mesh.vertex_data,),
        tuple(face_fields),
        tuple([tuple(item) for item in items]),
    )


def _is_traced(*tensors: Any) -> bool:
    """Whether export is tracing these tensors, so that they have no values yet."""
    if torch.compiler.is_dynamo_compiling():
        return is_dynamo_exporting()
    return any(is_fake(tensor) for tensor in tensors)


def _is_label_data(mesh: Mesh | MeshBatch, values: Any) -> bool:
    """Whether face data is integers that all items of a batch have in common."""
    if not isinstance(values, Tensor) or values.is_floating_point() or values.is_complex():
        return False
    if is_vmapped(values):
        return False
    return not _has_batch_dims(mesh, "face", values)


def _has_batch_dims(mesh: Mesh | MeshBatch, element: Element, values: Tensor) -> bool:
    verts = mesh.verts
    if not isinstance(verts, Tensor) or verts.ndim <= 2:
        return False
    return values.shape[: verts.ndim - 1] == (*verts.shape[:-2], mesh.num_elements(element))


def _as_leaf(mesh: Mesh | MeshBatch, element: Element, values: Any) -> Any:
    """vmap maps over every leaf, so data that the batch shares needs the batch dimensions too."""
    verts = mesh.verts
    if not isinstance(values, Tensor) or not isinstance(verts, Tensor) or verts.ndim <= 2:
        return values
    if _has_batch_dims(mesh, element, values) or values.shape[:1] != (mesh.num_elements(element),):
        return values
    return values.expand(*verts.shape[:-2], *values.shape)


def _flatten_with_keys(mesh: Mesh | MeshBatch) -> tuple[list[tuple[Any, Any]], _Context]:
    leaves, context = _flatten(mesh)
    names = ["verts", *(f"vertex_data_{i}" for i in range(len(context.vertex_fields)))]
    names += [f"face_data_{i}" for i, (_, labels) in enumerate(context.face_fields) if labels is None]
    names += ["faces", "seams"]
    return [(GetAttrKey(name), leaf) for name, leaf in zip(names, leaves, strict=False)], context


def _unflatten(cls: type[Mesh | MeshBatch], leaves: Any, context: _Context) -> Mesh | MeshBatch:
    verts, *rest = leaves
    vertex_data = {name: rest.pop(0) for name in context.vertex_fields}
    face_data = {
        name: rest.pop(0) if labels is None else labels.values for name, labels in context.face_fields
    }
    topology = context.topology
    if topology is None:
        faces = rest.pop(0) if context.has_faces else None
        seams = rest.pop(0) if context.has_seams else None
        topology = Topology.from_counts(
            faces, seams, context.counts, getattr(verts, "device", torch.device("cpu"))
        )
    items = tuple([ItemInfo(*item) for item in context.items])
    if cls is Mesh:
        (item,) = items
        return assemble_mesh(verts, topology, vertex_data, face_data, dict(item.metadata), item.up_axis)
    batch = MeshBatch.from_parts(verts, topology, vertex_data, face_data)
    batch.item_infos = items
    return batch


def _to_json(context: _Context) -> dict[str, Any]:
    """The context as `torch.export.save` stores it. The keys are a file format, and must not change."""
    return {
        "topology": context.topology and _topology_to_json(context.topology),
        "counts": context.counts,
        "has_faces": context.has_faces,
        "has_seams": context.has_seams,
        "names": context.vertex_fields,
        "face_fields": [
            (name, labels and _labels_to_json(labels.values)) for name, labels in context.face_fields
        ],
        "items": [ItemInfo(*item).to_state() for item in context.items],
    }


def _from_json(stored: dict[str, Any]) -> _Context:
    counts = tuple(tuple(item_counts) for item_counts in stored["counts"])
    if "items" not in stored:  # As release 0.1.0 stored it.
        items = upgrade_batch_items(stored["lacking"], len(counts[0]) if counts else 1)
        stored = {**stored, "items": items, "has_seams": False, "face_fields": ()}
    return _Context(
        stored["topology"] and _topology_from_json(stored["topology"], counts),
        counts,
        stored["has_faces"],
        stored["has_seams"],
        tuple(stored["names"]),
        tuple((name, labels and _labels_from_json(labels)) for name, labels in stored["face_fields"]),
        tuple(tuple(ItemInfo.from_state(item)) for item in stored["items"]),
    )


def _topology_to_json(topology: Topology) -> dict[str, Any]:
    tensor = topology.any_tensor()
    return {
        "faces": None if topology.faces is None else topology.faces.tolist(),
        "seams": None if topology.seams is None else topology.seams.tolist(),
        "device": "cpu" if tensor is None else str(tensor.device),
    }


def _topology_from_json(stored: dict[str, Any], counts: tuple[tuple[int, ...], ...]) -> Topology:
    device = torch.device(stored["device"])
    faces, seams = stored["faces"], stored.get("seams")  # Release 0.1.0 had no seams.
    if faces is not None:
        faces = torch.tensor(faces, dtype=torch.int64, device=device).reshape(-1, 3)
    if seams is not None:
        seams = torch.tensor(seams, dtype=torch.int64, device=device)
    return Topology.from_counts(faces, seams, counts, device)


def _labels_to_json(values: Tensor) -> dict[str, Any]:
    dtype = str(values.dtype).removeprefix("torch.")
    return {"values": values.tolist(), "shape": values.shape, "dtype": dtype, "device": str(values.device)}


def _labels_from_json(stored: dict[str, Any]) -> _FaceLabels:
    values = torch.tensor(stored["values"], dtype=getattr(torch, stored["dtype"]), device=stored["device"])
    return _FaceLabels(values.reshape(stored["shape"]))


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
