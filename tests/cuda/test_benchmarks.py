"""`make gpu` and its benchmarks run, and the kernels read and launch as little as they should."""

import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

import workbench as wb
from benchmarks import (
    gpu,
    gpu_launches,
    gpu_main_job,
    gpu_operators,
    gpu_reads,
    gpu_stages,
    gpu_timing,
    gpu_torch,
    report,
    shapes,
)
from benchmarks.gpu_stages import Stage
from benchmarks.gpu_timing import CPU, Benchmark
from benchmarks.harness import Row
from tests.cuda.support import DEVICE, ON_GPU, interpreter_only, run_python
from workbench.dispatch.backends import forced_backend

pytest.importorskip("triton")

ROOT = Path(__file__).parents[2]
ROW = Row("work", 1, "peer", 2)


@pytest.fixture
def sanitizer():
    """Counting needs the true addresses, and other tests check the kernels' accesses."""


@pytest.fixture
def one_run(monkeypatch):
    monkeypatch.setattr(gpu_timing, "_MOST_RUNS", 1)


def test_every_public_operator_has_a_row_that_calls_it(monkeypatch):
    operators = set(wb.ops.__all__) - {"Neighbors", "ClosestPoints", "Comparison", "Samples"}
    inputs, called = gpu_operators.Inputs(50, CPU), set()
    for seed in (0, 1):
        inputs.points(seed)  # These are kept, so that making them will not count as a call of sample_surface.
    for case in gpu_operators.CASES:
        if case.operator in operators:
            with monkeypatch.context() as patch:
                patch.setattr(wb, case.operator, spy := Mock(wraps=getattr(wb, case.operator)))
                case.prepare(inputs)()
            assert spy.called, case
            called.add(case.operator)
    assert called == operators


@pytest.mark.slow
def test_every_operator_s_row_runs_and_agrees_with_the_cpu(one_run):
    rows = list(gpu.measure(gpu_operators.benchmarks(DEVICE, 40)))
    assert len({row.work for row in rows}) == len(gpu_operators.CASES)
    assert {row.peer for row in rows} == {"our CPU kernels"}
    assert [row.target for row in rows] == [None if case.on_host else 1 for case in gpu_operators.CASES]


@pytest.mark.slow
def test_the_main_job_runs_and_agrees_with_the_cpu(one_run, tmp_path):
    wb.save(wb.examples.noisy(wb.examples.sphere(1)), tmp_path / "ball.obj")
    rows = list(gpu.measure(gpu_main_job.benchmarks(DEVICE, tmp_path / "ball.obj", 30)))
    assert len(rows) == 8
    assert all(row.ratio > 0 for row in rows)


@pytest.mark.slow
def test_the_races_with_plain_torch_run_and_their_contestants_agree(one_run, monkeypatch):
    monkeypatch.setattr(gpu_torch, "_TABLE", 300)
    monkeypatch.setattr(gpu_torch, "_MOST_PAIRS", 1000)
    searches = [(1, 40, 50, 3, 4, 50), (2, 3, 30, 8, 2, 1)]
    rows = list(gpu.measure(gpu_torch.benchmarks(DEVICE, searches, lambda: wb.examples.sphere(1), picks=2)))
    assert [row.target for row in rows] == [50, 1, 5, None, None, None]
    assert rows[0].peer.endswith("scaled up from 20 queries")
    assert all(row.ratio > 0 for row in rows)


def test_the_plan_reaches_ten_million_and_says_when_the_scan_is_absent(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(shapes, "SCAN", tmp_path / "scan.obj")
    without = [work for work, _ in gpu.plan(DEVICE)]
    assert "scan.obj is absent" in capsys.readouterr().err
    assert "GPU knn, 10,000,000 x 10,000,000 points, k=30" in without
    assert "GPU farthest_points, 16,384 of 1,000,000" in without
    shapes.SCAN.touch()
    added = {work for work, _ in gpu.plan(DEVICE)} - set(without)
    assert {work.partition(":")[0] for work in added} == {"GPU main job on scan.obj"}


def test_each_side_runs_on_its_own_backend_and_a_wrong_result_is_not_timed(one_run):
    backends = []

    def prepare(device):
        return lambda: (
            backends.append(forced_backend()) or torch.tensor(int(forced_backend() == wrong), device=device)
        )

    wrong = None
    gpu_timing.against_cpu("work", prepare, DEVICE)
    assert backends == ["cuda", "cpu", "cpu", "cuda"]
    wrong = "cuda"
    with pytest.raises(AssertionError, match="relative error"):
        gpu_timing.against_cpu("work", prepare, DEVICE)
    assert backends[4:] == ["cuda", "cpu"]


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ([10**7, 0, 1], [10**7, 0, 2]),
        ([1, 1, 1.001], [1, 1, 1.0]),
        ([1, 1, torch.nan], [1, 1, 1.0]),
        ([1, 1, 1.0], [1, 1, torch.inf]),
        ([1.0], [1.0, 1.0]),
        ([1], [1.0]),
    ],
)
def test_results_that_differ_by_more_than_rounding_are_noticed(actual, expected, monkeypatch):
    monkeypatch.setattr(gpu_timing, "_CHUNK", 2)
    gpu_timing.assert_agree(torch.tensor([1 + 1e-6, torch.inf]), torch.tensor([1, torch.inf]), 1e-5)
    with pytest.raises(AssertionError):
        gpu_timing.assert_agree(torch.tensor(actual, device=DEVICE), torch.tensor(expected), 1e-5)


def test_a_gpu_is_timed_to_the_end_of_its_work(monkeypatch):
    now, pending = [0.0], []
    monkeypatch.setattr(gpu_timing, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: now.__setitem__(0, sum(pending)))
    durations = iter([0.5, 0.25, 0.5])
    assert gpu_timing.milliseconds(lambda: pending.append(next(durations)), torch.device("cuda", 0)) == 250


@pytest.mark.parametrize(
    ("card", "missed"),
    [
        ("NVIDIA H100 80GB HBM3", True),
        ("NVIDIA H200", True),
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", False),
        ("Tesla T4", False),
    ],
)
def test_five_milliseconds_is_a_target_only_on_an_h100(card, missed):
    slow, knn = Row("knn", 5.1, "the CPU", 100), gpu_operators.CASES[0]
    assert [row.missed for row in gpu_operators.budget_rows(slow, knn, 1_000_000, card)] == [missed]
    assert gpu_operators.budget_rows(slow, knn, 10_000_000, card) == []


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), MemoryError(), RuntimeError("Triton Error [CUDA]: out of memory")]
)
def test_a_row_that_does_not_fit_is_skipped(error, capsys):
    benchmarks = [Benchmark("huge", Mock(side_effect=error)), Benchmark("small", lambda: [ROW])]
    assert list(gpu.measure(benchmarks)) == [ROW]
    assert "does not fit in memory: huge" in capsys.readouterr().err


def test_a_failing_row_hides_no_other_and_fails_the_run(capsys):
    rows = gpu.measure(
        [Benchmark("wrong", Mock(side_effect=AssertionError)), Benchmark("right", lambda: [ROW])]
    )
    assert next(rows) == ROW
    assert "FAILED: wrong" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="wrong"):
        next(rows)


def test_rows_after_the_deadline_are_named_and_not_started(monkeypatch, capsys):
    monkeypatch.setattr(gpu, "time", SimpleNamespace(monotonic=Mock(side_effect=[0, 9, 11])))
    late = Mock()
    assert list(gpu.measure([Benchmark("early", lambda: [ROW]), Benchmark("late", late)], 10)) == [ROW]
    assert "the time is up: late" in capsys.readouterr().err
    assert not late.called


def test_every_file_of_tests_has_a_stage_or_is_left_out_by_name(tmp_path):
    stages = gpu_stages.stages_before_the_benchmarks(tmp_path)
    files = {ROOT / stage.arguments[2] for stage in stages if stage.arguments[1] == "pytest"}
    existing = {*ROOT.glob("tests/cuda/test_*.py"), *ROOT.glob("tests/contract/test_*.py")}
    assert {path.name for path in existing ^ files} == set(gpu_stages._NOTHING_ON_A_GPU)


@pytest.mark.parametrize("status", [0, 3])
def test_a_failing_stage_hides_no_other_and_fails_the_run(status, monkeypatch, capfd):
    stages = [Stage("first", ["-c", f"exit({status})"]), Stage("second", ["-c", "print(6 * 7)"])]
    monkeypatch.setattr(gpu_stages, "stages_before_the_benchmarks", lambda scratch: stages)
    monkeypatch.setattr(gpu_stages, "_benchmarks", lambda seconds: Stage("last", ["-c", "print(7 * 8)"]))
    assert gpu_stages.run_all(3600, 1) == bool(status)
    output = capfd.readouterr().out
    assert {"42", "56"} <= set(output.splitlines())
    assert ("first: FAILED (exit status 3)" in output) == bool(status)


def test_the_deadline_ends_a_stage_that_hangs_and_starts_no_other(monkeypatch):
    monkeypatch.setattr(gpu_stages, "_GRACE_SECONDS", 0)
    hanging = Stage("hanging", ["-c", "import signal as s; s.signal(s.SIGINT, s.SIG_IGN); s.pause()"])
    first, second = gpu_stages.run_side_by_side([hanging, hanging], 1, time.monotonic() + 0.5)
    assert "the time was up" in first.failure
    assert second.failure.startswith("not started")


WITH_DOCUMENTED_PACKAGES = """
import re, sys
from importlib import metadata

def requirements(name):
    lines = [line for line in metadata.requires(name) or [] if "extra ==" not in line]
    return [re.match(r"[\\w.-]+", line)[0] for line in lines]

installed, names = set(), ["torch", "triton", "numpy", "numba", "psutil", "scipy", "hypothesis", "pytest"]
for name in names:
    try:
        installed.add(metadata.distribution(name).name)
        names += set(requirements(name)) - set(names)
    except metadata.PackageNotFoundError:  # It is for another platform.
        pass
for module, packages in metadata.packages_distributions().items():
    if module not in ("workbench", "benchmarks", "tests", "__main__") and not installed & set(packages):
        sys.modules.setdefault(module, None)
assert sys.modules.get("trimesh") is None

import pytest
from benchmarks import __main__, gpu, gpu_operators, gpu_stages, gpu_timing, report, shapes

report.conditions(), shapes.scan()
for case in gpu_operators.CASES:
    case.prepare(gpu_operators.Inputs(50, gpu_timing.CPU))()
sys.exit(pytest.main(["tests/cuda", "tests/contract", "--collect-only", "-q", "-p", "no:cacheprovider"]))
"""


@pytest.mark.skipif(ON_GPU, reason="a GPU would add nothing")
@pytest.mark.slow
def test_it_needs_only_the_packages_that_the_manual_lists(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    assert "test_full_sizes_equal_the_cpu" in run_python("-c", WITH_DOCUMENTED_PACKAGES, interpret=False)


@interpreter_only
@pytest.mark.slow
def test_counting_sees_every_read_where_nothing_can_be_pruned():
    directions = torch.randn(2048, 3)
    points, boxes = gpu_reads.count_reads(
        torch.zeros(2, 3), directions / directions.norm(dim=1, keepdim=True), 1
    )
    assert (points, boxes) == (2048, 3 * 32)  # Two groups of leaves, and the group above them.


@interpreter_only
@pytest.mark.slow
def test_a_query_reads_under_a_hundredth_of_the_cloud():
    rows = list(gpu_reads.run())
    assert len(rows) == 4
    assert not any(row.missed for row in rows)


@pytest.mark.parametrize("name", ["farthest", "self-query", "knn"])
def test_a_large_call_takes_few_launches(name):
    row = gpu_launches.row(gpu_launches.CASES[name])
    assert row.target == 1
    assert not row.missed, report.line(row)


def test_only_separate_queries_are_sorted_and_only_a_watchdog_splits_the_walk():
    itself, separate, split = (
        gpu_launches.count_launches(gpu_launches.CASES[name].prepare(), watchdog=watchdog).kernels
        for name, watchdog in (("self-query", False), ("knn", False), ("knn", True))
    )
    assert separate - itself == {"_find_leaves": 1}
    assert separate["_walk"] == 1 < split["_walk"]


def test_a_count_without_a_target_is_printed_alone():
    row = gpu_launches.row(gpu_launches.CASES["closest"])
    assert not row.missed
    assert report.line(row).endswith(f" of torch | {row.ours} launches | | | | |")


def test_copies_and_reads_count_as_launches_and_views_and_allocations_do_not():
    def call():
        x = torch.empty(4, 3, device="meta")
        x.new_empty(2), x[1:].view(-1), x.contiguous(), x.float(), torch.ones(3).sum()
        x.T.reshape(-1), x.double(), x.argsort(), x.sum().item()

    launches = gpu_launches.count_launches(call)
    assert launches.operators == dict.fromkeys(["clone", "_to_copy", "sort", "sum", "_local_scalar_dense"], 1)
    assert not launches.kernels
