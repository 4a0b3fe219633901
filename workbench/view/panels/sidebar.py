"""The explorer's side bar: the knobs that are always in sight, the tabs, and the open panel."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from workbench.view.widgets.controls import Controls, Widget, column, labeled
from workbench.view.panels.panel import Panel

if TYPE_CHECKING:
    from workbench.view.explorer import Explorer

TABS = {
    "Defects": "defects",
    "Neighbors": "neighbors",
    "Sampling": "sampling",
    "Smoothing": "smoothing",
    "Gradients": "gradients",
}
# Every count to 32, and then eight to each doubling.
_KS = [*range(1, 32), *(lead << power for power in range(2, 9) for lead in range(8, 16)), 4096]


def sidebar(lab: "Explorer", controls: Controls, panels: Mapping[str, Panel]) -> Widget:
    def when_open(name: str) -> Widget:
        return controls.only_if(lambda: lab.panel == name, column("panel", *panels[name].widgets(controls)))

    mu = controls.knob("mu", "μ", -1, 0, per_unit=100)
    for part in mu.children:
        controls.keep(part, "disabled", lambda: lab.method != "taubin")
    settings = column(
        "settings",
        controls.ladder("k", "K", _KS),
        controls.knob("lam", "λ", 0, 1, per_unit=100),
        mu,
        controls.knob("steps", "Steps", 0, 100),
        labeled("View", controls.switch("before", {"Before": True, "After smoothing": False})),
    )
    return column("side", settings, controls.switch("panel", TABS, kind="tabs"), *map(when_open, panels))
