"""Where a device has no kernel, all but small work goes through the host, to the same results."""

import json
import warnings

import pytest
import torch

import workbench as wb
from tests.cuda.fallbacks import (
    SURROUNDINGS,
    failing,
)
from tests.cuda.support import DEVICE, interpreter_only, run_python
from workbench.dispatch import device_status, dispatcher, kernels, self_check

pytestmark = pytest.mark.usefixtures("new_gpu")


@pytest.mark.slow
@interpreter_only
@pytest.mark.parametrize(("size", "route"), [("small", "portable"), ("large", "host")])
def test_every_operator_runs_on_a_device_without_triton_or_float64(cuda, size, route):
    seen = json.loads(run_python("-m", "tests.cuda.without_triton", size, interpret=True))
    (message,) = seen["warnings"]
    assert "do not run on fake_device devices" in message
    assert "synchronizes" in message
    for kernel in kernels.registered():
        taken = seen["routes"][kernel.name]
        assert taken == [route] if size == "small" else route in taken, kernel.name


@pytest.mark.slow
@interpreter_only
def test_nothing_is_copied_to_the_host_or_built_there_twice(cuda):
    routes = json.loads(run_python("-m", "tests.cuda.without_triton", "traffic", interpret=True))["routes"]
    assert routes["laplacian"] == routes["farthest_points"] == ["host"]


def test_an_index_outlives_a_self_check_that_fails_after_it_was_built(cuda, monkeypatch):
    points, query = torch.rand(2100, 3), torch.rand(600, 3)
    with wb.use_backend("cpu"):
        expected = wb.knn(query, points, 40).idx
    monkeypatch.setattr(self_check, "passes", lambda *args: args[3].k < 16)
    index = wb.PointIndex(points.to(DEVICE))
    assert torch.equal(index.knn(query[:1].to(DEVICE), 2).idx.cpu(), expected[:1, :2])
    with pytest.warns(RuntimeWarning, match="search kernel"):
        assert torch.equal(index.knn(query.to(DEVICE), 40).idx.cpu(), expected)
    assert torch.equal(index.knn(query[:1].to(DEVICE), 2).idx.cpu(), expected[:1, :2])


def test_a_cuda_graph_cannot_capture_the_way_through_the_host(monkeypatch):
    device_status.status(DEVICE).unsupported_reason = "it is too old"
    monkeypatch.setattr(device_status, "is_capturing", lambda device: True)
    points = torch.rand(2000, 3, device=DEVICE)
    with pytest.raises(RuntimeError, match=r"CUDA graph cannot capture.*host, because it is too old"):
        wb.knn(points, points, 1)
    with pytest.warns(RuntimeWarning, match="too old"):
        assert wb.knn(points[:2], points, 1).idx.tolist() == [[0], [1]]


@pytest.mark.parametrize(
    "under",
    [
        "inference_mode",
        "trace_nan",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("vmap of grad", "compile")),
    ],
)
@pytest.mark.filterwarnings("ignore:workbench falls back")
def test_the_way_through_the_host_under_transforms(monkeypatch, under):
    device_status.status(DEVICE).unsupported_reason, names, run_on_host = (
        "it is too old",
        set(),
        dispatcher.run_on_host,
    )
    monkeypatch.setattr(
        dispatcher, "run_on_host", lambda f, args: names.add(f.__name__) or run_on_host(f, args)
    )
    on_cpu = wb.examples.noisy(wb.examples.sphere(5)).to(torch.float64), torch.rand(200, 3)
    mesh, uniforms = (part.to(DEVICE) for part in on_cpu)

    def call(verts):
        smooth = wb.taubin_smooth(mesh.with_verts(verts), steps=1)
        points = wb.sample_surface(mesh.with_verts(verts), 200, uniforms=uniforms).points
        picked = points[wb.farthest_points(points, 150)]
        return wb.knn(picked, smooth.verts, 2).dists + wb.closest_point(picked, smooth).dists[:, None]

    actual = SURROUNDINGS[under](call, mesh.verts)
    assert names >= {"mesh_edges", "adjacency", "pick_faces", "farthest_points", "search", "closest_faces"}
    assert names & {"laplacian", "smooth"}
    mesh, uniforms = on_cpu
    with wb.use_backend("cpu"):
        torch.testing.assert_close(actual.cpu(), SURROUNDINGS[under](call, mesh.verts))


def test_meta_tensors_reach_no_kernel(monkeypatch):
    monkeypatch.setattr(dispatcher.Dispatcher, "route", failing(AssertionError("a kernel was called")))
    points = torch.empty(100_000, 3, device="meta")
    mesh = wb.Mesh(points, torch.empty(200_000, 3, dtype=torch.int64, device="meta"))
    assert wb.knn(points, points, 4).idx.shape == (100_000, 4)
    assert wb.PointIndex(points).knn(points, 4).idx.is_meta
    assert wb.farthest_points(points, 50).shape == (50,)
    assert wb.closest_point(points, mesh).points.shape == points.shape
    assert wb.sample_surface(mesh, 9).points.shape == (9, 3)
    assert wb.laplacian_smooth(points, k=3).verts.shape == points.shape


def test_the_fallback_makes_no_nan_for_a_tracer_to_blame():
    verts = torch.tensor([[torch.nan] * 3, [torch.nan] * 3, [0, 0, 0], [1, 0, 0], [0, 1, 0]], device=DEVICE)
    mesh = wb.Mesh(verts, [[0, 1, 2], [2, 3, 4]])
    with wb.use_backend("portable"), warnings.catch_warnings(action="ignore"), wb.trace_nan():
        smooth = wb.laplacian_smooth(mesh, steps=1, weighting="inverse_distance", nan_policy="omit")
    assert smooth.verts[2].tolist() == [0.25, 0.25, 0]
