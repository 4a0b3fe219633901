"""The explorer's side bar: the knobs that are always in sight, the tabs, and the open panel."""

from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets

from workbench.view.panels.panel import Panel
from workbench.view.render.presenter import Snapshot
from workbench.view.widgets.controls import Controls, Widget, column, labeled, styled

TABS = {
    "Defects": "defects",
    "Neighbors": "neighbors",
    "Sampling": "sampling",
    "Smoothing": "smoothing",
    "Gradients": "gradients",
}
# Every count to 32, and then eight to each doubling.
_KS = [*range(1, 32), *(lead << power for power in range(2, 9) for lead in range(8, 16)), 4096]


def sidebar(controls: Controls, panels: Mapping[str, Panel], act: Callable[..., None]) -> Widget:
    def when_open(name: str) -> Widget:
        widgets = column("panel-controls", *panels[name].widgets(controls))
        return controls.only_if(lambda snapshot: snapshot.state.panel == name, widgets)

    mu = controls.knob("mu", "μ", -1, 0, per_unit=100)
    for part in mu.children:
        controls.keep(part, "disabled", lambda snapshot: snapshot.state.method != "taubin")
    stage = ipywidgets.ToggleButtons(options=[("Before", True), ("After", False), ("Both", "both")])
    controls.keep(controls.on_input(stage, lambda value: act("stage", value)), "value", _stage)
    settings = column(
        "settings",
        controls.log_knob("k", "K", _KS, action="k"),
        controls.knob("lam", "λ", 0, 1, per_unit=100),
        mu,
        controls.knob("steps", "Steps", 0, 100),
        labeled("View", styled(stage, "switch wb-set-before")),
    )
    panel = column(
        "panel",
        *map(when_open, panels),
        controls.readout("panel", "details", has_buttons=True),
        controls.chart(),
        controls.readout("summary"),
    )
    return column("side", settings, controls.switch("panel", TABS, kind="tabs"), panel)


def _stage(snapshot: Snapshot[Any]) -> bool | str:
    return "both" if snapshot.state.layout == "grid" else snapshot.state.before
