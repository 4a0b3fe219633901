"""Checking many files, on any executor, whatever one of them does to its worker."""

import os
from collections import Counter
from collections.abc import Generator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, as_completed
from contextlib import closing, suppress
from dataclasses import replace
from typing import NamedTuple
from uuid import uuid4

import torch

from workbench.diagnostics.audit.discovery import Paths, discover, strays
from workbench.diagnostics.audit.result import Audit, AuditRow
from workbench.diagnostics.defects.diagnosis import diagnose
from workbench.errors import FileFormatError
from workbench.forking import delay_forks
from workbench.io import load
from workbench.io.column_choice import ColumnChoice, ColumnsLike, as_column_choice
from workbench.io.registry import COLUMN_SUFFIXES, split_suffix
from workbench.io.source import is_no_geometry_error
from workbench.io.text import validate_encoding


class _Options(NamedTuple):
    encoding: str = "utf-8"
    columns: ColumnChoice | None = None


class _Checked(NamedTuple):
    row: AuditRow
    no_geometry: bool = False


def audit(
    paths: Paths,
    *,
    executor: Executor | None = None,
    progress: bool = True,
    encoding: str | None = None,
    columns: ColumnsLike | None = None,
) -> Audit:
    """Run `diagnose` on many files. A file that cannot be read, or that kills its worker, is a row like any.

    Args:
        paths: Files, folders or glob patterns, or one of those. A folder is searched at any depth for the
            formats that `load` reads. Notes, logs and checkpoints there go into the result's `skipped`, and
            files of other formats into its `passed_over`.
        executor: Any `concurrent.futures.Executor`, such as a process pool or a Dask client's
            `get_executor()`. It is left running. By default the files are checked here, one by one.
        progress: Whether to show a progress bar.
        encoding, columns: As for `load`. `columns` applies to the tables and arrays among the files.

    Raises:
        ValueError: There are no paths. A folder or pattern that yields no file is an error row instead.

    Example:
        >>> folder = getfixture("tmp_path")
        >>> _ = (folder / "a.obj").write_text("v 0 0 0\\nv 1 0 0\\nv nan 1 0\\n")
        >>> _ = (folder / "b.obj").write_text("v 0 0\\n")
        >>> [(row.ok, row.defects) for row in wb.audit(folder, progress=False)]
        [(False, {'nonfinite_vertices': 1}), (False, {})]
    """
    with delay_forks():
        from tqdm.auto import tqdm  # In a notebook it loads the widget libraries.

    if executor is not None and not isinstance(executor, Executor):
        hint = " Pass client.get_executor()." if hasattr(executor, "get_executor") else ""
        raise TypeError(f"audit: executor must be a concurrent.futures.Executor, not {executor!r}.{hint}")
    options = _Options(validate_encoding("audit", encoding), as_column_choice("audit", columns))
    found, passed_over = discover(paths)
    if not found:  # Such as Path.glob with a wrong pattern, whose audit would pass.
        raise ValueError("audit: paths is empty, so there is nothing to check. Did a search find no files?")
    rows = {path: AuditRow(path, error=problem) for path, problem, _ in found if problem}
    causes: dict[str, str] = {}  # For the files without geometry
    # A worker may have another working directory.
    names = {os.path.abspath(path): path for path, problem, _ in found if not problem}
    checked = (
        (_check(path, options) for path in names)
        if executor is None
        else _spread([*names], executor, options)
    )
    with closing(checked), tqdm(total=len(names), desc="audit", unit="file", disable=not progress) as bar:
        bad = len(rows)
        for row, no_geometry in checked:
            path = names[row.path]
            rows[path] = replace(row, path=path)
            if no_geometry:
                causes[path] = str(row.error)
            bad += not (row.ok or no_geometry)
            bar.set_postfix(bad=bad, refresh=False)
            bar.update()
    skipped = {path: causes[path] for path in sorted(strays(found, causes))}
    return Audit([rows[entry.path] for entry in found if entry.path not in skipped], skipped, passed_over)


def _check(path: str, options: _Options) -> _Checked:
    if split_suffix(path)[0] not in COLUMN_SUFFIXES:
        options = options._replace(columns=None)
    try:
        report = diagnose(path if options == _Options() else load(path, **options._asdict()))
    except Exception as error:
        return _Checked(AuditRow(path, error=_in_words(error)), is_no_geometry_error(error))
    items = dict(report._walk())
    counts: Counter[str] = Counter()
    for findings in items.values():
        counts.update({key: len(found) for key, found in findings.indices.items() if len(found)})
    row = AuditRow(
        path,
        ok=report.ok,
        num_verts=sum(findings.num_verts for findings in items.values()),
        num_faces=sum(findings.num_faces for findings in items.values()),
        defects=dict(counts),
        bad_items=[] if () in items else report.bad_items,
    )
    return _Checked(row)


def _check_as_worker(path: str, options: _Options, caller: int, _nonce: str) -> _Checked:
    """The nonce keeps Dask from answering with its cached result, or failure, for the same path."""
    if os.getpid() == caller:
        return _check(path, options)
    # torch's thread pool can hang after a fork, and the other workers have the other cores anyway.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return _check(path, options)
    finally:
        torch.set_num_threads(threads)


def _spread(paths: list[str], executor: Executor, options: _Options) -> Generator[_Checked, None, None]:
    """Rows as they are finished.

    A dying worker takes sound files with it, so a file is blamed only once it has failed on its own. A death
    also breaks a process pool for good. The files that may have been running then get a pool each, and the
    rest a new one together.
    """
    failed = yield from _attempt(paths, executor, options)
    left = [path for path, error in failed.items() if isinstance(error, BrokenExecutor)]
    for path, error in failed.items():
        if not isinstance(error, BrokenExecutor):
            yield from _alone(path, executor, options)
    workers, context = getattr(executor, "_max_workers", 1), getattr(executor, "_mp_context", None)
    while left:
        for path in left[:workers]:
            with ProcessPoolExecutor(1, context) as pool:
                yield from _alone(path, pool, options)
        with ProcessPoolExecutor(workers, context) as pool:
            left = list((yield from _attempt(left[workers:], pool, options)))


def _alone(path: str, executor: Executor, options: _Options) -> Generator[_Checked, None, None]:
    if failed := (yield from _attempt([path], executor, options)):
        yield _Checked(AuditRow(path, error=_in_words(failed[path])))


def _attempt(
    paths: list[str], executor: Executor, options: _Options
) -> Generator[_Checked, None, dict[str, BaseException]]:
    """Yields the rows that the executor finishes, and returns the other paths in order, with errors."""
    futures: dict[Future[_Checked], str] = {}
    failed: dict[str, BaseException] = dict.fromkeys(paths, BrokenExecutor())
    try:
        with suppress(BrokenExecutor):
            for path in paths:
                futures[executor.submit(_check_as_worker, path, options, os.getpid(), uuid4().hex)] = path
        for future in as_completed(futures):
            if (error := future.exception()) is None:
                del failed[futures[future]]
                yield future.result()
            else:
                failed[futures[future]] = error
    finally:
        for future in futures:
            future.cancel()
    return failed


def _in_words(error: BaseException) -> str:
    if isinstance(error, BrokenExecutor):
        return "The process that was checking it died, perhaps for lack of memory"
    if isinstance(error, FileFormatError):
        return error.cause if error.line is None else f"line {error.line}: {error.cause}"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return f"{type(error).__name__}: {error}".removesuffix(": ")
