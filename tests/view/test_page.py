"""The exported file, read back without a browser."""

import base64
import hashlib
import json
import re
import zlib

import numpy as np
import pytest

from workbench.view.model.frame import Frame
from workbench.view.render.content import Column, Content, Table
from workbench.view.render.page import write_page
from workbench.view.scene.layers import Drawing, Scene, Surface

FRAME = Frame(np.zeros(3), 2.0)
FACES = np.array([[0, 1, 2], [2, 1, 300]])


def frame(name, shift=0.0, tables=(), **around):
    positions = np.arange(903, dtype=np.float32).reshape(-1, 3) + shift
    layer = Surface("surface", positions, FACES, np.arange(301), np.arange(2), "#cccccc")
    scene = Scene(FRAME, Drawing([layer]), FRAME.homes["z"], FRAME.homes)
    return ["term", name], Content(scene, **around), list(tables)


class Page:
    def __init__(self, path, frames, title="Mesh"):
        write_page(path, title=title, picture=b"a picture", frames=frames)
        self.text = path.read_text(encoding="utf-8")
        entries = re.findall(r'id="wb-entry-(\w+)">([^<]*)<', self.text)
        self.entries = {name: zlib.decompress(base64.b64decode(text)) for name, text in entries}
        self.index = json.loads(self.entries["index"])
        self.frames = [json.loads(self.entries[str(each["entry"])]) for each in self.index["frames"]]

    def array(self, stored):
        dtype = np.dtype(stored["dtype"])
        planes = np.frombuffer(self.entries[str(stored["entry"])], np.uint8).reshape(dtype.itemsize, -1)
        return np.frombuffer(planes.tobytes(order="F"), dtype)


def test_each_array_is_stored_once_and_comes_back_whole(tmp_path):
    page = Page(tmp_path / "page.html", iter([frame(None), frame("a", 0.5), frame("b")]))
    for stored, shift in zip(page.frames, [0, 0.5, 0], strict=True):
        (layer,) = stored["scene"]["layers"]
        positions, faces = (stored["arrays"][str(layer[name]["id"])] for name in ("positions", "faces"))
        assert np.array_equal(page.array(positions), np.arange(903) + shift)
        assert page.array(faces).tolist() == [0, 1, 2, 2, 1, 300]
    assert len({array["entry"] for stored in page.frames for array in stored["arrays"].values()}) == 3
    assert [each["action"] for each in page.index["frames"]] == [["term", None], ["term", "a"], ["term", "b"]]


def test_the_values_for_clicks_are_exact(tmp_path):
    columns = [
        Column("label", np.array([2**62 + 1, -1]), 3),
        Column("position", np.array([[5e6 + 0.001, np.nan], [1, 2]]).T, 10),
        Column("half", np.array([0.5, 2], dtype=np.float16), 3),
        Column("mask", np.array([True, False]), 3),
    ]
    page = Page(
        tmp_path / "page.html", [frame(None, tables=[Table("", "vertex", np.array([7, 9]), columns)])]
    )
    (table,) = page.frames[0]["tables"]
    assert page.array(table["ids"]).tolist() == [7, 9]
    for column, stored in zip(columns, table["columns"], strict=True):
        assert np.array_equal(page.array(stored["values"]), column.values.ravel(), equal_nan=True)
    assert [stored["width"] for stored in table["columns"]] == [1, 2, 1, 1]


def test_plotly_is_included_only_for_a_chart(tmp_path):
    assert Page(tmp_path / "plain.html", [frame(None)]).index["plotly"] is None
    page = Page(tmp_path / "chart.html", [frame(None), frame("a", chart={"data": []})])
    assert b"plotly.js" in page.entries[str(page.index["plotly"])]


def test_the_users_text_stays_text_and_only_the_pages_own_script_may_run(tmp_path):
    name = '</script></title>"><script>alert(1)</script> $title \udcff'
    page = Page(tmp_path / "page.html", [frame(name)], title=name)
    assert "<script>alert" not in page.text
    assert page.index["frames"][0]["action"] == ["term", name]

    (script,) = re.findall(r'<script type="module">(.*?)</script', page.text, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assert f"default-src 'none'; script-src 'sha256-{digest}' blob:;" in page.text
    assert re.search(f"<noscript><img [^>]*{base64.b64encode(b'a picture').decode()}", page.text)


def test_a_failure_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def fail(_descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "page.html"
    path.write_text("old")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="No space"):
        write_page(path, title="Mesh", picture=b"", frames=[frame(None)])
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("page.html", "old")]
