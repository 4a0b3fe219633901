"""A loss's gradient on its way back through the smoothing, step by step."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from workbench.diagnostics.gradient_flow import GradientFlow, gradient_flow
from workbench.mesh import Mesh
from workbench.view.model.arrays import Floats
from workbench.view.panels.smoother import Smoother

Loss = Callable[[Mesh], Tensor | Mapping[str, Tensor]]


@dataclass(frozen=True)
class StepGradients:
    """The gradient at the input, and the gradient's norms (stages + 1,) there and after each stage.

    There is a row of norms for each term, and one for their sum under None.
    """

    flow: GradientFlow
    norms: dict[str | None, Floats]


def step_gradients(loss: Loss, smoother: Smoother, mesh: Mesh) -> StepGradients:
    # For each step, the norm that each backward pass had there.
    norms_at_step: dict[int, list[float]] = {step: [] for step in range(1, smoother.num_stages + 1)}
    inputs: list[Tensor] = []
    terms: list[Tensor] = []

    def watch(step: int, verts: Tensor) -> None:
        verts.register_hook(lambda grad: norms_at_step[step].append(_total_norm(grad)))

    def through_smoothing(given: Mesh) -> Tensor | Mapping[str, Tensor]:
        value = loss(smoother.with_hook(given, watch))
        inputs.append(given.verts)
        terms.extend(value.values() if isinstance(value, Mapping) else [value])
        for norms in norms_at_step.values():
            norms.clear()  # The loss may have run backward passes of its own.
        return value

    # It runs one backward pass for each term, in order, and every one of them passes every hook.
    flow = gradient_flow(through_smoothing, mesh)
    if len(terms) > 1 and smoother.num_stages:
        torch.autograd.grad(terms, inputs, [torch.ones_like(term) for term in terms])

    def by_step(at_input: Tensor, backward_pass: int) -> Floats:
        return np.array([_total_norm(at_input), *(norms[backward_pass] for norms in norms_at_step.values())])

    rows: dict[str | None, Floats] = {None: by_step(flow.grad, -1)}
    rows.update((str(name), by_step(grad, i)) for i, (name, grad) in enumerate(flow.terms.items()))
    return StepGradients(flow, rows)


def _total_norm(grad: Tensor) -> float:
    """The norm of all the numbers together, rescaled if their squares overflow or underflow."""
    norm = torch.linalg.vector_norm(grad).item()
    if 1e-15 < norm < math.inf:
        return norm
    largest = grad.abs().max().item() if grad.numel() else 0.0
    return largest * torch.linalg.vector_norm(grad / largest).item() if 0 < largest < math.inf else largest
