"""The side bar, which is read from the README's tables of pages, so that the two cannot differ.

Each heading with such a table becomes a group. Sphinx warns of a page or a notebook that is in no group.
"""

import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx

from website.reference import FOLDER

_HEADING = re.compile(r"^#+ (.+)$", re.MULTILINE)
_FIRST_CELL = re.compile(r"^\|([^|\n]*)\|", re.MULTILINE)
_PAGE_LINK = re.compile(r"\[([^]]+)\]\(([\w/-]+)\.(?:md|ipynb)\)")


def _toctree(caption: str, entries: list[str]) -> str:
    return "\n".join(["", "```{toctree}", ":hidden:", f":caption: {caption}", "", *entries, "```", ""])


def _add_groups(app: Sphinx, page: str, source: list[str]) -> None:
    if page != app.config.root_doc:
        return
    _, *parts = _HEADING.split(source[0])
    source[0] += _toctree("API reference", [f"{FOLDER}/{name}" for name in app.config.reference_modules])
    for heading, text in zip(parts[::2], parts[1::2], strict=True):
        links = _PAGE_LINK.findall(" ".join(_FIRST_CELL.findall(text)))
        if links:
            source[0] += _toctree(heading, [f"{label} <{target}>" for label, target in links])


def _copy_home_page(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copyfile(Path(app.outdir, f"{app.config.root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_groups)
    app.connect("build-finished", _copy_home_page)
