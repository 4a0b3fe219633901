"""Connectivity derived from faces, cached for as long as the faces tensor lives and stays the same.

The cache sits inside the operator, so compiled graphs and bare `(verts, faces)` pairs reach it too.
"""

from math import prod

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from workbench.dispatch.backends import backend_for, kernels
from workbench.dispatch.batching import flatten
from workbench.dispatch.library import operator
from workbench.dispatch.snapshot import Snapshot

Adjacency = tuple[Tensor, Tensor, Tensor]

_MOST_ENTRIES = 2**31 - 1  # Adjacency is int32, which halves the traffic of every smoothing step.

_cache = WeakIdKeyDictionary()


def _check_size(count: int) -> None:
    if count > _MOST_ENTRIES:
        raise ValueError(f"A graph may have {_MOST_ENTRIES:,} vertices or edge ends, and this has {count:,}.")


def _empty_adjacency(edges: Tensor, num_verts: int) -> Adjacency:
    batch, ends = edges.shape[:-2], 2 * edges.shape[-2]
    neighbours = edges.new_empty((*batch, ends), dtype=torch.int32)
    return edges.new_empty((*batch, num_verts + 1)), neighbours, torch.empty_like(neighbours)


@operator(
    "adjacency(Tensor edges, SymInt num_verts) -> (Tensor, Tensor, Tensor)",
    fake=_empty_adjacency,
    core_dims=(2,),
)
def adjacency(edges: Tensor, num_verts: int) -> tuple[Tensor, ...]:
    """`portable.graph.adjacency` for edges (..., E, 2)."""
    batch = tuple(edges.shape[:-2])
    _check_size(max(num_verts, 2 * edges.shape[-2]))
    if prod(batch) == 0:
        return _empty_adjacency(edges, num_verts)
    parts = kernels("graph", edges.device).adjacency(flatten(edges, batch, 2), num_verts)
    return tuple(part.view(*batch, part.shape[-1]) for part in parts)


def _most_edges(faces: Tensor, num_verts: int) -> int:
    return 0 if num_verts == 0 else faces.numel()


def _empty_graph(faces: Tensor, num_verts: int, padded: bool) -> tuple[Tensor, ...]:
    count = _most_edges(faces, num_verts) if padded else torch.library.get_ctx().new_dynamic_size()
    edges = faces.new_empty((count, 2))
    return edges, faces.new_empty(faces.shape), *_empty_adjacency(edges, num_verts)


@operator(
    "mesh_graph(Tensor faces, SymInt num_verts, bool padded) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    fake=_empty_graph,
    core_dims=(None,),
    capturable=False,
)
def mesh_graph(faces: Tensor, num_verts: int, padded: bool) -> tuple[Tensor, ...]:
    """`portable.graph.mesh_edges`, then their adjacency.

    `padded` is for compiled graphs, whose transforms cannot handle a size that depends on values: loops fill
    the edges up to three a face. Such graphs also reuse buffers, so they get copies.
    """
    key = backend_for(faces.device), num_verts
    cached_key, snapshot, forms = _cache.get(faces, (None, None, None))
    if cached_key != key or not snapshot.matches(faces):
        _check_size(max(num_verts, faces.numel()))
        snapshot, forms = Snapshot(faces), {}
    if padded not in forms:
        derived = _derive(faces, num_verts, padded)
        if faces.is_cuda:  # Its next reader may be on another stream, and cannot know to wait for this one.
            torch.cuda.current_stream(faces.device).synchronize()
        forms[padded] = derived
        _cache[faces] = key, snapshot, forms
    return tuple(part.clone() for part in forms[padded]) if padded else forms[padded]


def _derive(faces: Tensor, num_verts: int, padded: bool) -> tuple[Tensor, ...]:
    # Tensors made in inference mode could not be saved for a later backward pass.
    with torch.inference_mode(False):
        edges, face_edges = kernels("graph", faces.device).mesh_edges(faces, num_verts)
        if padded:
            loops = torch.arange(len(edges), _most_edges(faces, num_verts), device=faces.device) % num_verts
            edges = torch.cat([edges, loops[:, None].expand(-1, 2)])
        return edges, face_edges, *adjacency(edges, num_verts)
