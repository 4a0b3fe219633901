"""Points drawn from the surface, or chosen among the vertices."""

from dataclasses import dataclass

import numpy as np
import torch

from workbench.checks import counted
from workbench.mesh import Mesh
from workbench.ops import farthest_points, knn, sample_surface
from workbench.view.model.arrays import Floats, Indices, as_array
from workbench.view.model.inspection import Fact, format_numbers
from workbench.view.panels.code import CodeNames
from workbench.view.panels.panel import PanelInput, PanelOutput
from workbench.view.panels.spread import Spread
from workbench.view.render import markup
from workbench.view.render.notices import Latest
from workbench.view.scene import palette
from workbench.view.scene.body import point_marker
from workbench.view.scene.layers import Drawing, LegendEntry, Points
from workbench.view.scene.placement import Placement
from workbench.view.widgets.controls import Controls, Widget, labeled

_COUNTS = [lead * 10**power for power in range(5) for lead in (10, 15, 20, 30, 50, 70)][:25]
_MAX_DRAWN = 100_000
_SEEDED = "generator=torch.Generator().manual_seed(0)"


@dataclass(frozen=True)
class _Sampled:
    """Points (N, 3), and the spread of their gaps to the nearest other.

    On a surface, `rows` are their faces and `bary` their weights. Otherwise `rows` are their vertices.
    """

    points: Floats
    gaps: Spread
    rows: Indices
    bary: Floats | None


class SamplingPanel:
    def __init__(self) -> None:
        self._latest: Latest[_Sampled] = Latest()

    def widgets(self, controls: Controls) -> list[Widget]:
        methods = {"Random": "random", "Even": "even", "Farthest": "farthest"}
        return [
            labeled("Method", controls.switch("sampling", methods)),
            controls.log_knob("num_samples", "Count", _COUNTS),
        ]

    def compute(self, given: PanelInput) -> PanelOutput:
        state, geometry = given.state, given.geometry
        mesh, name = geometry.mesh, given.names.mesh
        if given.result is not None and not state.draws_input:
            mesh, name = given.result, "result"
        # A cloud has no surface, and the evenest choice among its points is the farthest.
        method = "farthest" if geometry.is_cloud and state.sampling == "even" else state.sampling
        count, on_surface = state.num_samples, method != "farthest" and not geometry.is_cloud
        code = _code(name, method, count, given.names, on_surface=on_surface)
        outcome = self._latest.get((mesh, method, count), lambda: _sample(mesh, method, count, on_surface))
        if (sampled := given.notices.take("Sampling", outcome)) is None:
            return PanelOutput(html=markup.note("There are no samples, because of the error."), code=code)
        selected = state.selected[1] if state.selected and state.selected[0] == "sample" else None

        def describe(index: int) -> list[Fact] | None:
            if sampled.bary is None or not 0 <= index < len(sampled.points):
                return None
            return [
                ("Position", format_numbers(sampled.points[index], geometry.frame.digits)),
                ("Face", str(geometry.user_ids("face", sampled.rows[index]))),
                ("Weights", format_numbers(sampled.bary[index], 3)),
            ]

        return PanelOutput(
            annotate=lambda placement: _draw(sampled, placement, selected),
            html=_explain(sampled, method, count) + markup.title("Gap to the nearest sample"),
            chart=sampled.gaps.chart,
            summary=sampled.gaps.html,
            describe_sample=describe,
            code=code,
        )


def _sample(mesh: Mesh, method: str, count: int, on_surface: bool) -> _Sampled:
    generator, bary = torch.Generator().manual_seed(0), None
    if on_surface:
        samples = sample_surface(mesh, count, even=method == "even", generator=generator, nan_policy="omit")
        points, rows, bary = samples.points, samples.face_idx, as_array(samples.bary)
    else:
        if method == "farthest":
            rows = farthest_points(mesh.verts, min(count, len(mesh.verts)), nan_policy="omit")
        else:
            order = torch.randperm(len(mesh.verts), generator=generator, device=generator.device)
            rows = order[:count].to(mesh.verts.device)
        rows = rows[rows >= 0]
        rows = rows[mesh.verts[rows].isfinite().all(-1)]
        points = mesh.verts[rows]
    gaps = knn(points, points, 1, exclude_self=True, nan_policy="omit").dists[:, 0]
    return _Sampled(
        as_array(points).astype(np.float64), Spread.of(as_array(gaps), "gap"), rows.cpu().numpy(), bary
    )


def _draw(sampled: _Sampled, placement: Placement, selected: int | None) -> Drawing:
    total = len(sampled.points)
    drawn = np.flatnonzero(placement.frame.holds(sampled.points))[:_MAX_DRAWN]
    marker = point_marker(palette.SAMPLE.color, 5 * len(drawn))
    if sampled.bary is None:
        layer = Points("Samples", sampled.points[drawn], sampled.rows[drawn], marker, "vertex")
    else:
        layer = Points("Samples", sampled.points[drawn], drawn, marker, "sample")
    notes = [f"The first {len(drawn):,} samples are drawn."] if len(drawn) == _MAX_DRAWN < total else []
    drawing = Drawing([layer], [LegendEntry(palette.SAMPLE, "Samples", f"{total:,}")], notes)
    if selected is not None and selected in drawn:
        chosen = np.array([selected])
        drawing.layers.append(Points("Selected", sampled.points[chosen], chosen, palette.SELECTED, "sample"))
    return drawing


def _code(mesh: str, method: str, count: int, names: CodeNames, *, on_surface: bool) -> list[str]:
    if on_surface:
        even = ", even=True" if method == "even" else ""
        call = f"samples = wb.sample_surface({mesh}, {count}{even}, {_SEEDED}{names.policy})"
        return [call, *names.renumbering("face_idx", "samples.face_idx", "face")]
    if method == "farthest":
        call = f"idx = wb.farthest_points({mesh}.verts, {count}{names.policy})"
    else:
        call = f"idx = torch.randperm(len({mesh}.verts), {_SEEDED})[:{count}]"
    return [call, *names.renumbering("idx", "idx")]


def _explain(sampled: _Sampled, method: str, count: int) -> str:
    text = {
        "random": "A random choice of the points."
        if sampled.bary is None
        else "Independent and uniform by area.",
        "even": "Blue noise: uniform by area, but no two close together.",
        "farthest": "Each vertex is the farthest from all those before it.",
    }[method]
    if len(sampled.points) < count:
        text += f" It gives only {counted(len(sampled.points), 'finite point')}."
    return markup.note(text)
