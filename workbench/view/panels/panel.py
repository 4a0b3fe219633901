"""What a panel is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from workbench.mesh import Mesh
from workbench.view.model.geometry import Geometry
from workbench.view.model.gradient import Gradient
from workbench.view.model.inspection import Fact
from workbench.view.model.quantity import Quantity
from workbench.view.panels.code import CodeNames
from workbench.view.panels.smoother import Smoother
from workbench.view.panels.state import ExplorerState
from workbench.view.panels.target import Target
from workbench.view.render.content import Spec
from workbench.view.render.notices import Notices
from workbench.view.scene.layers import Drawing
from workbench.view.scene.placement import Placement
from workbench.view.widgets.controls import Controls, Widget


@dataclass(frozen=True)
class PanelInput:
    """One redraw of the explorer.

    Attributes:
        geometry: The input, after any repairs.
        result: The smoothed mesh; None if there is none.
        notices: Collects what goes wrong.
    """

    state: ExplorerState
    geometry: Geometry
    smoother: Smoother
    result: Mesh | None
    target: Target | None
    names: CodeNames
    notices: Notices


@dataclass
class PanelOutput:
    """What to show besides the plain mesh and its defects.

    Attributes:
        quantities: On the mesh. The first is shown unless the user chooses another.
        annotate: Draws more on the mesh.
        html, summary: The text above the chart, and below it.
        facts: More rows for the card of the selected element.
        describe_sample: The rows for the card of a surface sample; None if there is no such sample.
        code: The lines of Python that compute it.
        idle_work: Too slow for a slider's step. The panel is computed again after it has run.
    """

    quantities: tuple[Quantity, ...] = ()
    gradient: Gradient | None = None
    annotate: Callable[[Placement], Drawing] = lambda _: Drawing()
    html: str = ""
    chart: Spec = field(default_factory=dict)
    summary: str = ""
    facts: list[Fact] = field(default_factory=list)
    describe_sample: Callable[[int], list[Fact] | None] = lambda _: None
    code: list[str] = field(default_factory=list)
    idle_work: Callable[[], None] | None = None


class Panel(Protocol):
    """One tab of the explorer. It keeps nothing but the results that it may need again."""

    def widgets(self, controls: Controls) -> list[Widget]: ...

    def compute(self, given: PanelInput) -> PanelOutput: ...
