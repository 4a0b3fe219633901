"""What `make gpu` runs: the tests on a GPU and then its benchmarks, all within a time limit.

On a new machine most of the tests' time goes to compiling, on one core for each process, so they run side by
side. The benchmarks then have the machine to themselves. A stage that fails or runs out of time does not stop
the others, and fails the run at its end.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, NamedTuple

import torch

_ROOT = Path(__file__).parents[1]

_TESTS_SHARE = 0.55  # Of the time, at most. The benchmarks get all that the tests leave.
_START_SECONDS = 15  # Importing torch from a cold disk, before the clock starts.
_GRACE_SECONDS = 5  # For an interrupted pytest to say how far it got.
_LAST_ROW_SECONDS = 60  # For the benchmarks to start, and to finish the row that they are on.
_BYTES_PER_WORKER = 2 << 30  # A CUDA context, and the tensors of the largest test.

_LONGEST = ("test_searches.py", "test_operators.py", "test_fallback.py")  # Split in two, and started first.
_NOTHING_ON_A_GPU = ("test_binaries.py", "test_sanitizer.py", "test_coverage.py", "test_distributed.py")


class Stage(NamedTuple):
    """One Python process."""

    name: str
    arguments: list[str]
    environment: Mapping[str, str] = {}


class Outcome(NamedTuple):
    name: str
    seconds: float
    failure: str | None


def stages_before_the_benchmarks(scratch: Path) -> list[Stage]:
    """A process for each file of tests, as pytest-xdist may be absent."""

    def pytest(path: Path, marks: str, *options: str, **environment: str) -> Stage:
        file = path.relative_to(_ROOT).as_posix()
        # numba's cache can mix up two signatures of a kernel that two processes write at once.
        environment |= {
            "NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=scratch),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        arguments = ["-m", "pytest", file, "-m", marks, "-q", "-rfE", "-p", "no:cacheprovider", *options]
        return Stage(f"{file}, {marks}" if marks else file, arguments, environment)

    def files(folder: str) -> list[Path]:
        paths = sorted((_ROOT / "tests" / folder).glob("test_*.py"))
        return [path for path in paths if path.name not in _NOTHING_ON_A_GPU]

    no_fallback = "-Werror:workbench falls back"
    return [
        Stage("workbench info", ["-m", "workbench", "info"]),
        Stage("compiling for the benchmarks", ["-c", "from benchmarks import gpu; gpu.warm_up()"]),
        *(pytest(_ROOT / "tests/cuda" / name, marks) for name in _LONGEST for marks in ("slow", "not slow")),
        *(pytest(path, "not slow", no_fallback, WORKBENCH_TEST_DEVICE="cuda") for path in files("contract")),
        *(pytest(path, "") for path in files("cuda") if path.name not in _LONGEST),
    ]


def run_side_by_side(stages: list[Stage], workers: int, deadline: float) -> list[Outcome]:
    """Each one's output is printed whole, when it ends."""
    # Idle OpenMP threads would spin on the cores that the others need.
    sharing = {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}

    def run(stage: Stage) -> Outcome:
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            outcome = run_stage(stage._replace(environment={**sharing, **stage.environment}), deadline, log)
            log.seek(0)
            print(f"\n## {stage.name}\n{log.read()}", end="", flush=True)
        return outcome

    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(run, stages))


def run_stage(stage: Stage, deadline: float, log: IO[str] | None = None) -> Outcome:
    """It has ended by the `deadline`, on the monotonic clock. Without a `log`, its output is ours."""
    start = time.monotonic()
    seconds = deadline - _GRACE_SECONDS - start
    if seconds <= 0:
        return Outcome(stage.name, 0, "not started, because the time was up")
    environment = {**os.environ, "PYTHONUNBUFFERED": "1", **stage.environment}
    command = [sys.executable, *stage.arguments]
    with subprocess.Popen(command, cwd=_ROOT, env=environment, stdout=log, stderr=log) as process:
        try:
            status = process.wait(seconds)
            failure = f"exit status {status}" if status else None
        except subprocess.TimeoutExpired:
            failure = "stopped, because the time was up"
            _stop(process)
    return Outcome(stage.name, time.monotonic() - start, failure)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.send_signal(signal.SIGINT)
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:  # Python cannot interrupt a wait for a kernel that hangs.
        process.kill()


def run_all(seconds: float, workers: int) -> int:
    """The exit status."""
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        stages = stages_before_the_benchmarks(Path(scratch))
        outcomes = run_side_by_side(stages, workers, start + _TESTS_SHARE * seconds)
    print("\n## benchmarks", flush=True)
    outcomes.append(run_stage(_benchmarks(start + seconds - time.monotonic()), start + seconds))
    print(f"\n## {time.monotonic() - start:.0f} s in all")
    for name, took, failure in outcomes:
        print(f"{took:4.0f} s  {name}: {f'FAILED ({failure})' if failure else 'passed'}")
    return int(any(outcome.failure for outcome in outcomes))


def _benchmarks(seconds: float) -> Stage:
    return Stage("benchmarks", ["-m", "benchmarks", "gpu", f"--seconds={seconds - _LAST_ROW_SECONDS:.0f}"])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_stages", description=__doc__)
    parser.add_argument("--minutes", type=float, default=8, help="the time limit; default 8")
    minutes = parser.parse_args().minutes
    if not torch.cuda.is_available():
        parser.exit(1, "torch finds no GPU.\n")
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    room = torch.cuda.get_device_properties(0).total_memory // _BYTES_PER_WORKER
    return run_all(60 * minutes - _START_SECONDS, max(min(cores, room), 1))


if __name__ == "__main__":
    sys.exit(main())
