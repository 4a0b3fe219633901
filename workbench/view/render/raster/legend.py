"""The column beside a picture: its title, color bars, legend and notes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw

from workbench.view.render.raster.marks import symbol_offsets
from workbench.view.render.raster.pen import INK, MUTED, Pen
from workbench.view.scene import palette
from workbench.view.scene.layers import Drawing, LegendEntry
from workbench.view.scene.palette import Marker, Swatch
from workbench.view.scene.scale import Scale

# The heights of a line of text, of an entry at its roomiest and at its tightest, and of a color bar.
_LINE, _ROW, _TIGHT_ROW, _COLOR_BAR = 16, 19, 15, 48
_GAP, _SIGN, _INDENT = 9, 16, 21
# Signs are drawn at so many samples for each unit, and then shrunk, for smooth edges.
_SIGN_SAMPLES = 4


class Legend:
    """Writes down a column, in a pen's units. What does not fit is counted in a last line."""

    def __init__(self, pen: Pen, left: float, top: float, right: float, bottom: float) -> None:
        self._pen, self._left, self._top, self._right, self._bottom = pen, left, top, right, bottom
        self._width = right - left

    def write(self, title: str, details: Sequence[str], drawing: Drawing) -> None:
        for line in self._pen.wrapped(title, self._width, size=13, bold=True):
            self._pen.text((self._left, self._top), line, size=13, bold=True)
            self._top += _ROW
        self._write_lines(self._wrapped(details))
        self._top += _GAP

        notes = self._wrapped(drawing.notes)
        entries_height = _TIGHT_ROW * min(len(drawing.legend), 3)
        num_bars = max(int((self._bottom - self._top - entries_height - _LINE) // _COLOR_BAR), 0)
        for scale in drawing.scales[:num_bars]:
            self._color_bar(scale)
        if hidden := len(drawing.scales[num_bars:]):
            self._write_lines([f"and {hidden:,} more"])
        notes_height = _GAP + _LINE * min(len(notes), 4) if notes else 0
        self._entries(drawing.legend, max(self._bottom - self._top - notes_height, entries_height))
        self._top += _GAP
        self._write_lines(notes)

    def _wrapped(self, paragraphs: Sequence[str]) -> list[str]:
        return [line for paragraph in paragraphs for line in self._pen.wrapped(paragraph, self._width)]

    def _write_lines(self, lines: list[str]) -> None:
        room = max(int((self._bottom - self._top) // _LINE), 0)
        if len(lines) > room:
            lines = [*lines[: room - 1], "\N{HORIZONTAL ELLIPSIS}"] if room else []
        for line in lines:
            self._pen.text((self._left, self._top), line, MUTED)
            self._top += _LINE

    def _color_bar(self, scale: Scale) -> None:
        pen, top = self._pen, self._top
        remark = "log scale" if scale.log else ""
        pen.text((self._left, top), pen.shortened(scale.name, self._width - pen.width(f" {remark}")))
        pen.text((self._right, top), remark, MUTED, anchor="ra")
        colors = palette.along(scale.ramp, np.linspace(0, 1, 512)).round().astype(np.uint8)
        pen.paste((self._left, top + 18), (self._width, 8), Image.fromarray(colors[None]))
        ticks = list(zip(np.linspace(self._left, self._right, 3), "lmr", scale.labels(), strict=True))
        if any(pen.width(label, size=11) > self._width / 3 for *_, label in ticks):
            del ticks[1]
        for x, anchor, label in ticks:
            pen.text((x, top + 28), label, MUTED, anchor=f"{anchor}a", size=11)
        self._top += _COLOR_BAR

    def _entries(self, entries: Sequence[LegendEntry], height: float) -> None:
        """One entry in each row if there is room, and otherwise as many short ones as fit side by side."""
        max_rows = max(int(height // _TIGHT_ROW), 1)
        rows = [[entry] for entry in entries]
        # A class's color and name matter more than its count.
        bare = [entry if entry.sign.symbol == "needle" else replace(entry, value="") for entry in entries]
        for choice, columns in (entries, 2), (entries, 3), (bare, 2), (bare, 3):
            if len(rows) > max_rows:
                rows = min(rows, self._packed(choice, columns), key=len)
        shown = rows if len(rows) <= max_rows else rows[: max_rows - 1]
        spacing = min(_ROW, height / max(min(len(rows), max_rows), 1))
        columns = max(map(len, rows), default=1)
        for row in shown:
            for column, entry in enumerate(row):
                width = self._cell_width(columns) if self._is_short(entry, columns) else self._width
                self._entry(entry, self._left + column * (width + _GAP), width)
            self._top += spacing
        if hidden := sum(map(len, rows[len(shown) :])):
            self._pen.text((self._left + _INDENT, self._top), f"and {hidden:,} more", MUTED)
            self._top += spacing

    def _packed(self, entries: Sequence[LegendEntry], columns: int) -> list[list[LegendEntry]]:
        """Rows of up to so many short entries. A long one has a row to itself."""
        rows: list[list[LegendEntry]] = []
        has_room = False
        for entry in entries:
            is_short = self._is_short(entry, columns)
            if is_short and has_room:
                rows[-1].append(entry)
            else:
                rows.append([entry])
            has_room = is_short and len(rows[-1]) < columns
        return rows

    def _cell_width(self, columns: int) -> float:
        return (self._width + _GAP) / columns - _GAP

    def _is_short(self, entry: LegendEntry, columns: int) -> bool:
        text = f"{entry.label[:80]}  {entry.value[:80]}".strip()
        return _INDENT + self._pen.width(text) <= self._cell_width(columns)

    def _entry(self, entry: LegendEntry, left: float, width: float) -> None:
        pen = self._pen
        value = pen.shortened(entry.value, 0.62 * width)
        label = pen.shortened(entry.label, width - _INDENT - pen.width(value and f" {value}"))
        pen.paste((left, self._top - 1), (_SIGN, _SIGN), _sign(entry.sign, pen.zoom))
        pen.text((left + _INDENT, self._top), label, INK)
        pen.text((left + width, self._top), value, MUTED, anchor="ra")


def _sign(sign: Marker | Swatch, zoom: float) -> Image.Image:
    unit = max(round(_SIGN_SAMPLES * zoom), 1)
    side = _SIGN * unit
    if isinstance(sign, Marker):
        pixels = np.zeros((side, side, 4), dtype=np.uint8)
        radius = float(np.clip(sign.size, 6, 12)) / 2 * unit
        strokes = [(palette.OUTLINE, 0.7 * unit), (sign.color, 0.0)]
        for color, rim in strokes[1:] if sign.symbol.endswith("-open") else strokes:
            column, row = (symbol_offsets(sign.symbol, radius, rim) + side // 2).T
            pixels[row, column] = *palette.rgb(color), 255
        return Image.fromarray(pixels)
    image = Image.new("RGBA", (side, side))
    draw = ImageDraw.Draw(image)
    if sign.symbol == "patch":
        draw.polygon(
            [(1.5 * unit, 13.5 * unit), (14.5 * unit, 13.5 * unit), (8 * unit, 2 * unit)], sign.color
        )
    else:
        draw.line([(2 * unit, 14 * unit), (14 * unit, 2 * unit)], sign.color, round(2.3 * unit))
    if sign.symbol == "needle":
        draw.line([(2 * unit, 14 * unit), (7 * unit, 9 * unit)], palette.TAIL, round(2.3 * unit))
    return image
