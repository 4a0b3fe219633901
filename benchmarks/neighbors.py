"""Nearest neighbors, with the building of the index included."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import workbench as wb
from benchmarks.harness import Row, best_times, race
from benchmarks.shapes import surface_points, uniform_points

_HARD_COUNT = 100_000


def run() -> Iterator[Row]:
    yield _against_trees(1000, 8, target=1)
    yield _against_trees(5000, 1, target=1.5)
    yield _against_trees(100_000, 1, target=4)
    yield _against_trees(100_000, 16, target=4)
    yield _against_trees(100_000, 16, target=2.5, grad=True)
    yield _against_trees(1_000_000, 16, target=6)
    query, points = uniform_points(16, 8, 3, seed=1), uniform_points(16, 200_000, 3)
    yield against_scan("KNN, 16 x 8 queries, 200,000 uniform points each, k=4000", query, points, 4000, 3)
    query, points = uniform_points(1, 20_000, 64, seed=1), uniform_points(1, 20_000, 64)
    yield against_scan("KNN, 20,000 x 20,000 in 64 dimensions, k=16", query, points, 16, 0.7)
    yield from _hard_clouds()


def _against_trees(count: int, k: int, target: float | None, grad: bool = False) -> Row:
    query, points = (surface_points(count, seed).requires_grad_(grad) for seed in (1, 0))
    q, p = query.numpy(force=True), points.numpy(force=True)
    return race(
        f"KNN, {count:,} x {count:,} surface points, k={k}" + ", with gradients on" * grad,
        lambda: wb.knn(query, points, k),
        {name: partial(search, q, p, k) for name, search in _TREES.items()},
        target=target,
        check=_same_distances,
    )


def pykdtree(query: np.ndarray, points: np.ndarray, k: int) -> np.ndarray:
    from pykdtree.kdtree import KDTree

    return KDTree(points).query(query, k)[0]


def _pynanoflann(query: np.ndarray, points: np.ndarray, k: int) -> np.ndarray:
    from pynanoflann import KDTree

    tree = KDTree(k, leaf_size=16)
    tree.fit(points)
    return tree.kneighbors(query, n_jobs=torch.get_num_threads())[0]


def _scipy(query: np.ndarray, points: np.ndarray, k: int) -> np.ndarray:
    from scipy.spatial import cKDTree

    return cKDTree(points, balanced_tree=False).query(query, k, workers=torch.get_num_threads())[0]


def _small_gicp(query: np.ndarray, points: np.ndarray, k: int) -> np.ndarray:
    from small_gicp import KdTree

    threads = torch.get_num_threads()
    return np.sqrt(KdTree(points, threads).batch_knn_search(query, k, threads)[1])


_TREES = {"small_gicp": _small_gicp, "pykdtree": pykdtree, "pynanoflann": _pynanoflann, "SciPy": _scipy}


def against_scan(work: str, query: Tensor, points: Tensor, k: int, target: float) -> Row:
    def flat() -> list[np.ndarray]:
        import faiss

        return [faiss.knn(q.numpy(), p.numpy(), k)[0] for q, p in zip(query, points, strict=True)]

    def check(ours: wb.Neighbors, theirs: list[np.ndarray]) -> None:
        # FAISS expands the square, so its rounding is relative to the points' norms.
        np.testing.assert_allclose(ours.dists.numpy(), np.stack(theirs), rtol=0, atol=1e-6 * query.shape[-1])

    return race(
        work,
        lambda: wb.knn(query, points, k, metric="sqeuclidean"),
        {"FAISS flat": flat},
        target=target,
        check=check,
    )


def _same_distances(ours: wb.Neighbors, theirs: Any) -> None:
    np.testing.assert_allclose(ours.dists.numpy(force=True), theirs.reshape(ours.dists.shape), rtol=1e-5)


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
