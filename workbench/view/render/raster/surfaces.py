"""Drawing surfaces. The nearest face is found for each sample first, so only what is seen is shaded."""

from functools import cached_property

import numpy as np

from workbench.view.model.arrays import Floats, Indices
from workbench.view.render.raster.colors import Channels, channels_of, element_colors, ramp_colors
from workbench.view.render.raster.framebuffer import CHUNK, DepthBuffer, Framebuffer
from workbench.view.render.raster.projection import Projection
from workbench.view.render.raster.triangles import rasterize
from workbench.view.scene import palette
from workbench.view.scene.layers import Levels, Surface

# Towards each light, as the camera's (right, down, ahead), with its strength as the length. The first comes
# from the side, under which small bumps show best.
_KEY_LIGHT = 0.56 * np.array([-0.46, -0.6, -0.655], dtype=np.float32)
_FILL_LIGHT = 0.16 * np.array([0.55, 0.15, -0.82], dtype=np.float32)
_AMBIENT = 0.39
# How much of a translucent surface is left where something hides it.
_HIDDEN_STRENGTH = 0.45
# In CSS pixels.
_PATCH_LIFT, _WIRE_WIDTH = 1.0, 0.9


def draw_surface(framebuffer: Framebuffer, layer: Surface) -> None:
    """Draw a surface that lies wholly ahead of the camera. Only an opaque one hides what is drawn later."""
    projection = framebuffer.projection
    shader = _Shader(layer, projection)
    buffer = DepthBuffer(framebuffer)
    rasterize(buffer, shader.projected, layer.faces, projection.width, projection.height)
    for samples, nearness, faces in buffer.fragments():
        lifted = projection.lifted(nearness, _PATCH_LIFT) if layer.raised else nearness
        is_seen = lifted >= framebuffer.nearness[samples]
        if layer.opacity < 1:
            colors, opacity = shader.shade(samples, faces)
            framebuffer.paint(samples, colors, np.where(is_seen, opacity, _HIDDEN_STRENGTH * opacity))
        elif is_seen.any():
            samples = samples[is_seen]
            framebuffer.paint(samples, shader.shade(samples, faces[is_seen])[0])
            framebuffer.nearness[samples] = nearness[is_seen]


class _Shader:
    """The colors of one surface. Work is done once for each run of samples that show the same face."""

    def __init__(self, layer: Surface, projection: Projection) -> None:
        self._layer, self._projection = layer, projection
        self._points = projection.to_camera(layer.positions)
        self.projected = projection.to_picture(self._points)

    def shade(self, samples: Indices, faces: Indices) -> tuple[Channels, Floats | float]:
        """The colors (3, N) and the opacity of samples (N,), in ascending order, that show these faces."""
        layer = self._layer
        starts = np.flatnonzero(np.diff(faces, prepend=-1))
        lengths = np.diff(starts, append=len(faces))
        faces = faces[starts]
        corners = layer.faces.take(faces, axis=0).T.astype(np.int64, order="C")
        has_vertex_colors = layer.colors is not None and layer.element != "face"
        if has_vertex_colors or layer.smooth or layer.wireframe:
            weights, edge_distances, face_sizes = self._locate(samples, corners, lengths)

        points = self._points.take(corners, axis=1)
        to_camera = _normalized(-points.sum(1))
        normals = _normalized(_cross(points[:, 1] - points[:, 0], points[:, 2] - points[:, 0]))
        # Both sides of a face are lit, so its normal is turned towards the camera.
        normals *= np.copysign(1, _dot(normals, to_camera))
        if layer.smooth:
            face_normals, to_camera = (np.repeat(rows, lengths, axis=1) for rows in (normals, to_camera))
            normals = _interpolate(self._vertex_normals.take(corners, axis=1), weights, lengths)
            # Vertex normals cancel between coincident faces of opposite winding.
            normals = _normalized(normals * np.copysign(1, _dot(normals, face_normals)) + 1e-4 * face_normals)
        light = _AMBIENT + np.maximum(_KEY_LIGHT @ normals, 0) + np.maximum(_FILL_LIGHT @ normals, 0)
        light = np.minimum(light, 1)

        if has_vertex_colors:
            colors = self._vertex_colors(corners, weights, lengths)
        else:
            colors = np.repeat(element_colors(layer.colors, layer.color, faces), lengths, axis=1)
        colors *= light if layer.smooth else np.repeat(light, lengths)
        opacity: Floats | float = 1.0
        if layer.opacity < 1:
            opacity = _sheet_opacity(layer.opacity, np.abs(_dot(normals, to_camera)))
            opacity = opacity if layer.smooth else np.repeat(opacity, lengths)
        if layer.wireframe:
            ink = self._wire_coverage(edge_distances, face_sizes)
            colors += ink * (channels_of(palette.OUTLINE) - colors) * 0.6
            opacity = np.maximum(opacity, 0.8 * ink)
        return colors, opacity

    def _locate(self, samples: Indices, corners: Indices, lengths: Indices) -> tuple[Floats, Floats, Floats]:
        """Each sample's weights (3, N) in its face, its distance (N,) to an edge, and that face's height."""
        x, y, nearness = self.projected.take(corners, axis=1)
        following, last = [1, 2, 0], [2, 0, 1]
        side_x, side_y = x[last] - x[following], y[last] - y[following]
        twice_area = side_x[0] * side_y[1] - side_x[1] * side_y[0]
        twice_area[twice_area == 0] = 1

        def per_sample(rows: Floats) -> Floats:
            return np.repeat(rows.astype(np.float32), lengths, axis=-1)

        # Offsets are taken from the run's first sample, since float32 would lose a small face's digits.
        row, column = np.divmod(samples.astype(np.int32), np.int32(self._projection.width))
        starts = np.cumsum(lengths) - lengths
        first_row, first_column = row[starts], column[starts]
        weights = per_sample(
            (side_x * (first_row - y[following]) - side_y * (first_column - x[following])) / twice_area
        )
        weights += per_sample(side_x / twice_area) * (row.astype(np.float32) - per_sample(first_row))
        weights -= per_sample(side_y / twice_area) * (column.astype(np.float32) - per_sample(first_column))
        weights.clip(1e-9, 1, out=weights)

        distances = sizes = weights[0]
        if self._layer.wireframe:
            heights = np.abs(twice_area) / np.maximum(np.hypot(side_x, side_y), 1e-9)
            distances, sizes = (weights * per_sample(heights)).min(0), per_sample(heights.max(0))
        weights *= per_sample(nearness)  # From weights in the picture to weights in space
        weights /= weights.sum(0)
        return weights, distances, sizes

    def _vertex_colors(self, corners: Indices, weights: Floats, lengths: Indices) -> Channels:
        colors = self._layer.colors
        if isinstance(colors, Levels):
            # Levels are interpolated, and not their colors, so that a large face shows the ramp between them.
            return ramp_colors(colors, _interpolate(colors.levels[corners].astype(np.float32), weights, lengths))
        at_corners = element_colors(colors, self._layer.color, corners.ravel())
        return _interpolate(at_corners.reshape(3, *corners.shape), weights, lengths)

    def _wire_coverage(self, edge_distances: Floats, face_sizes: Floats) -> Floats:
        """How much of each sample an edge covers. The edges of tiny faces fade, or they would hide all else."""
        width = _WIRE_WIDTH * self._projection.pixel
        return (width / 2 + 0.5 - edge_distances).clip(0, 1) * (face_sizes / (6 * width)).clip(0.2, 1)

    @cached_property
    def _vertex_normals(self) -> Floats:
        """(3, V), weighted by area."""
        sums = np.zeros_like(self._points)
        for start in range(0, len(self._layer.faces), CHUNK):
            corners = np.ascontiguousarray(self._layer.faces[start : start + CHUNK].T)
            points = self._points.take(corners, axis=1)
            normals = _cross(points[:, 1] - points[:, 0], points[:, 2] - points[:, 0])
            for total, component in zip(sums, normals, strict=True):
                np.add.at(total, corners.ravel(), np.tile(component, 3))
        return _normalized(sums)


def _sheet_opacity(opacity: float, cosines: Floats) -> Floats:
    """A ray goes farther through a sheet that it meets at a slant, which brings out the silhouette."""
    return 1 - np.float32(1 - opacity) ** (0.75 / np.maximum(cosines, 0.1))


def _interpolate(at_corners: Floats, weights: Floats, lengths: Indices) -> Floats:
    """Values (..., 3, R) at the corners of each run's face, as values (..., N) at the samples."""
    return (np.repeat(at_corners, lengths, axis=-1) * weights).sum(-2)


def _dot(first: Floats, second: Floats) -> Floats:
    return (first * second).sum(0)


def _cross(first: Floats, second: Floats) -> Floats:
    return np.stack([first[i] * second[j] - first[j] * second[i] for i, j in ((1, 2), (2, 0), (0, 1))])


def _normalized(vectors: Floats) -> Floats:
    """Float32 unit vectors (3, N), or zeros."""
    lengths = np.sqrt(_dot(vectors, vectors))
    return (vectors / np.maximum(lengths, np.finfo(lengths.dtype).tiny)).astype(np.float32, copy=False)
