"""Everything that one redraw puts on a page."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from workbench.view.model.arrays import Indices
from workbench.view.scene.layers import Scene

# Plain data that can be written as JSON.
Spec = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Timeline:
    """The steps of a replay.

    Attributes:
        steps: The numbers of the steps that can be shown.
        position: Where the step on show comes among them.
        first_bad: Where the first bad step comes, if there is one.
        chart: The plotly figure of the loss curves, and of the number of self-intersecting faces.
        first_tangled: Where the first step that has such faces comes, if there is one.
    """

    steps: list[int]
    position: int
    first_bad: int | None
    chart: Spec
    first_tangled: int | None = None

    @property
    def spec(self) -> Spec:
        """What the page needs, apart from the position."""
        jumps = {"firstBad": self.first_bad, "firstTangled": self.first_tangled}
        return {"steps": self.steps, **jumps, "chart": self.chart}


@dataclass(frozen=True, eq=False)
class Content:
    """A scene, and the text and charts around it.

    Attributes:
        html: Escaped HTML, by its place: "header", "legend", "card", "messages" and "status", which lie over
            or around the view; "panel" and "summary", above and below the side bar's chart; and "code".
        chart: The side bar's plotly figure; empty if it has none.
    """

    scene: Scene
    html: Mapping[str, str] = field(default_factory=dict)
    chart: Spec = field(default_factory=dict)
    timeline: Timeline | None = None


@dataclass(frozen=True, eq=False)
class Column:
    """Values (N,) or (N, C), and how many significant digits tell them apart. Integers are shown exactly."""

    label: str
    values: NDArray
    digits: int


@dataclass(frozen=True, eq=False)
class Table:
    """What a click on a structure's vertices or faces shows in an exported page, which has no kernel to ask.

    Attributes:
        element: "vertex" or "face".
        ids: The user's index (N,) of each row.
    """

    structure: str
    element: str
    ids: Indices
    columns: list[Column]
