"""The parts of the fused chamfer distance for which the CPU has kernels of its own."""

from math import prod

from torch import Tensor

from workbench.dispatch.dispatcher import load_module, runs_on_cpu
from workbench.dispatch.neighbors import search, sqrt_in_place
from workbench.dispatch.scaling import is_in_range


def has_cpu_kernels(x: Tensor, y: Tensor) -> bool:
    """Whether the clouds (..., P, D) and (..., Q, D) suit the kernels of `cpu.chamfer`."""
    if not runs_on_cpu(x) or x.shape[:-2] != y.shape[:-2]:
        return False
    limits = load_module("cpu", "neighbors")  # Beyond them, `search` builds no tree to share.
    return min(x.shape[-2], y.shape[-2]) >= limits.MIN_TREE_QUERIES and x.shape[-1] <= limits.MAX_TREE_DIMS


def nearest_both_ways(x: Tensor, y: Tensor, metric: str) -> list[tuple[Tensor, Tensor]]:
    """The results of `search` with k = 1 from x to y and back. Both are finite and batched."""
    if not (has_cpu_kernels(x, y) and is_in_range(x) and is_in_range(y)):
        return [search(x, None, y, None, 1, metric, None), search(y, None, x, None, 1, metric, None)]
    found = load_module("cpu", "chamfer").nearest_both_ways(_flat(x), _flat(y), metric == "cityblock")
    if metric == "euclidean":
        for dists, _ in found:
            sqrt_in_place(dists)
    shape = *x.shape[:-2], -1, 1
    return [(dists.view(shape), idx.view(shape)) for dists, idx in found]


def squared_gradient(
    cloud: Tensor, other: Tensor, nearest: Tensor, nearest_back: Tensor, mean: bool
) -> Tensor:
    """`cpu.chamfer.squared_gradient` over any batch dimensions, for clouds that `has_cpu_kernels` accepts."""
    scales = (1 / cloud.shape[-2], 1 / other.shape[-2]) if mean else (1, 1)
    indices = (_flat(idx)[..., 0] for idx in (nearest, nearest_back))
    kernel = load_module("cpu", "chamfer").squared_gradient
    gradient: Tensor = kernel(_flat(cloud), _flat(other), *indices, scales)
    return gradient.view(cloud.shape)


def _flat(values: Tensor) -> Tensor:
    return values if values.ndim == 3 else values.reshape(prod(values.shape[:-2]), *values.shape[-2:])
