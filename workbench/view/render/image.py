"""A scene and its legend as a PNG: the picture that a notebook stores, and that a user saves."""

import io

from PIL import Image

from workbench.view.model.camera import FITTED_ASPECT
from workbench.view.render.grid import grid_shape
from workbench.view.render.raster.axes import draw_scale_bar, draw_triad
from workbench.view.render.raster.legend import Legend
from workbench.view.render.raster.pen import Pen
from workbench.view.render.raster.projection import Projection
from workbench.view.render.raster.viewport import BACKGROUND, render_cell
from workbench.view.scene.layers import Scene

# The layout is in the pixels of a picture of this height, and grows with the picture.
_HEIGHT = 400
_LEGEND_WIDTH, _MARGIN = 280, 16
# The width of a grid, unless its cells would then be wider than their camera is fitted to.
_GRID_WIDTH = 900
_RULE = "#d9dde4"


def scene_png(scene: Scene, title: str, details: list[str], *, height: int = _HEIGHT) -> bytes:
    """The whole scene from its camera, beside a title, some lines of detail and the legend.

    The picture is `height` pixels high, and its text and marks grow with it. A grid of cells makes it wider.
    """
    zoom = height / _HEIGHT
    rows, columns = grid_shape(len(scene.cells))
    cell_height = max(height // rows, 1)
    cell_width = max(round(min(FITTED_ASPECT * cell_height, zoom * _GRID_WIDTH / columns)), 1)
    picture = Image.new("RGB", (columns * cell_width + round(_LEGEND_WIDTH * zoom), height), BACKGROUND)
    pen = Pen(picture, zoom)

    for number, cell in enumerate(scene.cells):
        row, column = divmod(number, columns)
        left, top = column * cell_width, row * cell_height
        picture.paste(render_cell(scene, cell, cell_width, cell_height, zoom=zoom / rows**0.5), (left, top))
        name = pen.shortened(cell.title, cell_width / zoom - _MARGIN, bold=True)
        pen.text(
            ((left + cell_width / 2) / zoom, top / zoom + 8), name, anchor="ma", bold=True, halo=BACKGROUND
        )
    right, thickness = columns * cell_width, max(round(zoom), 1)
    for x in range(cell_width, right + 1, cell_width):
        picture.paste(_RULE, (x, 0, x + thickness, height))
    for y in range(cell_height, rows * cell_height, cell_height):
        picture.paste(_RULE, (0, y, right, y + thickness))
    if scene.axes and scene.layers:
        draw_triad(pen, (34, _HEIGHT - 32), scene.camera)
        draw_scale_bar(
            pen, (right / zoom - _MARGIN, _HEIGHT - 14.5), Projection(scene, cell_width, cell_height, zoom)
        )

    legend = Legend(
        pen, right / zoom + _MARGIN, _MARGIN, picture.width / zoom - _MARGIN, _HEIGHT - _MARGIN / 2
    )
    legend.write(title, details if scene.layers else [*details, "There is nothing to draw."], scene.drawing)
    file = io.BytesIO()
    picture.save(file, "PNG", compress_level=3)  # Higher levels take twice as long, and gain little.
    return file.getvalue()
