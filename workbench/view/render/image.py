"""A scene and its legend as a PNG, for pages that have no kernel or run no script."""

import io
import textwrap
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from workbench.view.scene import palette
from workbench.view.scene.palette import Marker, Swatch
from workbench.view.render.raster import HEIGHT, WIDTH, render, symbol_offsets
from workbench.view.scene.scale import Scale
from workbench.view.scene.layers import Scene

# The picture brings its own background, since it cannot know the page's.
BACKGROUND, _INK, _MUTED = "#f1f3f6", "#1b2230", "#626b7a"
_LEGEND_WIDTH, _MARGIN, _ROW = 280, 16, 19
_ZOOM = 3  # Signs are drawn so much larger, and then shrunk, for smooth edges.


def still(scene: Scene, title: str, details: list[str]) -> bytes:
    """The scene from its camera, beside a title, some lines of detail and the legend."""
    picture = Image.new("RGBA", (WIDTH + _LEGEND_WIDTH, HEIGHT), BACKGROUND)
    picture.alpha_composite(Image.fromarray(render(scene)))
    legend, drawing = _Legend(picture), scene.drawing
    legend.write(title, _INK, bold=True)
    for line in details if scene.layers else [*details, "There is no finite vertex to draw."]:
        legend.write(line)
    legend.top += _ROW // 2
    if drawing.scale is not None:
        legend.color_bar(drawing.scale)
    for key in drawing.keys:
        legend.key(key.sign, key.label, key.value)
    legend.top += _ROW // 2
    for note in drawing.notes:
        legend.write(note)
    file = io.BytesIO()
    picture.convert("RGB").save(file, "PNG")
    return file.getvalue()


@cache
def _font(*, bold: bool = False) -> ImageFont.FreeTypeFont:
    """matplotlib's own font, which is the same on every machine."""
    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    name, size = ("DejaVuSans-Bold.ttf", 13) if bold else ("DejaVuSans.ttf", 12)
    return ImageFont.truetype(str(folder / name), size)


class _Legend:
    """Writes down the right-hand side of a picture."""

    def __init__(self, picture: Image.Image) -> None:
        self._picture, self._pen = picture, ImageDraw.Draw(picture)
        self._left, self._right = WIDTH + 14, picture.width - _MARGIN
        self.top = _MARGIN

    def write(self, text: str, color: str = _MUTED, *, bold: bool = False) -> None:
        printable = "".join(letter if letter.isprintable() else "?" for letter in text)
        for line in textwrap.wrap(printable, 29 if bold else 38, max_lines=4, placeholder=" ..."):
            self._pen.text((self._left, self.top), line, color, _font(bold=bold))
            self.top += _ROW if bold else _ROW - 3

    def key(self, sign: Marker | Swatch, label: str, value: str) -> None:
        self._picture.alpha_composite(_sign(sign), (self._left, self.top - 1))
        self._pen.text((self._left + 22, self.top), label, _INK, _font())
        self._pen.text((self._right, self.top), value, _INK, _font(), anchor="ra")
        self.top += _ROW

    def color_bar(self, scale: Scale) -> None:
        self.write(scale.name, _INK)
        colors = palette.along(scale.ramp, np.linspace(0, 1, self._right - self._left)).astype(np.uint8)
        self._picture.paste(Image.fromarray(np.tile(colors, (8, 1, 1))), (self._left, self.top + 2))
        places = zip(np.linspace(self._left, self._right, 3), "lmr", scale.labels(), strict=True)
        for x, anchor, label in places:
            self._pen.text((x, self.top + 13), label, _MUTED, _font(), anchor=f"{anchor}a")
        self.top += 2 * _ROW


def _sign(sign: Marker | Swatch) -> Image.Image:
    side = 16 * _ZOOM
    image = Image.new("RGBA", (side, side))
    pen = ImageDraw.Draw(image)
    if isinstance(sign, Marker):
        radius = min(sign.size, 12) / 2 * _ZOOM
        for color, rim in (palette.OUTLINE, 0.7 * _ZOOM), (sign.color, 0):
            pen.point((symbol_offsets(sign.symbol, radius, rim) + side // 2).ravel().tolist(), color)
    elif sign.symbol == "patch":
        pen.polygon([(4, side - 7), (side - 4, side - 7), (side // 2, 7)], sign.color)
    else:
        pen.line([(6, side - 6), (side - 6, 6)], sign.color, 7)
        if sign.symbol == "needle":
            pen.line([(6, side - 6), (0.42 * side, 0.58 * side)], palette.TAIL, 7)
    return image.resize((16, 16), Image.Resampling.BOX)
