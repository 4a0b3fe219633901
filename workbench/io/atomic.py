"""Writing a file whole or not at all."""

import contextlib
import errno
import os
import secrets
import stat
from pathlib import Path


def write_atomically(chunks: list[bytes], path: Path) -> None:
    target = Path(os.path.realpath(path))  # A link stays a link.
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        old = _status_if_writable(target)
        with open(temporary, "xb") as file:
            if old is not None:
                _copy_access(old, temporary)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _status_if_writable(target: Path) -> os.stat_result | None:
    """Renaming asks nothing of the old file, so it would replace a protected one, or a device."""
    try:
        status = target.stat()
    except FileNotFoundError:
        return None
    if not (stat.S_ISREG(status.st_mode) and os.access(target, os.W_OK)):
        code = errno.EISDIR if stat.S_ISDIR(status.st_mode) else errno.EACCES
        raise OSError(code, os.strerror(code))
    return status


def _copy_access(old: os.stat_result, path: Path) -> None:
    """Give the new file the old one's permissions, and its group and owner as far as the system allows."""
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):
            os.chown(path, -1, old.st_gid)
            os.chown(path, old.st_uid, -1)
    path.chmod(stat.S_IMODE(old.st_mode))
