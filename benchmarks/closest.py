"""The closest point on a mesh, with the building of the tree included."""

from collections.abc import Iterator

import numpy as np
import torch

import workbench as wb
from benchmarks.harness import Row, race
from benchmarks.shapes import faces_of, scan, surface_points

_QUERIES = 100_000


def run() -> Iterator[Row]:
    mesh = scan(2)
    size = (mesh.verts.amax(0) - mesh.verts.amin(0)).norm().item()
    noise = torch.randn(_QUERIES, 3, generator=torch.Generator().manual_seed(0))
    query = surface_points(_QUERIES) + 0.01 * size * noise
    faces = faces_of(mesh).numpy().astype(np.uint32)

    def raycasting() -> np.ndarray:
        from open3d import core, t

        scene = t.geometry.RaycastingScene()
        scene.add_triangles(core.Tensor.from_numpy(mesh.verts.numpy()), core.Tensor.from_numpy(faces))
        return scene.compute_closest_points(core.Tensor.from_numpy(query.numpy()))["points"].numpy()

    def check(ours: wb.ClosestPoints, theirs: np.ndarray) -> None:
        dists = np.linalg.norm(theirs - query.numpy(), axis=1)
        np.testing.assert_allclose(ours.dists.numpy(), dists, rtol=0, atol=1e-5 * size)

    work = f"Closest point, {_QUERIES:,} queries near {len(faces):,} faces"
    yield race(work, lambda: wb.closest_point(query, mesh), {"Open3D": raycasting}, target=1.5, check=check)
