"""One call of a smoothing operator: making it, writing it down, and what it does to each frequency."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.mesh import Mesh
from workbench.ops import laplacian_smooth, taubin_smooth
from workbench.ops.smoothing import StepHook, smooth_with_hook
from workbench.view.model.arrays import Floats


@dataclass(frozen=True)
class Smoother:
    """Without `mu` it is Laplacian; without `k` it follows the mesh's edges."""

    lam: float
    mu: float | None
    steps: int
    weighting: str = "uniform"
    pin: str | None = None
    k: int | None = None

    def __call__(self, mesh: Mesh, **overrides: Any) -> Mesh:
        operator = laplacian_smooth if self.mu is None else taubin_smooth
        return operator(mesh, nan_policy="omit", **self._cheapest_options() | overrides)

    def with_hook(self, mesh: Mesh, after_step: StepHook) -> Mesh:
        """As a call, but it hands over the vertices after each step."""
        smoothed = smooth_with_hook(mesh, after_step, **self._cheapest_options())
        assert isinstance(smoothed, Mesh)
        return smoothed

    def code(self, mesh: str, policy: str) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._options().items())
        function = "laplacian_smooth" if self.mu is None else "taubin_smooth"
        return f"wb.{function}({mesh}, {arguments}{policy})".replace("'", '"')

    def gain(self, frequencies: Floats) -> Floats:
        """What a wave is multiplied by, given its eigenvalue of the Laplacian, from 0 to 2."""
        with np.errstate(over="ignore", invalid="ignore"):
            return ((1 - self.lam * frequencies) * (1 - (self.mu or 0) * frequencies)) ** self.steps

    @property
    def pass_band(self) -> float | None:
        """The frequency up to which Taubin's filter keeps every wave. None if it shrinks them all."""
        if self.mu is None or not 0 < self.lam < -self.mu:
            return None
        return 1 / self.lam + 1 / self.mu

    @property
    def is_unstable(self) -> bool:
        """Whether the finest noise grows at every step."""
        return abs((1 - 2 * self.lam) * (1 - 2 * (self.mu or 0))) > 1

    def _options(self) -> dict[str, Any]:
        options = {"lam": self.lam, "mu": self.mu, "steps": self.steps, "pin": self.pin, "k": self.k}
        weighting = {} if self.weighting == "uniform" else {"weighting": self.weighting}
        return {name: value for name, value in options.items() if value is not None} | weighting

    def _cheapest_options(self) -> dict[str, Any]:
        """The operator builds the neighbor graph even when no step uses it."""
        return self._options() | ({"k": 1} if self.k is not None and self.steps == 0 else {})


def least_stable_mu(lam: float) -> float:
    """The most negative mu at which the filter is stable, for lam from 0 to 1."""
    return -math.inf if lam == 0.5 else (1 - 1 / abs(1 - 2 * lam)) / 2
