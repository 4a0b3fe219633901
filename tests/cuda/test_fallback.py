"""Where the kernels cannot be trusted, another backend answers after one warning, unless they were named."""

import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

import workbench as wb
from tests.cuda.fallbacks import (
    LINE,
    SURROUNDINGS,
    assert_falls_back_once,
    failing,
    use_everything,
    warnings_of,
)
from tests.cuda.support import DEVICE, run_python
from workbench import info
from workbench.compat.ops import ball_query
from workbench.dispatch import device_status, dispatcher, kernels, self_check
from workbench.dispatch.self_check import Variant

pytestmark = pytest.mark.usefixtures("new_gpu")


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
        "place_samples",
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
        ("neighbors", "search_by", "search kernel"),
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
    assert list(device_status.status(DEVICE).self_check_failures) == ["farthest"]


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


def test_no_tree_is_built_by_kernels_that_fail_the_self_check_of_the_walk(cuda, monkeypatch):
    monkeypatch.setattr(self_check, "passes", lambda *args: args[3].method != "walk")
    monkeypatch.setattr(cuda.neighbors, "build_index", failing(AssertionError("it was built")))
    points = torch.rand(2100, 3, device=DEVICE)
    with pytest.warns(RuntimeWarning, match=r"search kernel \(walk\)"):
        index = wb.PointIndex(points)
    assert index.knn(points, 1).idx.flatten().tolist() == list(range(2100))


def test_a_kernel_without_a_triton_module(cuda, monkeypatch):
    monkeypatch.setattr(dispatcher, "_has_triton_module", lambda module: module != "farthest")
    assert_falls_back_once("there is no Triton kernel for farthest points")


def test_the_backend_that_is_named_runs_no_other_code_for_its_answer(cuda, monkeypatch):
    loaded, load = set(), dispatcher.load_module
    monkeypatch.setattr(
        dispatcher, "load_module", lambda backend, module: loaded.add(backend) or load(backend, module)
    )
    with wb.use_backend("cuda"):
        use_everything()
        assert ball_query(LINE[None, 3:], LINE[None], K=2, radius=9.5).idx.tolist() == [[[1, 2]]]
    assert loaded == {"cuda"}


@pytest.mark.parametrize(("platform", "advice"), [("win32", "pip install triton-windows"), ("linux", "ROCm")])
def test_the_message_says_where_to_get_triton(monkeypatch, platform, advice):
    monkeypatch.setattr(device_status, "import_module", failing(ModuleNotFoundError(name="triton")))
    monkeypatch.setattr(device_status, "sys", SimpleNamespace(platform=platform))
    assert advice in device_status.status(DEVICE).launch_failure


def test_threads_that_start_together_share_one_self_check(cuda, monkeypatch):
    assert device_status.status(DEVICE).launch_failure is None
    together, may_synchronize, tried = (
        threading.Barrier(3, timeout=60),
        device_status._allow_synchronization,
        [],
    )
    monkeypatch.setattr(
        device_status, "_allow_synchronization", lambda device: (together.wait(), may_synchronize(device))[1]
    )
    monkeypatch.setattr(self_check, "passes", lambda *args: not tried.append(args))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(kernels.pick_faces.fallback_reason, [DEVICE] * 3)) == [None] * 3
    assert len(tried) == 1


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


def test_a_ban_on_waiting_is_not_held_against_a_kernel(cuda, monkeypatch):
    modes, capturing = [2], [True]
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: capturing[0])
    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: modes[-1])
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", modes.append)
    monkeypatch.setattr(self_check, "passes", lambda *args: modes[-1] == 0)
    device = torch.device("cuda", 0)
    device_status.status(device).unsupported_reason = device_status.status(device).launch_failure = None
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
def test_a_self_check_runs_every_kernel_of_its_method(cuda, sanitizer, dtype, method, k):
    search, variant = kernels.search, Variant(dtype, 2, method, k)
    assert self_check.passes(search.check, search.portable, cuda.neighbors, variant, DEVICE)
    building = {"_sort_keys", "_halve_blocks", "_fill_leaves", "_join_boxes"}
    names = {
        "scan": {"_scan", "_merge"},
        "walk": {*building, "_walk"},
        "sorted walk": {*building, "_find_leaves", "_walk"},
        "table": {"_fill_table", "_count_keys", "_collect_keys"},
    }
    assert sanitizer is None or {name for name, _ in sanitizer.launches} == names[method]


def test_a_self_check_has_as_many_slots_as_the_search_that_it_is_for(cuda):
    depth_for = cuda.neighbors.top_k.depth_for
    points = torch.zeros((), device=DEVICE).expand(1, 10**6, 3)
    for k in (1, 32, 33, 128, 129, 512, 513, 1024):
        assert depth_for(cuda.neighbors.variant(points, points, k, True)[2]) == depth_for(k)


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
    known = device_status.status(torch.device("cuda", 0))
    known.unsupported_reason = known.launch_failure = None
    monkeypatch.setattr(self_check, "passes", lambda *args: args[3].method != "walk")
    text = info.info()
    assert f"torch {torch.__version__.partition('+')[0]}" in text
    assert 'backend "cpu" for neighbors, compat\'s ball query, farthest points, surface sampling' in text
    assert "cuda:0: Example, compute capability 8.6, 12 GiB" in text
    assert "through the host, for neighbors, because the search kernel (walk) gave a wrong result" in text
    assert "the route through the host synchronizes" in text
    assert '"cuda" for compat\'s ball query, farthest points, surface sampling' in text
    assert "edges, smoothing, normal consistency, because the kernels passed" in text
    assert re.search(
        'backend "portable" for [^\n]*normals[^\n]*, because that work is written in plain torch', text
    )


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
    device_status.status(torch.device("cuda", 0)).launch_failure = "it is broken"
    lines = info.info().splitlines()
    assert {"triton-windows 3.7", "numba is not installed", "cuda:0: Example, gfx1100, 24 GiB"} <= set(lines)
