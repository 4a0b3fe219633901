"""How the mesh is smoothed, how far that moves it, and the filter's response."""

import math
from collections.abc import Callable

import numpy as np

from workbench.view import markup, palette
from workbench.view.model.arrays import Floats, Mask, all_of_three, as_array, lengths
from workbench.view.chart import Axis, Band, Curve, chart
from workbench.view.widgets.controls import Controls, Readout, Widget, labeled, row
from workbench.view.inspector import Fact, Reading
from workbench.view.widgets.outcome import Latest
from workbench.view.paint import Paint
from workbench.view.panels.panel import Contribution, Situation
from workbench.view.panels.smoother import Smoother
from workbench.view.subject import Subject

_WEIGHTINGS = {"Uniform": "uniform", "Inverse distance": "inverse_distance", "Cotangent": "cotangent"}
_FREQUENCIES = np.linspace(0, 2, 401)
# A pass band that swells its waves by more than this does visible harm.
_SWELLING = 1.5
_CHUNK = 1 << 13


class SmoothingPanel:
    """`tuning` says how the tuning to a target went."""

    def __init__(self, is_cloud: Callable[[], bool], *, has_target: bool) -> None:
        self._is_cloud, self._has_target = is_cloud, has_target
        self._size: Latest[_Size] = Latest()
        self._moves: Latest[tuple[Paint, list[Fact]]] = Latest()
        self.readout, self.tuning = Readout(), Readout()

    def widgets(self, controls: Controls) -> list[Widget]:
        graph = controls.switch("graph", {"Mesh edges": "edges", "K nearest": "knn"})
        pin = controls.toggle("pin", "Pin boundary", on="boundary", off=None)
        for widget in graph, pin:
            controls.keep(widget, "disabled", self._is_cloud)
        tune = row(
            "tune", controls.button("Tune to the target", "tune"), controls.readout(self.tuning, "tuning")
        )
        return [
            labeled("Filter", controls.switch("method", {"Taubin": "taubin", "Laplacian": "laplacian"})),
            labeled("Over", graph),
            labeled("Weights", controls.menu("weighting", lambda: _WEIGHTINGS)),
            row("toggles", pin, controls.toggle("color", "Color by displacement")),
            controls.only_if(lambda: self._has_target, tune),
            controls.readout(self.readout, "smoothing"),
        ]

    def draw(self, now: Situation) -> Contribution:
        response = _response(now.smoother)
        moves = None
        if now.result is not None:
            result = now.result
            outcome = self._moves.get(result, lambda: self._measure(now.subject, as_array(result.verts)))
            moves = now.notices.take("Measuring the result", outcome)
        self.readout.html = response + ("" if moves is None else markup.facts(moves[1]))
        if moves is None or now.smoother.steps == 0:
            return Contribution()
        return Contribution(moves[0], readings=[Reading("Moved by", "vertex", moves[0].values)])

    def _measure(self, subject: Subject, smoothed: Floats) -> tuple[Paint, list[Fact]]:
        size = self._size.get(subject, lambda: _Size(subject)).value
        assert size is not None
        with np.errstate(over="ignore", invalid="ignore"):
            moved = lengths(smoothed - subject.verts)
        # A vertex that was never finite has not moved, and has its own mark.
        moved[subject.found.get("nonfinite_vertices", [])] = 0
        held = moved if size.held.all() else moved[size.held]
        facts = []
        if len(held):
            facts.append(("Moved", f"{(held / len(held)).sum():.3g} on average, {held.max():.3g} at most"))
        return Paint.linear("Displacement", moved, noun="displacements"), facts + size.change(smoothed)


class _Size:
    """The volume that a mesh's sound faces enclose or, for a cloud, its radius of gyration."""

    def __init__(self, subject: Subject) -> None:
        self._frame, self._cloud = subject.frame, subject.is_cloud
        self.held: Mask = subject.frame.holds(subject.verts)
        valid = all_of_three((subject.faces >= 0) & (subject.faces < len(subject.verts)))
        faces = subject.faces[valid]
        faces = faces[all_of_three(self.held[faces])]
        self._open = "boundary_edges" in subject.found or len(faces) < len(subject.faces)
        self._chunks = [faces[i : i + _CHUNK].T.copy() for i in range(0, len(faces), _CHUNK)]
        self._before = self._of(subject.verts)

    def change(self, verts: Floats) -> list[Fact]:
        # In radii cubed, so a flat sheet's volume is nothing but rounding.
        if not abs(self._before) > 1e-6:
            return []
        percent = 100 * (self._of(verts) / self._before - 1)
        text = f"{percent:+.3g}%" if math.isfinite(percent) else "not finite"
        if self._cloud:
            return [("Radius", f"{text} (root mean square)")]
        return [("Volume", text + " (roughly: the surface is open)" * self._open)]

    def _of(self, verts: Floats) -> float:
        """In radii of the frame, measured from its center."""
        with np.errstate(all="ignore"):
            center, radius = self._frame.center.astype(verts.dtype), self._frame.radius
            axes = [((verts[:, i] - center[i]) / radius).astype(np.float32, copy=False) for i in range(3)]
            if self._cloud:
                return math.sqrt(sum(axis[self.held].var() for axis in axes)) if self.held.any() else 0.0
            # One coordinate of a cacheful of faces at a time: that is where NumPy is quick.
            return sum(_cone_volume([axis.take(corners) for axis in axes]) for corners in self._chunks)


def _cone_volume(coordinates: list[Floats]) -> float:
    """The signed volume between the origin and some faces, given the x, y and z (3, F) of their corners."""
    a, u, v = zip(
        *((first, second - first, third - first) for first, second, third in coordinates), strict=True
    )
    return sum(float((a[i] * (u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2])).sum()) for i in range(3)) / 6


def _factor(gain: float) -> str:
    return f"{gain:,.0f}" if 100 <= gain < 1e6 else f"{gain:.3g}"


def _response(smoother: Smoother) -> str:
    """The chart of the transfer function, and what to make of it."""
    gain, edge = smoother.gain(_FREQUENCIES), smoother.pass_band
    peak = float(np.nan_to_num(np.abs(gain), nan=np.inf, posinf=np.inf).max())
    bands = [] if edge is None else [Band(0, edge, "pass", "pass")]
    verdict = markup.note("No pass band: every shape shrinks.")
    if smoother.steps == 0:
        verdict = markup.note("With no steps, nothing changes.")
    elif smoother.is_unstable:
        kept = _FREQUENCIES[np.abs(gain) <= 1]
        bands.append(Band(float(kept.max(initial=0)), 2, "fault", "unstable"))
        verdict = markup.message(
            "error", "Unstable.", f"The finest noise grows {_factor(abs(gain[-1]))} times."
        )
    elif edge is not None and peak > _SWELLING:
        verdict = markup.message(
            "warning", "Swelling.", f"The pass band, up to {edge:.3g}, gains {_factor(peak)} times."
        )
    elif edge is not None:
        verdict = markup.note(f"Pass band up to {edge:.3g}, with a gain of at most {peak:.3g}.")
    low = -1 if (gain < -0.02).any() else 0
    high = 1.15 if peak <= 1.1 else 2
    y = Axis(low, high, range(low, int(high) + 1))
    # The curve stops just after it leaves the chart. Running on along the edge, it would read as a plateau.
    drawn = np.convolve(np.abs(gain) <= high, [1, 1, 1], "same") > 0
    curve = Curve(_FREQUENCIES, np.where(drawn, gain.clip(-3, 3), np.nan), palette.CURVES[0])
    return (
        markup.title("Gain at each frequency")
        + chart([curve], Axis(0, 2, [0, 2]), y, bands, "smooth → rough")
        + verdict
    )
