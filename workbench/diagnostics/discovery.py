"""From files, folders and patterns to the files to check."""

import glob
import os
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from workbench.io import is_readable

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# A text file may be a point cloud, but not under these names.
_PROSE = {f"{stem}.txt" for stem in ("readme", "license", "licence", "copying", "changelog", "requirements")}


def discover(paths: Paths) -> dict[str, str | None]:
    """Each path once, in order, with what is wrong with it if that shows without opening it."""
    given = [paths] if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable) else paths
    found: dict[str, tuple[str, str | None]] = {}
    for path in given:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"audit: takes paths, not a {type(path).__name__}. For a mesh, use wb.diagnose.")
        for name, problem in _expand(os.path.expanduser(path)):
            found.setdefault(os.path.abspath(name), (name, problem))
    return dict(found.values())


def _expand(path: str) -> list[tuple[str, str | None]]:
    if os.path.isdir(path):
        return list(_walk(path)) or [(path, "This folder holds no file of a format that can be read")]
    if not os.path.lexists(path) and glob.escape(path) != path:
        matches = sorted(glob.glob(path, recursive=True))
        entries = [
            entry for match in matches for entry in (_walk(match) if os.path.isdir(match) else _file(match))
        ]
        return entries or [(path, "No file of a format that can be read matches this pattern")]
    return [(path, _irregular(path))]


def _walk(folder: str) -> Iterator[tuple[str, str | None]]:
    """Hidden names are skipped. Links to folders are followed, each target once."""
    refusals: list[OSError] = []
    seen = set()
    for parent, folders, files in os.walk(folder, onerror=refusals.append, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if not name.startswith("."):
                yield from _file(os.path.join(parent, name))
    for refusal in refusals:
        yield refusal.filename, refusal.strerror


def _file(path: str) -> list[tuple[str, str | None]]:
    wanted = is_readable(path) and os.path.basename(path).lower() not in _PROSE
    return [(path, _irregular(path))] if wanted else []


def _irregular(path: str) -> str | None:
    """Reading a pipe or a device could wait for ever."""
    return "This is not a regular file" if os.path.exists(path) and not os.path.isfile(path) else None
