"""A viewer as one HTML file, which holds plotly, the canvas's own script and the canvas's state."""

import base64
import json
import os
from pathlib import Path
from string import Template
from typing import Any

from workbench.io.files import expand_user, write_atomically
from workbench.view.render import markup
from workbench.view.widgets.canvas import CANVAS_SCRIPT, STYLE, plotly_script, web
from workbench.view.render.figure import Spec


def write_page(
    path: str | os.PathLike[str],
    title: str,
    header: str,
    state: Spec,
    frames: list[Spec],
    printed: tuple[str, str],
    picture: bytes,
) -> None:
    """Write the page.

    Args:
        header, printed: HTML, for above the view, and for beside and below it.
        state: The traits of a Canvas.
        frames: For a replay, the traits that change at each position.
        picture: A PNG, for a reader who allows no scripts.
    """
    blobs: dict[bytes, int] = {}

    def as_blob(value: Any) -> Spec:
        return {"blob": blobs.setdefault(value, len(blobs))}  # Frames share their faces.

    state = {"timeline": {}, "position": 0, **state, "playing": False}
    saved = json.dumps({"state": state, "frames": frames, "script": plotly_script()}, default=as_blob)
    encoded = json.dumps([base64.b64encode(blob).decode() for blob in blobs])
    page = Template(web("standalone.html")).substitute(
        title=markup.escape(title),
        style=STYLE,
        header=header,
        beside=printed[0]
        and f'<div class="wb-side" inert>{markup.block("panel wb-readout", printed[0])}</div>',
        below=printed[1] and markup.block("code", printed[1]),
        picture=base64.b64encode(picture).decode(),
        # With no "<" in it, nothing in the state can end the script element.
        state=f'{saved[:-1]}, "blobs": {encoded}}}'.replace("<", "\\u003c"),
        script=CANVAS_SCRIPT + web("standalone.js"),
    )
    write_atomically([page.encode()], Path(expand_user(path)))
