"""The list of the input's defects, and the buttons that repair them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from workbench.diagnostics.repairing import DEFAULT_FIXES
from workbench.view.controls import Controls, Readout, Widget, row
from workbench.view.panels.panel import Contribution, Situation

if TYPE_CHECKING:
    from workbench.view.explorer import Explorer


class DefectsPanel:
    """`readout` is the list that every viewer keeps, and `repaired` says what the repairs have changed."""

    def __init__(
        self, lab: "Explorer", readout: Readout, next_repairs: Callable[[], tuple[str, ...]]
    ) -> None:
        self._lab, self._next_repairs = lab, next_repairs
        self.readout, self.repaired = readout, Readout()

    def widgets(self, controls: Controls) -> list[Widget]:
        fix = controls.only_if(self._next_repairs, controls.button("Repair", "fix"))
        controls.keep(
            fix,
            "description",
            lambda: "Repair" if self._next_repairs() == DEFAULT_FIXES else "Repair the warnings",
        )
        undo = controls.only_if(lambda: self._lab.repairs, controls.button("Undo", "undo"))
        return [
            controls.readout(self.readout, "defects", buttons=True),
            row("actions", fix, undo),
            controls.readout(self.repaired, "repaired"),
        ]

    def draw(self, now: Situation) -> Contribution:
        """Nothing: the defects are marked whichever panel is open."""
        return Contribution()
