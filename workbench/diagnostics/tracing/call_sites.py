"""Which line of the user's code is running, and which line created each node of the autograd graph."""

import linecache
import os
import sys
from bisect import bisect_right
from types import FrameType
from typing import NamedTuple

from torch.autograd.graph import Node

from workbench.diagnostics.tracing.roles import Role, role_of
from workbench.torch_internals import next_node_number, node_number

_MAX_SOURCE_LINES = 3
_MAX_NODE_RANGES = 400_000


class SourceLine(NamedTuple):
    """One line of a stack trace."""

    filename: str
    lineno: int
    function: str

    def location(self) -> str:
        """As a traceback would put it: "train.py, line 12, in step", or "Cell In[3], line 2"."""
        function = "" if self.function == "<module>" else f", in {self.function}"
        return f"{_display_name(self.filename)}, line {self.lineno}{function}"

    def source(self) -> str:
        return linecache.getline(self.filename, self.lineno).strip()


class CallSite(NamedTuple):
    """Where a torch call came from.

    Attributes:
        lines: The user's innermost lines. If the call is made in a third-party library, its line comes first.
        is_in_workbench: Whether the call came through this package, which handles the NaN that it is given.
        is_exempt: Whether a NaN made here is no error, since the code inspects bad data or tracing is off.
        is_in_grad_scaler: Whether the call came through a gradient scaler.
        public_function: The operator of this package that the user called, such as "knn", if any.
    """

    lines: tuple[SourceLine, ...]
    is_in_workbench: bool
    is_exempt: bool
    is_in_grad_scaler: bool
    public_function: str | None

    @staticmethod
    def current(*, is_exempt: bool) -> "CallSite":
        """Read the call site from the stack, from the innermost frame outward."""
        lines: list[SourceLine] = []
        workbench_roles: list[Role] = []  # Those of our frames that are inside the user's innermost one.
        public_function = None
        has_seen_user = is_in_grad_scaler = False
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and len(lines) < _MAX_SOURCE_LINES:
            code = frame.f_code
            role = role_of(code.co_filename)
            if role is Role.LIBRARY and has_seen_user:
                break  # What calls the user's code, such as a notebook kernel, is of no interest.
            if role is Role.USER or (role is Role.LIBRARY and not lines):
                lines.append(SourceLine(code.co_filename, frame.f_lineno, code.co_name))
                has_seen_user = role is Role.USER
            elif not has_seen_user:
                is_in_grad_scaler |= role is Role.GRAD_SCALER
                if role is Role.OPERATOR:
                    public_function = code.co_qualname
                if role is Role.OPERATOR or role is Role.INSPECTOR:
                    workbench_roles.append(role)
            frame = frame.f_back
        # The innermost role decides, so an operator is still checked when a diagnostic calls it.
        is_exempt = is_exempt or workbench_roles[:1] == [Role.INSPECTOR]
        return CallSite(tuple(lines), bool(workbench_roles), is_exempt, is_in_grad_scaler, public_function)

    def primary_line(self) -> SourceLine | None:
        """The line to look at first: the user's innermost one, or else the library's."""
        for line in self.lines:
            if role_of(line.filename) is Role.USER:
                return line
        return self.lines[0] if self.lines else None


class NodeCallSites:
    """The call site of every recent autograd node.

    Autograd numbers nodes in the order of their creation, so each call site has a range of numbers. Anomaly
    mode could tell the same, but it formats a whole traceback for each node and prints its own.
    """

    def __init__(self) -> None:
        # The nodes numbered from `_bounds[i]` up to `_bounds[i + 1]` were created at `_sites[i]`.
        self._bounds = [next_node_number()]
        self._sites: list[CallSite] = []
        self._interned: dict[CallSite, CallSite] = {}  # A loop then stores each of its sites only once.

    def has_new_nodes(self) -> bool:
        return next_node_number() > self._bounds[-1]

    def assign_new_nodes(self, site: CallSite) -> None:
        """Attribute every node that was created since the previous call to this site."""
        if len(self._sites) >= _MAX_NODE_RANGES:
            del self._sites[: _MAX_NODE_RANGES // 2], self._bounds[: _MAX_NODE_RANGES // 2]
        self._sites.append(self._interned.setdefault(site, site))
        self._bounds.append(next_node_number())

    def get(self, node: Node) -> CallSite | None:
        """The node's call site, or None if it is older than the records."""
        index = bisect_right(self._bounds, node_number(node)) - 1
        return self._sites[index] if 0 <= index < len(self._sites) else None


def _display_name(filename: str) -> str:
    """The name of a notebook cell, or a path relative to the working directory."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    format_cell_name = getattr(getattr(shell, "compile", None), "format_code_name", None)
    if format_cell_name is not None and (cell := format_cell_name(filename)):
        return " ".join(cell)
    return filename.removeprefix(os.getcwd() + os.sep)
