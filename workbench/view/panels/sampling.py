"""Points drawn from the surface, or chosen among the vertices."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from workbench.checks import counted
from workbench.mesh import Mesh
from workbench.ops import farthest_points, knn, sample_surface
from workbench.view import markup, palette
from workbench.view.model.arrays import Floats, Indices, as_array
from workbench.view.chart import spread
from workbench.view.widgets.controls import Controls, Readout, Widget, labeled
from workbench.view.inspector import Fact, numbers
from workbench.view.widgets.outcome import Latest
from workbench.view.paint import dot
from workbench.view.panels.panel import Contribution, Situation
from workbench.view.scene.layers import Drawing, Key, Points

if TYPE_CHECKING:
    from workbench.view.explorer import Explorer

_COUNTS = [lead * 10**power for power in range(5) for lead in (10, 15, 20, 30, 50, 70)][:25]
_MOST_DRAWN = 15_000
_SEEDED = "generator=torch.Generator().manual_seed(0)"


@dataclass(frozen=True)
class _Sampled:
    """Points (N, 3), each one's gap (N,) to the nearest other, and its face and weights or its vertex."""

    points: Floats
    gaps: Floats
    ids: Indices
    bary: Floats | None


class SamplingPanel:
    def __init__(self, lab: "Explorer") -> None:
        self._lab = lab
        self._latest: Latest[_Sampled] = Latest()
        self.readout = Readout()

    def widgets(self, controls: Controls) -> list[Widget]:
        methods = {"Random": "random", "Even": "even", "Farthest": "farthest"}
        return [
            labeled("Method", controls.switch("sampling", methods)),
            controls.ladder("num_samples", "Count", _COUNTS),
            controls.readout(self.readout, "sampling"),
        ]

    def draw(self, now: Situation) -> Contribution:
        lab, subject, placement = self._lab, now.subject, now.placement
        mesh, name = (
            (subject.mesh, now.source) if lab.before or now.result is None else (now.result, "result")
        )
        # A cloud has no surface, and the evenest choice among its points is the farthest.
        method = "farthest" if subject.is_cloud and lab.sampling == "even" else lab.sampling
        count, on_surface = lab.num_samples, method != "farthest" and not subject.is_cloud
        code = [_code(name, method, count, now.policy, on_surface=on_surface)]
        outcome = self._latest.get((mesh, method, count), lambda: _sample(mesh, method, count, on_surface))
        if (sampled := now.notices.take("Sampling", outcome)) is None:
            self.readout.html = markup.note("There are no samples, because of the error.")
            return Contribution(code=code)

        total = len(sampled.points)
        drawn = np.flatnonzero(placement.frame.holds(sampled.points))[:_MOST_DRAWN]
        marker = dot(palette.SAMPLE.color, 2 * len(drawn))
        layer = Points("Samples", sampled.points[drawn], drawn, marker, "sample")
        if not on_surface:
            layer = replace(layer, ids=sampled.ids[drawn], element="vertex")
        notes = [f"The first {len(drawn):,} samples are drawn."] if len(drawn) == _MOST_DRAWN < total else []
        self.readout.html = _summary(sampled, method, count, on_surface=on_surface)

        def describe(index: int) -> list[Fact] | None:
            if sampled.bary is None or not 0 <= index < total:
                return None
            return [
                ("Position", numbers(sampled.points[index], placement.frame.digits)),
                ("Face", str(subject.original("face", sampled.ids[index]))),
                ("Weights", numbers(sampled.bary[index])),
            ]

        drawing = Drawing([layer], [Key(palette.SAMPLE, "Samples", f"{total:,}")], notes)
        if lab.selected is not None and lab.selected[0] == "sample" and lab.selected[1] in drawn:
            chosen = np.array([lab.selected[1]])
            drawing.layers.append(
                Points("Selected", sampled.points[chosen], chosen, palette.SELECTED, "sample")
            )
        return Contribution(drawing=drawing, sample=describe, code=code)


def _sample(mesh: Mesh, method: str, count: int, on_surface: bool) -> _Sampled:
    generator, bary = torch.Generator().manual_seed(0), None
    if on_surface:
        samples = sample_surface(mesh, count, even=method == "even", generator=generator, nan_policy="omit")
        points, ids, bary = samples.points, samples.face_idx, as_array(samples.bary)
    else:
        if method == "farthest":
            ids = farthest_points(mesh.verts, min(count, len(mesh.verts)), nan_policy="omit")
        else:
            order = torch.randperm(len(mesh.verts), generator=generator, device=generator.device)
            ids = order[:count].to(mesh.verts.device)
        ids = ids[ids >= 0]
        ids = ids[mesh.verts[ids].isfinite().all(-1)]
        points = mesh.verts[ids]
    gaps = knn(points, points, 1, exclude_self=True, nan_policy="omit").dists[:, 0]
    return _Sampled(as_array(points).astype(np.float64), as_array(gaps), ids.cpu().numpy(), bary)


def _code(mesh: str, method: str, count: int, policy: str, *, on_surface: bool) -> str:
    if on_surface:
        even = ", even=True" if method == "even" else ""
        return f"samples = wb.sample_surface({mesh}, {count}{even}, {_SEEDED}{policy})"
    if method == "farthest":
        return f"idx = wb.farthest_points({mesh}.verts, {count}{policy})"
    return f"idx = torch.randperm(len({mesh}.verts), {_SEEDED})[:{count}]"


def _summary(sampled: _Sampled, method: str, asked: int, *, on_surface: bool) -> str:
    how = {
        "random": "Independent and uniform by area." if on_surface else "A random choice of the points.",
        "even": "Blue noise: uniform by area, but no two close together.",
        "farthest": "Each vertex is the farthest from all those before it.",
    }[method]
    if len(sampled.points) < asked:
        how += f" It gives only {counted(len(sampled.points), 'finite point')}."
    return markup.note(how) + spread("Gap to the nearest sample", sampled.gaps)
