"""A scene as a plotly figure.

Plain dictionaries are built here because plotly's validating classes copy every array, and an update cannot
afford that. All arrays are 1-D float32 or int32, the kinds that travel as binary. No text of the user's
goes into a figure, since plotly would read it as markup.
"""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from workbench.view import palette
from workbench.view.frame import REACH, Floats, Frame
from workbench.view.scene import Layer, Lines, LogScale, Points, Scene, Surface

Spec = dict[str, Any]

# plotly draws its symbols at very different sizes for the same `size`.
_SYMBOL_SCALE = {"circle": 0.62, "square": 0.64, "diamond": 0.42, "cross": 0.75}
# The others are thin strokes, which an outline in their own colour makes bold enough.
_SOLID_SYMBOLS = {"circle", "square", "diamond"}
_COLOUR_SCALE = [[stop / (len(palette.RAMP) - 1), colour] for stop, colour in enumerate(palette.RAMP)]


def figure_spec(scene: Scene) -> Spec:
    """The data and layout of the bare 3D view, for a page that draws its own legend."""
    return {
        "data": [_trace(layer, scene.frame) for layer in scene.visible_layers()],
        "layout": _layout(scene.frame),
    }


def plotly_figure(scene: Scene) -> go.Figure:
    """The view as a figure that stands alone, with a legend and a colour bar."""
    figure = go.Figure(figure_spec(scene))
    figure.update_layout(template="none", height=560, showlegend=True, legend={"x": 0, "y": 1})
    if scene.scale is not None:
        figure.update_layout(coloraxis={"showscale": True, "colorbar": _colour_bar(scene.scale)})
    return figure


def _trace(layer: Layer, frame: Frame) -> Spec:
    if isinstance(layer, Surface):
        return _surface(layer, frame)
    return _points(layer, frame) if isinstance(layer, Points) else _lines(layer, frame)


def _surface(layer: Surface, frame: Frame) -> Spec:
    colour = (
        {"color": layer.colour}
        if layer.levels is None
        else {"intensity": layer.levels.astype(np.float32), "coloraxis": "coloraxis"}
    )
    return {
        "type": "mesh3d",
        "name": layer.name,
        **_coordinates(layer.positions, frame),
        **dict(zip("ijk", np.ascontiguousarray(layer.faces.T, dtype=np.int32), strict=True)),
        **colour,
        "customdata": layer.ids.astype(np.int32),
        "hovertemplate": "vertex %{customdata}<extra></extra>",
        "meta": {"element": "vertex"},
        # Flat shading shows the noise that smoothing removes; interpolated normals would hide it.
        "flatshading": True,
        "lighting": {
            "ambient": 0.4,
            "diffuse": 0.62,
            "specular": 0.08,
            "roughness": 0.6,
            "fresnel": 0.05,
            # By default, small faces are left without a normal and come out dark.
            "facenormalsepsilon": 0,
            "vertexnormalsepsilon": 0,
        },
        # In clip coordinates: above the camera and to its left, wherever the camera goes.
        "lightposition": {"x": -130, "y": 220, "z": 0},
    }


def _points(layer: Points, frame: Frame) -> Spec:
    marker = layer.marker
    line = {"color": palette.OUTLINE, "width": int(layer.outlined)}
    if marker.symbol not in _SOLID_SYMBOLS:
        line = {"color": marker.colour, "width": 3}
    kind = layer.name if layer.outlined else ""
    colour = (
        {"color": marker.colour}
        if layer.levels is None
        else {"color": layer.levels.astype(np.float32), "coloraxis": "coloraxis"}
    )
    return {
        "type": "scatter3d",
        "mode": "markers",
        "name": layer.name,
        **_coordinates(layer.positions, frame),
        "marker": {
            **colour,
            "symbol": marker.symbol,
            "size": marker.size * _SYMBOL_SCALE[marker.symbol.removesuffix("-open")],
            "line": line,
        },
        "customdata": layer.ids.astype(np.int32),
        "hovertemplate": f"{layer.element} %{{customdata}}<extra>{kind}</extra>",
        "meta": {"element": layer.element, "raised": layer.outlined, "xray": layer.xray},
        "showlegend": layer.outlined,
    }


def _lines(layer: Lines, frame: Frame) -> Spec:
    # One trace holds all the segments; a NaN after each lifts the pen.
    gaps = np.full((len(layer.segments), 1, 3), np.nan)
    return {
        "type": "scatter3d",
        "mode": "lines",
        "name": layer.name,
        **_coordinates(np.concatenate([layer.segments, gaps], axis=1).reshape(-1, 3), frame),
        "line": {"color": layer.colour, "width": 1.5 * layer.width},
        "hoverinfo": "skip",
        "meta": {"raised": True},
    }


def _coordinates(positions: Floats, frame: Frame) -> Spec:
    return dict(zip("xyz", np.ascontiguousarray(frame.drawn(positions).T), strict=True))


def _layout(frame: Frame) -> Spec:
    # Fixed, equal ranges keep the picture still while the mesh moves, so that shrinkage shows.
    reach = REACH * (frame.radius / frame.unit)
    axes = {
        f"{axis}axis": {"range": [middle - reach, middle + reach], "visible": False, "showspikes": False}
        for axis, middle in zip("xyz", frame.drawn(frame.centre).tolist(), strict=True)
    }
    return {
        "scene": {
            **axes,
            "aspectmode": "manual",
            # This makes one radius the camera's unit of length.
            "aspectratio": dict.fromkeys("xyz", 2 * REACH),
            "camera": {"eye": dict(zip("xyz", (frame.distance * frame.eye).tolist(), strict=True))},
        },
        "coloraxis": {"colorscale": _COLOUR_SCALE, "cmin": 0, "cmax": 1, "showscale": False},
        "hoverlabel": {"bgcolor": palette.OUTLINE, "bordercolor": palette.OUTLINE, "font": {"color": "#fff"}},
        "margin": dict.fromkeys("lrtb", 0),
        "showlegend": False,
        "meta": {"origin": frame.origin.tolist(), "unit": frame.unit},
    }


def _colour_bar(scale: LogScale) -> Spec:
    return {
        "title": {"text": scale.name},
        "tickvals": [0, 0.5, 1],
        "ticktext": scale.labels(),
        "thickness": 12,
        "len": 0.6,
    }
