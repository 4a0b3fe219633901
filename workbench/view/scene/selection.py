"""The selected element: which it is, how it is highlighted, and the card that lists its values."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from workbench.checks import preview
from workbench.diagnostics.defects import DEFECTS
from workbench.view import markup, palette
from workbench.view.model.arrays import Floats, Indices, all_of_three, lengths, mask_of, subsample
from workbench.view.model.frame import Frame
from workbench.view.scene.placement import Placement
from workbench.view.scene.layers import Element, Layer, Lines
from workbench.view.subject import Subject
from workbench.view.widgets.traits import as_integer

# As the `selected` trait holds it, in the user's numbering: ("vertex", 7), ("face", 3) or ("edge", (4, 9)).
Selected = tuple[Element, Any]
Fact = tuple[str, str]

_MOST_FIELDS = 6
_WIRED = 160


@dataclass(frozen=True)
class Reading:
    """Values (N,) or (N, C), one row for each vertex or each face, that the card should show."""

    label: str
    element: Element
    values: Floats


def as_selected(value: Any) -> Selected:
    """What a user wrote, in the trait's own form. Raises TypeError or ValueError if it is no such thing."""
    element, index = value if isinstance(value, tuple | list) else ("vertex", value)
    if element == "edge":
        first, second = sorted(map(as_integer, index))
        return element, (first, second)
    if element not in ("vertex", "face", "sample"):
        raise ValueError(element)
    return element, as_integer(index)


def find(subject: Subject, selected: Selected | None) -> Indices | None:
    """The subject's own index (1,) of a vertex or a face, or the ends (1, 2) of an edge; None if absent."""
    if selected is None or selected[0] == "sample":
        return None
    element, index = selected
    own = (
        [subject.own("vertex", end) for end in index] if element == "edge" else [subject.own(element, index)]
    )
    return None if None in own else np.array([own] if element == "edge" else own)


def exists(subject: Subject, selected: Selected) -> bool:
    """Whether the mesh has such an element. Only the panel that draws samples knows how many there are."""
    element, index = selected
    if element == "sample":
        return index >= 0
    ids = find(subject, selected)
    if ids is None or element != "edge":
        return ids is not None
    first, second = ((subject.faces == end).any(-1) for end in ids[0])
    return index[0] != index[1] and bool((first & second).any())


def spot(subject: Subject, selected: Selected | None) -> int | None:
    """A vertex of the selected element."""
    if selected is None or (ids := find(subject, selected)) is None:
        return None
    corners = subject.faces[ids] if selected[0] == "face" else ids
    return next((i for i in corners.ravel().tolist() if 0 <= i < len(subject.verts)), None)


def facing_camera(verts: Floats, frame: Frame) -> int | None:
    """A vertex in the middle of the first view, on the near side."""
    ids = subsample(np.flatnonzero(frame.holds(verts)), 50_000)
    if len(ids) == 0:
        return None
    across, down, nearness = frame.homes["z"].axes @ frame.normalized(verts[ids]).T
    return int(ids[(nearness - np.hypot(across, down)).argmax()])


def highlight(placement: Placement, element: Element, ids: Indices, *, marked: bool) -> list[Layer]:
    """An element that is `marked` as a defect gets a ring, which leaves its own mark in sight."""
    mark = placement.marks("Selected", element, ids, palette.HALO if marked else palette.SELECTED)
    if element == "vertex":
        return [mark]
    return [placement.outlines("Selected: outline", element, ids, palette.HEAD, 3), mark]


def wireframe(placement: Placement, spot: Floats) -> Lines:
    """The edges drawn around a spot (3,). Shading alone does not show them where the surface is flat."""
    body = placement.body
    positions = placement.at(body.ids)
    near = mask_of(np.argsort(lengths(positions - spot))[:_WIRED], len(positions))
    sides = body.faces[all_of_three(near[body.faces])][: _WIRED * 4, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    return Lines("Edges", positions[np.unique(np.sort(sides), axis=0)], palette.WIRE, 0.8)


def defects_of(subject: Subject, element: Element, ids: Indices) -> list[str]:
    """The report keys under which one element is listed."""
    listed = {key: found for key, found in subject.found.items() if DEFECTS[key].element == element}
    return [key for key, found in listed.items() if (found == ids).reshape(len(found), -1).all(-1).any()]


def describe(
    subject: Subject, placement: Placement, element: Element, ids: Indices, readings: Iterable[Reading]
) -> list[Fact]:
    """The values of one element of the input."""
    digits, corners = placement.frame.digits, placement.corners(element, ids)[0]
    points = np.full((len(corners), 3), np.nan)
    points[corners >= 0] = subject.verts[corners[corners >= 0]]
    with np.errstate(all="ignore"):
        if element == "vertex":
            facts = [("Position", numbers(points[0], digits))]
            facts += _stored(subject.mesh.vertex_data, ids[0])
        elif element == "edge":
            facts = [("Length", numbers(lengths(points[1:] - points[:1])))]
        else:
            named = subject.faces[ids[0]].copy()
            named[corners >= 0] = subject.original("vertex", corners[corners >= 0])
            area = lengths(np.cross(points[1] - points[0], points[2] - points[0])[None]) / 2
            facts = [("Corners", numbers(named.tolist()))]
            if corners.min() >= 0:
                facts.append(("Area", numbers(area)))
            facts += _stored(subject.mesh.face_data, ids[0])
    return facts + [
        (each.label, numbers(each.values[ids[0]])) for each in readings if each.element == element
    ]


def _stored(data: dict[str, Tensor], row: int) -> list[Fact]:
    fields = list(data.items())[:_MOST_FIELDS]
    return [(str(name), numbers(values[row].flatten()[:5].tolist())) for name, values in fields]


def numbers(values: Any, digits: int = 3) -> str:
    """One number, or the first few of a row, as text. Integers are exact."""
    row = values if isinstance(values, list) else np.ravel(values).tolist()
    return preview([x if isinstance(x, int) else f"{x:.{digits}g}" for x in row], 4)


def card(selected: Selected, defects: list[str], facts: list[Fact]) -> str:
    element, index = selected
    name = f"{element.capitalize()} {'-'.join(map(str, index)) if element == 'edge' else index}"
    close = markup.button("close", "\N{MULTIPLICATION SIGN}", ["select"], "Clear the selection")
    tones: dict[str, markup.Tone] = {"error": "error", "warning": "warning", "info": "ok"}
    badges = [markup.badge(tones[DEFECTS[key].severity], DEFECTS[key].label[0]) + " " for key in defects]
    return markup.block("card-head", f"<b>{name}</b> ", close) + " " + "".join(badges) + markup.facts(facts)
