"""Writing a file whole or not at all."""

import contextlib
import errno
import os
import secrets
import shutil
from pathlib import Path


def write_atomically(chunks: list[bytes], path: Path) -> None:
    target = path.resolve()  # A link stays a link.
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        # Renaming asks nothing of the old file, so it would replace a protected one, or a device.
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            code = errno.EISDIR if target.is_dir() else errno.EACCES
            raise OSError(code, os.strerror(code))
        with open(temporary, "xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
