"""Statistical outliers and voxel downsampling. The peers' clouds are converted outside the timed runs."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

import workbench as wb
from benchmarks.harness import Row, race
from benchmarks.shapes import surface_points, uniform_points

_COUNT, _STRAYS, _K, _SIGMA = 1_000_000, 10_000, 16, 2.0


def run() -> Iterator[Row]:
    points = surface_points(_COUNT)
    yield _outliers(points)
    for cells in 100, 500:
        yield _voxels(points, cells)


@cache
def _in_open3d(points: Tensor) -> Any:
    from open3d import geometry, utility

    return geometry.PointCloud(utility.Vector3dVector(points.double().numpy()))


@cache
def _in_small_gicp(points: Tensor) -> Any:
    import small_gicp

    return small_gicp.PointCloud(points.double().numpy())


def _outliers(surface: Tensor) -> Row:
    low, high = surface.aminmax(dim=0)
    points = torch.cat([surface[_STRAYS:], low + (high - low) * uniform_points(_STRAYS, 3)])

    def check(ours: Tensor, kept: list[int]) -> None:
        theirs = np.ones(_COUNT, np.bool_)
        theirs[kept] = False
        # A spacing within float32's rounding of the threshold may fall either way.
        assert (ours.numpy() != theirs).sum() <= 2 < theirs.sum(), "the outliers differ"

    return race(
        f"Outliers, {_COUNT:,} points, k={_K}",
        lambda: wb.find_outliers(points, _K, sigma=_SIGMA),
        {"Open3D": lambda: _in_open3d(points).remove_statistical_outlier(_K + 1, _SIGMA)[1]},
        target=8,
        check=check,
    )


def _voxels(surface: Tensor, cells: int) -> Row:
    """With so many `cells` along the diagonal of the cloud's box."""
    low, high = surface.aminmax(dim=0)
    size = float((high - low).norm()) / cells
    # Open3D's grid starts half a voxel below the lowest point, and the others start at the origin.
    points = surface - low + size / 2

    def small_gicp() -> np.ndarray:
        from small_gicp import voxelgrid_sampling

        return voxelgrid_sampling(_in_small_gicp(points), size, torch.get_num_threads()).points()[:, :3]

    def open3d_tensor() -> np.ndarray:
        from open3d import core, t

        cloud = t.geometry.PointCloud(core.Tensor.from_numpy(points.numpy()))  # This shares the memory.
        return cloud.voxel_down_sample(size).point.positions.numpy()

    def check(ours: Tensor, theirs: np.ndarray) -> None:
        # On several threads, small_gicp splits the voxels that straddle its blocks of 1,024 points or so.
        gaps = cKDTree(theirs).query(ours.numpy())[0]
        splits = _COUNT // 1024
        assert abs(len(theirs) - len(ours)) <= splits, "the numbers of voxels differ"
        assert (gaps > 1e-3 * size).sum() <= splits, "the means differ"

    return race(
        f"Voxel downsampling, {_COUNT:,} points to {len(wb.voxel_downsample(points, size)):,}",
        lambda: wb.voxel_downsample(points, size),
        {
            "Open3D": lambda: np.asarray(_in_open3d(points).voxel_down_sample(size).points),
            "Open3D tensor": open3d_tensor,
            "small_gicp": small_gicp,
        },
        target=2,
        check=check,
    )
