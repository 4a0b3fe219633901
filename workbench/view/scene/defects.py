"""The defects of the input: their marks, their counts, and a walk from one to the next."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from workbench.checks import counted
from workbench.diagnostics.defects import DEFECTS
from workbench.diagnostics.repair import FIXES
from workbench.view import markup, palette
from workbench.view.model.arrays import NO_INDICES, Indices, mask_of
from workbench.view.scene.palette import Marker, Swatch
from workbench.view.scene.placement import MOST_MARKS, Placement
from workbench.view.scene.layers import Drawing, Key, Layer
from workbench.view.subject import Subject

# A report key, and a position among the indices listed under it.
Defect = tuple[str, int]

# These are shown by filling the faces in. A marker on each face around a NaN vertex would bury that vertex.
_FILLED = {"nonfinite_faces", "flipped_faces"}
_CROWD = 300


def label(key: str) -> str:
    return DEFECTS[key].label[1].capitalize()


def sign(key: str) -> Marker | Swatch:
    marker = palette.DEFECTS[key]
    if DEFECTS[key].element == "edge":
        return Swatch(marker.color, "line")
    return Swatch(marker.color, "patch") if key in _FILLED else marker


def draw(subject: Subject, placement: Placement, marks: Collection[str]) -> tuple[Drawing, Drawing]:
    """The marks of the chosen kinds, and those of the vertices that have left the view since the input."""
    drawing = Drawing()
    for key, ids in subject.found.items():
        if key in marks:
            layers, marked = _layers(placement, key, ids)
            # The gravest are drawn last, and so on top.
            drawing.layers[:0] = layers
            drawing.keys.append(Key(sign(key), label(key), f"{len(ids):,}"))
            if marked < len(ids):
                why = "" if marked == MOST_MARKS else ": nothing gives the rest a position"
                drawing.notes.append(f"Marked {marked:,} of {counted(len(ids), *DEFECTS[key].label)}{why}.")

    known = [subject.found.get(key, NO_INDICES) for key in ("nonfinite_vertices", "far_vertices")]
    strays = placement.lost[~mask_of(np.concatenate(known), len(subject.verts))[placement.lost]]
    if len(strays) == 0:
        return drawing, Drawing()
    name, marker = "Moved out of view", _sized(palette.OUT_OF_VIEW, len(strays))
    layer = placement.marks(name, "vertex", strays, marker)
    return drawing, Drawing([layer], [Key(marker, name, f"{len(strays):,}")])


def _layers(placement: Placement, key: str, ids: Indices) -> tuple[list[Layer], int]:
    """The layers for one kind, and how many of its elements they show."""
    element, marker, name = DEFECTS[key].element, palette.DEFECTS[key], label(key)
    if marker.size == 0:
        patch = placement.patch(name, ids, marker.color)
        outline = placement.outlines(f"{name}: outline", element, ids, palette.ALARM, 1.2)
        return [patch, outline], len(patch.faces)
    layers: list[Layer] = [placement.patch(f"{name}: faces", ids, marker.color)] if key in _FILLED else []
    if element != "vertex":
        layers.append(placement.outlines(f"{name}: outline", element, ids, marker.color, 2.4))
    points = placement.marks(name, element, ids, _sized(marker, len(ids)))
    return [*layers, points], len(points.ids)


def _sized(marker: Marker, count: int) -> Marker:
    """Smaller in a crowd, which would otherwise hide the mesh."""
    return marker if count <= _CROWD else replace(marker, size=max(min(marker.size, 5), marker.size / 2))


def step(subject: Subject, marks: Collection[str], current: Defect | None, by: int) -> Defect | None:
    """The next (1) or the previous (-1) of the marked defects, going round at the ends."""
    keys = [key for key in subject.found if key in marks or (current and key == current[0])]
    if not keys:
        return None
    if current is not None and 0 <= current[1] + by < len(subject.found[current[0]]):
        return current[0], current[1] + by
    place = (keys.index(current[0]) + by) % len(keys) if current else min(by, 0)
    return keys[place], 0 if by > 0 else len(subject.found[keys[place]]) - 1


def verdict(subject: Subject, alarm: str) -> str:
    """The header's badge. A sound mesh is not called sound while there is an `alarm` about its gradient."""
    for severity in ("error", "warning"):
        if keys := [key for key in subject.found if DEFECTS[key].severity == severity]:
            first = counted(len(subject.found[keys[0]]), *DEFECTS[keys[0]].label)
            more = f" and {counted(len(keys) - 1, 'more kind')} of {severity}" if len(keys) > 1 else ""
            badges = [markup.badge(severity, first + more), alarm]
            return " ".join(badges if severity == "error" else reversed(badges))
    return alarm or markup.badge("ok", "No errors" if subject.found else "No defects")


def listing(subject: Subject, marks: Collection[str], current: Defect | None, *, fixable: bool) -> str:
    """A row for each kind that was found, the buttons that walk through them, and what the current means."""
    if not subject.found:
        return markup.note(f"None of the {len(DEFECTS)} kinds of defect was found.")
    rows, grade = [], None
    for key, ids in subject.found.items():
        if DEFECTS[key].severity != grade:
            grade = DEFECTS[key].severity
            rows.append(
                markup.title({"error": "Errors", "warning": "Warnings", "info": "Information"}[grade])
            )
        tick = markup.button(
            "tick", "", ["mark", key], f"Mark the {DEFECTS[key].label[1]}", pressed=key in marks
        )
        text = f"{markup.sign(sign(key))} {markup.span('name', label(key))} <b>{len(ids):,}</b> "
        here = current is not None and current[0] == key
        rows.append(
            markup.block("defect", tick, markup.button("row", text, ["visit", key], "Go there", pressed=here))
        )

    where = "Fly to each" if current is None else f"{current[1] + 1:,} of {len(subject.found[current[0]]):,}"
    previous = markup.button("tool", "Previous", ["walk", -1], "Fly to the previous defect")
    following = markup.button("tool", "Next", ["walk", 1], "Fly to the next defect")
    rows.append(markup.block("walk", previous, f" {markup.span('muted', where)} ", following))
    if current is not None:
        key = current[0]
        advice = markup.escape(DEFECTS[key].effect)
        if fixable and key in FIXES:
            advice += " " + markup.button(
                "link", "Fix these", ["fix", key], f"They are {FIXES[key].description}"
            )
        rows.append(markup.block("advice", advice))
    return "".join(rows)
