"""The result of `audit`, and how it prints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import overload

from workbench.checkpoints import State, make_state, public_class, read_state
from workbench.checks import counted, preview
from workbench.diagnostics.defects import (
    DEFECTS,
    SEVERITIES,
    describe_counts,
    sort_by_severity,
    worst_severity,
)
from workbench.diagnostics.table import SummaryTable, escape_unprintable

_MAX_SHOWN_FILES = 20
_MAX_SHOWN_EXTENSIONS = 40


@public_class()
@dataclass(frozen=True)
class AuditRow:
    """What `audit` found in one file. For a file that holds a batch, the counts are totals.

    Attributes:
        path: The file, as it was given or found.
        ok: Whether it could be read and has no errors.
        error: Why it could not be read or checked, or None.
        num_verts, num_faces: Its size, or None if it could not be read.
        defects: The count for each report key that it has.
        bad_items: The items with errors, if it holds a batch.

    Example:
        >>> wb.audit(["absent.obj"], progress=False)[0].error
        'No such file or directory'
    """

    path: str
    ok: bool = False
    error: str | None = None
    num_verts: int | None = None
    num_faces: int | None = None
    defects: dict[str, int] = field(default_factory=dict)
    bad_items: list[int | tuple[int, ...]] = field(default_factory=list)

    def __getstate__(self) -> State:
        return make_state(
            path=self.path,
            ok=self.ok,
            error=self.error,
            num_verts=self.num_verts,
            num_faces=self.num_faces,
            defects=self.defects,
            bad_items=self.bad_items,
        )

    def __setstate__(self, state: State) -> None:
        state = read_state(AuditRow, state)
        keys = "path", "ok", "error", "num_verts", "num_faces", "defects", "bad_items"
        AuditRow.__init__(self, *[state[key] for key in keys])


@public_class()
class Audit(Sequence[AuditRow]):
    """One `AuditRow` for each file, in order. Print it to see the worst files first.

    Attributes:
        skipped: The text, array and ZIP files that a search came across and that hold no geometry, each with
            the reason why `load` refuses it. They have no row.
        passed_over: The files that a search came across in formats that `load` does not read, by extension,
            as in {".las": ["a.las", "b.las"]}. They were not checked.

    Example:
        >>> rows = wb.audit(["absent.obj"], progress=False)
        >>> rows.ok, [row.path for row in rows if not row.ok]
        (False, ['absent.obj'])
    """

    def __init__(
        self,
        rows: Sequence[AuditRow],
        skipped: Mapping[str, str] | None = None,
        passed_over: Mapping[str, list[str]] | None = None,
    ) -> None:
        self._rows = list(rows)
        self.skipped = dict(skipped or {})
        self.passed_over = dict(passed_over or {})

    def __getstate__(self) -> State:
        return make_state(rows=self._rows, skipped=self.skipped, passed_over=self.passed_over)

    def __setstate__(self, state: State) -> None:
        state = read_state(Audit, state)
        Audit.__init__(self, state["rows"], state["skipped"], state["passed_over"])

    @property
    def ok(self) -> bool:
        """Whether every file could be read and has no errors. Warnings do not count."""
        return all(row.ok for row in self._rows)

    @overload
    def __getitem__(self, index: int) -> AuditRow: ...
    @overload
    def __getitem__(self, index: slice) -> "Audit": ...
    def __getitem__(self, index: int | slice) -> "AuditRow | Audit":
        return Audit(self._rows[index]) if isinstance(index, slice) else self._rows[index]

    def __len__(self) -> int:
        return len(self._rows)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Audit) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return files_table(self, _MAX_SHOWN_FILES).text()

    def _repr_html_(self) -> str:
        return files_table(self, _MAX_SHOWN_FILES).html()


def file_severity(row: AuditRow) -> str | None:
    """The severity of a file's worst defect, or None if it has none. An unreadable file is an error."""
    return worst_severity(row.defects) if row.ok else "error"


def files_table(audit: Audit, max_rows: int | None = None) -> SummaryTable:
    """A table of the files that have defects, the worst first."""
    size_text = counted(len(audit), "file")
    if num_passed_over := sum(map(len, audit.passed_over.values())):
        size_text += f"; {counted(num_passed_over, 'other file')} not checked"
    defective = [(severity, row) for row in audit if (severity := file_severity(row))]
    if not defective:
        return SummaryTable(f"OK: no defects found in {size_text}", footer=describe_unchecked_files(audit))
    defective.sort(key=lambda pair: SEVERITIES.index(pair[0]))
    rows = [[severity, row.path, _describe_row(row)] for severity, row in defective[:max_rows]]
    footer = []
    if num_hidden := len(defective) - len(rows):
        footer.append(f"Not shown: {counted(num_hidden, 'more file')} with defects.")
    if unchecked := describe_unchecked_files(audit):
        footer.append(unchecked)
    num_bad = sum(not row.ok for row in audit)
    title = f"Not OK: errors in {num_bad:,} of {size_text}" if num_bad else f"OK: no errors in {size_text}"
    return SummaryTable(title, ["Severity", "File", "Findings"], rows, footer="\n".join(footer))


def defects_table(audit: Audit) -> SummaryTable:
    """A table of the kinds of defect that were found, with their effects and how to fix them."""
    rows = []
    for key in sort_by_severity(DEFECTS):
        if num_files := sum(key in row.defects for row in audit):
            kind = DEFECTS[key]
            rows.append([kind.severity, key, f"{num_files:,}", kind.effect, kind.advice])
    header = ["Severity", "Defect", "Files", "Effect", "Fix"]
    return SummaryTable(f"{counted(len(rows), 'kind')} of defect", header, rows, num_sentence_columns=2)


def describe_unchecked_files(audit: Audit) -> str:
    """Lines about the files that were passed over or skipped. Empty if there are none."""
    lines = []
    if audit.passed_over:
        most_common_first = sorted(audit.passed_over.items(), key=lambda pair: -len(pair[1]))
        counts = [
            f"{len(paths):,} {escape_unprintable(suffix) or 'without an extension'}"
            for suffix, paths in most_common_first
        ]
        lines.append(
            f"Passed over, since their formats are not read: {preview(counts, _MAX_SHOWN_EXTENSIONS)}"
        )
    if audit.skipped:
        names = preview([repr(path) for path in audit.skipped])
        lines.append(f"Skipped {counted(len(audit.skipped), 'file')} without geometry: {names}")
    return "\n".join(lines)


def _describe_row(row: AuditRow) -> str:
    if row.error:
        return row.error
    text = describe_counts(row.defects)
    if row.bad_items:
        text += f"; bad items {preview(row.bad_items)}"
    return text
