"""Parses the `columns=` argument of `load`, and matches it to the columns of a file."""

import numbers
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

from workbench.checks import counted, preview
from workbench.errors import FileFormatError

_AXES = ("x", "y", "z")
_SKIP_NAMES = (None, "", "_", "-")
_EXAMPLE = 'such as ["id", "x", "y", "z"]'


class ColumnChoice(NamedTuple):
    """A parsed `columns=`. It has either `names` or a `mapping`.

    Attributes:
        names: A name for each column, in order. An empty name skips its column.
        mapping: Pairs of a new name and a column, which is given by its index or its name in the header.
        has_ellipsis: Whether the names ended with `...`, so that more columns may follow.
    """

    names: tuple[str, ...] = ()
    mapping: tuple[tuple[str, int | str], ...] = ()
    has_ellipsis: bool = False

    @property
    def referenced_names(self) -> set[str]:
        """The names in the argument that may refer to columns of the file's header."""
        references = [*self.names, *dict(self.mapping).values()]
        return {name for name in references if isinstance(name, str) and name}

    def column_names(self, count: int, header: list[str] | None = None) -> list[str]:
        """A name for each of a file's columns, or an empty one where it is skipped."""
        file_names = header or [f"column_{index}" for index in range(count)]
        if self.mapping:
            return _apply_mapping(file_names, self.mapping, header)
        has_axis_name = any(name.lower() in _AXES for name in self.names)
        are_three_file_names = len(self.names) == 3 and set(self.names) <= set(file_names)
        if are_three_file_names and not (has_axis_name or self.has_ellipsis):
            return _apply_mapping(file_names, zip(_AXES, self.names, strict=True), header)
        if len(self.names) == count or (self.has_ellipsis and len(self.names) < count):
            return [*self.names, *file_names[len(self.names) :]]
        if header and all(self.names) and self.referenced_names <= set(header):
            return [name if name in self.names else "" for name in header]
        found = f" ({_quote_names(header)})" if header else ""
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
        return _from_names(function, _split_names(columns))
    if not isinstance(columns, Iterable) or isinstance(columns, bytes | Set):
        raise TypeError(f"{function}: columns must be a list of names, {_EXAMPLE}, not {columns!r}.")
    items = [str(item) if isinstance(item, str) else item for item in columns]  # Converts np.str_.
    if items and all(map(_is_index, items)):
        if len(items) != 3:
            raise ValueError(
                f"{function}: columns takes three indices, those of x, y and z, not {len(items)}. "
                'For more, pass a dict such as {"x": 1, "y": 2, "z": 3, "label": 0}.'
            )
        return _from_mapping(function, dict(zip(_AXES, items, strict=True)))
    return _from_names(function, items)


def _split_names(text: str) -> list[str]:
    """The names in "id x y z", in "id,x,y,z", or in letters such as "xyzrgb"."""
    if re.search("[,;]", text):
        return [name.strip() for name in re.split("[,;]", text)]
    return list(text) if re.fullmatch("[a-z_]*xyz[a-z_]*", text, re.IGNORECASE) else text.split()


def _from_names(function: str, items: list[Any]) -> ColumnChoice:
    has_ellipsis = bool(items) and (items[-1] is ... or str(items[-1]) == "...")
    items = items[:-1] if has_ellipsis else items
    for item in items:
        if not isinstance(item, str | None) or item == "...":
            raise TypeError(
                f"{function}: columns must hold names, None for a column to skip, and ... only at its end, "
                f"not {item!r}."
            )
    names = tuple("" if item in _SKIP_NAMES else item for item in items)
    given = [name for name in names if name]
    if len(given) < 3:
        raise ValueError(f"{function}: columns must name x, y and z, {_EXAMPLE}, not only {given}.")
    _check_unique(function, given)
    return ColumnChoice(names, has_ellipsis=has_ellipsis)


def _from_mapping(function: str, columns: Mapping[Any, Any]) -> ColumnChoice:
    """Accepts {new name: column}, and also {column: new name} as pandas' `rename` does."""
    mapping = list(columns.items())
    if not set(_AXES) <= columns.keys() and (set(_AXES) & set(map(str, columns.values()))):
        mapping = [(name, column) for column, name in mapping]
    for name, column in mapping:
        if not isinstance(name, str) or not (isinstance(column, str) or _is_index(column)):
            raise TypeError(
                f'{function}: columns must map names to indices or to the header\'s names, as in {{"x": 1}}, '
                f"not {name!r} to {column!r}."
            )
    if not mapping:
        raise ValueError(f"{function}: columns must name x, y and z, {_EXAMPLE}.")
    _check_unique(function, [name for name, _ in mapping])
    return ColumnChoice(mapping=tuple(mapping))


def _is_index(item: object) -> bool:
    return isinstance(item, numbers.Integral) and not isinstance(item, bool)


def _check_unique(function: str, names: list[str]) -> None:
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{function}: columns has the name {name!r} more than once.")


def _apply_mapping(
    file_names: list[str], mapping: Iterable[tuple[str, int | str]], header: list[str] | None
) -> list[str]:
    """Rename the columns that `mapping` lists. The others keep their names, numbered if those are taken."""
    chosen: dict[int, str] = {}
    for name, column in mapping:
        if isinstance(column, str):
            if file_names.count(column) != 1:
                found = f"the header has {_quote_names(header)}" if header else "no header has that name"
                raise FileFormatError(f"columns= asks for the one column {column!r}, but {found}")
            index = file_names.index(column)
        elif -len(file_names) <= column < len(file_names):
            index = column % len(file_names)
        else:
            raise FileFormatError(
                f"columns= asks for column {column}, but they run from 0 to {len(file_names) - 1}"
            )
        if index in chosen:
            raise FileFormatError(f"columns= takes column {column!r} for both {chosen[index]!r} and {name!r}")
        chosen[index] = name
    taken = {name.lower() for name in chosen.values()}
    kept = [f"{name}_{index}" if name.lower() in taken else name for index, name in enumerate(file_names)]
    return [chosen.get(index, name) for index, name in enumerate(kept)]


def _quote_names(names: list[str]) -> str:
    shown = [name[:40].encode(errors="surrogateescape").decode(errors="replace") for name in names]
    return preview([repr(name) for name in shown], 12)
