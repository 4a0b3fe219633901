"""Keeping a training run, to see afterwards where it went wrong."""

import operator
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from workbench.checks import counted, preview
from workbench.diagnostics.recorder.divergence import Judge
from workbench.diagnostics.recorder.history import (
    Curve,
    Frames,
    Point,
    RecordedStep,
    by_step,
    share_topologies,
)
from workbench.diagnostics.recorder.verdict import Verdict
from workbench.diagnostics.recorder.watching import Watch
from workbench.diagnostics.snapshots import copy_of, snapshot
from workbench.diagnostics.table import Table
from workbench.mesh import MeshLike, as_mesh

Losses = Tensor | float | Mapping[str, Tensor | float]

_SHOWN_SPIKES = 5
_NO_GRADIENT = (
    "No gradient arrived, so none was checked. Watch the mesh that the loss is computed from, "
    "and log it after backward()."
)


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
        for name, value, least in ("max_steps", max_steps, 3), ("max_bytes", max_bytes, 0):
            if not value >= least:
                raise ValueError(f"Recorder: {name} must be at least {least}, not {value}.")
        if not explosion > 1:
            raise ValueError(f"Recorder: explosion must be above 1, not {explosion}.")
        self._judge = Judge(float(explosion))  # A NumPy number would keep `torch.load` from opening it.
        self._watch, self._frames, self._curve = Watch(), Frames(float(max_steps), float(max_bytes)), Curve()
        self._count = 0
        self._watched = self._caught = False  # Whether any gradient was ever asked for, and ever arrived.
        self._latest: RecordedStep | None = None
        self._verdict = Verdict()

    def watch(self, mesh: MeshLike) -> None:
        """Catch the gradient of these vertices in the next `backward()`, for `log`.

        Call it at every step for a network's output. For a parameter, once is enough.
        """
        verts = as_mesh(mesh).verts
        if verts.requires_grad:
            self._watch.follow(verts)
            self._watched = True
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
            step: Its number, above the last one. By default the next, from 0.
            scaler: The `torch.amp.GradScaler`, if any. The gradient is then unscaled, and an overflow that
                the scaler answers by backing off is not a bad step.
        """
        mesh, values, step = as_mesh(mesh), _as_losses(losses), self._next_step(step)
        grad, scale = self._gradient(mesh.verts, scaler)
        copy = snapshot(mesh, None if self._latest is None else self._latest.mesh)
        frame, surge = self._judge.judged(RecordedStep(step, copy, grad, values), scale)
        self._latest = frame
        self._count += 1
        self._caught |= grad is not None
        spike = self._verdict.note(frame, surge)
        if values:
            self._curve.add(Point(step, values))
        self._frames.add(frame, self._pinned(), spike)

    @property
    def first_bad(self) -> int | None:
        """The number of the step at which the run went bad, or None.

        That is the first non-finite step, or the start of an explosion from which the run has not recovered.
        """
        return _number(self._verdict.turn and self._verdict.turn.bad)

    @property
    def last_good(self) -> int | None:
        """The number of the last good step before `first_bad`, or of the run if none is bad, or None."""
        return _number(self._verdict.last_good)

    @property
    def first_nonfinite(self) -> int | None:
        """The number of the first step with NaN or infinity, or None. An explosion may have led up to it."""
        return _number(self._verdict.first_nonfinite)

    @property
    def spikes(self) -> list[int]:
        """The number of the first step of each explosion from which the run recovered: the latest 1,000."""
        return [spike.first for spike in self._verdict.spikes]

    @property
    def steps(self) -> list[int]:
        """The numbers of the steps that are kept, in order."""
        return list(self._kept())

    def __getitem__(self, step: int) -> RecordedStep:
        """The kept step of this number."""
        kept = self._kept()
        if step is None or operator.index(step) not in kept:
            listed = preview(list(kept), 8) or "none"
            raise KeyError(f"Step {step} is not among those kept ({listed}). See recorder.steps.")
        return kept[operator.index(step)]

    def __iter__(self) -> Iterator[RecordedStep]:
        return iter(self._kept().values())

    def __len__(self) -> int:
        return len(self._kept())

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_verdict" not in state:  # As release 0.1.0 stored it.
            marks = [vars(self).pop(name) for name in ("_last_good", "_first_bad", "_first_skip")]
            kept = by_step(filter(None, [*self._frames.kept, *marks, self._latest]))
            self._verdict = Verdict()
            self._verdict.resume(list(kept.values()), *marks)
        share_topologies(self)

    def _curves(self) -> dict[str, tuple[list[int], list[float]]]:
        """Each term's steps and values: all of a short run, or the extremes and the kept steps."""
        points = dict(self._curve.points()) | {frame.step: frame.losses for frame in self}
        curves: dict[str, tuple[list[int], list[float]]] = {}
        for step in sorted(points):
            for name, value in points[step].items():
                steps, values = curves.setdefault(name, ([], []))
                steps.append(step)
                values.append(value)
        return curves

    def _pinned(self) -> list[RecordedStep]:
        return [] if self._latest is None else [self._latest, *self._verdict.needed()]

    def _kept(self) -> dict[int, RecordedStep]:
        return by_step([*self._frames.kept, *self._frames.spikes, *self._pinned()])

    def _next_step(self, step: int | None) -> int:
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

    def _gradient(self, verts: Tensor, scaler: Any) -> tuple[Tensor | None, float | None]:
        """The unscaled gradient, and the scale if there was one."""
        if scaler is not None and not hasattr(scaler, "get_scale"):
            raise TypeError(f"Recorder.log: scaler must be a GradScaler, not a {type(scaler).__name__}.")
        self._watch.scaler = scaler = scaler if scaler is not None and scaler.is_enabled() else None
        grad, scale = self._watch.take()
        if grad is None and scaler is None and (verts.is_leaf or verts.retains_grad):
            grad = verts.grad  # With a scaler, there is no telling whether this is unscaled yet.
        if grad is None:
            return None, None
        if grad.shape != verts.shape:
            raise ValueError(
                f"Recorder.log: these vertices have shape {tuple(verts.shape)}, but the watched ones "
                f"{tuple(grad.shape)}. Log the mesh that you watch."
            )
        grad = copy_of(grad.to_dense())
        if scaler is None:
            return grad, None
        scale = scaler.get_scale() if scale is None else scale
        return grad.to(torch.promote_types(grad.dtype, torch.float32)) / scale, scale

    def _table(self) -> Table:
        verdict = self._verdict
        title = f"Recorder: {counted(self._count, 'step')} logged, {len(self):,} kept"
        spikes = verdict.spikes[-_SHOWN_SPIKES:]
        rows = [["spike", spike.span(), _total(spike.losses), spike.fault] for spike in spikes]
        notes = []
        if verdict.spikes:
            notes.append(f"It recovered from {counted(verdict.spike_count, 'spike')}. See recorder.spikes.")
        if verdict.turn is None:
            title += ", no lasting fault" if verdict.spikes else ", none bad"
            if self._count and self._watched and not self._caught:
                notes.append(_NO_GRADIENT)
        else:
            marks = {"last good": verdict.turn.good, "first bad": verdict.turn.bad}
            if self.first_nonfinite != self.first_bad:
                marks["first non-finite"] = verdict.first_nonfinite
            for name, frame in marks.items():
                if frame is not None:
                    rows.append([name, str(frame.step), _total(frame.losses), frame.fault or ""])
            notes.append(
                f"Replay it with wb.show(recorder), look at recorder[{self.first_bad}].mesh and .grad, "
                "or rerun under wb.trace_nan()."
            )
        return Table(title, ["", "Step", "Loss", "Fault"], rows, "\n".join(notes))


def _number(frame: RecordedStep | None) -> int | None:
    return None if frame is None else frame.step


def _total(losses: dict[str, float]) -> str:
    return f"{sum(losses.values()):.3g}" if losses else "-"


def _as_losses(losses: Losses | None) -> dict[str, float]:
    terms = {} if losses is None else losses if isinstance(losses, Mapping) else {"loss": losses}
    values = {}
    for name, value in terms.items():
        try:
            values[str(name)] = float(value.detach() if isinstance(value, Tensor) else value)
        except (TypeError, ValueError, RuntimeError):
            kind = (
                f"of shape {tuple(value.shape)}" if hasattr(value, "shape") else f"a {type(value).__name__}"
            )
            raise ValueError(
                f"Recorder.log: {name!r} must be one real number, but is {kind}. "
                "Pass a scalar or a dict of scalars."
            ) from None
    return values
