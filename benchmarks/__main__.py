"""`python -m benchmarks [TOPIC ...]` prints a Markdown table, and fails if a row misses its target."""

import argparse
import os
import platform
import sys
from importlib import import_module
from pathlib import Path

import torch

from benchmarks.harness import Row
from benchmarks.shapes import source

_SUPPORT = {"harness", "shapes"}


def main() -> int:
    modules = {path.stem for path in Path(__file__).parent.glob("[!_]*.py")}
    topics = sorted(modules - _SUPPORT)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"any of {', '.join(topics)}; default all")
    chosen = parser.parse_args().topics or topics
    if unknown := set(chosen) - set(topics):
        parser.error(f"there is no topic {', '.join(sorted(unknown))}. Choose from {', '.join(topics)}.")

    print(f"{_processor()}, {torch.get_num_threads()} threads of {os.cpu_count()}; ", end="")
    print(f"Python {platform.python_version()}, torch {torch.__version__}; geometry from {source()}.\n")
    print("| Work | Ours | Against | Theirs | Ratio | Target |\n|---|--:|---|--:|--:|--:|", flush=True)
    missed = False
    for topic in chosen:
        for row in import_module(f"benchmarks.{topic}").run():
            print(_formatted(row), flush=True)
            missed |= row.missed
    return int(missed)


def _formatted(row: Row) -> str:
    target = "" if row.target is None else f"{row.target:g}x" + (" (missed)" if row.missed else "")
    ours, theirs = (f"{_rounded(cost)} {row.unit}" for cost in (row.ours, row.theirs))
    return f"| {row.work} | {ours} | {row.peer} | {theirs} | {_rounded(row.ratio)}x | {target} |"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


if __name__ == "__main__":
    sys.exit(main())
