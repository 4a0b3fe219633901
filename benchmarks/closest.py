"""The closest point on a mesh and the signed distance to it, with the building of the trees included."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation

import workbench as wb
from benchmarks.harness import Row, best_times, race
from benchmarks.shapes import faces_of, scan, surface_points, uniform_points

_QUERIES, _HARD_QUERIES, _THIN_FACES = 100_000, 50_000, 20_000

_Input = tuple[torch.Tensor, wb.Mesh]


def run() -> Iterator[Row]:
    yield _closest_point()
    yield _signed_distance()
    yield from _hard_inputs()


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


def _hard_inputs() -> Iterator[Row]:
    """What a young network outputs, and long thin faces, each beside a benign input of its size."""
    sphere, generator = wb.examples.sphere(5), torch.Generator().manual_seed(0)
    turn = torch.from_numpy(Rotation.random(rng=1).as_matrix()).float()
    blob = 1e-3 * torch.randn(sphere.verts.shape, generator=generator)

    def near(mesh: wb.Mesh) -> _Input:
        samples = wb.sample_surface(mesh, _HARD_QUERIES, generator=generator).points
        return samples + 0.03 * torch.randn(samples.shape, generator=generator), mesh

    def tilted(query: torch.Tensor, mesh: wb.Mesh) -> _Input:
        return query @ turn, mesh.with_verts(mesh.verts @ turn)

    def row(work: str, hard: _Input, target: float | None = 0.25) -> Row:
        calls = [partial(wb.closest_point, *hard), partial(wb.closest_point, *benign)]
        for call in calls:
            call()
        ours, theirs = best_times([*calls])
        return Row(
            f"Closest point, {_HARD_QUERIES:,} {work}", ours, "ours near a sphere", theirs, target=target
        )

    benign, faces = near(sphere), f"{len(faces_of(sphere)):,} faces"
    query = benign[0]
    for shape, verts in ("a point", 0 * blob + 0.1), ("a blob of 1e-3", blob):
        yield row(f"queries, {faces} collapsed to {shape}", (query, sphere.with_verts(verts)))
    yield row(f"copies of the center of a sphere of {faces}", (0 * query, sphere))
    # From here, a large share of the faces really are almost equally far.
    cloud = 1e-3 * torch.randn(query.shape, generator=generator)
    yield row("queries within about 1e-3 of that center", (cloud, sphere), target=None)
    cylinder, fan = map(near, _thin_meshes())
    thin = f"of {_THIN_FACES:,} long thin faces"
    yield row(f"queries near a tilted cylinder {thin}", tilted(*cylinder))
    yield row(f"queries near a tilted fan {thin}", tilted(*fan))


def _thin_meshes() -> tuple[wb.Mesh, wb.Mesh]:
    """An open cylinder and a disc."""
    angles = torch.arange(_THIN_FACES) * (2 * torch.pi / _THIN_FACES)
    rim, i = torch.stack([angles.cos(), angles.sin(), 0 * angles], 1), torch.arange(_THIN_FACES)
    zigzag = rim + torch.tensor([0, 0, 4]) * (i[:, None] % 2)
    strip = torch.stack([i, i + 1 + i % 2, i + 2 - i % 2], 1) % _THIN_FACES
    spokes = torch.stack([i, (i + 1) % _THIN_FACES, torch.full_like(i, _THIN_FACES)], 1)
    return wb.Mesh(zigzag, strip), wb.Mesh(torch.cat([rim, torch.zeros(1, 3)]), spokes)


def _scene(mesh: wb.Mesh) -> Any:
    from open3d import core, t

    scene, faces = t.geometry.RaycastingScene(), faces_of(mesh).numpy().astype(np.uint32)
    scene.add_triangles(core.Tensor.from_numpy(mesh.verts.numpy()), core.Tensor.from_numpy(faces))
    return scene
