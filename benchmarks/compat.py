"""PyTorch3D's functions in `workbench.compat`: ICP beside Open3D's, and how the others grow."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import workbench as wb
from benchmarks.harness import Row, best_times, peak_megabytes, race
from benchmarks.shapes import faces_of, knot, surface_points
from workbench.compat import loss, ops
from workbench.compat.structures import Meshes, Pointclouds

_SMALL, _LARGE = 20_000, 200_000
_ICP_POINTS, _ICP_ITERATIONS = 50_000, 10


def _point_mesh(size: int) -> Callable[[], Any]:
    """The cloud is off the surface, as it is at the start of a fit."""
    mesh = knot(size)
    points = 1.05 * wb.sample_surface(mesh, size, generator=torch.Generator().manual_seed(0)).points
    return partial(
        loss.point_mesh_face_distance, Meshes([mesh.verts], [faces_of(mesh)]), Pointclouds([points])
    )


def _normals(size: int) -> Callable[[], Any]:
    return partial(ops.estimate_pointcloud_normals, surface_points(size)[None])


def _subdivision(size: int) -> Callable[[], Any]:
    mesh = knot(size)
    return lambda: ops.SubdivideMeshes()(Meshes([mesh.verts], [faces_of(mesh)]))


_WORK = {
    "`point_mesh_face_distance`, 200,000 faces and points": _point_mesh,
    "`estimate_pointcloud_normals`, 200,000 points": _normals,
    "`SubdivideMeshes`, 200,000 faces": _subdivision,
}


def run() -> Iterator[Row]:
    yield _icp()
    tenth = "10 x ours on a tenth"
    for work, prepare in _WORK.items():
        small, large = best_times([_warm(prepare, size) for size in (_SMALL, _LARGE)])
        yield Row(work, large, tenth, 10 * small, target=round(10 / 15, 2))
    work = next(iter(_WORK))
    small, large = (peak_megabytes(_warm, _point_mesh, size) for size in (_SMALL, _LARGE))
    yield Row(work, large, tenth, 10 * small, "MB", target=round(10 / 11, 2))


def _warm(prepare: Callable[[int], Callable[[], Any]], size: int) -> Callable[[], Any]:
    prepare(5000)()
    return prepare(size)


def _icp() -> Row:
    target = surface_points(_ICP_POINTS)
    size = (target.amax(0) - target.amin(0)).norm().item()
    source = surface_points(_ICP_POINTS, seed=1) + 0.02 * size

    def ours() -> Any:
        return ops.iterative_closest_point(source[None], target[None], None, _ICP_ITERATIONS, 0).Xt[0]

    def open3d() -> np.ndarray:
        from open3d import geometry, pipelines, utility

        moved, fixed = (
            geometry.PointCloud(utility.Vector3dVector(x.double().numpy())) for x in (source, target)
        )
        criteria = pipelines.registration.ICPConvergenceCriteria(0, 0, _ICP_ITERATIONS)
        found = pipelines.registration.registration_icp(moved, fixed, size, criteria=criteria)
        return np.asarray(moved.transform(found.transformation).points)

    def check(ours: torch.Tensor, theirs: np.ndarray) -> None:
        np.testing.assert_allclose(ours.numpy(), theirs, rtol=0, atol=1e-5 * size)

    work = f"`iterative_closest_point`, {_ICP_ITERATIONS} iterations on {_ICP_POINTS:,} points"
    return race(work, ours, {"Open3D": open3d}, check=check)
