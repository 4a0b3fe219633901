"""Distributes the queries of a tree walk over warps and launches.

Each warp takes a run of consecutive queries. Without a watchdog, one launch takes them all. With one, a
launch must be short even if every query reads the whole tree, so a large tree would leave room for only a few
queries in each. Instead, a first pass gives each query a budget of nodes to visit, which is enough for nearly
all. Those that exhaust it stay pending, and start again in further passes with larger budgets.
"""

from typing import Any

import torch

from workbench.cuda import launch
from workbench.cuda.device import num_processors
from workbench.cuda.launch import Kernel, ceil_div, tensor_or_null

_MAX_RUN_LENGTH = 16
_RUNS_PER_PROCESSOR = 256  # Enough that the last few to finish leave little of the device idle.
_MAX_SINGLE_PASS_LAUNCHES = 64
_FIRST_BUDGET = 512  # A usual query visits 10 to 30 nodes.
_BUDGET_GROWTH = 8
_UNLIMITED = 2**31 - 1


def launch_walks(
    kernel: Kernel, shape: tuple[int, int], leaves: int, work: tuple[int, int], *args: Any, **options: Any
) -> None:
    """Run `kernel(first_program, pending, budget, run, *args)` until every query is answered.

    The kernel must begin with `traversal.pending_query_range` and end with `traversal.update_pending`.

    Args:
        shape: The number of items, and of queries in each.
        leaves: The number of leaves in each item's tree.
        work: The fixed work of a query, and the work for each node that it visits.
    """
    (items, queries), (fixed_work, visit_work), device = shape, work, args[0].device
    rows, worst_work = launch.rows_per_program(queries, 1), fixed_work + leaves * visit_work
    per_launch = launch.programs_per_launch(device, worst_work)
    if items * queries <= _MAX_SINGLE_PASS_LAUNCHES * per_launch or leaves <= 2 * _FIRST_BUDGET:
        run = _run_length(min(items * queries, per_launch), device)
        programs, no_mask = items * ceil_div(queries, rows * run), tensor_or_null(None, torch.bool, device)
        kernel.launch(
            programs, rows * run * worst_work, no_mask, _UNLIMITED, run, *args, ROWS=rows, **options
        )
        return
    pending = torch.ones(items * ceil_div(queries, rows), dtype=torch.bool, device=device)
    for budget in _budgets(leaves):
        max_work = fixed_work + min(budget, leaves) * visit_work
        needed = None if budget == _FIRST_BUDGET else pending
        kernel.launch(
            len(pending), rows * max_work, pending, budget, 1, *args, needed=needed, ROWS=rows, **options
        )


def _run_length(queries: int, device: torch.device) -> int:
    """How many of a launch's `queries` one warp takes in turn."""
    return min(max(queries // (num_processors(device) * _RUNS_PER_PROCESSOR), 1), _MAX_RUN_LENGTH)


def _budgets(leaves: int) -> list[int]:
    budgets = [_FIRST_BUDGET]
    while 2 * _BUDGET_GROWTH * budgets[-1] < leaves:
        budgets.append(_BUDGET_GROWTH * budgets[-1])
    return [*budgets, _UNLIMITED]
