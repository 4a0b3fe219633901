"""Finding the defects of a mesh, a batch or a file."""

import os
from collections.abc import Iterator

import torch
from torch import Tensor

from workbench.diagnostics.defects.batching import PackedMeshes, flatten_batch, is_unbatched, unbind_batch
from workbench.diagnostics.defects.catalog import find_all
from workbench.diagnostics.defects.connectivity import Connectivity
from workbench.diagnostics.defects.finder import DefectFinder
from workbench.diagnostics.defects.nonfinite_data import has_nonfinite_data, nonfinite_fields
from workbench.diagnostics.defects.open_seams import has_open_seams, without_open_seams
from workbench.diagnostics.defects.report import Findings, Report
from workbench.diagnostics.snapshots import snapshot
from workbench.io import load
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh

# Items that share their faces are packed up to this many vertices each. Above it, a pass for each item on one
# shared connectivity is faster.
_MAX_VERTS_TO_PACK = 3000


def diagnose(mesh: MeshLike | str | os.PathLike[str]) -> Report:
    """Find the defects of a mesh, a point cloud, a batch of either, or a file.

    It never raises because of the values in a mesh: NaN, invalid indices and empty meshes are all accepted.
    A mesh that has seams is judged as the surface that they join.

    Args:
        mesh: Vertices (..., V, 3) with or without faces (F, 3), a `MeshBatch`, or a path for `load`.

    Example:
        >>> verts = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [torch.nan, 0, 0]]
        >>> report = wb.diagnose((verts, [[0, 1, 2], [1, 2, 3], [2, 1, 0], [0, 1, 4]]))
        >>> report.ok
        False
        >>> report["nonfinite_vertices"], report["duplicate_faces"], report["invalid_index_faces"]
        (tensor([3]), tensor([2]), tensor([3]))
    """
    mesh = load(mesh) if isinstance(mesh, str | os.PathLike) else as_mesh(mesh)
    mesh = mesh.detach()
    return _build_report(_findings_per_item(mesh), snapshot(mesh))


def find_defects(mesh: Mesh, connectivity: Connectivity) -> dict[str, Tensor]:
    """The sorted indices of every kind of defect in an unbatched mesh, by report key.

    `connectivity` is that of the mesh. It can be reused for other positions on the same faces.
    """
    return find_all(DefectFinder(mesh.verts, connectivity, has_nonfinite_data(mesh, nonfinite_fields(mesh))))


def count_self_intersecting_faces(mesh: Mesh, connectivity: Connectivity) -> int:
    """How many of those `find_defects` would list, without looking for the other kinds."""
    no_vertices = mesh.verts.new_zeros(len(mesh.verts), dtype=torch.bool)
    return len(DefectFinder(mesh.verts, connectivity, no_vertices).self_intersecting_faces)


def _findings_per_item(mesh: Mesh | MeshBatch) -> Iterator[Findings]:
    """The findings for each item of `flatten_batch(mesh)`, in order."""
    items = flatten_batch(mesh)
    if has_open_seams(mesh):
        # Each item may now have different seams, so they cannot share a connectivity.
        items = [without_open_seams(item) for item in items]
    elif isinstance(mesh, Mesh) and (is_unbatched(mesh) or mesh.verts.shape[-2] > _MAX_VERTS_TO_PACK):
        connectivity = Connectivity.of(mesh)
        for item in items:
            defects = find_defects(item, connectivity)
            yield Findings(defects, len(item.verts), len(connectivity.faces), nonfinite_fields(item))
        return
    packed = PackedMeshes(items, mesh.verts.device)
    defects_per_item = packed.unpack_defects(find_all(packed.make_finder()))
    yield from map(Findings, defects_per_item, packed.num_verts, packed.num_faces, packed.nonfinite_fields)


def _build_report(findings: Iterator[Findings], mesh: Mesh | MeshBatch) -> Report:
    """A report that is nested like the batch dimensions of the mesh, from the findings for its items."""
    if is_unbatched(mesh):
        return Report(next(findings), mesh)
    return Report([_build_report(findings, item) for item in unbind_batch(mesh)], mesh)
