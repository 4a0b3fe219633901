"""Taubin and Laplacian smoothing, with their sliders."""

from collections.abc import Callable
from dataclasses import dataclass

import ipywidgets
import traitlets

from workbench.mesh import Mesh
from workbench.ops import laplacian_smooth, taubin_smooth
from workbench.view import markup
from workbench.view.controls import Knob, on_change, panel, styled
from workbench.view.outcome import Latest, Outcome
from workbench.view.subject import Subject


@dataclass(frozen=True)
class Smoother:
    """A call of a smoothing operator. Without `mu` it is Laplacian; without `k` it follows the edges."""

    lam: float
    mu: float | None
    steps: int
    k: int | None

    def __call__(self, mesh: Mesh) -> Mesh:
        if self.mu is None:
            return laplacian_smooth(mesh, lam=self.lam, steps=self.steps, k=self.k, nan_policy="omit")
        return taubin_smooth(mesh, lam=self.lam, mu=self.mu, steps=self.steps, k=self.k, nan_policy="omit")


class SmoothingPanel:
    def __init__(self, subject: Subject, settings: traitlets.HasTraits, refresh: Callable[[], None]) -> None:
        self._subject, self._settings = subject, settings
        self._latest: Latest[Mesh] = Latest()
        self._method = styled(ipywidgets.ToggleButtons(options=["Taubin", "Laplacian"]), "wb-switch")
        lam = Knob(settings, "lam", "λ", 0, 1, per_unit=100)
        mu = Knob(settings, "mu", "μ", -1, 0, per_unit=100)
        steps = Knob(settings, "steps", "Steps", 0, 100)
        rows = [lam.widget, mu.widget, steps.widget]
        if subject.is_cloud:
            rows.append(ipywidgets.HTML(markup.note("Over each point's K nearest neighbours.")))
        self.widget = panel("Smoothing", *rows, beside_title=self._method)
        on_change(self._method, lambda method: mu.enable(method == "Taubin"))
        on_change(self._method, lambda _: refresh())

    @property
    def smoother(self) -> Smoother:
        """The call that the controls now stand for."""
        now = self._settings.trait_values(setting=True)
        mu = now["mu"] if self._method.value == "Taubin" else None
        return Smoother(now["lam"], mu, now["steps"], now["k"] if self._subject.is_cloud else None)

    def outcome(self) -> Outcome[Mesh]:
        smoother = self.smoother
        return self._latest.get(smoother, lambda: smoother(self._subject.mesh))
