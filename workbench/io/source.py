"""The input of a reader: a file's bytes, unpacked within a size limit, and the errors that readers share."""

import os
import posixpath
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.forking import delay_forks
from workbench.io.column_choice import ColumnChoice


class Compression(NamedTuple):
    module: str  # It is imported on first use, since Python can be built without it.
    signature: bytes  # What its files start with


COMPRESSIONS = {
    ".gz": Compression("gzip", b"\x1f\x8b\x08"),
    ".bz2": Compression("bz2", b"BZh"),
    ".xz": Compression("lzma", b"\xfd7zXZ"),
}
CHUNK_BYTES = 1 << 20
_MAX_SINGLE_PASS_BYTES = 1 << 26
_BROKEN_ZIP = "this is not a valid ZIP archive; it may be truncated"


class Source(NamedTuple):
    """A file to read, already unpacked, with the caller's options."""

    data: bytes
    suffix: str  # The suffix of its format, in lower case
    max_bytes: int  # The most that anything in it may unpack to
    read_linked_file: Callable[[str], bytes]  # Returns the bytes of a file that this one refers to by name
    folder: Path | None = None  # Where linked files are, such as "model.zip/scene". None for a file object.
    key: str | None = None  # The name of the array that holds the positions
    encoding: str = "utf-8"  # The encoding of its text, unless a byte order mark gives another
    columns: ColumnChoice | None = None
    name: str = ""  # Without its folder and the suffix of any compression. Empty if it is not known.


class NoGeometryError(FileFormatError):
    """Nothing in a text, array or ZIP file looks like geometry. It may be a valid file of something else."""


class OtherContentError(NoGeometryError):
    """The file is known to hold something other than geometry, such as cameras or an image."""


def is_no_geometry_error(error: BaseException) -> bool:
    """Whether `load` raised this error in place of a `NoGeometryError`, which users never see."""
    return isinstance(error.__context__, NoGeometryError)


def is_other_content_error(error: BaseException) -> bool:
    """Whether `load` raised this error in place of an `OtherContentError`."""
    return isinstance(error.__context__, OtherContentError)


def check_unpacked_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise FileFormatError(
            f"it would unpack to more than the limit of {max_bytes:,} bytes; "
            "if you trust it, pass a larger max_unpacked_bytes to wb.load"
        )


def truncation_error(declared: str, detail: str, line: int | None = None) -> FileFormatError:
    """The error for a file that holds less than its header declares."""
    cause = f"the header declares {declared}, but the file is too short: {detail}"
    return FileFormatError(f"{cause}; it is truncated, or the count is wrong", line=line)


def check_no_trailing_data(data: bytes, end: int) -> None:
    """Refuse anything but padding after the `end` of the data that a binary file declares."""
    if data[end:].strip(b" \t\r\n\0\x1a"):
        raise FileFormatError(
            f"the file has {counted(len(data) - end, 'more byte')} than its header declares; "
            "a count or a type there may be wrong, or the file was copied as text"
        )


@contextmanager
def reraise_as_format_error(cause: str) -> Iterator[None]:
    """Wrap calls into other libraries, which raise exceptions of every type for a damaged file."""
    try:
        yield
    except FileFormatError:
        raise
    except Exception as error:
        detail = f"{type(error).__name__}: {error}".splitlines()[0][:200].removesuffix(": ")
        raise FileFormatError(f"{cause} ({detail})") from error


def decompress(data: bytes, compression: str, max_bytes: int) -> bytes:
    """The content of a .gz, .bz2 or .xz file, none of which states its size reliably.

    A large one is unpacked twice, first only to measure it, so that one past the limit is never in memory.
    """
    with delay_forks():
        module = import_module(COMPRESSIONS[compression].module)
    cause = f"this is not a valid {compression} file; it may be truncated"
    with reraise_as_format_error(cause), module.open(BytesIO(data)) as stream:
        chunks, size = [], 0
        while chunk := stream.read(CHUNK_BYTES):
            size += len(chunk)
            check_unpacked_size(size, max_bytes)
            if size <= _MAX_SINGLE_PASS_BYTES:
                chunks.append(chunk)
        if size <= _MAX_SINGLE_PASS_BYTES:
            return b"".join(chunks)
        chunks.clear()
        stream.seek(0)
        return stream.read(size)


class Archive:
    """A ZIP archive whose members together are within `max_bytes`. Nothing is written to disk."""

    def __init__(self, data: bytes, max_bytes: int) -> None:
        with reraise_as_format_error(_BROKEN_ZIP):
            self._file = zipfile.ZipFile(BytesIO(data))
            members = [member for member in self._file.infolist() if not member.is_dir()]
        self.names = [member.filename for member in members]
        # Uncompressed members take no more memory than the archive already does.
        check_unpacked_size(sum(member.file_size for member in members), max(max_bytes, len(data)))

    def read(self, name: str) -> bytes:
        member = self._file.getinfo(name)
        if member.flag_bits & 1:
            raise FileFormatError(f"{name!r} in the archive has a password; unpack it first")
        # zipfile unpacks the other methods in one go, however far past the declared size that leads.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FileFormatError(f"{name!r} in the archive is not compressed by deflate; unpack it first")
        with reraise_as_format_error(_BROKEN_ZIP), self._file.open(member) as stream:
            return stream.read(member.file_size + 1)

    def read_linked_file(self, folder: str, name: str) -> bytes:
        """The member that a model in `folder` of the archive refers to as `name`."""
        member = posixpath.normpath(posixpath.join(folder, name))
        if member not in self.names:
            raise FileFormatError(f"it needs the file {name!r}, which is not in the archive")
        return self.read(member)


def read_linked_file(folder: Path | None, name: str) -> bytes:
    """The file that a model in `folder` refers to as `name`. Nothing outside the folder is read."""
    if folder is None:
        raise FileFormatError(
            f"it needs the file {name!r}, and a file object has no folder; load it by its path, or as a ZIP"
        )
    path = Path(os.path.realpath(folder / name))  # Path.resolve raises RuntimeError for a loop of links.
    if not path.is_relative_to(folder.resolve()):
        raise FileFormatError(f"it refers to {name!r}, and nothing outside its own folder is read")
    if not path.is_file():
        raise FileFormatError(f"it needs the file {name!r} beside it, which is missing")
    return path.read_bytes()
