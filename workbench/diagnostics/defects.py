"""The table of defect kinds. A new report key is one more entry here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from workbench.diagnostics.survey import Survey


@dataclass(frozen=True, kw_only=True)
class Defect:
    """One kind of defect.

    Attributes:
        element: What its indices count.
        severity: An error stops an operator; a warning only skews results; information may be intended.
        label: Its name for one element and for several.
        breaks: What goes wrong because of it.
        fix: What the user can do about it.
        find: Its sorted int64 indices in one mesh.
    """

    element: Literal["vertex", "face", "edge"]
    severity: Literal["error", "warning", "info"]
    label: tuple[str, str]
    breaks: str
    fix: str
    find: Callable[[Survey], Tensor]


DEFECTS: dict[str, Defect] = {
    "nonfinite_vertices": Defect(
        element="vertex",
        severity="error",
        label=("non-finite vertex", "non-finite vertices"),
        breaks="Every operator refuses NaN and infinity, which spread to whatever is computed from them.",
        fix='Drop them with mesh.select(mesh.verts.isfinite().all(-1)), or pass nan_policy="omit".',
        find=lambda survey: survey.nonfinite.nonzero()[:, 0],
    ),
    "invalid_index_faces": Defect(
        element="face",
        severity="error",
        label=("face with an invalid index", "faces with an invalid index"),
        breaks="Sampling and smoothing refuse a face whose corner does not exist.",
        fix='Check for indices counted from 1 or padded with -1. Drop these rows, or pass nan_policy="omit".',
        find=lambda survey: survey.connectivity.invalid.nonzero()[:, 0],
    ),
    "nonfinite_faces": Defect(
        element="face",
        severity="error",
        label=("face with a non-finite corner", "faces with a non-finite corner"),
        breaks="Their areas and normals are not finite, so the surface cannot be sampled.",
        fix="Fix or drop the non-finite vertices; mesh.select drops their faces with them.",
        find=lambda survey: survey.connectivity.valid_ids[survey.touches_nonfinite],
    ),
    "degenerate_faces": Defect(
        element="face",
        severity="warning",
        label=("degenerate face", "degenerate faces"),
        breaks="They have no area, so their normals and angles are undefined and may give NaN in your code.",
        fix="Drop these rows of mesh.faces, or move their corners apart.",
        find=lambda survey: survey.connectivity.valid_ids[survey.flat],
    ),
    "duplicate_faces": Defect(
        element="face",
        severity="warning",
        label=("duplicate face", "duplicate faces"),
        breaks="Their area counts more than once, so sampling favours them.",
        fix="Drop these rows of mesh.faces; the first copy of each face is not listed.",
        find=lambda survey: survey.connectivity.valid_ids[survey.connectivity.repeats],
    ),
}
