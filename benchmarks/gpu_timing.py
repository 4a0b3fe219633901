"""Timing work on a GPU, and the same work on the CPU kernels once the two results are known to agree."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

import workbench as wb
from benchmarks.harness import Row

Call = Callable[[], Any]

CPU = torch.device("cpu")
ROUNDING = 1e-5  # The relative error allowed where two results differ only in the order of their sums.

_FEWEST_RUNS, _MOST_RUNS = 3, 200
_LEAST_SECONDS, _MOST_SECONDS = 0.25, 2.0
_CHUNK = 1 << 22  # Results are compared in parts, as two of them may not fit on the card.


class Benchmark(NamedTuple):
    """Rows that are yet to be measured. No input exists until then, so skipping them costs nothing."""

    work: str
    measure: Callable[[], list[Row]]


def against_cpu(
    work: str,
    prepare: Callable[[torch.device], Call],
    device: torch.device,
    *,
    tolerance: float = ROUNDING,
    target: float | None = None,
) -> Row:
    """The call that `prepare` makes for `device` on the Triton kernels, beside its call for the CPU.

    Both backends are asked for by name, so that a fallback is an error and not a figure.
    """
    with wb.use_backend("cuda"):
        ours = prepare(device)
        actual = ours()
    with wb.use_backend("cpu"):
        theirs = prepare(CPU)
        assert_agree(actual, theirs(), tolerance)
        del actual
        their_time = milliseconds(theirs, CPU)
    with wb.use_backend("cuda"):
        return Row(work, milliseconds(ours, device), "our CPU kernels", their_time, target=target)


def assert_agree(actual: Any, expected: Any, tolerance: float) -> None:
    """Integers must be equal. The norm of a float tensor's error may be `tolerance` times its own norm."""
    for mine, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if (mine.shape, mine.dtype) != (theirs.shape, theirs.dtype):
            raise AssertionError(f"{mine.dtype} {mine.shape} is not {theirs.dtype} {theirs.shape}")
        error = _relative_error(mine.detach(), theirs.detach())
        if not error <= (tolerance if mine.is_floating_point() else 0):  # NaN fails too.
            raise AssertionError(f"{mine.dtype} results of {mine.shape} have a relative error of {error:.1e}")


def _relative_error(actual: Tensor, expected: Tensor) -> float:
    errors = squares = 0.0
    for mine, theirs in zip(actual.flatten().split(_CHUNK), expected.flatten().split(_CHUNK), strict=True):
        mine, theirs = mine.double(), theirs.to(mine.device).double()
        # A missing neighbor's distance is inf on both sides.
        errors += torch.where(mine == theirs, 0, mine - theirs).square().sum().item()
        squares += theirs.nan_to_num(0, 0, 0).square().sum().item()
    return (errors / (squares or 1)) ** 0.5


def milliseconds(call: Call, device: torch.device) -> float:
    """The best time of a warm call, up to the end of the device's work. One that takes seconds runs once."""
    times: list[float] = []
    while not times or _needs_another_run(times):
        _synchronize(device)
        start = time.perf_counter()
        call()
        _synchronize(device)
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def _needs_another_run(times: list[float]) -> bool:
    seconds = _MOST_SECONDS if len(times) < _FEWEST_RUNS else _LEAST_SECONDS
    return len(times) < _MOST_RUNS and sum(times) < seconds


def _synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
