"""Every public operator on a GPU, against the CPU kernels. Inputs start on the device, and checks are on."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import workbench as wb
from benchmarks.gpu_timing import ROUNDING, Benchmark, Call, against_cpu
from benchmarks.harness import Row
from benchmarks.shapes import faces_of, knot, uniform_points

_K = 16
_MOST_PICKS = 16_384
_MOST_CLOSEST_QUERIES = 1_000_000  # Ten million would take the CPU a minute.

# The gradients of a fine mesh's losses are differences of nearly equal coordinates.
_CANCELLATION = 1e-3
# Samples round differently on a GPU, which swaps a few nearly tied neighbors.
SWAPPED_NEIGHBORS = 1e-2


class Inputs(NamedTuple):
    """Makes `size` points or faces of a noisy knot on a device, the same on every device."""

    size: int
    device: torch.device

    def points(self, seed: int = 0) -> Tensor:
        return _samples(self.size, seed).to(self.device, copy=True)

    def mesh(self) -> wb.Mesh:
        mesh = _mesh(self.size)
        return wb.Mesh(mesh.verts.to(self.device, copy=True), faces_of(mesh).to(self.device, copy=True))

    def uniforms(self) -> Tensor:
        """Draws for `sample_surface`, as a GPU's generator gives other numbers than the CPU's."""
        return uniform_points(self.size, 3).double().to(self.device)

    def spacing(self) -> float:
        """Roughly the distance between neighboring points."""
        return 2 / self.size**0.5


@lru_cache(1)
def _mesh(size: int) -> wb.Mesh:
    with wb.use_backend("cpu"):  # The caller's backend may take no CPU tensors.
        mesh = wb.examples.noisy(knot(round(1.02 * size) + 100))
    return wb.Mesh(mesh.verts, faces_of(mesh)[:size])


@lru_cache(2)
def _samples(size: int, seed: int) -> Tensor:
    with wb.use_backend("cpu"):
        return wb.sample_surface(_mesh(size), size, generator=torch.Generator().manual_seed(seed)).points


class Case(NamedTuple):
    """One row at each size.

    Attributes:
        operator: The public name.
        detail: The rest of the row's name, with fields for `size`, `picks` and `queries`.
        prepare: Does the untimed work, and returns the timed call.
        main: Whether it also runs at the largest size.
        budget: The milliseconds that a million elements may take on an H100.
        on_host: Whether its kernel runs on the host, so that it cannot be faster than the CPU.
    """

    operator: str
    detail: str
    prepare: Callable[[Inputs], Call]
    tolerance: float = ROUNDING
    main: bool = False
    budget: float | None = None
    on_host: bool = False


def _knn_of_itself(inputs: Inputs) -> Call:
    points = inputs.points()
    return partial(wb.knn, points, points, 30)


def _knn(inputs: Inputs) -> Call:
    return partial(wb.knn, inputs.points(1), inputs.points(), 30)


def _packed(inputs: Inputs) -> tuple[Tensor, Tensor]:
    """Points and their batch vector. The 32 items grow steadily in size."""
    batch = (32 * (torch.arange(inputs.size).double() / inputs.size).square()).long()
    return inputs.points(), batch.to(inputs.device)


def _knn_graph(inputs: Inputs) -> Call:
    points, batch = _packed(inputs)
    return partial(wb.knn_graph, points, _K, batch=batch)


def _radius_graph(inputs: Inputs) -> Call:
    points, batch = _packed(inputs)
    return partial(wb.radius_graph, points, 20 * inputs.spacing(), _K, batch=batch)


def _knn_interpolate(inputs: Inputs) -> Call:
    points, batch = _packed(inputs)
    return partial(
        wb.knn_interpolate, points, points, inputs.points(1), points_batch=batch, query_batch=batch
    )


def _new_index(inputs: Inputs) -> Call:
    """An index shows only in its answers, so it is asked about one point."""
    points = inputs.points()
    return lambda: wb.PointIndex(points).knn(points[:1], _K)


def _built_index(inputs: Inputs) -> Call:
    return partial(wb.PointIndex(inputs.points()).knn, inputs.points(1), _K)


def _ball_query(inputs: Inputs) -> Call:
    """About half of the balls fill up."""
    return partial(wb.ball_query, inputs.points(1), inputs.points(), 3.5 * inputs.spacing(), _K)


def _gather(inputs: Inputs) -> Call:
    idx = torch.randint(inputs.size, (inputs.size, _K), generator=torch.Generator().manual_seed(0))
    return partial(wb.gather, inputs.points(), idx.to(inputs.device))


def _picks(size: int) -> int:
    return min(size // 10, _MOST_PICKS)


def _farthest_points(inputs: Inputs) -> Call:
    return partial(wb.farthest_points, inputs.points(), _picks(inputs.size))


def _sample_surface(inputs: Inputs) -> Call:
    mesh, uniforms = inputs.mesh(), inputs.uniforms()

    def sample() -> tuple[Tensor, Tensor]:
        samples = wb.sample_surface(mesh, inputs.size, uniforms=uniforms)
        return samples.points, samples.face_idx

    return sample


def _near_the_surface(inputs: Inputs) -> Tensor:
    """Queries that lie up to 1% of the knot's width off it."""
    query = inputs.points()[:_MOST_CLOSEST_QUERIES]
    return query + (0.04 * uniform_points(len(query), 3, seed=1) - 0.02).to(inputs.device)


def _closest_point(inputs: Inputs) -> Call:
    query, mesh = _near_the_surface(inputs), inputs.mesh()

    def search() -> tuple[Tensor, Tensor]:
        closest = wb.closest_point(query, mesh)
        return closest.points, closest.face_idx

    return search


def _signed_distance(inputs: Inputs) -> Call:
    return partial(wb.signed_distance, _near_the_surface(inputs), inputs.mesh())


def _voxel_downsample(inputs: Inputs) -> Call:
    return partial(wb.voxel_downsample, inputs.points(), 4 * inputs.spacing())


def _fill_holes(inputs: Inputs) -> Call:
    mesh = inputs.mesh()
    torn = mesh.verts, faces_of(mesh)[torch.arange(inputs.size, device=inputs.device) % 1000 != 20]
    return lambda: wb.fill_holes(torn, max_edges=3, allow_intersections=True).faces


def _compare(inputs: Inputs) -> Call:
    mesh = inputs.mesh()
    reference = mesh.with_verts(1.01 * mesh.verts)
    return lambda: wb.compare(mesh, reference, samples=min(inputs.size, 100_000)).distances


def _of_mesh(operator: str, inputs: Inputs) -> Call:
    return partial(getattr(wb, operator), inputs.mesh())


def _chamfer(inputs: Inputs) -> Call:
    return partial(wb.chamfer, inputs.points(1), inputs.points())


def _chamfer_both_ways(inputs: Inputs) -> Call:
    return partial(_with_gradient, partial(wb.chamfer, y=inputs.points()), inputs.points(1))


def _f_score(inputs: Inputs) -> Call:
    return partial(wb.f_score, inputs.points(1), inputs.points(), inputs.spacing())


def _per_neighborhood(operator: str, inputs: Inputs) -> Call:
    return partial(getattr(wb, operator), inputs.points(), _K)


def _moved_verts(operator: str, inputs: Inputs, **options: int) -> Call:
    mesh = inputs.mesh()
    return lambda: getattr(wb, operator)(mesh, **options).verts


def _taubin_with_new_faces(inputs: Inputs) -> Call:
    mesh = inputs.mesh()
    return lambda: wb.taubin_smooth((mesh.verts, faces_of(mesh)[:])).verts  # A new view has no cached edges.


def _smoothing_both_ways(operator: str, inputs: Inputs) -> Call:
    mesh = inputs.mesh()
    return partial(_with_gradient, lambda x: getattr(wb, operator)(mesh.with_verts(x)).verts, mesh.verts)


def _loss_both_ways(operator: str, inputs: Inputs) -> Call:
    mesh = inputs.mesh()
    return partial(_with_gradient, lambda x: getattr(wb, operator)(mesh.with_verts(x)), mesh.verts)


def _fitting_step(inputs: Inputs) -> Call:
    mesh, uniforms, target = inputs.mesh(), inputs.uniforms(), inputs.points()

    def loss(verts: Tensor) -> Any:
        moved = mesh.with_verts(verts)
        fit: Any = wb.chamfer(wb.sample_surface(moved, inputs.size, uniforms=uniforms), target)
        return fit + wb.edge_loss(moved) + wb.laplacian_loss(moved) + wb.normal_consistency_loss(moved)

    return partial(_with_gradient, loss, mesh.verts)


def _with_gradient(function: Callable[[Tensor], Any], x: Tensor) -> tuple[Tensor, Tensor]:
    """The value, and the gradient of half its squared norm."""
    x = x.detach().requires_grad_()
    value = function(x)
    return value.detach(), torch.autograd.grad(value, x, value.detach())[0]


_PAIRS, _FACES, _BOTH_WAYS = "{size:,} x {size:,} points", "{size:,} faces", "forward and backward"

CASES = [
    Case("knn", "{size:,} points among themselves, k=30", _knn_of_itself, main=True, budget=5),
    Case("knn", f"{_PAIRS}, k=30", _knn, main=True, budget=5),
    Case("PointIndex", "building it for {size:,} points", _new_index),
    Case("PointIndex", f"searching it, {_PAIRS}, k={_K}", _built_index),
    Case("ball_query", f"{_PAIRS}, k={_K}", _ball_query),
    Case("knn_graph", f"{{size:,}} points in 32 items, k={_K}", _knn_graph),
    Case("radius_graph", f"{{size:,}} points in 32 items, k={_K}", _radius_graph),
    Case("knn_interpolate", f"{_PAIRS} in 32 items", _knn_interpolate),
    Case("gather", f"{{size:,}} x {_K} points", _gather),
    Case("farthest_points", "{picks:,} of {size:,}", _farthest_points, main=True),
    Case("sample_surface", f"{{size:,}} points from {_FACES}", _sample_surface, main=True),
    Case("closest_point", f"{{queries:,}} queries near {_FACES}", _closest_point, main=True),
    Case("signed_distance", f"{{queries:,}} queries near {_FACES}", _signed_distance, on_host=True),
    Case("self_intersections", _FACES, partial(_of_mesh, "self_intersections"), on_host=True),
    Case("fill_holes", _FACES, _fill_holes, on_host=True),
    Case("voxel_downsample", "{size:,} points", _voxel_downsample),
    Case("compare", f"two meshes of {_FACES}", _compare),
    *(
        Case(name, _FACES, partial(_of_mesh, name))
        for name in ("face_areas", "face_normals", "vertex_normals")
    ),
    # Where a mesh is too coarse for its shape, each further step magnifies the differences in rounding.
    Case("bilateral_smooth", f"{_FACES}, 5 steps", partial(_moved_verts, "bilateral_smooth", steps=5)),
    *(Case(name, _FACES, partial(_moved_verts, name)) for name in ("implicit_smooth", "subdivide")),
    Case("chamfer", _PAIRS, _chamfer),
    Case("chamfer", f"{_PAIRS}, {_BOTH_WAYS}", _chamfer_both_ways, main=True),
    Case("f_score", _PAIRS, _f_score),
    *(
        Case(name, f"{{size:,}} points, k={_K}", partial(_per_neighborhood, name))
        for name in ("estimate_normals", "estimate_covariances", "find_outliers")
    ),
    Case("taubin_smooth", _FACES, partial(_moved_verts, "taubin_smooth"), main=True),
    Case("taubin_smooth", f"{_FACES}, finding the edges too", _taubin_with_new_faces),
    Case("laplacian_smooth", _FACES, partial(_moved_verts, "laplacian_smooth")),
    *(
        Case(name, f"{_FACES}, {_BOTH_WAYS}", partial(_smoothing_both_ways, name))
        for name in ("taubin_smooth", "laplacian_smooth")
    ),
    *(
        Case(name, f"{_FACES}, {_BOTH_WAYS}", partial(_loss_both_ways, name), _CANCELLATION)
        for name in ("edge_loss", "laplacian_loss", "normal_consistency_loss")
    ),
    Case("fitting step", f"{_FACES}, {{size:,}} samples a side", _fitting_step, SWAPPED_NEIGHBORS),
]


def benchmarks(device: torch.device, size: int, *, main_only: bool = False) -> list[Benchmark]:
    return [_benchmark(case, device, size) for case in CASES if case.main or not main_only]


def _benchmark(case: Case, device: torch.device, size: int) -> Benchmark:
    detail = case.detail.format(size=size, picks=_picks(size), queries=min(size, _MOST_CLOSEST_QUERIES))
    work = f"GPU {case.operator}, {detail}"

    def measure() -> list[Row]:
        target = None if case.on_host else 1
        row = against_cpu(
            work, lambda on: case.prepare(Inputs(size, on)), device, tolerance=case.tolerance, target=target
        )
        return [row, *budget_rows(row, case, size, device_name(device))]

    return Benchmark(work, measure)


def budget_rows(row: Row, case: Case, size: int, card: str) -> list[Row]:
    """The time again beside its budget, which is a target only on the cards that it was set for."""
    if case.budget is None or size != 1_000_000:
        return []
    applies = ("H100" in card or "H200" in card) and "MIG" not in card
    return [Row(row.work, row.ours, "the budget on an H100", case.budget, target=1 if applies else None)]


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "Triton's interpreter"
