"""Patches for holes. The search branches on values at every step, so every device uses the host's kernel."""

from typing import Any

from torch import Tensor

from workbench.dispatch.custom_op import custom_op
from workbench.dispatch.host import run_on_host
from workbench.forking import delay_forks


def _no_shapes(*_: Any) -> Any:
    raise NotImplementedError("The number of new faces depends on the values.")


@custom_op(
    "hole_patches(Tensor verts, Tensor faces, Tensor valid, Tensor offsets, int? max_edges, bool outer_rims,"
    " bool allow_intersections) -> (Tensor, Tensor)",
    fake=_no_shapes,
    core_dims=(None, None, None, None),
    capturable=False,
)
def hole_patches(*args: Any) -> tuple[Tensor, Tensor]:
    """See `cpu.holes.hole_patches`. As an operator, it gets plain tensors under `torch.func.grad` too."""
    with delay_forks():
        from workbench.cpu import holes

    return run_on_host(holes.hole_patches, args)
