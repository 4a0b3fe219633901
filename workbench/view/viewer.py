"""`show`: a picture of anything, which a training loop can redraw."""

from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

import traitlets

from workbench.diagnostics.defects import describe_counts, worst_severity
from workbench.view.model.batch import as_integer
from workbench.view.model.geometry import Geometry
from workbench.view.model.inputs import Values, is_by_structure
from workbench.view.model.state import Layout, ViewState
from workbench.view.model.structure import Structure
from workbench.view.model.transitions import follow_batch
from workbench.view.render import markup, summaries
from workbench.view.render.notices import Notices
from workbench.view.render.presenter import Computed
from workbench.view.scene.body import default_styles
from workbench.view.scene.layers import Cell
from workbench.view.scene.reduction import MAX_FACES
from workbench.view.widgets.base import BaseViewer, Per
from workbench.view.widgets.canvas import Canvas
from workbench.view.widgets.controls import Controls, Widget, column, row
from workbench.view.widgets.traits import Checked

Limits = tuple[float | None, float | None] | None


def show(
    thing: Any,
    *,
    values: Values = None,
    vectors: Values = None,
    per: Per = None,
    layout: Layout = "overlay",
    cmap: Any = None,
    limits: Limits = None,
    max_faces: int = MAX_FACES,
) -> "Viewer":
    """Draw a mesh, cloud, batch, path, report, gradient flow or recorder, or a dict of several by name.

    Defects are marked. A batch opens on its first bad item, and a recorder on its first bad step. The result
    of `compare` is drawn as an error map.

    Args:
        values: To color it by: a number or label (N,) or a color (N, 3) from 0 to 1 for each vertex or each
            face, or a name in `vertex_data` or `face_data`. A dict gives several by name or, if its keys are
            those of `thing`, gives each thing its own. By default its "colors", if it has any.
        vectors: (N, 3) to draw as lines, for each vertex or each face, in any of the same forms.
        per: "vertex" or "face", for a mesh that has as many of one as of the other, or a name in both.
        layout: Several things are drawn as an "overlay", or in a "grid" with one camera and one color scale.
        cmap: A matplotlib color map or its name, or a list of colors.
        limits: The values at the ends of the color map. None stands for an automatic end.
        max_faces: A mesh with more faces, or a cloud with 2.5 times as many points, is drawn reduced.

    Example:
        >>> ball = wb.examples.sphere(2)
        >>> viewer = wb.show({"prediction": ball, "target": ball.with_verts(1.5 * ball.verts)})
        >>> viewer.update(1.2 * ball.verts, vectors=ball.verts)
        >>> viewer["target"].opacity = 0.2
        >>> viewer
        Viewer(prediction: 162 vertices, 320 faces; with target)
    """
    return Viewer(
        thing,
        values=values,
        vectors=vectors,
        per=per,
        layout=layout,
        cmap=cmap,
        limits=limits,
        max_faces=max_faces,
    )


class Viewer(BaseViewer[ViewState]):
    """The picture that `show` makes. Leave it at the end of a cell to display it.

    Every control is a trait, linked to it both ways. `viewer[name]` has those of one mesh or cloud.

    Attributes:
        item: The index into a batch; None for one mesh.
        structure: The name of the mesh or cloud that `defect` and `selected` refer to.
        marks: The report keys of the defects that are marked. By default, all.
        defect: The one that the camera has flown to, as (key, position), or None. A bare key is its first.
        selected: ("vertex", i), ("face", i), ("edge", (i, j)) or None. A bare index is a vertex.
        quantity, vector_quantity: The names of what is shown as color, and as lines.
        color, lines: Whether those are shown.
        term: The term of the loss whose gradient is shown; None for their sum.
        layout, cmap, limits: As in `show`.
        clip: A clipping plane, as (axis, coordinate). ("x", 0.2) hides x > 0.2, and ("-x", 0.2) the rest.
        up: The upright axis, "z" or "y".
        axes: Whether the axes and the scale bar are drawn.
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
        layout: Layout = "overlay",
        cmap: Any = None,
        limits: Limits = None,
        max_faces: int = MAX_FACES,
    ) -> None:
        super().__init__("show", ViewState(), max_faces)
        with self._holding():
            try:
                self.layout, self.cmap, self.limits = layout, cmap, limits
            except traitlets.TraitError as error:
                raise ValueError(f"show: {error}") from None
        self._accept("show", self._by_name("show", thing), values, vectors, per)

    def update(
        self, thing: Any = None, *, values: Values = None, vectors: Values = None, per: Per = None
    ) -> None:
        """Show something else in the same view, from the same camera. Call it as often as you like.

        It takes what `show` takes. A dict replaces the things of its names, and anything else replaces the
        first that is not called "target". Bare vertices of the same shape keep the faces; nothing keeps the
        mesh, or reads the recorder again. A thing's values and vectors last until it is next replaced, or
        given others by its name.

        Drawing gets at most a fifth of the time. A call that comes too soon only copies its tensors, and the
        last call is always drawn.
        """
        things = self._by_name("update", thing)
        by_structure = [given for given in (values, vectors) if is_by_structure(given, {*self, *things})]
        if kept := {name: None for given in by_structure for name in given if name in self}:
            things = kept if thing is None else {**kept, **things}
        self._accept("update", things, values, vectors, per)

    @property
    def first_tangled(self) -> int | None:
        """In a replay, the first kept step at which faces of the item on show intersect. Otherwise None."""
        with self._lock:
            snapshot = self._current()
            replay = snapshot.computed.replay
            return None if replay is None else replay.tangles(snapshot.state.item).first

    def __repr__(self) -> str:
        snapshot = self._current()
        if (described := snapshot.described) is None:
            return "Viewer()"
        parts = [", ".join(snapshot.details)]
        parts.append(describe_counts({key: len(rows) for key, rows in described.geometry.defects.items()}))
        if others := [name for name in self if name != described.name]:
            parts = [f"{described.name}: {parts[0]}", parts[1], f"with {', '.join(others)}"]
        return f"Viewer({'; '.join(filter(None, parts))})"

    def _by_name(self, function: str, thing: Any) -> Mapping[str, Any]:
        if not isinstance(thing, dict):
            main = next(iter(self._sources.names), "mesh")
            return {"mesh" if main == "target" and thing is not None else main: thing}
        if not thing:
            raise ValueError(f"{function}: the dict is empty, so there is nothing to show.")
        return thing

    def _prepare(self, state: ViewState, changed: Set[str]) -> tuple[ViewState, Mapping[str, Geometry]]:
        previous, replay = self._snapshot.computed, self._sources.replay
        if replay is not previous.replay:
            state = replace(state, step=None if replay is None else replay.first_shown)
        batch = self._sources.batch(state.step)
        state = replace(
            state, item=None if batch is None else follow_batch(state.item, previous.batch, batch)
        )
        structures = self._sources.structures(state.item, state.step, state.term)
        if state.term not in _term_names(structures):
            state = replace(state, term=None)
        return state, {name: structure.geometry for name, structure in structures.items()}

    def _compute(self, state: ViewState, notices: Notices) -> Computed:
        structures, replay = (
            self._sources.structures(state.item, state.step, state.term),
            self._sources.replay,
        )
        if state.structure is None:
            return Computed()
        described = structures[state.structure]
        geometry, gradient = described.geometry, described.gradient
        # A replay has no side bar, since its view would change width whenever that came or went.
        lists_defects = replay is None and worst_severity(geometry.defects) in ("error", "warning")
        html = {}
        if gradient is not None and replay is None:
            largest = summaries.largest_gradients(
                described.name, geometry, gradient.term(state.term), state.selected
            )
            html["panel"] = (summaries.term_table(gradient, state.term) if gradient.terms else "") + largest
        if described.figures:
            html["panel"] = "".join(
                markup.title("Between the surfaces" if len(structures) == 1 else name)
                + markup.facts(each.figures)
                for name, each in structures.items()
                if each.figures
            )
        if lists_defects:
            html["summary"] = summaries.defect_list(geometry, state.marks, state.defect, can_fix=False)

        cells: tuple[Cell, ...] = (Cell("", tuple(structures)),)
        if state.layout == "grid" and len(structures) > 1:
            cells = (
                tuple(
                    Cell(name, (name,)) for name in self if name in structures and state.styles[name].visible
                )
                or cells
            )
        opaque = list(structures) if state.layout == "grid" else list(structures)[:1]
        return Computed(
            structures,
            cells,
            described.name,
            default_styles(structures, opaque, is_color_on=state.color),
            batch=self._sources.batch(state.step),
            replay=replay,
            html=html,
            lists_defects=lists_defects,
            notes=[f"{name} has no item {state.item}." for name in self if name not in structures],
        )

    def _publish(self, notices: Notices) -> None:
        self.playing &= self._snapshot.computed.replay is not None
        super()._publish(notices)

    def _term_names(self) -> list[str]:
        return _term_names(self._snapshot.computed.structures)

    def _lay_out(self, controls: Controls, canvas: Canvas) -> list[Widget]:
        traitlets.link((self, "playing"), (canvas, "playing"))
        controls.on_input(canvas, self._seek, "position")
        gradients = controls.readout("panel", "gradients", has_buttons=True)
        defects = controls.readout("summary", "defects", has_buttons=True)
        side = column("side", column("panel", gradients, defects))
        return [
            row("body", canvas, controls.only_if(lambda snapshot: any(snapshot.computed.html.values()), side))
        ]

    def _seek(self, position: int) -> None:
        replay = self._snapshot.computed.replay
        if replay is not None and 0 <= position < len(replay.steps):
            self.step = replay.steps[position]

    @traitlets.validate("step")
    def _check_step(self, proposal: traitlets.Bunch) -> int | None:
        replay, step = self._snapshot.computed.replay, proposal.value
        if replay is None:
            if step is not None:
                raise traitlets.TraitError("step must be None, since no recorded steps are being shown.")
            return None
        try:
            return replay[as_integer(step)].step
        except TypeError:
            raise traitlets.TraitError(f"step must be the number of a recorded step, not {step!r}.") from None

    @traitlets.validate("playing")
    def _check_playing(self, proposal: traitlets.Bunch) -> bool:
        if proposal.value and self._snapshot.computed.replay is None:
            raise traitlets.TraitError("playing must be False, since no recorded steps are being shown.")
        return proposal.value


def _term_names(structures: Mapping[str, Structure]) -> list[str]:
    return [name for each in structures.values() if each.gradient is not None for name in each.gradient.terms]
