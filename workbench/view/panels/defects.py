"""The defects of the input: their counts, their legend and their marks."""

import ipywidgets
import numpy as np

from workbench.view import markup, palette
from workbench.view.controls import panel
from workbench.view.placement import Placement
from workbench.view.scene import Layer
from workbench.view.subject import Subject

# Report key, label and marker. Faces with a non-finite corner are outlined along with that corner.
_FACE_KINDS = (
    ("invalid_index_faces", "Faces with an invalid index", palette.INVALID_FACE),
    ("degenerate_faces", "Degenerate faces", palette.DEGENERATE_FACE),
    ("duplicate_faces", "Duplicate faces", palette.DUPLICATE_FACE),
)


class DefectsPanel:
    def __init__(self, subject: Subject) -> None:
        self._found = {key: ids.cpu().numpy() for key, ids in subject.report.items()}
        self._face_kinds = () if subject.is_cloud else _FACE_KINDS
        self._legend = ipywidgets.HTML()
        self.widget = panel("Defects", self._legend)

    def update(self, placement: Placement) -> list[Layer]:
        """Mark the input's defects on the mesh as it is now placed, and say what could not be marked."""
        nonfinite = self._found["nonfinite_vertices"]
        vertex_kinds = [("NaN or infinite vertices", nonfinite, palette.NONFINITE_VERTEX)]
        if len(far := np.setdiff1d(np.flatnonzero(~placement.shown), nonfinite)):
            vertex_kinds.append(("Vertices too far out to draw", far, palette.FAR_VERTEX))

        kinds = [
            (ids, placement.vertex_marks(label, ids, marker), placement.faces_touching(ids))
            for label, ids, marker in vertex_kinds
        ] + [
            (self._found[key], placement.face_marks(label, self._found[key], marker), self._found[key])
            for key, label, marker in self._face_kinds
        ]
        rows: list[str] = []
        layers: list[Layer] = []
        for ids, marks, faces in kinds:
            layers += [placement.face_outlines(f"{marks.name}: outline", faces, marks.marker.colour), marks]
            rows.append(markup.key(marks.marker, marks.name, f"{len(ids):,}", absent=len(ids) == 0))
            if unmarked := len(ids) - len(marks.ids):
                rows.append(markup.note(f"{unmarked:,} not marked: nothing nearby gives a position."))
        self._legend.value = "".join(rows)
        return layers
