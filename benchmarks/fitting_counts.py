"""What a warm fitting step dispatches and synchronizes for, counted on the tests' fake GPU.

On a GPU, a step on a small mesh costs its launches and synchronizations, not its arithmetic. The counts
depend on shapes but not on values, so the kernels are not run: their results are zeros.
"""

import multiprocessing
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from itertools import product
from typing import Any, NamedTuple
from unittest.mock import Mock, patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import workbench as wb
from benchmarks.harness import Row
from workbench.ops.options import NanPolicy

MOST_OPERATORS = 149
PUBLIC_CALLS = 5
POLICIES: tuple[NanPolicy, ...] = ("raise", "propagate")
SUBJECTS = ("a Mesh", "batched vertices", "a MeshBatch")

_SAMPLES = 5000
_PROCESSORS = 40  # A T4's. The search chooses its method by their number.


class Counts(NamedTuple):
    """Of one step.

    Attributes:
        operators: The torch operators other than views. One of ours counts once.
        everything: Views too, the operators inside ours in place of those, and the Triton launches.
    """

    operators: int
    everything: int
    synchronizations: int


def run() -> Iterator[Row]:
    if not find_spec("triton"):
        print("fitting_counts: skipped, because Triton is not installed", file=sys.stderr)
        return
    counts = count_steps()
    for (subject, policy), step in counts.items():
        work = f'Fitting step on {subject}, "{policy}"'
        yield Row(f"{work}: operators other than views", step.operators, "budget", MOST_OPERATORS, "calls", 1)
        target = 1 if subject == "a Mesh" else None
        work = f"{work}: with views, inner operators and Triton launches"
        yield Row(work, step.everything, "budget", MOST_OPERATORS, "calls", target)
    most = max(step.synchronizations for step in counts.values())
    yield Row("Fitting step: synchronizations", most, "one for each public call", PUBLIC_CALLS, "calls", 1)


def count_steps() -> dict[tuple[str, NanPolicy], Counts]:
    """For each subject and policy. A device cannot be unregistered, so it gets a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_count_steps).result()


def fitting_step(subject: str, policy: NanPolicy, device: torch.device) -> Callable[[], None]:
    """Sampling, chamfer and the three mesh losses, forward and backward, on spheres of 2,562 vertices."""
    sphere = wb.examples.sphere(4)
    meshes: dict[str, wb.Mesh | wb.MeshBatch] = {
        "a Mesh": sphere,
        "batched vertices": sphere.with_verts(sphere.verts.repeat(2, 1, 1)),
        "a MeshBatch": wb.MeshBatch([sphere, sphere]),
    }
    mesh = meshes[subject].to(device)
    verts = mesh.verts.requires_grad_()
    target = torch.rand((_SAMPLES, 3) if subject == "a Mesh" else (2, _SAMPLES, 3)).to(device)

    def step() -> None:
        moved = mesh.with_verts(verts)
        loss = wb.chamfer(wb.sample_surface(moved, _SAMPLES, nan_policy=policy), target, nan_policy=policy)
        for regularizer in (wb.edge_loss, wb.laplacian_loss, wb.normal_consistency_loss):
            loss = loss + regularizer(moved, nan_policy=policy)
        torch.autograd.grad(loss, verts)

    return step


class OperatorLog(TorchDispatchMode):
    """Lists the operators that are dispatched. With `inner`, those inside ours stand in for ours."""

    def __init__(self, *, inner: bool = False) -> None:
        super().__init__()
        self.operators: list[torch._ops.OpOverload] = []
        self._inner = inner

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._inner and func.namespace == "workbench":
            with self:
                return func._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **(kwargs or {}))
        self.operators.append(func)
        return func(*args, **(kwargs or {}))


def _count_steps() -> dict[tuple[str, NanPolicy], Counts]:
    from tests.cuda import fake_device  # Importing it registers the device.

    counts = {}
    with _without_kernels() as launch, fake_device.attached(), wb.use_backend("cuda"):
        for subject, policy in product(SUBJECTS, POLICIES):
            step = fitting_step(subject, policy, fake_device.DEVICE)
            step()
            with OperatorLog() as outer:
                step()
            launch.reset_mock()
            fake_device.syncs.clear()
            with OperatorLog(inner=True) as inner:
                step()
            operators = sum(not operator.is_view for operator in outer.operators)
            counts[subject, policy] = Counts(
                operators, len(inner.operators) + launch.call_count, len(fake_device.syncs)
            )
    return counts


@contextmanager
def _without_kernels() -> Iterator[Mock]:
    """The launch code runs as on a GPU, but its launches only go to the mock that this yields."""
    from tests.cuda import fake_device
    from workbench.dispatch import device_status
    from workbench.portable import graph

    run_operator, launch = fake_device.run, Mock()

    def run_zeroed(operator: Any, args: Any, kwargs: Any) -> Any:
        result = run_operator(operator, args, kwargs)
        if "empty" in operator.name() and isinstance(result, fake_device.DeviceTensor):
            result.held.zero_()
        return result

    replacements = {
        "tests.cuda.fake_device.run": run_zeroed,
        "workbench.cuda.launch.Kernel.launch": launch,
        "workbench.cuda.launch.INTERPRETED": False,
        "workbench.cuda.neighbors.num_processors": lambda _: _PROCESSORS,
        "workbench.cuda.scan.num_processors": lambda _: _PROCESSORS,
        "workbench.dispatch.self_check.passes": lambda *_: True,
        # Edges have to be real, as their number is a shape. Only the first step derives them.
        "workbench.cuda.graph.mesh_edges": graph.mesh_edges,
        "workbench.cuda.graph.face_edges": graph.face_edges,
        "workbench.cuda.graph.adjacency": graph.adjacency,
    }
    device_status.status(fake_device.DEVICE).launch_failure = None
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(patch(name, replacement))
        yield launch
