"""Normals that face a viewpoint, and consistently oriented ones."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch

import workbench as wb
from benchmarks.harness import Row, race
from benchmarks.shapes import scan, surface_points

_COUNT, _SCAN_COUNT, _K = 100_000, 1_000_000, 16


def run() -> Iterator[Row]:
    yield _with_viewpoint()
    yield _consistent()


def _with_viewpoint() -> Row:
    """The viewpoint is the origin, which small_gicp's normals always face."""
    points = surface_points(_SCAN_COUNT)

    def small_gicp() -> np.ndarray:
        from small_gicp import KdTree, PointCloud, estimate_normals

        cloud, threads = PointCloud(points.double().numpy()), torch.get_num_threads()
        estimate_normals(cloud, KdTree(cloud, threads), _K, threads)
        return cloud.normals()[:, :3]

    def check(ours: torch.Tensor, theirs: np.ndarray) -> None:
        assert np.quantile((ours.numpy() * theirs).sum(1), 0.001) > 0.999, "the normals differ"

    return race(
        f"Normals with a viewpoint, {_SCAN_COUNT:,} surface points, k={_K}",
        lambda: wb.estimate_normals(points, _K, viewpoint=[0, 0, 0]),
        {"small_gicp": small_gicp},
        target=4,
        check=check,
    )


def _consistent() -> Row:
    """Our time includes estimating the normals, and the peer's only orienting them."""
    samples = wb.sample_surface(scan(), _COUNT, generator=torch.Generator().manual_seed(0))

    @cache
    def unoriented() -> Any:
        from open3d import geometry, utility

        cloud = geometry.PointCloud(utility.Vector3dVector(samples.points.double().numpy()))
        cloud.estimate_normals(geometry.KDTreeSearchParamKNN(_K))
        return cloud

    def tangent_planes() -> np.ndarray:
        cloud = type(unoriented())(unoriented())  # A copy, since it is oriented in place.
        cloud.orient_normals_consistent_tangent_plane(_K)
        return np.array(cloud.normals)

    def check(ours: torch.Tensor, theirs: np.ndarray) -> None:
        assert ((ours * samples.normals).sum(1) < 0).float().mean() < 0.01, "too many normals face inwards"
        assert np.quantile(np.abs((ours.numpy() * theirs).sum(1)), 0.01) > 0.999, "the normals' axes differ"

    return race(
        f"Consistently oriented normals, {_COUNT:,} surface points, k={_K}",
        lambda: wb.estimate_normals(samples.points, _K),
        {"Open3D": tangent_planes},
        target=20,
        check=check,
    )
