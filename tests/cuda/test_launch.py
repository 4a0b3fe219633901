"""Launches are short, on the right device and stream, and reach beyond 32-bit offsets."""

from itertools import accumulate
from types import SimpleNamespace

import pytest
import torch

import workbench as wb
from tests.cuda.support import DEVICE, ON_GPU, gpu_only, interpreter_only, lattice
from workbench.dispatch import graph
from workbench.portable.neighbors import search as brute_force

pytest.importorskip("triton")

from workbench.cuda import closest, farthest, launch, neighbors, probe, readback, scan, schedule


@pytest.fixture
def planned(monkeypatch, gpu_shapes):
    """The launches, as (kernel, first program, programs, arguments), of a GPU with 100 multiprocessors.

    They do not run, so the tensors can be meta ones of any size.
    """
    launches, real = [], launch.Kernel.launch

    class Recorder:
        def __init__(self, name):
            self.name = name

        def __getitem__(self, grid):
            return lambda first, *args, **options: launches.append((self.name, first, *grid, args))

    def record(self, programs, work, *args, **options):
        real(SimpleNamespace(jitted=Recorder(self.jitted.fn.__name__)), programs, work, *args, **options)

    monkeypatch.setattr(launch.Kernel, "launch", record)
    for module in (launch, neighbors, scan, schedule):
        monkeypatch.setattr(module, "num_processors", lambda device: 100)
    monkeypatch.setattr(launch, "has_watchdog", lambda device: True)
    monkeypatch.setattr(readback.Readback, "__init__", lambda self, tensor: None)
    monkeypatch.setattr(readback.Readback, "poll", lambda self: None)
    return launches


def plan_search(items, queries, count, dims, k):
    query, points = (torch.empty(items, size, dims, device="meta") for size in (queries, count))
    dists, idx = neighbors.search(query, None, points, None, k, False, torch.inf)
    assert dists.shape == idx.shape == (items, queries, k)


def test_few_queries_with_a_large_k_spread_over_the_whole_device(planned):
    plan_search(16, 8, 200_000, 3, 4000)
    assert [name for name, *_ in planned] == ["_fill_table", "_count_keys", "_collect_keys"]
    assert min(programs for _, _, programs, _ in planned) > 100 * 100


def test_one_query_spreads_too(planned):
    plan_search(1, 1, 1_000_000, 3, 16)
    assert planned[0][2] > 8 * 100


@pytest.mark.parametrize(
    ("items", "queries", "count", "dims", "k"), [(4, 10**4, 10**6, 256, 100), (1, 500, 10**7, 3, 5000)]
)
def test_no_launch_of_a_scan_is_long(planned, items, queries, count, dims, k):
    """By a count of its own: 2^29 differences a multiprocessor, and 2^26 for one warp."""
    plan_search(items, queries, count, dims, k)
    measuring = [programs for name, _, programs, _ in planned if name in ("_scan", "_fill_table")]
    per_program = items * queries * count * dims / sum(measuring)
    assert per_program <= 2**26
    assert max(measuring) * per_program <= 100 * 2**29
    assert len(measuring) > 1


def assert_short_walks(planned, kernel, elements, differences):
    """A program reads its run's every element, or else the 32 of each leaf that its budget allows."""
    walks = [(programs, *args[1:3]) for name, _, programs, args in planned if name == kernel]
    assert len(walks) > 1
    for programs, budget, run in walks:
        per_program = min(run * elements, 32 * budget) * differences
        assert per_program <= 2**26
        assert programs * per_program <= 100 * 2**29


@pytest.mark.parametrize(("queries", "count"), [(10**6, 10**6), (10**7, 10**7), (10**5, 6 << 24)])
def test_no_launch_of_a_walk_is_long_even_if_nothing_is_pruned(planned, queries, count):
    plan_search(1, queries, count, 3, 16)
    assert_short_walks(planned, "_walk", min(count, 2**24), 3)


@pytest.mark.parametrize("method", ["passes", "rounds"])
def test_no_launch_of_farthest_points_is_long(planned, method):
    start = torch.empty(500, dtype=torch.int64, device="meta")
    farthest.farthest_points_by(method, torch.empty(500, 30_000, 3, device="meta"), None, start, 30_000)
    picking = [name for name, *_ in planned if name in ("_pick", "_pick_singly")]
    assert 500 * 30_000 * 3 * 30_000 / len(picking) <= 100 * 2**29


def test_no_launch_of_closest_points_is_long(planned):
    query, verts = torch.empty(1, 1, 10**5, 3, device="meta"), torch.empty(1, 10**6, 3, device="meta")
    closest.closest_faces(query, verts, verts[0].long(), None, torch.tensor([0, 10**6], device="meta"))
    assert_short_walks(planned, "_closest", 10**6, 64)


def test_without_a_watchdog_a_walk_is_one_launch(planned, monkeypatch):
    monkeypatch.setattr(launch, "has_watchdog", lambda device: False)
    plan_search(1, 10**7, 10**7, 3, 30)
    assert [name for name, *_ in planned].count("_walk") == 1


def test_no_grid_has_more_threads_than_rocm_can_count(planned):
    probe._sum_lanes.launch(9 << 20, 1, torch.empty(1, device="meta"))
    starts, sizes = zip(*[launched[1:3] for launched in planned], strict=True)
    assert max(sizes) * 1024 < 2**32
    assert [0, *accumulate(sizes)] == [*starts, 9 << 20]


@pytest.mark.parametrize("method", ["walk", "scan", "table"])
def test_a_launch_in_pieces_gives_the_same(method, monkeypatch, gpu_shapes):
    monkeypatch.setattr(launch, "programs_per_launch", lambda device, work: 1)
    query, points = lattice(2, 2, 3), lattice(2, 40, 3)
    actual = neighbors.search_by(method, query.to(DEVICE), None, points.to(DEVICE), None, 2, False, torch.inf)
    assert torch.equal(actual[1].cpu(), brute_force(query, None, points, None, 2, False, torch.inf)[1])


@interpreter_only
@pytest.mark.slow
@pytest.mark.parametrize("method", ["walk", "scan"])
def test_results_beyond_two_billion_entries_land_in_place(method, monkeypatch, gpu_shapes):
    """Only the last program runs, on an output whose other pages are never touched."""
    queries, k, jitted = 2**26 + 5, 32, {"walk": neighbors.walk._walk, "scan": scan._scan}[method]

    def run_the_last(programs, work, *args, **constants):
        jitted.jitted[(1,)](programs - 1, *args, **constants)

    monkeypatch.setattr(jitted, "launch", run_the_last)
    try:
        query, points = torch.empty(1, queries, 1), torch.rand(1, 40, 1)
        query[0, -1] = 0.5
        _, idx = neighbors.search_by(method, query, None, points, None, k, False, torch.inf)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "allocate" not in str(error):
            raise
        pytest.skip("this machine does not lend 17 GB of address space")
    assert idx.numel() > 2**31
    assert torch.equal(idx[:, -1:], brute_force(query[:, -1:], None, points, None, k, False, torch.inf)[1])


def test_tensors_on_two_devices_are_refused():
    with pytest.raises(ValueError, match="must all be on"):
        probe._sum_lanes.launch(1, 1, torch.zeros(1, device=DEVICE), torch.zeros(1, device="meta"))


@interpreter_only
def test_a_launch_makes_the_tensors_device_current(monkeypatch):
    current, seen = [0], []
    monkeypatch.setattr(launch, "INTERPRETED", False)
    monkeypatch.setattr(launch, "programs_per_launch", lambda device, work: 1)
    monkeypatch.setattr(launch, "_compiler_options", lambda warps, registers: {})
    for name in ("_exchange_device", "_maybe_exchange_device"):
        monkeypatch.setattr(torch.cuda, name, lambda index: (current[-1], current.append(index))[0])
    kernel = SimpleNamespace(jitted={(1,): lambda *args, **options: seen.append(current[-1])})
    launch.Kernel.launch(kernel, 1, 1, SimpleNamespace(device=torch.device("cuda", 3)))
    assert (seen, current[-1]) == ([3], 0)


@gpu_only
def test_kernels_run_on_the_current_stream():
    points = torch.rand(3000, 3, device=DEVICE)
    expected = wb.knn(points, points, 4, nan_policy="propagate").idx
    late = torch.zeros_like(points)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # A kernel on any other stream would find zeros.
        late.copy_(points)
        actual = wb.knn(late, late, 4, nan_policy="propagate").idx
    torch.cuda.synchronize()
    assert torch.equal(actual, expected)


@gpu_only
def test_cached_edges_are_complete_before_another_stream_can_find_them(monkeypatch):
    mesh, adjacency = wb.examples.sphere(1).to(DEVICE), graph.adjacency

    def late_adjacency(*args):
        parts = adjacency(*args)
        torch.cuda._sleep(200_000_000)
        return parts

    monkeypatch.setattr(graph, "adjacency", late_adjacency)
    graph.mesh_graph(mesh.faces, len(mesh.verts), False)
    assert torch.cuda.current_stream().query()


@pytest.mark.skipif(not ON_GPU or torch.cuda.device_count() < 2, reason="there is no second GPU")
def test_tensors_on_a_gpu_that_is_not_current():
    points = torch.rand(3000, 3)
    with wb.use_backend("cuda"):
        actual = wb.knn(points.to("cuda:1"), points.to("cuda:1"), 4).idx
    assert torch.equal(actual.cpu(), wb.knn(points, points, 4).idx)
    assert torch.cuda.current_device() == 0
