"""One cell of a scene as an image."""

from PIL import Image

from workbench.view.render.clipping import clip_layer
from workbench.view.render.off_ramp import split_off_ramp
from workbench.view.render.raster.clouds import draw_cloud
from workbench.view.render.raster.cutaway import outline_window, window_limit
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
    parts = [part for layer in scene.layers_in(cell) for part in split_off_ramp(layer)]
    clipped = (clip_layer(part, scene.clip, scene.frame) for part in parts)
    layers = sorted((layer for layer in clipped if layer is not None), key=_pass_number)
    solids = [layer for layer in layers if _pass_number(layer) == 0]

    framebuffer = Framebuffer(projection, BACKGROUND)
    _draw(framebuffer, solids, scene)
    if scene.focus is not None and (limit := window_limit(framebuffer, scene.focus)) is not None:
        framebuffer = Framebuffer(projection, BACKGROUND)
        framebuffer.nearness_limit = limit
        _draw(framebuffer, solids, scene)
        outline_window(framebuffer, limit)
    _draw(framebuffer, layers[len(solids) :], scene)
    return framebuffer.image()


def _draw(framebuffer: Framebuffer, layers: list[Layer], scene: Scene) -> None:
    for layer in layers:
        if isinstance(layer, Points) and not layer.raised:
            draw_cloud(framebuffer, layer, scene.overviews[scene.camera.up].distance / scene.camera.distance)
            continue
        ahead = clip_layer(layer, framebuffer.projection.near_plane, scene.frame)
        if isinstance(ahead, Surface):
            draw_surface(framebuffer, ahead, is_clipped=scene.clip is not None)
        elif isinstance(ahead, Points):
            draw_marks(framebuffer, ahead)
        elif isinstance(ahead, Lines):
            draw_lines(framebuffer, ahead)


def _pass_number(layer: Layer) -> int:
    """Opaque bodies are drawn first, then translucent ones, and then patches, lines and marks."""
    if isinstance(layer, Lines):
        return 3
    if layer.raised:
        return 2 if isinstance(layer, Surface) else 4
    return 1 if layer.opacity < 1 else 0
