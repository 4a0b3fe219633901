"""The K nearest neighbors: of the selected vertex, as a distance at every vertex, as outliers and as normals.

They are those of the input, as smoothing over the K nearest uses them, wherever they have since moved.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from workbench.checks import preview
from workbench.ops import PointIndex, estimate_normals, farthest_points, knn
from workbench.view.model.arrays import NO_INDICES, Floats, Indices, as_array, finite_rows, subsample
from workbench.view.model.geometry import Geometry
from workbench.view.model.quantity import Quantity
from workbench.view.model.selection import find_rows
from workbench.view.panels.outliers import Outliers
from workbench.view.panels.panel import PanelInput, PanelOutput
from workbench.view.panels.spread import Spread
from workbench.view.panels.state import BEFORE, MESH
from workbench.view.render import markup
from workbench.view.render.notices import Latest
from workbench.view.scene import palette, vectors
from workbench.view.scene.layers import Drawing, LegendEntry
from workbench.view.scene.placement import Placement
from workbench.view.widgets.controls import Controls, Widget, labeled

# The most neighbors that one redraw looks up for the colors, unless K is so small that interpolating would
# cost as much; and the most that are held in memory at once.
_MAX_NEIGHBORS, _ALWAYS_EXACT_K, _CHUNK = 2_000_000, 16, 2_000_000
# The most neighbors behind the normals, and the least K to which thinning the cloud reduces a larger one.
_MAX_NORMAL_NEIGHBORS, _THINNED_K = 1 << 24, 16
_NORMAL_LENGTH = 0.12


@dataclass(frozen=True)
class _Distances:
    """The distance to the K-th neighbor, how it is spread, and at how many vertices it was measured."""

    quantity: Quantity
    spread: Spread
    num_measured: int


@dataclass(frozen=True)
class _Normals:
    """Normals (N, 3) at some rows, estimated from `num_used` of the `num_finite` vertices."""

    rows: Indices
    normals: Floats
    num_used: int
    num_finite: int

    def draw(self, placement: Placement) -> Drawing:
        is_shown = placement.shown[self.rows]
        length = vectors.round_down(_NORMAL_LENGTH * placement.frame.radius)
        positions = placement.at(self.rows[is_shown])
        drawing = vectors.vector_lines("Normals", "unit normal", positions, self.normals[is_shown], length)
        if len(positions) < (count := int(placement.shown.sum())):
            drawing.notes.append(f"{len(positions):,} of {count:,} normals.")
        if self.num_used < self.num_finite:
            drawing.notes.append(
                f"They are estimated from {self.num_used:,} of the {self.num_finite:,} vertices."
            )
        return drawing


class NeighborsPanel:
    def __init__(self) -> None:
        self._index: Latest[PointIndex] = Latest()
        self._nearest: Latest[tuple[Indices, Floats]] = Latest()
        self._distances: Latest[_Distances] = Latest()
        self._normals: Latest[_Normals] = Latest()
        self._outliers = Outliers()

    def widgets(self, controls: Controls) -> list[Widget]:
        sigma = controls.knob("outlier_sigma", "Sigma", 0, 6, per_unit=10)
        return [
            labeled("Lines", controls.toggle("normals", "Normals estimated from K")),
            labeled("Marks", controls.toggle("outliers", "Outliers by their K nearest")),
            controls.only_if(lambda snapshot: snapshot.state.outliers, sigma),
        ]

    def around_selection(self, given: PanelInput) -> PanelOutput:
        """The selected vertex's neighbors, which show whichever panel is open."""
        state, geometry = given.state, given.geometry
        is_vertex = state.structure in (MESH, BEFORE) and state.selected and state.selected[0] == "vertex"
        if not is_vertex or state.defect is not None or (rows := find_rows(geometry, state.selected)) is None:
            return PanelOutput()
        vertex, k = int(rows[0]), state.k
        found = self._nearest.get((geometry, vertex, k), lambda: _nearest_others(geometry, vertex, k))
        near, distances = given.notices.take("The neighbor search", found) or (NO_INDICES, np.empty(0))
        if len(near) == 0:
            return PanelOutput(facts=[("Neighbors", "none")])
        marker = palette.NEIGHBOR if len(near) <= 200 else palette.Marker(palette.HEAD, "square", 3.5)

        def annotate(placement: Placement) -> Drawing:
            layer = placement.marks("Neighbors", "vertex", near, marker, xray=geometry.is_cloud)
            return Drawing([layer], [LegendEntry(marker, "Neighbors", f"{len(near):,}")])

        facts = [
            ("Neighbors", f"{len(near):,} within {distances[-1]:.3g}"),
            ("Nearest", preview(geometry.user_ids("vertex", near[:4]).tolist())),
        ]
        return PanelOutput(annotate=annotate, facts=facts)

    def compute(self, given: PanelInput) -> PanelOutput:
        state, geometry, names, notices = given.state, given.geometry, given.names, given.notices
        points = f"{names.mesh}.verts"
        output = PanelOutput(
            code=[f"near = wb.knn({points}, {points}, {state.k}, exclude_self=True{names.policy})"]
        )
        output.code += names.renumbering("near_idx", "near.idx")
        count = len(geometry.verts) - len(geometry.defects.get("nonfinite_vertices", ()))
        if count < 2:
            output.html = markup.note("There are not two finite points, so none has a neighbor.")
            return output
        built = self._index.get((geometry,), lambda: PointIndex(geometry.mesh.verts, nan_policy="omit"))
        if (index := notices.take("The neighbor search", built)) is None:
            return output

        k = min(state.k, count - 1)
        notes = [f"There are only {k:,} other points."] if k < state.k else []
        measured = self._distances.get((geometry, k), lambda: _measure_distances(index, geometry, k))
        if (distances := notices.take("The neighbor search", measured)) is not None:
            output.quantities, output.chart = (distances.quantity,), distances.spread.chart
            output.html, output.summary = markup.title(distances.quantity.title), distances.spread.html
            if distances.num_measured < count:
                notes.append(f"Measured at {distances.num_measured:,} vertices, against all {count:,}.")
        if state.normals:
            estimated = self._normals.get(
                (geometry, state.k), lambda: _estimate_normals(geometry, min(state.k, count))
            )
            if (normals := notices.take("The normals", estimated)) is not None:
                output.annotate = normals.draw
            output.code.append(f"normals = wb.estimate_normals({points}, {state.k}{names.policy})")
        if state.outliers:
            outliers, draw_normals = self._outliers.compute(given, count), output.annotate
            output.annotate = lambda placement: draw_normals(placement) + outliers.annotate(placement)
            output.html = outliers.html + output.html
            output.code += outliers.code
        output.summary += "".join(map(markup.note, [*notes, "Click a vertex to see its neighbors."]))
        if given.smoother.k is None:
            switch = markup.button(
                "link", "Smooth over the K nearest", ["smooth_over_knn"], "Use K for smoothing"
            )
            output.html = (
                markup.block("hint", "Smoothing follows the mesh's edges, not K. ", switch) + output.html
            )
        return output


def _nearest_others(geometry: Geometry, vertex: int, k: int) -> tuple[Indices, Floats]:
    verts = geometry.mesh.verts
    # The vertex finds itself too, though not always first: it may tie with copies of itself.
    found = knn(verts[vertex : vertex + 1], verts, min(k + 1, len(verts)), nan_policy="omit")
    others = found.mask & (found.idx != vertex)
    return found.idx[others][:k].cpu().numpy(), as_array(found.dists[others][:k])


def _measure_distances(index: PointIndex, geometry: Geometry, k: int) -> _Distances:
    """With a large k the distance varies slowly, so it is measured at some vertices and interpolated."""

    def measure(queries: Tensor) -> Tensor:
        return torch.cat([index.knn(part, k + 1).dists[:, -1] for part in queries.split(max(1, _CHUNK // k))])

    def interpolate(queries: Tensor) -> Tensor:
        gaps, nearest = measured_index.knn(queries, 6)
        weights = (gaps / gaps[:, -1:]).nan_to_num().clamp(min=1e-6) ** -2
        return (weights * exact[nearest]).sum(-1) / weights.sum(-1)

    is_finite = finite_rows(geometry.verts)
    points = geometry.mesh.verts[torch.from_numpy(is_finite)]
    count = len(points) if k <= _ALWAYS_EXACT_K else min(max(_MAX_NEIGHBORS // k, 500), len(points))
    if count == len(points):
        found = as_array(measure(points))
    else:
        measured = points[farthest_points(points, count)]
        exact, measured_index = measure(measured), PointIndex(measured)
        found = as_array(torch.cat([interpolate(part) for part in points.split(_CHUNK // 6)]))
    # A vertex that is not finite has its own mark, and must not stretch the scale.
    values = np.full(len(is_finite), found[0])
    values[is_finite] = found
    title = f"Distance to neighbor {k:,}"
    quantity = Quantity("Neighbor distance", "scalars", "vertex", values, "computed", title, noun="distances")
    return _Distances(quantity, Spread.of(found, "distance"), count)


def _estimate_normals(geometry: Geometry, k: int) -> _Normals:
    """`estimate_normals` at vertices that are far enough apart for a line each.

    For all of them, a K in the thousands would fill the memory. So a random share stands in for a large
    cloud, with K smaller by that share, which keeps the size of the neighborhoods.
    """
    rows = subsample(np.flatnonzero(geometry.frame.holds(geometry.verts)), 100_000)
    rows = rows[vectors.spaced_out(geometry.frame, geometry.verts[rows])]
    is_finite, least_k = finite_rows(geometry.verts), min(k, _THINNED_K)
    count = int(is_finite.sum())
    share = min(1, (_MAX_NORMAL_NEIGHBORS / (count * k)) ** 0.5, _MAX_NORMAL_NEIGHBORS / (count * least_k))
    is_kept = is_finite & (np.random.default_rng(0).random(len(is_finite)) < share)
    is_kept[rows] = True
    normals = estimate_normals(geometry.mesh.verts[torch.from_numpy(is_kept)], max(round(share * k), least_k))
    return _Normals(rows, as_array(normals)[is_kept.cumsum()[rows] - 1], int(is_kept.sum()), count)
