"""The Triton kernels on a GPU, against our CPU kernels on the same machine and against plain torch."""

import math
import sys
import time
import traceback
from collections.abc import Iterable, Iterator
from functools import partial

import torch

from benchmarks import gpu_main_job, gpu_operators, gpu_torch, shapes
from benchmarks.gpu_timing import Benchmark
from benchmarks.harness import Row

_SMALL, _MEDIUM, _LARGE = 100_000, 1_000_000, 10_000_000


def run(seconds: float = math.inf) -> Iterator[Row]:
    if not torch.cuda.is_available():
        _note("skipped, because there is no CUDA device")
        return
    device = torch.device("cuda", torch.cuda.current_device())
    _note(f"{gpu_operators.device_name(device)}. The operators' rows are on a generated knot.")
    yield from measure(plan(device), seconds)


def warm_up() -> None:
    """Fill Triton's and numba's caches, so that a later process spends its time on measuring."""
    for _ in measure(gpu_operators.benchmarks(torch.device("cuda", torch.cuda.current_device()), _SMALL)):
        pass


def plan(device: torch.device) -> list[Benchmark]:
    """The slowest come last, so that a deadline costs the fewest rows."""
    benchmarks = [*gpu_operators.benchmarks(device, _SMALL), *gpu_operators.benchmarks(device, _MEDIUM)]
    if shapes.SCAN.exists():
        benchmarks += gpu_main_job.benchmarks(device, shapes.SCAN, _SMALL)
    else:
        _note(f"skipped the main job, because {shapes.SCAN} is absent")
    benchmarks += gpu_torch.benchmarks(device, gpu_torch.SEARCHES, partial(shapes.scan, 2), picks=1000)
    return benchmarks + gpu_operators.benchmarks(device, _LARGE, main_only=True)


def measure(benchmarks: Iterable[Benchmark], seconds: float = math.inf) -> Iterator[Row]:
    """Each row as it finishes. None starts after `seconds`. Failures are raised after the last."""
    deadline, failed = time.monotonic() + seconds, []
    for work, rows in benchmarks:
        if time.monotonic() >= deadline:
            _note(f"skipped, because the time is up: {work}")
            continue
        try:
            yield from rows()
        except Exception as error:
            if _is_out_of_memory(error):
                _note(f"skipped, because it does not fit in memory: {work}")
            else:
                _note(f"FAILED: {work}\n{traceback.format_exc()}")
                failed.append(work)
        torch.cuda.empty_cache()  # Triton and cuBLAS cannot use what torch's allocator keeps.
    if failed:
        raise SystemExit("gpu: these failed:\n" + "\n".join(failed))


def _is_out_of_memory(error: Exception) -> bool:
    """Outside torch's CUDA allocator and our own check, only the message tells."""
    signs = ("out of memory", "ALLOC_FAILED", "can't allocate memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        sign in str(error) for sign in signs
    )


def _note(message: str) -> None:
    print(f"gpu: {message}", file=sys.stderr, flush=True)
