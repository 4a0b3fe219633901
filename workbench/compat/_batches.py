"""From any `Meshes`, ours or PyTorch3D's, to a MeshBatch and back."""

from typing import Any, Self, TypeVar

import torch
from torch import Tensor

from workbench.compat._rows import Rows
from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.tensors import concat

AnyMeshes = TypeVar("AnyMeshes")


class BatchHolder:
    """What the operators know of `Meshes`, which is built on them."""

    _held: MeshBatch  # Its vertices may be out of date. Those in `_verts` never are.
    _verts: Rows

    @property
    def _batch(self) -> MeshBatch:
        verts = self._verts.packed()
        return self._held if verts is self._held.verts else self._held.with_verts(verts)

    def _hold(self, batch: MeshBatch, verts: Rows | None = None) -> None:
        self._held = batch
        self._verts = Rows("packed", [batch.verts], batch.segments()[0].counts) if verts is None else verts

    @classmethod
    def _of(cls, batch: MeshBatch, verts: Rows | None = None) -> Self:
        new = object.__new__(cls)
        new._hold(batch, verts)
        return new


def with_normals(batch: MeshBatch, normals: Tensor | None) -> MeshBatch:
    """The batch with these packed normals (V, 3) as its only data, or with none."""
    return batch.rebuild(batch.verts, batch.topology, {} if normals is None else {"normals": normals}, {})


def as_batch(function: str, meshes: Any) -> MeshBatch:
    if isinstance(meshes, BatchHolder):
        return meshes._batch
    if not hasattr(meshes, "verts_list"):
        raise TypeError(
            f"{function}: meshes must be a Meshes, not {type(meshes).__name__}. "
            "Make one with Meshes([verts], [faces])."
        )
    return MeshBatch([Mesh(*mesh) for mesh in zip(meshes.verts_list(), meshes.faces_list(), strict=True)])


def meshes_like(meshes: AnyMeshes, batch: MeshBatch) -> AnyMeshes:
    """The vertices of `batch` on the faces and textures of `meshes`, in its type."""
    given: Any = meshes
    if isinstance(meshes, BatchHolder):
        return given._of(with_normals(batch, None))
    textures = getattr(meshes, "textures", None)
    return type(given)(
        verts=list(batch.verts.split(batch.segments()[0].counts)),
        faces=given.faces_list(),
        **({} if textures is None else {"textures": textures}),
    )


def has_faces_by_mesh(batch: MeshBatch) -> list[bool]:
    """Which meshes have faces, known without synchronizing. PyTorch3D calls the others empty."""
    return [count > 0 for count in batch.segments()[1].counts]


def with_placeholder_faces(batch: MeshBatch) -> tuple[MeshBatch, Tensor | None]:
    """The batch with a triangle added to each empty mesh, and the mask (N,) of the others; None for all.

    Our operators refuse empty meshes. Leaving those out instead would renumber the rest in error messages.
    """
    real = has_faces_by_mesh(batch)
    if all(real):
        return batch, None
    corners = torch.eye(3, dtype=batch.verts.dtype, device=batch.verts.device)
    face = torch.arange(3, device=corners.device)[None]
    items = [
        mesh if is_real else Mesh(concat([mesh.verts, corners]), face + len(mesh.verts))
        for mesh, is_real in zip(batch, real, strict=True)
    ]
    return MeshBatch(items), batch.num_faces > 0


def zero_loss(batch: MeshBatch) -> Tensor:
    """What PyTorch3D's mesh losses give where every mesh is empty: a zero of shape (1,) that has a graph."""
    return torch.zeros(1, device=batch.verts.device, requires_grad=True)
