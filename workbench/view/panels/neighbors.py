"""The K nearest neighbors: of the selected vertex, as a distance at every vertex, and as normals.

They are those of the input, as smoothing over the K nearest uses them, wherever they have since moved.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from workbench.checks import preview
from workbench.ops import Neighbors, PointIndex, estimate_normals, farthest_points, knn
from workbench.view import inspector, markup, needles, palette
from workbench.view.model.arrays import Floats, Indices, as_array, finite_rows
from workbench.view.chart import spread
from workbench.view.widgets.controls import Controls, Readout, Widget, labeled
from workbench.view.widgets.outcome import Latest
from workbench.view.paint import Paint
from workbench.view.panels.panel import Contribution, Situation
from workbench.view.scene.scale import Scale
from workbench.view.scene.layers import Drawing, Key
from workbench.view.subject import Subject

if TYPE_CHECKING:
    from workbench.view.explorer import Explorer

# The most neighbors that one redraw looks up for the colors, and that are held in memory at once.
_WORK, _AT_ONCE = 2_000_000, 500_000
# The most neighbors behind the normals, and the least K to which thinning the cloud reduces a larger one.
_NORMALS_WORK, _THINNED_K = 1 << 24, 16
_NORMAL_LENGTH = 0.12


class NeighborsPanel:
    def __init__(self, lab: "Explorer") -> None:
        self._lab = lab
        self._index: Latest[PointIndex] = Latest()
        self._near: Latest[tuple[Indices, Floats]] = Latest()
        self._reach: Latest[tuple[Floats, int]] = Latest()
        self._normals: Latest[tuple[Indices, Floats, int]] = Latest()
        self.readout = Readout()

    def widgets(self, controls: Controls) -> list[Widget]:
        return [
            labeled("Color", controls.toggle("color", "Distance to the K-th neighbor")),
            labeled("Lines", controls.toggle("normals", "Normals estimated from K")),
            controls.readout(self.readout, "neighbors"),
        ]

    def around_selection(self, now: Situation) -> Contribution:
        """The selected vertex's neighbors, which show whichever panel is open."""
        lab, subject = self._lab, now.subject
        ids = inspector.find(subject, lab.selected)
        if ids is None or lab.selected[0] != "vertex" or lab.defect is not None:
            return Contribution()
        vertex, k = int(ids[0]), lab.k
        found = self._near.get((subject, vertex, k), lambda: _nearest_others(subject, vertex, k))
        near, distances = now.notices.take("The neighbor search", found) or (ids[:0], np.empty(0))
        if len(near) == 0:
            return Contribution(facts=[("Neighbors", "none")])
        marker = palette.NEIGHBOR if len(near) <= 200 else palette.Marker(palette.HEAD, "square", 3.5)
        layer = now.placement.marks("Neighbors", "vertex", near, marker, xray=subject.is_cloud)
        facts = [
            ("Neighbors", f"{len(near):,} within {distances[-1]:.3g}"),
            ("Nearest", preview(subject.original("vertex", near[:4]).tolist())),
        ]
        return Contribution(
            drawing=Drawing([layer], [Key(marker, "Neighbors", f"{len(near):,}")]), facts=facts
        )

    def draw(self, now: Situation) -> Contribution:
        lab, subject, body = self._lab, now.subject, now.placement.body
        points = f"{now.source}.verts"
        contribution = Contribution(
            code=[f"near = wb.knn({points}, {points}, {lab.k}, exclude_self=True{now.policy})"]
        )
        count = int(finite_rows(subject.verts).sum())
        if count < 2:
            self.readout.html = markup.note("There are not two finite points, so none has a neighbor.")
            return contribution
        index = now.notices.take(
            "The neighbor search",
            self._index.get(subject, lambda: PointIndex(subject.mesh.verts, nan_policy="omit")),
        )
        if index is None:
            return contribution

        k, drawn = min(lab.k, count - 1), body.vertices
        text = [markup.note(f"There are only {k:,} other points.")] if k < lab.k else []
        reach = self._reach.get((subject, body, k), lambda: _reach(index, subject, drawn, k))
        if (found := now.notices.take("The neighbor search", reach)) is not None and len(drawn):
            distances, exact = found
            values = np.zeros(len(subject.verts))
            values[drawn] = distances
            scale = Scale.linear(f"Distance to neighbor {k:,}", np.nan_to_num(distances))
            contribution.paint = Paint("distances", values, "vertex", scale)
            text.insert(0, spread(scale.name, distances))
            if exact < len(subject.verts) - len(now.placement.lost):
                text.append(markup.note(f"Measured at {exact:,} vertices, against all {count:,}."))
        if lab.normals:
            contribution.drawing = self._draw_normals(now, min(lab.k, count))
            contribution.code.append(f"normals = wb.estimate_normals({points}, {lab.k}{now.policy})")
        self.readout.html = "".join([*text, markup.note("Click a vertex to see its neighbors.")])
        return contribution

    def _draw_normals(self, now: Situation, k: int) -> Drawing:
        subject, placement = now.subject, now.placement

        def estimate() -> tuple[Indices, Floats, int]:
            ids = placement.body.vertices
            ids = ids[subject.frame.holds(subject.verts[ids])]
            ids = ids[needles.spaced_out(subject.frame, subject.verts[ids])]
            return ids, *_normals(subject, ids, k)

        found = now.notices.take("The normals", self._normals.get((subject, placement.body, k), estimate))
        if found is None:
            return Drawing()
        ids, normals, used = found
        length = needles.round_down(_NORMAL_LENGTH * placement.frame.radius)
        drawing = needles.needles("Normals", "unit normal", placement.at(ids), normals, length)
        if len(ids) < (count := int(placement.shown.sum())):
            drawing.notes.append(f"{len(ids):,} of {count:,} normals.")
        if used < (count := int(finite_rows(subject.verts).sum())):
            drawing.notes.append(f"They are estimated from {used:,} of the {count:,} vertices.")
        return drawing


def _nearest_others(subject: Subject, vertex: int, k: int) -> tuple[Indices, Floats]:
    verts = subject.mesh.verts
    # The vertex finds itself too, though not always first: it may tie with copies of itself.
    found = knn(verts[vertex : vertex + 1], verts, min(k + 1, len(verts)), nan_policy="omit")
    others = found.mask & (found.idx != vertex)
    return found.idx[others][:k].cpu().numpy(), as_array(found.dists[others][:k])


def _searches(index: PointIndex, queries: Tensor, k: int) -> Iterator[Neighbors]:
    return (index.knn(part, k) for part in queries.split(max(1, _AT_ONCE // k)))


def _reach(index: PointIndex, subject: Subject, ids: Indices, k: int) -> tuple[Floats, int]:
    """The distance (N,) from some vertices to their k-th nearest other, and how many were measured.

    With a large k it varies slowly, so it is measured at some that are spread out and interpolated between.
    """

    def measure(queries: Tensor) -> Tensor:
        return torch.cat([found.dists[:, -1] for found in _searches(index, queries, k + 1)])

    points = subject.mesh.verts[torch.from_numpy(ids)]
    count = max(_WORK // k, 500)
    if count >= len(ids):
        return as_array(measure(points)), len(ids)
    measured = points[farthest_points(points, count)]
    reach = measure(measured)
    gaps, nearest = knn(points, measured, 6)
    weights = (gaps / gaps[:, -1:]).nan_to_num().clamp(min=1e-6) ** -2
    return as_array((weights * reach[nearest]).sum(-1) / weights.sum(-1)), count


def _normals(subject: Subject, ids: Indices, k: int) -> tuple[Floats, int]:
    """`estimate_normals` at some vertices, and how many vertices it was given.

    For all of them, a K in the thousands would fill the memory. So a random share stands in for a large
    cloud, with K smaller by that share, which keeps the size of the neighborhoods.
    """
    finite, least_k = finite_rows(subject.verts), min(k, _THINNED_K)
    count = int(finite.sum())
    share = min(1, (_NORMALS_WORK / (count * k)) ** 0.5, _NORMALS_WORK / (count * least_k))
    kept = finite & (np.random.default_rng(0).random(len(finite)) < share)
    kept[ids] = True
    normals = estimate_normals(subject.mesh.verts[torch.from_numpy(kept)], max(round(share * k), least_k))
    return as_array(normals)[kept.cumsum()[ids] - 1], int(kept.sum())
