"""What makes a step of a training run bad, and the words for it."""

import dataclasses
import math
from typing import Any

from torch import Tensor

from workbench.checks import counted, nonfinite_points, preview
from workbench.diagnostics.recorder.growth import Growth, Yardstick
from workbench.diagnostics.recorder.history import RecordedStep
from workbench.dispatch.indexing import sum_into
from workbench.mesh import Mesh, MeshBatch

_SIZE, _LOSS, _GRADIENT = "the mesh's size", "the loss", "the gradient"
_FIRST_STEPS = 4
_NEAR = 0.1  # A mesh is still at its start while no vertex has moved by this share of its size.
_SETTING_OFF = 5  # Times its earlier distance from there. Steady motion gives 3.


class Start:
    """Tells when a mesh is only now leaving the place where it started.

    The loss of a mesh that starts at an optimum grows by any factor once the optimizer's steps reach their
    usual length, which a warm-up can put off for long. That is harmless while the mesh has barely moved.
    """

    def __init__(self, verts: Tensor | None, size: float) -> None:
        self._verts, self._size, self._drift = verts, size, Yardstick()

    def is_being_left(self, verts: Tensor) -> bool:
        if self._verts is None:
            return False
        same_shape = verts.shape == self._verts.shape
        drift = float((verts - self._verts).abs().max()) if same_shape else math.inf
        if drift >= _NEAR * self._size:
            self._verts = None
            return False
        earlier = self._drift.value
        self._drift.add(drift)
        return drift > _SETTING_OFF * earlier


class Judge:
    """Judges the steps of one run, in order. `explosion` is the most that a measure may grow."""

    def __init__(self, explosion: float) -> None:
        self._explosion = explosion
        self._growth = {name: Growth(noisy=name != _SIZE) for name in (_SIZE, _LOSS, _GRADIENT)}
        self._centre: Tensor | None = None
        self._start = Start(None, 0.0)
        self._first_losses: list[float] = []

    def judged(self, frame: RecordedStep, scale: float | None) -> tuple[RecordedStep, RecordedStep | None]:
        """The step with its `fault` or `skipped` set. `scale` is that of a gradient scaler.

        For a good step on the way to an explosion, also the step with the fault that it would then have.
        """
        if fault := _nonfinite_input(frame):
            return dataclasses.replace(frame, fault=fault), None
        if frame.grad is not None and _overflowed(frame):
            # Once the scale is below 1, backing off has failed: the scale was never the cause.
            if scale is not None and scale >= 1:
                return dataclasses.replace(frame, skipped=True), None
            return dataclasses.replace(frame, fault=_nonfinite_gradient(frame.mesh, frame.grad)), None
        measures = self._measures(frame)
        self._make_allowances(frame, measures)
        if self._growth[_SIZE].has_grown(measures.get(_SIZE, 0.0), math.sqrt(self._explosion)):
            self._growth[_LOSS].settle()  # A loss that leaps together with the mesh was not small by chance.
        for name, value in measures.items():
            self._growth[name].look(value, self._explosion)
        if exploded := [name for name in measures if self._growth[name].exploded]:
            for growth in self._growth.values():
                growth.settle()
            return self._blamed(frame, exploded[0], measures), None
        for name, value in measures.items():
            self._growth[name].accept(value, self._explosion)
        surging = [name for name in measures if self._growth[name].surging]
        return frame, self._blamed(frame, surging[0], measures) if surging else None

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_start" in state:
            vars(self).update(state)
            return
        Judge.__init__(self, state["_explosion"])  # As release 0.1.0 stored it.
        self._centre, self._first_losses = state["_centre"], state["_first_losses"]
        for name, stored in state["_growth"].items():
            self._growth[name].resume(stored._count, stored._largest)

    def _measures(self, frame: RecordedStep) -> dict[str, float]:
        verts = frame.mesh.verts.reshape(-1, 3).double()
        measures = {}
        if len(verts):
            is_first = self._centre is None
            self._centre = verts.mean(0) if self._centre is None else self._centre
            measures[_SIZE] = float((verts - self._centre).abs().max())
            if is_first:
                self._start = Start(frame.mesh.verts, measures[_SIZE])
        if frame.losses:
            measures[_LOSS] = sum(frame.losses.values())
        if frame.grad is not None and frame.grad.numel():
            measures[_GRADIENT] = float(frame.grad.abs().max())
        return measures

    def _make_allowances(self, frame: RecordedStep, measures: dict[str, float]) -> None:
        """For the ways in which a healthy run grows by any factor at first."""
        if self._start.is_being_left(frame.mesh.verts):
            for name in measures.keys() - {_SIZE}:
                self._growth[name].excuse(measures[name])
        if len(self._first_losses) < _FIRST_STEPS:
            # A falling loss tells a mesh that starts as a speck from a fault.
            loss = measures.get(_LOSS, math.nan)
            if self._first_losses and loss < min(self._first_losses):
                self._growth[_SIZE] = Growth(noisy=False)
            self._first_losses.append(loss)

    def _blamed(self, frame: RecordedStep, name: str, measures: dict[str, float]) -> RecordedStep:
        ratio = self._growth[name].ratio
        fault = f"{name} exploded to {measures[name]:.3g}, {ratio:.3g} times its largest early in the run"
        return dataclasses.replace(frame, fault=fault)


def is_nonfinite(frame: RecordedStep) -> bool:
    """Whether a step has NaN or infinity that no gradient scaler has dealt with."""
    return not frame.skipped and (_nonfinite_input(frame) is not None or _overflowed(frame))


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
        items = mesh.segments()[0]
        counts = sum_into(bad.long(), items.owners, len(items.counts))
        item, *others = counts.movedim(-1, 0).nonzero().tolist()
        own = bad[tuple(item[1:])].narrow(0, *items.span(item[0]))
    else:
        item, *others = bad.any(-1).nonzero().tolist()
        own = bad[tuple(item)]
    ids = own.nonzero()[:, 0]
    where = f" of item {item[0] if len(item) == 1 else tuple(item)}" if item else ""
    where += f", and more in {counted(len(others), 'other item')}" if others else ""
    return f"{counted(len(ids), singular, plural)} ({preview(ids[:4].tolist())}){where}"
