"""Pieces of HTML for the viewers. Arguments named `html` are markup; all others are text, and are escaped."""

import json
from collections.abc import Iterable, Sequence
from html import escape as _escape
from typing import Any, Literal

from workbench.view.scene import palette
from workbench.view.scene.layers import Drawing
from workbench.view.scene.palette import Marker, Swatch
from workbench.view.scene.scale import Scale

Tone = Literal["error", "warning", "info", "ok"]

_PATHS = {
    "circle": "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0",
    "square": "M-4.5-4.5h9v9h-9z",
    "diamond": "M0-6 6 0 0 6-6 0z",
    "cross": "M-2-6h4v4h4v4h-4v4h-4v-4h-4v-4h4z",
    "circle-open": "M-6 0a6 6 0 1 0 12 0a6 6 0 1 0-12 0M-3.5 0a3.5 3.5 0 1 1 7 0a3.5 3.5 0 1 1-7 0",
    "square-open": "M-5.5-5.5h11v11h-11zM-3-3v6h6v-6z",
    "diamond-open": "M0-6.5 6.5 0 0 6.5-6.5 0zM0-3-3 0 0 3 3 0z",
    "patch": "M-6.5 5h13L0-5.5z",
}


def escape(text: str) -> str:
    """Also for a file name's undecodable bytes, which no message could carry."""
    return _escape(text.encode(errors="replace").decode())


def block(kind: str, *html: str) -> str:
    return f'<div class="wb-{kind}">{"".join(html)}</div>'


def span(kind: str, text: str) -> str:
    return f'<span class="wb-{kind}">{escape(text)}</span>'


def note(text: str) -> str:
    return block("muted", escape(text))


def title(text: str) -> str:
    return block("title", escape(text))


def badge(tone: Tone, text: str) -> str:
    return f'<span class="wb-badge wb-{tone}">{escape(text)}</span>'


def message(tone: Tone, lead: str, text: str) -> str:
    return f'<div class="wb-message wb-{tone}" role="alert"><b>{escape(lead)}</b> {escape(text)}</div>'


def code(text: str) -> str:
    return f'<pre class="wb-source">{escape(text)}</pre>'


def button(kind: str, html: str, action: Sequence[Any], hint: str, *, pressed: bool | None = None) -> str:
    """A button that calls its widget back with the `action`."""
    state = "" if pressed is None else f' aria-pressed="{str(pressed).lower()}"'
    attributes = f'data-action="{escape(json.dumps(action))}" title="{escape(hint)}"{state}'
    return f'<button class="wb-{kind}" {attributes}>{html}</button>'


def facts(rows: Iterable[tuple[str, str]]) -> str:
    """A table of names and their values."""
    return block("facts", *(f"{span('muted', name)} {span('fact', value)} " for name, value in rows))


def sign(shown: Marker | Swatch) -> str:
    """A marker or a swatch, as it looks in the view."""
    if shown.symbol in _PATHS:
        size = min(1, (shown.size + 2) / 11) if isinstance(shown, Marker) else 1
        shape = (
            f'<path d="{_PATHS[shown.symbol]}" fill="{shown.color}" stroke="{palette.OUTLINE}" '
            f'stroke-width="0.6" transform="scale({size:.2f})"/>'
        )
    else:
        tail = palette.TAIL if shown.symbol == "needle" else shown.color
        halves = (-6, tail), (6, shown.color)
        shape = "".join(f'<path d="M-1 1 {x} {-x}" stroke="{hue}" stroke-width="2.5"/>' for x, hue in halves)
    return f'<svg class="wb-sign" viewBox="-7 -7 14 14">{shape}</svg>'


def legend(drawing: Drawing) -> str:
    entries = [key(entry.sign, entry.label, entry.value) for entry in drawing.legend]
    notes = [note(" ".join(drawing.notes))] if drawing.notes else []
    return "".join(map(_color_bar, drawing.scales)) + block("keys", *entries, *notes)


def key(shown: Marker | Swatch, label: str, value: str) -> str:
    """An entry of a legend."""
    return block("key", sign(shown), escape(label), f" <b>{escape(value)}</b> ")


def _color_bar(scale: Scale) -> str:
    return block(
        "scale",
        block("scale-name", escape(scale.name), span("muted", " log scale " if scale.log else " ")),
        f'<div class="wb-ramp" style="background: linear-gradient(90deg, {", ".join(scale.ramp)})"></div>',
        block("ticks", *(f"<span>{tick}</span> " for tick in scale.labels())),
    )
