"""One call of a smoothing operator: making it, writing it down, and what it does to each frequency."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench.mesh import Mesh
from workbench.ops import bilateral_smooth, implicit_smooth, laplacian_smooth, taubin_smooth
from workbench.ops.smoothing import smooth_with_hook
from workbench.ops.smoothing_steps import StepHook
from workbench.view.model.arrays import Floats


class Method(NamedTuple):
    """An operator, and those of the explorer's settings that it takes."""

    operator: Callable[..., Any]
    options: tuple[str, ...]


METHODS = {
    "taubin": Method(taubin_smooth, ("lam", "mu", "steps", "pin", "k", "weighting")),
    "laplacian": Method(laplacian_smooth, ("lam", "steps", "pin", "k", "weighting")),
    "implicit": Method(implicit_smooth, ("lam", "pin", "k", "weighting")),
    "bilateral": Method(bilateral_smooth, ("sigma", "steps", "pin")),
}


@dataclass(frozen=True)
class Smoother:
    """An option that the method does not take has its default. Without `k` it follows the mesh's edges."""

    method: str
    lam: float = 0.0
    mu: float = 0.0
    sigma: float = 0.0
    steps: int = 1
    weighting: str = "uniform"
    pin: str | None = None
    k: int | None = None

    def __call__(self, mesh: Mesh, **overrides: Any) -> Mesh:
        return METHODS[self.method].operator(mesh, nan_policy="omit", **self._cheapest_options() | overrides)

    def with_hook(self, mesh: Mesh, after_step: StepHook) -> Mesh:
        """As a call, but it hands over the vertices after each of `num_stages`."""
        if self.is_explicit:
            smoothed = smooth_with_hook(mesh, after_step, **self._cheapest_options())
            assert isinstance(smoothed, Mesh)
            return smoothed
        smoothed = self(mesh)
        if self.num_stages:
            after_step(1, smoothed.verts)
        return smoothed

    def code(self, mesh: str, policy: str) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._options().items())
        return f"wb.{METHODS[self.method].operator.__name__}({mesh}, {arguments}{policy})".replace("'", '"')

    def gain(self, frequencies: Floats) -> Floats:
        """What a wave is multiplied by, given its eigenvalue of the Laplacian, from 0 to 2.

        The bilateral filter is not linear, and has none.
        """
        with np.errstate(all="ignore"):
            if self.method == "implicit":
                return 1 / (1 + self.lam * frequencies)
            return ((1 - self.lam * frequencies) * (1 - self.mu * frequencies)) ** self.steps

    @property
    def is_explicit(self) -> bool:
        """Whether it repeats steps towards the mean of the neighbors."""
        return self.method in ("taubin", "laplacian")

    @property
    def num_stages(self) -> int:
        """Each step of an explicit filter is a stage. Any other filter is one as a whole."""
        return self.steps if self.is_explicit else min(self.steps, 1)

    @property
    def changes_nothing(self) -> bool:
        return self.steps == 0 or self.lam == self.mu == self.sigma == 0

    @property
    def pass_band(self) -> float | None:
        """The frequency up to which Taubin's filter keeps every wave. None if there is no such limit."""
        return 1 / self.lam + 1 / self.mu if 0 < self.lam < -self.mu else None

    @property
    def is_unstable(self) -> bool:
        """Whether the finest noise grows at every step."""
        return self.is_explicit and abs((1 - 2 * self.lam) * (1 - 2 * self.mu)) > 1

    def _options(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in METHODS[self.method].options}
        return {name: value for name, value in options.items() if value not in (None, "uniform")}

    def _cheapest_options(self) -> dict[str, Any]:
        """The operator builds the neighbor graph even when no step uses it."""
        return self._options() | ({"k": 1} if self.k is not None and self.steps == 0 else {})


def least_stable_mu(lam: float) -> float:
    """The most negative mu at which the filter is stable, for lam from 0 to 1."""
    return -math.inf if lam == 0.5 else (1 - 1 / abs(1 - 2 * lam)) / 2
