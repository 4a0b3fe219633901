"""One cell of a scene as an image."""

from PIL import Image

from workbench.view.render.clipping import clip_layer
from workbench.view.render.off_ramp import split_off_ramp
from workbench.view.render.raster.clouds import draw_cloud
from workbench.view.render.raster.framebuffer import Framebuffer
from workbench.view.render.raster.marks import draw_lines, draw_marks
from workbench.view.render.raster.projection import Projection
from workbench.view.render.raster.surfaces import draw_surface
from workbench.view.scene.layers import Cell, Layer, Lines, Points, Scene, Surface

# A picture brings its own background, since it cannot know the page's.
BACKGROUND = "#f1f3f6"


def render_cell(scene: Scene, cell: Cell, width: int, height: int, *, zoom: float = 1.0) -> Image.Image:
    """The layers of a cell from the scene's camera, with marks and lines `zoom` times their size."""
    projection = Projection(scene, width, height, zoom)
    framebuffer = Framebuffer(projection, BACKGROUND, scene.focus)
    parts = [part for layer in scene.layers_in(cell) for part in split_off_ramp(layer)]
    for part in sorted(parts, key=_pass_number):
        layer = clip_layer(part, scene.clip, scene.frame)
        if isinstance(layer, Points) and not layer.raised:
            magnification = scene.overviews[scene.camera.up].distance / scene.camera.distance
            draw_cloud(framebuffer, layer, magnification)
            continue
        layer = layer and clip_layer(layer, projection.near_plane, scene.frame)
        if isinstance(layer, Surface):
            draw_surface(framebuffer, layer)
        elif isinstance(layer, Points):
            draw_marks(framebuffer, layer)
        elif isinstance(layer, Lines):
            draw_lines(framebuffer, layer)
    return framebuffer.image()


def _pass_number(layer: Layer) -> int:
    """Opaque bodies are drawn first, then translucent ones, and then patches, lines and marks."""
    if isinstance(layer, Lines):
        return 3
    if layer.raised:
        return 2 if isinstance(layer, Surface) else 4
    return 1 if layer.opacity < 1 else 0
