"""A warm fitting step stays within its budget of operators and synchronizations."""

from itertools import product

import pytest
import torch

from benchmarks import fitting_counts
from benchmarks.fitting_counts import MOST_OPERATORS, POLICIES, PUBLIC_CALLS, OperatorLog, fitting_step
from tests.cuda.support import interpreter_only
from workbench.dispatch.neighbors import search

# Batches need some more views and sums, but no number of them that grows with the batch.
MOST_OF_EVERYTHING = {"a Mesh": MOST_OPERATORS, "batched vertices": 160, "a MeshBatch": 180}


@interpreter_only
def test_operators_launches_and_synchronizations_on_a_fake_device():
    pytest.importorskip("triton")
    counts = fitting_counts.count_steps()
    assert set(counts) == set(product(MOST_OF_EVERYTHING, POLICIES))
    for (subject, policy), step in counts.items():
        assert 0 < step.operators <= MOST_OPERATORS, (subject, policy)
        assert step.operators < step.everything <= MOST_OF_EVERYTHING[subject], (subject, policy)
        assert step.synchronizations == (PUBLIC_CALLS if policy == "raise" else 0), (subject, policy)


@pytest.mark.parametrize("policy", POLICIES)
def test_operators_on_the_cpu_views_included(policy):
    step = fitting_step("a Mesh", policy, torch.device("cpu"))
    step()
    with OperatorLog() as log:
        step()
    assert 0 < len(log.operators) <= MOST_OPERATORS


def test_the_log_sees_inside_our_own_operators():
    points = torch.rand(5, 3)
    outer, inner = OperatorLog(), OperatorLog(inner=True)
    for log in (outer, inner):
        with log:
            search(points, None, points, None, 1, "sqeuclidean", None)
    assert len(outer.operators) == 1 < len(inner.operators)
