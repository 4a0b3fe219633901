"""Turning a table of neighbors into edges on the CPU, where torch would take five passes."""

from torch import Tensor

from workbench.dispatch.backends import backend_for
from workbench.dispatch.dispatcher import load_module
from workbench.dispatch.modes import is_concrete


def has_edge_kernel(points: Tensor) -> bool:
    return (
        points.is_cpu and is_concrete(points) and backend_for(points.device) == "cpu" and points.numel() > 0
    )


def edge_list(idx: Tensor, loop: bool) -> Tensor:
    """`cpu.edge_list.edge_list` for `idx` (..., P, k)."""
    edges: Tensor = load_module("cpu", "edge_list").edge_list(idx.reshape(-1, *idx.shape[-2:]), loop)
    return edges
