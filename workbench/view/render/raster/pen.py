"""Text and simple shapes on an image."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont

INK, MUTED = "#1b2230", "#626b7a"
Point = tuple[float, float]

# Lines are drawn so much larger, and then shrunk, for smooth edges.
_OVERSAMPLING = 4
# No line holds more letters than this, so no more are measured.
_MAX_LETTERS = 400
_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"


class Pen:
    """Draws on an image in units of `zoom` pixels, so that one layout serves pictures of every size."""

    def __init__(self, image: Image.Image, zoom: float) -> None:
        self.zoom = zoom
        self._image, self._draw = image, ImageDraw.Draw(image)

    def text(
        self,
        at: Point,
        text: str,
        color: str = INK,
        *,
        anchor: str = "la",
        size: int = 12,
        bold: bool = False,
        halo: str | None = None,
    ) -> None:
        """One line. `anchor` is as in Pillow, and a `halo` of a color keeps it legible over a mesh."""
        font, rim = _font(size * self.zoom, bold=bold), 0 if halo is None else round(2 * self.zoom)
        self._draw.text(self._pixel(at), text, color, font, anchor, stroke_width=rim, stroke_fill=halo)

    def width(self, text: str, *, size: int = 12, bold: bool = False) -> float:
        return _font(size * self.zoom, bold=bold).getlength(text) / self.zoom

    def shortened(self, text: str, width: float, *, size: int = 12, bold: bool = False) -> str:
        """Any text as one printable line that fits, which ends in an ellipsis if it was cut."""
        text = "".join(letter if letter.isprintable() else "?" for letter in text[:_MAX_LETTERS])
        while len(text) > 1 and (needed := self.width(text, size=size, bold=bold)) > width:
            text = text[: max(min(int(len(text) * width / needed), len(text) - 2), 0)] + _ELLIPSIS
        return text

    def wrapped(self, text: str, width: float, *, size: int = 12, bold: bool = False) -> list[str]:
        """Any text as at most four printable lines that fit."""
        lines: list[str] = []
        for word in text[:_MAX_LETTERS].split():
            if lines and (
                len(lines) == 4 or self.width(f"{lines[-1]} {word}", size=size, bold=bold) <= width
            ):
                lines[-1] += f" {word}"
            else:
                lines.append(word)
        return [self.shortened(line, width, size=size, bold=bold) for line in lines]

    def line(self, points: Sequence[Point], color: str, width: float) -> None:
        left, top = (min(values) - width for values in zip(*points, strict=True))
        right, bottom = (max(values) + width for values in zip(*points, strict=True))
        corner, far_corner = self._pixel((left, top)), self._pixel((right, bottom))
        size = [max(end - start, 1) * _OVERSAMPLING for start, end in zip(corner, far_corner, strict=True)]
        mask = Image.new("L", (size[0], size[1]))
        path = [
            ((x * self.zoom - corner[0]) * _OVERSAMPLING, (y * self.zoom - corner[1]) * _OVERSAMPLING)
            for x, y in points
        ]
        ImageDraw.Draw(mask).line(path, 255, max(round(width * self.zoom * _OVERSAMPLING), 1), "curve")
        self._image.paste(color, corner, mask.reduce(_OVERSAMPLING))

    def paste(self, at: Point, size: Point, image: Image.Image) -> None:
        """An RGB or RGBA image, stretched to a size."""
        width, height = (max(side, 1) for side in self._pixel(size))
        stretched = image.convert("RGBA").resize((width, height), Image.Resampling.BOX)
        self._image.paste(stretched, self._pixel(at), stretched)

    def _pixel(self, point: Point) -> tuple[int, int]:
        return round(point[0] * self.zoom), round(point[1] * self.zoom)


@lru_cache(maxsize=32)
def _font(size: float, *, bold: bool) -> ImageFont.FreeTypeFont:
    """matplotlib's own font, which is the same on every machine."""
    path = Path(
        matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    )
    return ImageFont.truetype(str(path), max(size, 1))
