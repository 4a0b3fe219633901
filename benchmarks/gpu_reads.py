"""How much of an indexed cloud the GPU search reads for each query, counted in Triton's interpreter."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

import workbench as wb
from benchmarks.harness import Row
from benchmarks.shapes import surface_points, uniform_points

_QUERIES, _POINTS, _K = 256, 100_000, 16


def _uniform(count: int, seed: int) -> Tensor:
    return uniform_points(count, 3, seed=seed)


def _clustered(count: int, seed: int) -> Tensor:
    """Fifty clusters of very different sizes, and ten far outliers."""
    cluster = torch.arange(count) % 50
    points = _uniform(50, 9)[cluster] + _uniform(count, seed) * torch.logspace(-1, -5, 50)[cluster, None]
    if count == _POINTS:
        points[:10] *= torch.logspace(3, 12, 10)[:, None]
    return points


def _duplicated(count: int, seed: int) -> Tensor:
    return _uniform(100, 0)[torch.arange(count) % 100]


_CLOUDS: dict[str, Callable[[int, int], Tensor]] = {
    "uniform": _uniform,
    "surface": surface_points,
    "clustered": _clustered,
    "duplicated": _duplicated,
}


def run() -> Iterator[Row]:
    if not find_spec("triton"):
        print("gpu_reads: skipped, because Triton is not installed", file=sys.stderr)
        return
    # The interpreter is chosen when Triton is imported, so it gets a process of its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _choose_the_interpreter) as pool:
        for name, (points, boxes) in zip(_CLOUDS, pool.map(_reads_in, _CLOUDS), strict=True):
            work = f"GPU KNN, k={_K}, {_POINTS:,} {name} points: read for each query (and {boxes:,.0f} boxes)"
            yield Row(work, points, "brute force", _POINTS, "points", target=100)


def _choose_the_interpreter() -> None:
    os.environ["TRITON_INTERPRET"] = "1"


def _reads_in(cloud: str) -> tuple[float, float]:
    return count_reads(_CLOUDS[cloud](_QUERIES, 1), _CLOUDS[cloud](_POINTS, 0), _K)


def count_reads(query: Tensor, points: Tensor, k: int) -> tuple[float, float]:
    """The points and the boxes that a search of an index loads for each query. Every lane's load counts."""
    from triton.runtime.interpreter import interpreter_builder

    from workbench.cuda import neighbors

    index = neighbors.build_index(points[None], None)
    assert index is not None
    arrays, loads, load = (index[0].coords, index[0].boxes), [0, 0], interpreter_builder.create_masked_load

    def counting_load(pointers: Any, mask: Any, *rest: Any) -> Any:
        addresses = pointers.data[mask.data.astype(bool)]
        for i, array in enumerate(arrays):
            start = array.data_ptr()
            loads[i] += int(((addresses >= start) & (addresses < start + array.nbytes)).sum())
        return load(pointers, mask, *rest)

    with patch.object(interpreter_builder, "create_masked_load", counting_load):
        _, idx = neighbors.search(query[None], None, points[None], None, k, False, torch.inf, index)
    if not torch.equal(idx[0], wb.knn(query, points, k).idx) or loads[0] < k * query.numel():
        raise AssertionError("The search that was counted did not find the nearest points in the index.")
    # A point is a value for each axis, and a box two. Each box's first index is in an array of its own.
    points_read, boxes_read = (count / array.shape[2] for count, array in zip(loads, arrays, strict=True))
    return points_read / len(query), boxes_read / len(query)
