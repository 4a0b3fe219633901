"""Finding the defects of a mesh, a batch or a file."""

import os

import torch

from workbench.diagnostics.connectivity import Connectivity
from workbench.diagnostics.copies import snapshot
from workbench.diagnostics.defects import DEFECTS
from workbench.diagnostics.report import Findings, Report
from workbench.diagnostics.survey import Survey
from workbench.io import load
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh


def diagnose(mesh: MeshLike | str | os.PathLike[str]) -> Report:
    """Find the defects of a mesh, a point cloud, a batch of either, or a file.

    No values make it raise: NaN, invalid indices and empty meshes are what it is for.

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
    return _report(mesh, snapshot(mesh))


def connectivity_of(mesh: Mesh) -> Connectivity:
    faces = mesh.verts.new_empty((0, 3), dtype=torch.int64) if mesh.faces is None else mesh.faces
    return Connectivity(faces, mesh.verts.shape[-2])


def _report(mesh: Mesh | MeshBatch, copy: Mesh | MeshBatch, shared: Connectivity | None = None) -> Report:
    if isinstance(mesh, MeshBatch):
        return Report([_report(mesh[i], copy[i]) for i in range(len(mesh))], copy)
    shared = shared or connectivity_of(mesh)
    if mesh.verts.ndim > 2:
        return Report([_report(mesh[i], copy[i], shared) for i in range(len(mesh.verts))], copy)
    survey = Survey(mesh.verts, shared)
    indices = {key: defect.find(survey) for key, defect in DEFECTS.items()}
    return Report(Findings(indices, len(mesh.verts), len(shared.faces)), copy)
