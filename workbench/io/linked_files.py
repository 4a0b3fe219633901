"""The material libraries and textures that a mesh names, and needs wherever it is saved.

They are copied, because many programs look for them only inside the model's own folder.
"""

import contextlib
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from itertools import count
from pathlib import Path, PurePosixPath, PureWindowsPath

from workbench.errors import FileFormatError
from workbench.io.atomic import write_atomically
from workbench.io.contents import Contents
from workbench.io.names import decoded, encoded
from workbench.io.opening import folder_reader

FOLDER_KEY = "source_folder"
_LINK_KEYS = ("mtllib", "texture_file")
# A downloaded model must not be able to plant anything else, such as a script, in the user's folders.
_COPIED_NAME = re.compile(
    r".*\.(mtl|png|jpe?g|jp2|tga|bmp|tiff?|gif|webp|exr|hdr|dds|ktx2?|psd|p[gp]m)", re.IGNORECASE
)
# A statement of a material library that names an image: its keyword and options, and then the name
TEXTURE_STATEMENT = re.compile(
    rb"""^([ \t]*(?:map_\w+|bump|disp|decal|refl|norm)[ \t]+
    (?:-(?:imfchan|type)[ \t]+\S+[ \t]+ | -[a-z]+[ \t]+(?:(?:on|off|[-+]?[.\d][-+.\de]*)[ \t]+)*)*+)
    ([^\r\n]*\S)""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)


def with_folder(contents: Contents, folder: Path) -> Contents:
    """Record the folder that the names of linked files are relative to. A file has no say in that."""
    metadata = {key: texts for key, texts in contents.metadata.items() if key != FOLDER_KEY}
    if any(key in metadata for key in _LINK_KEYS):
        metadata[FOLDER_KEY] = (str(folder.resolve()),)
    return contents._replace(metadata=metadata)


def relinked(contents: Contents, folder: Path) -> tuple[Contents, dict[Path, bytes]]:
    """The contents for a file in `folder`, and the new files that it needs there. Nothing is written."""
    metadata = dict(contents.metadata)
    origins = metadata.pop(FOLDER_KEY, ())
    if len(origins) != 1 or Path(origins[0]) == folder.resolve():
        return contents._replace(metadata=metadata), {}
    move = _Move(Path(origins[0]), folder.resolve())
    for key in _LINK_KEYS:
        if key in metadata:
            metadata[key] = tuple(move.link(name, is_library=key == "mtllib") for name in metadata[key])
    return contents._replace(metadata=metadata), move.copies


def write_copies(copies: Mapping[Path, bytes]) -> None:
    for path, data in copies.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically([data], path)


class _Move:
    """Plans the `copies` that take linked files from one folder to another."""

    def __init__(self, origin: Path, destination: Path) -> None:
        self._origin, self._destination = origin, destination
        self.copies: dict[Path, bytes] = {}
        self._textures: dict[tuple[str, str], str] = {}  # A thousand materials may share one large image.

    def link(self, name: str, base: str = "", *, is_library: bool = False) -> str:
        """What a file in the subfolder `base` must call the file that it called `name`."""
        if quoted := re.fullmatch(r'"([^"]+)"', name):
            return f'"{self.link(quoted[1], base, is_library=is_library)}"'
        if PureWindowsPath(name).anchor:  # It is absolute, on either system.
            return name
        written = PurePosixPath(name.replace("\\", "/"))
        path = posixpath.normpath(posixpath.join(base, written))
        if (data := self._read(path)) is None or not self._has_room(path):
            return self._pointing_back(path, base) or (self.link(name) if base else name)
        if is_library:
            data = TEXTURE_STATEMENT.sub(partial(self._relink_texture, posixpath.dirname(path)), data)
        copy = self._place(self._destination / path, data)
        return name if copy.name == written.name else str(written.with_name(copy.name))

    @cached_property
    def _reader(self) -> Callable[[str], bytes]:
        return folder_reader(self._origin)

    def _read(self, path: str) -> bytes | None:
        if _COPIED_NAME.fullmatch(path) and not path.startswith("../"):
            with contextlib.suppress(FileFormatError, OSError, ValueError):
                return self._reader(path)
        return None

    def _has_room(self, path: str) -> bool:
        """Whether a copy can be written there, and would be inside the destination despite any links."""
        nearest = next(filter(os.path.lexists, (self._destination / path).parents))
        is_writable = nearest.is_dir() and os.access(nearest, os.W_OK)
        return is_writable and nearest.resolve().is_relative_to(self._destination)

    def _pointing_back(self, path: str, base: str) -> str | None:
        """A name for a file that is not copied, where it is. None if there is no such file."""
        if not os.path.isfile(self._origin / path):
            return None
        try:
            return Path(os.path.relpath(self._origin / path, self._destination / base)).as_posix()
        except ValueError:  # It is on another drive.
            return str(self._origin / path)

    def _relink_texture(self, base: str, statement: re.Match[bytes]) -> bytes:
        name = decoded(statement[2])
        if (name, base) not in self._textures:
            self._textures[name, base] = self.link(name, base)
        return statement[1] + encoded(self._textures[name, base])

    def _place(self, wanted: Path, data: bytes) -> Path:
        """The first of a.png, a_2.png and so on that is free, or holds this data already."""
        path = wanted
        for number in count(2):
            if not os.path.lexists(path):
                if self.copies.setdefault(path, data) == data:
                    break
            elif path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
                break
            path = wanted.with_stem(f"{wanted.stem}_{number}")
        return path
