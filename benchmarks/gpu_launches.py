"""How many launches a large call takes on a GPU like an H100, counted without one.

The public operators and the real launch code run on meta tensors, with the default options. A torch operator
that computes, fills or copies counts as one launch, although a sort is several kernels of torch's own. With a
watchdog, the count is for queries that all finish in the first pass, and a host that learns so at once.
"""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import workbench as wb
from benchmarks.harness import Row
from workbench.dispatch.dispatcher import Dispatcher

_PROCESSORS = 132
_MILLION = 1_000_000

aten = torch.ops.aten
# These launch nothing, and are not marked as views.
_FREE = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten._unsafe_view}


class Launches(NamedTuple):
    """By the name of the Triton kernel, and of the torch operator."""

    kernels: Counter[str]
    operators: Counter[str]

    def total(self) -> int:
        return self.kernels.total() + self.operators.total()


class Case(NamedTuple):
    """`prepare` makes the inputs, and returns the call. The launches must be fewer than any `limit`."""

    work: str
    prepare: Callable[[], Callable[[], Any]]
    limit: int | None


def _clouds(count: int) -> tuple[Tensor, ...]:
    """Two parts of one tensor. Separate meta tensors have the same address, and would pass for one cloud."""
    return torch.empty(2, count, 3, device="meta").unbind()


def _farthest_points() -> Callable[[], Any]:
    points, _ = _clouds(_MILLION)
    return lambda: wb.farthest_points(points, 16_384)


def _knn_of_itself() -> Callable[[], Any]:
    points, _ = _clouds(10 * _MILLION)
    return lambda: wb.knn(points, points, 30)


def _knn() -> Callable[[], Any]:
    query, points = _clouds(10 * _MILLION)
    return lambda: wb.knn(query, points, 30)


def _closest_point() -> Callable[[], Any]:
    query, verts = _clouds(_MILLION)
    mesh = wb.Mesh(verts[: _MILLION // 2], torch.empty(_MILLION, 3, dtype=torch.int64, device="meta"))
    return lambda: wb.closest_point(query, mesh)


CASES = {
    "farthest": Case("Farthest points, 16,384 of 1,000,000", _farthest_points, 200),
    "self-query": Case("KNN, 10,000,000 points among themselves, k=30", _knn_of_itself, 50),
    "knn": Case("KNN, 10,000,000 x 10,000,000 points, k=30", _knn, 50),
    "closest": Case("Closest point, 1,000,000 queries on 1,000,000 faces", _closest_point, None),
}


def run() -> Iterator[Row]:
    if not find_spec("triton"):
        print("gpu_launches: skipped, because Triton is not installed", file=sys.stderr)
        return
    for watchdog in (False, True):
        for case in CASES.values():
            yield row(case, watchdog=watchdog)


def row(case: Case, *, watchdog: bool = False) -> Row:
    """A watchdog splits launches by design, so that row has no target."""
    launches = count_launches(case.prepare(), watchdog=watchdog)
    work = f"{case.work}, with a watchdog" if watchdog else case.work
    work += f": {launches.kernels.total():,} of Triton and {launches.operators.total():,} of torch"
    if case.limit is None or watchdog:
        return Row(work, launches.total(), "", math.nan, "launches")
    return Row(work, launches.total(), f"under {case.limit}", case.limit - 1, "launches", target=1)


def count_launches(call: Callable[[], Any], *, watchdog: bool = False) -> Launches:
    """Of a call on meta tensors."""
    launches = Launches(Counter(), Counter())
    with _as_on_a_gpu(launches.kernels, watchdog), _OperatorCounter(launches.operators):
        call()
    return launches


@contextmanager
def _as_on_a_gpu(kernels: Counter[str], watchdog: bool) -> Iterator[None]:
    from triton.runtime.jit import KernelInterface

    def launcher(kernel: Any, grid: Any) -> Callable[..., None]:
        return lambda *args, **options: kernels.update([kernel.fn.__name__])

    launch = import_module("workbench.cuda.launch")
    replacements = [
        (KernelInterface, "__getitem__", launcher),
        (Dispatcher, "route", lambda *args, **options: "cuda"),  # A warm call has no self-check.
        (Tensor, "is_meta", property(lambda _: False)),  # Or operators would skip checks and shortcuts.
        (launch, "INTERPRETED", False),
        (launch, "compute_capability", lambda: 90),
        (launch, "has_watchdog", lambda device: watchdog),
        *(
            (import_module(f"workbench.cuda.{name}"), "num_processors", lambda device: _PROCESSORS)
            for name in ("launch", "neighbors", "scan", "schedule")
        ),
    ]
    with ExitStack() as stack:
        for owner, name, replacement in replacements:
            stack.enter_context(patch.object(owner, name, replacement))
        stack.enter_context(wb.use_backend("cuda"))
        yield


class _OperatorCounter(TorchDispatchMode):
    """Looks inside our operators and torch's composite ones. Values read back are 0, and pass the checks."""

    def __init__(self, operators: Counter[str]) -> None:
        super().__init__()
        self._operators = operators

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with self:
            if func.namespace == "workbench":
                return func._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
            if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        if func is aten._local_scalar_dense.default and args[0].device.type == "meta":
            result = torch.zeros((), dtype=args[0].dtype).item()
        elif func is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
            result = torch.zeros_like(args[0], device="cpu")
        else:
            result = func(*args, **kwargs)
        tensors = [leaf for leaf in tree_leaves((args, result)) if isinstance(leaf, Tensor)]
        is_on_device = any(tensor.device.type == "meta" for tensor in tensors)
        if is_on_device and not func.is_view and func.overloadpacket not in _FREE:
            self._operators[func.overloadpacket.__name__] += 1
        return result
