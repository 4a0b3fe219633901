"""The list of the input's defects, and the buttons that repair them and fill its holes."""

from collections.abc import Collection
from functools import partial
from typing import Any

from workbench.diagnostics.repair import DEFAULT_FIXES, FIXES, Repaired, describe_actions, describe_remaining
from workbench.view.panels import holes
from workbench.view.panels.panel import PanelInput, PanelOutput
from workbench.view.panels.state import MESH
from workbench.view.render import markup, summaries
from workbench.view.render.presenter import Snapshot
from workbench.view.widgets.controls import Controls, Widget, labeled, row, styled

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
        fill, undo = controls.button("Fill holes", "fill_holes"), controls.button("Undo", "undo")
        controls.keep(fill, "disabled", lambda snapshot: snapshot.state.fill_holes or not _is_open(snapshot))
        controls.keep(undo, "disabled", lambda snapshot: not _can_undo(snapshot))
        buttons = row("actions", defaults, warnings, fill, styled(undo, "undo"))
        limit = controls.menu("max_hole_edges", lambda snapshot: holes.limit_options(snapshot.state))
        return [
            controls.only_if(
                lambda snapshot: _can_undo(snapshot) or _next(snapshot) or _is_open(snapshot), buttons
            ),
            controls.only_if(lambda snapshot: snapshot.state.fill_holes, labeled("Holes", limit)),
        ]

    def compute(self, given: PanelInput) -> PanelOutput:
        """The defects are marked whichever panel is open, and the new faces only here."""
        state, geometry = given.state, given.geometry
        current = state.defect if state.structure == MESH else None
        listing = summaries.defect_list(geometry, state.marks, current, can_fix=True)
        output = PanelOutput(html=listing)
        lines = (
            [] if geometry.repaired is None else _describe(geometry.repaired, geometry.patches is not None)
        )
        if (patches := geometry.patches) is not None:
            lines += holes.describe_patches(patches, geometry, state.max_hole_edges)
            output.annotate = partial(holes.draw_patches, patches)
        output.summary = "".join(map(markup.note, lines))
        return output


def _next(snapshot: Snapshot[Any]) -> tuple[str, ...]:
    return next_repairs(snapshot.computed.structures[MESH].geometry.defects, snapshot.state.repairs)


def _is_open(snapshot: Snapshot[Any]) -> bool:
    return "boundary_edges" in snapshot.computed.structures[MESH].geometry.defects


def _can_undo(snapshot: Snapshot[Any]) -> bool:
    return bool(snapshot.state.repairs or snapshot.state.fill_holes)


def _describe(repaired: Repaired, is_filled: bool) -> list[str]:
    """What was done to one mesh, and what is left. Filling has its own account of the boundary."""
    assert isinstance(repaired.actions, dict)
    assert isinstance(repaired.remaining, dict)
    verdict = "Partly repaired" if repaired.remaining else "Fixed"
    lines = [f"{verdict}: {describe_actions(repaired.actions)}."] if repaired.actions else []
    lines += describe_remaining(repaired.remaining, 0 if is_filled else repaired.opened)
    return lines or ["Nothing needed fixing."]
