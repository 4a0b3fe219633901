"""The result of `gradient_flow`: what it flags, and how it prints."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from workbench.checkpoints import State, make_state, public_class, read_state
from workbench.checks import counted, nonfinite_points
from workbench.diagnostics.outliers import is_exploding, stable_norm
from workbench.diagnostics.snapshots import SnapshotContext
from workbench.diagnostics.table import SummaryTable
from workbench.mesh import Mesh, MeshBatch
from workbench.torch_internals import register_pytree_node

# Two terms conflict if the cosine between their gradients is below this.
_CONFLICT_COSINE = -0.25
# Terms cancel where the norm of their sum is below this fraction of the sum of their norms.
_CANCELLATION_FRACTION = 0.25

_ADVICE_BY_FLAG = {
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
    _mesh: Mesh | MeshBatch  # A snapshot. Viewers get it from `flow_snapshot`.

    @property
    def flags(self) -> dict[str, Tensor]:
        """Masks (..., V) of the vertices whose gradient deserves a look.

        "nonfinite" marks NaN and infinity, and "zero" exact zeros. "exploding" marks gradients that are 100
        times longer than three in four of the non-zero ones. "cancelling" marks where the terms add up to
        under a quarter of the sum of their lengths.
        """
        sum_of_norms = torch.stack([stable_norm(grad) for grad in self.terms.values()]).sum(0)
        is_cancelling = stable_norm(self.grad) < _CANCELLATION_FRACTION * sum_of_norms
        # Terms that cancel would make any other gradient look large, so their own lengths set the scale.
        return {**_gradient_flags(self.grad, sum_of_norms), "cancelling": is_cancelling}

    @property
    def conflicts(self) -> dict[tuple[str, str], float]:
        """The pairs of terms that pull against each other, with their gradients' cosine, below -0.25."""
        pairs = combinations(self.terms, 2)
        cosines = {(a, b): _cosine(self.terms[a], self.terms[b]) for a, b in pairs}
        return {pair: cosine for pair, cosine in cosines.items() if cosine < _CONFLICT_COSINE}

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def __getstate__(self) -> State:
        return make_state(grad=self.grad, terms=self.terms, losses=self.losses, mesh=self._mesh)

    def __setstate__(self, state: State) -> None:
        state = read_state(GradientFlow, state)
        GradientFlow.__init__(self, state["grad"], state["terms"], state["losses"], state["mesh"])

    def _table(self) -> SummaryTable:
        losses = {name: loss.item() for name, loss in self.losses.items()}
        flags = self.flags
        rows = [
            _table_row(str(name), losses[name], grad, _gradient_flags(grad))
            for name, grad in self.terms.items()
        ]
        if len(rows) > 1:
            rows.append(_table_row("(total)", sum(losses.values()), self.grad, flags))
        notes = []
        for flag, advice in _ADVICE_BY_FLAG.items():
            if count := int(flags[flag].sum()):
                notes.append(advice.format(counted(count, "vertex", "vertices")))
        for (a, b), cosine in self.conflicts.items():
            notes.append(f"{a!r} and {b!r} pull against each other (cosine {cosine:.2f}).")
        if notes:
            notes.append("See where with wb.show(flow).")
        size_text = " x ".join(f"{length:,}" for length in self.grad.shape[:-1])
        return SummaryTable(
            f"Gradient flow to {size_text} {'vertex' if size_text == '1' else 'vertices'}",
            ["Term", "Value", "Median norm", "Largest norm", "At vertex", "Zero", "Exploding", "Non-finite"],
            rows,
            footer="\n".join(notes),
        )


def flow_snapshot(flow: GradientFlow) -> Mesh | MeshBatch:
    """The copy on the CPU of the mesh at which the gradients were taken, for viewers."""
    return flow._mesh


def _gradient_flags(grad: Tensor, reference_norms: Tensor | None = None) -> dict[str, Tensor]:
    """The masks (..., V) "nonfinite", "zero" and "exploding" of one gradient (..., V, 3).

    An explosion is judged against `reference_norms` (..., V), which by default are the gradient's own.
    """
    norms = stable_norm(grad)
    exploding = is_exploding(norms, norms if reference_norms is None else reference_norms)
    return {"nonfinite": nonfinite_points(grad), "zero": norms == 0, "exploding": exploding}


def _cosine(a: Tensor, b: Tensor) -> float:
    """The cosine between two gradients, over the vertices where both are finite. NaN if either is zero."""
    finite = ~(nonfinite_points(a) | nonfinite_points(b))
    if not finite.any():
        return torch.nan
    a, b = (grad.detach()[finite].cpu().double().flatten() for grad in (a, b))
    a, b = a / a.abs().max(), b / b.abs().max()  # So that their squares cannot overflow.
    return float(a @ b / (a.norm() * b.norm()))


def _table_row(name: str, loss: float, grad: Tensor, flags: dict[str, Tensor]) -> list[str]:
    norms = stable_norm(grad).cpu()
    counts = [f"{int(flags[flag].sum()):,}" for flag in ("zero", "exploding", "nonfinite")]
    nonfinite = flags["nonfinite"].cpu()
    if nonfinite.all():
        return [name, f"{loss:.3g}", "-", "-", "-", *counts]
    largest = torch.unravel_index(norms.masked_fill(nonfinite, -1).argmax(), norms.shape)
    vertex = ", ".join(str(int(index)) for index in largest)
    return [
        name,
        f"{loss:.3g}",
        f"{norms[~nonfinite].median():.3g}",
        f"{norms[largest]:.3g}",
        vertex,
        *counts,
    ]


def _flatten(flow: GradientFlow) -> tuple[list[Any], SnapshotContext]:
    return [flow.grad, flow.terms, flow.losses], SnapshotContext(flow._mesh)


def _unflatten(children: Any, context: SnapshotContext) -> GradientFlow:
    grad, terms, losses = children
    return GradientFlow(grad, terms, losses, context.mesh)


register_pytree_node(GradientFlow, _flatten, _unflatten, serialized_type_name="workbench.GradientFlow")
