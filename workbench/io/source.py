"""What every reader is given, and the errors that they share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.column_choice import ColumnChoice


class Source(NamedTuple):
    """A file to read, already unpacked.

    Attributes:
        suffix: That of its format, in lower case.
        key: The name of the array that holds the positions, if the caller chose one.
        limit: The most bytes that anything in it may unpack to.
        beside: Gives the bytes of a file that it refers to.
        encoding: That of its text, unless a byte order mark gives another.
        folder: Where `beside` looks. It may be inside an archive, as "model.zip/scene" is.
        columns: What the caller says about the columns of a table or an array.
    """

    data: bytes
    suffix: str
    key: str | None
    limit: int
    beside: Callable[[str], bytes]
    encoding: str = "utf-8"
    folder: Path = Path()
    columns: ColumnChoice | None = None


class NoGeometryError(FileFormatError):
    """Nothing in a text, array or ZIP file looks like geometry. It may be a sound file of something else."""


def found_no_geometry(error: BaseException) -> bool:
    """Whether `load` raised this error in place of a `NoGeometryError`, which users never see."""
    return isinstance(error.__context__, NoGeometryError)


def check_unpacked(size: int, limit: int) -> None:
    if size > limit:
        raise FileFormatError(
            f"it would unpack to more than the limit of {limit:,} bytes; "
            "if you trust it, pass a larger max_unpacked_bytes to wb.load"
        )


def too_short(declared: str, detail: str, line: int | None = None) -> FileFormatError:
    """The error for a file that holds less than its header declares."""
    cause = f"the header declares {declared}, but the file is too short: {detail}"
    return FileFormatError(f"{cause}; it is truncated, or the count is wrong", line=line)


def check_end(data: bytes, end: int) -> None:
    """Refuse anything but padding after the data that a binary file declares."""
    if data[end:].strip(b" \t\r\n\0\x1a"):
        raise FileFormatError(
            f"the file has {counted(len(data) - end, 'more byte')} than its header declares; "
            "a count or a type there may be wrong, or the file was copied as text"
        )


@contextmanager
def blaming_the_file(cause: str) -> Iterator[None]:
    """For calls into other libraries, which answer a damaged file with exceptions of every type."""
    try:
        yield
    except FileFormatError:
        raise
    except Exception as error:
        detail = f"{type(error).__name__}: {error}".splitlines()[0][:200].removesuffix(": ")
        raise FileFormatError(f"{cause} ({detail})") from error
