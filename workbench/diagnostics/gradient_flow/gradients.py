"""The gradient that each term of a loss sends to each vertex."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from workbench.diagnostics.gradient_flow.result import GradientFlow
from workbench.diagnostics.snapshots import snapshot, tensors_of
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh


def gradient_flow(
    loss_fn: Callable[[Any], Tensor | Mapping[str, Tensor]], mesh: MeshLike, *, seed: int = 0
) -> GradientFlow:
    """The gradient of a loss, and of each of its terms, with respect to every vertex.

    The loss runs once, on a copy of the vertices, so no `.grad` changes: neither the mesh's nor that of any
    parameter the loss uses. It works under `no_grad` and `inference_mode`. NaN gradients are returned as they
    are.

    Args:
        loss_fn: Takes a `Mesh` (or `MeshBatch`) and returns a scalar, or a dict of scalars that are summed.
        mesh: Vertices (..., V, 3), with or without faces.
        seed: Seeds torch's global generator while the loss runs, so that a loss which draws samples gives
            the same answer every time. The generator's state is restored afterwards.

    Example:
        >>> def loss(mesh):
        ...     return {"size": mesh.verts.square().sum(), "height": mesh.verts[:, 2].sum()}
        >>> flow = wb.gradient_flow(loss, [[1, 2, 3]])
        >>> flow.terms["size"], flow.grad
        (tensor([[2., 4., 6.]]), tensor([[2., 4., 7.]]))
    """
    if not callable(loss_fn):
        raise TypeError(
            f"gradient_flow: loss_fn must be a function of the mesh, not a {type(loss_fn).__name__}. "
            "Call it as gradient_flow(lambda mesh: ..., mesh)."
        )
    with torch.inference_mode(False), torch.enable_grad():
        mesh = _detach_for_autograd(as_mesh(mesh))
        verts = mesh.verts.clone().requires_grad_()
        with _temporary_seed(seed, verts.device):
            result = loss_fn(mesh.with_verts(verts))
            grads = _term_gradients(result, verts)
        terms = result if isinstance(result, Mapping) else {"loss": result}
        losses = {name: term.detach().reshape(()).clone() for name, term in terms.items()}
        total_grad = torch.stack(list(grads.values())).sum(0).to(verts.dtype)
        return GradientFlow(total_grad, grads, losses, snapshot(mesh))


def _detach_for_autograd(mesh: Mesh | MeshBatch) -> Mesh | MeshBatch:
    """The mesh, detached, and without tensors from inference mode, which autograd refuses to save."""
    mesh = mesh.detach()
    return copy.deepcopy(mesh) if any(tensor.is_inference() for tensor in tensors_of(mesh)) else mesh


@contextmanager
def _temporary_seed(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators of the CPU and of `device`. `torch.manual_seed` would reseed every GPU."""
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if accelerators:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


def _term_gradients(result: Tensor | Mapping[str, Tensor], verts: Tensor) -> dict[str, Tensor]:
    if not isinstance(result, Mapping):
        return {"loss": _scalar_gradient(result, verts, "the loss")}
    if not result:
        raise ValueError("gradient_flow: the loss returned an empty dict, which has no gradient.")
    return {name: _scalar_gradient(term, verts, f"the term {name!r}") for name, term in result.items()}


def _scalar_gradient(loss: object, verts: Tensor, label: str) -> Tensor:
    """The gradient (..., V, 3) of one scalar. `label` is what an error calls that scalar."""
    if not isinstance(loss, Tensor):
        raise TypeError(
            f"gradient_flow: {label} is a {type(loss).__name__}, not a tensor. "
            "Return a scalar tensor or a dict of them, without .item() or float()."
        )
    if loss.numel() != 1 or loss.is_complex():
        raise ValueError(
            f"gradient_flow: {label} must be a real scalar, but is {loss.dtype} of shape "
            f"{tuple(loss.shape)}. Reduce it with .mean() or .sum()."
        )
    grad = None
    if loss.requires_grad:
        # Terms share parts of the graph, so it has to outlive each backward pass.
        (grad,) = torch.autograd.grad(loss, verts, retain_graph=True, allow_unused=True)
    if grad is None:
        raise ValueError(
            f"gradient_flow: {label} does not depend on the vertices. Compute it from the mesh that "
            "loss_fn is given, with no .detach(), no_grad or NumPy on the way, or leave it out."
        )
    # Autograd may return a sparse tensor, or a view of one number, which the user could not edit.
    return grad.to_dense().contiguous()
