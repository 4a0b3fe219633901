"""Checking files on an executor, and recovering when a file kills its worker."""

import os
from collections.abc import Generator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, as_completed
from contextlib import suppress
from multiprocessing.context import BaseContext
from uuid import uuid4

import torch

from workbench.diagnostics.audit.file_check import FileResult, LoadOptions, describe_error, diagnose_file
from workbench.diagnostics.audit.result import AuditRow

_WORKER_DIED_MESSAGE = "The process that was checking it died, perhaps for lack of memory"


def check_in_parallel(
    paths: list[str], executor: Executor, options: LoadOptions
) -> Generator[FileResult, None, None]:
    """Yield one result for each path, in the order in which they finish.

    When a worker dies, the tasks of good files fail too. So a file gets an error row only once it has failed
    on its own. A death also breaks a process pool permanently. Each file that may have been running is then
    retried in a pool of its own, and the others together in a new pool.
    """
    failures = yield from _try_files(paths, executor, options)
    pending = []
    for path, error in failures.items():
        if isinstance(error, BrokenExecutor):
            pending.append(path)
        else:
            yield from _retry_alone(path, executor, options)
    num_workers, mp_context = _pool_settings(executor)
    while pending:
        for path in pending[:num_workers]:
            with ProcessPoolExecutor(1, mp_context) as pool:
                yield from _retry_alone(path, pool, options)
        with ProcessPoolExecutor(num_workers, mp_context) as pool:
            failures = yield from _try_files(pending[num_workers:], pool, options)
        pending = list(failures)


def _pool_settings(executor: Executor) -> tuple[int, BaseContext | None]:
    """A process pool's number of workers and multiprocessing context, for building one like it.

    Python has no public way to ask for either. Without these attributes the audit still finishes, with one
    worker and the default context.
    """
    return getattr(executor, "_max_workers", 1), getattr(executor, "_mp_context", None)


def _retry_alone(path: str, executor: Executor, options: LoadOptions) -> Generator[FileResult, None, None]:
    """Yield the result for one file, which is an error row if its task fails again."""
    failures = yield from _try_files([path], executor, options)
    if failures:
        error = failures[path]
        message = _WORKER_DIED_MESSAGE if isinstance(error, BrokenExecutor) else describe_error(error)
        yield FileResult(AuditRow(path, error=message))


def _try_files(
    paths: list[str], executor: Executor, options: LoadOptions
) -> Generator[FileResult, None, dict[str, BaseException]]:
    """Yield the results that the executor finishes. Return the other paths in order, with their errors."""
    futures: dict[Future[FileResult], str] = {}
    failures: dict[str, BaseException] = dict.fromkeys(paths, BrokenExecutor())
    try:
        with suppress(BrokenExecutor):
            for path in paths:
                futures[executor.submit(_check_in_worker, path, options, os.getpid(), uuid4().hex)] = path
        for future in as_completed(futures):
            if (error := future.exception()) is None:
                del failures[futures[future]]
                yield future.result()
            else:
                failures[futures[future]] = error
    finally:
        for future in futures:
            future.cancel()
    return failures


def _check_in_worker(path: str, options: LoadOptions, caller_pid: int, _nonce: str) -> FileResult:
    """The task for one file. The nonce keeps Dask from reusing a cached result or failure for the path."""
    if os.getpid() == caller_pid:
        return diagnose_file(path, options)
    # torch's thread pool can hang after a fork, and the other workers use the other cores anyway.
    num_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return diagnose_file(path, options)
    finally:
        torch.set_num_threads(num_threads)
