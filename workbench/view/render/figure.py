"""A scene as a plain plotly figure, with a legend, color bars and notes."""

import numpy as np
import plotly.graph_objects as go

from workbench.view.model.camera import FITTED_ASPECT
from workbench.view.model.frame import REACH
from workbench.view.render.clipping import clip_layer
from workbench.view.render.content import Spec
from workbench.view.render.grid import grid_shape
from workbench.view.render.off_ramp import split_off_ramp
from workbench.view.render.traces import color_stops, inert, layer_trace, wireframe
from workbench.view.scene import palette
from workbench.view.scene.layers import Cell, Layer, LegendEntry, Levels, Lines, Points, Scene, Surface
from workbench.view.scene.scale import Scale

_HEIGHT = 560
# A figure takes the width of its page, which is not known here. This is about what a notebook leaves it.
_USUAL_WIDTH = 850
_BODY_NAMES = "surface", "points"
_AXIS_COLOR, _GRID_COLOR = "#8a93a3", "#e3e6eb"


def plotly_figure(scene: Scene) -> go.Figure:
    """The whole scene, with a subplot for each cell. It draws a point p at `(p - origin) / unit`.

    `layout.meta` holds that origin and unit, and the `customdata` of a trace the user's own indices.
    """
    color_axes = _name_color_axes(scene)
    layout = {
        **_color_axis_layouts(scene, color_axes),
        "template": "none",
        "height": _HEIGHT,
        "margin": dict.fromkeys("lrtb", 0),
        "showlegend": True,
        "legend": {
            "x": 0,
            "y": 1,
            # A single view has room for the legend in its corner, but a grid needs it outside.
            "xanchor": "left" if len(scene.cells) == 1 else "right",
            "tracegroupgap": 0,
            "bgcolor": "rgba(0,0,0,0)",
        },
        "hoverlabel": {"bgcolor": palette.OUTLINE, "bordercolor": palette.OUTLINE, "font": {"color": "#fff"}},
        "meta": {"origin": scene.frame.origin.tolist(), "unit": scene.frame.unit},
    }
    traces: list[Spec] = []
    annotations = _notes(scene)
    is_one_of_several = len({name for cell in scene.cells for name in cell.structures}) > 1
    listed: set[str] = set()
    for number, cell in enumerate(scene.cells):
        subplot, domain = _numbered("scene", number), _domain(number, len(scene.cells))
        layout[subplot] = _subplot(scene) | {"domain": domain}
        if cell.title:
            annotations.append(_title(cell.title, domain))
        layers = _drawn_layers(scene, cell)
        for layer in layers:
            trace: Spec = {**layer_trace(layer, scene, color_axes), "scene": subplot}
            trace |= _names(layer, layers, scene.drawing.legend, is_one_of_several=is_one_of_several)
            if "hovertemplate" in trace:
                is_explained = is_one_of_several or (isinstance(layer, Points) and layer.xray)
                trace["hovertemplate"] += f"<extra>{trace['name'] if is_explained else ''}</extra>"
            # A structure can be in several cells, and is listed once.
            trace["showlegend"] &= trace["name"] not in listed
            listed.add(trace["name"])
            traces.append(trace)
    traces += _class_entries(scene)
    return go.Figure(traces, layout | {"annotations": annotations})


def _drawn_layers(scene: Scene, cell: Cell) -> list[Layer]:
    """The layers of a cell in the form that plotly can draw: one trace each."""
    parts = [part for layer in scene.layers_in(cell) for part in split_off_ramp(layer, scene.drawing.legend)]
    parts += [
        wireframe(layer) for layer in scene.layers_in(cell) if isinstance(layer, Surface) and layer.wireframe
    ]
    clipped = (clip_layer(part, scene.clip, scene.frame) for part in parts)
    return [layer for layer in clipped if layer is not None]


def _names(layer: Layer, layers: list[Layer], legend: list[LegendEntry], *, is_one_of_several: bool) -> Spec:
    """What a layer's trace is called, and whether the legend lists it."""
    siblings = [other.name for other in layers if other.structure == layer.structure]
    label = layer.name.split(": ")[0]
    # The legend lists an entry's own layer, or else one of its parts.
    stands_for_label = layer.name == min(name for name in siblings if name.split(": ")[0] == label)
    is_listed = stands_for_label and any(entry.label == label for entry in legend)
    if not is_one_of_several:
        return {"name": inert(layer.name), "showlegend": is_listed}
    structure = inert(layer.structure)
    if layer.name == next((name for name in siblings if name in _BODY_NAMES), None):
        return {"name": structure, "showlegend": True, "legendgroup": structure}
    name = f"{inert(layer.name)} ({structure})"
    # What the legend does not list is hidden together with its structure.
    return {"name": name, "showlegend": is_listed, "legendgroup": name if is_listed else structure}


def _class_entries(scene: Scene) -> list[Spec]:
    """Empty traces that list the classes, which are colors within a trace and so have none of their own."""
    colors = [layer.colors for layer in scene.layers if not isinstance(layer, Lines)]
    packed = [
        np.unique(rgb @ np.array([1 << 16, 1 << 8, 1])) for rgb in colors if isinstance(rgb, np.ndarray)
    ]
    drawn = {layer.name for layer in scene.layers} | {layer.structure for layer in scene.layers}
    return [
        {
            "type": "scatter3d",
            "mode": "markers",
            "name": inert(entry.label),
            **{axis: [None] for axis in "xyz"},
            "marker": {"color": entry.sign.color, "symbol": "square", "size": 9},
            "showlegend": True,
            "hoverinfo": "skip",
        }
        for entry in scene.drawing.legend
        if entry.label not in drawn and any(int(entry.sign.color[1:], 16) in used for used in packed)
    ]


def _numbered(name: str, number: int) -> str:
    """plotly's names for the first, second and later of a kind: "scene", "scene2", and so on."""
    return name if number == 0 else f"{name}{number + 1}"


def _name_color_axes(scene: Scene) -> dict[Scale | None, str]:
    colors = [layer.colors for layer in scene.layers if not isinstance(layer, Lines)]
    used = [each.scale for each in colors if isinstance(each, Levels)]
    scales: list[Scale | None] = [*scene.drawing.scales, *used]
    return {scale: _numbered("coloraxis", i) for i, scale in enumerate(dict.fromkeys(scales or [None]))}


def _color_axis_layouts(scene: Scene, color_axes: dict[Scale | None, str]) -> Spec:
    """The axes run from 0 to 1, and their labels give the values. The bars are stacked at the right."""
    shown = scene.drawing.scales
    layouts = {}
    for scale, name in color_axes.items():
        ramp = palette.RAMP if scale is None else scale.ramp
        layouts[name] = {"colorscale": color_stops(ramp), "cmin": 0, "cmax": 1, "showscale": scale in shown}
    for place, scale in enumerate(shown):
        layouts[color_axes[scale]]["colorbar"] = {
            "title": {"text": inert(scale.name)},
            "tickvals": [0, 0.5, 1],
            "ticktext": scale.labels(),
            "thickness": 12,
            "len": min(0.6, 0.9 / len(shown)),
            "y": 1 - (place + 0.5) / len(shown),
        }
    return layouts


def _domain(number: int, num_cells: int) -> Spec:
    rows, columns = grid_shape(num_cells)
    row, column = divmod(number, columns)
    return {"x": [column / columns, (column + 1) / columns], "y": [1 - (row + 1) / rows, 1 - row / rows]}


def _subplot(scene: Scene) -> Spec:
    frame, camera = scene.frame, scene.camera
    # Fixed, equal ranges keep the picture still while the mesh moves, so that growth and shrinkage show.
    reach = REACH * (frame.radius / frame.unit)
    axes = {
        f"{axis}axis": _axis(axis, middle - reach, middle + reach, visible=scene.axes)
        for axis, middle in zip("xyz", frame.drawn(frame.center).tolist(), strict=True)
    }
    # plotly's field of view is vertical, so a narrow cell needs its camera farther back.
    rows, columns = grid_shape(len(scene.cells))
    distance = camera.distance * max(1, FITTED_ASPECT * (_HEIGHT / rows) / (_USUAL_WIDTH / columns))
    vectors = {
        "eye": camera.center + distance * camera.eye,
        "center": camera.center,
        "up": np.eye(3)["xyz".index(camera.up)],
    }
    return {
        **axes,
        "aspectmode": "manual",
        # This makes one radius the camera's unit of length.
        "aspectratio": dict.fromkeys("xyz", 2 * REACH),
        "camera": {name: dict(zip("xyz", vector.tolist(), strict=True)) for name, vector in vectors.items()},
        "dragmode": "turntable" if camera.up == "z" else "orbit",
    }


def _axis(name: str, low: float, high: float, *, visible: bool) -> Spec:
    return {
        "range": [low, high],
        "visible": visible,
        "title": {"text": name},
        "color": _AXIS_COLOR,
        "showgrid": True,
        "nticks": 14,
        "gridcolor": _GRID_COLOR,
        "tickfont": {"size": 10},
        "zeroline": False,
        "showbackground": False,
        "showspikes": False,
    }


def _title(text: str, domain: Spec) -> Spec:
    place = {"x": sum(domain["x"]) / 2, "y": domain["y"][1], "xanchor": "center", "yanchor": "top"}
    return {"text": inert(text), "xref": "paper", "yref": "paper", "showarrow": False, **place}


def _notes(scene: Scene) -> list[Spec]:
    """One annotation, with the scale of the lines and then the notes, or none if there is nothing to say."""
    legend = scene.drawing.legend
    lines = [f"{entry.label}: {entry.value}" for entry in legend if entry.sign.symbol == "needle"]
    lines += scene.drawing.notes
    place = {"x": 0, "y": 0, "xref": "paper", "yref": "paper", "align": "left", "showarrow": False}
    return [{"text": "<br>".join(map(inert, lines)), **place}] if lines else []
