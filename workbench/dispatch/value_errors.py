"""Raising errors about values from inside an operator, since a Python `if` fails under vmap and compile."""

from torch import Tensor

from workbench.dispatch.custom_op import custom_op
from workbench.problems import geometry_error


@custom_op(
    "refuse(Tensor bad, Tensor? offsets, Tensor? labels, str function, str problem, str name, SymInt size)"
    " -> Tensor",
    fake=lambda bad, *_: bad.new_empty(()),
    core_dims=(1, None, 1),
    batched_result=False,
    capturable=False,
)
def raise_if_any(
    bad: Tensor,
    offsets: Tensor | None,
    labels: Tensor | None,
    function: str,
    problem: str,
    name: str,
    size: int,
) -> Tensor:
    """Raise a GeometryError if any of `bad` (..., M) is set; see `problems.geometry_error` for the rest.

    Otherwise it returns a scalar False. A compiler deletes the check unless some result depends on that.
    """
    if bad.any():
        raise geometry_error(bad, offsets, labels, function, problem, name, size)
    return bad.new_zeros(())
