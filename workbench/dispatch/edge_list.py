"""Turning a table of neighbors into edges on the CPU, where torch would take five passes."""

from torch import Tensor

from workbench.dispatch.dispatcher import load_module, runs_on_cpu
from workbench.dispatch.modes import is_concrete


def has_edge_kernel(points: Tensor) -> bool:
    return is_concrete(points) and runs_on_cpu(points) and points.numel() > 0


def edge_list(idx: Tensor, loop: bool) -> Tensor:
    """`cpu.edge_list.edge_list` for `idx` (..., P, k)."""
    edges: Tensor = load_module("cpu", "edge_list").edge_list(idx.reshape(-1, *idx.shape[-2:]), loop)
    return edges
