"""The values of one vertex, edge or face, as the rows of its card."""

from typing import Any

import numpy as np

from workbench.checks import preview
from workbench.view.model.arrays import Floats, Indices, finite_rows, lengths
from workbench.view.model.geometry import Element, Geometry
from workbench.view.model.quantity import Quantity
from workbench.view.model.selection import nearest_rows
from workbench.view.model.state import ViewState
from workbench.view.model.structure import Structure

# A name and its value, in plain text.
Fact = tuple[str, str]

_MAX_STORED_FIELDS = 6
_NORMAL_NEIGHBORS = 16


def format_numbers(values: Any, digits: int = 4) -> str:
    """One number, or the first few of a row, as text. Whole numbers are exact."""
    return preview([_format_number(number, digits) for number in np.ravel(values)[:5]], 4)


def _format_number(number: np.generic, digits: int) -> str:
    if not isinstance(number, np.floating):
        return str(number)
    if number.is_integer() and abs(number) < 1e15:
        return str(int(number))
    # `str` gives the fewest digits that identify the number in its own dtype.
    return f"{float(str(number)):.{digits}g}"


def listed_quantities(structure: Structure, element: str, state: ViewState) -> list[tuple[str, Quantity]]:
    """What a card lists, with the labels: a few of the stored fields, all the given, and those on show."""
    on_show = structure.vectors(state.vector_quantity), structure.coloring(state.quantity)
    stored = [each for each in structure.geometry.quantities if each.element == element]
    quantities = [*stored[:_MAX_STORED_FIELDS], *structure.featured, *filter(None, on_show)]
    listed = {each.label or each.name: each for each in quantities}
    gradient = structure.gradient
    if gradient is not None and len(gradient.terms) > 1 and structure.term not in gradient.terms:
        listed |= {f"· {name}": term.sizes for name, term in gradient.terms.items()}
    return [(label, each) for label, each in listed.items() if each.element == element]


def describe_geometry(geometry: Geometry, element: Element, rows: Indices) -> list[Fact]:
    """The position and normal of a vertex, the length of an edge, or the corners and area of a face."""
    with np.errstate(all="ignore"):
        if element == "vertex":
            facts = [("Position", format_numbers(geometry.verts[rows[0]], geometry.frame.digits))]
            normal = _vertex_normal(geometry, int(rows[0]))
            return facts if normal is None else [*facts, ("Normal", format_numbers(normal.round(3) + 0, 3))]
        if element == "edge":
            first, second = geometry.verts[rows[0]].astype(np.float64)
            return [("Length", format_numbers(lengths((second - first)[None])))]
        corners = geometry.faces[rows[0]].copy()
        is_valid = (corners >= 0) & (corners < len(geometry.verts))
        area = lengths(_face_normals(geometry, corners[None])) / 2 if is_valid.all() else None
        corners[is_valid] = geometry.user_ids("vertex", corners[is_valid])
        facts = [("Corners", format_numbers(corners))]
        return facts if area is None else [*facts, ("Area", format_numbers(area))]


def _face_normals(geometry: Geometry, faces: Indices) -> Floats:
    """Normals (F, 3) whose lengths are twice the areas."""
    a, b, c = geometry.verts[faces].astype(np.float64).transpose(1, 0, 2)
    return np.cross(b - a, c - a)


def _vertex_normal(geometry: Geometry, row: int) -> Floats | None:
    """The unit normal: by area from the vertex's faces or, in a cloud, from a plane through its neighbors."""
    if geometry.is_cloud:
        normal = _fitted_normal(geometry, row)
    else:
        seams = geometry.seams
        copies = [row] if seams is None else np.flatnonzero(seams == seams[row])
        faces = geometry.faces[np.unique(np.flatnonzero(np.isin(geometry.faces, copies)) // 3)]
        faces = faces[((faces >= 0) & (faces < len(geometry.verts))).all(-1)]
        normals = _face_normals(geometry, faces)
        normal = normals[finite_rows(normals)].sum(0)
    normal = normal / lengths(normal[None])[0]
    return normal if np.isfinite(normal).all() else None


def _fitted_normal(geometry: Geometry, row: int) -> Floats:
    """It points away from the middle of the cloud or, where that says little, up."""
    frame = geometry.frame
    near = frame.normalized(
        geometry.verts[nearest_rows(geometry.verts, geometry.verts[row], _NORMAL_NEIGHBORS)]
    )
    if len(near) < 3 or not np.isfinite(covariance := np.cov(near.T)).all():
        return np.zeros(3)
    spreads, directions = np.linalg.eigh(covariance)
    if spreads[1] <= 1e-10 * spreads[2]:
        return np.zeros(3)
    normal = directions[:, 0]
    outward = frame.normalized(geometry.verts[row]) + np.array([0, 0, 0.5])
    return normal if normal @ outward >= 0 else -normal
