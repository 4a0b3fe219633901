"""The gradient of a loss on the smoothed mesh with respect to the input, as colour and as needles."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import ipywidgets
import numpy as np
from torch import Tensor

from workbench.diagnostics import gradient_flow
from workbench.mesh import Mesh
from workbench.ops import chamfer, laplacian_loss, laplacian_smooth
from workbench.view import markup, palette
from workbench.view.controls import on_change, panel, styled
from workbench.view.frame import Floats, Indices, lengths
from workbench.view.outcome import Latest, Outcome
from workbench.view.panels.smoothing import Smoother
from workbench.view.placement import Placement
from workbench.view.scene import Layer, Lines, LogScale
from workbench.view.subject import Subject, as_array

Loss = Callable[[Mesh], Tensor | Mapping[str, Tensor]]

# In radii of the frame: the most that the longest needle measures, and the grid that thins them out.
_LONGEST_NEEDLE = 0.4
_NEEDLE_SPACING = 0.12
# So few vertices could be overlooked as colour alone, so they get a marker each as well.
_FEW = 100


@dataclass(frozen=True)
class GradientPicture:
    """What the gradient adds to a scene: each vertex's place on the colour scale, and layers of its own."""

    levels: Floats | None = None
    scale: LogScale | None = None
    layers: list[Layer] = field(default_factory=list)


class GradientsPanel:
    def __init__(
        self, subject: Subject, loss: Loss | None, target: Tensor | None, refresh: Callable[[], None]
    ) -> None:
        self._mesh = subject.mesh
        self._latest: Latest[tuple[float, Floats]] = Latest()
        self._losses: dict[str, Loss | None] = {}
        if loss is not None:
            self._losses["Your loss"] = loss
        if target is not None:
            self._losses["Chamfer to the target"] = lambda mesh: chamfer(
                mesh.verts, target, nan_policy="omit"
            )
        self._losses["Roughness"] = None

        self._choice = ipywidgets.Dropdown(options=list(self._losses), description="Loss")
        self._colour = ipywidgets.ToggleButton(True, description="Colour")
        self._needles = ipywidgets.ToggleButton(True, description="Lines")
        self._legend = ipywidgets.HTML()
        switches = styled(ipywidgets.HBox([self._colour, self._needles]), "wb-switch")
        self.widget = panel("Gradients", self._choice, self._legend, beside_title=switches)
        for control in self._choice, self._colour, self._needles:
            on_change(control, lambda _: refresh())

    def update(self, placement: Placement, smoother: Smoother | None) -> tuple[GradientPicture, Outcome]:
        """Draw the gradient through `smoother`, which is None if the smoothing has failed."""
        outcome: Outcome[tuple[float, Floats]] = Outcome()
        wanted = self._colour.value or self._needles.value
        if wanted and smoother is not None:
            outcome = self._latest.get((smoother, self._choice.value), lambda: self._differentiate(smoother))
        if outcome.value is None:
            self._legend.value = markup.note(
                "No gradient, because of the error." if wanted else "Not computed."
            )
            return GradientPicture(), outcome
        return self._draw(placement, *outcome.value), outcome

    def _differentiate(self, smoother: Smoother) -> tuple[float, Floats]:
        loss = self._losses[self._choice.value]
        terms: list[Tensor] = []

        def through_smoothing(mesh: Mesh) -> Tensor | Mapping[str, Tensor]:
            smoothed = smoother(mesh)
            result = _roughness(smoothed, smoother.k) if loss is None else loss(smoothed)
            terms.extend(result.values() if isinstance(result, Mapping) else [result])
            return result

        grad = gradient_flow(through_smoothing, self._mesh).grad
        return sum(term.item() for term in terms), as_array(grad)

    def _draw(self, placement: Placement, value: float, grad: Floats) -> GradientPicture:
        with np.errstate(over="ignore"):
            sizes = lengths(grad)
        finite = np.isfinite(sizes)
        moving = np.flatnonzero(finite & (sizes > 0))
        largest = f"; largest |gradient| {sizes[moving].max():.2g}" if len(moving) else ""
        rows = [markup.note(f"Loss {value:.3g}{largest}")]
        levels, scale = np.where(finite, 0.0, np.nan), None
        layers: list[Layer] = []

        if self._colour.value and len(moving):
            scale = LogScale.spanning("|gradient|", sizes[moving])
            levels[moving] = scale.levels(sizes[moving])
            rows.append(markup.colour_bar(scale))
        if self._needles.value and len(drawable := moving[placement.shown[moving]]):
            ids = _largest_per_cell(placement, drawable, sizes)
            factor = _round_down(_LONGEST_NEEDLE * placement.frame.radius / float(sizes[ids].max()))
            layers += _needles(placement.positions[ids], -factor * grad[ids])
            rows.append(markup.needle_key(f"Length {factor:g} \N{MULTIPLICATION SIGN} |gradient|"))
            rows.append(markup.note(f"Violet is downhill. {len(ids):,} of {len(drawable):,} drawn."))
        if zeros := int((placement.shown & (sizes == 0)).sum()):
            rows.append(markup.note(f"Exactly zero at {zeros:,} of {len(sizes):,} vertices."))
        if len(broken := np.flatnonzero(~finite)):
            label = "NaN or infinite gradients"
            rows.append(markup.key(palette.NONFINITE_GRADIENT, label, f"{len(broken):,}"))
            if len(broken) <= _FEW:
                layers.append(placement.vertex_marks(label, broken, palette.NONFINITE_GRADIENT))
        self._legend.value = "".join(rows)
        return GradientPicture(levels if self._colour.value else None, scale, layers)


def _roughness(mesh: Mesh, k: int | None) -> Tensor:
    """The mean squared distance of a vertex from the mean of its neighbours, on edges or the k nearest."""
    if k is None:
        return laplacian_loss(mesh, nan_policy="omit")
    points = Mesh(mesh.verts[mesh.verts.isfinite().all(-1)])
    means = laplacian_smooth(points, lam=1.0, steps=1, k=k)
    return (means.verts - points.verts).square().sum(-1).mean()


def _largest_per_cell(placement: Placement, ids: Indices, sizes: Floats) -> Indices:
    """One of these vertices for each cell of a grid: a needle on every vertex would hide the mesh."""
    ids = ids[np.argsort(-sizes[ids])]
    cells = (placement.frame.normalised(placement.positions[ids]) // _NEEDLE_SPACING).astype(np.int64)
    return ids[np.unique(cells @ [1 << 20, 1 << 10, 1], return_index=True)[1]]


def _needles(positions: Floats, descent: Floats) -> list[Layer]:
    """Segments centred on the vertices, like compass needles: one that points inwards still shows a half."""
    return [
        Lines(name, np.stack([positions, positions + half], axis=1), colour, width=2)
        for name, half, colour in [
            ("Uphill", -descent / 2, palette.UPHILL),
            ("Downhill", descent / 2, palette.DOWNHILL),
        ]
    ]


def _round_down(number: float) -> float:
    """The largest of 1, 2 or 5 times a power of ten that is not above `number`, within float64's range."""
    leading, exponent = f"{min(number, 1e308):.15e}".split("e")
    return float(f"{max(step for step in (0, 1, 2, 5) if step <= float(leading))}e{exponent}")
