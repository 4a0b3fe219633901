"""Nearest neighbours, with the building of the index included."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from pykdtree.kdtree import KDTree
from scipy.spatial import cKDTree
from torch import Tensor

import workbench as wb
from benchmarks.harness import Row, best_times, race
from benchmarks.shapes import surface_points, uniform_points

_HARD_COUNT = 100_000


def run() -> Iterator[Row]:
    yield _against_trees(100_000, 16, target=1)
    yield from _hard_clouds()


def _against_trees(count: int, k: int, target: float) -> Row:
    query, points = surface_points(count, seed=1), surface_points(count)
    q, p = query.numpy(), points.numpy()
    return race(
        f"KNN, {count:,} x {count:,} surface points, k={k}",
        lambda: wb.knn(query, points, k),
        {
            "pykdtree": lambda: KDTree(p).query(q, k)[0],
            "SciPy": lambda: cKDTree(p).query(q, k, workers=torch.get_num_threads())[0],
        },
        target=target,
        check=_same_distances,
    )


def _same_distances(ours: wb.Neighbors, theirs: Any) -> None:
    np.testing.assert_allclose(ours.dists.numpy(), theirs.reshape(ours.dists.shape), rtol=1e-5)


def _clustered(points: Tensor) -> Tensor:
    """Fifty clusters, from a tenth of the cloud's size down to a hundred-thousandth."""
    cluster = torch.arange(len(points)) % 50
    return uniform_points(50, 3, seed=9)[cluster] + points * torch.logspace(-1, -5, 50)[cluster, None]


def _with_far_outliers(points: Tensor) -> Tensor:
    return torch.cat([points[10:], (points[:10] - 0.5) * torch.logspace(3, 12, 10)[:, None]])


_HARD: dict[str, Callable[[Tensor], Tensor]] = {
    "clustered": _clustered,
    "duplicated (100 distinct)": lambda points: points[:100].repeat(len(points) // 100, 1),
    "collinear": lambda points: points[:, :1] * torch.tensor([1.0, 2.0, -0.5]),
    "lattice": lambda points: torch.cartesian_prod(*map(torch.arange, (40.0, 50.0, len(points) / 2000))),
    "far-outlier": _with_far_outliers,
}


def _hard_clouds() -> Iterator[Row]:
    """The clouds that make a naive tree or grid quadratic. None may take 4 times as long as a uniform one."""
    uniform = uniform_points(_HARD_COUNT, 3)
    clouds = [uniform, *(make(uniform) for make in _HARD.values())]
    searches: dict[str, Callable[[Tensor], Any]] = {
        "KNN, k=16": lambda points: wb.knn(points, points, 16),
        "Ball query, k=16": lambda points: wb.ball_query(points, points, 0.05, 16),
        "2,000 farthest points": lambda points: wb.farthest_points(points, 2000),
    }
    for work, search in searches.items():
        search(uniform)
        easy, *hard = best_times([partial(search, points) for points in clouds])
        slowest, name = max(zip(hard, _HARD, strict=True))
        label = f"{work}, {_HARD_COUNT:,} points: the slowest hard cloud, {name}"
        yield Row(label, slowest, "ours on a uniform cloud", easy, target=0.25)
