"""A short way to the CPU's search kernel. For a few thousand points, the general one costs as much again."""

import numpy as np
import torch
from torch import Tensor

from workbench.dispatch.dispatcher import load_module, runs_on_cpu
from workbench.dispatch.modes import may_need_derivative
from workbench.dispatch.scaling import SAFE_LENGTHS, is_in_range

_MAX_NEIGHBORS = 1 << 22  # A larger search gains nothing, and has its memory checked.


def search_directly(query: object, points: object, k: object, metric: str) -> tuple[Tensor, Tensor] | None:
    """The result of `search`, or None unless the call is of the plainest kind.

    That is two finite CPU tensors of one dtype and batch shape, at a safe scale, which need no derivative.
    """
    if type(query) is not Tensor or type(points) is not Tensor or may_need_derivative(query, points):
        return None
    shape, other = query.shape, points.shape
    is_plain = (
        runs_on_cpu(query)
        and points.is_cpu
        and query.layout == points.layout == torch.strided
        and query.dtype == points.dtype
        and query.dtype in SAFE_LENGTHS
        and 2 <= len(shape) == len(other) <= 3
        and (shape[:-2], shape[-1]) == (other[:-2], other[-1])
        # Checking many more points than queries would cost more than it saves.
        and 0 < other.numel() <= 16 * shape.numel()
        and type(k) is int
        and k <= other[-2]  # `trace_nan` has to see the operator that writes a missing neighbor's infinity.
        and 0 < k * shape[:-1].numel() <= _MAX_NEIGHBORS
    )
    if not (is_plain and is_in_range(points) and (query is points or is_in_range(query))):
        return None
    kernels = load_module("cpu", "neighbors")
    items = kernels.equal_items(shape[:-2].numel(), shape[-2], other[-2])
    dists, idx = kernels.search_items(query, None, points, None, items, k, metric == "cityblock", np.inf)
    if metric == "euclidean":
        np.sqrt(dists, out=dists)
    result_shape = *shape[:-1], k
    return torch.from_numpy(dists.reshape(result_shape)), torch.from_numpy(idx.reshape(result_shape))
