"""What must work in every host. It looks only at the page, since Voilà lets no test ask its kernel."""

import numpy as np

from tests.browser.polling import poll

CELLS = [
    "import workbench as wb\nball = wb.examples.noisy(wb.examples.sphere(2))",
    "lab = wb.explore(ball)\nlab.panel, lab.selected = 'smoothing', None\nlab",
]


def visible_pictures(page):
    """How many still pictures the outputs show."""
    return page.locator('img[src^="data:image/png"]:visible').count()


def work_the_explorer(host, address, *, hosts_own=()):
    """Check the explorer of `CELLS` on a `Page` that is served from `address`.

    `hosts_own` are the beginnings of outside addresses that the host asks for even without a viewer.
    """
    viewer = host.viewer()
    assert viewer.layers()["surface"]["triangles"] == 320
    assert viewer.shows_a_shape()
    viewer.root.locator(".js-plotly-plot .scatterlayer path").first.wait_for(state="attached")

    before = viewer.positions()
    viewer.drag("lam", -30)
    poll(lambda: not np.array_equal(viewer.positions(), before), "the slider to redraw the mesh")
    poll(lambda: float(viewer.box("lam").input_value()) < 0.5, "the number beside it to follow")

    viewer.wait_until_at_rest()
    vertex = viewer.click("vertex")
    poll(lambda: f"Vertex {vertex} " in viewer.text("card"), "the click to be answered")

    assert visible_pictures(host.page) == 0
    assert host.errors() == []
    expected = (address, f"blob:{address}", "data:", *hosts_own)
    outside = [url for url in host.requests if not url.startswith(expected)]
    assert outside == [], outside
