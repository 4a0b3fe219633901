"""How the mesh is smoothed, how far that moves it, and the filter's response."""

from typing import Any

import numpy as np

from workbench.view.model.arrays import Floats, as_array, lengths
from workbench.view.model.cache import Cache
from workbench.view.model.geometry import Geometry
from workbench.view.model.inspection import Fact
from workbench.view.model.quantity import Quantity
from workbench.view.panels.panel import PanelInput, PanelOutput
from workbench.view.panels.shrinkage import Shrinkage
from workbench.view.panels.smoother import Smoother
from workbench.view.panels.state import MESH
from workbench.view.render import markup
from workbench.view.render.charts import Band, Curve, line_chart
from workbench.view.render.content import Spec
from workbench.view.render.notices import Latest
from workbench.view.render.presenter import Snapshot
from workbench.view.scene import palette
from workbench.view.widgets.controls import Controls, Widget, labeled, row

_WEIGHTINGS = {"Uniform": "uniform", "Inverse distance": "inverse_distance", "Cotangent": "cotangent"}
_FREQUENCIES = np.linspace(0, 2, 201)
# A pass band that swells its waves by more than this does visible harm.
_MAX_HARMLESS_GAIN = 1.5
# On a finer mesh, colors by displacement are a speckle that looks like the very noise that has been removed.
_MAX_COLORED_VERTICES = 50_000


class SmoothingPanel:
    def __init__(self, *, has_target: bool) -> None:
        self._has_target = has_target
        self._cache = Cache()
        self._displacement: Latest[tuple[Quantity, list[Fact]]] = Latest()

    def widgets(self, controls: Controls) -> list[Widget]:
        graph = controls.switch("graph", {"Mesh edges": "edges", "K nearest": "knn"})
        pin = controls.toggle("pin", "Pin boundary", on="boundary", off=None)
        for widget in graph, pin:
            controls.keep(widget, "disabled", _is_cloud)
        widgets = [
            labeled("Filter", controls.switch("method", {"Taubin": "taubin", "Laplacian": "laplacian"})),
            labeled("Over", graph),
            labeled("Weights", controls.menu("weighting", lambda _: _WEIGHTINGS), pin),
        ]
        if self._has_target:
            widgets.append(
                row("tune", controls.button("Tune to the target", "tune"), controls.readout("tuning"))
            )
        return widgets

    def compute(self, given: PanelInput) -> PanelOutput:
        chart, verdict = _response(given.smoother)
        output = PanelOutput(html=markup.title("Gain at each frequency"), chart=chart, summary=verdict)
        if (result := given.result) is not None:
            outcome = self._displacement.get(
                (result,), lambda: self._measure(given.geometry, as_array(result.verts))
            )
            if (measured := given.notices.take("Measuring the result", outcome)) is not None:
                output.quantities = (measured[0],) if given.smoother.steps else ()
                output.summary += markup.facts(measured[1])
        return output

    def _measure(self, geometry: Geometry, smoothed: Floats) -> tuple[Quantity, list[Fact]]:
        shrinkage = self._cache.get("shrinkage", (geometry,), lambda: Shrinkage(geometry))
        with np.errstate(over="ignore", invalid="ignore"):
            moved = lengths(smoothed - geometry.verts)
        # A vertex that was never finite has not moved, and has its own mark.
        moved[geometry.defects.get("nonfinite_vertices", [])] = 0
        in_view = moved if shrinkage.in_view.all() else moved[shrinkage.in_view]
        facts = []
        if len(in_view):
            facts.append(
                ("Moved", f"{(in_view / len(in_view)).sum():.3g} on average, {in_view.max():.3g} at most")
            )
        quantity = Quantity(
            "Displacement",
            "scalars",
            "vertex",
            moved,
            "computed",
            label="Moved by",
            noun="displacements",
            is_default=len(moved) <= _MAX_COLORED_VERTICES,
        )
        return quantity, facts + shrinkage.change(smoothed)


def _is_cloud(snapshot: Snapshot[Any]) -> bool:
    return snapshot.computed.structures[MESH].geometry.is_cloud


def _format_gain(gain: float) -> str:
    return f"{gain:,.0f}" if 100 <= gain < 1e6 else f"{gain:.3g}"


def _response(smoother: Smoother) -> tuple[Spec, str]:
    """The chart of the transfer function, and what to make of it."""
    gain, edge = smoother.gain(_FREQUENCIES), smoother.pass_band
    peak = float(np.nan_to_num(np.abs(gain), nan=np.inf, posinf=np.inf).max())
    bands = [] if edge is None else [Band(0, edge, "pass", "pass")]
    verdict = markup.note("No pass band: every shape shrinks.")
    if smoother.steps == 0:
        verdict = markup.note("With no steps, nothing changes.")
    elif smoother.is_unstable:
        bands.append(Band(float(_FREQUENCIES[np.abs(gain) <= 1].max(initial=0)), 2, "fault", "unstable"))
        verdict = markup.message(
            "error", "Unstable.", f"The finest noise grows {_format_gain(abs(gain[-1]))} times."
        )
    elif edge is not None and peak > _MAX_HARMLESS_GAIN:
        verdict = markup.message(
            "warning", "Swelling.", f"The pass band, up to {edge:.3g}, gains {_format_gain(peak)} times."
        )
    elif edge is not None:
        verdict = markup.note(f"Pass band up to {edge:.3g}, with a gain of at most {peak:.3g}.")
    y_range = -1 if (gain < -0.02).any() else 0, 1.15 if peak <= 1.1 else 2
    curve = Curve(_FREQUENCIES, gain, palette.CURVES[0])
    chart = line_chart(
        [curve], x_name="smooth → rough", y_name="gain", x_range=(0, 2), y_range=y_range, bands=bands
    )
    return chart, verdict
