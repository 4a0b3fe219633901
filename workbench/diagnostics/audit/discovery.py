"""From files, folders and patterns to the files to check."""

import glob
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from workbench.io.files import expand_user
from workbench.io.registry import GENERAL_SUFFIXES, is_readable, split_suffix

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# A text file may be a point cloud, but not under these names.
_PROSE = {f"{stem}.txt" for stem in ("readme", "license", "licence", "copying", "changelog", "requirements")}


class Found(NamedTuple):
    """A path, what is wrong with it if that shows without opening it, and whether the user named it."""

    path: str
    problem: str | None
    named: bool = False


class Search(NamedTuple):
    """The files to check, and by extension those that were passed over for their format."""

    found: list[Found]
    passed_over: dict[str, list[str]]


def discover(paths: Paths) -> Search:
    """Each path once, in order."""
    given = [paths] if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable) else paths
    found: dict[str, Found] = {}
    for path in given:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"audit: takes paths, not a {type(path).__name__}. For a mesh, use wb.diagnose.")
        for entry in _expand(expand_user(path)):
            place = os.path.abspath(entry.path)
            first = found.get(place, entry)
            found[place] = first._replace(
                problem=first.problem or entry.problem, named=first.named or entry.named
            )
    checked, passed_over = [], defaultdict(list)
    for entry in found.values():
        if _is_checked(entry):
            checked.append(entry)
        else:
            passed_over["".join(split_suffix(entry.path))].append(entry.path)
    return Search(checked, dict(sorted(passed_over.items())))


def _is_checked(entry: Found) -> bool:
    return entry.named or entry.problem is not None or is_readable(entry.path)


def strays(found: list[Found], without_geometry: Collection[str]) -> set[str]:
    """Those of the files without geometry that were never meant to have any: notes, lists, checkpoints.

    Beside geometry with the same extension, such a file is more likely a damaged one. And if a search finds
    nothing else, that must not pass.
    """
    others = {_kind(entry.path) for entry in found if entry.path not in without_geometry}
    return {
        path
        for path, _, named in found
        if path in without_geometry and not named and others and _kind(path) not in others
        if split_suffix(path)[0] in GENERAL_SUFFIXES
    }


def _kind(path: str) -> tuple[str, str]:
    return os.path.dirname(os.path.abspath(path)), split_suffix(path)[0]


def _expand(path: str) -> list[Found]:
    if os.path.isdir(path):
        return _or_problem(
            list(_walk(path)), Found(path, "This folder holds no file of a format that can be read")
        )
    if not os.path.lexists(path) and glob.escape(path) != path:
        matches = sorted(glob.glob(path, recursive=True))
        entries = [
            entry for match in matches for entry in (_walk(match) if os.path.isdir(match) else _file(match))
        ]
        return _or_problem(entries, Found(path, "No file of a format that can be read matches this pattern"))
    return [Found(path, _irregular(path), named=True)]


def _or_problem(entries: list[Found], problem: Found) -> list[Found]:
    return entries if any(map(_is_checked, entries)) else [*entries, problem]


def _walk(folder: str) -> Iterator[Found]:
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
        yield Found(refusal.filename, refusal.strerror)


def _file(path: str) -> list[Found]:
    if os.path.basename(path).lower() in _PROSE:
        return []
    return [Found(path, _irregular(path) if is_readable(path) else None)]


def _irregular(path: str) -> str | None:
    """Reading a pipe or a device could wait for ever."""
    return "This is not a regular file" if os.path.exists(path) and not os.path.isfile(path) else None
