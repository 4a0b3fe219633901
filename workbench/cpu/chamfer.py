"""The two searches of a chamfer distance, which share their trees, and its gradient."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.jit import as_array, as_flat_mask, kernel, unsigned
from workbench.cpu.shortlist import SearchJob
from workbench.cpu.threads import parallel_for, run_concurrently
from workbench.cpu.tree import Forest, point_forest
from workbench.cpu.walk import walk


def nearest_both_ways(x: Tensor, y: Tensor, cityblock: bool) -> list[tuple[Tensor, Tensor]]:
    """The results of `neighbors.search` with k = 1, from x (N, P, D) to y (N, Q, D) and back."""
    items, dims = len(x), x.shape[2]
    rows = [as_array(cloud).reshape(-1, dims) for cloud in (x, y)]
    offsets = [np.arange(items + 1) * cloud.shape[1] for cloud in (x, y)]
    forests: dict[int, Forest] = {}

    def build(i: int) -> None:
        forests[i] = point_forest(rows[i], offsets[i], as_flat_mask(None))

    run_concurrently(partial(build, 0), partial(build, 1), use_threads=min(map(len, rows)) > 8000)
    results, first_indices, limit = [], np.zeros(items + 1, np.int64), rows[0].dtype.type(np.inf)
    for own, other in (0, 1), (1, 0):
        dists, idx = (np.empty((len(rows[own]), 1), dtype) for dtype in (rows[own].dtype, np.int64))
        job = SearchJob(rows[own], offsets[own], first_indices, cityblock, limit, dists, idx)
        walk(job, forests[other], forests[own], 1, has_sorted_rows=False)
        results.append(
            (torch.from_numpy(dists.reshape(items, -1, 1)), torch.from_numpy(idx.reshape(items, -1, 1)))
        )
    return results


def squared_gradient(
    cloud: Tensor, other: Tensor, nearest: Tensor, nearest_back: Tensor, scales: tuple[float, float]
) -> Tensor:
    """The gradient by `cloud` (N, P, D) of the squared distances to `other` (N, Q, D) and back.

    Args:
        nearest: (N, P) each point's nearest in `other`; `nearest_back` (N, Q) the reverse.
        scales: The factors on the two directions' distances.
    """
    arrays = [as_array(tensor) for tensor in (cloud, other, nearest, nearest_back)]
    result = np.empty_like(arrays[0])
    there, back = (result.dtype.type(2 * scale) for scale in scales)
    grain = 100_000 // (cloud.shape[1] + other.shape[1])
    parallel_for(lambda *span: _gradient(*span, *arrays, there, back, result), len(result), grain)
    return torch.from_numpy(result)


@kernel
def _gradient(
    start: int,
    stop: int,
    cloud: np.ndarray,
    other: np.ndarray,
    nearest: np.ndarray,
    nearest_back: np.ndarray,
    there: float,
    back: float,
    out: np.ndarray,
) -> None:
    dims = unsigned(cloud.shape[2])
    for item in range(start, stop):
        own, others, sums = cloud[item], other[item], out[item]
        for i in range(unsigned(len(own))):
            j = unsigned(nearest[item, i])
            for axis in range(dims):
                sums[i, axis] = (own[i, axis] - others[j, axis]) * there
        for j in range(unsigned(len(others))):
            i = unsigned(nearest_back[item, j])
            for axis in range(dims):
                sums[i, axis] += (own[i, axis] - others[j, axis]) * back
