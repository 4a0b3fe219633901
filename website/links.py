"""Links that the sources do not spell out: from a name to its reference, and from a type to its meaning."""

import re
from importlib import import_module

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util.logging import getLogger
from sphinx.util.nodes import make_refnode

from website.reference import FOLDER, public_names

_NAME_OR_CALL = re.compile(r"(wb\.)?((?:examples\.)?\w+)(\(.*\))?", re.DOTALL)

# The sections of the conventions that explain the aliases in the signatures.
_ALIAS_SECTIONS = {
    "MeshLike": "inputs",
    "PointsLike": "inputs",
    "TensorLike": "inputs",
    "Reduction": "batches",
    "NanPolicy": "bad-values",
    "Metric": "searches",
}


def _link_names(app: Sphinx, tree: nodes.document) -> None:
    """Link `wb.knn` everywhere. A bare `knn` may be another library's, so only where it must be ours."""
    package, page = import_module("workbench"), app.env.docname
    names = {*public_names(package), *(f"examples.{name}" for name in public_names(package.examples))}
    links_bare_names = page == "docs/api" or (page.startswith(FOLDER) and "compat" not in page)
    for code in list(tree.findall(nodes.literal)):
        match = _NAME_OR_CALL.fullmatch(code.astext())
        if not match or isinstance(code.parent, nodes.reference | nodes.title | addnodes.pending_xref):
            continue
        prefix, name, _ = match.groups()
        if name in names and (prefix or links_bare_names) and not page.endswith(f"/{name}"):
            link = addnodes.pending_xref(refdomain="py", reftype="obj", reftarget=f"workbench.{name}")
            code.replace_self(link)
            link += code
        elif prefix and name not in names and not hasattr(package, name):
            getLogger(__name__).warning("wb.%s does not exist", name, location=code)


def _link_alias(
    app: Sphinx, env: BuildEnvironment, link: addnodes.pending_xref, text: nodes.Element
) -> nodes.reference | None:
    if link["reftarget"] not in _ALIAS_SECTIONS:
        return None
    section = _ALIAS_SECTIONS[link["reftarget"]]
    return make_refnode(app.builder, link["refdoc"], "docs/conventions", section, text)


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", _link_names)
    app.connect("missing-reference", _link_alias)
