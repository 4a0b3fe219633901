"""`audit` from start to finish: find the files, check them, and collect the rows in order."""

import os
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace

from workbench.diagnostics.audit.discovery import Paths, discover_files, files_to_skip
from workbench.diagnostics.audit.file_check import LoadOptions, diagnose_file
from workbench.diagnostics.audit.parallel import check_in_parallel
from workbench.diagnostics.audit.result import Audit, AuditRow
from workbench.forking import delay_forks
from workbench.io.column_choice import ColumnsLike, as_column_choice
from workbench.io.text import validate_encoding


def audit(
    paths: Paths,
    *,
    executor: Executor | None = None,
    progress: bool = True,
    encoding: str | None = None,
    columns: ColumnsLike | None = None,
) -> Audit:
    """Run `diagnose` on many files. A file that cannot be read, or that kills its worker, gets an error row.

    Args:
        paths: Files, folders or glob patterns, or one of those. A folder is searched at any depth for the
            formats that `load` reads. Notes, logs and checkpoints there go into the result's `skipped`, and
            files of other formats into its `passed_over`.
        executor: Any `concurrent.futures.Executor`, such as a process pool or a Dask client's
            `get_executor()`. It is left running. By default the files are checked in this process.
        progress: Whether to show a progress bar.
        encoding, columns: As for `load`. `columns` applies to tables, arrays and .bin scans.

    Raises:
        ValueError: There are no paths. A folder or pattern that yields no file is an error row instead.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     wb.save([[0, 0, 0], [torch.nan, 1, 0]], f"{folder}/bad.ply")
        ...     wb.save(wb.examples.sphere(1), f"{folder}/good.ply")
        ...     rows = wb.audit(folder, progress=False)
        >>> [(row.ok, row.defects) for row in rows]
        [(False, {'nonfinite_vertices': 1}), (True, {})]
    """
    with delay_forks():
        from tqdm.auto import tqdm  # Imported late, because in a notebook it loads the widget libraries.

    if executor is not None and not isinstance(executor, Executor):
        hint = " Pass client.get_executor()." if hasattr(executor, "get_executor") else ""
        raise TypeError(f"audit: executor must be a concurrent.futures.Executor, not {executor!r}.{hint}")
    options = LoadOptions(validate_encoding("audit", encoding), as_column_choice("audit", columns))
    entries, passed_over = discover_files(paths)
    if not entries:  # Otherwise the audit of a `Path.glob` with a wrong pattern would pass.
        raise ValueError("audit: paths is empty, so there is nothing to check. Did a search find no files?")

    rows = {entry.path: AuditRow(entry.path, error=entry.error) for entry in entries if entry.error}
    # Files are checked by their absolute paths, since a worker may have another working directory.
    absolute_to_given = {os.path.abspath(entry.path): entry.path for entry in entries if not entry.error}
    if executor is None:
        results = (diagnose_file(path, options) for path in absolute_to_given)
    else:
        results = check_in_parallel(list(absolute_to_given), executor, options)

    without_geometry, with_other_content = set(), set()
    num_bad = len(rows)
    with (
        closing(results),
        tqdm(total=len(absolute_to_given), desc="audit", unit="file", disable=not progress) as bar,
    ):
        for row, has_no_geometry, has_other_content in results:
            path = absolute_to_given[row.path]
            rows[path] = replace(row, path=path)
            if has_other_content:
                with_other_content.add(path)
            if has_no_geometry:
                without_geometry.add(path)
            elif not row.ok:
                num_bad += 1
            bar.set_postfix(bad=num_bad, refresh=False)
            bar.update()
    to_skip = files_to_skip(entries, without_geometry, with_other_content)
    skipped = {path: str(rows[path].error) for path in sorted(to_skip)}
    return Audit([rows[entry.path] for entry in entries if entry.path not in skipped], skipped, passed_over)
