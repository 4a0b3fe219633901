"""The closest point on a mesh and the signed distance to it, with the building of the trees included."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import workbench as wb
from benchmarks.harness import Row, race
from benchmarks.shapes import faces_of, scan, surface_points, uniform_points

_QUERIES = 100_000


def run() -> Iterator[Row]:
    yield _closest_point()
    yield _signed_distance()


def _closest_point() -> Row:
    mesh = scan(2)
    size = (mesh.verts.amax(0) - mesh.verts.amin(0)).norm().item()
    noise = torch.randn(_QUERIES, 3, generator=torch.Generator().manual_seed(0))
    query = surface_points(_QUERIES) + 0.01 * size * noise

    def raycasting() -> np.ndarray:
        return _scene(mesh).compute_closest_points(query.numpy())["points"].numpy()

    def check(ours: wb.ClosestPoints, theirs: np.ndarray) -> None:
        dists = np.linalg.norm(theirs - query.numpy(), axis=1)
        np.testing.assert_allclose(ours.dists.numpy(), dists, rtol=0, atol=1e-5 * size)

    work = f"Closest point, {_QUERIES:,} queries near {len(faces_of(mesh)):,} faces"
    return race(work, lambda: wb.closest_point(query, mesh), {"Open3D": raycasting}, target=1.5, check=check)


def _signed_distance() -> Row:
    mesh = scan()
    low, high = mesh.verts.aminmax(dim=0)
    query, size = low + (high - low) * uniform_points(_QUERIES, 3), (high - low).norm().item()
    arrays = query.double().numpy(), mesh.verts.double().numpy(), faces_of(mesh).numpy()

    def raycasting() -> np.ndarray:
        return _scene(mesh).compute_signed_distance(query.numpy()).numpy()

    def libigl() -> np.ndarray:
        import igl

        return igl.signed_distance(*arrays, igl.SIGNED_DISTANCE_TYPE_FAST_WINDING_NUMBER)[0]

    def check(ours: torch.Tensor, theirs: np.ndarray) -> None:
        # libigl multiplies each distance by 1 - 2 w, with a winding number w that is off by up to 1%.
        is_wrong = ~np.isclose(ours.numpy(), theirs, rtol=0.03, atol=1e-5 * size)
        assert is_wrong.sum() <= 5, is_wrong.sum()  # Open3D counts a ray twice where it meets an edge.

    work = f"Signed distance, {_QUERIES:,} queries in the box of {len(faces_of(mesh)):,} faces"
    peers = {"Open3D": raycasting, "libigl": libigl}
    return race(work, lambda: wb.signed_distance(query, mesh), peers, target=2, check=check)


def _scene(mesh: wb.Mesh) -> Any:
    from open3d import core, t

    scene, faces = t.geometry.RaycastingScene(), faces_of(mesh).numpy().astype(np.uint32)
    scene.add_triangles(core.Tensor.from_numpy(mesh.verts.numpy()), core.Tensor.from_numpy(faces))
    return scene
