"""Meshes as pytrees, so that they pass through vmap, grad, compile and export.

The leaves are the vertices and the vertex data. The topology is structure: it is the same for every item
that vmap maps over, and grad has nothing to say about it. Only faces that export is tracing become a
leaf, because the program has to hand the real ones back.
"""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import torch
from torch._subclasses import FakeTensor
from torch.utils import _pytree

from workbench.mesh.batch import MeshBatch
from workbench.mesh.mesh import Mesh
from workbench.mesh.topology import Segments, Topology


class _Structure(NamedTuple):
    topology: Topology
    names: tuple[str, ...]
    lacking: tuple[tuple[int, str], ...]
    faces_are_leaf: bool


def _flatten(mesh: Mesh | MeshBatch) -> tuple[list[Any], _Structure]:
    verts, topology = mesh.verts, mesh._topology
    leaves: list[Any] = [verts]
    for values in mesh.vertex_data.values():
        # vmap maps over every leaf, so data that the batch shares needs the batch dimensions too.
        leaves.append(
            values.expand(*verts.shape[:-2], *values.shape) if _is_shared(values, verts) else values
        )
    traced = isinstance(topology.faces, FakeTensor)
    if traced:
        leaves.append(topology.faces)
        topology = dataclasses.replace(topology, faces=None)
    lacking = mesh._lacking if isinstance(mesh, MeshBatch) else ()
    return leaves, _Structure(topology, tuple(mesh.vertex_data), lacking, traced)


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
    if structure.faces_are_leaf:
        topology = dataclasses.replace(topology, faces=rest.pop())
    mesh = cls._assemble(verts, topology, dict(zip(structure.names, rest, strict=True)))
    if isinstance(mesh, MeshBatch):
        mesh._lacking = structure.lacking
    return mesh


def _to_json(structure: _Structure) -> dict[str, Any]:
    """The structure as `torch.export.save` stores it."""
    topology = structure.topology
    held = topology.faces if topology.vertex_items is None else topology.vertex_items.offsets
    return {
        "faces": None if topology.faces is None else topology.faces.tolist(),
        "counts": topology.item_counts(),
        "device": "cpu" if held is None else str(held.device),
        "names": structure.names,
        "lacking": structure.lacking,
        "faces_are_leaf": structure.faces_are_leaf,
    }


def _from_json(stored: dict[str, Any]) -> _Structure:
    device, faces = torch.device(stored["device"]), stored["faces"]
    topology = Topology(
        None if faces is None else torch.tensor(faces, dtype=torch.int64, device=device).reshape(-1, 3),
        *(Segments.of(counts, device) for counts in stored["counts"]),
    )
    lacking = tuple((item, name) for item, name in stored["lacking"])
    return _Structure(topology, tuple(stored["names"]), lacking, stored["faces_are_leaf"])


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
