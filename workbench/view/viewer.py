"""`show`: a picture of anything, which a training loop can redraw."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import traitlets

from workbench.diagnostics.defects import describe_counts, worst_severity
from workbench.diagnostics.recorder import Recorder
from workbench.mesh import Mesh
from workbench.mesh.tensors import TensorLike
from workbench.torch_internals import dispatch_modes_disabled
from workbench.view import needles, palette
from workbench.view.model.arrays import finite_rows
from workbench.view.base import BaseViewer
from workbench.view.widgets.canvas import Canvas
from workbench.view.widgets.controls import Controls, Readout, Widget, column, row
from workbench.view.exhibit import Exhibit, Quantity, exhibit
from workbench.view.render.figure import Spec
from workbench.view.gradient import Gradient
from workbench.view.inspector import Reading
from workbench.view.items import Items, public
from workbench.view.widgets.outcome import Notices
from workbench.view.paint import Paint
from workbench.view.panels.panel import Contribution
from workbench.view.scene.placement import Placement
from workbench.view.scene.reduction import MAX_FACES
from workbench.view.replay import Replay
from workbench.view.scene.layers import Drawing, Key, Lines
from workbench.view.subject import Subject
from workbench.view.widgets.traits import Checked, as_integer

Values = TensorLike | str | None
Per = Literal["vertex", "face"] | None


def show(
    thing: Any, *, values: Values = None, vectors: Values = None, per: Per = None, max_faces: int = MAX_FACES
) -> "Viewer":
    """Draw a mesh, cloud, batch, path, report, gradient flow or recorder, with its defects marked.

    Args:
        thing: A batch opens on its first bad item, and a recorder, with a timeline, on its first bad step.
        values: To color it by: a number (N,) or a color (N, 3) from 0 to 1 for each vertex or each face, or
            a name in `vertex_data` or `face_data`. By default its "colors", if it has any.
        vectors: (N, 3) to draw as lines, for each vertex or each face, or such a name.
        per: "vertex" or "face", for a mesh that has as many of one as of the other, or a name in both.
        max_faces: A mesh with more faces, or a cloud with over a quarter as many points, is drawn reduced.

    Example:
        >>> ball = wb.examples.sphere(2)
        >>> viewer = wb.show(ball, values=ball.verts[:, 2])
        >>> viewer.update(2 * ball.verts, vectors=ball.verts)
        >>> viewer
        Viewer(162 vertices, 320 faces)
    """
    return Viewer(thing, values=values, vectors=vectors, per=per, max_faces=max_faces)


class Viewer(BaseViewer):
    """The picture that `show` makes. Leave it at the end of a cell to display it.

    Every control is a trait, linked to it both ways.

    Attributes:
        item: The index into a batch; None for one mesh.
        marks: The report keys of the defects that are marked. By default, all.
        defect: The one that the camera has flown to, as (key, position), or None. A bare key is its first.
        selected: ("vertex", i), ("face", i), ("edge", (i, j)) or None. A bare index is a vertex.
        up: The upright axis, "z" or "y".
        color, lines: Whether values are shown as color, and vectors as lines.
        term: The term of the loss whose gradient is shown; None for their sum.
        step: A recorder's step. It moves to the nearest that was kept.
        playing: Whether the timeline is playing.
        error: What went wrong in the last redraw, or None. Read-only.
    """

    step = Checked(None).tag(setting=True)
    playing = traitlets.Bool(False)

    def __init__(
        self,
        thing: Any,
        *,
        values: Values = None,
        vectors: Values = None,
        per: Per = None,
        max_faces: int = MAX_FACES,
    ) -> None:
        super().__init__("show", max_faces)
        self._latest: Exhibit | Replay | None = None  # What was last passed in, drawn or not.
        self._replay: Replay | None = None
        self._gradient: Gradient | None = None
        self._table = Readout()
        # trace_nan would take the viewer's look at a NaN for the making of one.
        with dispatch_modes_disabled():
            shown = self._prepare("show", thing, values, vectors, per)
        self._open(shown, fresh=True)

    def update(
        self, thing: Any = None, *, values: Values = None, vectors: Values = None, per: Per = None
    ) -> None:
        """Show something else in the same view, from the same camera. Call it as often as you like.

        It takes what `show` takes. Bare vertices of the same shape keep the faces; nothing keeps the mesh, or
        reads the recorder again. Values and vectors last until the next call.

        Drawing gets at most a fifth of the time. A call that comes too soon only copies its tensors, and the
        last call is always drawn.
        """
        with self._lock, dispatch_modes_disabled():
            shown = self._prepare("update", thing, values, vectors, per)
            self._throttle.submit(lambda: self._open(shown))

    def __repr__(self) -> str:
        with self._lock:
            self._throttle.flush()
            defects = describe_counts({key: len(ids) for key, ids in self._subject.found.items()})
            return f"Viewer({'; '.join(filter(None, [', '.join(self._details()), defects]))})"

    def _prepare(
        self, function: str, thing: Any, values: Values, vectors: Values, per: Per
    ) -> Exhibit | Replay:
        """Check and copy the arguments, which is all that cannot wait."""
        latest = self._latest
        if thing is None and isinstance(latest, Replay):
            thing = latest.recorder
        if not isinstance(thing, Recorder | Replay):
            shown = latest if isinstance(latest, Exhibit) else None
            self._latest = exhibit(function, thing, values, vectors, per, shown)
        elif values is None and vectors is None:
            self._latest = thing if isinstance(thing, Replay) else Replay(thing)
        else:
            raise ValueError(
                f"{function}: a recorder shows its own gradients, so it takes no values or vectors. "
                "To draw them on one step, pass recorder[step].mesh."
            )
        return self._latest

    def _open(self, shown: Exhibit | Replay, *, fresh: bool = False) -> None:
        with dispatch_modes_disabled(), self._holding(redraw=True):
            self._replay = shown if isinstance(shown, Replay) and shown.steps else None
            if self._replay is None:
                self.step, self.playing = None, False
                empty = Exhibit(Mesh(np.empty((0, 3))), "No steps yet")
                self._take(shown if isinstance(shown, Exhibit) else empty, fresh=fresh)
            else:
                bad = self._replay.first_bad
                self.step = self._replay.steps[-1] if bad is None else bad
                self._take(self._recorded(), fresh=fresh)

    def _recorded(self) -> Exhibit:
        assert self._replay is not None
        return replace(exhibit("show", self._replay[self.step], None, None, None, None), name="Replay")

    def _take(self, shown: Exhibit, *, fresh: bool = False) -> None:
        """Make this the exhibit. The item stays, unless it is sound and another has just gone bad."""
        before = None if fresh else self._items
        self._exhibit, self._items = shown, Items(shown.whole, shown.name, shown.grad)
        items, place = self._items, None if before is None else before.place(self.item)
        if before is None or before.shape != items.shape or (items.shape and items.bad and not before.bad):
            place = items.first
        self.item = public(place or ())
        self._choose_subject(
            None if before is None else self._subject, same=self._drawn.get("item") == self.item
        )

    def _choose_subject(self, previous: Subject | None, *, same: bool) -> None:
        """`same` tells whether the previous subject was this item, at an earlier time."""
        place = self._items.place(self.item)
        self._subject = subject = Subject(self._items[place], self._max_faces, previous)
        self._gradient = self._exhibit.gradient(self._items, place)
        self._chosen = self.step, self.item
        if self._replay is not None:
            self._replay.settle(subject, self.step, place)
        elif previous is not None and same:
            subject.follow(previous)

    def _react(self, changed: set[str]) -> None:
        if self._chosen[0] != self.step:
            self._take(self._recorded())
        elif self._chosen[1] != self.item:
            self._choose_subject(self._subject, same=False)
        if "item" in changed and "selected" not in changed:
            self.selected = None
        if self.term not in (None, *self._terms()):
            self.term = None

    def _contribute(self, placement: Placement, notices: Notices) -> Contribution:
        shown, place = self._exhibit, self._items.place(self.item)
        added, self._table.html = Contribution(), ""
        if self._gradient is not None:
            added = self._gradient.draw(placement, self.term, lines=self.lines and shown.vectors is None)
            self._table.html = self._gradient.table(self.term) if shown.terms else ""
        if (quantity := shown.values) is not None and self._has(quantity):
            values = quantity.of(self._items, place)
            added.paint = Paint.linear(quantity.name, values, quantity.element)
            if not quantity.is_stored:
                added.readings.append(Reading("Value", quantity.element, values))
        if (quantity := shown.vectors) is not None and self._has(quantity):
            vectors = quantity.of(self._items, place)
            added.readings.append(Reading("Vector", quantity.element, vectors))
            if self.lines:
                added.drawing += needles.field(placement, "Vectors", "vector", vectors, quantity.element)
            if len(broken := np.flatnonzero(~finite_rows(vectors))):
                label, marker = "NaN or infinite vectors", palette.NONFINITE_VALUE
                marks = placement.marks(label, quantity.element, broken, marker)
                added.drawing += Drawing([marks], [Key(marker, label, f"{len(broken):,}")])
        return added

    def _has(self, quantity: Quantity) -> bool:
        """False for data that only other items of a batch have. Their NaN filler is no fault of this one."""
        mesh = self._subject.mesh
        stored = mesh.face_data if quantity.element == "face" else mesh.vertex_data
        return not quantity.is_stored or quantity.name in stored

    def _terms(self) -> list[str]:
        return [] if self._gradient is None else list(self._gradient.terms)

    def _details(self) -> list[str]:
        return super()._details() + ([] if self.step is None else [f"step {self.step:,}"])

    def _remarks(self) -> list[str]:
        fault = None if self._replay is None else self._replay[self.step].fault
        return super()._remarks() + ([f"Fault: {fault}"] if fault else [])

    def _lists_defects(self) -> bool:
        """A replay has no list, since its view would change width whenever the list came or went."""
        return worst_severity(self._subject.found) in ("error", "warning") and self._replay is None

    def _printed(self) -> tuple[str, str]:
        return self._table.html + self._defects.html * self._lists_defects(), ""

    def _state(self) -> Spec:
        state, replay = super()._state(), self._replay
        if replay is None:
            return {**state, "timeline": {}}
        position = replay.position(self.step)
        overlay = {**state["overlay"], "status": replay.status(self.step), "position": position}
        return {**state, "overlay": overlay, "timeline": replay.timeline(replay.steps), "position": position}

    def _exported(self) -> tuple[Spec, list[Spec]]:
        replay = self._replay
        if replay is None:
            return super()._exported()
        size = sum(layer.positions.size for layer in self._scene.layers if not isinstance(layer, Lines))
        steps = replay.exported_steps(self.step, size)
        # A twin walks through the steps, so that this viewer's page stays as it is.
        twin, frames = Viewer(replay, max_faces=self._max_faces), []
        twin.marks, twin.up, twin.color, twin.lines = self.marks, self.up, self.color, self.lines
        for position, step in enumerate(steps):
            twin.step = step
            if twin._items.shape == self._items.shape:
                twin.item = self.item
            state = BaseViewer._exported(twin)[0]
            overlay = {**state["overlay"], "status": replay.status(step), "position": position}
            drawing = {name: state[name] for name in ("figure", "topology")}
            frames.append({**drawing, "overlay": overlay, "header": twin._header.html})
        position = steps.index(self.step)
        return {
            **self._state(),
            **frames[position],
            "timeline": replay.timeline(steps),
            "position": position,
        }, frames

    def _in_header(self, controls: Controls) -> list[Widget]:
        return [
            controls.only_if(
                lambda: self._exhibit.values or self._gradient, controls.toggle("color", "Color")
            ),
            controls.only_if(
                lambda: self._exhibit.vectors or self._gradient, controls.toggle("lines", "Lines")
            ),
        ]

    def _lay_out(self, controls: Controls, canvas: Canvas) -> list[Widget]:
        traitlets.link((self, "playing"), (canvas, "playing"))
        canvas.observe(self._seek, "position")
        table = controls.only_if(
            lambda: self._table.html, controls.readout(self._table, "gradients", buttons=True)
        )
        defects = controls.only_if(
            self._lists_defects, controls.readout(self._defects, "defects", buttons=True)
        )
        side = column("side", column("panel", table, defects))
        return [
            row("body", canvas, controls.only_if(lambda: self._table.html or self._lists_defects(), side))
        ]

    def _seek(self, change: traitlets.Bunch) -> None:
        if self._replay is not None and 0 <= change.new < len(self._replay.steps):
            self.step = self._replay.steps[change.new]

    @traitlets.validate("step")
    def _check_step(self, proposal: traitlets.Bunch) -> int | None:
        replay, step = self._replay, proposal.value
        if replay is None:
            if step is not None:
                raise traitlets.TraitError("step must be None, since no recorded steps are being shown.")
            return None
        try:
            return replay.steps[replay.position(as_integer(step))]
        except TypeError:
            raise traitlets.TraitError(f"step must be the number of a recorded step, not {step!r}.") from None

    @traitlets.validate("playing")
    def _check_playing(self, proposal: traitlets.Bunch) -> bool:
        if proposal.value and self._replay is None:
            raise traitlets.TraitError("playing must be False, since no recorded steps are being shown.")
        return proposal.value
