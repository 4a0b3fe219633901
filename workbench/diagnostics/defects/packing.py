"""The items of a batch as one mesh, so that thousands of small ones cost no more than a large one."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from workbench.diagnostics.defects.connectivity import Connectivity
from workbench.diagnostics.defects.fields import bad_fields, bad_vertices
from workbench.diagnostics.defects.geometry import Survey
from workbench.diagnostics.defects.kinds import DEFECTS
from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.tensors import joined
from workbench.mesh.topology import Segments


def items_of(batch: Mesh | MeshBatch) -> list[Mesh]:
    """The items along the first batch dimension."""
    return list(batch) if isinstance(batch, MeshBatch) else [batch[i] for i in range(len(batch.verts))]


def singles_of(mesh: Mesh | MeshBatch) -> list[Mesh]:
    """The meshes that are not batches themselves, in the order of the items."""
    if isinstance(mesh, Mesh) and mesh.verts.ndim == 2:
        return [mesh]
    return [single for item in items_of(mesh) for single in singles_of(item)]


def faces_of(mesh: Mesh) -> Tensor:
    return mesh.verts.new_empty((0, 3), dtype=torch.int64) if mesh.faces is None else mesh.faces


class Pack:
    """Single meshes end to end, on one device and without gradients.

    Attributes:
        verts: (V, 3).
        faces: (F, 3) into `verts`, with -1 for an index that is out of range in its own mesh.
        seams: (V,), or None if no item has any.
        vertex_items, face_items: How the rows divide among the items.
        bad_data, bad_fields: The `bad_vertices` (V,), and each item's `bad_fields`.
    """

    def __init__(self, meshes: Sequence[Mesh], device: torch.device) -> None:
        def packed(parts: list[Tensor], *shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
            return (joined(parts).detach() if parts else torch.empty(0, *shape, dtype=dtype)).to(device)

        faces = [faces_of(mesh) for mesh in meshes]
        self.num_verts = [mesh.verts.shape[0] for mesh in meshes]
        self.num_faces = [part.shape[0] for part in faces]
        self.vertex_items = Segments.of(self.num_verts, device)
        self.face_items = Segments.of(self.num_faces, device)
        self.verts = packed([mesh.verts for mesh in meshes], 3, dtype=torch.float32)

        offsets, owners = self.vertex_items.offsets, self.face_items.owners[:, None]
        local = packed(faces, 3)
        self.faces = torch.where((local >= 0) & (local < offsets.diff()[owners]), local + offsets[owners], -1)

        self.seams = None
        if any(mesh.seams is not None for mesh in meshes):
            self.seams = packed([_seams_of(mesh) for mesh in meshes]) + offsets[self.vertex_items.owners]

        self.bad_data = torch.zeros(len(self.verts), dtype=torch.bool, device=device)
        self.bad_fields = [bad_fields(mesh) for mesh in meshes]
        for mesh, fields, rows in zip(meshes, self.bad_fields, slices(self.vertex_items), strict=True):
            if fields:
                self.bad_data[rows] = bad_vertices(mesh, fields).to(device)

    def survey(self) -> Survey:
        owners = self.vertex_items.owners
        in_mesh = (self.face_items.offsets.diff() > 0)[owners]
        connectivity = Connectivity(self.faces, len(self.verts), self.seams)
        return Survey(
            self.verts, connectivity, self.bad_data, owners if len(self.num_verts) > 1 else None, in_mesh
        )

    def by_item(self, found: Mapping[str, Tensor]) -> list[dict[str, Tensor]]:
        """Sorted indices by report key, as one such dict for each item, in its own numbering."""
        columns = [
            divided(ids, self.face_items if DEFECTS[key].element == "face" else self.vertex_items)
            for key, ids in found.items()
        ]
        return [dict(zip(found, row, strict=True)) for row in zip(*columns, strict=True)]


def divided(ids: Tensor, items: Segments) -> Sequence[Tensor]:
    """Sorted rows (n,), or edges (n, 2), for each item in its own numbering."""
    count = len(items.counts)
    if len(ids) == 0:
        return [ids] * count
    owners = items.owners[ids]
    sizes = owners.view(len(ids), -1)[:, 0].bincount(minlength=count)
    return (ids - items.offsets[owners]).split(sizes.tolist())


def slices(items: Segments) -> list[slice]:
    return [slice(*ends) for ends in pairwise([0, *accumulate(items.counts)])]


def _seams_of(mesh: Mesh) -> Tensor:
    return torch.arange(len(mesh.verts), device=mesh.verts.device) if mesh.seams is None else mesh.seams
