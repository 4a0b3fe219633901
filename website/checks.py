"""Checks of the finished site. Each fault is a warning, which fails `make docs`."""

import fnmatch
from collections.abc import Iterator
from html.parser import HTMLParser
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sphinx.application import Sphinx
from sphinx.util.logging import getLogger

from website.reference import public_names, submodules


class _Page(HTMLParser):
    """A page's anchors, the addresses that it links to, and those that a browser loads with it."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.anchors: set[str] = {""}
        self.links: set[str] = set()
        self.loads: set[str] = set()
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        for name, value in attrs:
            if name == "id":
                self.anchors.add(value or "")
            elif name in ("href", "src"):
                (self.links if tag == "a" else self.loads).add(value or "")


def _broken_addresses(site: Path) -> Iterator[str]:
    """Sphinx checks Markdown's links. This also sees raw HTML, notebooks' outputs and the theme."""
    pages = {path: _Page(path) for path in site.resolve().rglob("*.html")}
    for path, page in pages.items():
        for address in sorted(page.links | page.loads):
            url = urlsplit(address)
            if url.netloc and address in page.loads:
                yield f"{path} loads {address} from another host"
            if url.netloc or url.scheme:
                continue
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            if not target.exists() or (
                target in pages and unquote(url.fragment) not in pages[target].anchors
            ):
                yield f"{path} refers to {address}, which does not exist"


def _missing_names(app: Sphinx) -> Iterator[str]:
    described = app.env.domains.python_domain.objects
    for root in map(import_module, app.config.reference_modules):
        is_top_level = "." not in root.__name__  # Its submodules are internal.
        for module in [root] if is_top_level else [root, *submodules(root)]:
            for name in public_names(module):
                pattern = f"workbench.{name}" if is_top_level else f"{root.__name__}*.{name}"
                if not fnmatch.filter(described, pattern):
                    yield f"the reference lacks {module.__name__}.{name}"


def _check(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        for fault in *_missing_names(app), *_broken_addresses(Path(app.outdir)):
            getLogger(__name__).warning("%s", fault)


def setup(app: Sphinx) -> None:
    app.connect("build-finished", _check)
