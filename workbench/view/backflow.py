"""A loss's gradient on its way back through the smoothing, step by step."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from workbench.diagnostics import GradientFlow, gradient_flow
from workbench.dispatch.smoothing import laplacian
from workbench.mesh import Mesh
from workbench.view.arrays import Floats
from workbench.view.smoother import Smoother

Loss = Callable[[Mesh], Tensor | Mapping[str, Tensor]]


@dataclass(frozen=True)
class Backflow:
    """The gradient at the input, and the norms (steps + 1,) of the gradient at the mesh after each step.

    There is a row of norms for each term, and one for their sum under None.
    """

    flow: GradientFlow
    norms: dict[str | None, Floats]


def backflow(loss: Loss, smoother: Smoother, mesh: Mesh) -> Backflow:
    passing: dict[int, list[float]] = {step: [] for step in range(1, smoother.steps + 1)}
    graph: list[Any] = []

    def note(step: int, verts: Tensor) -> None:
        verts.register_hook(lambda grad: passing[step].append(_norm(grad)))

    def through_smoothing(given: Mesh) -> Tensor | Mapping[str, Tensor]:
        with _EachStep(1 if smoother.mu is None else 2, note):
            smoothed = smoother(given)
        if smoother.steps:
            note(smoother.steps, smoothed.verts)
        graph[:] = given.verts, loss(smoothed)
        for norms in passing.values():
            norms.clear()  # The loss may have run backward passes of its own.
        return graph[1]

    # It runs one backward pass for each term, in order, and every one of them passes every hook.
    flow = gradient_flow(through_smoothing, mesh)
    grads: dict[str | None, Tensor] = {str(name): grad for name, grad in flow.terms.items()}
    if len(grads) > 1 and smoother.steps:
        terms = list(graph[1].values())
        torch.autograd.grad(terms, graph[0], [torch.ones_like(term) for term in terms])
    passes = {name: place for place, name in enumerate(grads)} | {None: -1}
    grads[None] = flow.grad
    norms = {
        name: [_norm(grads[name]), *(each[i] for each in passing.values())] for name, i in passes.items()
    }
    return Backflow(flow, {name: np.array(row) for name, row in norms.items()})


class _EachStep(TorchFunctionMode):
    """Calls back with the vertices after each step but the last: they are what the next step filters.

    A chain of single steps would not do, since each would rebuild the weights and neighbours of the input.
    """

    def __init__(self, halves: int, callback: Callable[[int, Tensor], None]) -> None:
        super().__init__()
        self._halves, self._callback, self._calls = halves, callback, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is laplacian:
            step, half = divmod(self._calls, self._halves)
            if step and not half:
                self._callback(step, args[0])
            self._calls += 1
        return func(*args, **(kwargs or {}))


def _norm(grad: Tensor) -> float:
    norm = torch.linalg.vector_norm(grad).item()
    if 1e-15 < norm < math.inf:
        return norm
    largest = grad.abs().max().item() if grad.numel() else 0.0
    return largest * torch.linalg.vector_norm(grad / largest).item() if 0 < largest < math.inf else largest
