"""A scene as a plotly figure.

Plain dictionaries are built here because plotly's validating classes copy every array, and an update cannot
afford that. Arrays are float32, int32, or uint8 for colors: the kinds that travel as binary.
"""

import zlib
from html import escape
from typing import Any

import numpy as np
import plotly.graph_objects as go

from workbench.view.scene import palette
from workbench.view.model.arrays import Floats
from workbench.view.model.camera import Camera
from workbench.view.model.frame import REACH, Frame
from workbench.view.scene.layers import Key, Layer, Lines, Points, Scene, Surface

Spec = dict[str, Any]

# plotly draws its symbols at very different sizes for the same `size`.
_SYMBOL_SCALE = {"circle": 0.62, "square": 0.64, "diamond": 0.42, "cross": 0.75}
# The others are thin strokes, which an outline in their own color makes bold enough.
_SOLID_SYMBOLS = {"circle", "square", "diamond"}
# In clip coordinates: above the camera and to its left, wherever it goes. This suits a camera so far away.
_LIGHT, _LIT_FROM = {"x": -130, "y": 220, "z": 0}, 2.8


def figure_spec(scene: Scene) -> Spec:
    """The data and layout of the bare 3D view, for a page that draws its own legend."""
    return {"data": [_trace(layer, scene.frame) for layer in scene.layers], "layout": _layout(scene)}


def plotly_figure(scene: Scene) -> go.Figure:
    """The view as a figure that stands alone, with a legend, a color bar and its notes."""
    spec, drawing = figure_spec(scene), scene.drawing
    listed = {_stands_for(key, scene.layers) for key in drawing.keys}
    for trace in spec["data"]:
        trace.pop("faceIds", None)
        if "lightposition" in trace:
            trace["lightposition"] = {
                axis: x * scene.camera.distance / _LIT_FROM for axis, x in _LIGHT.items()
            }
        trace["showlegend"] = trace["name"] in listed
        for part in trace, trace.get("marker", {}):
            for name, value in part.items():
                if isinstance(value, np.ndarray) and value.dtype == np.uint8:
                    part[name] = [f"rgb({red},{green},{blue})" for red, green, blue in value.tolist()]
    figure = go.Figure(spec)
    figure.update_layout(template="none", height=560, showlegend=True, legend={"x": 0, "y": 1})
    if (scale := drawing.scale) is not None:
        bar = {"tickvals": [0, 0.5, 1], "ticktext": scale.labels(), "thickness": 12, "len": 0.6}
        figure.update_layout(coloraxis={"showscale": True, "colorbar": {"title": _inert(scale.name), **bar}})
    stated = [f"{key.label}: {key.value}" for key in drawing.keys if key.sign.symbol == "needle"]
    if lines := stated + drawing.notes:
        place = {"x": 0, "y": 0, "xref": "paper", "yref": "paper", "align": "left", "showarrow": False}
        figure.add_annotation(text="<br>".join(map(_inert, lines)), **place)
    return figure


def camera_spec(camera: Camera) -> Spec:
    vectors = {
        "eye": camera.center + camera.distance * camera.eye,
        "center": camera.center,
        "up": np.eye(3)["xyz".index(camera.up)],
    }
    return {name: dict(zip("xyz", vector.tolist(), strict=True)) for name, vector in vectors.items()}


def _stands_for(key: Key, layers: list[Layer]) -> str | None:
    """The name of the layer that plotly's legend lists for a key: its own, or else one of its parts."""
    return min((layer.name for layer in layers if layer.name.split(": ")[0] == key.label), default=None)


def _inert(text: str) -> str:
    """Text in which plotly finds neither markup nor TeX."""
    return escape(text, quote=False).replace("$", "&#36;")


def _trace(layer: Layer, frame: Frame) -> Spec:
    if isinstance(layer, Surface):
        trace = _surface(layer, frame)
    else:
        trace = _points(layer, frame) if isinstance(layer, Points) else _lines(layer, frame)
    # plotly updates a trace in place if its uid stays, and a mesh then keeps the colors that it has lost.
    kind = layer.name, *sorted(trace), trace.get("intensitymode", "")
    return {**trace, "uid": f"t{zlib.crc32(' '.join(kind).encode())}"}


def _surface(layer: Surface, frame: Frame) -> Spec:
    by_face, shades = layer.element == "face", layer.shades
    color: Spec = {"color": layer.color}
    if shades is not None and shades.ndim == 2:
        color = {"facecolor" if by_face else "vertexcolor": _bytes(shades)}
    elif shades is not None:
        color = {"intensity": shades.astype(np.float32), "coloraxis": "coloraxis"}
    elif by_face:
        # plotly says which face is under the pointer only if each face has an intensity.
        flat = {"colorscale": _stops((layer.color,) * 2), "cmin": 0, "cmax": 1}
        color = {"intensity": np.zeros(len(layer.faces), dtype=np.float32), "showscale": False, **flat}
    if "intensity" in color:
        color["intensitymode"] = "cell" if by_face else "vertex"
    element = "face" if by_face else "vertex"
    return {
        "type": "mesh3d",
        "name": layer.name,
        **_coordinates(layer.positions, frame),
        **dict(zip("ijk", np.ascontiguousarray(layer.faces.T, dtype=np.int32), strict=True)),
        **color,
        "customdata": (layer.face_ids if by_face else layer.ids).astype(np.int32),
        "faceIds": layer.face_ids.astype(np.int32),  # Not plotly's: a shift-click reads it.
        "hovertemplate": f"{element} %{{customdata}}<extra></extra>",
        "meta": {"element": element, "lift": int(layer.raised)},
        # Flat shading shows the noise that smoothing removes; interpolated normals would hide it.
        "flatshading": True,
        "lighting": {
            "ambient": 0.45,
            "diffuse": 0.55,
            "specular": 0.08,
            "roughness": 0.6,
            "fresnel": 0.05,
            # By default, small faces are left without a normal and come out dark.
            "facenormalsepsilon": 0,
            "vertexnormalsepsilon": 0,
        },
        "lightposition": _LIGHT,
    }


def _points(layer: Points, frame: Frame) -> Spec:
    marker, shades = layer.marker, layer.shades
    line = {"color": palette.OUTLINE, "width": int(layer.outlined)}
    if marker.symbol not in _SOLID_SYMBOLS:
        line = {"color": marker.color, "width": 3}
    color: Spec = {"color": marker.color}
    if shades is not None:
        levels = {"color": shades.astype(np.float32), "coloraxis": "coloraxis"}
        if layer.ramp is not None:
            levels = {"color": levels["color"], "colorscale": _stops(layer.ramp), "cmin": 0, "cmax": 1}
        color = {"color": _bytes(shades)} if shades.ndim == 2 else levels
    index = "%{customdata[0]}-%{customdata[1]}" if layer.element == "edge" else "%{customdata}"
    return {
        "type": "scatter3d",
        "mode": "markers",
        "name": layer.name,
        **_coordinates(layer.positions, frame),
        "marker": {
            **color,
            "symbol": marker.symbol,
            "size": marker.size * _SYMBOL_SCALE[marker.symbol.removesuffix("-open")],
            "line": line,
        },
        "customdata": layer.ids.astype(np.int32),
        "hovertemplate": f"{layer.element} {index}<extra>{layer.name if layer.xray else ''}</extra>",
        "meta": {
            "element": layer.element,
            "lift": (3 + (marker.size > 6)) * layer.raised,
            "xray": layer.xray,
        },
    }


def _lines(layer: Lines, frame: Frame) -> Spec:
    # One trace holds all the segments; a NaN after each lifts the pen.
    gaps = np.full((len(layer.segments), 1, 3), np.nan)
    return {
        "type": "scatter3d",
        "mode": "lines",
        "name": layer.name,
        **_coordinates(np.concatenate([layer.segments, gaps], axis=1).reshape(-1, 3), frame),
        "line": {"color": layer.color, "width": 1.5 * layer.width},
        "hoverinfo": "skip",
        "meta": {"lift": 2, "xray": layer.xray},
    }


def _stops(ramp: tuple[str, ...]) -> list[list[Any]]:
    return [[stop / (len(ramp) - 1), color] for stop, color in enumerate(ramp)]


def _bytes(colors: Floats) -> np.ndarray:
    return (255 * colors).round().astype(np.uint8)


def _coordinates(positions: Floats, frame: Frame) -> Spec:
    return dict(zip("xyz", np.ascontiguousarray(frame.drawn(positions).T), strict=True))


def _layout(scene: Scene) -> Spec:
    frame, scale = scene.frame, scene.drawing.scale
    ramp = palette.RAMP if scale is None else scale.ramp
    # Fixed, equal ranges keep the picture still while the mesh moves, so that shrinkage shows.
    reach = REACH * (frame.radius / frame.unit)
    axes = {
        f"{axis}axis": {"range": [middle - reach, middle + reach], "visible": False, "showspikes": False}
        for axis, middle in zip("xyz", frame.drawn(frame.center).tolist(), strict=True)
    }
    return {
        "scene": {
            **axes,
            "aspectmode": "manual",
            # This makes one radius the camera's unit of length.
            "aspectratio": dict.fromkeys("xyz", 2 * REACH),
            "camera": camera_spec(scene.camera),
            "dragmode": "turntable" if scene.up == "z" else "orbit",
        },
        "coloraxis": {"colorscale": _stops(ramp), "cmin": 0, "cmax": 1, "showscale": False},
        "hoverlabel": {"bgcolor": palette.OUTLINE, "bordercolor": palette.OUTLINE, "font": {"color": "#fff"}},
        "margin": dict.fromkeys("lrtb", 0),
        "showlegend": False,
        "meta": {"origin": frame.origin.tolist(), "unit": frame.unit},
    }
