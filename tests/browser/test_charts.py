"""Hovering over, zooming into and clicking on the charts."""

import re

import pytest

from tests.browser.harness import poll
from tests.browser.replays import REPLAY

pytestmark = [pytest.mark.browser, pytest.mark.slow]


class Chart:
    """The one chart of a viewer. Places are fractions of its plotting area."""

    def __init__(self, viewer):
        self.root, self.mouse = viewer.root.locator(".js-plotly-plot"), viewer.page.mouse
        self.area = self.root.locator(".nsewdrag")
        self.area.scroll_into_view_if_needed()

    def point(self, across, down=0.5):
        box = self.area.bounding_box()
        return box["x"] + across * box["width"], box["y"] + down * box["height"]

    def ticks(self):
        return [float(text) for text in self.root.locator(".xtick text").all_text_contents()]

    def label_at(self, across):
        def label():
            # plotly drops a move that comes while it is drawing.
            self.mouse.move(*self.point(across, 0.4))
            self.mouse.move(*self.point(across, 0.5))
            return " ".join(self.root.locator(".hoverlayer text").all_text_contents())

        return poll(label, "a hover label")

    def zoom(self, start, end):
        before = self.ticks()
        self.mouse.move(*self.point(start))
        self.mouse.down()
        self.mouse.move(*self.point(end), steps=3)
        self.mouse.up()
        poll(lambda: self.ticks() != before, "the drag to zoom")


def test_a_chart_gives_its_values_and_keeps_its_zoom_until_a_double_click(pad):
    viewer = pad.show("viewer = wb.explore(ball)")
    chart = Chart(viewer)
    gain, frequency = (float(number) for number in re.findall(r"\d[\d.e-]*", chart.label_at(0.25)))
    assert frequency == pytest.approx(0.5, abs=0.03)
    assert gain == pytest.approx(((1 - 0.5 * frequency) * (1 + 0.53 * frequency)) ** 10, rel=0.01)

    whole = chart.ticks()
    chart.zoom(0.1, 0.4)
    zoomed, curve = chart.ticks(), chart.root.locator(".scatterlayer .js-line")
    assert 0.15 <= min(zoomed) < max(zoomed) <= 0.85
    shape = curve.get_attribute("d")
    viewer.press("steps", "ArrowRight")
    poll(lambda: curve.get_attribute("d") != shape, "the curve to follow the slider")
    assert chart.ticks() == zoomed

    def is_whole_after_a_double_click():
        # On a busy machine, two clicks may lie too far apart to count as one.
        if chart.ticks() != whole:
            chart.mouse.dblclick(*chart.point(0.5))
            viewer.wait_frames(5)
        return chart.ticks() == whole

    poll(is_whole_after_a_double_click, "the whole chart")


def test_a_click_on_a_loss_curve_goes_to_that_step_even_when_zoomed(pad):
    viewer = pad.show(REPLAY)
    chart = Chart(viewer)
    assert "0.0476" in chart.label_at(20 / 110)
    chart.mouse.click(*chart.point(20 / 110))
    viewer.expect("status", "Step 20 ")
    pad.expect("viewer.step", 20)
    expected = pad.python("(ball.verts * (1 - 20 / 300)).tolist()")
    poll(lambda: viewer.positions().tolist() == expected, "the mesh of that step")

    chart.zoom(30 / 110, 70 / 110)
    # plotly moves the ticks before it reports the zoom, which takes the cursor out of sight.
    poll(viewer.root.locator(".wb-cursor").is_hidden, "the timeline to learn of the zoom")
    assert pad.python("viewer.step") == 20
    chart.mouse.click(*chart.point(0.75))
    viewer.expect("status", "Step 60 ")
    cursor = viewer.root.locator(".wb-cursor").bounding_box()
    assert cursor["x"] == pytest.approx(chart.point(0.75)[0], abs=5)
