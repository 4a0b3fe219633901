"""A user's job on a real scan, on a GPU and on the CPU kernels: stage by stage, and then as a whole."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import workbench as wb
from benchmarks.gpu_operators import SWAPPED_NEIGHBORS
from benchmarks.gpu_timing import CPU, ROUNDING, Benchmark, Call, against_cpu
from benchmarks.shapes import faces_of, uniform_points

_K = 16


class _Job:
    """Measures how far smoothing moves a scan from its own surface, and differentiates that.

    A stage on its own starts from the CPU's results on both devices, so that its indices must be equal.
    """

    def __init__(self, path: Path, samples: int, device: torch.device) -> None:
        self._path, self._device = path, device
        self._mesh, self._target, self._smooth = (part.to(device) for part in _on_the_cpu(path, samples))
        self._uniforms = _uniforms(samples).to(device)

    def load(self) -> Call:
        def load() -> tuple[Tensor, Tensor]:
            mesh = _load(self._path, self._device)
            return mesh.verts, faces_of(mesh)

        return load

    def knn(self) -> Call:
        return partial(wb.knn, self._mesh.verts, self._mesh.verts, _K)

    def sampling(self) -> Call:
        return partial(_sample, self._mesh, self._uniforms)

    def smoothing(self) -> Call:
        return lambda: wb.taubin_smooth(self._mesh).verts

    def closest_point(self) -> Call:
        return lambda: wb.closest_point(self._target, self._smooth).face_idx

    def chamfer(self) -> Call:
        return partial(wb.chamfer, self._smooth.verts, self._target)

    def backward(self) -> Call:
        return partial(torch.autograd.grad, *_loss(self._mesh, self._target), retain_graph=True)

    def whole(self) -> Call:
        def run() -> Any:
            mesh = _load(self._path, self._device)
            neighbors = wb.knn(mesh.verts, mesh.verts, _K)
            loss, verts = _loss(mesh, _sample(mesh, self._uniforms))
            return neighbors, loss, torch.autograd.grad(loss, verts)

        return run


def _load(path: Path, device: torch.device) -> wb.Mesh:
    with wb.use_backend("cpu"):
        return wb.load(path).to(device)


def _uniforms(samples: int) -> Tensor:
    return uniform_points(samples, 3).double()


def _sample(mesh: wb.Mesh, uniforms: Tensor) -> Tensor:
    return wb.sample_surface(mesh, len(uniforms), uniforms=uniforms).points


def _loss(mesh: wb.Mesh, target: Tensor) -> tuple[Tensor, Tensor]:
    """The loss, and the vertices that it depends on."""
    verts = mesh.verts.detach().requires_grad_()
    smooth = wb.taubin_smooth(mesh.with_verts(verts))
    to_surface = wb.closest_point(target, smooth, metric="sqeuclidean").dists.mean()
    chamfer: Any = wb.chamfer(smooth.verts, target)
    return to_surface + chamfer, verts


@cache
def _on_the_cpu(path: Path, samples: int) -> tuple[Any, Any, Any]:
    """The scan, its samples and the smoothed scan."""
    mesh = _load(path, CPU)
    with wb.use_backend("cpu"):
        return mesh, _sample(mesh, _uniforms(samples)), wb.taubin_smooth(mesh)


def benchmarks(device: torch.device, path: Path, samples: int) -> list[Benchmark]:
    """They have no target, as the scan has fewer than 100,000 faces."""

    def benchmark(name: str, stage: Callable[[_Job], Call], tolerance: float = ROUNDING) -> Benchmark:
        work = f"GPU main job on {path.name}: {name}"

        def prepare(on: torch.device) -> Call:
            return stage(_Job(path, samples, on))

        return Benchmark(work, lambda: [against_cpu(work, prepare, device, tolerance=tolerance)])

    return [
        benchmark("load, and copy to the device", _Job.load),
        benchmark(f"KNN of the vertices, k={_K}", _Job.knn),
        benchmark(f"{samples:,} samples", _Job.sampling),
        benchmark("Taubin smoothing", _Job.smoothing),
        benchmark("the samples' closest points", _Job.closest_point),
        benchmark("chamfer", _Job.chamfer),
        benchmark("backward", _Job.backward, SWAPPED_NEIGHBORS),
        benchmark("all of it, finding the edges too", _Job.whole, SWAPPED_NEIGHBORS),
    ]
