"""Tells the reader of a tutorial that it is a stored run, and offers the notebook itself."""

from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx


def _add_note(app: Sphinx, tree: nodes.document) -> None:
    source = Path(tree["source"])
    if source.suffix != ".ipynb":
        return
    download = addnodes.download_reference("", "", nodes.Text("download the notebook"), reftarget=source.name)
    opening = nodes.Text("This page shows a stored run. To turn the shapes and drag the sliders, ")
    note = nodes.note("", nodes.paragraph("", "", opening, download, nodes.Text(" and run it.")))
    next(tree.findall(nodes.section)).insert(1, note)


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", _add_note, priority=400)  # Before Sphinx collects the downloads.
