"""Where the kernels cannot be trusted, another backend answers after one warning, unless they were named."""

import json
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch

import workbench as wb
from tests.cuda.support import DEVICE, interpreter_only, run_python
from workbench import info
from workbench.compat.ops import ball_query
from workbench.dispatch import backends, gpu, kernels, routing, self_check
from workbench.dispatch.self_check import Variant

LINE = torch.tensor([[0.0], [1.0], [2.0], [10.0]], device=DEVICE)


@pytest.fixture(autouse=True)
def _as_on_a_new_gpu(monkeypatch):
    """No findings yet, and the kernels are the default for the tests' device."""
    known = {}
    monkeypatch.setattr(gpu, "status", lambda device: known.setdefault(device, gpu.DeviceStatus(device)))
    monkeypatch.setattr(routing, "backend_for", lambda device: backends.requested() or "cuda")


@pytest.fixture
def cuda():
    pytest.importorskip("triton")
    names = ("launch", "balls", "farthest", "graph", "neighbours", "smoothing", "surface")
    return SimpleNamespace(**{name: import_module(f"workbench.cuda.{name}") for name in names})


def use_everything():
    assert wb.knn(LINE[2:], LINE, 2).idx.tolist() == [[2, 1], [3, 2]]
    assert wb.PointIndex(LINE).knn(LINE[:1], 1).idx.tolist() == [[0]]
    assert wb.farthest_points(LINE, 2, start=2).tolist() == [2, 3]
    mesh = wb.Mesh(4 * torch.eye(3), [[0, 0, 1], [0, 1, 2]]).to(DEVICE)
    assert wb.laplacian_smooth(mesh, steps=1).verts[0].tolist() == [2, 1, 1]
    assert wb.sample_surface(mesh, 2).face_idx.tolist() == [1, 1]


def warnings_of(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
        call()
    return [str(warning.message) for warning in caught if "workbench" in str(warning.message)]


def assert_falls_back_once(reason):
    (message,) = warnings_of(use_everything)
    assert reason in message
    with wb.use_backend("cuda"), pytest.raises(RuntimeError, match=reason):
        use_everything()


def failing(error):
    def fail(*args, **options):
        raise error

    return fail


def test_sound_kernels_are_checked_once_and_quietly(cuda, monkeypatch):
    tried, passes, state = [], self_check.passes, torch.get_rng_state()
    monkeypatch.setattr(self_check, "passes", lambda *args: tried.append(args[1].__name__) or passes(*args))
    wb.farthest_points(LINE, 1)
    assert torch.equal(torch.get_rng_state(), state)
    assert warnings_of(use_everything) == []
    assert sorted(tried) == [
        "adjacency",
        "farthest_points",
        "mesh_edges",
        "pick_faces",
        "place",
        "search",
        "smooth",
    ]
    wb.farthest_points(LINE.double(), 1)
    assert len(tried) == 8


def test_without_triton(monkeypatch):
    monkeypatch.delitem(sys.modules, "workbench.cuda.probe", raising=False)
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.setitem(sys.modules, "triton.language", None)
    assert_falls_back_once("Triton is not installed")


def test_without_a_c_compiler(cuda, monkeypatch):
    monkeypatch.setattr(cuda.launch.Kernel, "launch", failing(RuntimeError("Failed to find C compiler.")))
    assert_falls_back_once("Failed to find C compiler")


@pytest.mark.parametrize(
    ("module", "function", "reason"),
    [
        ("neighbours", "search_by", "search kernel"),
        ("farthest", "farthest_points_by", "farthest_points kernel"),
        ("surface", "pick_faces", "pick_faces kernel"),
        ("smoothing", "smooth", "smooth kernel"),
        ("graph", "mesh_edges", "mesh_edges kernel"),
        ("graph", "adjacency", "adjacency kernel"),
    ],
)
def test_one_wrong_value_is_caught(cuda, monkeypatch, module, function, reason):
    real, passes = getattr(getattr(cuda, module), function), self_check.passes

    def wrong(*args):
        result = real(*args)
        values = result[1] if isinstance(result, tuple) else result
        values.view(-1)[-1] += 0.01 if values.is_floating_point() else 1
        return result

    monkeypatch.setattr(getattr(cuda, module), function, wrong)
    monkeypatch.setattr(self_check, "passes", lambda *args: module not in args[2].__name__ or passes(*args))
    assert_falls_back_once(reason)


def test_a_kernel_that_does_not_compile_leaves_the_others_in_use(cuda, monkeypatch):
    monkeypatch.setattr(cuda.farthest._pick, "launch", failing(ValueError("at 3:4: ...\nptxas gave up")))
    assert_falls_back_once("ptxas gave up")
    assert list(gpu.status(DEVICE).faults) == ["farthest"]


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("full"), KeyboardInterrupt()])
def test_a_passing_trouble_is_not_held_against_a_kernel(cuda, monkeypatch, error):
    with monkeypatch.context() as broken:
        broken.setattr(cuda.farthest._pick, "launch", failing(error))
        with pytest.raises(type(error)):
            kernels.farthest_points(LINE[None], None, LINE[0].long(), 1)
    assert warnings_of(lambda: wb.farthest_points(LINE, 2)) == []


@pytest.mark.parametrize(
    ("device", "capability", "hip", "reason"),
    [
        ("cuda:0", (6, 1), None, "Triton needs compute capability 7.0 or more, and this GPU has 6.1"),
        ("cuda:0", (7, 0), None, None),
        ("cuda:0", (7, 5), None, None),
        ("cuda:0", (12, 0), None, None),
        ("cuda:0", (9, 4), "7.0", None),
        ("mps:0", None, None, "the Triton kernels do not run on mps devices"),
    ],
)
def test_the_devices_that_triton_serves(cuda, monkeypatch, device, capability, hip, reason):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr("workbench.cuda.probe.probe", lambda device: None)
    monkeypatch.setattr(self_check, "passes", lambda *args: True)
    assert kernels.search.fallback_reason(torch.device(device)) == reason


@interpreter_only
@pytest.mark.parametrize(
    ("size", "route"), [("small", "portable"), pytest.param("large", "host", marks=pytest.mark.slow)]
)
def test_every_operator_runs_on_a_device_without_triton_or_float64(cuda, size, route):
    seen = json.loads(run_python("-m", "tests.cuda.unserved", size, interpret=True))
    (message,) = seen["warnings"]
    assert "do not run on remote devices" in message
    assert "synchronizes" in message
    for kernel in kernels.registered():
        taken = seen["routes"][kernel.name]
        assert taken == [route] if size == "small" else route in taken, kernel.name


@interpreter_only
def test_nothing_is_copied_to_the_host_or_built_there_twice(cuda):
    routes = json.loads(run_python("-m", "tests.cuda.unserved", "traffic", interpret=True))["routes"]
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


def test_no_tree_is_built_by_kernels_that_fail_the_self_check_of_the_walk(cuda, monkeypatch):
    monkeypatch.setattr(self_check, "passes", lambda *args: args[3].method != "walk")
    monkeypatch.setattr(cuda.neighbours, "build_index", failing(AssertionError("it was built")))
    points = torch.rand(2100, 3, device=DEVICE)
    with pytest.warns(RuntimeWarning, match=r"search kernel \(walk\)"):
        index = wb.PointIndex(points)
    assert index.knn(points, 1).idx.flatten().tolist() == list(range(2100))


def test_a_kernel_without_a_triton_twin(cuda, monkeypatch):
    monkeypatch.setattr(routing, "_has_triton_twin", lambda module: module != "farthest")
    assert_falls_back_once("there is no Triton kernel for farthest points")


def test_the_backend_that_is_named_runs_no_other_code_for_its_answer(cuda, monkeypatch):
    loaded, load = set(), routing._load
    monkeypatch.setattr(
        routing, "_load", lambda backend, module: loaded.add(backend) or load(backend, module)
    )
    with wb.use_backend("cuda"):
        use_everything()
        assert ball_query(LINE[None, 3:], LINE[None], K=2, radius=9.5).idx.tolist() == [[[1, 2]]]
    assert loaded == {"cuda"}


def test_a_cuda_graph_cannot_capture_the_way_through_the_host(monkeypatch):
    gpu.status(DEVICE).unsupported = "it is too old"
    monkeypatch.setattr(gpu, "is_capturing", lambda device: True)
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
    gpu.status(DEVICE).unsupported, names, run_on_host = "it is too old", set(), routing.run_on_host
    monkeypatch.setattr(routing, "run_on_host", lambda f, args: names.add(f.__name__) or run_on_host(f, args))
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
    monkeypatch.setattr(routing.Dispatcher, "route", failing(AssertionError("a kernel was called")))
    points = torch.empty(100_000, 3, device="meta")
    mesh = wb.Mesh(points, torch.empty(200_000, 3, dtype=torch.int64, device="meta"))
    assert wb.knn(points, points, 4).idx.shape == (100_000, 4)
    assert wb.PointIndex(points).knn(points, 4).idx.is_meta
    assert wb.farthest_points(points, 50).shape == (50,)
    assert wb.closest_point(points, mesh).points.shape == points.shape
    assert wb.sample_surface(mesh, 9).points.shape == (9, 3)
    assert wb.laplacian_smooth(points, k=3).verts.shape == points.shape


@pytest.mark.parametrize(("platform", "advice"), [("win32", "pip install triton-windows"), ("linux", "ROCm")])
def test_the_message_says_where_to_get_triton(monkeypatch, platform, advice):
    monkeypatch.setattr(gpu, "import_module", failing(ModuleNotFoundError(name="triton")))
    monkeypatch.setattr(gpu, "sys", SimpleNamespace(platform=platform))
    assert advice in gpu.status(DEVICE).obstacle


def test_threads_that_start_together_share_one_self_check(cuda, monkeypatch):
    assert gpu.status(DEVICE).obstacle is None
    together, may_synchronize, tried = threading.Barrier(3, timeout=60), gpu._may_synchronize, []
    monkeypatch.setattr(gpu, "_may_synchronize", lambda device: (together.wait(), may_synchronize(device))[1])
    monkeypatch.setattr(self_check, "passes", lambda *args: not tried.append(args))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(kernels.pick_faces.fallback_reason, [DEVICE] * 3)) == [None] * 3
    assert len(tried) == 1


SURROUNDINGS = {
    "vmap of grad": lambda f, x: torch.vmap(torch.func.grad(lambda x: f(x).sum()))(x[None]),
    "compile": lambda f, x: torch.compile(f, backend="aot_eager", fullgraph=True)(x),
    "autocast": lambda f, x: torch.autocast(DEVICE.type)(f)(x),
    "inference_mode": lambda f, x: torch.inference_mode()(f)(x),
    "trace_nan": lambda f, x: wb.trace_nan()(f)(x),
}


@pytest.mark.slow
@pytest.mark.parametrize("under", SURROUNDINGS.values(), ids=SURROUNDINGS)
def test_self_checks_pass_whatever_surrounds_the_first_call(cuda, under):
    mesh, uniforms = wb.examples.noisy(wb.examples.sphere(0)).to(DEVICE), torch.rand(4, 3, device=DEVICE)

    def call(verts):
        smooth = wb.taubin_smooth(mesh.with_verts(verts), steps=1)
        points = wb.sample_surface(smooth, 4, uniforms=uniforms).points
        return wb.knn(points, verts[wb.farthest_points(verts, 3)], 2).dists

    with wb.use_backend("cuda"):
        actual = under(call, mesh.verts)
    with wb.use_backend("portable"):
        torch.testing.assert_close(actual, under(call, mesh.verts))


def test_the_fallback_makes_no_nan_for_a_tracer_to_blame():
    verts = torch.tensor([[torch.nan] * 3, [torch.nan] * 3, [0, 0, 0], [1, 0, 0], [0, 1, 0]], device=DEVICE)
    mesh = wb.Mesh(verts, [[0, 1, 2], [2, 3, 4]])
    with wb.use_backend("portable"), warnings.catch_warnings(action="ignore"), wb.trace_nan():
        smooth = wb.laplacian_smooth(mesh, steps=1, weighting="inverse_distance", nan_policy="omit")
    assert smooth.verts[2].tolist() == [0.25, 0.25, 0]


def test_a_ban_on_waiting_is_not_held_against_a_kernel(cuda, monkeypatch):
    modes, capturing = [2], [True]
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: capturing[0])
    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: modes[-1])
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", modes.append)
    monkeypatch.setattr(self_check, "passes", lambda *args: modes[-1] == 0)
    device = torch.device("cuda", 0)
    gpu.status(device).unsupported = gpu.status(device).obstacle = None
    with pytest.raises(RuntimeError, match="once before the capture"):
        kernels.pick_faces.fallback_reason(device)
    capturing[0] = False
    assert kernels.pick_faces.fallback_reason(device) is None
    assert modes == [2, 0, 2]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("method", "k"), [("scan", 12), ("scan", 33), ("walk", 12), ("sorted walk", 33), ("table", 12)]
)
def test_a_self_check_runs_every_kernel_of_its_method(cuda, watch, dtype, method, k):
    search, variant = kernels.search, Variant(dtype, 2, method, k)
    assert self_check.passes(search.check, search.portable, cuda.neighbours, variant, DEVICE)
    building = {"_sort_keys", "_halve_blocks", "_fill_leaves", "_join_boxes"}
    names = {
        "scan": {"_scan", "_merge"},
        "walk": {*building, "_walk"},
        "sorted walk": {*building, "_find_homes", "_walk"},
        "table": {"_tabulate", "_tally", "_collect"},
    }
    assert watch is None or {name for name, _ in watch.launches} == names[method]


def test_a_self_check_has_as_many_slots_as_the_search_that_it_is_for(cuda):
    depth_for = cuda.neighbours.shortlist.depth_for
    points = torch.zeros((), device=DEVICE).expand(1, 10**6, 3)
    for k in (1, 32, 33, 128, 129, 512, 513, 1024):
        assert depth_for(cuda.neighbours.variant(points, points, k, True)[2]) == depth_for(k)


@pytest.mark.slow
def test_cpu_tensors_need_the_interpreter(cuda):
    script = """
import sys, workbench as wb
wb.knn([[0.0]], [[1.0]], 1)
assert "triton" not in sys.modules
try:
    with wb.use_backend("cuda"):
        wb.knn([[0.0]], [[1.0]], 1)
except RuntimeError as error:
    print(error)
"""
    assert "TRITON_INTERPRET=1" in run_python("-c", script, interpret=False)


def test_info_names_versions_devices_backends_and_reasons(cuda, monkeypatch):
    monkeypatch.setattr(info, "_devices", lambda: [torch.device("cpu"), torch.device("cuda", 0)])
    card = SimpleNamespace(name="Example", major=8, minor=6, total_memory=12 << 30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    known = gpu.status(torch.device("cuda", 0))
    known.unsupported = known.obstacle = None
    monkeypatch.setattr(self_check, "passes", lambda *args: args[3].method != "walk")
    text = info.info()
    assert f"torch {torch.__version__.partition('+')[0]}" in text
    assert 'backend "cpu" for neighbours, compat\'s ball query, farthest points, surface sampling' in text
    assert "cuda:0: Example, compute capability 8.6, 12 GiB" in text
    assert "through the host, for neighbours, because the search kernel (walk) gave a wrong result" in text
    assert "the route through the host synchronizes" in text
    assert '"cuda" for compat\'s ball query, farthest points, surface sampling' in text
    assert "edges, smoothing, normal consistency, because the kernels passed" in text


def test_info_on_windows_and_rocm(monkeypatch):
    def version(name):
        if name != "triton-windows":
            raise info.metadata.PackageNotFoundError(name)
        return "3.7"

    monkeypatch.setattr(info.metadata, "version", version)
    monkeypatch.setattr(info, "_devices", lambda: [torch.device("cuda", 0)])
    monkeypatch.setattr(torch.version, "hip", "7.0")
    card = SimpleNamespace(name="Example", gcnArchName="gfx1100", total_memory=24 << 30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    gpu.status(torch.device("cuda", 0)).obstacle = "it is broken"
    lines = info.info().splitlines()
    assert {"triton-windows 3.7", "numba is not installed", "cuda:0: Example, gfx1100, 24 GiB"} <= set(lines)
