"""Keeping a training run, to see afterwards where it went wrong."""

import operator
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from workbench.checkpoints import State, make_state, public_class, read_state
from workbench.checks import counted, preview
from workbench.diagnostics.recorder.divergence import StepChecker
from workbench.diagnostics.recorder.gradient_hook import GradientHook
from workbench.diagnostics.recorder.history import (
    LossHistory,
    LossPoint,
    RecordedStep,
    StepHistory,
    by_step_number,
    share_topologies,
)
from workbench.diagnostics.recorder.status import RunStatus
from workbench.diagnostics.snapshots import cpu_copy, snapshot
from workbench.diagnostics.table import SummaryTable
from workbench.mesh import MeshLike, as_mesh

Losses = Tensor | float | Mapping[str, Tensor | float]

_MAX_SHOWN_SPIKES = 5
_NO_GRADIENT_NOTE = (
    "No gradient arrived, so none was checked. Watch the mesh that the loss is computed from, "
    "and log it after backward()."
)


@public_class()
class Recorder:
    """A training run's meshes, gradients and losses, in bounded memory.

    A step is bad if its vertices, loss or gradient are non-finite or have exploded. An explosion from which
    the run recovers is listed in `spikes`, and does not count as `first_bad`.

    It keeps evenly spaced steps, fewer of them as the run grows. It always keeps the last good step, the
    first bad one, the first non-finite one with the step before it, and the latest.

    Args:
        max_steps: The most steps to keep, at least 3.
        max_bytes: The most memory for their tensors. The steps above are kept even beyond these bounds.
        explosion: How many times its largest value early in the run makes the mesh's size, the loss or the
            gradient count as exploded. `math.inf` leaves only what is non-finite.

    Example:
        >>> verts, recorder = torch.eye(3, requires_grad=True), wb.Recorder()
        >>> for step in range(4):
        ...     recorder.watch(verts)
        ...     loss = (verts.sum() - step - 1).abs().sqrt()
        ...     loss.backward()
        ...     recorder.log(verts, loss)
        ...     verts.grad = None
        >>> recorder.last_good, recorder.first_bad
        (1, 2)
        >>> recorder[2].fault
        'a non-finite gradient at 3 vertices (0, 1, 2)'
    """

    def __init__(self, *, max_steps: int = 200, max_bytes: float = 256e6, explosion: float = 100.0) -> None:
        for name, value, minimum in ("max_steps", max_steps, 3), ("max_bytes", max_bytes, 0):
            if not value >= minimum:
                raise ValueError(f"Recorder: {name} must be at least {minimum}, not {value}.")
        if not explosion > 1:
            raise ValueError(f"Recorder: explosion must be above 1, not {explosion}.")
        # Python floats, because a NumPy number would keep `torch.load` from opening the recorder.
        self._checker = StepChecker(float(explosion))
        self._step_history = StepHistory(float(max_steps), float(max_bytes))
        self._loss_history = LossHistory()
        self._status = RunStatus()
        self._hook = GradientHook()
        self._latest: RecordedStep | None = None
        self._num_logged = 0
        self._has_watched = False
        self._has_seen_gradient = False

    def watch(self, mesh: MeshLike) -> None:
        """Capture the gradient of these vertices in the next `backward()`, for `log`.

        Call it at every step for a network's output. For a parameter, once is enough.
        """
        verts = as_mesh(mesh).verts
        if verts.requires_grad:
            self._hook.attach(verts)
            self._has_watched = True
        elif torch.is_grad_enabled():
            raise ValueError(
                "Recorder.watch: these vertices do not require grad, so no gradient will reach them. "
                "Pass the mesh that the loss is computed from, or call only log."
            )

    def log(
        self, mesh: MeshLike, losses: Losses | None = None, *, step: int | None = None, scaler: Any = None
    ) -> None:
        """Record a step. Call it after `backward()` and before the optimizer moves the vertices.

        Args:
            mesh: A mesh, a point cloud, or a batch of either.
            losses: A scalar, or a dict of the terms that add up to the loss.
            step: The step's number, which must exceed the previous one. By default steps count up from 0.
            scaler: The `torch.amp.GradScaler`, if any. The gradient is then unscaled, and an overflow that
                the scaler answers by backing off is not a bad step.
        """
        mesh = as_mesh(mesh)
        terms = _as_loss_terms(losses)
        step = self._next_step_number(step)
        grad, loss_scale = self._unscaled_gradient(mesh.verts, scaler)
        mesh_copy = snapshot(mesh, None if self._latest is None else self._latest.mesh)
        checked = self._checker.check(RecordedStep(step, mesh_copy, grad, terms), loss_scale)
        self._latest = checked.record
        self._num_logged += 1
        self._has_seen_gradient |= grad is not None
        spike_start = self._status.update(checked)
        if terms:
            self._loss_history.add(LossPoint(step, terms))
        self._step_history.add(checked.record, self._pinned_steps(), spike_start)

    @property
    def first_bad(self) -> int | None:
        """The number of the step at which the run went bad, or None.

        That is the first non-finite step, or the start of an explosion from which the run has not recovered.
        """
        failure = self._status.failure
        return None if failure is None else failure.first.step

    @property
    def last_good(self) -> int | None:
        """The number of the last good step before `first_bad`, or of the run if none is bad, or None."""
        return _step_number(self._status.last_good)

    @property
    def first_nonfinite(self) -> int | None:
        """The number of the first step with NaN or infinity, or None. An explosion may have led up to it."""
        return _step_number(self._status.first_nonfinite)

    @property
    def spikes(self) -> list[int]:
        """The number of the first step of each explosion from which the run recovered: the latest 1,000."""
        return [spike.first for spike in self._status.spikes]

    @property
    def steps(self) -> list[int]:
        """The numbers of the steps that are kept, in order."""
        return list(self._kept_steps())

    def __getitem__(self, step: int) -> RecordedStep:
        """The kept step of this number."""
        kept = self._kept_steps()
        if step is None or operator.index(step) not in kept:
            listed = preview(list(kept), 8) or "none"
            raise KeyError(f"Step {step} is not among those kept ({listed}). See recorder.steps.")
        return kept[operator.index(step)]

    def __iter__(self) -> Iterator[RecordedStep]:
        return iter(self._kept_steps().values())

    def __len__(self) -> int:
        return len(self._kept_steps())

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def __getstate__(self) -> State:
        """The gradient hook is left out, because it belongs to a tensor of this process."""
        own_attributes = vars(Recorder())
        return make_state(
            checker=self._checker.to_state(),
            steps=self._step_history.to_state(),
            losses=self._loss_history.to_state(),
            status=self._status.to_state(),
            latest=self._latest,
            num_logged=self._num_logged,
            was_watching=self._has_watched,
            has_seen_gradient=self._has_seen_gradient,
            # What a subclass or a user has added.
            attributes={name: value for name, value in vars(self).items() if name not in own_attributes},
        )

    def __setstate__(self, state: State) -> None:
        state = read_state(Recorder, state)
        vars(self).update(state["attributes"])
        self._checker = StepChecker.from_state(state["checker"])
        self._step_history = StepHistory.from_state(state["steps"])
        self._loss_history = LossHistory.from_state(state["losses"])
        self._status = RunStatus.from_state(state["status"])
        self._hook = GradientHook()
        self._latest = state["latest"]
        self._num_logged = state["num_logged"]
        self._has_watched = state["was_watching"]
        self._has_seen_gradient = state["has_seen_gradient"]
        share_topologies(self._kept_steps().values())

    def _pinned_steps(self) -> list[RecordedStep]:
        """The steps that are kept even beyond the bounds."""
        return [] if self._latest is None else [self._latest, *self._status.steps_to_keep()]

    def _kept_steps(self) -> dict[int, RecordedStep]:
        history = self._step_history
        return by_step_number([*history.evenly_spaced, *history.spike_starts, *self._pinned_steps()])

    def _next_step_number(self, step: int | None) -> int:
        if step is None:
            return 0 if self._latest is None else self._latest.step + 1
        if not hasattr(step, "__index__"):
            raise TypeError(f"Recorder.log: step must be an integer, not {step!r}.")
        if self._latest is not None and step <= self._latest.step:
            raise ValueError(
                f"Recorder.log: step {step} does not come after step {self._latest.step}. "
                "Count steps across epochs, leave step out, or make a new Recorder for a new run."
            )
        return operator.index(step)

    def _unscaled_gradient(self, verts: Tensor, scaler: Any) -> tuple[Tensor | None, float | None]:
        """A copy of this step's gradient (..., V, 3), and the loss scale that was divided out of it."""
        if scaler is not None and not hasattr(scaler, "get_scale"):
            raise TypeError(f"Recorder.log: scaler must be a GradScaler, not a {type(scaler).__name__}.")
        if scaler is not None and not scaler.is_enabled():
            scaler = None
        self._hook.scaler = scaler
        grad, loss_scale = self._hook.pop()
        if grad is None and scaler is None and (verts.is_leaf or verts.retains_grad):
            grad = verts.grad  # With a scaler, there is no telling whether this is unscaled yet.
        if grad is None:
            return None, None
        if grad.shape != verts.shape:
            raise ValueError(
                f"Recorder.log: these vertices have shape {tuple(verts.shape)}, but the watched ones "
                f"{tuple(grad.shape)}. Log the mesh that you watch."
            )
        grad = cpu_copy(grad.to_dense())
        if scaler is None:
            return grad, None
        if loss_scale is None:
            loss_scale = scaler.get_scale()
        return grad.to(torch.promote_types(grad.dtype, torch.float32)) / loss_scale, loss_scale

    def _table(self) -> SummaryTable:
        status = self._status
        title = f"Recorder: {counted(self._num_logged, 'step')} logged, {len(self):,} kept"
        spikes = status.spikes[-_MAX_SHOWN_SPIKES:]
        rows = [
            ["spike", spike.describe_steps(), _format_total(spike.losses), spike.fault] for spike in spikes
        ]
        notes = []
        if status.spikes:
            notes.append(f"It recovered from {counted(status.num_spikes, 'spike')}. See recorder.spikes.")
        if status.failure is None:
            title += ", no lasting fault" if status.spikes else ", none bad"
            if self._num_logged and self._has_watched and not self._has_seen_gradient:
                notes.append(_NO_GRADIENT_NOTE)
        else:
            steps_by_label = {"last good": status.failure.before, "first bad": status.failure.first}
            if self.first_nonfinite != self.first_bad:
                steps_by_label["first non-finite"] = status.first_nonfinite
            for label, record in steps_by_label.items():
                if record is not None:
                    rows.append([label, str(record.step), _format_total(record.losses), record.fault or ""])
            notes.append(
                f"Replay it with wb.show(recorder), look at recorder[{self.first_bad}].mesh and .grad, "
                "or rerun under wb.trace_nan()."
            )
        return SummaryTable(title, ["", "Step", "Loss", "Fault"], rows, "\n".join(notes))


def run_status(recorder: Recorder) -> RunStatus:
    """A recorder's spikes and failure with their records, for viewers. Users see only step numbers."""
    return recorder._status


def loss_curves(recorder: Recorder) -> dict[str, tuple[list[int], list[float]]]:
    """The step numbers and the values of each term of the loss, for viewers.

    A short run has all of its steps. A long one has the extremes of each stretch, and the kept steps.
    """
    losses_by_step = dict(recorder._loss_history.points())
    losses_by_step |= {record.step: record.losses for record in recorder}
    curves: dict[str, tuple[list[int], list[float]]] = {}
    for step in sorted(losses_by_step):
        for name, value in losses_by_step[step].items():
            steps, values = curves.setdefault(name, ([], []))
            steps.append(step)
            values.append(value)
    return curves


def _step_number(record: RecordedStep | None) -> int | None:
    return None if record is None else record.step


def _format_total(losses: dict[str, float]) -> str:
    return f"{sum(losses.values()):.3g}" if losses else "-"


def _as_loss_terms(losses: Losses | None) -> dict[str, float]:
    if losses is None:
        return {}
    if not isinstance(losses, Mapping):
        losses = {"loss": losses}
    return {str(name): _as_float(name, value) for name, value in losses.items()}


def _as_float(name: str, value: Any) -> float:
    try:
        return float(value.detach() if isinstance(value, Tensor) else value)
    except (TypeError, ValueError, RuntimeError):
        actual = f"of shape {tuple(value.shape)}" if hasattr(value, "shape") else f"a {type(value).__name__}"
        raise ValueError(
            f"Recorder.log: {name!r} must be one real number, but is {actual}. "
            "Pass a scalar or a dict of scalars."
        ) from None
