"""Runs a native library's reader in a child process, where a damaged file cannot harm the caller.

VTK and lazrs trust the counts in a file. On a damaged one they print errors, allocate without limit, or abort
the process. The child, `isolation_child.py`, has limits on its memory and time, and its output is discarded.
It is kept for the next file, because starting it takes far longer than reading most files does.
"""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from workbench.errors import FileFormatError
from workbench.forking import delay_forks

_MAX_DECODER_THREADS = 16
_MAX_DETAIL_CHARACTERS = 200


class _Child:
    def __init__(self) -> None:
        # Each thread takes a part of the memory limit, so their number must not grow with the machine.
        threads = min(os.cpu_count() or 1, _MAX_DECODER_THREADS)
        settings = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1", "RAYON_NUM_THREADS": str(threads)}
        with delay_forks():
            self._process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("isolation_child.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | settings | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            )

    def ask(self, request: tuple[Any, ...]) -> tuple[str, Any] | None:
        """The child's reply, or None if it has ended."""
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        try:
            pickle.dump(request, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except BaseException as error:  # After Ctrl-C too, since the next reply would be this file's.
            self.close()
            if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                return None
            raise

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError), self._process:
            self._process.kill()


# By the id of the process that started them, since a forked worker must not share its parent's.
_idle_children: defaultdict[int, list[_Child]] = defaultdict(list)


def read_isolated(library: str, script: Path, max_bytes: int, *arguments: Any) -> Any:
    """The result of `read(set_limit, *arguments)`, a function in `script`, called in a child process.

    The script may not import this package, which would take seconds. Its function starts with room for
    `max_bytes` of results, and can change that with `set_limit(num_bytes)`. Any exception in it becomes a
    `FileFormatError` that names the `library`.
    """
    request, idle, reply = (str(script), max_bytes, arguments), _idle_children[os.getpid()], None
    with contextlib.suppress(IndexError):
        child = idle.pop()
        reply = child.ask(request)
    if reply is None:  # A used child may have ended because of an earlier file, so only a new one counts.
        child = _Child()
        reply = child.ask(request)
    if reply is not None:
        idle.append(child)
    status, value = reply or ("crashed", None)
    if status == "done":
        return value
    detail = str(value)[:_MAX_DETAIL_CHARACTERS]
    if status == "unusable":
        raise FileFormatError(f"{library} is installed, but cannot be imported ({detail})")
    if status == "failed":
        raise FileFormatError(f"{library} cannot read it; it may be damaged or truncated ({detail})")
    raise FileFormatError(
        f"{library} crashed on it, or passed the limit on memory or time; it is damaged, or is compressed "
        "and needs a larger max_unpacked_bytes in wb.load"
    )


@atexit.register
def close_idle_children() -> None:
    for child in _idle_children.pop(os.getpid(), []):
        child.close()
