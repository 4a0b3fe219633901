"""Batches of small clouds, as a training loop has them. A peer takes the clouds one by one."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

import workbench as wb
from benchmarks.harness import Row, best_times, race
from benchmarks.neighbors import against_scan, pykdtree
from benchmarks.sampling import gaps
from benchmarks.shapes import surface_points, uniform_points

_ITEMS = 32


def run() -> Iterator[Row]:
    yield _knn()
    features = uniform_points(_ITEMS, 1024, 128)
    yield against_scan(f"KNN, {_ITEMS} clouds of 1,024 in 128 dimensions, k=20", features, features, 20, 1.5)
    yield _chamfer()
    yield _farthest_points()
    yield from _graphs()
    yield from _collapsed()


def _clouds(count: int, seed: int = 0) -> Tensor:
    return surface_points(_ITEMS * count, seed).view(_ITEMS, count, 3)


def _knn() -> Row:
    clouds = _clouds(1024)
    return race(
        f"KNN, {_ITEMS} clouds of 1,024 surface points, k=20",
        lambda: wb.knn(clouds, clouds, 20),
        {"pykdtree": lambda: [pykdtree(cloud, cloud, 20) for cloud in clouds.numpy()]},
        target=3,
        check=lambda ours, theirs: np.testing.assert_allclose(ours.dists, np.stack(theirs), rtol=1e-5),
    )


def _chamfer() -> Row:
    x, y = _clouds(2048).requires_grad_(), _clouds(2048, seed=1)

    def one_way(query: Tensor, points: Tensor) -> Tensor:
        from pykdtree.kdtree import KDTree

        pairs = zip(query.numpy(force=True), points.numpy(force=True), strict=True)
        idx = torch.from_numpy(np.stack([KDTree(p).query(q)[1] for q, p in pairs]).astype(np.int64))
        return (query - points.gather(1, idx[..., None].expand(-1, -1, 3))).square().sum(-1).mean()

    return race(
        f"Chamfer, {_ITEMS} pairs of 2,048 surface points, forward and backward",
        lambda: torch.autograd.grad(wb.chamfer(x, y), x),
        {"pykdtree with torch": lambda: torch.autograd.grad(one_way(x, y) + one_way(y, x), x)},
        target=3.5,
        check=torch.testing.assert_close,
    )


def _farthest_points() -> Row:
    clouds = _clouds(2048)

    def bucket() -> list[np.ndarray]:
        import fpsample

        return [fpsample.bucket_fps_kdline_sampling(cloud, 512, h=5, start_idx=0) for cloud in clouds.numpy()]

    def check(_: Tensor, theirs: list[np.ndarray]) -> None:
        idx = torch.from_numpy(theirs[0].astype(np.int64))
        ours = wb.farthest_points(clouds[0], 512, start=int(idx[0]))
        np.testing.assert_allclose(gaps(clouds[0, ours]), gaps(clouds[0, idx]), rtol=1e-5)

    work = f"Farthest points, 512 of 2,048 in each of {_ITEMS} clouds"
    return race(work, lambda: wb.farthest_points(clouds, 512), {"fpsample": bucket}, target=4, check=check)


def _graphs() -> Iterator[Row]:
    sizes = torch.linspace(500, 4000, _ITEMS).round().long()
    sizes = sizes[torch.randperm(_ITEMS, generator=torch.Generator().manual_seed(0))]
    points, batch = surface_points(int(sizes.sum())), torch.repeat_interleave(sizes)
    ragged = partial(wb.knn_graph, points, 16, batch=batch)

    def by_loop() -> np.ndarray:
        from pykdtree.kdtree import KDTree

        neighbors, start = [], 0
        for cloud in np.split(points.numpy(), sizes.cumsum(0).numpy()[:-1]):
            neighbors.append(KDTree(cloud).query(cloud, 17)[1][:, 1:].astype(np.int64) + start)
            start += len(cloud)
        return np.stack([np.concatenate(neighbors).ravel(), np.arange(start).repeat(16)])

    def check(ours: Tensor, theirs: np.ndarray) -> None:
        lengths = [(points[edges[0]] - points[edges[1]]).norm(dim=1) for edges in (ours, theirs)]
        np.testing.assert_allclose(lengths[0], lengths[1], rtol=1e-5)

    work = f"KNN graph, {_ITEMS} packed clouds of 500 to 4,000 points, k=16"
    yield race(work, ragged, {"pykdtree": by_loop}, target=3, check=check)
    ours, equal = best_times([ragged, partial(wb.knn_graph, points.view(_ITEMS, -1, 3), 16)])
    yield Row(work, ours, "ours on clouds of equal size", equal, target=0.83)

    points, batch = surface_points(1_010_000), torch.repeat_interleave(torch.tensor([10**6] + [10] * 1000))
    ours, alone = best_times([partial(wb.knn_graph, points, 16, batch=x) for x in (batch, None)])
    work = "KNN graph, a cloud of 1,000,000 points packed beside 1,000 of 10, k=16"
    yield Row(work, ours, "ours on as many in one cloud", alone, target=0.67)


def _collapsed() -> Iterator[Row]:
    """What a young network predicts, against a sphere. None may take 4 times as long as a fair prediction."""
    generator = torch.Generator().manual_seed(0)
    noise, target = torch.randn(2, 50_000, 3, generator=generator)
    target = torch.nn.functional.normalize(target, dim=1)
    fair = torch.nn.functional.normalize(noise, dim=1)
    predictions = {"a point": noise * 0, "a blob of 1e-3": noise * 1e-3}
    easy, *hard = best_times([partial(wb.chamfer, x, target) for x in (fair, *predictions.values())])
    for name, time in zip(predictions, hard, strict=True):
        work = f"Chamfer, 50,000 points collapsed to {name}, at the center of a sphere of 50,000"
        yield Row(work, time, "ours between two spheres", easy, target=0.25)
