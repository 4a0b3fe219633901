"""Writes the pages of the API reference, from the names that the package exports when the site is built."""

import inspect
import pkgutil
import shutil
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from sphinx.application import Sphinx
from sphinx.util.logging import getLogger

FOLDER = "docs/reference"  # git ignores it.

_INTRODUCTION = """\
The examples assume ``import torch`` and ``import workbench as wb``. :doc:`/docs/conventions` explains the
letters in the shapes, and the arguments that many functions share, such as ``nan_policy``. For these names
grouped by task, see the :doc:`/docs/api`."""

# Members that other modules of the package call, and that are not for users.
_INTERNAL_MEMBERS = {
    "data_of",
    "extra_repr",
    "from_parts",
    "map_tensors",
    "num_elements",
    "rebuild",
    "row_axis",
    "segments",
}


def public_names(module: ModuleType) -> dict[str, Any]:
    """The functions and classes in `__all__`. A module without one offers those that it defines."""
    if hasattr(module, "__all__"):
        names = {name: getattr(module, name) for name in module.__all__}
        return {name: thing for name, thing in names.items() if not inspect.ismodule(thing)}
    return {
        name: thing
        for name, thing in vars(module).items()
        if not name.startswith("_") and getattr(thing, "__module__", None) == module.__name__
    }


def submodules(package: ModuleType) -> Iterator[ModuleType]:
    """All that have no underscore in front, at any depth. A package comes before its own modules."""
    for found in pkgutil.iter_modules(getattr(package, "__path__", [])):
        if not found.name.startswith("_"):
            module = import_module(f"{package.__name__}.{found.name}")
            yield module
            yield from submodules(module)


def _members(kind: type) -> Iterator[str]:
    """The directives for a class's properties and methods, without those of other libraries' bases."""
    members: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        if base.__module__.partition(".")[0] == kind.__module__.partition(".")[0]:
            members |= vars(base)
    for name, member in sorted(members.items(), key=lambda item: not isinstance(item[1], property)):
        if name.startswith("_") or name in _INTERNAL_MEMBERS:
            continue
        if isinstance(member, property):
            yield f"   .. autoproperty:: {name}"
        elif inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            yield f"   .. automethod:: {name}"


def _entry(name: str, thing: Any) -> list[str]:
    if not thing.__doc__:
        getLogger(__name__).warning("the public name %s has no docstring", name)
    if not inspect.isclass(thing):
        return [f".. autofunction:: {name}"]
    directive = "autoexception" if issubclass(thing, BaseException) else "autoclass"
    return [f".. {directive}:: {name}", *_members(thing)]


def _heading(title: str, rule: str = "=") -> str:
    return f"{title}\n{rule * len(title)}"


def _opening(title: str, module: ModuleType) -> list[str]:
    """The module is not indexed, since a search for `knn` would rank `ops.knn` above the function."""
    name = module.__name__
    return [_heading(title), f".. automodule:: {name}\n   :no-index:", f".. currentmodule:: {name}"]


def _summary(names: list[str]) -> str:
    return "\n   ".join([".. autosummary::", ":signatures: none", "", *names])


def _toctree(pages: list[str], option: str) -> str:
    return "\n   ".join([".. toctree::", option, "", *pages])


def _package_pages(package: ModuleType) -> Iterator[tuple[str, list[str]]]:
    """An overview of the top-level package, and a page for each of its names."""
    names, prefix = public_names(package), package.__name__
    overview = [*_opening(prefix, package), _INTRODUCTION]
    pages = []
    for title, is_class in ("Functions", False), ("Classes", True):
        group = [name for name in names if inspect.isclass(names[name]) == is_class]
        overview += [_heading(title, "-"), _summary(group)]
        for name in group:
            # In two folders, since some file systems cannot tell `audit` from `Audit`.
            pages.append(f"{title.lower()}/{name}")
            yield pages[-1], [_heading(name), f".. currentmodule:: {prefix}", *_entry(name, names[name])]
    yield prefix, [*overview, _toctree(pages, ":hidden:")]


def _module_pages(root: ModuleType) -> Iterator[tuple[str, list[str]]]:
    """A page for a module, and for each one below it that has names which no page before it has."""
    listed: list[tuple[str, Any]] = []
    pages = {}
    for module in root, *submodules(root):
        names = dict(item for item in public_names(module).items() if item not in listed)
        listed += names.items()
        if names or module is root:
            title = module.__name__ if module is root else module.__name__.partition(".")[2]
            page = pages[module.__name__] = _opening(title, module)
            page += [_summary(list(names))] if names else []
            page += [block for name, thing in names.items() for block in _entry(name, thing)]
    pages[root.__name__].append(_toctree(list(pages)[1:], ":maxdepth: 2"))
    yield from pages.items()


def _write_pages(app: Sphinx) -> None:
    folder = Path(app.srcdir, FOLDER)
    if folder.exists():
        shutil.rmtree(folder)
    for name in app.config.reference_modules:
        pages_of = _module_pages if "." in name else _package_pages
        for page, blocks in pages_of(import_module(name)):
            path = folder / f"{page}.rst"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def setup(app: Sphinx) -> None:
    app.add_config_value("reference_modules", ["workbench", "workbench.examples", "workbench.compat"], "env")
    app.connect("builder-inited", _write_pages)
