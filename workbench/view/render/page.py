"""A viewer as one HTML file that needs no kernel and no network. `frontend/src/standalone.ts` reads it."""

import base64
import hashlib
import json
import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.io.files import expand_user, write_atomically
from workbench.view.render import markup
from workbench.view.render.assets import read_asset
from workbench.view.render.buffers import SceneEncoder
from workbench.view.render.content import Column, Content, Spec, Table
from workbench.view.scene import palette

# The action that leads to it, what it shows, and the values that clicks on it give.
PageFrame = tuple[list[Any], Content, list[Table]]

# Only the page's own script runs, and what that unpacks. plotly styles its elements inline.
_POLICY = (
    "default-src 'none'; script-src 'sha256-{digest}' blob:; style-src 'unsafe-inline'; img-src data: blob:; "
    "base-uri 'none'; form-action 'none'"
)
_OPENING = Template("""<!doctype html>
<html lang="en" class="wb-page">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="$policy">
<title>$title</title>
<style>$style</style>
</head>
<body>
<div class="wb-viewer">
<div class="wb-header"><div class="wb-heading">$header</div></div>
<noscript><img alt="$title" src="data:image/png;base64,$picture"></noscript>
</div>
""")


def write_page(
    path: str | os.PathLike[str], *, title: str, picture: bytes, frames: Iterable[PageFrame]
) -> None:
    """Write the page, whole or not at all.

    Args:
        picture: A PNG, for a reader who allows no scripts.
        frames: The first is shown on opening. Each is shown when its action, ["term", name] or
            ["seek", position], is made on the page.
    """
    archive, encoder = _Archive(), SceneEncoder()
    listed, headers, has_chart = [], [], False
    for action, content, tables in frames:
        listed.append(
            {"action": action, "entry": archive.add_json(_frame(archive, encoder, content, tables))}
        )
        headers.append(content.html.get("header", ""))
        has_chart |= bool(content.chart or content.timeline)
    index = {
        "frames": listed,
        "plotly": archive.add(read_asset("plotly.js")) if has_chart else None,
        "highlight": {
            "color": palette.SELECTED.color,
            "size": palette.SELECTED.size,
            "outline": palette.OUTLINE,
            "edgeColor": palette.HEAD,
        },
    }

    script = read_asset("standalone.js")
    opening = _OPENING.substitute(
        policy=_POLICY.format(digest=base64.b64encode(hashlib.sha256(script).digest()).decode()),
        title=markup.escape(title),
        style=read_asset("style.css").decode(),
        header=headers[0],
        picture=base64.b64encode(picture).decode(),
    )
    chunks = [
        opening.encode(),
        *archive.elements,
        _entry_element("index", json.dumps(index).encode()),
        b'<script type="module">%b</script>\n</body>\n</html>\n' % script,
    ]
    write_atomically(chunks, Path(expand_user(path)))


class _Archive:
    """Numbered entries of bytes, which the page unpacks as it needs them. Equal entries are stored once."""

    def __init__(self) -> None:
        self.elements: list[bytes] = []
        self._numbers: dict[bytes, int] = {}

    def add(self, data: bytes) -> int:
        digest = hashlib.sha256(data).digest()
        if digest not in self._numbers:
            self._numbers[digest] = len(self.elements)
            self.elements.append(_entry_element(str(len(self.elements)), data))
        return self._numbers[digest]

    def add_json(self, value: Any) -> int:
        return self.add(json.dumps(value, allow_nan=False).encode())

    def add_array(self, array: NDArray) -> Spec:
        """All the first bytes of its numbers, then all the second, and so on, which compresses far better."""
        planes = array.ravel().view(np.uint8).reshape(-1, array.itemsize).T
        return {"entry": self.add(planes.tobytes()), "dtype": array.dtype.name}


def _entry_element(name: str, data: bytes) -> bytes:
    """In base64, no text of the user's can end the element."""
    packed = base64.b64encode(zlib.compress(data, level=3))
    return b'<script type="text/plain" id="wb-entry-%b">%b</script>\n' % (name.encode(), packed)


def _frame(archive: _Archive, encoder: SceneEncoder, content: Content, tables: list[Table]) -> Spec:
    scene = encoder.encode(content.scene)
    frame = {
        "scene": scene,
        "arrays": {number: archive.add_array(array) for number, array in encoder.arrays.items()},
        "html": dict(content.html),
        "chart": content.chart,
        "tables": [_table(archive, table) for table in tables],
        "timeline": None,
        "position": 0,
    }
    if (timeline := content.timeline) is not None:
        frame |= {"timeline": archive.add_json(timeline.spec), "position": timeline.position}
    return frame


def _table(archive: _Archive, table: Table) -> Spec:
    return {
        "structure": table.structure,
        "element": table.element,
        "ids": archive.add_array(table.ids.astype(np.uint32)),
        "columns": [_column(archive, column) for column in table.columns],
    }


def _column(archive: _Archive, column: Column) -> Spec:
    values = column.values
    if values.dtype.kind == "f":
        dtype = "float32" if values.itemsize <= 4 else "float64"
    else:
        dtype = "uint64" if values.dtype == np.uint64 else "int64"
    return {
        "label": column.label,
        "values": archive.add_array(values.astype(dtype, copy=False)),
        "width": int(np.prod(values.shape[1:])),
        "digits": column.digits,
        "isBoolean": values.dtype.kind == "b",
    }
