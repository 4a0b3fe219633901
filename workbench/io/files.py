"""Bytes from and to the caller's files, which are given as paths or as open file objects."""

import contextlib
import errno
import io
import os
import secrets
import stat
from pathlib import Path, PurePath
from typing import IO, Any, TypeAlias

from workbench.errors import FileFormatError
from workbench.io.source import CHUNK_BYTES, check_unpacked_size
from workbench.io.text import decode_lossless, encode_lossless

File: TypeAlias = str | os.PathLike[str] | IO[Any] | io.IOBase


def file_name(file: File) -> str | None:
    """The path as the caller gave it, or the name of a file object if it has one."""
    name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) else None


def file_path(file: File) -> Path | None:
    """None for a file object. Its name may be an upload's or an archive member's, so it is never opened."""
    return Path(expand_user(file)) if isinstance(file, str | os.PathLike) else None


def expand_user(path: str | os.PathLike[str]) -> str:
    """The path with a home folder in place of "~" or "~user". A name such as "~a.obj" is only a name."""
    path = os.fspath(path)
    if not path.startswith("~"):
        return path
    first = PurePath(path).parts[0]
    # Windows makes up a home folder for any name.
    is_home = first == "~" or (not os.path.lexists(first) and os.path.isdir(os.path.expanduser(first)))
    return os.path.expanduser(path) if is_home else path


def read_file_object(file: Any, max_bytes: int) -> tuple[bytes, bool]:
    """The rest of an open file, and whether it is in text mode, in which case the bytes are UTF-8."""
    data, is_text = io.BytesIO(), False
    try:
        while chunk := file.read(CHUNK_BYTES):
            is_text = isinstance(chunk, str)
            data.write(encode_lossless(chunk) if is_text else chunk)
            if data.tell() > max_bytes:
                # The object may be decompressing, or endless. A plain file has no limit, as with a path.
                max_bytes = max(max_bytes, _stored_size(file))
                check_unpacked_size(data.tell(), max_bytes)
    except io.UnsupportedOperation as error:
        raise io.UnsupportedOperation('load: the file is not open for reading. Open it with "rb".') from error
    except UnicodeError as error:
        raise FileFormatError(f'it does not decode in text mode ({error}); open it with "rb"') from None
    if chunk is None:
        raise BlockingIOError("load: the file is in non-blocking mode, so it cannot be read to its end.")
    if is_text and b"\0" in data.getvalue()[:-1]:  # Text mode changes line ends, which corrupts binary data.
        raise FileFormatError('it holds binary data, but is open in text mode; open it with "rb"')
    if data.tell() == 0:
        raise FileFormatError("the file is empty, or its position is at the end; seek(0) rewinds it")
    return data.getvalue(), is_text


def _stored_size(file: Any) -> int:
    """The size of the file or buffer behind a file object, before any decompression, or 0 if unknown."""
    if isinstance(file, io.BytesIO | io.StringIO):
        return len(file.getvalue())
    try:
        return os.fstat(file.fileno()).st_size
    except (AttributeError, OSError, ValueError):
        return 0


def write_file_object(function: str, chunks: list[bytes], file: Any, *, is_text: bool) -> None:
    """Write at the current position of an open file. Only if the data `is_text` may it be in text mode."""
    try:
        is_text_mode = _is_text_mode(file)
    except io.UnsupportedOperation as error:
        message = f'{function}: the file is not open for writing. Open it with "wb".'
        raise io.UnsupportedOperation(message) from error
    if is_text_mode:
        if not is_text:
            raise ValueError(f'{function}: the format is binary, so open the file with "wb".')
        file.write(decode_lossless(b"".join(chunks)))
        return
    for chunk in chunks:
        count = file.write(chunk)
        while isinstance(file, io.RawIOBase) and (chunk := chunk[count:]):  # It may take only a part.
            count = file.write(chunk)


def _is_text_mode(file: Any) -> bool:
    """Find out by an empty write, since no class or attribute identifies every object in text mode."""
    try:
        file.write(b"")
    except TypeError:
        file.write("")  # This raises if the file is not open for writing.
        return True
    return False


def write_atomically(chunks: list[bytes], path: Path) -> None:
    """Write a file whole or not at all, by renaming a temporary file."""
    target = Path(os.path.realpath(path))  # A symbolic link stays a link.
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        old = _stat_writable_file(target)
        with open(temporary, "xb") as file:
            if old is not None:
                _copy_permissions(old, temporary)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _stat_writable_file(path: Path) -> os.stat_result | None:
    """None if there is no file. Raises for a read-only file or a device, which renaming would replace."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if not (stat.S_ISREG(status.st_mode) and os.access(path, os.W_OK)):
        code = errno.EISDIR if stat.S_ISDIR(status.st_mode) else errno.EACCES
        raise OSError(code, os.strerror(code))
    return status


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    """Give the new file the old one's permissions, and its group and owner as far as the system allows."""
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):
            os.chown(path, -1, old.st_gid)
            os.chown(path, old.st_uid, -1)
    path.chmod(stat.S_IMODE(old.st_mode))
