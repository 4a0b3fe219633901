"""Midpoint subdivision, numbered as PyTorch3D numbers it, since trained weights depend on that."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from workbench.compat._arguments import check_tensor
from workbench.compat._batches import BatchHolder, as_batch
from workbench.compat._triangles import validated
from workbench.dispatch.eager_only import outside_graphs, require_eager
from workbench.dispatch.indexing import take_rows
from workbench.dispatch.memory import check_memory
from workbench.dispatch.modes import is_concrete
from workbench.mesh import MeshBatch
from workbench.mesh.topology import Topology
from workbench.ops.refinement import Refinement

_NAME = "SubdivideMeshes"
_BYTES_PER_FACE = 800  # At the peak, for each face of the input.
# The corners of a face's four children in a `Refinement`, in the order in which PyTorch3D has them.
_CORNERS = [0, 1, 2, 4, 5, 3, 8, 6, 7, 10, 11, 9]


class SubdivideMeshes(torch.nn.Module):
    """Split each face into four, with a new vertex at the middle of each edge, as `wb.subdivide` does.

    Each mesh keeps its vertices, and the new ones follow in the order of `edges_packed`. Its faces are those
    at every first corner, then those at the second and at the third corners, and then the middle ones.

    Args:
        meshes: If given, the new faces are computed once, from its first mesh. Every mesh that is passed
            later must then have that mesh's faces, and the call can be compiled.

    Example:
        >>> from workbench.compat.structures import Meshes
        >>> triangle = Meshes([torch.eye(3)], [torch.tensor([[0, 1, 2]])])
        >>> SubdivideMeshes()(triangle).faces_packed()
        tensor([[0, 3, 4],
                [1, 5, 3],
                [2, 4, 5],
                [5, 4, 3]])
    """

    _subdivided_faces: Tensor
    _faces: Tensor
    _parents: Tensor

    def __init__(self, meshes: Any = None) -> None:
        super().__init__()
        self.precomputed = meshes is not None
        if meshes is None:
            return
        batch = as_batch(_NAME, meshes)
        if len(batch) == 0:
            raise ValueError(f"{_NAME}: meshes is empty, so there is no first mesh to take the faces from.")
        first = batch[:1]
        validated(_NAME, first)
        parents, topology = _subdivide_faces(first)
        self._num_verts = len(first.verts)
        # A state dict has only this buffer, as PyTorch3D's has, so that checkpoints load in both.
        self.register_buffer("_subdivided_faces", topology.faces)
        self.register_buffer("_faces", first.faces, persistent=False)
        self.register_buffer("_parents", parents, persistent=False)

    def forward(self, meshes: Any, feats: Tensor | None = None) -> Any:
        """The finer meshes, in the type of `meshes` and without textures.

        Args:
            feats: Floats (V, D) for the packed vertices. A new vertex gets the mean of its edge's two ends.
                If this module was built from meshes, they may also be (N, V, D).

        Returns:
            The meshes, or a pair with their features if `feats` is given. The features are packed, or
            (N, V, D) if this module was built from meshes.
        """
        batch = as_batch(_NAME, meshes)
        guard, surface = validated(_NAME, batch)
        verts = guard.finish(surface.verts, 2)
        if feats is not None:
            feats = self._packed_features(feats, batch)
        parents, topology = self._repeated(batch) if self.precomputed else _subdivide_faces(batch)
        fine = batch.rebuild(_midpoints(verts, parents), topology, {}, {})
        if isinstance(meshes, BatchHolder):
            result = meshes._of(fine)
        else:
            items = list(fine)
            result = type(meshes)(verts=[mesh.verts for mesh in items], faces=[mesh.faces for mesh in items])
        if feats is None:
            return result
        feats = _midpoints(feats, parents)
        return result, feats.unflatten(0, (len(batch), len(self._parents))) if self.precomputed else feats

    def _packed_features(self, feats: Tensor, batch: MeshBatch) -> Tensor:
        if self.precomputed and getattr(feats, "ndim", None) == 3:
            check_tensor(_NAME, "feats", feats, len(batch), self._num_verts, "D")
            feats = feats.flatten(0, 1)
        check_tensor(_NAME, "feats", feats, len(batch.verts), "D")
        if not feats.is_floating_point():
            raise TypeError(f"{_NAME}: feats are averaged, so they must be floats, not {feats.dtype}.")
        if feats.device != batch.verts.device:
            raise ValueError(f"{_NAME}: the meshes are on {batch.verts.device}, but feats on {feats.device}.")
        return feats

    def _repeated(self, batch: MeshBatch) -> tuple[Tensor, Topology]:
        """What `_subdivide_faces` gives for this batch, from what it gave for one mesh."""
        size, device = len(batch), batch.verts.device

        def repeat(indices: Tensor, step: int) -> Tensor:
            starts = step * torch.arange(size, device=device)
            return (indices.to(device) + starts[:, None, None]).flatten(0, 1)

        fits = batch.topology.item_counts() == [(self._num_verts,) * size, (len(self._faces),) * size]
        if fits and batch.faces is not None and is_concrete(batch.faces):
            fits = torch.equal(batch.faces, repeat(self._faces, self._num_verts))
        if not fits:
            raise ValueError(
                f"{_NAME}: every mesh must have the {self._num_verts} vertices and the very faces of the one "
                f"that this module was built from. For other meshes, use {_NAME}() with no argument."
            )
        counts = [len(self._parents)] * size, [len(self._subdivided_faces)] * size
        faces = repeat(self._subdivided_faces, len(self._parents))
        return repeat(self._parents, self._num_verts), Topology.from_counts(faces, None, counts, device)


@outside_graphs
def _subdivide_faces(batch: MeshBatch) -> tuple[Tensor, Topology]:
    """The two old vertices (V', 2) between which each new one lies, and the new faces."""
    require_eager(_NAME, batch.verts, allow_vmap=True)
    device, (vertex_segments, segments) = batch.verts.device, batch.segments()
    if batch.faces is None or len(batch.faces) == 0:
        return torch.arange(sum(vertex_segments.counts), device=device)[:, None].expand(-1, 2), batch.topology
    check_memory(len(batch.faces) * _BYTES_PER_FACE, device, f"{_NAME}: {len(batch.faces):,} faces")
    refinement = Refinement(batch.topology, batch.verts.shape[-2])
    assert refinement.topology.faces is not None
    children = refinement.topology.faces.view(-1, 12)[:, _CORNERS].view(-1, 3)
    # Child c of a mesh's face f goes to row c F + f among that mesh's new faces.
    starts, counts = segments.offsets[segments.item_ids], segments.offsets.diff()[segments.item_ids]
    first_rows = 3 * starts + torch.arange(len(starts), device=device)
    rows = first_rows[:, None] + counts[:, None] * torch.arange(4, device=device)
    faces = torch.empty_like(children).index_copy(0, rows.flatten(), children)
    return refinement.parents, replace(refinement.topology, faces=faces)


def _midpoints(values: Tensor, parents: Tensor) -> Tensor:
    first, second = take_rows(values, parents[:, 0]), take_rows(values, parents[:, 1])
    return torch.where(parents[:, :1] == parents[:, 1:], first, first / 2 + second / 2)
