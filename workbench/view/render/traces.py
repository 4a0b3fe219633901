"""A layer as a plotly trace, in plain dictionaries."""

from collections.abc import Mapping
from html import escape
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.view.model.arrays import Floats
from workbench.view.render.content import Spec
from workbench.view.scene import palette
from workbench.view.scene.layers import TOP_LEVEL, Layer, Levels, Lines, Points, Scene, Surface
from workbench.view.scene.scale import Scale

# plotly draws its symbols at very different sizes for the same `size`.
_SYMBOL_SCALE = {"circle": 0.62, "square": 0.64, "diamond": 0.42, "cross": 0.75}
# The others are thin strokes, which an outline in their own color makes bold enough.
_SOLID_SYMBOLS = {"circle", "square", "diamond"}
# In clip coordinates, for each unit of the camera's distance: above the camera and to its left.
_LIGHT = {"x": -46, "y": 79, "z": 0}
_LIGHTING = {
    "ambient": 0.45,
    "diffuse": 0.55,
    "specular": 0.08,
    "roughness": 0.6,
    "fresnel": 0.05,
    # By default, small faces are left without a normal and come out dark.
    "facenormalsepsilon": 0,
    "vertexnormalsepsilon": 0,
}


def layer_trace(layer: Layer, scene: Scene, color_axes: Mapping[Scale | None, str]) -> Spec:
    """The trace of a layer whose levels are all on their ramp. `color_axes` names the axis of each scale."""
    if isinstance(layer, Surface):
        return _surface(layer, scene, color_axes)
    return _points(layer, scene, color_axes) if isinstance(layer, Points) else _lines(layer, scene)


def wireframe(layer: Surface) -> Lines:
    """Each edge of a surface, once."""
    sides = np.sort(layer.faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).astype(np.int64))
    count = len(layer.positions)
    edges = np.stack(np.divmod(np.unique(sides[:, 0] * count + sides[:, 1]), count), 1)
    return Lines("wireframe", layer.positions[edges], palette.WIRE, 0.8, structure=layer.structure)


def inert(text: str) -> str:
    """Text in which plotly finds no markup, no TeX and no template."""
    return escape(text, quote=False).replace("$", "&#36;").replace("%{", "&#37;{")


def color_stops(ramp: tuple[str, ...]) -> list[list[Any]]:
    return [[stop / (len(ramp) - 1), color] for stop, color in enumerate(ramp)]


def _surface(layer: Surface, scene: Scene, color_axes: Mapping[Scale | None, str]) -> Spec:
    by_face, colors = layer.element == "face", layer.colors
    color: Spec = {"color": layer.color}
    if isinstance(colors, Levels):
        color = {"intensity": _intensity(colors), "coloraxis": color_axes[colors.scale]}
    elif colors is not None:
        color = {"facecolor" if by_face else "vertexcolor": _css_colors(colors)}
    elif by_face:
        # plotly says which face is under the pointer only if each face has an intensity.
        flat = {"colorscale": color_stops((layer.color,) * 2), "cmin": 0, "cmax": 1, "showscale": False}
        color = {"intensity": np.zeros(len(layer.faces), dtype=np.float32), **flat}
    if "intensity" in color:
        color["intensitymode"] = "cell" if by_face else "vertex"
    return {
        "type": "mesh3d",
        **_coordinates(layer.positions, scene),
        **dict(zip("ijk", np.ascontiguousarray(layer.faces.T, dtype=np.int32), strict=True)),
        **color,
        "opacity": layer.opacity,
        "customdata": (layer.face_ids if by_face else layer.ids).astype(np.int32),
        "hovertemplate": f"{'face' if by_face else 'vertex'} %{{customdata}}",
        "flatshading": not layer.smooth,
        "lighting": _LIGHTING,
        "lightposition": {
            axis: float(np.clip(x * scene.camera.distance, -1e5, 1e5)) for axis, x in _LIGHT.items()
        },
    }


def _points(layer: Points, scene: Scene, color_axes: Mapping[Scale | None, str]) -> Spec:
    marker, colors = layer.marker, layer.colors
    line = {"color": palette.OUTLINE, "width": int(layer.outlined)}
    if marker.symbol not in _SOLID_SYMBOLS:
        line = {"color": marker.color, "width": 3}
    color: Spec = {"color": marker.color}
    if isinstance(colors, Levels):
        color = {"color": _intensity(colors), "coloraxis": color_axes[colors.scale]}
    elif colors is not None:
        color = {"color": _css_colors(colors)}
    elif not layer.raised and marker.color not in (palette.NONFINITE_VALUE.color, palette.ZERO.color):
        color = _shaded_by_depth(layer, scene)
    index = "%{customdata[0]}-%{customdata[1]}" if layer.element == "edge" else "%{customdata}"
    return {
        "type": "scatter3d",
        "mode": "markers",
        **_coordinates(layer.positions, scene),
        "marker": {
            **color,
            "symbol": marker.symbol,
            "size": marker.size * _SYMBOL_SCALE[marker.symbol.removesuffix("-open")],
            "line": line,
        },
        "opacity": layer.opacity,
        "customdata": layer.ids.astype(np.int32),
        "hovertemplate": f"{layer.element} {index}",
    }


def _shaded_by_depth(cloud: Points, scene: Scene) -> Spec:
    """Markers take no light. Paler ones towards the camera and above it give a cloud its shape."""
    _, down, toward = scene.camera.axes
    nearness = scene.frame.normalized(cloud.positions) @ (toward - 0.5 * down)
    low, high = np.quantile(nearness, [0.02, 0.98])
    levels = np.clip((nearness - (low + high) / 2) / max(high - low, 1e-3) + 0.5, 0, 1)
    ramp: tuple[str, ...] = palette.DEPTH
    if cloud.marker.color != palette.CLOUD:
        channels = palette.rgb(cloud.marker.color)
        ramp = tuple(_css_colors(np.stack([0.65 * channels, 0.6 * channels + 0.4 * 255]).astype(np.uint8)))
    return {"color": levels.astype(np.float32), "colorscale": color_stops(ramp), "cmin": 0, "cmax": 1}


def _lines(layer: Lines, scene: Scene) -> Spec:
    # One trace holds all the segments; a NaN after each lifts the pen.
    gaps = np.full((len(layer.segments), 1, 3), np.nan)
    return {
        "type": "scatter3d",
        "mode": "lines",
        **_coordinates(np.concatenate([layer.segments, gaps], axis=1).reshape(-1, 3), scene),
        "line": {"color": layer.color, "width": 1.5 * layer.width},
        "hoverinfo": "skip",
    }


def _intensity(colors: Levels) -> NDArray[np.float32]:
    return np.divide(colors.levels, TOP_LEVEL, dtype=np.float32)


def _css_colors(colors: NDArray[np.uint8]) -> list[str]:
    return [f"rgb({red},{green},{blue})" for red, green, blue in colors.tolist()]


def _coordinates(positions: Floats, scene: Scene) -> Spec:
    return dict(zip("xyz", np.ascontiguousarray(scene.frame.drawn(positions).T), strict=True))
