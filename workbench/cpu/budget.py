"""Counting the steps of a search, so that it can leave its remaining queries to a better one."""

from typing import NamedTuple

import numpy as np

from workbench.cpu.jit import inline

PENDING = -2  # The result of a query that has not been searched yet.

_EXCESS, _QUERIES = range(2)  # The entries of `Budget.counts`.


class Budget(NamedTuple):
    """A step is a visit to a node, or one face of a vectorized leaf: some 20 ns.

    Attributes:
        allowance: The steps that each query may take.
        max_excess: By how many steps a run of queries may exceed its allowances.
        counts: (2,) the excess of the current run, and its number of queries. Threads share them without a
            lock, since they decide only which search finds a result.
    """

    allowance: int
    max_excess: int
    counts: np.ndarray


def new_budget(allowance: int, max_excess: int) -> Budget:
    return Budget(allowance, max_excess, np.zeros(2, np.int64))


def steps_per_query(budget: Budget) -> int:
    """The mean of the queries that have spent a budget."""
    return budget.allowance + int(budget.counts[_EXCESS]) // max(int(budget.counts[_QUERIES]), 1)


@inline
def is_spent(budget: Budget) -> bool:
    return bool(budget.counts[_EXCESS] > budget.max_excess)


@inline
def charge(budget: Budget, steps: int) -> None:
    """Count one query's steps. Most write nothing, so that the threads do not contend for the counts."""
    excess = budget.counts[_EXCESS]
    if (excess or steps > budget.allowance) and not is_spent(budget):
        budget.counts[_QUERIES] = budget.counts[_QUERIES] + 1 if excess else 1
        budget.counts[_EXCESS] = max(excess + steps - budget.allowance, 0)
