"""Whether smoothing has made faces pass through each other."""

import numpy as np

from workbench.checks import counted
from workbench.mesh import Mesh
from workbench.view.model.arrays import NO_INDICES, Indices
from workbench.view.model.geometry import Geometry
from workbench.view.panels.state import MESH
from workbench.view.render import markup

_LABEL = "Self-intersecting"


class Crossings:
    """The self-intersecting faces of a smoothed mesh, beside those of its input.

    Attributes:
        is_counted: Whether `count` has run.
        html: What it found, or that it has yet to run.
    """

    def __init__(self, geometry: Geometry, result: Mesh) -> None:
        self._geometry, self._result = geometry, result
        self.is_counted = False
        self.html = markup.facts([(_LABEL, "counting…")])

    def count(self) -> None:
        """This touches nothing that a redraw changes, so it may run beside one."""
        try:
            self.html = self._describe(self._geometry.self_intersecting_faces_at(self._result.verts))
        except Exception as error:  # On a timer's thread it would show nowhere.
            self.html = markup.message("error", "Counting self-intersections failed.", repr(error))
        self.is_counted = True

    def _describe(self, after: Indices) -> str:
        before = self._geometry.defects.get("self_intersecting_faces", NO_INDICES)
        counts = f"{len(before):,} → {counted(len(after), 'face')}"
        if len(new := np.setdiff1d(after, before, assume_unique=True)) == 0:
            return markup.facts([(_LABEL, f"{counts}, none new" if len(after) else counts)])
        action = ["fly", MESH, "face", int(self._geometry.user_ids("face", new[0]))]
        warning = markup.message(
            "warning", "Tangled.", f"This setting makes {counted(len(new), 'new self-intersecting face')}."
        )
        link = markup.button("link", "Show one", action, "Fly to a new self-intersecting face")
        return warning + markup.block("hint", f"In all, {counts}. ", link)
