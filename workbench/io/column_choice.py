"""The `columns=` of `load`: the forms that it takes, and the name that it gives each column."""

import numbers
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

from workbench.checks import counted, preview
from workbench.errors import FileFormatError

_AXES = ("x", "y", "z")
_SKIPS = (None, "", "_", "-")
_EXAMPLE = 'such as ["id", "x", "y", "z"]'


class ColumnChoice(NamedTuple):
    """Either `names` or `picks`.

    Attributes:
        names: One for each column, in order. An empty one skips its column.
        picks: For some names, the column by its index or by its name in the header.
        has_more: Whether other columns may follow the `names`.
    """

    names: tuple[str, ...] = ()
    picks: tuple[tuple[str, int | str], ...] = ()
    has_more: bool = False

    @property
    def mentioned(self) -> set[str]:
        """The names that may be those of a header."""
        return {name for name in [*self.names, *dict(self.picks).values()] if isinstance(name, str) and name}

    def names_for(self, count: int, header: list[str] | None = None) -> list[str]:
        """A name for each of a file's columns, or an empty one where it is skipped."""
        own = header or [f"column_{index}" for index in range(count)]
        if self.picks:
            return _with_picks(own, self.picks, header)
        names_axes = any(name.lower() in _AXES for name in self.names)
        if len(self.names) == 3 and set(self.names) <= set(own) and not (names_axes or self.has_more):
            return _with_picks(own, zip(_AXES, self.names, strict=True), header)
        if len(self.names) == count or (self.has_more and len(self.names) < count):
            return [*self.names, *own[len(self.names) :]]
        if header and all(self.names) and self.mentioned <= set(header):
            return [name if name in self.names else "" for name in header]
        found = f" ({_listed(header)})" if header else ""
        raise FileFormatError(
            f"columns= names {counted(len(self.names), 'column')}, but the file has {count:,}{found}; "
            "name each, with None for one to skip, or end the names with ..."
        )


ColumnsLike: TypeAlias = str | Iterable[str | int | EllipsisType | None] | Mapping[Any, Any] | ColumnChoice


def as_column_choice(function: str, columns: ColumnsLike | None) -> ColumnChoice | None:
    if columns is None or isinstance(columns, ColumnChoice):
        return columns
    if isinstance(columns, Mapping):
        return _from_mapping(function, columns)
    if isinstance(columns, str):
        return _from_names(function, _split(columns))
    if not isinstance(columns, Iterable) or isinstance(columns, bytes | Set):
        raise TypeError(f"{function}: columns must be a list of names, {_EXAMPLE}, not {columns!r}.")
    items = [
        str(item) if isinstance(item, str) else item for item in columns
    ]  # NumPy has strings of its own.
    if items and all(map(_is_index, items)):
        if len(items) != 3:
            raise ValueError(
                f"{function}: columns takes three indices, those of x, y and z, not {len(items)}. "
                'For more, pass a dict such as {"x": 1, "y": 2, "z": 3, "label": 0}.'
            )
        return _from_mapping(function, dict(zip(_AXES, items, strict=True)))
    return _from_names(function, items)


def _split(text: str) -> list[str]:
    """The names in "id x y z", in "id,x,y,z", or in letters such as "xyzrgb"."""
    if re.search("[,;]", text):
        return [name.strip() for name in re.split("[,;]", text)]
    return list(text) if re.fullmatch("[a-z_]*xyz[a-z_]*", text, re.IGNORECASE) else text.split()


def _from_names(function: str, items: list[Any]) -> ColumnChoice:
    has_more = bool(items) and (items[-1] is ... or str(items[-1]) == "...")
    items = items[:-1] if has_more else items
    for item in items:
        if not isinstance(item, str | None) or item == "...":
            raise TypeError(
                f"{function}: columns must hold names, None for a column to skip, and ... only at its end, "
                f"not {item!r}."
            )
    names = tuple("" if item in _SKIPS else item for item in items)
    given = [name for name in names if name]
    if len(given) < 3:
        raise ValueError(f"{function}: columns must name x, y and z, {_EXAMPLE}, not only {given}.")
    _check_unique(function, given)
    return ColumnChoice(names, has_more=has_more)


def _from_mapping(function: str, columns: Mapping[Any, Any]) -> ColumnChoice:
    """From new names to columns, or the other way round as in pandas' `rename`."""
    picks = list(columns.items())
    if not set(_AXES) <= columns.keys() and (set(_AXES) & set(map(str, columns.values()))):
        picks = [(name, column) for column, name in picks]
    for name, column in picks:
        if not isinstance(name, str) or not (isinstance(column, str) or _is_index(column)):
            raise TypeError(
                f'{function}: columns must map names to indices or to the header\'s names, as in {{"x": 1}}, '
                f"not {name!r} to {column!r}."
            )
    if not picks:
        raise ValueError(f"{function}: columns must name x, y and z, {_EXAMPLE}.")
    _check_unique(function, [name for name, _ in picks])
    return ColumnChoice(picks=tuple(picks))


def _is_index(item: object) -> bool:
    return isinstance(item, numbers.Integral) and not isinstance(item, bool)


def _check_unique(function: str, names: list[str]) -> None:
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{function}: columns has the name {name!r} more than once.")


def _with_picks(
    own: list[str], picks: Iterable[tuple[str, int | str]], header: list[str] | None
) -> list[str]:
    """The columns that are not picked keep their own names."""
    picked: dict[int, str] = {}
    for name, column in picks:
        if isinstance(column, str):
            if own.count(column) != 1:
                found = f"the header has {_listed(header)}" if header else "no header has that name"
                raise FileFormatError(f"columns= asks for the one column {column!r}, but {found}")
            index = own.index(column)
        elif -len(own) <= column < len(own):
            index = column % len(own)
        else:
            raise FileFormatError(f"columns= asks for column {column}, but they run from 0 to {len(own) - 1}")
        if index in picked:
            raise FileFormatError(f"columns= takes column {column!r} for both {picked[index]!r} and {name!r}")
        picked[index] = name
    taken = {name.lower() for name in picked.values()}
    kept = [f"{name}_{index}" if name.lower() in taken else name for index, name in enumerate(own)]
    return [picked.get(index, name) for index, name in enumerate(kept)]


def _listed(names: list[str]) -> str:
    shown = [name[:40].encode(errors="surrogateescape").decode(errors="replace") for name in names]
    return preview([repr(name) for name in shown], 12)
