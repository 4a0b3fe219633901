"""A recorded run, as the steps and curves of a timeline."""

from bisect import bisect_left
from functools import cached_property

import numpy as np

from workbench.diagnostics.recorder import RecordedStep, Recorder, loss_curves, run_status
from workbench.view import markup, palette
from workbench.view.model.arrays import Floats, as_array, finite_rows, subsample
from workbench.view.chart import Axis, Band, Curve, chart
from workbench.view.render.figure import Spec
from workbench.view.model.frame import Frame
from workbench.view.items import Place, batch_shape, item_of
from workbench.view.subject import Subject

# An exported replay leaves out evenly spaced steps to stay near this many bytes.
_EXPORT_BYTES = 25e6


class Replay:
    """The steps that a recorder had kept when this was made.

    Attributes:
        steps: Their numbers.
        first_bad, last_good, first_nonfinite: As the recorder's.
    """

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._kept = list(recorder)
        self.steps = [kept.step for kept in self._kept]
        self.first_bad, self.last_good = recorder.first_bad, recorder.last_good
        self.first_nonfinite = recorder.first_nonfinite
        self._before_nonfinite = run_status(recorder).before_nonfinite
        self._spikes = list(run_status(recorder).spikes)
        self._curves = curves = loss_curves(recorder)
        self._colors = {name: palette.CURVES[i % len(palette.CURVES)] for i, name in enumerate(curves)}
        self._frames: dict[Place, Frame] = {}

    def __getitem__(self, step: int) -> RecordedStep:
        return self._kept[self.position(step)]

    def position(self, step: int) -> int:
        """Where the kept step nearest to this one comes."""
        after = min(bisect_left(self.steps, step), len(self.steps) - 1)
        return min((after, max(after - 1, 0)), key=lambda place: abs(self.steps[place] - step))

    def exported_steps(self, current: int, coordinates: int) -> list[int]:
        """The steps that fit in a file, at so many coordinates each. Those that matter are always there."""
        most = max(2, int(_EXPORT_BYTES / (8 * coordinates + 1e5)))
        chosen = {*subsample(np.array(self.steps), most).tolist(), current, self.first_bad, self.last_good}
        chosen |= {self.first_nonfinite, self._before_nonfinite and self._before_nonfinite.step}
        return [step for step in self.steps if step in chosen]

    def timeline(self, steps: list[int]) -> Spec:
        """The canvas's `timeline` trait, for these of the kept steps."""
        bad = None if self.first_bad is None else steps.index(self.first_bad)
        return {"steps": steps, "bad": bad, "curves": self._chart}

    def status(self, step: int) -> str:
        """A step's number, its losses and its fault. It doubles as the legend of the curves."""
        kept = self[step]
        parts = [f"<b>Step {kept.step:,}</b> "]
        for name, value in kept.losses.items():
            sign = markup.sign(palette.Swatch(self._colors[name], "line"))
            parts.append(markup.block("key", sign, markup.escape(name), f" <b>{value:.3g}</b> "))
        if kept.skipped:
            parts.append(markup.badge("warning", "skipped by the gradient scaler"))
        elif kept.fault and any(spike.first <= kept.step <= spike.last for spike in self._spikes):
            parts.append(markup.badge("warning", f"a spike that passed: {kept.fault}"))
        elif kept.fault:
            parts.append(markup.badge("error", kept.fault))
        return "".join(parts)

    def settle(self, subject: Subject, step: int, place: Place) -> None:
        """Give a step's subject the frame of the whole run, and the last place of each vertex it has lost."""
        if place not in self._frames:
            good = [
                kept for kept in self._kept if kept.fault is None and not self._is_late(kept)
            ] or self._kept
            clouds = [subsample(verts, 2000) for kept in good if (verts := _verts(kept, place)) is not None]
            self._frames[place] = Frame.around(np.concatenate(clouds or [subject.verts]))
        subject.frame = self._frames[place]
        if subject.frame.holds(subject.verts).all():
            return
        subject.earlier = earlier = np.full(subject.verts.shape, np.nan)
        for kept in reversed(self._kept[: self.position(step)]):
            verts, missing = _verts(kept, place), ~finite_rows(earlier)
            if verts is None or verts.shape != earlier.shape or not missing.any():
                break
            found = missing & subject.frame.holds(verts)
            earlier[found] = verts[found]

    def _is_late(self, kept: RecordedStep) -> bool:
        """Whether a step is part of an explosion, which takes a while to be known as one."""
        return (
            self.first_bad is not None
            and self.first_bad != self.first_nonfinite
            and kept.step > self.first_bad
        )

    @cached_property
    def _chart(self) -> str:
        first, last = self.steps[0], self.steps[-1]
        lines = []
        for name, (steps, values) in self._curves.items():
            x, y = np.array(steps, dtype=np.float64), np.array(values)
            lines.append(Curve(x[x >= first], y[x >= first], self._colors[name]))
        # What comes after the fault may be huge, and must not flatten what led up to it.
        end = last if self.first_bad is None else self.first_bad
        y_axis = Axis.holding(np.concatenate([np.empty(0), *(line.y[line.x <= end] for line in lines)]))
        bands = [Band(spike.first, spike.last, "spike") for spike in self._spikes]
        if self.first_bad is not None:
            bands.append(Band(end, last, "fault"))
        bands.append(Band(first, first, "cursor"))
        name = "step" if lines else "step (no losses were logged)"
        return chart(
            lines, Axis(first, last, sorted({first, last})), y_axis if lines else Axis(0, 1, []), bands, name
        )


def _verts(kept: RecordedStep, place: Place) -> Floats | None:
    """One item's vertices at a step; None if that step's batch has no such item."""
    shape = batch_shape(kept.mesh)
    if len(shape) != len(place) or any(i >= n for i, n in zip(place, shape, strict=True)):
        return None
    return as_array(item_of(kept.mesh, place).verts)
