"""The HTML that describes a structure: the header, the list of defects, the gradient's table and the card."""

from collections.abc import Collection

from workbench.checks import counted
from workbench.diagnostics.defects import DEFECTS
from workbench.diagnostics.repair import FIXES
from workbench.view.model.geometry import Geometry
from workbench.view.model.gradient import Gradient, Term
from workbench.view.model.inspection import Fact
from workbench.view.model.selection import Defect, Selected
from workbench.view.model.structure import Structure
from workbench.view.render import markup
from workbench.view.scene.defects import defect_label, defect_sign

_HEADINGS = {"error": "Errors", "warning": "Warnings", "info": "Information"}
_TONES: dict[str, markup.Tone] = {"error": "error", "warning": "warning", "info": "ok"}


def header(title: str, details: list[str], structure: Structure | None) -> str:
    verdict = "" if structure is None else _verdict(structure)
    return f"<b>{markup.escape(title)}</b> {markup.span('muted', ' · '.join(details))} {verdict}"


def _verdict(structure: Structure) -> str:
    """Badges for the most severe defects and for non-finite gradients, the errors first."""
    found, gradient = structure.geometry.defects, structure.gradient
    num_nonfinite = 0 if gradient is None else len(gradient.total.sizes.nonfinite)
    alarm = markup.badge("error", counted(num_nonfinite, "non-finite gradient")) if num_nonfinite else ""
    for severity in ("error", "warning"):
        if keys := [key for key in found if DEFECTS[key].severity == severity]:
            # A tangle brings slivers with it, which should not be named in its place.
            is_side_effect = keys[0] == "sliver_faces" and "self_intersecting_faces" in keys
            named = "self_intersecting_faces" if is_side_effect else keys[0]
            first = counted(len(found[named]), *DEFECTS[named].label)
            more = f" and {counted(len(keys) - 1, 'more kind')} of {severity}" if len(keys) > 1 else ""
            badges = [markup.badge(severity, first + more), alarm]
            return " ".join(badges if severity == "error" else reversed(badges))
    return alarm or markup.badge("ok", "No errors" if found else "No defects")


def defect_list(geometry: Geometry, marks: Collection[str], current: Defect | None, *, can_fix: bool) -> str:
    """The buttons that walk through the defects, what the current one means, and a row for each kind."""
    found = geometry.defects
    if not found:
        return markup.note(f"None of the {len(DEFECTS)} kinds of defect was found.")
    where = "Fly to each" if current is None else f"{current[1] + 1:,} of {len(found[current[0]]):,}"
    previous = markup.button("tool", "Previous", ["walk", -1], "Fly to the previous defect")
    following = markup.button("tool", "Next", ["walk", 1], "Fly to the next defect")
    parts, severity = [markup.block("walk", previous, f" {markup.span('muted', where)} ", following)], None
    for key, rows in found.items():
        if DEFECTS[key].severity != severity:
            severity = DEFECTS[key].severity
            parts.append(markup.title(_HEADINGS[severity]))
        tick = markup.button(
            "tick", "", ["mark", key], f"Mark the {DEFECTS[key].label[1]}", pressed=key in marks
        )
        text = (
            f"{markup.sign(defect_sign(key))} {markup.span('name', defect_label(key))} <b>{len(rows):,}</b> "
        )
        is_current = current is not None and current[0] == key
        parts.append(
            markup.block(
                "defect", tick, markup.button("row", text, ["visit", key], "Go there", pressed=is_current)
            )
        )
    if current is not None:
        key = current[0]
        advice = markup.escape(DEFECTS[key].effect)
        if can_fix and key in FIXES:
            advice += " " + markup.button(
                "link", "Fix these", ["fix", key], f"They are {FIXES[key].description}"
            )
        parts.append(markup.block("advice", advice))
    return "".join(parts)


def term_table(gradient: Gradient, chosen: str | None) -> str:
    """A row for each term, which chooses it, with a bar that compares the gradients' sizes."""
    terms = [gradient.total, *gradient.terms.values()] if len(gradient.terms) > 1 else [gradient.total]
    chosen_term = gradient.term(chosen) if len(terms) > 1 else gradient.total
    largest = max(term.max_size for term in terms) or 1
    parts = [markup.block("term wb-muted", *(f"<span>{x}</span> " for x in ("Term", "Value", "Max |grad|")))]
    for term in terms:
        size = markup.span("figure", f"{term.max_size:.2g}")
        cells = [
            markup.span("name", term.name or ("Total" if len(terms) > 1 else "Loss")),
            markup.span("figure", "-" if term.value is None else f"{term.value:.3g}"),
            markup.span("figure wb-alarm", "non-finite") if len(term.sizes.nonfinite) else size,
            f'<i style="width:{100 * (term.max_size / largest):.1f}%"></i>',
        ]
        action = ["term", term.name]
        parts.append(
            markup.button("term", " ".join(cells), action, "Show this gradient", pressed=term is chosen_term)
        )
    parts += [
        markup.note(f"{a} and {b} pull against each other (cosine {cosine:.2f}).")
        for (a, b), cosine in gradient.conflicts.items()
    ]
    return "".join(parts)


def largest_gradients(name: str, geometry: Geometry, term: Term, selected: Selected | None) -> str:
    """A row for each of the largest gradients in the structure of this name, which flies to its vertex."""
    parts = [markup.title("Largest gradients")] if len(term.largest) else []
    for row in term.largest:
        vertex = int(geometry.user_ids("vertex", row))
        cells = (
            markup.span("name", f"Vertex {vertex}"),
            markup.span("figure", f"{term.sizes.values[row]:.3g}"),
        )
        action, is_selected = ["fly", name, "vertex", vertex], selected == ("vertex", vertex)
        parts.append(
            markup.button(
                "row wb-largest", " ".join(cells), action, f"Fly to vertex {vertex}", pressed=is_selected
            )
        )
    return "".join(parts)


def card(selected: Selected, owner: str, defects: list[str], facts: list[Fact]) -> str:
    """The selected element's values. `owner` names its structure, if there are several."""
    element, index = selected
    name = f"{element.capitalize()} {'-'.join(map(str, index)) if element == 'edge' else index}"
    heading = f"<b>{name}</b> {markup.span('muted wb-owner', owner)} "
    fly = markup.button("link wb-fly", "Fly to", ["fly"], "Fly to the selection")
    close = markup.button("close", "\N{MULTIPLICATION SIGN}", ["select"], "Clear the selection")
    badges = [markup.badge(_TONES[DEFECTS[key].severity], DEFECTS[key].label[0]) + " " for key in defects]
    return markup.block("card-head", heading, fly, " ", close) + " " + "".join(badges) + markup.facts(facts)
