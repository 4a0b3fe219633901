"""Whether `save` may replace a file: only if all that it holds could be loaded and saved again."""

import contextlib
import os
from pathlib import Path

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.contents import Contents
from workbench.io.opening import opened
from workbench.io.registry import READERS

_PLACEHOLDER_BYTES = 64  # Something shorter that cannot be read is no model.
_UNPACKED_BYTES = 2**30
_MOST_REMEMBERED = 4096

# The files that this process wrote, by `_identity`. A loop that saves every step need not read them.
_written: set[tuple[int, ...]] = set()


def check_replaceable(path: Path) -> None:
    """Raise FileExistsError if there is a file with something in it that `save` could not write."""
    if not os.path.isfile(path) or _identity(path) in _written:
        return
    try:
        omitted = _omitted(path)
    except FileFormatError as error:
        if path.stat().st_size < _PLACEHOLDER_BYTES:
            return
        reason = f"cannot be read ({error.cause}), so replacing it might lose what it holds"
    except PermissionError:
        reason = "may not be read, so replacing it might lose what it holds"
    else:
        if not omitted:
            return
        reason = f"holds what cannot be written, and replacing it would lose that: {', '.join(omitted)}"
    raise FileExistsError(
        f"save: {os.fspath(path)!r} {reason}. Save under another name, or pass overwrite=True."
    )


def remember_written(path: Path) -> None:
    if len(_written) >= _MOST_REMEMBERED:
        _written.clear()
    with contextlib.suppress(OSError):  # Another program may have moved it already.
        _written.add(_identity(path))


def _omitted(path: Path) -> tuple[str, ...]:
    with np.errstate(all="ignore"):
        source = opened(path, None, _UNPACKED_BYTES)
        contents = READERS[source.suffix](source)
    assert isinstance(contents, Contents)  # Only array files hold several.
    return contents.omitted


def _identity(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
