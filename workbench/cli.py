"""The `workbench` command. Each subcommand has an `_add_*` function for its arguments, and a `_run_*`."""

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

from workbench.diagnostics.audit import (
    audit,
    defects_table,
    describe_unchecked_files,
    file_severity,
    files_table,
)
from workbench.info import info
from workbench.io.column_choice import ColumnChoice, as_column_choice
from workbench.io.text import validate_encoding
from workbench.lab import copy_tutorials, notebook_for

# The exit statuses that a shell reports for a process which these signals end.
_EXIT_SIGINT = 130
_EXIT_SIGPIPE = 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    parser = argparse.ArgumentParser(
        prog="workbench", description="Mesh Workbench on the command line.", allow_abbrev=False
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _add_lab(commands)
    _add_check(commands)
    _add_info(commands)
    options, unknown = parser.parse_known_args(arguments)
    if unknown and options.run is not _run_lab:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    options.jupyter_arguments = unknown
    try:
        status = options.run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _EXIT_SIGINT
    except BrokenPipeError:
        # Python flushes stdout again on exit, which would raise a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_SIGPIPE
    return status


def _add_command(
    commands: Any, name: str, run: Callable[[argparse.Namespace], int]
) -> argparse.ArgumentParser:
    """Add a subcommand whose help text is the docstring of `run`, and return its parser."""
    description = run.__doc__ or ""
    first_line = description.partition("\n")[0]
    # An abbreviation that works today would break in scripts once another option began the same way.
    parser = commands.add_parser(name, help=first_line, description=description, allow_abbrev=False)
    parser.set_defaults(run=run)
    return parser


def _add_lab(commands: Any) -> None:
    parser = _add_command(commands, "lab", _run_lab)
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help="a mesh or point cloud to explore")
    parser.add_argument("--port", type=_parse_positive_int, help="the port for JupyterLab to listen on")


def _run_lab(options: argparse.Namespace) -> int:
    """Open the tutorials, or a notebook for FILE, in JupyterLab.

    They are put into the current folder, and nothing there is overwritten. Other options, such as
    --no-browser or --ip=ADDRESS, go to JupyterLab.
    """
    try:
        if options.file is None:
            notebook = copy_tutorials(Path.cwd())
        else:
            notebook = notebook_for(options.file, Path.cwd())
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
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Running as root is usual in a container.
        flags.append("--allow-root")
    from jupyterlab.labapp import LabApp

    LabApp.launch_instance([str(notebook), *flags, *options.jupyter_arguments])
    return 0


def _add_info(commands: Any) -> None:
    _add_command(commands, "info", _run_info)


def _run_info(_: argparse.Namespace) -> int:
    """Print the versions installed, and each device's backend with the reason for it."""
    print(info())
    return 0


def _add_check(commands: Any) -> None:
    parser = _add_command(commands, "check", _run_check)
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file, a folder to search, or a pattern")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print a JSON list with one object for each file")
    output.add_argument(
        "--json-report", action="store_true", help="print a JSON object that also lists the unchecked files"
    )
    parser.add_argument("--encoding", type=_parse_encoding, help="the encoding of text files, if not UTF-8")
    parser.add_argument(
        "--columns",
        type=_parse_columns,
        metavar="NAMES",
        help="the columns of tables and arrays, as in id,x,y,z",
    )
    parser.add_argument("--strict", action="store_true", help="exit with 1 on warnings too")
    parser.add_argument(
        "-j", "--jobs", type=_parse_positive_int, metavar="N", help="check in N worker processes"
    )


def _run_check(options: argparse.Namespace) -> int:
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
        if note := describe_unchecked_files(rows):
            print(note, file=sys.stderr)
    else:
        _print_escaped(files_table(rows).text())
        if (defects := defects_table(rows)).rows:
            _print_escaped(f"\n{defects.text()}")
    failing_severities = ("error", "warning") if options.strict else ("error",)
    return 1 if any(file_severity(row) in failing_severities for row in rows) else 0


def _parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def _parse_encoding(text: str) -> str:
    with _as_usage_error():
        return validate_encoding("check", text)


def _parse_columns(text: str) -> ColumnChoice | None:
    with _as_usage_error():
        return as_column_choice("check", text)


@contextmanager
def _as_usage_error() -> Iterator[None]:
    """Turn the library's complaint about an argument into one that argparse prints with the usage."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise argparse.ArgumentTypeError(str(error).removeprefix("check: ")) from None


def _print_escaped(text: str) -> None:
    """Print text, escaping the characters that the terminal's encoding lacks. File names may have some."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
