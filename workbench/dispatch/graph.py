"""Edges and adjacency computed from faces, cached for as long as the faces tensor is alive and unchanged.

The cache sits inside the operator, so compiled graphs and bare `(verts, faces)` pairs reach it too.
"""

from collections.abc import Callable, Hashable
from math import prod
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from workbench.dispatch import kernels
from workbench.dispatch.backends import backend_for
from workbench.dispatch.batching import flatten
from workbench.dispatch.custom_op import custom_op
from workbench.dispatch.host import mark_constant
from workbench.dispatch.modes import is_concrete
from workbench.dispatch.snapshot import Snapshot

T = TypeVar("T")
Adjacency = tuple[Tensor, Tensor, Tensor]  # Offsets, neighbors and edge ids; see `portable.graph.adjacency`.

_MAX_ENTRIES = 2**31 - 1  # Adjacency is int32, which halves the traffic of every smoothing step.

_cache = WeakIdKeyDictionary()


def _check_size(count: int) -> None:
    if count > _MAX_ENTRIES:
        raise ValueError(f"A graph may have {_MAX_ENTRIES:,} vertices or edge ends, and this has {count:,}.")


def _empty_adjacency(edges: Tensor, num_verts: int) -> Adjacency:
    batch, ends = edges.shape[:-2], 2 * edges.shape[-2]
    neighbors = edges.new_empty((*batch, ends), dtype=torch.int32)
    return edges.new_empty((*batch, num_verts + 1)), neighbors, torch.empty_like(neighbors)


@custom_op(
    "adjacency(Tensor edges, SymInt num_verts) -> (Tensor, Tensor, Tensor)",
    fake=_empty_adjacency,
    core_dims=(2,),
)
def _adjacency(edges: Tensor, num_verts: int) -> tuple[Tensor, ...]:
    batch = tuple(edges.shape[:-2])
    _check_size(max(num_verts, 2 * edges.shape[-2]))
    if prod(batch) == 0:
        return _empty_adjacency(edges, num_verts)
    parts = kernels.adjacency(flatten(edges, batch, 2), num_verts)
    return tuple(part.view(*batch, part.shape[-1]) for part in parts)


def adjacency(edges: Tensor, num_verts: int) -> Adjacency:
    """`portable.graph.adjacency` for edges (..., E, 2). The result must not be changed."""
    parts = _adjacency(edges, num_verts)
    if is_concrete(edges):  # A compiled graph writes other results into the same buffers.
        mark_constant(*parts)
    return parts


def _max_edges(faces: Tensor, num_verts: int) -> int:
    return 0 if num_verts == 0 else faces.numel()


def _empty_graph(faces: Tensor, num_verts: int, traced: bool) -> tuple[Tensor, ...]:
    count = _max_edges(faces, num_verts) if traced else torch.library.get_ctx().new_dynamic_size()
    edges = faces.new_empty((count, 2))
    return edges, *_empty_adjacency(edges, num_verts)


@custom_op(
    "mesh_graph(Tensor faces, SymInt num_verts, bool traced) -> (Tensor, Tensor, Tensor, Tensor)",
    fake=_empty_graph,
    core_dims=(None,),
    capturable=False,
)
def mesh_graph(faces: Tensor, num_verts: int, traced: bool) -> tuple[Tensor, ...]:
    """The edges (E, 2) of `portable.graph.mesh_edges`, followed by the three tensors of their `adjacency`.

    Set `traced` in a compiled graph, whose transforms cannot handle a size that depends on values: self-loops
    then pad the edges to three for each face. Such a graph also reuses buffers, so it gets copies.
    """
    entry = cache_entry(faces, num_verts)
    if not traced:
        return entry.graph(faces)

    def compute() -> tuple[Tensor, ...]:
        edges = entry.edges(faces)
        loops = torch.arange(len(edges), _max_edges(faces, num_verts), device=faces.device) % num_verts
        edges = torch.cat([edges, loops[:, None].expand(-1, 2)])
        return edges, *adjacency(edges, num_verts)

    return tuple(part.clone() for part in entry.get("padded graph", compute))


@custom_op(
    "face_edges(Tensor faces, SymInt num_verts, bool traced) -> Tensor",
    fake=lambda faces, *_: faces.new_empty(faces.shape),
    core_dims=(None,),
    capturable=False,
)
def face_edges(faces: Tensor, num_verts: int, traced: bool) -> Tensor:
    """(F, 3) which edge of `mesh_graph` lies along each side of each face; -1 for none."""
    edge_idx = cache_entry(faces, num_verts).face_edges(faces)
    return edge_idx.clone() if traced else edge_idx


def joined_faces(faces: Tensor, seams: Tensor) -> Tensor:
    """`faces` with each vertex replaced by its first copy. The result is cached. Eager mode only."""
    count = len(seams)

    def compute() -> Tensor:
        in_range = (faces >= 0) & (faces < count)
        return torch.where(in_range, seams[faces * in_range], faces) if count else faces.clone()

    # The result depends on two tensors, so the entry for `faces` holds a second cache, keyed by `seams`.
    by_seams = cached_for_faces(faces, count, "by seams", WeakIdKeyDictionary)
    return cache_entry(seams, count, by_seams).get("faces", compute)


@custom_op(
    "joined_graph(Tensor faces, Tensor seams, bool traced) -> (Tensor, Tensor, Tensor, Tensor)",
    fake=lambda faces, seams, traced: _empty_graph(faces, seams.shape[0], traced),
    core_dims=(None, None),
    capturable=False,
)
def joined_graph(faces: Tensor, seams: Tensor, traced: bool) -> tuple[Tensor, ...]:
    """`mesh_graph` of the `joined_faces`. As one operator, it reaches the cache from a compiled graph."""
    return mesh_graph(joined_faces(faces, seams), len(seams), traced)


@custom_op(
    "joined_face_edges(Tensor faces, Tensor seams, bool traced) -> Tensor",
    fake=lambda faces, *_: faces.new_empty(faces.shape),
    core_dims=(None, None),
    capturable=False,
)
def joined_face_edges(faces: Tensor, seams: Tensor, traced: bool) -> Tensor:
    """`face_edges` of the `joined_faces`."""
    return face_edges(joined_faces(faces, seams), len(seams), traced)


def cached_for_faces(faces: Tensor, num_verts: int, name: Hashable, compute: Callable[[], T]) -> T:
    """The result of `compute`, cached under `name` until `faces` changes. Eager mode only.

    The result must not refer to the `faces` tensor, or that would never be freed.
    """
    return cache_entry(faces, num_verts).get(name, compute)


class CacheEntry:
    """The values computed from one state of a faces tensor. It must not keep that tensor alive."""

    def __init__(self, faces: Tensor, num_verts: int) -> None:
        _check_size(max(num_verts, faces.numel()))
        self._backend, self._num_verts = backend_for(faces.device), num_verts
        self._snapshot = Snapshot(faces)
        self._values: dict[Hashable, Any] = {}

    def matches(self, faces: Tensor, num_verts: int) -> bool:
        same = self._backend == backend_for(faces.device) and self._num_verts == num_verts
        return same and self._snapshot.matches(faces)

    def get(self, name: Hashable, compute: Callable[[], Any]) -> Any:
        if name not in self._values:
            with torch.inference_mode(False):  # Or the tensors could not be saved for a later backward pass.
                value = compute()
            device = self._snapshot.values.device
            if device.type == "cuda":  # The next reader may be on another stream, and cannot know to wait.
                torch.cuda.current_stream(device).synchronize()
            self._values[name] = value
        return self._values[name]

    def edges(self, faces: Tensor) -> Tensor:
        return self.get("edges", lambda: kernels.mesh_edges(faces, self._num_verts))

    def graph(self, faces: Tensor) -> tuple[Tensor, ...]:
        edges = self.edges(faces)
        return self.get("graph", lambda: (edges, *adjacency(edges, self._num_verts)))

    def face_edges(self, faces: Tensor) -> Tensor:
        return self.get("sides", lambda: kernels.face_edges(faces, self.edges(faces), self._num_verts))


def cache_entry(faces: Tensor, num_verts: int, cache: WeakIdKeyDictionary = _cache) -> CacheEntry:
    """The entry for the present state of `faces`. On the CPU, finding it reads them all. Eager mode only."""
    entry = cache.get(faces)
    if entry is None or not entry.matches(faces, num_verts):
        entry = cache[faces] = CacheEntry(faces, num_verts)
    return entry
