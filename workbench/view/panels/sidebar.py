"""The explorer's side bar: the knobs that are always in sight, the tabs, and the open panel."""

from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets

from workbench.view.panels.panel import Panel
from workbench.view.panels.smoother import METHODS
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
_STRENGTHS = [0, *(lead * 10**power / 100 for power in range(4) for lead in (10, 15, 20, 30, 50, 70)), 1000]


def sidebar(controls: Controls, panels: Mapping[str, Panel], act: Callable[..., None]) -> Widget:
    def when_open(name: str) -> Widget:
        widgets = column("panel-controls", *panels[name].widgets(controls))
        return controls.only_if(lambda snapshot: snapshot.state.panel == name, widgets)

    def for_methods(knob: Widget, *methods: str) -> Widget:
        return controls.only_if(lambda snapshot: snapshot.state.method in methods, knob)

    def if_taken(name: str, knob: Widget) -> Widget:
        for part in knob.children:
            controls.keep(
                part, "disabled", lambda snapshot: name not in METHODS[snapshot.state.method].options
            )
        return knob

    stage = ipywidgets.ToggleButtons(options=[("Before", True), ("After", False), ("Both", "both")])
    controls.keep(controls.on_input(stage, lambda value: act("stage", value)), "value", _stage)
    settings = column(
        "settings",
        controls.log_knob("k", "K", _KS, action="k"),
        for_methods(controls.knob("lam", "λ", 0, 1, per_unit=100), "taubin", "laplacian"),
        for_methods(controls.log_knob("lam", "λ", _STRENGTHS), "implicit"),
        for_methods(controls.knob("sigma", "σ", 0.01, 1, per_unit=100), "bilateral"),
        if_taken("mu", controls.knob("mu", "μ", -1, 0, per_unit=100)),
        if_taken("steps", controls.knob("steps", "Steps", 0, 100)),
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
