"""The `workbench` command. A subcommand is one `_add_*` function that names the function to run."""

import argparse
import dataclasses
import json
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import quote

from workbench.diagnostics.audit import audit
from workbench.diagnostics.audit.result import files_table, kinds_table, severity, skipped_note
from workbench.info import info
from workbench.io.column_choice import ColumnChoice, as_column_choice
from workbench.io.text import validate_encoding
from workbench.lab import copy_tutorials, notebook_for

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # What a shell reports for these two signals.


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    parser = argparse.ArgumentParser(
        prog="workbench", description="Mesh Workbench on the command line.", allow_abbrev=False
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _add_lab(commands)
    _add_check(commands)
    _command(commands, "info", _info)
    options, unknown = parser.parse_known_args(arguments)
    if unknown and options.run is not _lab:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    options.for_jupyter = unknown
    try:
        status = options.run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again on exit.
        return _PIPE_CLOSED
    return status


def _command(commands: Any, name: str, run: Callable[[argparse.Namespace], int]) -> argparse.ArgumentParser:
    """A subcommand whose help is the docstring of `run`."""
    text = run.__doc__ or ""
    # An abbreviation that works today would break in scripts once another option began the same way.
    parser = commands.add_parser(name, help=text.partition("\n")[0], description=text, allow_abbrev=False)
    parser.set_defaults(run=run)
    return parser


def _add_lab(commands: Any) -> None:
    parser = _command(commands, "lab", _lab)
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help="a mesh or point cloud to explore")
    parser.add_argument("--port", type=_positive, help="the port for JupyterLab to listen on")


def _lab(options: argparse.Namespace) -> int:
    """Open the tutorials, or a notebook for FILE, in JupyterLab.

    They are put into the current folder, and nothing there is overwritten. Other options, such as
    --no-browser or --ip=ADDRESS, go to JupyterLab.
    """
    try:
        notebook = (
            copy_tutorials(Path.cwd()) if options.file is None else notebook_for(options.file, Path.cwd())
        )
    except (OSError, ValueError) as error:
        print(f"workbench lab: {error}", file=sys.stderr)
        return 1
    # The address that JupyterLab prints should lead to the notebook too, for those who open it by hand.
    flags = [
        f"--ServerApp.root_dir={notebook.parent}",
        f"--LabApp.default_url=/lab/tree/{quote(notebook.name)}",
    ]
    if options.port is not None:
        flags.append(f"--port={options.port}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # As is usual in a container.
        flags.append("--allow-root")
    from jupyterlab.labapp import LabApp

    LabApp.launch_instance([str(notebook), *flags, *options.for_jupyter])
    return 0


def _info(_: argparse.Namespace) -> int:
    """Print the versions installed, and each device's backend with the reason for it."""
    print(info())
    return 0


def _add_check(commands: Any) -> None:
    parser = _command(commands, "check", _check)
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file, a folder to search, or a pattern")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print a JSON list with one object for each file")
    output.add_argument(
        "--json-report", action="store_true", help="print a JSON object that also lists the unchecked files"
    )
    parser.add_argument("--encoding", type=_encoding, help="that of text files, if it is not UTF-8")
    parser.add_argument(
        "--columns", type=_columns, metavar="NAMES", help="of tables and arrays, as in id,x,y,z"
    )
    parser.add_argument("--strict", action="store_true", help="exit with 1 on warnings too")
    parser.add_argument("-j", "--jobs", type=_positive, metavar="N", help="check in N worker processes")


def _check(options: argparse.Namespace) -> int:
    """Find the defects of mesh and point cloud files.

    Exits with 1 if a file cannot be read or has an error.
    """
    pool = ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) if options.jobs else None
    with pool or nullcontext():
        rows = audit(
            options.paths,
            executor=pool,
            progress=sys.stderr.isatty(),
            encoding=options.encoding,
            columns=options.columns,
        )
    files = [dataclasses.asdict(row) for row in rows]
    if options.json_report:
        report = {"ok": rows.ok, "files": files, "skipped": rows.skipped, "passed_over": rows.passed_over}
        print(json.dumps(report, indent=2))
    elif options.json:
        print(json.dumps(files, indent=2))
        if note := skipped_note(rows):
            print(note, file=sys.stderr)
    else:
        kinds = kinds_table(rows)
        _print(files_table(rows).text() + (f"\n\n{kinds.text()}" if kinds.rows else ""))
    failing = ("error", "warning") if options.strict else ("error",)
    return int(any(severity(row) in failing for row in rows))


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def _encoding(text: str) -> str:
    with _as_usage_error():
        return validate_encoding("check", text)


def _columns(text: str) -> ColumnChoice | None:
    with _as_usage_error():
        return as_column_choice("check", text)


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise argparse.ArgumentTypeError(str(error).removeprefix("check: ")) from None


def _print(text: str) -> None:
    """A file's name may hold letters that the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
