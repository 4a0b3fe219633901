"""Prints the benchmarks as a Markdown table, and fails if a row misses its target."""

import argparse
import math
import sys
from importlib import import_module

from benchmarks import report
from benchmarks.harness import ABSENT, Row

_TOPICS = {
    "neighbors": "Neighbors",
    "batches": "Batches of small clouds",
    "normals": "Normals",
    "closest": "Closest point",
    "sampling": "Sampling",
    "cleaning": "Cleaning",
    "smoothing": "Smoothing",
    "fitting": "Training",
    "fitting_counts": "Operators in a fitting step on a GPU",
    "compat": "PyTorch3D's functions",
    "files": "Files",
    "diagnosis": "Diagnosis",
    "viewers": "Viewers",
    "growth": "Growth",
    "startup": "Start-up",
    "gpu_reads": "The GPU search, in Triton's interpreter",
    "gpu_launches": "GPU launches, counted without a GPU",
    "gpu": "GPU",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "topics", nargs="*", metavar="TOPIC", help=f"any of {', '.join(_TOPICS)}; default all"
    )
    parser.add_argument("--publish", action="store_true", help="run all, and rewrite docs/performance.md")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no row of gpu after this long")
    args = parser.parse_args()
    if unknown := set(args.topics) - set(_TOPICS):
        parser.error(f"there is no topic {', '.join(sorted(unknown))}. Choose from {', '.join(_TOPICS)}.")
    if args.publish and args.topics:
        parser.error("--publish takes no topics: the page holds the figures of one whole run.")

    print(f"{report.conditions()}\n\n{report.HEADER}", flush=True)
    results: dict[str, list[Row]] = {}
    for topic in args.topics or _TOPICS:
        run = import_module(f"benchmarks.{topic}").run
        for row in run(args.seconds) if topic == "gpu" else run():
            print(report.line(row), flush=True)
            results.setdefault(_TOPICS[topic], []).append(row)
    if ABSENT:
        print(f"\nNot installed, so not compared: {', '.join(sorted(ABSENT))}. `make bench` installs them.")
    if args.publish and ABSENT:
        parser.error("nothing is published without every peer.")
    if args.publish:
        report.publish(results)
    return int(any(row.missed for rows in results.values() for row in rows))


if __name__ == "__main__":
    sys.exit(main())
