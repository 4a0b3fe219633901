"""The selected element: how users name it, and where it is in a geometry."""

from collections.abc import Collection
from typing import Any

import numpy as np

from workbench.diagnostics.defects import DEFECTS
from workbench.view.model.arrays import Floats, Indices, lengths, subsample
from workbench.view.model.batch import as_integer
from workbench.view.model.camera import Camera
from workbench.view.model.frame import Frame
from workbench.view.model.geometry import Element, Geometry

# As the `selected` trait holds it, in the user's numbering: ("vertex", 7), ("face", 3) or ("edge", (4, 9)).
Selected = tuple[Element, Any]
# A report key, and a position among the indices listed under it.
Defect = tuple[str, int]


def as_selected(value: Any) -> Selected:
    """What a user wrote, in the trait's own form. Raises TypeError or ValueError if it is no such thing."""
    element, index = value if isinstance(value, tuple | list) else ("vertex", value)
    if element == "edge":
        first, second = sorted(map(as_integer, index))
        return element, (first, second)
    if element not in ("vertex", "face", "sample"):
        raise ValueError(element)
    return element, as_integer(index)


def find_rows(geometry: Geometry, selected: Selected | None) -> Indices | None:
    """The row (1,) of a vertex or a face, or the ends (1, 2) of an edge. None if there is no such row."""
    if selected is None or selected[0] == "sample":
        return None
    element, index = selected
    if element == "edge":
        ends = [geometry.row_of("vertex", end) for end in index]
        return None if None in ends else np.array([ends])
    row = geometry.row_of(element, index)
    return None if row is None else np.array([row])


def exists(geometry: Geometry, selected: Selected) -> bool:
    """Whether the mesh has such an element. Only the panel that draws samples knows how many there are."""
    element, index = selected
    if element == "sample":
        return index >= 0
    rows = find_rows(geometry, selected)
    if rows is None or element != "edge":
        return rows is not None
    first, second = ((geometry.faces == end).any(-1) for end in rows[0])
    return index[0] != index[1] and bool((first & second).any())


def any_corner(geometry: Geometry, selected: Selected | None) -> int | None:
    """A vertex of the selected element."""
    if selected is None or (rows := find_rows(geometry, selected)) is None:
        return None
    corners = geometry.faces[rows] if selected[0] == "face" else rows
    return next((i for i in corners.ravel().tolist() if 0 <= i < len(geometry.verts)), None)


def facing_camera(geometry: Geometry, frame: Frame, camera: Camera) -> Selected | None:
    """A vertex in the middle of a camera's view, on the near side."""
    rows = subsample(np.flatnonzero(frame.holds(geometry.verts)), 50_000)
    if len(rows) == 0:
        return None
    offsets = frame.normalized(geometry.verts[rows]) - camera.center
    _, _, nearness = camera.axes @ offsets.T
    off_axis = lengths(offsets - np.outer(nearness, camera.eye))
    scores = np.where(nearness < camera.distance, nearness - 2 * off_axis, -np.inf)
    return "vertex", int(geometry.user_ids("vertex", rows[scores.argmax()]))


def nearest_rows(verts: Floats, point: Floats, count: int) -> Indices:
    """The rows of the finite vertices (V, 3) nearest to a point (3,), at most `count`, in no order."""
    with np.errstate(over="ignore", invalid="ignore"):
        gaps = lengths(verts - point.astype(verts.dtype))
    rows = np.argpartition(gaps, count)[:count] if count < len(gaps) else np.arange(len(gaps))
    return rows[np.isfinite(gaps[rows])]


def defects_of(geometry: Geometry, element: Element, rows: Indices) -> list[str]:
    """The report keys under which one element is listed."""
    listed = {key: found for key, found in geometry.defects.items() if DEFECTS[key].element == element}
    return [key for key, found in listed.items() if (found == rows).reshape(len(found), -1).all(-1).any()]


def step_defect(geometry: Geometry, marks: Collection[str], current: Defect | None, by: int) -> Defect | None:
    """The next (1) or the previous (-1) of the marked defects, going round at the ends."""
    found = geometry.defects
    keys = [key for key in found if key in marks or (current and key == current[0])]
    if not keys:
        return None
    if current is not None and 0 <= current[1] + by < len(found[current[0]]):
        return current[0], current[1] + by
    key = keys[(keys.index(current[0]) + by) % len(keys) if current else min(by, 0)]
    return key, 0 if by > 0 else len(found[key]) - 1
