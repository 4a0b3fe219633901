"""Pieces of HTML for the panels. Every function here takes plain text, and escapes it."""

from html import escape
from typing import Literal

from workbench.view import palette
from workbench.view.palette import Marker
from workbench.view.scene import LogScale

_PATHS = {
    "circle": "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0",
    "square": "M-4.5-4.5h9v9h-9z",
    "diamond": "M0-6 6 0 0 6-6 0z",
    "diamond-open": "M0-6 6 0 0 6-6 0zM0-3-3 0 0 3 3 0z",
    "circle-open": "M-6 0a6 6 0 1 0 12 0a6 6 0 1 0-12 0M-3.5 0a3.5 3.5 0 1 1 7 0a3.5 3.5 0 1 1-7 0",
    "cross": "M-2-6h4v4h4v4h-4v4h-4v-4h-4v-4h4z",
}


def header(title: str, details: str) -> str:
    return f'<b>{escape(title)}</b> <span class="wb-muted">{escape(details)}</span>'


def title(text: str) -> str:
    return f'<span class="wb-title">{escape(text)}</span>'


def note(text: str) -> str:
    return f'<div class="wb-muted">{escape(text)}</div>'


def message(tone: Literal["error", "warning"], lead: str, text: str) -> str:
    return f'<div class="wb-message wb-{tone}" role="alert"><b>{escape(lead)}</b> {escape(text)}</div>'


def key(marker: Marker, label: str, value: str = "", *, absent: bool = False) -> str:
    """A row of a legend: the marker as it looks in the view, what it means, and a figure."""
    shape = (
        f'<path d="{_PATHS[marker.symbol]}" fill="{marker.colour}" stroke="{palette.OUTLINE}" '
        f'stroke-width="0.7" transform="scale({min(1, marker.size / 9):.2f})"/>'
    )
    return _row(shape, label, value, absent)


def needle_key(label: str) -> str:
    """The legend's row for a two-coloured line."""
    halves = (-6, palette.UPHILL), (6, palette.DOWNHILL)
    shape = "".join(f'<path d="M0 0 {end} {-end}" stroke="{hue}" stroke-width="2.5"/>' for end, hue in halves)
    return _row(shape, label, "", absent=False)


def colour_bar(scale: LogScale) -> str:
    return (
        f'<div class="wb-ramp" style="background: linear-gradient(90deg, {", ".join(palette.RAMP)})"></div>'
        f'<div class="wb-ticks">{"".join(f"<span>{tick}</span>" for tick in scale.labels())}</div>'
    )


def _row(shape: str, label: str, value: str, absent: bool) -> str:
    figure = escape(value) if absent else f"<b>{escape(value)}</b>"
    return (
        f'<div class="wb-key{" wb-absent" if absent else ""}"><svg viewBox="-7 -7 14 14">{shape}</svg>'
        f"<span>{escape(label)}</span> <span>{figure}</span></div>"
    )
