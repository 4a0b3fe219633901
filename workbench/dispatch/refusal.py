"""Raising from inside an operator, since a Python `if` on values fails under vmap and compile."""

from torch import Tensor

from workbench.dispatch.library import operator
from workbench.problems import explain


@operator(
    "refuse(Tensor bad, Tensor? offsets, Tensor? labels, str function, str problem, str name, SymInt size)"
    " -> Tensor",
    fake=lambda bad, *_: bad.new_empty(()),
    core_dims=(1, None, 1),
    batched_result=False,
    capturable=False,
)
def refuse(
    bad: Tensor,
    offsets: Tensor | None,
    labels: Tensor | None,
    function: str,
    problem: str,
    name: str,
    size: int,
) -> Tensor:
    """Raise a GeometryError if any of `bad` (..., M) is set; see `problems.explain` for the rest.

    Returns False. A compiled graph keeps the check only if its results depend on that.
    """
    if bad.any():
        raise explain(bad, offsets, labels, function, problem, name, size)
    return bad.new_zeros(())
