"""What each host is sent when a viewer is displayed, and when its saved picture is made again."""

import base64
import os
import queue
import sys
import threading
from types import SimpleNamespace

import ipywidgets
import pytest

from workbench.view.render import assets
from workbench.view.widgets import bundle, display
from workbench.view.widgets.display import Picture, has_page
from workbench.view.widgets.text import Text

VIEW = "application/vnd.jupyter.widget-view+json"
JUPYTERLAB = {"content": {"allow_stdin": True}, "metadata": {"cellId": "a1", "deletedCells": []}}
VS_CODE = {"content": {"allow_stdin": True}, "metadata": {"cellId": "vscode-notebook-cell:/a.ipynb#W0"}}
NBCLIENT = {"content": {"allow_stdin": False}, "metadata": {}}
DEADLINE_S = 60


class Host:
    """Stands in for IPython, and holds a `Picture` whose PNG is the bytes in `drawn`."""

    def __init__(self, monkeypatch):
        self.request, self.drawn, self.renders = JUPYTERLAB, b"first", 0
        self.outputs, self.updates = [], queue.Queue()
        self.kernel = SimpleNamespace(get_parent=lambda: self.request)
        self.displayhook = SimpleNamespace(exec_result=None)
        self.lock = threading.RLock()
        self.picture = Picture(self.render, self.lock)
        monkeypatch.setattr(display, "get_ipython", lambda: self)
        monkeypatch.setattr(display, "display", lambda data, **_: self.outputs.append(data))
        monkeypatch.setattr(display, "update_display", lambda data, **_: self.updates.put(data))
        monkeypatch.setattr(display, "_PAUSE", 0.01)

    def render(self):
        self.renders += 1
        return bytes(self.drawn)

    def show(self, text="Viewer()"):
        """The MIME types of each output, but for plain text."""
        self.picture.display(ipywidgets.Box() if has_page() else None, text)
        return [set(output) - {"text/plain"} for output in self.outputs]

    def change(self, drawn):
        with self.lock:
            self.drawn = drawn
            self.picture.changed()

    def next_picture(self):
        return base64.b64decode(self.updates.get(timeout=DEADLINE_S)["image/png"])


@pytest.fixture
def host(monkeypatch):
    host = Host(monkeypatch)
    yield host
    host.picture.close()


@pytest.mark.parametrize(
    ("message", "outputs"),
    [
        (JUPYTERLAB, [{VIEW}, {"image/png", "text/html"}]),
        (VS_CODE, [{VIEW, "image/png"}]),
        (NBCLIENT, [{"image/png"}]),
    ],
)
def test_only_jupyterlab_gets_the_picture_in_an_output_of_its_own(host, message, outputs):
    host.request = message
    assert host.show() == outputs


def test_voila_gets_the_widget_alone(host, monkeypatch):
    monkeypatch.setenv("VOILA_REQUEST_URL", "http://127.0.0.1/")
    host.request = NBCLIENT
    assert host.show() == [{VIEW}]
    assert host.renders == 0


def test_a_terminal_gets_the_text(host, capsys):
    del host.kernel
    assert host.show() == []
    assert capsys.readouterr().out == "Viewer()\n"


def test_the_viewers_text_stays_text(host):
    host.show('"><script>')
    assert "<script>" not in host.outputs[1]["text/html"]


def test_many_changes_make_one_picture_of_the_last_and_not_in_the_callers_thread(host):
    host.show()
    with host.lock:
        for number in range(100):
            host.change(b"%d" % number)
        assert host.renders == 1
    assert host.next_picture() == b"99"
    assert host.renders == 2


def test_no_picture_is_made_between_the_steps_of_a_running_cell(host):
    host.show()
    host.displayhook.exec_result = "running"
    host.change(b"step")
    with pytest.raises(queue.Empty):
        host.updates.get(timeout=20 * display._PAUSE)
    host.displayhook.exec_result = None
    assert host.next_picture() == b"step"


def test_a_waiting_picture_does_not_keep_python_from_exiting(host):
    host.show()
    others = set(threading.enumerate())
    with host.lock:
        host.change(b"last")
        assert [thread.daemon for thread in set(threading.enumerate()) - others] == [True]


def test_a_picture_that_fails_does_not_stop_the_next(host):
    host.show()
    with host.lock:
        host.change(None)
        refresher = host.picture._refresher
    refresher.join(DEADLINE_S)
    host.change(b"next")
    assert host.next_picture() == b"next"


def test_a_closed_viewer_has_no_picture(host):
    host.show()
    host.picture.close()
    assert host.updates.get_nowait() == {"text/plain": ""}


def test_widgets_share_one_bundle_except_between_colabs_cells(monkeypatch):
    shell = SimpleNamespace(execution_count=1)
    monkeypatch.setattr(bundle, "get_ipython", lambda: shell)
    first = bundle.Bundle.shared()
    shell.execution_count = 2
    assert bundle.Bundle.shared() is first

    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace())
    on_colab = bundle.Bundle.shared()
    assert bundle.Bundle.shared() is on_colab
    shell.execution_count = 3
    assert bundle.Bundle.shared() is not on_colab


def test_changes_go_through_the_relay_and_the_whole_state_does_not(monkeypatch):
    text, own, relayed = Text(print), [], []
    monkeypatch.setattr(text.comm, "send", lambda data, buffers: own.append(data["state"]))
    monkeypatch.setattr(text._relay.comm, "send", lambda data, buffers: relayed.append(data["state"]))
    text.value = "new"
    text.send_state()
    assert relayed == [{"value": "new"}]
    assert [state["value"] for state in own] == ["new"]
    text.close()
    assert text._relay.comm is None


def test_unbuilt_scripts_are_an_error_and_stale_ones_a_warning(tmp_path, monkeypatch):
    read = assets.read_asset.__wrapped__
    monkeypatch.setattr(assets, "_STATIC", tmp_path)
    with pytest.raises(FileNotFoundError, match="make frontend"):
        read("loader.js")
    (tmp_path / "loader.js").write_text("built")
    assert read("loader.js") == b"built"
    os.utime(tmp_path / "loader.js", (0, 0))
    with pytest.warns(UserWarning, match="make frontend"):
        read("loader.js")
