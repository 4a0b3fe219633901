"""Every kind of defect, with its severity, its description and the function that finds it.

To add a report key, add an entry to `DEFECTS`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from workbench.checks import counted, preview
from workbench.diagnostics.defects.finder import DefectFinder
from workbench.diagnostics.defects.indexing import mask_to_indices

SEVERITIES = ("error", "warning", "info")  # From the most severe to the least.


@dataclass(frozen=True, kw_only=True)
class DefectKind:
    """One kind of defect.

    Attributes:
        element: What its indices refer to. An edge is given as a pair of vertices.
        severity: An error stops an operator. A warning only skews results. "info" may well be intended.
        label: Its name, in the singular and the plural.
        effect: What goes wrong because of it.
        advice: What the user can do about it.
        find: Returns its sorted int64 indices in a mesh.
    """

    element: Literal["vertex", "face", "edge"]
    severity: Literal["error", "warning", "info"]
    label: tuple[str, str]
    effect: str
    advice: str
    find: Callable[[DefectFinder], Tensor]


DEFECTS: dict[str, DefectKind] = {
    "nonfinite_vertices": DefectKind(
        element="vertex",
        severity="error",
        label=("non-finite vertex", "non-finite vertices"),
        effect="Every operator refuses NaN and infinity, which spread to whatever is computed from them.",
        advice="Find the line that makes them with wb.trace_nan(), or drop them with wb.repair(mesh).",
        find=lambda finder: mask_to_indices(finder.is_nonfinite_vertex),
    ),
    "far_vertices": DefectKind(
        element="vertex",
        severity="warning",
        label=("far vertex", "far vertices"),
        effect="They dominate bounding boxes and squared distances, and shrink a plot to a dot.",
        advice="Look for a diverging step or a no-data value, or remove them with "
        'wb.repair(mesh, fix="far_vertices").',
        find=lambda finder: finder.far_vertices,
    ),
    "unreferenced_vertices": DefectKind(
        element="vertex",
        severity="warning",
        label=("unreferenced vertex", "unreferenced vertices"),
        effect="Surface losses give them no gradient, yet they count wherever mesh.verts is used as points.",
        advice='Drop them with wb.repair(mesh, fix="unreferenced_vertices").',
        find=lambda finder: finder.unreferenced_vertices,
    ),
    "duplicate_vertices": DefectKind(
        element="vertex",
        severity="warning",
        label=("duplicate vertex", "duplicate vertices"),
        effect="A square root of their zero distance has a NaN gradient. Where they are not in mesh.seams, "
        "smoothing tears them apart.",
        advice='Seams need no fix. To weld copies together, use wb.repair(mesh, fix="duplicate_vertices").',
        find=lambda finder: finder.duplicate_vertices,
    ),
    "nonmanifold_vertices": DefectKind(
        element="vertex",
        severity="warning",
        label=("non-manifold vertex", "non-manifold vertices"),
        effect="Separate sheets touch there, so there is no one normal, and smoothing ties them together.",
        advice='Give each sheet its own copy with wb.repair(mesh, fix="nonmanifold_vertices").',
        find=lambda finder: mask_to_indices(finder.connectivity.is_nonmanifold_vertex),
    ),
    "nonfinite_data": DefectKind(
        element="vertex",
        severity="warning",
        label=("vertex with non-finite data", "vertices with non-finite data"),
        effect="NaN or infinity in their data spreads to whatever is interpolated or learned from it.",
        advice="Replace the values, or drop such points of a cloud with "
        'wb.repair(mesh, fix="nonfinite_data").',
        find=lambda finder: mask_to_indices(finder.has_nonfinite_data),
    ),
    "invalid_index_faces": DefectKind(
        element="face",
        severity="error",
        label=("face with an invalid index", "faces with an invalid index"),
        effect="Sampling and smoothing refuse a face whose corner does not exist.",
        advice="Check for indices counted from 1 or padded with -1, or drop these faces with "
        "wb.repair(mesh).",
        find=lambda finder: mask_to_indices(finder.connectivity.is_invalid_face),
    ),
    "nonfinite_faces": DefectKind(
        element="face",
        severity="error",
        label=("face with a non-finite corner", "faces with a non-finite corner"),
        effect="Their areas and normals are not finite, so the surface cannot be sampled.",
        advice='Drop them with wb.repair(mesh), or leave them out with nan_policy="omit".',
        find=lambda finder: finder.nonfinite_faces,
    ),
    "degenerate_faces": DefectKind(
        element="face",
        severity="warning",
        label=("degenerate face", "degenerate faces"),
        effect="They have no area, so their normals and angles are undefined and may give NaN in your code.",
        advice="Collapse or flip them away with wb.repair(mesh), or move their corners apart.",
        find=lambda finder: finder.degenerate_faces,
    ),
    "sliver_faces": DefectKind(
        element="face",
        severity="warning",
        label=("sliver", "slivers"),
        effect="Their normals swing at the smallest move, which makes huge cotangent weights and gradients.",
        advice='Collapse or flip them away with wb.repair(mesh, fix="sliver_faces"). In training, add '
        "wb.edge_loss.",
        find=lambda finder: finder.sliver_faces,
    ),
    "duplicate_faces": DefectKind(
        element="face",
        severity="warning",
        label=("duplicate face", "duplicate faces"),
        effect="Their area counts more than once, so sampling favours them.",
        advice="Drop the spare copies with wb.repair(mesh).",
        find=lambda finder: mask_to_indices(finder.connectivity.is_duplicate_face),
    ),
    "flipped_faces": DefectKind(
        element="face",
        severity="warning",
        label=("flipped face", "flipped faces"),
        effect="Their normals point the wrong way, which spoils shading, volumes and losses on normals.",
        advice='Turn them over with wb.repair(mesh, fix="flipped_faces").',
        find=lambda finder: finder.connectivity.flipped_faces,
    ),
    "inverted_faces": DefectKind(
        element="face",
        severity="warning",
        label=("inverted face", "inverted faces"),
        effect="A closed part is inside out, so its normals point inward and its volume is negative.",
        advice='Unless it is a room, turn it over with wb.repair(mesh, fix="inverted_faces").',
        find=lambda finder: finder.inverted_faces,
    ),
    "self_intersecting_faces": DefectKind(
        element="face",
        severity="warning",
        label=("self-intersecting face", "self-intersecting faces"),
        effect="The surface passes through itself, so it has no clear inside. Distance losses do not notice.",
        advice="List the pairs with wb.self_intersections(mesh). In a fit, move the vertices with "
        "wb.SmoothDeformation. In a scan, smooth the noise away.",
        find=lambda finder: finder.self_intersecting_faces,
    ),
    "boundary_edges": DefectKind(
        element="edge",
        severity="info",
        label=("boundary edge", "boundary edges"),
        effect="The surface is open, so it has no volume, and smoothing pulls its rim inwards.",
        advice='If that is intended, smooth with pin="boundary". '
        "If it is a seam, weld the duplicate vertices.",
        find=lambda finder: finder.connectivity.boundary_edges,
    ),
    "nonmanifold_edges": DefectKind(
        element="edge",
        severity="warning",
        label=("non-manifold edge", "non-manifold edges"),
        effect="More than two faces meet there, so the surface has no inside, and no one angle across them.",
        advice='Drop any duplicate faces, then cut the rest with wb.repair(mesh, fix="nonmanifold_edges").',
        find=lambda finder: finder.connectivity.nonmanifold_edges,
    ),
    "folded_edges": DefectKind(
        element="edge",
        severity="warning",
        label=("folded edge", "folded edges"),
        effect="The surface doubles back there, so normals cancel, and a small move makes the faces cross.",
        advice="A blade needs no fix. Smooth other folds away, or in a fit, move the vertices with "
        "wb.SmoothDeformation.",
        find=lambda finder: finder.folded_edges,
    ),
}


def find_all(finder: DefectFinder) -> dict[str, Tensor]:
    """The sorted indices of every kind of defect, by report key."""
    return {key: kind.find(finder) for key, kind in DEFECTS.items()}


def worst_severity(keys: Iterable[str]) -> str | None:
    """The highest severity among some report keys, or None if there are no keys."""
    return min((DEFECTS[key].severity for key in keys), key=SEVERITIES.index, default=None)


def sort_by_severity(keys: Iterable[str]) -> list[str]:
    """Report keys, sorted with the errors first."""
    return sorted(keys, key=lambda key: SEVERITIES.index(DEFECTS[key].severity))


def describe_counts(counts: Mapping[str, int]) -> str:
    """Counts by report key as text, such as "2 non-finite vertices, 1 sliver"."""
    return ", ".join(counted(counts[key], *DEFECTS[key].label) for key in sort_by_severity(counts))


def preview_indices(indices: Tensor, limit: int = 5) -> str:
    """The first few indices (n,) as "4, 9, ...", or the first few edges (n, 2) as "4-9, 4-12, ..."."""
    first = indices[: limit + 1].tolist()
    if indices.ndim == 2:
        first = [f"{a}-{b}" for a, b in first]
    return preview(first, limit)
