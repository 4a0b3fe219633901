"""Consistently oriented normals. Our time includes estimating them, and the peer's only orienting them."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch

import workbench as wb
from benchmarks.harness import Row, race
from benchmarks.shapes import scan

_COUNT, _K = 100_000, 16


def run() -> Iterator[Row]:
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

    yield race(
        f"Consistently oriented normals, {_COUNT:,} surface points, k={_K}",
        lambda: wb.estimate_normals(samples.points, _K),
        {"Open3D": tangent_planes},
        target=20,
        check=check,
    )
