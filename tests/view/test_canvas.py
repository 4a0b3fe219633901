"""What a canvas sends to the page, judged by the messages that reach its comm."""

import json
import threading
from dataclasses import replace

import comm
import numpy as np
import pytest

from workbench.view.model.frame import Frame
from workbench.view.render.content import Content, Timeline
from workbench.view.scene.layers import Drawing, Scene, Surface
from workbench.view.widgets.canvas import Canvas
from workbench.view.widgets.text import Text

NUM_VERTS, NUM_FACES = 1000, 1800
FRAME = Frame(np.zeros(3), 2.0)
LOCK = threading.RLock()


@pytest.fixture
def sent(monkeypatch):
    """The state and the buffers of each update that is sent."""
    updates = []

    def publish(_comm, msg_type, data=None, buffers=None, **_):
        if msg_type == "comm_msg":
            updates.append((json.loads(json.dumps(data["state"], allow_nan=False)), buffers))

    monkeypatch.setattr(comm.DummyComm, "publish_msg", publish)
    return updates


def surface(seed, name="surface"):
    random = np.random.default_rng(seed)
    positions = random.random((NUM_VERTS, 3), dtype=np.float32)
    faces = random.integers(NUM_VERTS, size=(NUM_FACES, 3))
    return Surface(name, positions, faces, np.arange(NUM_VERTS), np.arange(NUM_FACES), "#cccccc")


def content(*layers, **around):
    return Content(Scene(FRAME, Drawing(list(layers)), FRAME.homes["z"], FRAME.homes), **around)


def held_array(canvas, reference):
    """An array as a reloaded page would find it."""
    state = canvas.get_state()
    (data,) = [state[name]["data"] for name in state["slots"] if state[name]["id"] == reference["id"]]
    return np.frombuffer(data, reference["dtype"])


def test_moving_the_vertices_sends_only_their_positions(sent):
    first = surface(0)
    canvas = Canvas(print, content(first, html={"legend": "L" * 5000}), LOCK)
    moved = replace(first, positions=first.positions + 1, faces=first.faces.copy())
    sent.clear()
    canvas.show(content(moved, html={"legend": "L" * 5000}))

    ((state, buffers),) = sent
    assert [bytes(buffer) for buffer in buffers] == [moved.positions.tobytes()]
    assert len(json.dumps(state)) < 2000


def test_a_new_card_sends_nothing_else_and_no_change_sends_nothing(sent):
    canvas = Canvas(print, content(surface(0)), LOCK)
    sent.clear()
    canvas.show(content(surface(0)))
    assert sent == []
    canvas.show(content(surface(0), html={"card": "Vertex 3"}))
    assert sent == [({"card": "Vertex 3"}, [])]


def test_more_layers_than_ever_before_still_take_one_message(sent):
    canvas = Canvas(print, content(), LOCK)
    layers = [surface(seed, f"surface {seed}") for seed in range(12)]
    sent.clear()
    canvas.show(content(*layers))

    ((_, buffers),) = sent
    assert sum(buffer.nbytes for buffer in buffers) == 12 * 4 * 3 * (NUM_VERTS + NUM_FACES)
    for layer, spec in zip(layers, canvas.scene["layers"], strict=True):
        assert np.array_equal(held_array(canvas, spec["positions"]), layer.positions.ravel())
        assert np.array_equal(held_array(canvas, spec["faces"]), layer.faces.ravel())


def test_the_state_holds_only_the_latest_arrays_however_many_were_shown():
    canvas = Canvas(print, content(surface(0)), LOCK)
    for seed in range(1, 20):
        canvas.show(content(surface(seed)))

    slots = [value for name, value in canvas.get_state().items() if name.startswith("slot_")]
    assert len(slots) <= 4
    assert sum(slot["data"].nbytes for slot in slots if slot) == 4 * 3 * (NUM_VERTS + NUM_FACES)


def test_a_step_of_a_replay_does_not_send_the_curves_again(sent):
    timeline = Timeline([0, 10, 20], 2, None, {"data": [{"y": [3.0, 2.0, 1.0]}]})
    canvas = Canvas(print, content(timeline=timeline), LOCK)
    assert (canvas.position, canvas.shown_position) == (2, 2)
    sent.clear()
    canvas.show(content(timeline=replace(timeline, position=1)))
    assert sent == [({"position": 1, "shown_position": 1}, [])]


@pytest.mark.parametrize("make", [Text, lambda act: Canvas(act, content(), LOCK)], ids=["text", "canvas"])
def test_a_message_from_the_page_is_an_action(make):
    actions = []
    widget = make(lambda *action: actions.append(action))
    message = {"content": {"data": {"method": "custom", "content": ["up", "y"]}}, "buffers": []}
    widget.comm.handle_msg(message)
    assert actions == [("up", "y")]
