"""The plotly figure of a scene."""

from dataclasses import replace

import numpy as np
import pytest

from tests.view.scenes import BLUE, RED, SCALE, dots, levels, scene, square
from workbench.view.model.frame import Frame
from workbench.view.render.figure import plotly_figure
from workbench.view.scene import palette
from workbench.view.scene.layers import NONFINITE_LEVEL, ZERO_LEVEL, Cell, LegendEntry, Lines, Plane

BOTH = (Cell("", ("fit", "target")),)


def traces(*layers, **options):
    return {trace.name: trace for trace in plotly_figure(scene(*layers, **options)).data}


def xyz(trace):
    return np.stack([trace.x, trace.y, trace.z], -1)


def listed(by_name):
    return [name for name, trace in by_name.items() if trace.showlegend]


def test_each_scale_has_a_color_bar_of_its_own():
    other = replace(SCALE, name="error", high=4)
    layers = square(colors=levels(0.0, 0.25, 0.5, 1.0)), dots([0, 0, 0], colors=levels(1.0, scale=other))
    figure = plotly_figure(scene(*layers, scales=[SCALE, other]))
    surface, points = figure.data
    assert (surface.intensity.dtype, surface.customdata.tolist()) == (np.float32, [10, 11, 12, 13])
    np.testing.assert_allclose(surface.intensity, [0, 0.25, 0.5, 1], atol=1e-4)
    first, second = (figure.layout[part.coloraxis].colorbar for part in (surface, points.marker))
    assert (first.ticktext, second.ticktext) == (("0", "5", "10"), ("0", "2", "4"))
    assert abs(first.y - second.y) >= (first.len + second.len) / 2


def test_values_off_the_ramp_get_traces_named_as_in_the_legend():
    surface = square(colors=levels(NONFINITE_LEVEL, ZERO_LEVEL, 0.5, 1.0))
    cloud = dots([0, 0, 0], [1, 0, 0], name="points", raised=False, colors=levels(ZERO_LEVEL, 1.0))
    legend = [
        LegendEntry(palette.Swatch(palette.NONFINITE_VALUE.color, "patch"), "NaN or infinite gradients")
    ]
    drawn = traces(surface, cloud, legend=legend)
    assert {name: trace.customdata.tolist() for name, trace in drawn.items()} == {
        "surface": [11, 12, 13],
        "NaN or infinite gradients: faces": [10, 11, 12],
        "points": [31],
        "Zero values: points": [30],
    }
    assert drawn["surface"].intensity[0] == 0
    assert drawn["Zero values: points"].marker.color == palette.ZERO.color
    assert listed(drawn) == ["NaN or infinite gradients: faces"]


def test_with_several_structures_every_trace_says_whose_it_is():
    fit = square(structure="fit", smooth=True)
    target = square(BLUE, structure="target", opacity=0.3, wireframe=True)
    drawn = traces(fit, target, dots([0, 0, 0], name="Selected", structure="fit"), cells=BOTH)
    assert list(drawn) == ["fit", "target", "Selected (fit)", "wireframe (target)"]
    assert listed(drawn) == ["fit", "target"]
    assert [(trace.opacity, trace.flatshading) for trace in list(drawn.values())[:2]] == [
        (1, False),
        (0.3, True),
    ]
    edges = xyz(drawn["wireframe (target)"]).reshape(-1, 3, 3)
    assert sorted(np.linalg.norm(edges[:, 0] - edges[:, 1], axis=1)) == pytest.approx([1, 1, 1, 1, 2**0.5])


def test_classes_are_listed_in_their_colors():
    legend = [LegendEntry(palette.Swatch(color, "patch"), name) for name, color in [("0", RED), ("12", BLUE)]]
    drawn = traces(square(colors=np.uint8([[255, 0, 0], [0, 0, 255]]), element="face"), legend=legend)
    assert drawn["surface"].facecolor == ("rgb(255,0,0)", "rgb(0,0,255)")
    assert [(name, drawn[name].marker.color) for name in listed(drawn)] == [("0", RED), ("12", BLUE)]


def test_the_clipping_plane_cuts_through_faces_and_keeps_their_winding_and_values():
    line = Lines("line", np.array([[[-1.0, 0, 0], [1, 0, 0]]]), RED, 1)
    layers = square(colors=levels(0.0, 0.0, 1.0, 1.0)), line, dots([1, 0, 0])
    surface, cut_line = traces(*layers, clip=Plane(np.array([1.0, 0, 0]), 0.25)).values()
    a, b, c = (xyz(surface)[corner] for corner in (surface.i, surface.j, surface.k))
    areas = np.cross(b - a, c - a)[:, 1] / 2
    assert (areas[areas > 0].sum(), areas[areas < 0].sum()) == pytest.approx(
        (0.5 - 0.25**2 / 2, -(0.75**2) / 2)
    )
    np.testing.assert_allclose(surface.intensity, surface.x + 0.5, atol=1e-4)
    assert cut_line.x[:2].tolist() == [-1, 0.25]


def test_cells_are_subplots_with_one_camera_and_ranges_that_the_frame_fixes():
    cells = Cell("fit", ("fit",)), Cell("target", ("target",))
    figure = plotly_figure(scene(square(structure="fit"), square(structure="target", side=2), cells=cells))
    left, right = (figure.layout[trace.scene].to_plotly_json() for trace in figure.data)
    assert (left.pop("domain")["x"], right.pop("domain")["x"]) == ([0, 0.5], [0.5, 1])
    assert left == right
    assert (left["xaxis"]["range"], left["xaxis"]["visible"]) == ([-3, 3], True)
    assert [(title.text, title.x) for title in figure.layout.annotations] == [("fit", 0.25), ("target", 0.75)]
    assert not plotly_figure(scene(axes=False)).layout.scene.xaxis.visible


def test_far_coordinates_can_be_restored():
    far = replace(square(), positions=square().positions + 5e9)
    figure = plotly_figure(scene(far, frame=Frame(np.full(3, 5e9), 1.0)))
    restored = xyz(figure.data[0]).astype(float) * figure.layout.meta["unit"] + figure.layout.meta["origin"]
    np.testing.assert_array_equal(restored, far.positions)


@pytest.mark.parametrize("color", [palette.CLOUD, RED])
def test_a_plain_cloud_is_paler_towards_the_camera(color):
    (cloud,) = traces(dots([0, 1, 0], [0, 0, 0], [0, -1, 0], color=color, raised=False)).values()
    assert cloud.marker.color == pytest.approx([0, 0.5, 1])


def test_the_scale_of_the_lines_comes_before_the_notes():
    legend = [LegendEntry(palette.Swatch(RED, "needle"), "Descent", "20 x gradient")]
    figure = plotly_figure(scene(legend=legend, notes=["Reduced."], cells=(Cell("title", ("",)),)))
    assert figure.layout.annotations[0].text == "Descent: 20 x gradient<br>Reduced."


def test_users_text_is_never_markup_tex_or_a_template():
    text = "<i>$a$ %{x}"
    layers = square(structure=text, colors=np.zeros((4, 3), np.uint8)), dots([0, 0, 0], structure=text)
    options = {
        "cells": (Cell(text, (text, "other")),),
        "legend": [LegendEntry(palette.Swatch(RED, "patch"), f"class {text}")],
        "scales": [replace(SCALE, name=text)],
        "notes": [text],
    }
    written = str(plotly_figure(scene(*layers, **options)).to_plotly_json())
    assert not any(piece in written for piece in text.replace("$a", " $a").split())
    assert written.count("&lt;i&gt;") >= 6
