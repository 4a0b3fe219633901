"""While a slider moves, a slow page is sent a small draft of a large layer, and then the whole."""

import threading
from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from workbench.view.model.frame import Frame
from workbench.view.render import drafts
from workbench.view.render.content import Content
from workbench.view.scene.layers import Drawing, Points, Scene, Surface
from workbench.view.scene.palette import Marker
from workbench.view.scene.reduction import Budget
from workbench.view.widgets import feed
from workbench.view.widgets.canvas import Canvas

FRAME = Frame(np.zeros(3), 2.0)
BALL = wb.examples.noisy(wb.examples.sphere(4))
VERTS, FACES = BALL.verts.numpy(), BALL.faces.numpy()
SURFACE = Surface("surface", VERTS, FACES, np.arange(len(VERTS)), np.arange(len(FACES)), "#cccccc")


@pytest.fixture(autouse=True)
def timers(monkeypatch):
    """Makes small layers count as large. The timers that are started wait here to be run."""
    started = []
    monkeypatch.setattr(drafts, "_LARGE", 2000)
    monkeypatch.setattr(drafts, "_BUDGET", Budget(1000, 500))
    monkeypatch.setattr(threading.Timer, "start", lambda timer: started.append(timer))
    return started


def content(*layers):
    return Content(Scene(FRAME, Drawing(list(layers)), FRAME.homes["z"], FRAME.homes))


def grown(layer, factor):
    return replace(layer, positions=factor * layer.positions)


def held(canvas, key, place=0):
    reference = canvas.scene["layers"][place][key]
    slots = (getattr(canvas, name) for name in canvas.slots)
    (data,) = [slot["data"] for slot in slots if slot["id"] == reference["id"]]
    return np.frombuffer(data, reference["dtype"])


def fire(timer):
    timer.function(*timer.args)


def test_a_draft_has_real_vertices_and_the_normals_of_real_faces():
    canvas = Canvas(print, content(SURFACE), threading.RLock())
    canvas.show(content(grown(SURFACE, 1.5)), is_sliding=True)

    assert 100 < len(held(canvas, "faceIds")) < 1000
    assert np.array_equal(held(canvas, "positions").reshape(-1, 3), 1.5 * VERTS[held(canvas, "ids")])
    normals = BALL.to_trimesh().face_normals[held(canvas, "faceIds")]
    np.testing.assert_allclose(held(canvas, "faceNormals").reshape(-1, 3), normals, atol=1e-4)


def test_only_the_last_draft_is_completed_and_no_faces_are_sent_again(timers):
    canvas = Canvas(print, content(SURFACE), threading.RLock())
    faces = canvas.scene["layers"][0]["faces"]
    canvas.show(content(grown(SURFACE, 1.2)), is_sliding=True)
    draft_faces = canvas.scene["layers"][0]["faces"]
    canvas.show(content(grown(SURFACE, 1.5)), is_sliding=True)
    fire(timers[0])
    assert canvas.scene["layers"][0]["faces"] == draft_faces
    assert faces["id"] in [getattr(canvas, name)["id"] for name in canvas.slots]

    fire(timers[1])
    assert canvas.scene["layers"][0]["faces"] == faces
    assert np.array_equal(held(canvas, "positions"), 1.5 * VERTS.ravel())


def test_a_late_completion_does_not_replace_a_newer_scene(timers):
    canvas = Canvas(print, content(SURFACE), threading.RLock())
    canvas.show(content(grown(SURFACE, 1.2)), is_sliding=True)
    canvas.show(content(grown(SURFACE, 1.5)))
    fire(timers[0])
    assert np.array_equal(held(canvas, "positions"), 1.5 * VERTS.ravel())


def test_a_layer_that_the_page_holds_stays_whole_beside_a_draft():
    cloud = Points("points", 0.5 * VERTS, np.arange(len(VERTS)), Marker("#cccccc", "circle", 2), raised=False)
    canvas = Canvas(print, content(SURFACE, cloud), threading.RLock())
    canvas.show(content(replace(SURFACE, opacity=0.5), grown(cloud, 1.5)), is_sliding=True)
    assert np.array_equal(held(canvas, "positions"), VERTS.ravel())
    assert canvas.scene["layers"][0]["opacity"] == 0.5
    assert len(held(canvas, "ids", 1)) <= 500


@pytest.mark.parametrize(("seconds", "gets_drafts"), [(0.1, False), (1.0, True)])
def test_a_page_that_draws_promptly_gets_no_more_drafts(timers, monkeypatch, seconds, gets_drafts):
    canvas = Canvas(print, content(SURFACE), threading.RLock())
    monkeypatch.setattr(feed, "monotonic", iter([5.0, 5.0 + seconds, 9.0]).__next__)
    canvas.show(content(grown(SURFACE, 1.2)), is_sliding=True)
    fire(timers[0])
    answer = {"method": "custom", "content": ["drawn", canvas.scene["receipt"]]}
    canvas.comm.handle_msg({"content": {"data": answer}, "buffers": []})

    canvas.show(content(grown(SURFACE, 1.5)), is_sliding=True)
    assert (len(held(canvas, "positions")) < VERTS.size) == gets_drafts
