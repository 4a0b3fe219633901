"""No operator stays outside the contract, and the manual's table says what the contract tests."""

import inspect
from pathlib import Path

import workbench as wb
from tests.contract.operators import OPERATORS, RESIZING_OPERATORS

GRAPH_BUILDERS = {"knn_graph", "radius_graph"}  # test_packed.py holds their contract.


def public_name(op):
    return op.name.split(",")[0]


def test_everything_that_takes_a_nan_policy_is_under_contract():
    things = vars(wb)  # Without the names that load on first use, which need the widget libraries.
    from_ops = {
        name: x for name, x in things.items() if getattr(x, "__module__", "").startswith("workbench.ops")
    }
    # A class that can be pickled gives the package as its module.
    from_ops |= {name: things[name] for name in wb.ops.__all__}
    operators = {name for name, x in from_ops.items() if "nan_policy" in inspect.signature(x).parameters}
    assert operators == {public_name(op) for op in OPERATORS + RESIZING_OPERATORS} | GRAPH_BUILDERS
    assert from_ops.keys() - operators == {"Neighbors", "ClosestPoints", "Comparison", "Samples"}


def test_the_manual_has_a_row_for_each_operator():
    lines = (Path(__file__).parents[2] / "docs" / "pytorch.md").read_text().splitlines()
    expected = set()
    for op in OPERATORS:
        derivatives = "yes" if op.differentiable else "none"
        empty = "raises" if op.refuses_empty else "yes"
        cells = [f"`{public_name(op)}`", derivatives, "yes", derivatives, *["yes"] * 3, empty, "yes", "yes"]
        expected.add(f"| {' | '.join(cells)} |")
    for op in RESIZING_OPERATORS:
        derivatives = "yes" if op.differentiable else "none"
        mapped = "yes" if op.sized_by_faces else "raises"
        cells = [f"`{public_name(op)}`", derivatives, mapped, derivatives, "raises", *["yes"] * 5]
        expected.add(f"| {' | '.join(cells)} |")
    assert {line for line in lines if line.startswith("| `") and line.count("|") == 11} == expected
