"""Adam with one step size for all the coordinates of a parameter."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from workbench.checkpoints import public_class
from workbench.ops.numerics import safe_divisor
from workbench.ops.options import as_number


@public_class()
class UniformAdam(Optimizer):
    """Adam that divides all of a parameter's coordinates by the same number, so a smooth step stays smooth.

    That number is the largest of Adam's root mean squared gradients in the parameter. The coordinate with the
    largest gradient therefore moves by about `lr` in a step, whatever the scale of the loss, and the others
    in proportion. It is made for `SmoothDeformation`. Parameter groups, schedulers and `state_dict` work as
    with any optimizer.

    Args:
        params: Tensors, or dicts that define groups of them.
        lr: The learning rate. For a `SmoothDeformation`, it is a fraction of the mesh's radius.
        betas: The decay rates of the gradient's running mean and running mean square.
        eps: Added to the divisor. Adam's 1e-8 would slow down the fit of a small mesh, and is not needed
            here: a parameter whose gradients have all been 0 stays where it is.
        maximize: Climb the gradient instead.

    Example:
        >>> x = torch.zeros(3, requires_grad=True)
        >>> x.grad = torch.tensor([-8.0, -4.0, 2.0])
        >>> wb.UniformAdam([x], lr=0.1).step()
        >>> x.detach()
        tensor([ 0.1000,  0.0500, -0.0250])
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.05,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 0.0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "maximize": maximize})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add parameters, with any options of their own."""
        options = self.defaults | param_group
        for name in "lr", "eps":
            as_number("UniformAdam", name, options[name], minimum=0)
        betas = options["betas"]
        is_pair = isinstance(betas, tuple | list) and len(betas) == 2
        if not is_pair or not all(0 <= as_number("UniformAdam", "each beta", beta) < 1 for beta in betas):
            raise ValueError(f"UniformAdam: betas must be two numbers in [0, 1), not {betas!r}.")
        super().add_param_group(param_group)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. Returns the loss of `closure`, which is called first."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None and parameter.numel():
                    _update(parameter, parameter.grad, self.state[parameter], group)
        return loss


def _update(parameter: Tensor, grad: Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
    if grad.is_sparse or grad.is_complex():
        raise TypeError("UniformAdam: gradients must be dense and real.")
    if not state:
        state.update(step=0, mean=torch.zeros_like(parameter), rms=torch.zeros_like(parameter))
    state["step"] += 1
    beta1, beta2 = group["betas"]
    # Both averages are stored without their bias, and no square is, so they have the gradient's own range.
    weight1, weight2 = ((1 - beta) / (1 - beta ** state["step"]) for beta in (beta1, beta2))
    mean = state["mean"].lerp_(grad, weight1)
    rms = state["rms"].mul_((1 - weight2) ** 0.5).hypot_(grad * weight2**0.5)
    step = mean / safe_divisor(rms.amax() + group["eps"]) * group["lr"]
    parameter.add_(step, alpha=1 if group["maximize"] else -1)
