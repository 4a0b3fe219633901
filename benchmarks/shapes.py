"""The geometry that the benchmarks run on."""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import workbench as wb

SCAN = Path(__file__).parents[2] / "shared" / "data" / "models" / "nefertiti-lowres.obj"


def source() -> str:
    return SCAN.name if SCAN.exists() else "a generated knot"


@cache
def scan(subdivisions: int = 0) -> wb.Mesh:
    """About 70,000 faces, times 4 for each subdivision: a real scan where there is one."""
    if subdivisions:
        return _subdivided(scan(subdivisions - 1))
    mesh = wb.load(SCAN) if SCAN.exists() else wb.examples.noisy(wb.examples.knot(resolution=58))
    return wb.Mesh(mesh.verts, mesh.faces)


def knot(faces: int) -> wb.Mesh:
    """With about so many faces."""
    return wb.examples.knot(resolution=round(36 * (faces / len(faces_of(wb.examples.knot()))) ** 0.5))


def surface_points(count: int, seed: int = 0) -> Tensor:
    return wb.sample_surface(scan(), count, generator=torch.Generator().manual_seed(seed)).points


def uniform_points(*shape: int, seed: int = 0) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def faces_of(mesh: wb.Mesh) -> Tensor:
    assert mesh.faces is not None
    return mesh.faces


@cache
def in_open3d(mesh: wb.Mesh) -> Any:
    """Converted once, outside the timed runs. Open3D's operators cache nothing in it."""
    from open3d import geometry, utility

    verts, faces = mesh.verts.double().numpy(), faces_of(mesh).int().numpy()
    return geometry.TriangleMesh(utility.Vector3dVector(verts), utility.Vector3iVector(faces))


def _subdivided(mesh: wb.Mesh) -> wb.Mesh:
    faces, count = faces_of(mesh), len(mesh.verts)
    low, high = torch.stack([faces, faces.roll(-1, 1)]).aminmax(dim=0)
    keys, middles = (low * count + high).unique(return_inverse=True)
    verts = torch.cat([mesh.verts, (mesh.verts[keys // count] + mesh.verts[keys % count]) / 2])
    corners = torch.cat([faces, middles + count], 1)
    return wb.Mesh(verts, corners[:, [0, 3, 5, 3, 1, 4, 5, 4, 2, 3, 4, 5]].reshape(-1, 3))
