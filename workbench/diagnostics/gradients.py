"""The gradient that each term of a loss sends to each vertex."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import register_pytree_node

from workbench.checks import nonfinite_points
from workbench.diagnostics.table import Table
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh


@dataclass(frozen=True, eq=False, repr=False)
class GradientFlow:
    """The gradients that `gradient_flow` found. Print it to compare the terms.

    Attributes:
        grad: (..., V, 3) the gradient of the whole loss, in the dtype of the vertices.
        terms: Each term's name and its gradient (..., V, 3). A scalar loss is one term, named "loss".

    Example:
        >>> wb.gradient_flow(lambda mesh: mesh.verts.square().sum(), [[0, 0, 0], [3, 4, 0], [0, 0, 1]])
        Gradient flow to 3 vertices
          Term  Median norm  Largest norm  At vertex  Zero  Non-finite
          loss  2            10            1          1     0
    """

    grad: Tensor
    terms: dict[str, Tensor]

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        rows = [_summary(str(name), grad) for name, grad in self.terms.items()]
        if len(rows) > 1:
            rows.append(_summary("(total)", self.grad))
        size = " x ".join(f"{length:,}" for length in self.grad.shape[:-1])
        return Table(
            f"Gradient flow to {size} {'vertex' if size == '1' else 'vertices'}",
            ["Term", "Median norm", "Largest norm", "At vertex", "Zero", "Non-finite"],
            rows,
        )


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
        mesh = _recordable(as_mesh(mesh))
        verts = mesh.verts.clone().requires_grad_()
        with _seeded(seed, verts.device):
            result = loss_fn(mesh.with_verts(verts))
            if not isinstance(result, Mapping):
                terms = {"loss": _gradient(result, verts, "the loss")}
            elif result:
                terms = {name: _gradient(term, verts, f"the term {name!r}") for name, term in result.items()}
            else:
                raise ValueError("gradient_flow: the loss returned an empty dict, which has no gradient.")
        return GradientFlow(torch.stack(list(terms.values())).sum(0).to(verts.dtype), terms)


def _recordable(mesh: Mesh | MeshBatch) -> Mesh | MeshBatch:
    """The mesh, detached, and without tensors from inference mode, which autograd refuses to save."""
    mesh = mesh.detach()
    held = [mesh.faces, *mesh.vertex_data.values()]
    return copy.deepcopy(mesh) if any(part is not None and part.is_inference() for part in held) else mesh


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators of the CPU and of `device`. `torch.manual_seed` would reseed every GPU."""
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if accelerators:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


def _gradient(loss: object, verts: Tensor, subject: str) -> Tensor:
    if not isinstance(loss, Tensor):
        raise TypeError(
            f"gradient_flow: {subject} is a {type(loss).__name__}, not a tensor. "
            "Return a scalar tensor or a dict of them, without .item() or float()."
        )
    if loss.numel() != 1 or loss.is_complex():
        raise ValueError(
            f"gradient_flow: {subject} must be a real scalar, but is {loss.dtype} of shape "
            f"{tuple(loss.shape)}. Reduce it with .mean() or .sum()."
        )
    grad = None
    if loss.requires_grad:
        # Terms share parts of the graph, so it has to outlive each backward pass.
        (grad,) = torch.autograd.grad(loss, verts, retain_graph=True, allow_unused=True)
    if grad is None:
        raise ValueError(
            f"gradient_flow: {subject} does not depend on the vertices. Compute it from the mesh that "
            "loss_fn is given, with no .detach(), no_grad or NumPy on the way, or leave it out."
        )
    # Autograd may return a sparse tensor, or a view of one number, which the user could not edit.
    return grad.to_dense().contiguous()


def _summary(name: str, grad: Tensor) -> list[str]:
    grad = grad.detach().cpu().double()
    bad = nonfinite_points(grad)
    norms = grad[..., 0].hypot(grad[..., 1]).hypot(grad[..., 2])
    counts = [f"{int((norms == 0).sum()):,}", f"{int(bad.sum()):,}"]
    if bad.all():
        return [name, "-", "-", "-", *counts]
    where = torch.unravel_index(norms.masked_fill(bad, -1).argmax(), norms.shape)
    vertex = ", ".join(str(int(index)) for index in where)
    return [name, f"{norms[~bad].median():.3g}", f"{norms[where]:.3g}", vertex, *counts]


register_pytree_node(
    GradientFlow,
    lambda flow: ([flow.grad, flow.terms], None),
    lambda children, _: GradientFlow(*children),
    serialized_type_name="workbench.GradientFlow",
)
