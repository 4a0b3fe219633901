"""From a state and what a viewer computed for it to the content of the page."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Generic

import numpy as np

from workbench.diagnostics.defects import DEFECTS
from workbench.view.model import transitions
from workbench.view.model.batch import Batch, Item
from workbench.view.model.cache import Cache
from workbench.view.model.frame import Frame
from workbench.view.model.inspection import Fact, describe_geometry, format_numbers, listed_quantities
from workbench.view.model.replay import Replay
from workbench.view.model.selection import defects_of, find_rows
from workbench.view.model.state import Style, ViewState
from workbench.view.model.structure import Structure
from workbench.view.model.transitions import State
from workbench.view.render import markup, summaries
from workbench.view.render.content import Column, Content, Spec, Table, Timeline
from workbench.view.render.notices import Notices
from workbench.view.render.timeline import loss_chart, step_status
from workbench.view.scene.builder import Annotation, Arrangement, SceneBuilder
from workbench.view.scene.defects import defect_label
from workbench.view.scene.layers import Cell, Scene
from workbench.view.scene.reduction import Budget
from workbench.view.scene.selection import follow_camera

_DEFECT_LABELS = {defect_label(key) for key in DEFECTS}
# About the size of a pixel in the first view, in radii of the frame.
_PIXEL = 1 / 200


@dataclass(frozen=True, eq=False)
class Computed:
    """What a viewer has computed for one state.

    Attributes:
        described: The name of the structure that the header and the side bar are about.
        default_styles: Of the structures, until the user changes them.
        batch: The one that `item` indexes.
        html: For the side bar and the foot, by place.
        lists_defects: Whether the side bar lists the defects, so that the legend need not.
        facts: More rows for the card of the selected element.
        describe_sample: The rows for the card of a surface sample; None if there is no such sample.
        notes: More for the legend to say.
        code: The Python that computes what is shown.
        idle_work: What to run when the controls are at rest, before one more redraw.
    """

    structures: Mapping[str, Structure] = field(default_factory=dict)
    cells: tuple[Cell, ...] = (Cell("", ()),)
    described: str | None = None
    default_styles: Mapping[str, Style] = field(default_factory=dict)
    annotations: Mapping[str, Annotation] = field(default_factory=dict)
    batch: Batch | None = None
    replay: Replay | None = None
    html: Mapping[str, str] = field(default_factory=dict)
    chart: Spec = field(default_factory=dict)
    lists_defects: bool = False
    facts: list[Fact] = field(default_factory=list)
    describe_sample: Callable[[int], list[Fact] | None] = lambda _: None
    notes: list[str] = field(default_factory=list)
    code: str = ""
    idle_work: Callable[[], None] | None = None


@dataclass(frozen=True, eq=False)
class Snapshot(Generic[State]):
    """One redraw: its settled state, what it was made from, and what came of it."""

    state: State
    computed: Computed
    arrangement: Arrangement
    content: Content
    title: str
    details: list[str]

    @property
    def described(self) -> Structure | None:
        name = self.computed.described
        return None if name is None else self.computed.structures[name]

    def with_html(self, **html: str) -> "Snapshot[State]":
        return replace(self, content=replace(self.content, html={**self.content.html, **html}))


class Presenter:
    """Makes one snapshot after another, and keeps what they have in common."""

    def __init__(self, budget: Budget) -> None:
        self._builder, self._cache = SceneBuilder(budget), Cache()

    def present(
        self, state: State, changed: Set[str], previous: Computed, computed: Computed, notices: Notices
    ) -> Snapshot[State]:
        """`changed` names the fields that the user has set since the `previous` redraw."""
        structures = computed.structures
        if previous.structures.keys() - structures.keys():
            self._cache = Cache()  # It would keep a removed structure in memory.
        frames = tuple(
            dict.fromkeys(each.frame for each in _visible(state, structures) or structures.values())
        )
        fitted = self._cache.get("frame", frames, lambda: Frame.union(frames))
        arrangement = Arrangement(
            structures, computed.cells, fitted, computed.described, computed.annotations
        )

        state = transitions.follow_styles(state, computed.default_styles)
        state = transitions.follow_quantities(state, changed, previous.structures, structures)
        state = transitions.follow_up_axis(state, previous.structures, structures)
        state = transitions.follow_frame(state, changed, previous.structures, structures, fitted)
        if state.selected and state.selected[0] == "sample":
            exists = state.structure == computed.described and computed.describe_sample(state.selected[1])
            state = state if exists else replace(state, selected=None)
        state = follow_camera(state, changed, *self._builder.selected_spot(state, arrangement))

        scene = self.scene(state, computed, arrangement)
        described = None if computed.described is None else structures[computed.described]
        title, details = _title(computed, described), _details(state, computed, described)
        html = {
            **computed.html,
            "header": summaries.header(title, details, described),
            "legend": _legend(scene, computed),
            "card": self._card(state, computed),
            "messages": notices.html(),
        }
        timeline = None
        if (replay := computed.replay) is not None and state.step is not None:
            html["status"] = step_status(replay, state.step, replay.tangles(state.item))
            timeline = self.timeline(replay, replay.steps, state.step, state.item)
        return Snapshot(
            state, computed, arrangement, Content(scene, html, computed.chart, timeline), title, details
        )

    def scene(self, state: ViewState, computed: Computed, arrangement: Arrangement) -> Scene:
        scene = self._builder.build(state, arrangement)
        notes = computed.notes + _too_small_notes(state, computed.structures) + scene.drawing.notes
        return replace(scene, drawing=replace(scene.drawing, notes=notes))

    def timeline(self, replay: Replay, steps: list[int], step: int, item: Item) -> Timeline:
        """One item's timeline over these of the kept steps."""
        tangles = replay.tangles(item)
        first_bad = None if replay.first_bad is None else steps.index(replay.first_bad)
        first_tangled = None if tangles.first is None else steps.index(tangles.first)
        chart = self._cache.get("loss chart", (replay, tangles), lambda: loss_chart(replay, tangles))
        return Timeline(steps, steps.index(step), first_bad, chart, first_tangled)

    def tables(self, snapshot: Snapshot[State]) -> list[Table]:
        """What the cards would say, for every vertex and face that is drawn."""
        state, tables = snapshot.state, []
        for name, structure in snapshot.computed.structures.items():
            if not state.styles[name].visible:
                continue
            geometry, body = (
                structure.geometry,
                self._builder.place(state, snapshot.arrangement, structure).body,
            )
            vertices = np.sort(body.vertices) if body.note else np.arange(len(geometry.verts))
            corners = geometry.user_ids("vertex", geometry.faces[body.face_ids])
            for element, rows, first in [
                ("vertex", vertices, Column("Position", geometry.verts[vertices], geometry.frame.digits)),
                ("face", body.face_ids, Column("Corners", corners, 0)),
            ]:
                listed = listed_quantities(structure, element, state)
                columns = [Column(label, each.values[rows], each.digits) for label, each in listed]
                tables.append(Table(name, element, geometry.user_ids(element, rows), [first, *columns]))
        return tables

    def _card(self, state: ViewState, computed: Computed) -> str:
        selected = state.selected
        if selected is None or state.structure is None:
            return ""
        structure, element = computed.structures[state.structure], selected[0]
        geometry = structure.geometry
        is_alone = all(each.geometry is geometry for each in computed.structures.values())
        owner = "" if is_alone else structure.name
        if (rows := find_rows(geometry, selected)) is None:
            return summaries.card(selected, owner, [], computed.describe_sample(selected[1]) or [])
        defects, facts = self._cache.get(
            "card",
            (geometry, selected),
            lambda: (defects_of(geometry, element, rows), describe_geometry(geometry, element, rows)),
        )
        listed = listed_quantities(structure, element, state)
        if "nonfinite_vertices" in defects:
            # Nothing can be measured there, so a panel's value is only a filler.
            listed = [(label, each) for label, each in listed if each.origin != "computed"]
        values = [(label, format_numbers(each.values[rows[0]], each.digits)) for label, each in listed]
        return summaries.card(selected, owner, defects, [*facts, *values, *computed.facts])


def _visible(state: ViewState, structures: Mapping[str, Structure]) -> list[Structure]:
    return [each for name, each in structures.items() if state.styles[name].visible]


def _too_small_notes(state: ViewState, structures: Mapping[str, Structure]) -> list[str]:
    """Things in different units, or far apart, would otherwise leave an empty picture with no reason."""
    sized = [each for each in _visible(state, structures) if each.frame.has_extent]
    names = [each.name for each in sized if each.frame.radius < _PIXEL * state.frame.radius]
    return [f"Too small to see at this scale: {', '.join(names)}. Hide the others."] if names else []


def _title(computed: Computed, described: Structure | None) -> str:
    if described is None:
        return "Nothing to show"
    if described.title:
        return described.title
    if described.name != "mesh":
        return described.name
    return "Point cloud" if described.geometry.is_cloud else "Mesh"


def _details(state: ViewState, computed: Computed, described: Structure | None) -> list[str]:
    details = [] if described is None else [described.geometry.size]
    if (batch := computed.batch) is not None and batch.has_several:
        errors = f"{len(batch.with_errors):,}" if batch.with_errors else "none"
        warnings = f", {len(batch.with_warnings):,} with warnings" if batch.with_warnings else ""
        details.append(
            f"item {state.item} of {' x '.join(map(str, batch.shape))}, {errors} with errors{warnings}"
        )
    if state.step is not None:
        details.append(f"step {state.step:,}")
    return details


def _legend(scene: Scene, computed: Computed) -> str:
    entries = scene.drawing.legend
    if computed.lists_defects:
        entries = [e for e in entries if e.structure != computed.described or e.label not in _DEFECT_LABELS]
    return markup.legend(replace(scene.drawing, legend=entries))
