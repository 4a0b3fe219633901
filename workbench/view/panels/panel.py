"""What a panel is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from workbench.mesh import Mesh
from workbench.view.widgets.controls import Controls, Readout, Widget
from workbench.view.inspector import Fact, Reading
from workbench.view.widgets.outcome import Notices
from workbench.view.paint import Paint
from workbench.view.scene.placement import Placement
from workbench.view.scene.layers import Drawing
from workbench.view.panels.smoother import Smoother
from workbench.view.subject import Subject
from workbench.view.panels.target import Target


@dataclass(frozen=True)
class Situation:
    """One redraw of the explorer.

    Attributes:
        result: The smoothed mesh; None if there is none.
        source: The subject's mesh, as an expression in `lab.code`.
        policy: The `nan_policy` argument that the code needs, with its comma, or nothing.
    """

    subject: Subject
    placement: Placement
    smoother: Smoother
    result: Mesh | None
    target: Target | None
    notices: Notices
    source: str
    policy: str


@dataclass
class Contribution:
    """What to show besides the plain mesh and its defects.

    Attributes:
        paint: How to color the mesh, if the user wants color.
        readings: Values for the card of whichever element is selected.
        facts: More rows for that card.
        sample: The rows for the card of a surface sample; None if there is no such sample.
        alarm: A badge for the header, as HTML.
        code: The lines of Python that compute it.
    """

    paint: Paint | None = None
    drawing: Drawing = field(default_factory=Drawing)
    readings: list[Reading] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)
    sample: Callable[[int], list[Fact] | None] = lambda _: None
    alarm: str = ""
    code: list[str] = field(default_factory=list)


class Panel(Protocol):
    """One tab of the explorer. `readout` is its text, which an exported page shows too."""

    readout: Readout

    def widgets(self, controls: Controls) -> list[Widget]: ...

    def draw(self, now: Situation) -> Contribution: ...
