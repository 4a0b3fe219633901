"""Meshes as pytrees, so that they pass through vmap, grad, compile and export.

The leaves are the vertices and the vertex data. The topology is structure: it is the same for every item
that vmap maps over, and grad has nothing to say about it. Only faces that export is tracing become a
leaf, because the program has to hand the real ones back.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch._subclasses import FakeTensor
from torch.utils import _pytree

from workbench.mesh.batch import MeshBatch
from workbench.mesh.mesh import Mesh
from workbench.mesh.topology import Segments, Topology


class _Structure(NamedTuple):
    topology: Topology | None  # None where export is tracing it: strict export can keep plain values only.
    counts: tuple[tuple[int, ...], ...]
    has_faces: bool
    names: tuple[str, ...]
    lacking: tuple[tuple[int, str], ...]


def _flatten(mesh: Mesh | MeshBatch) -> tuple[list[Any], _Structure]:
    verts, topology = mesh.verts, mesh._topology
    leaves: list[Any] = [verts]
    for values in mesh.vertex_data.values():
        # vmap maps over every leaf, so data that the batch shares needs the batch dimensions too.
        leaves.append(
            values.expand(*verts.shape[:-2], *values.shape) if _is_shared(values, verts) else values
        )
    traced, has_faces = _is_traced(topology), topology.faces is not None
    if traced and has_faces:
        leaves.append(topology.faces)
    counts, lacking = tuple(topology.item_counts()), mesh._lacking if isinstance(mesh, MeshBatch) else ()
    return leaves, _Structure(None if traced else topology, counts, has_faces, (*mesh.vertex_data,), lacking)


def _is_traced(topology: Topology) -> bool:
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler._is_exporting_flag  # Dynamo 2.11 takes `is_exporting()` to be always true.
    return isinstance(topology.anchor(), FakeTensor)


def _is_shared(values: Any, verts: Any) -> bool:
    if not isinstance(values, torch.Tensor) or not isinstance(verts, torch.Tensor) or verts.ndim <= 2:
        return False
    return values.shape[: verts.ndim - 1] != verts.shape[:-1] and values.shape[:1] == verts.shape[-2:-1]


def _flatten_with_keys(mesh: Mesh | MeshBatch) -> tuple[list[tuple[Any, Any]], _Structure]:
    leaves, structure = _flatten(mesh)
    names = ["verts", *(f"vertex_data_{i}" for i in range(len(structure.names))), "faces"]
    return [(_pytree.GetAttrKey(name), leaf) for name, leaf in zip(names, leaves, strict=False)], structure


def _unflatten(cls: type[Mesh | MeshBatch], leaves: Any, structure: _Structure) -> Mesh | MeshBatch:
    verts, *rest = leaves
    topology = structure.topology
    if topology is None:
        device = getattr(verts, "device", torch.device("cpu"))
        topology = _topology(rest.pop() if structure.has_faces else None, structure.counts, device)
    mesh = cls._assemble(verts, topology, dict(zip(structure.names, rest, strict=True)))
    if isinstance(mesh, MeshBatch):
        mesh._lacking = structure.lacking
    return mesh


def _topology(faces: Any, counts: tuple[tuple[int, ...], ...], device: torch.device) -> Topology:
    return Topology(faces, *[Segments.of(rows, device) for rows in counts])


def _to_json(structure: _Structure) -> dict[str, Any]:
    """The structure as `torch.export.save` stores it."""
    stored, topology = structure._asdict(), structure.topology
    if topology is not None:
        faces, anchor = topology.faces, topology.anchor()
        device = "cpu" if anchor is None else str(anchor.device)
        stored["topology"] = {"faces": None if faces is None else faces.tolist(), "device": device}
    return stored


def _from_json(stored: dict[str, Any]) -> _Structure:
    counts, topology = tuple(tuple(rows) for rows in stored["counts"]), stored["topology"]
    if topology is not None:
        device, faces = torch.device(topology["device"]), topology["faces"]
        if faces is not None:
            faces = torch.tensor(faces, dtype=torch.int64, device=device).reshape(-1, 3)
        topology = _topology(faces, counts, device)
    lacking = tuple((item, name) for item, name in stored["lacking"])
    return _Structure(topology, counts, stored["has_faces"], tuple(stored["names"]), lacking)


for _cls in (Mesh, MeshBatch):
    _pytree.register_pytree_node(
        _cls,
        _flatten,
        partial(_unflatten, _cls),
        serialized_type_name=f"workbench.{_cls.__name__}",
        to_dumpable_context=_to_json,
        from_dumpable_context=_from_json,
        flatten_with_keys_fn=_flatten_with_keys,
    )
torch.serialization.add_safe_globals([Mesh, MeshBatch])
