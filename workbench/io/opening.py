"""From a path to the bytes of one model, through compression and archives."""

import os
import posixpath
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePath

from workbench.checks import counted, preview
from workbench.errors import FileFormatError
from workbench.io.registry import ARRAY_SUFFIXES, READERS, SUFFIXES, is_readable, split_suffix
from workbench.io.source import NoGeometryError, Source
from workbench.io.unpacking import STREAMS, Archive, unpacked

_GZIP_START = b"\x1f\x8b\x08"


def opened(path: Path, key: str | None, limit: int) -> Source:
    suffix, compression = split_suffix(path)
    if path.is_dir():
        raise IsADirectoryError(f"load: {str(path)!r} is a folder. Load the files in it one by one.")
    if not is_readable(path):
        path.stat()  # A mistyped name is better called missing than unsupported.
        kind = f"{suffix} files" if suffix else "a file whose name does not give its format"
        raise FileFormatError(
            f"cannot read {kind}; the supported extensions are {', '.join(SUFFIXES)}, "
            f"and each of them before {', '.join(STREAMS)}"
        )
    if key is not None and suffix not in (*ARRAY_SUFFIXES, ".zip"):
        raise ValueError(f"load: key chooses an array or an archive's member, and a {suffix} file has none.")
    data = _checked(path.read_bytes())
    if compression or (data.startswith(_GZIP_START) and suffix != ".stl"):  # An STL may start with anything.
        data = _checked(unpacked(data, compression or ".gz", limit))
    if suffix != ".zip":
        return Source(data, suffix, key, limit, partial(_in_folder, path.parent), folder=path.parent)
    archive = Archive(data, limit)
    name = _only_model(archive.names, key)
    beside = partial(_in_archive, archive, posixpath.dirname(name))
    # Whatever the member is called, its folder lies inside the archive.
    folder = Path(f"{path}{posixpath.normpath(f'/{name}')}").parent
    return Source(_checked(archive.read(name)), split_suffix(name)[0], None, limit, beside, folder=folder)


def folder_reader(folder: Path) -> Callable[[str], bytes]:
    """The `beside` of a source that was opened earlier, from its `folder`."""
    for path in [folder, *folder.parents]:
        if path.is_file():
            archive = Archive(path.read_bytes(), sys.maxsize)  # `load` has checked its size.
            return partial(_in_archive, archive, folder.relative_to(path).as_posix())
    return partial(_in_folder, folder)


def _checked(data: bytes) -> bytes:
    if not data or data.isspace():
        raise FileFormatError("the file is empty")
    if data.startswith(b"version https://git-lfs"):
        raise FileFormatError("this is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`")
    return data


def _only_model(names: list[str], key: str | None) -> str:
    # macOS adds a "._" twin of every file.
    models = [
        n for n in names if PurePath(n).suffix.lower() in READERS and not PurePath(n).name.startswith("._")
    ]
    if key in models:
        return key
    # Beside a mesh, a text file is its license.
    chosen = [name for name in models if not name.lower().endswith(".txt")] or models
    if key is None and len(chosen) == 1:
        return chosen[0]
    if not models:
        raise NoGeometryError("the archive holds no file of a supported format")
    listed = f"{counted(len(models), 'model')} ({preview([repr(name) for name in models], 10)})"
    raise FileFormatError(f"the archive holds {listed}; choose one with key=")


def _in_folder(folder: Path, name: str) -> bytes:
    path = Path(os.path.realpath(folder / name))  # Path.resolve raises RuntimeError for a loop of links.
    if not path.is_relative_to(folder.resolve()):
        raise FileFormatError(f"it refers to {name!r}, and nothing outside its own folder is read")
    if not path.is_file():
        raise FileFormatError(f"it needs the file {name!r} beside it, which is missing")
    return path.read_bytes()


def _in_archive(archive: Archive, folder: str, name: str) -> bytes:
    member = posixpath.normpath(posixpath.join(folder, name))
    if member not in archive.names:
        raise FileFormatError(f"it needs the file {name!r}, which is not in the archive")
    return archive.read(member)
