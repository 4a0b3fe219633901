"""Loading and diagnosing one file."""

from collections import Counter
from typing import NamedTuple

from workbench.diagnostics.audit.result import AuditRow
from workbench.diagnostics.defects import diagnose, iter_findings
from workbench.errors import FileFormatError
from workbench.io import load
from workbench.io.column_choice import ColumnChoice
from workbench.io.registry import COLUMN_SUFFIXES, split_suffix
from workbench.io.source import is_no_geometry_error, is_other_content_error


class LoadOptions(NamedTuple):
    """The keyword arguments that `audit` passes on to `load`."""

    encoding: str = "utf-8"
    columns: ColumnChoice | None = None


class FileResult(NamedTuple):
    """A file's row, and whether its error is only that it contains nothing like geometry.

    `has_other_content` adds that it is known to hold something else, and so is no damaged model.
    """

    row: AuditRow
    has_no_geometry: bool = False
    has_other_content: bool = False


def diagnose_file(path: str, options: LoadOptions) -> FileResult:
    """Load and diagnose a file. Any exception becomes the row's `error`."""
    if split_suffix(path)[0] not in COLUMN_SUFFIXES:
        options = options._replace(columns=None)
    try:
        report = diagnose(path if options == LoadOptions() else load(path, **options._asdict()))
    except Exception as error:
        row = AuditRow(path, error=describe_error(error))
        return FileResult(row, is_no_geometry_error(error), is_other_content_error(error))
    findings_by_item = dict(iter_findings(report))
    is_batch = () not in findings_by_item
    counts: Counter[str] = Counter()
    for findings in findings_by_item.values():
        counts.update(findings.counts)
    row = AuditRow(
        path,
        ok=report.ok,
        num_verts=sum(findings.num_verts for findings in findings_by_item.values()),
        num_faces=sum(findings.num_faces for findings in findings_by_item.values()),
        defects=dict(counts),
        bad_items=report.bad_items if is_batch else [],
    )
    return FileResult(row)


def describe_error(error: BaseException) -> str:
    """The text for a row's `error`. It leaves out the path, which the row already has."""
    if isinstance(error, FileFormatError):
        return error.cause if error.line is None else f"line {error.line}: {error.cause}"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return f"{type(error).__name__}: {error}".removesuffix(": ")
