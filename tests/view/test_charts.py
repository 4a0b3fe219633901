"""The plotly figures of the side bar and the timeline."""

import json
import sys

import numpy as np
import plotly.graph_objects as go
import pytest

from workbench.view.render.charts import Band, Curve, histogram, line_chart


def chart_of(values, name="", **options):
    y = np.array(values, dtype=np.float64)
    figure = line_chart([Curve(np.arange(len(y)), y, "#3b82d0", name)], x_name="step", **options)
    return json.loads(json.dumps(figure, allow_nan=False))


def test_plotly_accepts_the_figures():
    bands = [Band(0, 1, "pass", "pass band"), Band(2, 2, "spike"), Band(np.int64(3), 4, "fault", "NaN")]
    lines = go.Figure(chart_of([1, 2, np.nan, 4, 1e200] * 10, "loss", bands=bands, y_range=(0, 5)))
    assert [note.text for note in lines.layout.annotations] == ["pass band", "NaN"]
    assert go.Figure(histogram(np.arange(100.0), x_name="gap")).layout.xaxis.title.text == "gap"


@pytest.mark.parametrize(
    ("values", "kind"),
    [([1, 5, 9], "linear"), ([0.01, 1], "log"), ([0, 0.01, 1, np.inf], "log"), ([-1, 0.01, 1], "linear")],
)
def test_the_axis_is_logarithmic_for_values_that_span_decades(values, kind):
    axis = chart_of(values)["layout"]["yaxis"]
    low, high = 10.0 ** np.array(axis["range"]) if kind == "log" else axis["range"]
    assert axis["type"] == kind
    assert all(low <= value <= high for value in values if 0 < abs(value) < np.inf)


@pytest.mark.parametrize(
    "values",
    [[], [0], [np.nan] * 3, [7, 7], [5e-324, sys.float_info.max], [-sys.float_info.max, sys.float_info.max]],
)
def test_any_values_give_axes_with_some_length(values):
    layout = chart_of(values)["layout"]
    for low, high in layout["xaxis"]["range"], layout["yaxis"]["range"]:
        assert 0 < high - low < np.inf


def test_an_explosion_neither_flattens_the_curve_nor_loses_its_value():
    figure = chart_of([3, 2, 1e250], fit_y_to=np.array([3.0, 2.0]))
    (line,) = figure["data"]
    assert figure["layout"]["yaxis"]["range"][1] < 4 < line["y"][2] < 1e6
    assert line["customdata"] == [3, 2, 1e250]
    assert "%{customdata" in line["hovertemplate"]


def test_a_line_breaks_at_what_is_not_finite_and_a_lone_point_gets_a_dot():
    line, dots = chart_of([1] * 40 + [np.nan, 2, np.inf, 3, 3])["data"]
    assert line["y"][39:] == [1, None, 2, None, 3, 3]
    assert (dots["x"], dots["y"]) == ([41], [2])


def test_a_long_run_is_thinned_but_keeps_its_ends_spikes_and_gaps():
    values = 2 + np.sin(np.arange(200_003))
    values[[77_777, 123_456, 150_001]] = 9, 0.95, np.nan
    line = chart_of(values)["data"][0]
    points = dict(zip(line["x"], line["y"], strict=True))
    assert len(points) < 4000
    assert line["x"] == sorted(points)
    assert (points[77_777], points[123_456], points[150_001]) == (9, 0.95, None)
    assert (line["x"][0], line["x"][-1]) == (0, 200_002)


def test_a_name_is_neither_markup_nor_part_of_the_hover_template():
    (line,) = chart_of([1, 2], '<a href="x">%{x}</a> & co')["data"]
    assert line["name"] == '&lt;a href="x"&gt;%{x}&lt;/a&gt; &amp; co'
    assert "href" not in line["hovertemplate"]


def test_a_histogram_gives_the_share_of_the_finite_values_in_each_bin():
    (bars,) = histogram(np.array([1.0] * 150 + [2.0] * 49 + [1e9, np.nan]), x_name="gap")["data"]
    filled = [(x, y) for x, y in zip(bars["x"], bars["y"], strict=True) if y]
    assert np.allclose(filled, [(1, 0.75), (2, 0.245)], rtol=0.03)


@pytest.mark.parametrize("values", [[], [np.nan], [0, 0], [sys.float_info.max]])
def test_a_histogram_of_nothing_is_empty(values):
    assert histogram(np.array(values, dtype=np.float64), x_name="gap") == {}
