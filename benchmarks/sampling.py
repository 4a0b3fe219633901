"""Farthest points and surface samples."""

from collections.abc import Iterator

import numpy as np
import torch
import trimesh

import workbench as wb
from benchmarks.harness import Row, race
from benchmarks.shapes import faces_of, in_open3d, scan, surface_points

_COUNT, _PICKS = 1_000_000, 16_384


def run() -> Iterator[Row]:
    yield _farthest_points()
    yield _surface_samples()


def _farthest_points() -> Row:
    points = surface_points(_COUNT)

    def bucket() -> np.ndarray:
        import fpsample

        return fpsample.bucket_fps_kdline_sampling(points.numpy(), _PICKS, h=9, start_idx=0)

    def check(_: torch.Tensor, theirs: np.ndarray) -> None:
        # Its start_idx counts in its own order. Each pick is compared by its distance from the earlier ones.
        ours = wb.farthest_points(points, _PICKS, start=int(theirs[0]))
        spacings = [gaps(points[idx]) for idx in (ours, torch.from_numpy(theirs.astype(np.int64)))]
        np.testing.assert_allclose(spacings[0], spacings[1], rtol=1e-5)

    work = f"Farthest points, {_PICKS:,} of {_COUNT:,}"
    return race(
        work, lambda: wb.farthest_points(points, _PICKS), {"fpsample": bucket}, target=2.5, check=check
    )


def gaps(picks: torch.Tensor) -> np.ndarray:
    return np.array([(picks[:i] - picks[i]).norm(dim=1).min() for i in range(1, len(picks))])


def _surface_samples() -> Row:
    mesh = scan(2)
    verts, faces = mesh.verts.double().numpy(), faces_of(mesh).numpy()

    def check(ours: wb.Samples, theirs: np.ndarray) -> None:
        errors = np.abs(ours.points.double().mean(0).numpy() - theirs.mean(0))
        assert (errors < 6 * theirs.std(0) * (2 / _COUNT) ** 0.5).all(), "the samples' centroids differ"

    return race(
        f"{_COUNT:,} surface samples, {len(faces):,} faces",
        lambda: wb.sample_surface(mesh, _COUNT),
        {
            "Open3D": lambda: np.asarray(in_open3d(mesh).sample_points_uniformly(_COUNT).points),
            "trimesh": lambda: trimesh.Trimesh(verts, faces, process=False).sample(_COUNT),
        },
        target=5,
        check=check,
    )
