"""Finding the defects of a mesh, a batch or a file."""

import os
from collections.abc import Iterator

from workbench.diagnostics.defects.connectivity import Connectivity
from workbench.diagnostics.defects.cracks import has_cracks, without_open_seams
from workbench.diagnostics.defects.fields import bad_fields, bad_vertices
from workbench.diagnostics.defects.geometry import Survey
from workbench.diagnostics.defects.kinds import DEFECTS
from workbench.diagnostics.defects.packing import Pack, faces_of, items_of, singles_of
from workbench.diagnostics.defects.report import Findings, Report
from workbench.diagnostics.snapshots import snapshot
from workbench.io import load
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh

# Up to this many vertices, a pass for each item costs more than sharing their connectivity saves.
_SMALL = 3000


def diagnose(mesh: MeshLike | str | os.PathLike[str]) -> Report:
    """Find the defects of a mesh, a point cloud, a batch of either, or a file.

    No values make it raise: NaN, invalid indices and empty meshes are what it is for. A mesh that knows
    its seams is judged as the surface that they join.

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
    mesh = (load(mesh) if isinstance(mesh, str | os.PathLike) else as_mesh(mesh)).detach()
    return _nested(_findings(mesh), snapshot(mesh))


def connectivity_of(mesh: Mesh) -> Connectivity:
    return Connectivity(faces_of(mesh), mesh.verts.shape[-2], mesh.seams)


def survey_of(mesh: Mesh, connectivity: Connectivity) -> Survey:
    """The survey of one mesh, which may share its connectivity with others."""
    return Survey(mesh.verts, connectivity, bad_vertices(mesh, bad_fields(mesh)))


def _findings(mesh: Mesh | MeshBatch) -> Iterator[Findings]:
    """For each of the `singles_of` a mesh, in order."""
    singles = singles_of(mesh)
    if has_cracks(mesh):
        singles = [without_open_seams(single) for single in singles]
    elif isinstance(mesh, Mesh) and (mesh.verts.ndim == 2 or mesh.verts.shape[-2] > _SMALL):
        shared = connectivity_of(mesh)
        for single in singles:
            survey = survey_of(single, shared)
            found = {key: defect.find(survey) for key, defect in DEFECTS.items()}
            yield Findings(found, len(single.verts), len(shared.faces), bad_fields(single))
        return
    pack = Pack(singles, mesh.verts.device)
    survey = pack.survey()
    found_by_item = pack.by_item({key: defect.find(survey) for key, defect in DEFECTS.items()})
    yield from map(Findings, found_by_item, pack.num_verts, pack.num_faces, pack.bad_fields)


def _nested(findings: Iterator[Findings], copy: Mesh | MeshBatch) -> Report:
    """A report in the shape of the batch."""
    if isinstance(copy, Mesh) and copy.verts.ndim == 2:
        return Report(next(findings), copy)
    return Report([_nested(findings, item) for item in items_of(copy)], copy)
