"""The CPU's kernels for the edge loss and the uniform Laplacian loss."""

from torch import Tensor

from workbench.dispatch.cpu_op import cpu_op
from workbench.dispatch.dispatcher import load_module

_GRAPH = "Tensor x, Tensor offsets, Tensor neighbors, Tensor edge_ids"


@cpu_op(f"edge_terms({_GRAPH}, float target) -> (Tensor, Tensor)")
def edge_terms(
    x: Tensor, offsets: Tensor, neighbors: Tensor, edge_ids: Tensor, target: float
) -> tuple[Tensor, Tensor]:
    """See `cpu.vertex_losses.edge_terms`."""
    return load_module("cpu", "vertex_losses").edge_terms(x, (offsets, neighbors, edge_ids), target)


@cpu_op(f"laplacian_terms({_GRAPH}, bool needs_gradient) -> (Tensor, Tensor?)")
def laplacian_terms(
    x: Tensor, offsets: Tensor, neighbors: Tensor, edge_ids: Tensor, needs_gradient: bool
) -> tuple[Tensor, Tensor | None]:
    """See `cpu.vertex_losses.laplacian_terms`."""
    return load_module("cpu", "vertex_losses").laplacian_terms(
        x, (offsets, neighbors, edge_ids), needs_gradient
    )
