"""Drawing surfaces. The nearest face is found for each sample first, so only what is seen is shaded."""

from functools import cached_property

import numpy as np

from workbench.view.model.arrays import Floats, Indices, Mask
from workbench.view.render.raster.colors import Channels, element_colors, ramp_colors
from workbench.view.render.raster.framebuffer import CHUNK, Framebuffer
from workbench.view.render.raster.lighting import ink_on, inside_colors, lit, translucent_opacity
from workbench.view.render.raster.runs import Runs
from workbench.view.render.raster.triangles import rasterize
from workbench.view.scene.layers import Levels, Surface

# In CSS pixels.
_PATCH_LIFT, _WIRE_WIDTH = 1.0, 0.8
# A translucent surface counts as hidden only so far behind an opaque one, lest the two fight where they meet.
_TRANSLUCENT_LIFT = 5.0


def draw_surface(framebuffer: Framebuffer, layer: Surface, *, is_clipped: bool) -> None:
    """Draw a surface that lies wholly ahead of the camera. Only an opaque one hides what is drawn later."""
    projection = framebuffer.projection
    shader = _Shader(layer, framebuffer, is_clipped=is_clipped)
    for samples, nearness, faces in rasterize(framebuffer, shader.projected, layer.faces).fragments():
        if layer.opacity < 1:
            is_seen = projection.lifted(nearness, _TRANSLUCENT_LIFT) >= framebuffer.nearness[samples]
            shader.paint(samples, faces, is_seen)
            continue
        lifted = projection.lifted(nearness, _PATCH_LIFT) if layer.raised else nearness
        is_seen = lifted >= framebuffer.nearness[samples]
        if is_seen.any():
            samples = samples[is_seen]
            shader.paint(samples, faces[is_seen], is_seen[is_seen])
            framebuffer.nearness[samples] = nearness[is_seen]


class _Shader:
    """Gives the samples of one surface their colors."""

    def __init__(self, layer: Surface, framebuffer: Framebuffer, *, is_clipped: bool) -> None:
        self._layer, self._framebuffer, self._is_clipped = layer, framebuffer, is_clipped
        self._projection = framebuffer.projection
        self._points = self._projection.to_camera(layer.positions)
        self.projected = self._projection.to_picture(self._points)

    def paint(self, samples: Indices, faces: Indices, is_seen: Mask) -> None:
        """Paint samples (N,) that show these faces. Those of a translucent surface may be hidden."""
        layer, projection = self._layer, self._projection
        runs = Runs(samples, faces, layer.faces, self.projected, projection.width)
        points = self._points.take(runs.corners, axis=1)
        normals = _normalized(_face_normals(points))
        # Both sides of a face are lit, so its normal is turned towards the camera.
        side = np.copysign(1, _dot(normals, points[:, 0])).astype(np.float32)
        normals = runs.spread(-side * normals)
        if layer.smooth:
            smooth = runs.interpolate(self._vertex_normals.take(runs.corners, axis=1))
            # Vertex normals cancel between coincident faces of opposite winding.
            normals = _normalized(smooth * np.copysign(1, _dot(smooth, normals)) + 1e-4 * normals)
        facing = projection.facing(normals, runs.column, runs.row)

        colors = self._colors(runs)
        window = self._framebuffer.nearness_limit
        if not layer.raised and (self._is_clipped or window is not None):
            # The camera's directions are right-handed, so the front of a face has its normal towards it.
            is_inside = runs.spread(side > 0)
            if not self._is_clipped and window is not None:
                is_inside &= window[samples] < np.inf
            colors = np.where(is_inside, inside_colors(colors), colors)

        shaded = lit(colors, normals, facing if layer.opacity == 1 else 0.4 + 0.6 * facing)
        opacity: Floats | float = 1.0
        if layer.opacity < 1:
            is_alone = self._framebuffer.nearness[samples] == 0
            opacity = translucent_opacity(layer.opacity, facing, is_seen, is_alone)
        if layer.wireframe:
            edge = self._edge_opacity(runs)
            shaded += edge * (ink_on(colors) - shaded)
            opacity = 1.0 if layer.opacity == 1 else np.maximum(opacity, np.where(is_seen, edge, 0.4 * edge))
        self._framebuffer.paint(samples, shaded, opacity)

    def _colors(self, runs: Runs) -> Channels:
        colors, plain = self._layer.colors, self._layer.color
        if colors is None or self._layer.element == "face":
            return runs.spread(element_colors(colors, plain, runs.faces))
        if isinstance(colors, Levels):
            # Levels are interpolated, and not their colors, so that a large face shows the ramp between them.
            return ramp_colors(colors, runs.interpolate(colors.levels[runs.corners].astype(np.float32)))
        return runs.interpolate(element_colors(colors, plain, runs.corners.ravel()).reshape(3, 3, -1))

    def _edge_opacity(self, runs: Runs) -> Floats:
        """Edges fade as faces shrink, or a dense mesh would be all edges."""
        pixel, heights = self._projection.pixel, runs.heights()
        distances = (runs.picture_weights * runs.spread(heights)).min(0)
        strength = np.interp(heights.min(0) / pixel, [1, 9], [0.16, 0.7]).astype(np.float32)
        return (_WIRE_WIDTH * pixel / 2 + 0.5 - distances).clip(0, 1) * runs.spread(strength)

    @cached_property
    def _vertex_normals(self) -> Floats:
        """(3, V), weighted by area."""
        sums = np.zeros_like(self._points)
        for start in range(0, len(self._layer.faces), CHUNK):
            corners = np.ascontiguousarray(self._layer.faces[start : start + CHUNK].T)
            for total, component in zip(sums, _face_normals(self._points.take(corners, axis=1)), strict=True):
                np.add.at(total, corners.ravel(), np.tile(component, 3))
        return _normalized(sums)


def _face_normals(points: Floats) -> Floats:
    """Normals (3, F) as long as twice the area, from coordinates (3, 3, F) by axis and then by corner."""
    first, second = points[:, 1] - points[:, 0], points[:, 2] - points[:, 0]
    return np.stack([first[i] * second[j] - first[j] * second[i] for i, j in ((1, 2), (2, 0), (0, 1))])


def _dot(first: Floats, second: Floats) -> Floats:
    return (first * second).sum(0)


def _normalized(vectors: Floats) -> Floats:
    """Float32 unit vectors (3, N), or zeros."""
    lengths = np.sqrt(_dot(vectors, vectors))
    return (vectors / np.maximum(lengths, np.finfo(lengths.dtype).tiny)).astype(np.float32, copy=False)
