"""Expanding files, folders and glob patterns into the list of files to check."""

import glob
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from workbench.io.files import expand_user
from workbench.io.registry import GENERAL_PURPOSE_SUFFIXES, is_readable, split_suffix

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# A text file may be a point cloud, but not under these names.
_IGNORED_NAMES = {
    f"{stem}.txt" for stem in ("readme", "license", "licence", "copying", "changelog", "requirements")
}


class PathEntry(NamedTuple):
    """A path that the user gave, or that a search found.

    Attributes:
        error: What is wrong with it, if that is known without opening it.
        is_explicit: Whether the user named this very file, rather than a folder or a pattern.
    """

    path: str
    error: str | None
    is_explicit: bool = False


def discover_files(paths: Paths) -> tuple[list[PathEntry], dict[str, list[str]]]:
    """Expand the paths that the user gave.

    Returns:
        The entries that get an `AuditRow`, each once and in order. And the files of formats that `load` does
        not read, grouped by file extension.
    """
    if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable):
        paths = [paths]
    by_absolute_path: dict[str, PathEntry] = {}
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"audit: takes paths, not a {type(path).__name__}. For a mesh, use wb.diagnose.")
        for entry in _expand_path(expand_user(path)):
            absolute_path = os.path.abspath(entry.path)
            first = by_absolute_path.get(absolute_path, entry)
            by_absolute_path[absolute_path] = PathEntry(
                first.path, first.error or entry.error, first.is_explicit or entry.is_explicit
            )
    entries = []
    passed_over = defaultdict(list)
    for entry in by_absolute_path.values():
        if _needs_row(entry):
            entries.append(entry)
        else:
            passed_over["".join(split_suffix(entry.path))].append(entry.path)
    return entries, dict(sorted(passed_over.items()))


def files_to_skip(
    entries: list[PathEntry], without_geometry: Collection[str], with_other_content: Collection[str]
) -> set[str]:
    """Those of the files without geometry that were never meant to have any, like notes and checkpoints.

    In a folder that has geometry with the same extension, such a file is more likely to be a damaged one,
    unless it is among those known to have other content, like the cameras beside COLMAP's points.
    """
    groups_with_geometry = {
        _folder_and_suffix(entry.path) for entry in entries if entry.path not in without_geometry
    }
    if not groups_with_geometry:  # An audit that found no geometry at all must not pass.
        return set()
    found = [entry.path for entry in entries if entry.path in without_geometry and not entry.is_explicit]
    return {path for path in found if path in with_other_content} | {
        path
        for path in found
        if split_suffix(path)[0] in GENERAL_PURPOSE_SUFFIXES
        and _folder_and_suffix(path) not in groups_with_geometry
    }


def _folder_and_suffix(path: str) -> tuple[str, str]:
    return os.path.dirname(os.path.abspath(path)), split_suffix(path)[0]


def _needs_row(entry: PathEntry) -> bool:
    return entry.is_explicit or entry.error is not None or is_readable(entry.path)


def _expand_path(path: str) -> list[PathEntry]:
    """The entries for one file, folder or pattern. A search that finds nothing to check adds an error."""
    is_pattern = not os.path.lexists(path) and glob.escape(path) != path
    if os.path.isdir(path):
        matches = [path]
        error_if_empty = "This folder holds no file of a format that can be read"
    elif is_pattern:
        matches = sorted(glob.glob(path, recursive=True))
        error_if_empty = "No file of a format that can be read matches this pattern"
    else:
        return [PathEntry(path, _special_file_error(path), is_explicit=True)]
    entries: list[PathEntry] = []
    for match in matches:
        entries += _walk_folder(match) if os.path.isdir(match) else _entries_for_file(match)
    if not any(map(_needs_row, entries)):
        entries.append(PathEntry(path, error_if_empty))
    return entries


def _walk_folder(folder: str) -> Iterator[PathEntry]:
    """The files at any depth, except hidden ones. Links to folders are followed, each target once."""
    errors: list[OSError] = []
    visited = set()
    for parent, folders, files in os.walk(folder, onerror=errors.append, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real_path)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if not name.startswith("."):
                yield from _entries_for_file(os.path.join(parent, name))
    for error in errors:
        yield PathEntry(error.filename, error.strerror)


def _entries_for_file(path: str) -> list[PathEntry]:
    """The entry for a file that a search found, or no entry if its name is ignored."""
    if os.path.basename(path).lower() in _IGNORED_NAMES:
        return []
    return [PathEntry(path, _special_file_error(path) if is_readable(path) else None)]


def _special_file_error(path: str) -> str | None:
    """An error for a pipe or a device, since reading one could block forever."""
    return "This is not a regular file" if os.path.exists(path) and not os.path.isfile(path) else None
