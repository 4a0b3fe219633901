"""Small plotly charts, as plain JSON that both the page and `go.Figure` accept."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from workbench.view.model.arrays import Floats, Indices, subsample
from workbench.view.render.content import Spec
from workbench.view.scene import palette

Range = tuple[float, float]
BandKind = Literal["pass", "fault", "spike"]

_BAND_COLORS: dict[BandKind, str] = {"pass": "#009e73", "fault": palette.ALARM, "spike": "#e69f00"}
# Translucent, so that it suits a light page and a dark one.
_RULE = "rgba(127, 137, 152, 0.25)"
_NUMBER_FORMAT = ".4~g"
_FEW_POINTS = 30
# A longer curve keeps only the extremes of so many stretches, each narrower than a pixel.
_NUM_STRETCHES = 1500
# plotly takes numbers near the largest float for missing ones.
_LARGEST = 1e300
_NUM_BINS = 40


@dataclass(frozen=True, eq=False)
class Curve:
    """Points (N,) in order of x. The line breaks wherever y is not finite. The name is plain text."""

    x: Floats
    y: Floats
    color: str
    name: str = ""


@dataclass(frozen=True)
class Band:
    """A shaded range of x."""

    start: float
    end: float
    kind: BandKind
    label: str = ""


def line_chart(
    curves: Sequence[Curve],
    *,
    x_name: str,
    y_name: str = "",
    x_range: Range | None = None,
    y_range: Range | None = None,
    fit_y_to: Floats | None = None,
    bands: Sequence[Band] = (),
) -> Spec:
    """A chart of some curves.

    Args:
        y_name: What the hover label calls the values of a curve that has no name.
        x_range: By default, that of the curves.
        y_range: Of a linear axis. Without it the axis holds `fit_y_to`, or else all the curves. It is then
            logarithmic if no value is negative and they span more than a decade.
    """
    if x_range is None:
        x_range = _extent(_joined([curve.x for curve in curves]))
    if y_range is not None:
        y_axis = {"type": "linear", "range": _widened(y_range)}
    else:
        y_axis = _axis_holding(_joined([curve.y for curve in curves]) if fit_y_to is None else fit_y_to)

    layout = _layout(x_name, x_range, y_axis | {"visible": bool(curves)})
    # There is room for only a few hover labels at once.
    layout["hovermode"] = "x" if len(curves) <= 3 else "closest"
    layout["shapes"] = [shape for kind in _BAND_COLORS for shape in _band_shapes(bands, kind)]
    layout["annotations"] = [_band_label(band, x_range) for band in bands if band.label]
    traces = [trace for curve in curves for trace in _curve_traces(curve, y_name, y_axis)]
    return {"data": traces, "layout": layout}


def with_counts(chart: Spec, counts: Curve) -> Spec:
    """A line chart with a shaded curve of whole numbers added, whose own axis is labeled with their peak."""
    peak = float(counts.y.max())
    axis = {
        "type": "linear",
        "overlaying": "y",
        "side": "right",
        "range": [0, 1.15 * peak],
        "fixedrange": True,
        "automargin": False,
        "showgrid": False,
        "zeroline": False,
        "tickvals": [peak],
        "ticktext": [f"{peak:,.0f}"],
        "ticklabelposition": "inside bottom",  # The margins are fixed.
        "ticklabeloverflow": "allow",
        "tickfont": {"color": counts.color},
    }
    kept = _extremes(counts.y)
    area = {
        "type": "scatter",
        "mode": "lines",
        "name": _as_text(counts.name),
        "yaxis": "y2",
        "x": counts.x[kept].tolist(),
        "y": counts.y[kept].tolist(),
        "line": {"color": counts.color, "width": 1},
        "fill": "tozeroy",
        "fillcolor": "rgba({:.0f}, {:.0f}, {:.0f}, 0.15)".format(*palette.rgb(counts.color)),
        "hoverlabel": {"bordercolor": counts.color},
        "hovertemplate": "%{fullData.name} <b>%{y:,d}</b> at %{x}<extra></extra>",
    }
    return {"data": [*chart["data"], area], "layout": chart["layout"] | {"yaxis2": axis}}


def histogram(values: Floats, *, x_name: str) -> Spec:
    """How some lengths are spread, from 0 to just past all but the largest hundredth.

    Those that are not finite are left out. The result is empty if that leaves nothing to draw.
    """
    values = subsample(values[np.isfinite(values)], 50_000).astype(np.float64)
    top = float(f"{1.15 * float(np.quantile(values, 0.99)):.2g}") if len(values) else 0.0
    if not 1 / _LARGEST < top < _LARGEST:
        return {}
    with np.errstate(over="ignore"):
        counts, edges = np.histogram(values / top, _NUM_BINS, (0, 1))
    shares = counts / len(values)
    bars = {
        "type": "bar",
        "x": (top * (edges[:-1] + edges[1:]) / 2).tolist(),
        "y": shares.tolist(),
        "marker": {"color": palette.CURVES[0]},
        "hovertemplate": "<b>%{y:.1%}</b> near %{x}<extra></extra>",
    }
    y_axis = {"type": "linear", "range": [0, 1.05 * float(shares.max())], "tickformat": ".0%"}
    layout = _layout(x_name, (0, top), y_axis) | {"hovermode": "x", "bargap": 0.15}
    return {"data": [bars], "layout": layout}


def _layout(x_name: str, x_range: Range, y_axis: Spec) -> Spec:
    axis = {"automargin": False, "gridcolor": _RULE, "zerolinecolor": _RULE}
    x_axis = {
        "type": "linear",
        "range": _widened(x_range),
        "title": {"text": _as_text(x_name), "font": {"size": 10}, "standoff": 2},
        "showgrid": False,
        "zeroline": False,
        "tickangle": 0,
        "tickformat": ",.8~g",
        "hoverformat": ",.8~g" if x_range[1] > 1000 else _NUMBER_FORMAT,
    }
    return {
        "xaxis": axis | x_axis,
        "yaxis": axis | {"nticks": 4, "exponentformat": "e", "ticklabelstandoff": 4} | y_axis,
        # Fixed, since the page places the timeline's cursor and slider by them.
        "margin": {"l": 52, "r": 14, "t": 6, "b": 30, "autoexpand": False},
        "font": {"size": 10, "color": palette.WIRE},
        "hoverlabel": {"bgcolor": palette.OUTLINE, "font": {"size": 11, "color": "#ffffff"}},
        "hoverdistance": -1,
        "showlegend": False,
        "paper_bgcolor": "rgba(0, 0, 0, 0)",
        "plot_bgcolor": "rgba(0, 0, 0, 0)",
    }


def _axis_holding(values: Floats) -> Spec:
    values = values[np.isfinite(values)].astype(np.float64).clip(-_LARGEST, _LARGEST)
    positive = values[values > 0]
    if len(positive) and values.min() >= 0 and positive.max() / 10 > positive.min():
        low, high = math.floor(np.log10(positive.min())), math.ceil(np.log10(positive.max()))
        return {"type": "log", "range": [low - 0.03 * (high - low), high + 0.03 * (high - low)]}
    low, high = _extent(np.append(values, 0))
    margin = 0.06 * (high - low)
    return {"type": "linear", "range": _widened((low - margin, high + margin))}


def _curve_traces(curve: Curve, y_name: str, y_axis: Spec) -> list[Spec]:
    """The line, and dots for any points that lie between two gaps, which a line would not show."""
    x, y = np.asarray(curve.x, dtype=np.float64), np.asarray(curve.y, dtype=np.float64)
    y = np.where(np.isfinite(y), y, np.nan)
    kept = _extremes(y)
    x, y = x[kept], y[kept]
    heights = _drawable(y, y_axis)

    name = _as_text(curve.name or y_name)
    is_clipped = not np.array_equal(heights, y, equal_nan=True)
    value = f"%{{{'customdata' if is_clipped else 'y'}:{_NUMBER_FORMAT}}}"
    line = {
        "type": "scatter",
        "mode": "lines+markers" if len(x) <= _FEW_POINTS else "lines",
        "name": name,
        "cliponaxis": False,
        "x": x.tolist(),
        "y": _with_gaps(heights),
        "line": {"color": curve.color, "width": 1.7},
        "marker": {"color": curve.color, "size": 5},
        "hoverlabel": {"bordercolor": curve.color},
        # The name is looked up, since one that was written in could be read as part of the template.
        "hovertemplate": f"%{{fullData.name}} <b>{value}</b> at %{{x}}<extra></extra>",
    }
    if is_clipped:
        line["customdata"] = _with_gaps(y)

    is_gap = np.pad(np.isnan(y), 1, constant_values=True)
    is_alone = is_gap[:-2] & ~is_gap[1:-1] & is_gap[2:]
    if len(x) <= _FEW_POINTS or not is_alone.any():
        return [line]
    dots = {"type": "scatter", "mode": "markers", "marker": {"color": curve.color, "size": 3}}
    return [line, dots | {"x": x[is_alone].tolist(), "y": heights[is_alone].tolist(), "hoverinfo": "skip"}]


def _extremes(y: Floats) -> Indices:
    """The points that shape a long curve: its ends, and each stretch's least, greatest and first NaN."""
    if len(y) <= 2 * _NUM_STRETCHES:
        return np.arange(len(y))
    width = math.ceil(len(y) / _NUM_STRETCHES)
    stretches = np.pad(y, (0, -len(y) % width), mode="edge").reshape(-1, width)
    is_gap = np.isnan(stretches)
    least = np.where(is_gap, np.inf, stretches).argmin(1)
    greatest = np.where(is_gap, -np.inf, stretches).argmax(1)
    first_gap = np.where(is_gap.any(1), is_gap.argmax(1), least)
    chosen = np.stack([least, greatest, first_gap]) + width * np.arange(len(stretches))
    return np.union1d(chosen, [0, len(y) - 1])


def _drawable(y: Floats, y_axis: Spec) -> Floats:
    """The values, with those far off the axis brought near enough for their pixels to be finite."""
    low, high = y_axis["range"]
    if y_axis["type"] == "log":
        return y.clip(10.0 ** max(low - 20, -323), _LARGEST)
    reach = 1e4 * (high - low)
    return y.clip(max(low - reach, -_LARGEST), min(high + reach, _LARGEST))


def _band_shapes(bands: Sequence[Band], kind: BandKind) -> list[Spec]:
    """All the bands of a kind are one path, since plotly is slow with many shapes."""
    spans = [(float(band.start), float(band.end)) for band in bands if band.kind == kind]
    if not spans:
        return []
    color = _BAND_COLORS[kind]
    shape = {"type": "path", "xref": "x", "yref": "paper", "layer": "below"}
    areas = "".join(f"M{start},0V1H{end}V0Z" for start, end in spans)
    shapes = [shape | {"path": areas, "fillcolor": color, "opacity": 0.2, "line": {"width": 0}}]
    if kind != "pass":
        starts = "".join(f"M{start},0V1" for start, _ in spans)
        shapes.append(shape | {"path": starts, "line": {"color": color, "width": 1.5}})
    return shapes


def _band_label(band: Band, x_range: Range) -> Spec:
    """It runs from the band's edge toward the middle of the chart, so a narrow band's label fits too."""
    start, end = max(band.start, x_range[0]), min(band.end, x_range[1])
    is_on_left = start + end < x_range[0] + x_range[1]
    return {
        "text": _as_text(band.label),
        "font": {"color": _BAND_COLORS[band.kind]},
        "showarrow": False,
        "x": float(start if is_on_left else end),
        "xanchor": "left" if is_on_left else "right",
        "yref": "paper",
        "y": 0.15 if band.kind == "pass" else 0.7,
        "yanchor": "middle",
    }


def _joined(arrays: list[Floats]) -> Floats:
    return np.concatenate([np.empty(0), *arrays])


def _extent(values: Floats) -> Range:
    return (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)


def _widened(ends: Range) -> list[float]:
    """A range that is not empty."""
    low, high = float(ends[0]), float(ends[1])
    return [low, high] if low < high else [low - 1, high + 1]


def _with_gaps(values: Floats) -> list[float | None]:
    """JSON has no NaN."""
    return [None if math.isnan(value) else value for value in values.tolist()]


def _as_text(text: str) -> str:
    """plotly reads tags in its labels. Undecodable bytes, as a file name may have, become question marks."""
    return html.escape(text.encode(errors="replace").decode(), quote=False)
