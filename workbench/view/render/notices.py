"""Running code whose errors and warnings belong in the widget: a callback's own would show nowhere."""

import sysconfig
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from workbench.view.model.cache import Cache
from workbench.view.render import markup

T = TypeVar("T")

_LIBRARIES = (str(Path(__file__).parents[2]), *(sysconfig.get_path(name) for name in ("purelib", "stdlib")))


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """What a computation returned, or else what it raised, and what it warned of."""

    value: T | None = None
    error: Exception | None = None
    warnings: tuple[str, ...] = ()


def attempt(compute: Callable[[], T]) -> Outcome[T]:
    value, error = None, None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        try:
            value = compute()
        except Exception as raised:
            error = raised
    return Outcome(value, error, tuple(str(warning.message) for warning in caught))


class Latest(Generic[T]):
    """The outcome for the latest inputs, so that a control which they do not depend on costs nothing."""

    def __init__(self) -> None:
        self._cache = Cache()

    def get(self, inputs: tuple[object, ...], compute: Callable[[], T]) -> Outcome[T]:
        return self._cache.get("outcome", inputs, lambda: attempt(compute))


@dataclass
class Notices:
    """What went wrong during one redraw. Errors are listed by what failed, such as "The loss"."""

    errors: dict[str, Exception] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def take(self, activity: str, outcome: Outcome[T]) -> T | None:
        """The outcome's value. The rest of it is noted."""
        if outcome.error is not None:
            self.errors[activity] = outcome.error
        self.warnings += outcome.warnings
        return outcome.value

    def html(self) -> str:
        errors = [markup.message("error", f"{name} failed.", _describe(e)) for name, e in self.errors.items()]
        cautions = [markup.message("warning", "Warning.", text) for text in dict.fromkeys(self.warnings)]
        return "".join(errors + cautions)


def _describe(error: Exception) -> str:
    """The error, and the last line of the user's own code that led to it."""
    own_frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_LIBRARIES)
    ]
    where = (
        f"\nIn {own_frames[-1].name}, line {own_frames[-1].lineno}: {own_frames[-1].line}"
        if own_frames
        else ""
    )
    return f"{type(error).__name__}: {error}{where}"
