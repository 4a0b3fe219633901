"""Fitting lambda and mu to a target by gradient descent."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch

from workbench.mesh import Mesh
from workbench.view.panels.smoother import Smoother, least_stable_mu
from workbench.view.panels.target import Target

ROUNDS = 40
# Adam's steps for lambda and for lambda + mu. The result is far more sensitive to the sum.
_RATES = 0.06, 0.012
_USUAL = 0.5, -0.53


def distance(smoother: Smoother, mesh: Mesh, target: Target) -> float:
    """The chamfer distance from the smoothed mesh to the target; infinite for an unstable filter."""
    if smoother.is_unstable:
        return math.inf
    return target.distance(smoother(mesh)).item()


def descend(smoother: Smoother, mesh: Mesh, target: Target) -> Iterator[tuple[Smoother, float]]:
    """Each setting that is tried, with its chamfer distance to the target. All are stable."""
    taubin = smoother.mu is not None
    # Far from the usual settings the mesh is a tangle or a speck, and its gradient points nowhere useful.
    starts = [_stable(smoother.lam, smoother.mu or 0), _USUAL]
    lam, mu = min(starts, key=lambda at: distance(_with(smoother, *at), mesh, target))
    with torch.inference_mode(False):
        factors = [
            torch.tensor(x, dtype=torch.float64, device="cpu").requires_grad_() for x in (lam, lam + mu)
        ]
    groups = [{"params": [x], "lr": rate} for x, rate in zip(factors, _RATES, strict=True)]
    optimizer = torch.optim.Adam(groups, betas=(0.7, 0.9))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, ROUNDS)
    for _ in range(ROUNDS):
        with torch.inference_mode(False), torch.enable_grad():
            rates = {"lam": factors[0], **({"mu": factors[1] - factors[0]} if taubin else {})}
            loss = target.distance(smoother(mesh, **rates))
            optimizer.zero_grad()
            # The logarithm makes the gradient the same at any scale, so Adam's epsilon never swamps it.
            if 0 < loss.item() < math.inf:
                loss.log().backward()
        yield _with(smoother, lam, mu), loss.item()
        with torch.device("cpu"):  # Adam in torch 2.11 counts its steps on the default device.
            optimizer.step()
        schedule.step()
        lam, mu = _stable(factors[0].item(), factors[1].item() - factors[0].item())
        with torch.no_grad():
            factors[0].fill_(lam)
            factors[1].fill_(lam + mu)


def _with(smoother: Smoother, lam: float, mu: float) -> Smoother:
    return replace(smoother, lam=lam, mu=None if smoother.mu is None else mu)


def _stable(lam: float, mu: float) -> tuple[float, float]:
    """The nearest settings, in thousandths, that are within the sliders' ends and stable."""
    lam = round(min(max(lam, 0.001), 1), 3)
    least = math.ceil(1000 * max(least_stable_mu(lam), -1) + 1e-6) / 1000
    return lam, min(max(round(mu, 3), least), 0.0)
