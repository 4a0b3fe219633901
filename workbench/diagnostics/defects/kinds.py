"""The table of defect kinds. A new report key is one more entry here."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from workbench.checks import counted, preview
from workbench.diagnostics.defects.connectivity import indices
from workbench.diagnostics.defects.geometry import Survey


@dataclass(frozen=True, kw_only=True)
class Defect:
    """One kind of defect.

    Attributes:
        element: What its indices count. An edge is a pair of vertices.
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
        fix="Find the line that makes them with wb.trace_nan(), or drop them with wb.repair(mesh).",
        find=lambda survey: indices(survey.nonfinite),
    ),
    "far_vertices": Defect(
        element="vertex",
        severity="warning",
        label=("far vertex", "far vertices"),
        breaks="They dominate bounding boxes and squared distances, and shrink a plot to a dot.",
        fix="Look for a diverging step or a no-data value, or remove them with "
        'wb.repair(mesh, fix="far_vertices").',
        find=lambda survey: survey.far,
    ),
    "unreferenced_vertices": Defect(
        element="vertex",
        severity="warning",
        label=("unreferenced vertex", "unreferenced vertices"),
        breaks="Surface losses give them no gradient, yet they count wherever mesh.verts is used as points.",
        fix='Drop them with wb.repair(mesh, fix="unreferenced_vertices").',
        find=lambda survey: survey.unreferenced,
    ),
    "duplicate_vertices": Defect(
        element="vertex",
        severity="warning",
        label=("duplicate vertex", "duplicate vertices"),
        breaks="A square root of their zero distance has a NaN gradient. Where they are not in mesh.seams, "
        "smoothing tears them apart.",
        fix='Seams need no fix. To weld copies together, use wb.repair(mesh, fix="duplicate_vertices").',
        find=lambda survey: survey.copies[0],
    ),
    "nonmanifold_vertices": Defect(
        element="vertex",
        severity="warning",
        label=("non-manifold vertex", "non-manifold vertices"),
        breaks="Separate sheets touch there, so there is no one normal, and smoothing ties them together.",
        fix='Give each sheet its own copy with wb.repair(mesh, fix="nonmanifold_vertices").',
        find=lambda survey: indices(survey.connectivity.pinched),
    ),
    "nonfinite_data": Defect(
        element="vertex",
        severity="warning",
        label=("vertex with non-finite data", "vertices with non-finite data"),
        breaks="NaN or infinity in their data spreads to whatever is interpolated or learned from it.",
        fix='Replace the values, or drop such points of a cloud with wb.repair(mesh, fix="nonfinite_data").',
        find=lambda survey: indices(survey.bad_data),
    ),
    "invalid_index_faces": Defect(
        element="face",
        severity="error",
        label=("face with an invalid index", "faces with an invalid index"),
        breaks="Sampling and smoothing refuse a face whose corner does not exist.",
        fix="Check for indices counted from 1 or padded with -1, or drop these faces with wb.repair(mesh).",
        find=lambda survey: indices(survey.connectivity.invalid),
    ),
    "nonfinite_faces": Defect(
        element="face",
        severity="error",
        label=("face with a non-finite corner", "faces with a non-finite corner"),
        breaks="Their areas and normals are not finite, so the surface cannot be sampled.",
        fix='Drop them with wb.repair(mesh), or leave them out with nan_policy="omit".',
        find=lambda survey: survey.nonfinite_faces,
    ),
    "degenerate_faces": Defect(
        element="face",
        severity="warning",
        label=("degenerate face", "degenerate faces"),
        breaks="They have no area, so their normals and angles are undefined and may give NaN in your code.",
        fix="Collapse or flip them away with wb.repair(mesh), or move their corners apart.",
        find=lambda survey: survey.degenerate,
    ),
    "sliver_faces": Defect(
        element="face",
        severity="warning",
        label=("sliver", "slivers"),
        breaks="Their normals swing at the smallest move, which makes huge cotangent weights and gradients.",
        fix='Collapse or flip them away with wb.repair(mesh, fix="sliver_faces"). In training, add '
        "wb.edge_loss.",
        find=lambda survey: survey.slivers,
    ),
    "duplicate_faces": Defect(
        element="face",
        severity="warning",
        label=("duplicate face", "duplicate faces"),
        breaks="Their area counts more than once, so sampling favours them.",
        fix="Drop the spare copies with wb.repair(mesh).",
        find=lambda survey: indices(survey.connectivity.repeats),
    ),
    "flipped_faces": Defect(
        element="face",
        severity="warning",
        label=("flipped face", "flipped faces"),
        breaks="Their normals point the wrong way, which spoils shading, volumes and losses on normals.",
        fix='Turn them over with wb.repair(mesh, fix="flipped_faces").',
        find=lambda survey: survey.connectivity.flipped,
    ),
    "boundary_edges": Defect(
        element="edge",
        severity="info",
        label=("boundary edge", "boundary edges"),
        breaks="The surface is open, so it has no volume, and smoothing pulls its rim inwards.",
        fix='If that is intended, smooth with pin="boundary". If it is a seam, weld the duplicate vertices.',
        find=lambda survey: survey.connectivity.edges_where(survey.connectivity.edge_uses == 1),
    ),
    "nonmanifold_edges": Defect(
        element="edge",
        severity="warning",
        label=("non-manifold edge", "non-manifold edges"),
        breaks="More than two faces meet there, so the surface has no inside, and no one angle across them.",
        fix='Drop any duplicate faces, then cut the rest with wb.repair(mesh, fix="nonmanifold_edges").',
        find=lambda survey: survey.connectivity.edges_where(survey.connectivity.edge_uses > 2),
    ),
}

SEVERITIES = ("error", "warning", "info")


def worst(keys: Iterable[str]) -> str | None:
    """The gravest severity among some report keys, if there are any."""
    return min((DEFECTS[key].severity for key in keys), key=SEVERITIES.index, default=None)


def by_severity(keys: Iterable[str]) -> list[str]:
    """Report keys with the errors first."""
    return sorted(keys, key=lambda key: SEVERITIES.index(DEFECTS[key].severity))


def summary(counts: Mapping[str, int]) -> str:
    """Counts by report key in words: "2 non-finite vertices, 1 sliver"."""
    return ", ".join(counted(counts[key], *DEFECTS[key].label) for key in by_severity(counts))


def first_few(found: Tensor, limit: int = 5) -> str:
    """The first indices (n,) as "4, 9, ...", or edges (n, 2) as "4-9, 4-12, ..."."""
    first = found[: limit + 1].tolist()
    return preview([f"{a}-{b}" for a, b in first] if found.ndim == 2 else first, limit)
