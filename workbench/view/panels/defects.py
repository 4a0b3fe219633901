"""The list of the input's defects, and the buttons that repair them."""

from collections.abc import Collection
from typing import Any

from workbench.diagnostics.repair import DEFAULT_FIXES, FIXES, Repaired, describe_actions, describe_remaining
from workbench.view.panels.panel import PanelInput, PanelOutput
from workbench.view.panels.state import MESH
from workbench.view.render import markup, summaries
from workbench.view.render.presenter import Snapshot
from workbench.view.widgets.controls import Controls, Widget, row, styled

# A cut can open a surface, and a point may be sound apart from one value. These must be asked for by name.
_BY_NAME_ONLY = ("nonmanifold_edges", "nonfinite_data")


def next_repairs(found: Collection[str], asked: Collection[str]) -> tuple[str, ...]:
    """What a button fixes next: the defaults of `repair`, and after those, whatever else does no harm."""
    skipped = {*asked, *_BY_NAME_ONLY}
    if {"nonmanifold_edges", "nonmanifold_vertices"} & {*asked}:
        skipped.add("duplicate_vertices")  # These make copies on purpose.
    keys = tuple(key for key in found if key in FIXES and key not in skipped)
    return DEFAULT_FIXES if set(keys) & set(DEFAULT_FIXES) else keys


class DefectsPanel:
    def widgets(self, controls: Controls) -> list[Widget]:
        """The buttons keep their places, so that the second click of a double-click finds no other there."""
        defaults, warnings = (
            controls.button("Repair", "fix", *DEFAULT_FIXES),
            controls.button("Repair the warnings", "fix"),
        )
        controls.keep(defaults, "disabled", lambda snapshot: _next(snapshot) != DEFAULT_FIXES)
        controls.keep(warnings, "disabled", lambda snapshot: _next(snapshot) in ((), DEFAULT_FIXES))
        undo = controls.keep(
            controls.button("Undo", "undo"), "disabled", lambda snapshot: not snapshot.state.repairs
        )
        buttons = row("actions", defaults, warnings, styled(undo, "undo"))
        return [controls.only_if(lambda snapshot: snapshot.state.repairs or _next(snapshot), buttons)]

    def compute(self, given: PanelInput) -> PanelOutput:
        """Only text: the defects are marked whichever panel is open."""
        state, geometry = given.state, given.geometry
        current = state.defect if state.structure == MESH else None
        listing = summaries.defect_list(geometry, state.marks, current, can_fix=True)
        return PanelOutput(
            html=listing, summary="" if geometry.repaired is None else _describe(geometry.repaired)
        )


def _next(snapshot: Snapshot[Any]) -> tuple[str, ...]:
    return next_repairs(snapshot.computed.structures[MESH].geometry.defects, snapshot.state.repairs)


def _describe(repaired: Repaired) -> str:
    """What was done to one mesh, and what is left."""
    assert isinstance(repaired.actions, dict)
    assert isinstance(repaired.remaining, dict)
    verdict = "Partly repaired" if repaired.remaining else "Fixed"
    lines = [f"{verdict}: {describe_actions(repaired.actions)}."] if repaired.actions else []
    lines += describe_remaining(repaired.remaining, repaired.opened)
    return "".join(map(markup.note, lines or ["Nothing needed fixing."]))
