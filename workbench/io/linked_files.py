"""The material libraries and textures that a mesh refers to by name.

`save` copies them beside the new file, because many programs look only inside the model's own folder.
"""

import contextlib
import os
import posixpath
import re
import sys
from collections.abc import Callable
from functools import cached_property, partial
from itertools import count
from pathlib import Path, PurePosixPath, PureWindowsPath

from workbench.errors import FileFormatError
from workbench.io.contents import Contents
from workbench.io.source import Archive, read_linked_file
from workbench.io.text import decode_lossless, encode_lossless

_FOLDER_KEY = "source_folder"
_LINK_KEYS = ("mtllib", "texture_file")
# A downloaded model must not be able to plant anything else, such as a script, in the user's folders.
_COPYABLE_NAME = re.compile(
    r"(?i).*\.(mtl|png|jpe?g|jp2|tga|bmp|tiff?|gif|webp|exr|hdr|dds|ktx2?|psd|p[gp]m)"
)
# A statement of a material library that names an image: its keyword and options, and then the name
TEXTURE_STATEMENT = re.compile(
    rb"""^([ \t]*(?:map_\w+|bump|disp|decal|refl|norm)[ \t]+
    (?:-(?:imfchan|type)[ \t]+\S+[ \t]+ | -[a-z]+[ \t]+(?:(?:on|off|[-+]?[.\d][-+.\de]*)[ \t]+)*)*+)
    ([^\r\n]*\S)""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)


def with_source_folder(contents: Contents, folder: Path | None) -> Contents:
    """Record the folder that the names of linked files are relative to. A file cannot set that itself."""
    metadata = {key: texts for key, texts in contents.metadata.items() if key != _FOLDER_KEY}
    if folder and any(key in metadata for key in _LINK_KEYS):
        metadata[_FOLDER_KEY] = (str(folder.resolve()),)
    return contents._replace(metadata=metadata)


def relink(contents: Contents, folder: Path | None) -> tuple[Contents, dict[Path, bytes]]:
    """The contents with links that are valid in `folder`, and the files to create there. Writes nothing."""
    metadata = dict(contents.metadata)
    origins = metadata.pop(_FOLDER_KEY, ())
    if folder is None or len(origins) != 1 or Path(origins[0]) == folder.resolve():
        return contents._replace(metadata=metadata), {}
    plan = _CopyPlan(Path(origins[0]), folder.resolve())
    for key in _LINK_KEYS:
        if key in metadata:
            metadata[key] = tuple(plan.add(name, is_library=key == "mtllib") for name in metadata[key])
    return contents._replace(metadata=metadata), plan.copies


def uncopied_link_warnings(contents: Contents) -> list[str]:
    """A message if saving to a path would copy linked files, for which a file object has no folder."""
    names = [repr(name) for key in _LINK_KEYS for name in contents.metadata.get(key, ())]
    if not names or _FOLDER_KEY not in contents.metadata:
        return []
    return [f"it refers to {', '.join(names)}, which can be copied only beside a path, not a file object."]


class _CopyPlan:
    """Collects the `copies` that take linked files from one folder to another."""

    def __init__(self, origin: Path, destination: Path) -> None:
        self._origin, self._destination = origin, destination
        self.copies: dict[Path, bytes] = {}
        self._texture_names: dict[tuple[str, str], str] = {}  # Many materials may share one large image.

    def add(self, name: str, subfolder: str = "", *, is_library: bool = False) -> str:
        """Plan to copy the file that a file in `subfolder` calls `name`, and return its new name."""
        if in_quotes := re.fullmatch(r'"([^"]+)"', name):
            return f'"{self.add(in_quotes[1], subfolder, is_library=is_library)}"'
        if PureWindowsPath(name).anchor:  # It is absolute, on either system.
            return name
        link = PurePosixPath(name.replace("\\", "/"))
        path = posixpath.normpath(posixpath.join(subfolder, link))
        if (data := self._read_copyable(path)) is None or not self._is_writable(path):
            if os.path.isfile(self._origin / path):
                return self._link_to_original(path, subfolder)
            return self.add(name) if subfolder else name  # Some libraries name images relative to the model.
        if is_library:
            data = TEXTURE_STATEMENT.sub(partial(self._relink_texture, posixpath.dirname(path)), data)
        copy = self._reserve_path(self._destination / path, data)
        return name if copy.name == link.name else str(link.with_name(copy.name))

    @cached_property
    def _read_from_origin(self) -> Callable[[str], bytes]:
        for path in [self._origin, *self._origin.parents]:
            if path.is_file():  # The folder is inside a ZIP archive, whose size `load` has checked.
                archive = Archive(path.read_bytes(), sys.maxsize)
                return partial(archive.read_linked_file, self._origin.relative_to(path).as_posix())
        return partial(read_linked_file, self._origin)

    def _read_copyable(self, path: str) -> bytes | None:
        if _COPYABLE_NAME.fullmatch(path) and not path.startswith("../"):
            with contextlib.suppress(FileFormatError, OSError, ValueError):
                return self._read_from_origin(path)
        return None

    def _is_writable(self, path: str) -> bool:
        """Whether a copy can be written there, and would be inside the destination despite symbolic links."""
        nearest = next(filter(os.path.lexists, (self._destination / path).parents))
        has_access = nearest.is_dir() and os.access(nearest, os.W_OK)
        return has_access and nearest.resolve().is_relative_to(self._destination)

    def _link_to_original(self, path: str, subfolder: str) -> str:
        try:
            return Path(os.path.relpath(self._origin / path, self._destination / subfolder)).as_posix()
        except ValueError:  # It is on another drive.
            return str(self._origin / path)

    def _relink_texture(self, subfolder: str, statement: re.Match[bytes]) -> bytes:
        name = decode_lossless(statement[2])
        if (name, subfolder) not in self._texture_names:
            self._texture_names[name, subfolder] = self.add(name, subfolder)
        return statement[1] + encode_lossless(self._texture_names[name, subfolder])

    def _reserve_path(self, preferred: Path, data: bytes) -> Path:
        """The first of a.png, a_2.png and so on that is free, or holds this data already."""
        path = preferred
        for number in count(2):
            if not os.path.lexists(path):
                if self.copies.setdefault(path, data) == data:
                    break
            elif path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
                break
            path = preferred.with_stem(f"{preferred.stem}_{number}")
        return path
