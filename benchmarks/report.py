"""Rows as a Markdown table and a chart, and their place in the manual."""

import os
import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from benchmarks.harness import Row
from benchmarks.shapes import source

HEADER = "| Work | Ours | Against | Theirs | Ratio | Target |\n|---|--:|---|--:|--:|--:|"

_PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
_LIBRARIES = (
    "torch numba numpy scipy pykdtree pynanoflann faiss-cpu fpsample open3d open3d-cpu trimesh plotly k3d"
    " small_gicp pymeshlab libigl laspy pyvista"
)
_GRAY, _BLUE, _ORANGE = "#7d8590", "#4a9ad9", "#e8890c"  # Each reads on light and on dark pages.


def conditions() -> str:
    versions = [f"Python {platform.python_version()}"]
    for name in _LIBRARIES.split():
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    machine = (
        f"{_processor()}, {torch.get_num_threads()} threads on {os.cpu_count()} cores, {platform.system()}"
    )
    return f"{machine}. Geometry from {source()}.\n{', '.join(versions)}."


def line(row: Row) -> str:
    target = "" if row.target is None else f"{row.target:g}x" + (" (missed)" if row.missed else "")
    ours, theirs = (f"{_rounded(cost)} {row.unit}" for cost in (row.ours, row.theirs))
    if not row.peer:
        return f"| {row.work} | {ours} | | | | |"
    return f"| {row.work} | {ours} | {row.peer} | {theirs} | {_rounded(row.ratio)}x | {target} |"


def publish(topics: dict[str, list[Row]]) -> None:
    """Replace the measured part of the manual's page, and its chart."""
    _draw(
        [row for rows in topics.values() for row in rows if row.raced],
        _PAGE.parent / "images" / "performance.svg",
    )
    tables = [
        f"### {topic}\n\n" + "\n".join([HEADER, *map(line, rows)]) for topic, rows in topics.items() if rows
    ]
    measured = "\n\n".join(["", conditions(), *tables, ""])
    marked = r"(?<=<!-- measured -->).*(?=<!-- end of measured -->)"
    _PAGE.write_text(re.sub(marked, lambda _: measured, _PAGE.read_text(), flags=re.DOTALL))


def _draw(rows: list[Row], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    style: Any = dict.fromkeys(
        ["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], _GRAY
    )
    with matplotlib.rc_context({**style, "svg.fonttype": "none", "svg.hashsalt": "fixed", "font.size": 9}):
        figure = Figure(figsize=(9, 0.8 + 0.27 * len(rows)), layout="constrained")
        axes = figure.add_subplot(xscale="log", xlabel="Times as fast as the fastest peer")
        bars = axes.barh(
            [row.work for row in rows],
            [row.ratio - 1 for row in rows],
            left=1,
            color=[_BLUE if row.ratio >= 1 else _ORANGE for row in rows],
        )
        for bar, row in zip(bars, rows, strict=True):
            middle = bar.get_y() + bar.get_height() / 2
            axes.text(max(row.ratio, 1) * 1.04, middle, f"{_rounded(row.ratio)}x {row.peer}", va="center")
        ticks = [0.2, 0.5, 1, 2, 5, 10, 20, 50]
        axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
        ratios = [row.ratio for row in rows]
        axes.set(xlim=(0.8 * min(0.5, *ratios), 4 * max(ratios)), ylim=(len(rows) - 0.4, -0.6))
        axes.minorticks_off()
        axes.axvline(1, color=_GRAY, linewidth=0.8)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False)
        figure.savefig(path, transparent=True, metadata={"Date": None})


def _rounded(value: float) -> str:
    if isinstance(value, int):  # A count.
        return f"{value:,}"
    return f"{value:,.0f}" if value >= 20 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (text.partition(":")[2].strip() for text in lines if text.startswith("model name"))
    return next(names, platform.machine())
