"""Shows signatures and docstrings as the source has them."""

import ast
import inspect
import re
import textwrap
from typing import Any

from sphinx.application import Sphinx

# The classes that users construct. The others are results and errors, whose constructors are not public.
_CONSTRUCTED = {"Mesh", "MeshBatch", "PointIndex", "Recorder", "SmoothDeformation", "UniformAdam"}

_CODE_OR_MARKUP = re.compile(r"(`[^`]*`|>>>.*?(?:\n\n|\Z))|([*|]|_\b)", re.DOTALL)
_NAMED_RESULTS = re.compile(r"^Returns:(?=\n +\w+: )", re.MULTILINE)  # napoleon knows only one result.


def _has_public_constructor(kind: Any) -> bool:
    is_for_users = kind.__name__ in _CONSTRUCTED or kind.__module__.startswith("workbench.compat")
    return is_for_users and inspect.isfunction(kind.__init__)


def _signature(
    app: Sphinx, what: str, name: str, thing: Any, options: Any, found: str | None, result: str | None
) -> tuple[str, str | None] | None:
    """With the source's annotations. At run time, an alias such as `MeshLike` is a union of several lines."""
    if not found:
        return None
    is_class = inspect.isclass(thing)
    if is_class and not _has_public_constructor(thing):
        return "", None
    function = inspect.unwrap(thing.__init__ if is_class else thing)
    if function.__code__.co_filename.startswith("<"):  # Generated, as by a dataclass.
        return None
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    arguments, returns = definition.args, None if is_class else definition.returns
    arguments.args = [argument for argument in arguments.args if argument.arg not in ("self", "cls")]
    return f"({ast.unparse(arguments)})", ast.unparse(returns).strip("'") if returns else None


def _escape(app: Sphinx, what: str, name: str, thing: Any, options: Any, lines: list[str]) -> None:
    """Docstrings are plain text, in which (*batch, P) and |cos| are not reStructuredText's markup."""
    text = _CODE_OR_MARKUP.sub(lambda match: match[1] or f"\\{match[2]}", "\n".join(lines))
    lines[:] = _NAMED_RESULTS.sub("Results:", text).split("\n")


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-signature", _signature)
    app.connect("autodoc-process-docstring", _escape, priority=400)  # Before napoleon adds real markup.
