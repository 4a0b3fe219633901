"""Which line of the user's code is running, and which line made each node of the autograd graph."""

import linecache
import os
import sys
import sysconfig
from bisect import bisect_right
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Literal, NamedTuple

import torch

from workbench.torch_internals import next_node_number, node_number

_MOST_LINES = 3
_MOST_MARKS = 400_000

_PACKAGE = Path(__file__).parents[2]
_TORCH = Path(torch.__file__).parent
_STDLIB = Path(sysconfig.get_path("stdlib"))

_Owner = Literal["user", "library", "scaler", "operator", "inspector", "plumbing"]


class Line(NamedTuple):
    filename: str
    lineno: int
    function: str

    def place(self) -> str:
        """As a traceback would put it: "train.py, line 12, in step", or "Cell In[3], line 2"."""
        inside = "" if self.function == "<module>" else f", in {self.function}"
        return f"{_shown(self.filename)}, line {self.lineno}{inside}"

    def source(self) -> str:
        return linecache.getline(self.filename, self.lineno).strip()


class Site(NamedTuple):
    """Where a torch call came from.

    Attributes:
        lines: The user's innermost lines, led by a third-party library's if the call is made inside one.
        ours: Whether it came through this package, which has its own ways with the NaN that it is given.
        exempt: Whether a NaN made there is no fault: it inspects bad values, or tracing is switched off.
        scaler: Whether it came through a gradient scaler.
        function: The operator of this package that the user called, such as "knn", if any.
    """

    lines: tuple[Line, ...]
    ours: bool
    exempt: bool
    scaler: bool
    function: str | None

    @staticmethod
    def here(*, exempt: bool) -> "Site":
        lines: list[Line] = []
        passed: list[_Owner] = []
        seen_user, function = False, None
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and len(lines) < _MOST_LINES:
            code = frame.f_code
            owner = _owner(code.co_filename)
            if owner == "library" and seen_user:
                break
            if owner == "user" or (owner == "library" and not lines):
                lines.append(Line(code.co_filename, frame.f_lineno, code.co_name))
                seen_user = owner == "user"
            elif not seen_user and owner in ("scaler", "operator", "inspector"):
                passed.append(owner)
                function = code.co_qualname if owner == "operator" else function
            frame = frame.f_back
        ours = [owner for owner in passed if owner != "scaler"]
        exempt = exempt or ours[:1] == ["inspector"]
        return Site(tuple(lines), bool(ours), exempt, "scaler" in passed, function)

    def line(self) -> Line | None:
        """The one line to look at first."""
        own = (line for line in self.lines if _owner(line.filename) == "user")
        return next(own, self.lines[0] if self.lines else None)


class NodeSites:
    """The site of every recent autograd node. Nodes are numbered in the order of their making.

    Anomaly mode could tell the same, but it formats a whole traceback for each node and prints its own.
    """

    def __init__(self) -> None:
        self._bounds = [next_node_number()]
        self._sites: list[Site] = []
        self._known: dict[Site, Site] = {}

    def has_news(self) -> bool:
        return next_node_number() > self._bounds[-1]

    def claim(self, site: Site) -> None:
        """Put down every node made since the last claim to this site."""
        if len(self._sites) >= _MOST_MARKS:
            del self._sites[: _MOST_MARKS // 2], self._bounds[: _MOST_MARKS // 2]
        self._sites.append(self._known.setdefault(site, site))
        self._bounds.append(next_node_number())

    def of(self, node: torch.autograd.graph.Node) -> Site | None:
        position = bisect_right(self._bounds, node_number(node)) - 1
        return self._sites[position] if 0 <= position < len(self._sites) else None


@cache
def _owner(filename: str) -> _Owner:
    path = Path(filename)
    if path.is_relative_to(_PACKAGE):
        part = path.relative_to(_PACKAGE).parts[0]
        if path.parent == Path(__file__).parent or part == "checks.py":
            return "plumbing"
        return "inspector" if part in ("diagnostics", "view", "io", "examples.py") else "operator"
    if path.is_relative_to(_TORCH):
        return "scaler" if path.name.endswith("grad_scaler.py") else "plumbing"
    if {"site-packages", "dist-packages"} & set(path.parts):
        return "library"
    return "plumbing" if path.is_relative_to(_STDLIB) or filename.startswith("<frozen") else "user"


def _shown(filename: str) -> str:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    name_cell = getattr(getattr(shell, "compile", None), "format_code_name", None)
    if name_cell is not None and (cell := name_cell(filename)):
        return " ".join(cell)
    return filename.removeprefix(os.getcwd() + os.sep)
