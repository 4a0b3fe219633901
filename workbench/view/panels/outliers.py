"""The outliers of `find_outliers` for the Neighbors panel: their marks, their text and their code."""

from dataclasses import replace

import numpy as np

from workbench.checks import counted
from workbench.ops import find_outliers
from workbench.view.model.arrays import Indices, finite_rows, subsample
from workbench.view.model.geometry import Geometry
from workbench.view.panels.panel import PanelInput, PanelOutput
from workbench.view.render import markup
from workbench.view.render.notices import Latest
from workbench.view.scene import palette
from workbench.view.scene.layers import Drawing, LegendEntry
from workbench.view.scene.placement import MAX_MARKS, Placement

# A slider must not set off a search for more neighbors than this, or than `_ALWAYS_SHOWN_K` for each vertex.
_MAX_NEIGHBORS, _ALWAYS_SHOWN_K = 1 << 24, 32
_CROWD_SIZE = 200  # More marks than this are drawn smaller, or they would hide the mesh.
_NAME = "Outliers"


class Outliers:
    def __init__(self) -> None:
        self._rows: Latest[Indices] = Latest()

    def compute(self, given: PanelInput, num_finite: int) -> PanelOutput:
        geometry, k, sigma = given.geometry, given.state.k, given.state.outlier_sigma
        output = PanelOutput(code=_code(given))
        max_k = max(_MAX_NEIGHBORS // num_finite, _ALWAYS_SHOWN_K)
        if min(k, num_finite - 1) > max_k:
            output.html = markup.note(
                f"Above K = {max_k:,}, finding the outliers is too slow to follow a slider here. "
                "The code below finds them with any K."
            )
            return output
        found = self._rows.get((geometry, k, sigma), lambda: _find(geometry, k, sigma))
        if (rows := given.notices.take("The search for outliers", found)) is None:
            return output
        text = f"{counted(len(rows), 'outlier')} ({100 * len(rows) / num_finite:.2g}%)."
        if len(rows) and num_finite < len(geometry.verts):
            text += " The code's mask also has the non-finite points."
        output.html = markup.note(text if len(rows) else "No outliers.")
        output.annotate = lambda placement: _draw(geometry, rows, placement)
        return output


def _find(geometry: Geometry, k: int, sigma: float) -> Indices:
    """The finite outliers. A vertex that is not finite has its own mark."""
    mask = find_outliers(geometry.mesh.verts, k, sigma=sigma, nan_policy="omit").cpu().numpy()
    return np.flatnonzero(mask & finite_rows(geometry.verts))


def _draw(geometry: Geometry, rows: Indices, placement: Placement) -> Drawing:
    """Marks at the input's positions, since smoothing pulls a stray into the surface that it strayed from."""
    if len(rows) == 0:
        return Drawing()
    marker = palette.OUTLIER if len(rows) <= _CROWD_SIZE else replace(palette.OUTLIER, size=5)
    layer = placement.marks(_NAME, "vertex", subsample(rows, MAX_MARKS), marker)
    original = geometry.verts[layer.ids].astype(np.float64)
    positions = np.where(placement.frame.holds(original)[:, None], original, layer.positions)
    drawing = Drawing([replace(layer, positions=positions)], [LegendEntry(marker, _NAME, f"{len(rows):,}")])
    if len(layer.ids) < len(rows):
        drawing.notes.append(f"Marked {len(layer.ids):,} of {counted(len(rows), 'outlier')}.")
    if not np.array_equal(positions, layer.positions):
        drawing.notes.append("Outliers are marked where they were before smoothing.")
    return drawing


def _code(given: PanelInput) -> list[str]:
    state, names = given.state, given.names
    arguments = f"{names.mesh}.verts, {state.k}, sigma={state.outlier_sigma}{names.policy}"
    lines = [f"outliers = wb.find_outliers({arguments})", f"inliers = {names.mesh}.select(~outliers)"]
    if names.is_repaired:
        lines.append("outlier_idx = original[outliers]  # as numbered in your mesh")
    return lines
