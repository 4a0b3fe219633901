"""The errors that callers can catch by type."""

import os
from collections.abc import Iterable
from typing import Any

from workbench.checkpoints import public_class


@public_class()
class GeometryError(ValueError):
    """An operator cannot proceed on these values.

    Attributes:
        items: Every bad batch item: an int each for one batch dimension, an index tuple each for several.
            Empty when the input has no batch dimension.
        indices: The bad vertices, faces or points of the first bad item, in that item's own numbering.
    """

    def __init__(
        self, message: str, *, items: Iterable[int | tuple[int, ...]] = (), indices: Iterable[int] = ()
    ) -> None:
        super().__init__(message)
        self.items = list(items)
        self.indices = list(indices)


@public_class()
class FileFormatError(ValueError):
    """A file cannot be read.

    Attributes:
        path: The file.
        cause: What is wrong with it.
        line: The line at fault, counted from 1, or None if the fault is not in a single line.
    """

    def __init__(
        self, cause: str, path: str | os.PathLike[str] | None = None, line: int | None = None
    ) -> None:
        self.cause = cause
        self.path = None if path is None else os.fspath(path)
        self.line = line
        line_text = None if line is None else f"line {line}"
        location = ", ".join(filter(None, [self.path, line_text]))
        super().__init__(f"{location}: {cause}" if location else cause)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause, self.path, self.line)
