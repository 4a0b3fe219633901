"""What makes a step of a training run bad, and the words for it."""

import dataclasses
import math

from torch import Tensor

from workbench.checks import counted, nonfinite_points, preview
from workbench.diagnostics.history import RecordedStep
from workbench.mesh import Mesh, MeshBatch

_FIRST_STEPS = 4


class Growth:
    """Watches one positive measure of a run, such as the mesh's size or the loss.

    Each value is compared with the largest from the first quarter to half of the run so far. That catches a
    spike at once and exponential growth at any rate, but not polynomial growth, and not noise after
    convergence, which is small beside the start.
    """

    def __init__(self) -> None:
        self._count = 0
        self._older = self._newer = self._largest = 0.0

    def ratio(self, value: float) -> float:
        """`value` over the yardstick, or 0 while there is none."""
        return value / self._older if self._older > 0 else 0.0

    def add(self, value: float) -> None:
        self._largest = max(self._largest, abs(value))
        if self._largest == 0:
            return
        self._count += 1
        if self._count & (self._count - 1) == 0:  # A power of two.
            self._older, self._newer = self._newer or self._largest, self._largest


class Judge:
    """Judges the steps of one run, in order. `explosion` is the most that a measure may grow."""

    def __init__(self, explosion: float) -> None:
        self._explosion = explosion
        self._growth = {name: Growth() for name in ("the mesh's size", "the loss", "the gradient")}
        self._centre: Tensor | None = None
        self._first_losses: list[float] = []

    def judged(self, frame: RecordedStep, scale: float | None) -> RecordedStep:
        """The step with its `fault` or `skipped` set. `scale` is that of a gradient scaler."""
        if fault := _nonfinite_input(frame):
            return dataclasses.replace(frame, fault=fault)
        if frame.grad is not None and _overflowed(frame):
            # Once the scale is below 1, backing off has failed: the scale was never the cause.
            if scale is not None and scale >= 1:
                return dataclasses.replace(frame, skipped=True)
            return dataclasses.replace(frame, fault=_nonfinite_gradient(frame.mesh, frame.grad))
        return dataclasses.replace(frame, fault=self._explosion_in(frame))

    def _explosion_in(self, frame: RecordedStep) -> str | None:
        verts = frame.mesh.verts.reshape(-1, 3).double()
        if len(verts) == 0:
            return None
        if self._centre is None:
            self._centre = verts.mean(0)
        measures = {"the mesh's size": float((verts - self._centre).abs().max())}
        if frame.losses:
            measures["the loss"] = sum(frame.losses.values())
        if frame.grad is not None:
            measures["the gradient"] = float(frame.grad.abs().max())
        # A mesh that starts as a speck grows by any factor at first. A falling loss tells that from a fault.
        loss = measures.get("the loss", math.nan)
        if 0 < len(self._first_losses) < _FIRST_STEPS and loss < self._first_losses[-1]:
            self._growth["the mesh's size"] = Growth()
        for name, value in measures.items():
            if (ratio := self._growth[name].ratio(value)) > self._explosion:
                return f"{name} exploded to {value:.3g}, {ratio:.3g} times its largest early in the run"
        for name, value in measures.items():
            self._growth[name].add(value)
        if len(self._first_losses) < _FIRST_STEPS:
            self._first_losses.append(loss)
        return None


def first_at_fault(skipped: RecordedStep, bad: RecordedStep) -> RecordedStep:
    """The step to blame when skipped steps, from `skipped` on, end in a bad one."""
    if skipped.grad is None or _nonfinite_input(bad) or not _overflowed(bad):
        return bad
    fault = f"{_nonfinite_gradient(skipped.mesh, skipped.grad)}, which no lower loss scale cured"
    return dataclasses.replace(skipped, fault=fault, skipped=False)


def _overflowed(frame: RecordedStep) -> bool:
    return frame.grad is not None and not frame.grad.isfinite().all()


def _nonfinite_input(frame: RecordedStep) -> str | None:
    if not frame.mesh.verts.isfinite().all():
        return _located(frame.mesh, frame.mesh.verts, "non-finite vertex", "non-finite vertices")
    bad = [(name, value) for name, value in frame.losses.items() if not math.isfinite(value)]
    return ", ".join(f"{name!r} is {value}" for name, value in bad) or None


def _nonfinite_gradient(mesh: Mesh | MeshBatch, grad: Tensor) -> str:
    return f"a non-finite gradient at {_located(mesh, grad, 'vertex', 'vertices')}"


def _located(mesh: Mesh | MeshBatch, values: Tensor, singular: str, plural: str) -> str:
    """The non-finite rows of `values` (..., V, 3) in the first item that has any, in its own numbering."""
    bad = nonfinite_points(values)
    if isinstance(mesh, MeshBatch):
        rows, real = mesh._segments()[0].padded_rows()
        bad = (bad[..., rows] & real).movedim(-2, 0)
    item, *others = bad.any(-1).nonzero().tolist()
    ids = bad[tuple(item)].nonzero()[:, 0]
    where = f" of item {item[0] if len(item) == 1 else tuple(item)}" if item else ""
    where += f", and more in {counted(len(others), 'other item')}" if others else ""
    return f"{counted(len(ids), singular, plural)} ({preview(ids[:4].tolist())}){where}"
