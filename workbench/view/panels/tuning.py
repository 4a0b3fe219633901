"""Fitting a filter to a target: lambda and mu by gradient descent, and a single strength by a search."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from workbench.mesh import Mesh
from workbench.view.panels.smoother import Smoother, least_stable_mu
from workbench.view.panels.target import Target

_ROUNDS = 40
# Adam's steps for lambda and for lambda + mu. The result is far more sensitive to the sum.
_RATES = 0.06, 0.012
_USUAL = 0.5, -0.53
# The option that each of the other methods is tuned by, and the range to search.
_SEARCHED = {"implicit": ("lam", 0.01, 1000), "bilateral": ("sigma", 0.05, 1)}
_NUM_COARSE, _NUM_HALVINGS = 7, 5


def distance(smoother: Smoother, mesh: Mesh, target: Target) -> float:
    """The chamfer distance from the smoothed mesh to the target; infinite for an unstable filter."""
    if smoother.is_unstable:
        return math.inf
    return target.distance(smoother(mesh)).item()


def num_trials(smoother: Smoother) -> int:
    return _ROUNDS if smoother.is_explicit else _NUM_COARSE + 2 * _NUM_HALVINGS


def trials(smoother: Smoother, mesh: Mesh, target: Target) -> Iterator[tuple[Smoother, float]]:
    """Each setting that is tried, with its chamfer distance to the target. All are stable."""
    return (_descend if smoother.is_explicit else _search)(smoother, mesh, target)


def _search(smoother: Smoother, mesh: Mesh, target: Target) -> Iterator[tuple[Smoother, float]]:
    """Over the whole range on a log scale, and then ever closer on both sides of the best."""
    name, low, high = _SEARCHED[smoother.method]
    values, ratio = np.geomspace(low, high, _NUM_COARSE).tolist(), (high / low) ** (1 / (_NUM_COARSE - 1))
    distances: dict[float, float] = {}
    for _ in range(_NUM_HALVINGS + 1):
        for value in values:
            rounded: Any = float(f"{min(max(value, low), high):.3g}")
            tried = replace(smoother, **{name: rounded})
            distances[rounded] = distance(tried, mesh, target)
            yield tried, distances[rounded]
        best, ratio = min(distances, key=distances.__getitem__), ratio**0.5
        values = [best / ratio, best * ratio]


def _descend(smoother: Smoother, mesh: Mesh, target: Target) -> Iterator[tuple[Smoother, float]]:
    taubin = smoother.method == "taubin"
    # Far from the usual settings the mesh is a tangle or a speck, and its gradient points nowhere useful.
    starts = [_stable(smoother.lam, smoother.mu), _USUAL]
    lam, mu = min(starts, key=lambda at: distance(_with(smoother, *at), mesh, target))
    with torch.inference_mode(False):
        factors = [
            torch.tensor(x, dtype=torch.float64, device="cpu").requires_grad_() for x in (lam, lam + mu)
        ]
    groups = [{"params": [x], "lr": rate} for x, rate in zip(factors, _RATES, strict=True)]
    optimizer = torch.optim.Adam(groups, betas=(0.7, 0.9))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _ROUNDS)
    for _ in range(_ROUNDS):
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
    return replace(smoother, lam=lam, mu=mu if smoother.method == "taubin" else 0.0)


def _stable(lam: float, mu: float) -> tuple[float, float]:
    """The nearest settings, in thousandths, that are within the sliders' ends and stable."""
    lam = round(min(max(lam, 0.001), 1), 3)
    least = math.ceil(1000 * max(least_stable_mu(lam), -1) + 1e-6) / 1000
    return lam, min(max(round(mu, 3), least), 0.0)
