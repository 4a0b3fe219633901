"""The K nearest neighbours of a clicked vertex."""

import ipywidgets
import numpy as np
import traitlets

from workbench.checks import counted, preview
from workbench.ops import knn
from workbench.view import markup, palette
from workbench.view.controls import Knob, panel
from workbench.view.frame import Floats, Frame, Indices
from workbench.view.outcome import Latest, Outcome
from workbench.view.placement import Placement
from workbench.view.scene import Layer
from workbench.view.subject import Subject, as_array


class NeighboursPanel:
    """Neighbours are those of the input, as a cloud's smoothing uses them, wherever they have since moved.

    Attributes:
        vertex: The selected vertex. It starts as one that faces the camera, so that K shows at once.
    """

    def __init__(self, subject: Subject, settings: traitlets.HasTraits, frame: Frame) -> None:
        self._verts = subject.mesh.verts
        self._latest: Latest[tuple[Indices, Floats]] = Latest()
        self.vertex = _facing_camera(as_array(self._verts), frame)
        self._legend = ipywidgets.HTML()
        hint = ipywidgets.HTML(markup.note("Click a vertex"))
        self.widget = panel(
            "Neighbours", Knob(settings, "k", "K", 1, 128).widget, self._legend, beside_title=hint
        )

    def update(self, placement: Placement, k: int) -> tuple[list[Layer], Outcome]:
        vertex = self.vertex
        if vertex is None:
            return [], Outcome()
        outcome = self._latest.get((vertex, k), lambda: self._search(vertex, k))
        ids, distances = outcome.value or (np.empty(0, dtype=np.int64), np.empty(0))

        position = ", ".join(f"{x:.{_digits(placement.frame)}g}" for x in self._verts[vertex].tolist())
        found = markup.key(palette.NEIGHBOUR, "No neighbours", absent=True)
        if len(ids):
            label = f"{counted(len(ids), 'neighbour')} within {distances[-1]:.3g}"
            found = markup.key(palette.NEIGHBOUR, label) + markup.note(f"Nearest: {preview(ids.tolist(), 4)}")
        self._legend.value = markup.key(palette.SELECTED, f"Vertex {vertex} at ({position})") + found
        return [
            placement.vertex_marks("Neighbours", ids, palette.NEIGHBOUR),
            placement.vertex_marks("Selected vertex", np.array([vertex]), palette.SELECTED),
        ], outcome

    def _search(self, vertex: int, k: int) -> tuple[Indices, Floats]:
        verts = self._verts
        # The vertex finds itself too, though not always first: it may tie with copies of itself.
        found = knn(verts[vertex : vertex + 1], verts, min(k + 1, len(verts)), nan_policy="omit")
        others = found.mask & (found.idx != vertex)
        return found.idx[others][:k].cpu().numpy(), as_array(found.dists[others][:k])


def _facing_camera(verts: Floats, frame: Frame) -> int | None:
    ids = np.flatnonzero(frame.holds(verts))
    if len(ids) == 0:
        return None
    offsets = frame.normalised(verts[ids])
    nearness = offsets @ frame.eye
    aside = np.linalg.norm(offsets - nearness[:, None] * frame.eye, axis=-1)
    return int(ids[(nearness - aside).argmax()])


def _digits(frame: Frame) -> int:
    """Enough significant digits to tell vertices apart, however far from the origin they are."""
    return min(17, 3 + int(np.log10(1 + np.abs(frame.centre).max() / frame.radius)))
