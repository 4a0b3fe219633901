"""The list of the input's defects, and the buttons that repair them."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from workbench.diagnostics.repair import DEFAULT_FIXES, FIXES, Repaired, describe_actions, describe_remaining
from workbench.view.render import markup
from workbench.view.widgets.controls import Controls, Readout, Widget, row
from workbench.view.panels.panel import Contribution, Situation

if TYPE_CHECKING:
    from workbench.view.explorer import Explorer

# A cut can open a surface, and a point may be sound apart from one value. These must be asked for by name.
_BY_NAME_ONLY = ("nonmanifold_edges", "nonfinite_data")


def next_repairs(found: Collection[str], asked: Collection[str]) -> tuple[str, ...]:
    """What the button fixes: the defaults of `repair`, and after those, whatever else does no harm."""
    skipped = {*asked, *_BY_NAME_ONLY}
    if {"nonmanifold_edges", "nonmanifold_vertices"} & {*asked}:
        skipped.add("duplicate_vertices")  # These make copies on purpose.
    keys = tuple(key for key in found if key in FIXES and key not in skipped)
    return DEFAULT_FIXES if set(keys) & set(DEFAULT_FIXES) else keys


class DefectsPanel:
    """`readout` is the list that every viewer keeps, and `repaired` says what the repairs have changed."""

    def __init__(
        self, lab: "Explorer", readout: Readout, next_repairs: Callable[[], tuple[str, ...]]
    ) -> None:
        self._lab, self._next_repairs = lab, next_repairs
        self.readout, self.repaired = readout, Readout()

    def tell(self, repaired: Repaired) -> None:
        """Say what was done to one mesh, and what is left."""
        assert isinstance(repaired.actions, dict)
        assert isinstance(repaired.remaining, dict)
        verdict = "Partly repaired" if repaired.remaining else "Fixed"
        lines = [f"{verdict}: {describe_actions(repaired.actions)}."] if repaired.actions else []
        lines += describe_remaining(repaired.remaining, repaired.opened)
        self.repaired.html = "".join(map(markup.note, lines or ["Nothing needed fixing."]))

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
