"""Packing the items of a batch into one mesh, so that many small items cost no more than one large one."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from workbench.diagnostics.defects.catalog import DEFECTS
from workbench.diagnostics.defects.connectivity import Connectivity, faces_of
from workbench.diagnostics.defects.finder import DefectFinder
from workbench.diagnostics.defects.nonfinite_data import has_nonfinite_data, nonfinite_fields
from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.tensors import concat
from workbench.mesh.topology import Segments


def is_unbatched(mesh: Mesh | MeshBatch) -> bool:
    """Whether this is a single mesh or point cloud, with vertices of shape (V, 3)."""
    return isinstance(mesh, Mesh) and mesh.verts.ndim == 2


def unbind_batch(batch: Mesh | MeshBatch) -> list[Mesh]:
    """The items along the first batch dimension, which may be batches themselves."""
    if isinstance(batch, MeshBatch):
        return list(batch)
    return [batch[i] for i in range(len(batch.verts))]


def flatten_batch(mesh: Mesh | MeshBatch) -> list[Mesh]:
    """The unbatched meshes across all batch dimensions, in row-major order. A single mesh gives itself."""
    if is_unbatched(mesh):
        assert isinstance(mesh, Mesh)
        return [mesh]
    return [item for part in unbind_batch(mesh) for item in flatten_batch(part)]


class PackedMeshes:
    """Unbatched meshes concatenated on one device, without gradients.

    Unlike a `MeshBatch`, it keeps an out-of-range index from pointing into another item.

    Attributes:
        verts: (V, 3).
        faces: (F, 3) indices into `verts`, with -1 for an index that is out of range in its own item.
        seams: (V,) the first copy of each vertex, or None if no item has seams.
        num_verts, num_faces: The size of each item.
        vertex_segments, face_segments: Which rows of `verts` and of `faces` belong to which item.
        has_nonfinite_data: Mask (V,) of the vertices with NaN or infinity in their data or their faces' data.
        nonfinite_fields: For each item, the data fields that contain NaN or infinity.
    """

    def __init__(self, meshes: Sequence[Mesh], device: torch.device) -> None:
        def concatenate(parts: list[Tensor], *row_shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
            if not parts:
                return torch.empty(0, *row_shape, dtype=dtype).to(device)
            return concat(parts).detach().to(device)

        item_faces = [faces_of(mesh) for mesh in meshes]
        self.num_verts = [mesh.verts.shape[0] for mesh in meshes]
        self.num_faces = [faces.shape[0] for faces in item_faces]
        self.vertex_segments = Segments.from_counts(self.num_verts, device)
        self.face_segments = Segments.from_counts(self.num_faces, device)
        self.verts = concatenate([mesh.verts for mesh in meshes], 3, dtype=torch.float32)

        offsets, face_item_ids = self.vertex_segments.offsets, self.face_segments.item_ids[:, None]
        local_faces = concatenate(item_faces, 3)
        is_in_range = (local_faces >= 0) & (local_faces < offsets.diff()[face_item_ids])
        self.faces = torch.where(is_in_range, local_faces + offsets[face_item_ids], -1)

        self.seams = None
        if any(mesh.seams is not None for mesh in meshes):
            local_seams = concatenate([_seams_or_identity(mesh) for mesh in meshes])
            self.seams = local_seams + offsets[self.vertex_segments.item_ids]

        self.has_nonfinite_data = torch.zeros(len(self.verts), dtype=torch.bool, device=device)
        self.nonfinite_fields = [nonfinite_fields(mesh) for mesh in meshes]
        item_rows = item_slices(self.vertex_segments)
        for mesh, fields, rows in zip(meshes, self.nonfinite_fields, item_rows, strict=True):
            if fields:
                self.has_nonfinite_data[rows] = has_nonfinite_data(mesh, fields).to(device)

    def make_finder(self) -> DefectFinder:
        """A new `DefectFinder` of all the items together, which judges each item on its own."""
        vertex_item_ids = self.vertex_segments.item_ids
        return DefectFinder(
            self.verts,
            Connectivity(self.faces, len(self.verts), self.seams),
            self.has_nonfinite_data,
            vertex_item_ids=vertex_item_ids if len(self.num_verts) > 1 else None,
            is_mesh_vertex=(self.face_segments.offsets.diff() > 0)[vertex_item_ids],
        )

    def unpack_defects(self, defects: Mapping[str, Tensor]) -> list[dict[str, Tensor]]:
        """Split sorted indices by report key into one such dict for each item, in its own numbering."""
        parts_by_key = []
        for key, indices in defects.items():
            segments = self.face_segments if DEFECTS[key].element == "face" else self.vertex_segments
            parts_by_key.append(split_by_item(indices, segments))
        return [dict(zip(defects, item_parts, strict=True)) for item_parts in zip(*parts_by_key, strict=True)]


def split_by_item(indices: Tensor, segments: Segments) -> Sequence[Tensor]:
    """Split sorted indices (n,) or edges (n, 2) into one tensor for each item, in its own numbering."""
    num_items = len(segments.counts)
    if len(indices) == 0:
        return [indices] * num_items
    item_ids = segments.item_ids[indices]
    sizes = item_ids.view(len(indices), -1)[:, 0].bincount(minlength=num_items)
    return (indices - segments.offsets[item_ids]).split(sizes.tolist())


def item_slices(segments: Segments) -> list[slice]:
    """The slice of the packed rows that belongs to each item."""
    return [slice(start, stop) for start, stop in pairwise([0, *accumulate(segments.counts)])]


def _seams_or_identity(mesh: Mesh) -> Tensor:
    return torch.arange(len(mesh.verts), device=mesh.verts.device) if mesh.seams is None else mesh.seams
