"""The header's menus and the Display strip: colors, structures, the grid and the clipping plane."""

import itertools

import numpy as np
import pytest

from tests.browser import looks
from tests.browser.harness import poll
from workbench.view.scene import palette

pytestmark = [pytest.mark.browser, pytest.mark.slow]

RED, GREEN, BLUE = "#ff0000", "#00ff00", "#0000ff"
NESTED = """
viewer = wb.show({"outer": sphere, "inner": sphere.with_verts(0.5 * sphere.verts)})
viewer["outer"].color, viewer["inner"].color = "#ff0000", "#0000ff"
viewer["inner"].opacity = 1
"""


def open_display(viewer):
    viewer.button("Display").click()
    viewer.root.locator(".wb-display").wait_for()
    viewer.root.evaluate("root => root.scrollIntoView({block: 'center'})")
    viewer.wait_until_at_rest()


def test_each_class_has_a_color_and_a_legend_entry(pad):
    labels = [-1, 0, 1, 12, 255]
    viewer = pad.show(
        f"""
        centers = sphere.verts[sphere.faces].mean(1)
        labels = torch.tensor({labels})[(centers[:, 2:] > torch.tensor([-0.2, 0.1, 0.4, 0.7])).sum(-1)]
        viewer = wb.show(sphere, values=labels)
        """
    )
    counts = pad.python("labels.unique(return_counts=True)[1].tolist()")
    entries = [f"Class {label} {count}" for label, count in zip(labels, counts, strict=True)]
    assert viewer.text("legend") == " ".join(entries)
    colors = [sign.get_attribute("fill") for sign in viewer.root.locator(".wb-legend .wb-sign path").all()]
    for first, second in itertools.combinations(colors, 2):
        assert np.abs(palette.rgb(first) - palette.rgb(second)).max() > 40

    pad.run("facing = centers @ toward_camera")
    for label, color in zip(labels, colors, strict=True):
        corners = pad.python(f"sphere.faces[facing.where(labels == {label}, -9).argmax()].tolist()")
        spot = np.mean([viewer.project(corner) for corner in corners], axis=0)
        assert looks.has_hue(viewer.color_at(spot), color)


def test_the_menu_of_quantities_the_color_map_the_limits_and_the_vectors(pad):
    viewer = pad.show(
        """
        values = {"green": torch.eye(3)[[1] * 162], "height": 2 + sphere.verts[:, 2]}
        viewer = wb.show(sphere, values=values, vectors={"out": sphere.verts, "up": torch.eye(3)[[2] * 162]})
        """
    )
    open_display(viewer)
    viewer.choose("vector_quantity", "up")
    viewer.expect("legend", "up")
    viewer.choose("vector_quantity", "(no lines)")
    poll(lambda: looks.share(viewer.pixels(), GREEN) > 0.95, "the first quantity alone")

    viewer.choose("quantity", "height")
    viewer.expect("scale", "height")
    viewer.choose("cmap", "viridis")
    poll(lambda: 0.02 < looks.share(viewer.pixels(), "#fde725") < 0.4, "the top to turn yellow")
    for end, number in enumerate(["0", "0.5"]):
        viewer.box(f"limit-{end}").fill(number)
        viewer.box(f"limit-{end}").press("Enter")
    poll(lambda: looks.share(viewer.pixels(), "#fde725") > 0.95, "all to be above the limit")
    assert "\N{GREATER-THAN OR EQUAL TO}" in viewer.text("ticks")
    assert pad.python("[viewer.quantity, viewer.cmap, viewer.limits]") == ["height", "viridis", [0, 0.5]]

    viewer.choose("quantity", "(no color)")
    poll(lambda: looks.share(viewer.pixels(), palette.SURFACE) > 0.95, "the colors to go")


def test_each_structure_has_its_own_controls(pad):
    def wait_for_change(action, what):
        before = viewer.pixels()
        action()
        poll(lambda: looks.changed(viewer.pixels(), before) > 0.005, what)

    viewer = pad.show(NESTED)
    open_display(viewer)
    outer = viewer.root.locator(".wb-structure", has_text="outer")
    assert looks.share(viewer.pixels(), RED) > 0.95
    outer.locator("input[type=color]").fill(GREEN)
    poll(lambda: looks.share(viewer.pixels(), GREEN) > 0.95, "the new color")
    wait_for_change(outer.get_by_label("Smooth").click, "smooth shading")
    wait_for_change(outer.get_by_label("Wireframe").click, "the edges")

    opacity = outer.locator(".wb-set-opacity input")
    opacity.fill("0.3")
    opacity.press("Enter")
    poll(lambda: np.argmax(viewer.color_at(viewer.point())) == 2, "the inner sphere to show through")
    outer.locator(".wb-set-visible input").click()
    poll(lambda: not viewer.layers("outer"), "the outer sphere to go")
    assert looks.share(viewer.pixels(), BLUE) > 0.95
    traits = "[getattr(viewer['outer'], name) for name in 'color shading wireframe opacity visible'.split()]"
    assert pad.python(traits) == [GREEN, "smooth", True, 0.3, False]

    viewer.root.get_by_label("Axes and scale").click()
    viewer.root.locator(".wb-scale-bar").wait_for(state="hidden")


def test_a_grid_has_a_cell_for_each_structure_and_one_camera(pad):
    def offset():
        """From a vertex in the first cell to the same vertex in the second."""
        return np.subtract(viewer.project(0, structure="b"), viewer.project(0, structure="a"))

    viewer = pad.show("viewer = wb.show({'a': ball, 'b': ball})")
    open_display(viewer)
    assert offset() == pytest.approx([0, 0])
    viewer.button("Grid").click()
    poll(lambda: offset()[0] > 100, "the grid")
    assert viewer.root.locator(".wb-cell-title").all_inner_texts() == ["a", "b"]

    front = pad.python("front")
    pad.page.mouse.click(*viewer.project(front, structure="b"))
    pad.expect("[viewer.structure, viewer.selected]", ["b", ["vertex", front]])

    apart, place = offset(), viewer.project(0, structure="b")
    viewer.turn()
    assert viewer.project(0, structure="b") != pytest.approx(place, abs=10)
    assert offset() == pytest.approx(apart, abs=0.5)


def test_the_clipping_plane_opens_a_mesh_and_follows_its_slider(pad):
    viewer = pad.show(NESTED)
    open_display(viewer)
    whole = looks.drawn(viewer.pixels()).sum()
    assert looks.share(viewer.pixels(), BLUE) < 0.01
    viewer.choose("clip", "hide +z")
    poll(lambda: looks.share(viewer.pixels(), BLUE) > 0.05, "the inner sphere to show")
    axis, position = pad.python("viewer.clip")
    assert (axis, position) == ("z", pytest.approx(0, abs=0.02))

    viewer.press("clip-position", "Home")
    poll(lambda: looks.drawn(viewer.pixels()).sum() < 0.01 * whole, "everything to be hidden")
    viewer.choose("clip", "off")
    poll(lambda: looks.drawn(viewer.pixels()).sum() == whole, "everything to return")
