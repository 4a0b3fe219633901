"""The result of `gradient_flow`: what it flags, and how it prints."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from workbench.checkpoints import State, make_state, public_class, read_state
from workbench.checks import counted, nonfinite_points
from workbench.diagnostics.outliers import is_exploding, stable_norm
from workbench.diagnostics.snapshots import Aside
from workbench.diagnostics.table import Table
from workbench.mesh import Mesh, MeshBatch
from workbench.torch_internals import register_pytree_node

# Two terms conflict below this cosine. Terms cancel where less than this share of their lengths is left.
_CONFLICT, _LEFT_OVER = -0.25, 0.25

_ADVICE = {
    "nonfinite": "Non-finite at {}. Run the loss and its backward() under wb.trace_nan() to find the line.",
    "exploding": "Exploding at {}. Look there for slivers, or for a division by a length near zero.",
    "zero": "Zero at {}: at an optimum, or out of the loss's reach (unsampled, unreferenced or detached).",
    "cancelling": "The terms cancel at {}, so their weights decide what happens there.",
}


@public_class()
@dataclass(frozen=True, eq=False, repr=False)
class GradientFlow:
    """The gradients that `gradient_flow` found. Print it to compare the terms and see what is flagged.

    Attributes:
        grad: (..., V, 3) the gradient of the whole loss, in the dtype of the vertices.
        terms: Each term's name and its gradient (..., V, 3). A scalar loss is one term, named "loss".
        losses: Each term's name and its value, as a detached scalar.

    Example:
        >>> wb.gradient_flow(lambda mesh: mesh.verts.square().sum(), [[1, 0, 0], [3, 4, 0], [0, 0, 2]])
        Gradient flow to 3 vertices
          Term  Value  Median norm  Largest norm  At vertex  Zero  Exploding  Non-finite
          loss  30     4            10            1          0     0          0
    """

    grad: Tensor
    terms: dict[str, Tensor]
    losses: dict[str, Tensor]
    _mesh: Mesh | MeshBatch  # A snapshot, for viewers.

    @property
    def flags(self) -> dict[str, Tensor]:
        """Masks (..., V) of the vertices whose gradient deserves a look.

        "nonfinite" and "zero" are what they say. "exploding" is 100 times longer than three in four of the
        non-zero gradients. "cancelling" is where the terms add up to under a quarter of their lengths.
        """
        apart = torch.stack([stable_norm(grad) for grad in self.terms.values()]).sum(0)
        # Terms that cancel would make any other gradient look large, so their own lengths set the scale.
        return {**gradient_flags(self.grad, apart), "cancelling": stable_norm(self.grad) < _LEFT_OVER * apart}

    @property
    def conflicts(self) -> dict[tuple[str, str], float]:
        """The pairs of terms that pull against each other, with their gradients' cosine, below -0.25."""
        pairs = combinations(self.terms, 2)
        cosines = {(a, b): _cosine(self.terms[a], self.terms[b]) for a, b in pairs}
        return {pair: cosine for pair, cosine in cosines.items() if cosine < _CONFLICT}

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def __getstate__(self) -> State:
        return make_state(grad=self.grad, terms=self.terms, losses=self.losses, mesh=self._mesh)

    def __setstate__(self, state: State) -> None:
        state = read_state(GradientFlow, state)
        GradientFlow.__init__(self, state["grad"], state["terms"], state["losses"], state["mesh"])

    def _table(self) -> Table:
        values, flags = {name: loss.item() for name, loss in self.losses.items()}, self.flags
        rows = [_summary(str(name), values[name], g, gradient_flags(g)) for name, g in self.terms.items()]
        if len(rows) > 1:
            rows.append(_summary("(total)", sum(values.values()), self.grad, flags))
        counts = {flag: int(mask.sum()) for flag, mask in flags.items()}
        notes = [
            text.format(counted(counts[f], "vertex", "vertices")) for f, text in _ADVICE.items() if counts[f]
        ]
        notes += [
            f"{a!r} and {b!r} pull against each other (cosine {c:.2f})."
            for (a, b), c in self.conflicts.items()
        ]
        notes += ["See where with wb.show(flow)."] if notes else []
        size = " x ".join(f"{length:,}" for length in self.grad.shape[:-1])
        return Table(
            f"Gradient flow to {size} {'vertex' if size == '1' else 'vertices'}",
            ["Term", "Value", "Median norm", "Largest norm", "At vertex", "Zero", "Exploding", "Non-finite"],
            rows,
            footer="\n".join(notes),
        )


def gradient_flags(grad: Tensor, peers: Tensor | None = None) -> dict[str, Tensor]:
    """The masks (..., V) "nonfinite", "zero" and "exploding" of one gradient (..., V, 3).

    `peers` are the lengths to judge an explosion by, if not the gradient's own.
    """
    norms = stable_norm(grad)
    large = is_exploding(norms, norms if peers is None else peers)
    return {"nonfinite": nonfinite_points(grad), "zero": norms == 0, "exploding": large}


def _cosine(a: Tensor, b: Tensor) -> float:
    """Over the vertices where both are finite. NaN if either is zero there."""
    finite = ~(nonfinite_points(a) | nonfinite_points(b))
    if not finite.any():
        return torch.nan
    a, b = (grad.detach()[finite].cpu().double().flatten() for grad in (a, b))
    a, b = a / a.abs().max(), b / b.abs().max()
    return float(a @ b / (a.norm() * b.norm()))


def _summary(name: str, value: float, grad: Tensor, flags: dict[str, Tensor]) -> list[str]:
    norms = stable_norm(grad).cpu()
    counts = [f"{int(flags[flag].sum()):,}" for flag in ("zero", "exploding", "nonfinite")]
    bad = flags["nonfinite"].cpu()
    if bad.all():
        return [name, f"{value:.3g}", "-", "-", "-", *counts]
    where = torch.unravel_index(norms.masked_fill(bad, -1).argmax(), norms.shape)
    vertex = ", ".join(str(int(index)) for index in where)
    return [name, f"{value:.3g}", f"{norms[~bad].median():.3g}", f"{norms[where]:.3g}", vertex, *counts]


def _flatten(flow: GradientFlow) -> tuple[list[Any], Aside]:
    return [flow.grad, flow.terms, flow.losses], Aside(flow._mesh)


def _unflatten(children: Any, aside: Aside) -> GradientFlow:
    grad, terms, losses = children
    return GradientFlow(grad, terms, losses, aside.mesh)


register_pytree_node(GradientFlow, _flatten, _unflatten, serialized_type_name="workbench.GradientFlow")
