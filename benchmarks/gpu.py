"""The Triton kernels against plain torch on the same GPU, with the default options and indexing included."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import workbench as wb
from benchmarks.harness import Row
from benchmarks.shapes import faces_of, scan, surface_points, uniform_points

# Items, queries, points, axes and k, with the least ratio that we aim for.
SEARCHES = [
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
_SECONDS = 0.5


def run() -> Iterator[Row]:
    if not torch.cuda.is_available():
        print("gpu: skipped, because there is no CUDA device", file=sys.stderr)
        return
    device = torch.device("cuda")
    print(f"gpu: {torch.cuda.get_device_name(device)}", file=sys.stderr)
    with wb.use_backend("cuda"):  # So that a fallback is an error, not a figure.
        rows = list(races(device, SEARCHES, scan(2), picks=1000))
    yield from rows


def races(
    device: torch.device, searches: list[tuple[int, int, int, int, int, int]], mesh: wb.Mesh, picks: int
) -> Iterator[Row]:
    for search in searches:
        yield _knn(device, *search)
    mesh = mesh.to(device)
    yield from _taubin(mesh)
    yield _farthest(mesh.verts, picks)
    yield _sampling(mesh, 1000 * picks)


def _milliseconds(call: Callable[[], Any], device: torch.device) -> float:
    """The best time of a warm call, up to the end of the device's work."""
    times: list[float] = []
    while len(times) < 3 or (sum(times) < _SECONDS and len(times) < 200):
        _finish(device)
        start = time.perf_counter()
        call()
        _finish(device)
        times.append(time.perf_counter() - start)
        if device.type != "cuda":
            break
    return 1e3 * min(times)


def _finish(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _knn(device: torch.device, items: int, queries: int, count: int, dims: int, k: int, target: int) -> Row:
    query, points = (
        (surface_points(items * size, seed) if dims == 3 else uniform_points(items * size, dims, seed=seed))
        .view(items, size, dims)
        .to(device)
        for seed, size in enumerate((queries, count))
    )
    share = min(queries, _MOST_PAIRS // (items * count))

    def ours() -> Tensor:
        return wb.knn(query, points, k).dists

    def theirs() -> Tensor:
        chunks = query[:, :share].split(max(_TABLE // (items * count), 1), 1)
        found = [torch.cdist(chunk, points).topk(k, largest=False) for chunk in chunks]
        return found[0].values if len(found) == 1 else torch.cat([part.values for part in found], 1)

    # cdist expands the square, which rounds at the scale of the coordinates.
    slack = 1e-5 * points.square().sum(-1).max().item()
    torch.testing.assert_close(ours()[:, :share].square(), theirs().square(), rtol=0, atol=slack)
    work = f"GPU KNN, {f'{items} x ' * (items > 1)}{queries:,} queries, {count:,} points in {dims}D, k={k:,}"
    peer = "chunked cdist + topk" + f", scaled up from {share:,} queries" * (share < queries)
    their_time = _milliseconds(theirs, device) * queries / share
    return Row(work, _milliseconds(ours, device), peer, their_time, target=target)


def _taubin(mesh: wb.Mesh) -> Iterator[Row]:
    """Both sides know the edges already."""
    faces, device = faces_of(mesh), mesh.verts.device
    edges = torch.stack([faces, faces.roll(-1, 1)], -1).flatten(0, 1)
    rows, columns = torch.cat([edges, edges.flip(1)]).unique(dim=0).T.contiguous()
    degrees = rows.bincount(minlength=len(mesh.verts))[:, None].to(mesh.verts.dtype)

    def ours(x: Tensor) -> Tensor:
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

    for name, step, target in (("", forward, 5), (", forward and backward", both_ways, None)):
        torch.testing.assert_close(
            step(ours), step(theirs), rtol=0, atol=1e-4 * mesh.verts.abs().max().item()
        )
        mine, other = (_milliseconds(partial(step, smooth), device) for smooth in (ours, theirs))
        yield Row(
            f"GPU Taubin, 10 steps, {len(faces):,} faces{name}", mine, "index_add", other, target=target
        )


def _farthest(points: Tensor, n: int) -> Row:
    return _against_portable(
        f"GPU farthest points, {n:,} of {len(points):,}",
        points.device,
        partial(wb.farthest_points, points, n),
    )


def _sampling(mesh: wb.Mesh, n: int) -> Row:
    uniforms = uniform_points(n, 3).to(mesh.verts.device)
    work = f"GPU surface sampling, {n:,} points from {len(faces_of(mesh)):,} faces"
    return _against_portable(
        work, uniforms.device, lambda: wb.sample_surface(mesh, n, uniforms=uniforms).face_idx
    )


def _against_portable(work: str, device: torch.device, call: Callable[[], Tensor]) -> Row:
    def portable() -> Tensor:
        with wb.use_backend("portable"):
            return call()

    torch.testing.assert_close(call(), portable())
    return Row(work, _milliseconds(call, device), "plain torch", _milliseconds(portable, device))
