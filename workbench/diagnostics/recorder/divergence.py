"""Deciding whether one step of a training run is bad, and describing its fault."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from torch import Tensor

from workbench.checkpoints import State
from workbench.checks import counted, nonfinite_points, preview
from workbench.diagnostics.recorder.explosion import Baseline, ExplosionDetector
from workbench.diagnostics.recorder.history import RecordedStep
from workbench.dispatch.indexing import scatter_sum
from workbench.mesh import Mesh, MeshBatch

# The measures of a step that can explode, and what a message calls each.
_MEASURE_LABELS = {"size": "the mesh's size", "loss": "the loss", "gradient": "the gradient"}

# During this many steps, a mesh may grow by any factor if its loss is falling.
_FREE_GROWTH_STEPS = 4
# A mesh is near its initial position until a vertex has moved by this fraction of its size.
_NEAR_START_FRACTION = 0.1
# It is speeding up if its displacement is this many times the baseline. Constant speed gives 3.
_ACCELERATION_RATIO = 5


class CheckedStep(NamedTuple):
    """The result of `StepChecker.check`.

    Attributes:
        record: The step, with its `fault` or `skipped` set.
        record_if_surge_explodes: For a good step in a surge, the same step with the fault that it gets if the
            surge ends in an explosion. Otherwise None.
    """

    record: RecordedStep
    record_if_surge_explodes: RecordedStep | None = None


@dataclass
class WarmupDetector:
    """Detects that a mesh is only now speeding away from its initial position.

    The loss of a mesh that starts at an optimum grows by any factor once the optimizer's steps reach their
    usual length, which a warm-up can delay for long. That is harmless while the mesh has barely moved.
    """

    _initial_verts: Tensor | None = None  # None before the first step, and once the mesh has moved away.
    _initial_size: float = 0.0
    _displacement: Baseline = field(default_factory=Baseline)

    def update(self, verts: Tensor) -> bool:
        """Take the next step's vertices. Returns whether they are near the start, and speeding up."""
        if self._initial_verts is None:
            return False
        displacement = math.inf
        if verts.shape == self._initial_verts.shape:
            displacement = float((verts - self._initial_verts).abs().max())
        if displacement >= _NEAR_START_FRACTION * self._initial_size:
            self._initial_verts = None
            return False
        earlier_displacement = self._displacement.value
        self._displacement.add(displacement)
        return displacement > _ACCELERATION_RATIO * earlier_displacement

    def to_state(self) -> State:
        return {
            "initial_verts": self._initial_verts,
            "initial_size": self._initial_size,
            "displacement": self._displacement.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["initial_verts"], state["initial_size"], Baseline.from_state(state["displacement"]))


class StepChecker:
    """Checks the steps of one run, in order, for non-finite values and for explosions.

    Args:
        explosion: The factor by which the mesh's size, the loss and the gradient may grow.
    """

    def __init__(self, explosion: float) -> None:
        self._explosion = explosion
        # A loss or a gradient can be small by chance. The size of a mesh is not noisy in that way.
        self._detectors = {name: ExplosionDetector(is_calibrating=name != "size") for name in _MEASURE_LABELS}
        self._center: Tensor | None = None  # (3,) the first mesh's centroid, from which sizes are measured.
        self._warmup = WarmupDetector()
        self._first_losses: list[float] = []

    def check(self, record: RecordedStep, loss_scale: float | None) -> CheckedStep:
        """Check the next step. `loss_scale` is the scale of the gradient scaler, if there is one."""
        if fault := _describe_nonfinite_forward(record):
            return CheckedStep(dataclasses.replace(record, fault=fault))
        if _has_nonfinite_gradient(record):
            # Once the scale is below 1, lowering it has failed: the scale was never the cause.
            if loss_scale is not None and loss_scale >= 1:
                return CheckedStep(dataclasses.replace(record, skipped=True))
            return CheckedStep(dataclasses.replace(record, fault=_describe_nonfinite_gradient(record)))
        return self._check_for_explosion(record)

    def to_state(self) -> State:
        return {
            "explosion": self._explosion,
            "detectors": {name: detector.to_state() for name, detector in self._detectors.items()},
            "center": self._center,
            "warmup": self._warmup.to_state(),
            "first_losses": self._first_losses,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        checker = cls(state["explosion"])
        for name in _MEASURE_LABELS:
            checker._detectors[name] = ExplosionDetector.from_state(state["detectors"][name])
        checker._center = state["center"]
        checker._warmup = WarmupDetector.from_state(state["warmup"])
        checker._first_losses = state["first_losses"]
        return checker

    def _check_for_explosion(self, record: RecordedStep) -> CheckedStep:
        measures, detectors = self._measure(record), self._detectors
        self._allow_early_growth(record, measures)
        if detectors["size"].exceeds_baseline(measures.get("size", 0.0), math.sqrt(self._explosion)):
            # A loss that jumps together with the mesh was not small by chance.
            detectors["loss"].stop_calibrating()
        for name, value in measures.items():
            detectors[name].check(value, self._explosion)

        if exploded := [name for name in measures if detectors[name].has_exploded]:
            for detector in detectors.values():
                detector.stop_calibrating()
            return CheckedStep(self._with_explosion_fault(record, exploded[0], measures))
        for name, value in measures.items():
            detectors[name].accept(value, self._explosion)
        if surging := [name for name in measures if detectors[name].is_surging]:
            return CheckedStep(record, self._with_explosion_fault(record, surging[0], measures))
        return CheckedStep(record)

    def _measure(self, record: RecordedStep) -> dict[str, float]:
        """The measures that this step has. The first step with vertices also fixes the center."""
        verts = record.mesh.verts.reshape(-1, 3).double()
        measures = {}
        if len(verts):
            is_first = self._center is None
            if self._center is None:
                self._center = verts.mean(0)
            measures["size"] = float((verts - self._center).abs().max())
            if is_first:
                self._warmup = WarmupDetector(record.mesh.verts, measures["size"])
        if record.losses:
            measures["loss"] = sum(record.losses.values())
        if record.grad is not None and record.grad.numel():
            measures["gradient"] = float(record.grad.abs().max())
        return measures

    def _allow_early_growth(self, record: RecordedStep, measures: dict[str, float]) -> None:
        """Allow for the two ways in which a healthy run grows by any factor at first."""
        is_warming_up = self._warmup.update(record.mesh.verts)
        if is_warming_up:
            for name in measures.keys() - {"size"}:
                self._detectors[name].treat_as_normal(measures[name])
        if len(self._first_losses) < _FREE_GROWTH_STEPS:
            # A mesh that starts tiny grows to its proper size. The falling loss shows that this is no fault.
            loss = measures.get("loss", math.nan)
            if self._first_losses and loss < min(self._first_losses):
                self._detectors["size"] = ExplosionDetector(is_calibrating=False)
            self._first_losses.append(loss)

    def _with_explosion_fault(
        self, record: RecordedStep, name: str, measures: dict[str, float]
    ) -> RecordedStep:
        label, ratio = _MEASURE_LABELS[name], self._detectors[name].ratio
        fault = f"{label} exploded to {measures[name]:.3g}, {ratio:.3g} times its largest early in the run"
        return dataclasses.replace(record, fault=fault)


def is_nonfinite(record: RecordedStep) -> bool:
    """Whether a step has NaN or infinity that no gradient scaler has dealt with."""
    if record.skipped:
        return False
    return _describe_nonfinite_forward(record) is not None or _has_nonfinite_gradient(record)


def blame_first_skipped_step(first_skipped: RecordedStep, bad: RecordedStep) -> RecordedStep | None:
    """`first_skipped` with a fault, if the skipped steps from it on and `bad` all have the same cause.

    That is so if `bad` has only a non-finite gradient: the scaler has lowered its scale in vain.
    """
    if first_skipped.grad is None or _describe_nonfinite_forward(bad) or not _has_nonfinite_gradient(bad):
        return None
    fault = f"{_describe_nonfinite_gradient(first_skipped)}, which no lower loss scale cured"
    return dataclasses.replace(first_skipped, fault=fault, skipped=False)


def _has_nonfinite_gradient(record: RecordedStep) -> bool:
    return record.grad is not None and not record.grad.isfinite().all()


def _describe_nonfinite_forward(record: RecordedStep) -> str | None:
    """The fault of a step whose vertices or losses are not finite, or None."""
    mesh = record.mesh
    if not mesh.verts.isfinite().all():
        return _describe_nonfinite_rows(mesh, mesh.verts, "non-finite vertex", "non-finite vertices")
    faults = [f"{name!r} is {value}" for name, value in record.losses.items() if not math.isfinite(value)]
    return ", ".join(faults) or None


def _describe_nonfinite_gradient(record: RecordedStep) -> str:
    assert record.grad is not None
    vertices = _describe_nonfinite_rows(record.mesh, record.grad, "vertex", "vertices")
    return f"a non-finite gradient at {vertices}"


def _describe_nonfinite_rows(mesh: Mesh | MeshBatch, values: Tensor, singular: str, plural: str) -> str:
    """List the non-finite rows of `values` (..., V, 3) in the first item with any, in its own numbering."""
    mask = nonfinite_points(values)
    if isinstance(mesh, MeshBatch):
        segments = mesh.segments()[0]
        counts = scatter_sum(mask.long(), segments.item_ids, len(segments.counts))
        item, *other_items = counts.movedim(-1, 0).nonzero().tolist()
        item_mask = mask[tuple(item[1:])].narrow(0, *segments.span(item[0]))
    else:
        item, *other_items = mask.any(-1).nonzero().tolist()
        item_mask = mask[tuple(item)]
    rows = item_mask.nonzero()[:, 0]
    text = f"{counted(len(rows), singular, plural)} ({preview(rows[:4].tolist())})"
    if item:
        text += f" of item {item[0] if len(item) == 1 else tuple(item)}"
    if other_items:
        text += f", and more in {counted(len(other_items), 'other item')}"
    return text
