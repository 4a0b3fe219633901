"""How the mesh is smoothed, how far that moves it, and whether that tangles it."""

from typing import Any

import numpy as np

from workbench.mesh import Mesh
from workbench.view.model.arrays import Floats, as_array, lengths
from workbench.view.model.cache import Cache
from workbench.view.model.geometry import Geometry
from workbench.view.model.inspection import Fact
from workbench.view.model.quantity import Quantity
from workbench.view.panels.crossings import Crossings
from workbench.view.panels.panel import PanelInput, PanelOutput
from workbench.view.panels.response import response
from workbench.view.panels.shrinkage import Shrinkage
from workbench.view.panels.smoother import METHODS
from workbench.view.panels.state import MESH
from workbench.view.render import markup
from workbench.view.render.notices import Latest
from workbench.view.render.presenter import Snapshot
from workbench.view.widgets.controls import Controls, Options, Widget, labeled, row

_WEIGHTINGS = {"Uniform": "uniform", "Inverse distance": "inverse_distance", "Cotangent": "cotangent"}
# On a larger mesh, the search for self-intersections would hold up a slider. It waits until that rests.
_MAX_FACES_SEARCHED_AT_ONCE = 100_000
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
        weighting = controls.menu("weighting", lambda _: _WEIGHTINGS)
        controls.keep(graph, "disabled", lambda snapshot: _is_cloud(snapshot) or _is_bilateral(snapshot))
        controls.keep(weighting, "disabled", _is_bilateral)
        controls.keep(pin, "disabled", _is_cloud)
        widgets = [
            controls.switch("method", _methods),
            labeled("Over", graph),
            labeled("Weights", weighting, pin),
        ]
        if self._has_target:
            widgets.append(
                row("tune", controls.button("Tune to the target", "tune"), controls.readout("tuning"))
            )
        return widgets

    def compute(self, given: PanelInput) -> PanelOutput:
        output = response(given.smoother)
        if (result := given.result) is not None:
            outcome = self._displacement.get(
                (result,), lambda: self._measure(given.geometry, as_array(result.verts))
            )
            if (measured := given.notices.take("Measuring the result", outcome)) is not None:
                output.quantities = () if given.smoother.changes_nothing else (measured[0],)
                output.summary += markup.facts(measured[1])
            if not given.geometry.is_cloud and not given.smoother.changes_nothing:
                crossings = self._crossings(given.geometry, result)
                # In this order, a count that ends in between is still followed by a redraw.
                output.idle_work = None if crossings.is_counted else crossings.count
                output.summary += crossings.html
        return output

    def _crossings(self, geometry: Geometry, result: Mesh) -> Crossings:
        crossings = self._cache.get("crossings", (result,), lambda: Crossings(geometry, result))
        if not crossings.is_counted and len(geometry.faces) <= _MAX_FACES_SEARCHED_AT_ONCE:
            crossings.count()
        return crossings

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


def _methods(snapshot: Snapshot[Any]) -> Options:
    """The bilateral filter needs faces."""
    return {name.title(): name for name in METHODS if name != "bilateral" or not _is_cloud(snapshot)}


def _is_bilateral(snapshot: Snapshot[Any]) -> bool:
    return snapshot.state.method == "bilateral"
