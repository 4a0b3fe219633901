"""The Triton kernels against plain torch on the same GPU, with the default options and indexing included."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import workbench as wb
from benchmarks.gpu_timing import Benchmark, milliseconds
from benchmarks.harness import Row
from benchmarks.shapes import faces_of, surface_points, uniform_points

# Items, queries, points, axes and k, with the least ratio that we aim for.
SEARCHES: list[tuple[int, ...]] = [
    (1, 1_000_000, 1_000_000, 3, 16, 50),
    (1, 100_000, 100_000, 3, 16, 1),
    (1, 30_000, 30_000, 3, 16, 1),
    (1, 10_000, 10_000, 3, 16, 1),
    (1, 1_000, 1_000, 3, 16, 1),
    (1, 100, 100, 3, 16, 1),
    (32, 2_048, 2_048, 3, 1, 1),
    (1, 1, 1_000_000, 3, 16, 1),
    (1, 100_000, 100_000, 3, 256, 1),
    (16, 8, 200_000, 3, 4_000, 1),
    (1, 20_000, 20_000, 64, 16, 1),
]

_TABLE = 1 << 28  # Entries in one chunk of the peer's table of distances.
_MOST_PAIRS = 1 << 35  # Beyond this the peer is timed on some of the queries, as its time is linear in them.


def benchmarks(
    device: torch.device, searches: list[tuple[int, ...]], mesh: Callable[[], wb.Mesh], picks: int
) -> list[Benchmark]:
    return [
        *(_knn(device, *search) for search in searches),
        Benchmark("GPU Taubin against index_add", lambda: _taubin(mesh().to(device))),
        Benchmark("GPU farthest points against plain torch", lambda: _farthest(mesh().to(device), picks)),
        Benchmark("GPU sampling against plain torch", lambda: _sampling(mesh().to(device), 1000 * picks)),
    ]


def _knn(
    device: torch.device, items: int, queries: int, count: int, dims: int, k: int, target: int
) -> Benchmark:
    work = f"GPU KNN, {f'{items} x ' * (items > 1)}{queries:,} queries, {count:,} points in {dims}D, k={k:,}"

    def cloud(size: int, seed: int) -> Tensor:
        flat = (
            surface_points(items * size, seed) if dims == 3 else uniform_points(items * size, dims, seed=seed)
        )
        return flat.view(items, size, dims).to(device)

    return Benchmark(work, lambda: _against_cdist(work, cloud(queries, 0), cloud(count, 1), k, target))


def _against_cdist(work: str, query: Tensor, points: Tensor, k: int, target: int) -> list[Row]:
    (items, queries, _), count, device = query.shape, points.shape[1], query.device
    share = min(queries, _MOST_PAIRS // (items * count))

    def ours() -> Tensor:
        with wb.use_backend("cuda"):  # So that a fallback is an error, not a figure.
            return wb.knn(query, points, k).dists

    def theirs() -> Tensor:
        chunks = query[:, :share].split(max(_TABLE // (items * count), 1), 1)
        found = [torch.cdist(chunk, points).topk(k, largest=False) for chunk in chunks]
        return found[0].values if len(found) == 1 else torch.cat([part.values for part in found], 1)

    # cdist expands the square, which rounds at the scale of the coordinates.
    slack = 1e-5 * points.square().sum(-1).max().item()
    torch.testing.assert_close(ours()[:, :share].square(), theirs().square(), rtol=0, atol=slack)
    peer = "chunked cdist + topk" + f", scaled up from {share:,} queries" * (share < queries)
    their_time = milliseconds(theirs, device) * queries / share
    return [Row(work, milliseconds(ours, device), peer, their_time, target=target)]


def _taubin(mesh: wb.Mesh) -> list[Row]:
    """Both sides know the edges already."""
    faces, device = faces_of(mesh), mesh.verts.device
    edges = torch.stack([faces, faces.roll(-1, 1)], -1).flatten(0, 1)
    rows, columns = torch.cat([edges, edges.flip(1)]).unique(dim=0).T.contiguous()
    degrees = rows.bincount(minlength=len(mesh.verts))[:, None].to(mesh.verts.dtype)

    def ours(x: Tensor) -> Tensor:
        with wb.use_backend("cuda"):
            return wb.taubin_smooth(mesh.with_verts(x)).verts

    def theirs(x: Tensor) -> Tensor:
        for rate in (0.5, -0.53) * 10:
            x = x.lerp(torch.zeros_like(x).index_add_(0, rows, x.index_select(0, columns)) / degrees, rate)
        return x

    def forward(smooth: Callable[[Tensor], Tensor]) -> Tensor:
        return smooth(mesh.verts)

    def both_ways(smooth: Callable[[Tensor], Tensor]) -> Tensor:
        x = mesh.verts.detach().requires_grad_()
        return torch.autograd.grad(smooth(x), x, mesh.verts)[0]

    def row(name: str, step: Callable[..., Tensor], target: float | None) -> Row:
        slack = 1e-4 * mesh.verts.abs().max().item()
        torch.testing.assert_close(step(ours), step(theirs), rtol=0, atol=slack)
        mine, other = (milliseconds(partial(step, smooth), device) for smooth in (ours, theirs))
        work = f"GPU Taubin, 10 steps, {len(faces):,} faces{name}"
        return Row(work, mine, "index_add", other, target=target)

    return [row("", forward, 5), row(", forward and backward", both_ways, None)]


def _farthest(mesh: wb.Mesh, n: int) -> list[Row]:
    work = f"GPU farthest points, {n:,} of {len(mesh.verts):,}"
    return _against_portable(work, mesh.verts.device, partial(wb.farthest_points, mesh.verts, n))


def _sampling(mesh: wb.Mesh, n: int) -> list[Row]:
    uniforms = uniform_points(n, 3).to(mesh.verts.device)
    work = f"GPU surface sampling, {n:,} points from {len(faces_of(mesh)):,} faces"
    return _against_portable(
        work, uniforms.device, lambda: wb.sample_surface(mesh, n, uniforms=uniforms).face_idx
    )


def _against_portable(work: str, device: torch.device, call: Callable[[], Tensor]) -> list[Row]:
    def on(backend: str) -> Tensor:
        with wb.use_backend(backend):
            return call()

    ours, theirs = partial(on, "cuda"), partial(on, "portable")
    torch.testing.assert_close(ours(), theirs())
    return [Row(work, milliseconds(ours, device), "plain torch", milliseconds(theirs, device))]
