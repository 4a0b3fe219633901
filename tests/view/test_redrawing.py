"""The one path that redraws a viewer: what it sends, and what observers and threads do to it."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import ipywidgets
import numpy as np
import pytest
import torch
import traitlets

import workbench as wb
from tests.view.looking import (
    MARKUP,
    SavedPage,
    assert_consistent,
    canvas,
    card,
    click,
    html,
    layer,
    plain_text,
    scene,
    send,
    structure_control,
    text,
    widgets,
)
from workbench.view.widgets.canvas import Canvas


class TestWhatIsSent:
    @pytest.fixture
    def sent(self, monkeypatch):
        """The size in bytes of each array that goes to the page."""
        sizes = []
        monkeypatch.setattr(Canvas, "_send", lambda _, __, buffers: sizes.extend(b.nbytes for b in buffers))
        return sizes

    def test_an_update_sends_only_the_arrays_that_differ(self, ball, sent):
        heat = torch.rand(162)
        viewer = wb.show({"fit": ball, "target": wb.examples.sphere(3)}, values=heat)
        canvas(viewer)
        for arguments, expected in [
            ({"thing": ball.with_verts(ball.verts.clone()), "values": heat.clone()}, []),
            ({"thing": 0.9 * ball.verts, "values": heat}, [162 * 3 * 4]),
            ({"values": heat.flip(0)}, [162 * 2]),
        ]:
            sent.clear()
            viewer.update(**arguments)
            canvas(viewer)
            assert sent == expected

    def test_a_change_of_style_or_camera_sends_no_array(self, ball, sent):
        viewer = wb.show({"fit": ball, "target": ball.verts}, values=torch.rand(162))
        canvas(viewer)
        viewer["fit"].opacity, viewer["fit"].wireframe, viewer["fit"].shading = 0.5, True, "smooth"
        viewer.cmap, viewer.clip, viewer.layout, viewer.up, viewer.axes = "magma", "x", "grid", "y", False
        assert sent == []


class TestObservers:
    @pytest.fixture
    def viewer(self, ball, monkeypatch):
        """A flight to its defect also sets `marks` and `selected`. Its updates are drawn at once."""
        monkeypatch.setattr("workbench.view.widgets.throttle._LEAST_PAUSE", 0)
        monkeypatch.setattr("workbench.view.widgets.throttle._PAUSE_FACTOR", 0)
        viewer = wb.show(wb.Mesh(ball.verts, torch.cat([ball.faces, ball.faces[:1]])))
        viewer.marks = []
        canvas(viewer)
        return viewer

    def test_one_may_set_another_trait(self, viewer):
        viewer.observe(lambda _: setattr(viewer, "clip", "x"), "selected")
        viewer.defect = "duplicate_faces"
        assert canvas(viewer).scene["clip"]["normal"] == [1, 0, 0]
        assert_consistent(viewer)

    def test_one_may_update_the_viewer(self, viewer):
        viewer.observe(lambda _: viewer.update(values=torch.rand(162)), "selected")
        viewer.defect = "duplicate_faces"
        assert layer(viewer, "surface").colors is not None

    def test_one_may_add_a_structure(self, viewer):
        viewer.observe(lambda _: viewer.add(torch.eye(3), "probe"), "selected")
        viewer.defect = "duplicate_faces"
        assert len(layer(viewer, "points", "probe").ids) == 3
        assert_consistent(viewer)

    @pytest.mark.parametrize("name", ["defect", "marks", "selected"])
    def test_one_that_raises_reaches_the_caller_and_stops_nothing(self, viewer, name):
        viewer.observe(lambda _: 1 / 0, name)
        with pytest.raises(ZeroDivisionError):
            viewer.defect = "duplicate_faces"
        assert (viewer.marks, viewer.selected) == (("duplicate_faces",), ("face", 320))
        assert_consistent(viewer)

    def test_one_that_raises_on_a_click_is_shown_and_the_click_counts(self, viewer):
        viewer.observe(lambda _: 1 / 0, "selected")
        click(viewer, 5)
        assert "ZeroDivisionError" in text(viewer)
        assert card(viewer).startswith("Vertex 5 ")
        assert_consistent(viewer)

    def test_two_viewers_can_be_linked(self, viewer):
        other = wb.show(wb.Mesh(torch.rand(162, 3), torch.randint(162, (400, 3))))
        traitlets.link((viewer, "selected"), (other, "selected"))
        viewer.defect = "duplicate_faces"
        assert card(other).startswith("Face 320 ")
        click(other, 4)
        assert (viewer.selected, viewer.defect) == (("vertex", 4), None)


def test_every_click_counts_while_other_threads_update(ball):
    flow = wb.gradient_flow(lambda mesh: {"a": mesh.verts.sum(), "b": mesh.verts.norm()}, ball)
    viewer, start = wb.show({"fit": flow, "target": ball}), threading.Barrier(3)
    canvas(viewer)

    def update(name, things):
        start.wait(60)
        for thing in things:
            viewer.update({name: thing})
            scene(viewer)

    with ThreadPoolExecutor() as pool:
        targets = [ball.verts + step / 64 for step in range(12)]
        jobs = [pool.submit(update, "fit", [flow] * 12), pool.submit(update, "target", targets)]
        start.wait(60)
        for term in ["a", "b"] * 6:
            send(viewer, "term", term)
            assert f"|gradient| of {term}" in text(viewer)
    assert [job.exception() for job in jobs] == [None, None]
    np.testing.assert_array_equal(layer(viewer, "surface", "target").positions, targets[-1])
    assert viewer.error is None


def test_nothing_is_kept_of_a_removed_structure_or_a_closed_viewer(ball):
    viewer, registry = wb.show(ball), ipywidgets.widgets.widget._instances
    canvas(viewer)
    before, other = set(registry), wb.show(ball)
    viewer.add(2 * ball.verts, "cloud", values=torch.rand(162), vectors=ball.verts)
    click(viewer, 3, structure="cloud")
    other.add(ball, "again")
    canvas(other)
    held = [weakref.ref(each) for each in (viewer._snapshot.described.geometry, viewer["cloud"], other)]
    viewer.remove("cloud")
    other.close()
    del other
    gc.collect()
    assert set(registry) == before
    assert [reference() for reference in held] == [None] * 3


@pytest.mark.parametrize("layout", ["overlay", "grid"])
def test_the_users_names_stay_text_everywhere(ball, layout, tmp_path):
    name, labels = f"{MARKUP} $x$", torch.arange(162) % 2
    things = {name: wb.examples.damaged(ball), f"{name}2": ball, f"{name}3": wb.MeshBatch([ball, ball])}
    values = {name: {f"{name}a": labels}, f"{name}2": {f"{name}b": torch.rand(162)}}
    viewer = wb.show(things, values=values, vectors={f"{name}c": ball.verts}, layout=layout)
    click(viewer, 40, structure=name)
    assert all(f"{name}{letter}" in text(viewer) for letter in "abc")
    assert name in card(viewer)
    assert structure_control(viewer, name, "visible").value
    markup = [widget.value for widget in widgets(viewer) if isinstance(widget, ipywidgets.HTML)]
    descriptions = [getattr(widget, "description", "") for widget in widgets(viewer)]
    figure = str(viewer.figure.to_plotly_json())
    assert "<img" not in "".join([html(viewer), *markup, *descriptions, figure])
    assert "$" not in figure
    viewer.save_html(tmp_path / "view.html")
    assert MARKUP not in (tmp_path / "view.html").read_text(encoding="utf-8")
    for markup in SavedPage(tmp_path / "view.html").frames[0]["html"].values():
        assert markup.count("onerror") == plain_text(markup).count("onerror")
