"""Ten times the points or faces may cost 15 times the time and 11 times the memory."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import workbench as wb
from benchmarks.harness import Row, best_times, peak_megabytes
from benchmarks.shapes import faces_of, knot, surface_points, uniform_points

_SMALL, _LARGE = 1_000_000, 10_000_000


def _knn(size: int) -> Callable[[], Any]:
    return partial(wb.knn, surface_points(size, seed=1), surface_points(size), 16)


def _farthest_points(size: int) -> Callable[[], Any]:
    return partial(wb.farthest_points, surface_points(size), size // 100)


def _find_outliers(size: int) -> Callable[[], Any]:
    return partial(wb.find_outliers, surface_points(size), 16)


def _voxel_downsample(size: int) -> Callable[[], Any]:
    """The voxels shrink as the points grow denser, so that there are ten times as many of them too."""
    points = surface_points(size)
    return partial(
        wb.voxel_downsample, points, 2 * float((points.amax(0) - points.amin(0)).norm()) / size**0.5
    )


def _sample_surface(size: int) -> Callable[[], Any]:
    return partial(wb.sample_surface, knot(size), size)


def _taubin(size: int) -> Callable[[], Any]:
    mesh = knot(size)
    return lambda: wb.taubin_smooth((mesh.verts, faces_of(mesh)[:]))  # A new view has no cached topology.


def _implicit(size: int) -> Callable[[], Any]:
    mesh = knot(size)
    return lambda: wb.implicit_smooth((mesh.verts, faces_of(mesh)[:]), lam=100)


def _closest_point(size: int) -> Callable[[], Any]:
    mesh = knot(size)
    return partial(wb.closest_point, wb.sample_surface(mesh, size // 10).points, mesh)


def _signed_distance(size: int) -> Callable[[], Any]:
    mesh = knot(size)
    low, high = mesh.verts.aminmax(dim=0)
    return partial(wb.signed_distance, low + (high - low) * uniform_points(size // 10, 3), mesh)


def _self_intersections(size: int) -> Callable[[], Any]:
    return partial(wb.self_intersections, knot(size))


_WORK = {
    "KNN, k=16, 10M x 10M": _knn,
    "Farthest 1% of 10M points": _farthest_points,
    "Outliers, 10M points, k=16": _find_outliers,
    "Voxel downsampling, 10M points": _voxel_downsample,
    "10M samples of 10M faces": _sample_surface,
    "Taubin, 10M faces": _taubin,
    "Implicit smoothing, lambda 100, 10M faces": _implicit,
    "Closest point, 1M queries on 10M faces": _closest_point,
    "Signed distance, 1M queries in the box of 10M faces": _signed_distance,
    "Self-intersections, 10M faces": _self_intersections,
}


def run() -> Iterator[Row]:
    tenth = "10 x ours on a tenth"
    for work, prepare in _WORK.items():
        small, large = best_times([_warm(prepare, size) for size in (_SMALL, _LARGE)])
        yield Row(work, large, tenth, 10 * small, target=round(10 / 15, 2))
        small, large = (peak_megabytes(_warm, prepare, size) for size in (_SMALL, _LARGE))
        yield Row(work, large, tenth, 10 * small, "MB", target=round(10 / 11, 2))


def _warm(prepare: Callable[[int], Callable[[], Any]], size: int) -> Callable[[], Any]:
    prepare(20_000)()
    return prepare(size)
