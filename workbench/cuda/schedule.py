"""Sharing out the queries of a tree walk among warps and launches.

Without a watchdog, one launch takes them all. With one, a launch must be short even if every query reads the
whole tree, so a large tree would leave room for only a few queries in each. Instead, a first pass lets each
query visit a limited number of nodes, which is enough for nearly all. Those that run out are left pending,
and start again in further passes with ever larger budgets.
"""

from typing import Any

import torch

from workbench.cuda import launch
from workbench.cuda.device import processors
from workbench.cuda.launch import Kernel, ceil_div, optional

_LONGEST_RUN = 16
_RUNS_PER_PROCESSOR = 256  # Enough that the last few to finish leave little of the device idle.
_FEW_LAUNCHES = 64
_FIRST_BUDGET = 512  # A usual query visits 10 to 30 nodes.
_GROWTH = 8
_UNLIMITED = 2**31 - 1


def launch_walks(
    kernel: Kernel, shape: tuple[int, int], leaves: int, work: tuple[int, int], *args: Any, **options: Any
) -> None:
    """Run `kernel(first, pending, budget, run, *args)`, which begins with `traversal.pending_run`.

    Args:
        shape: The number of items, and of queries about each.
        work: What a query costs in any case, and for each node that it visits.
    """
    (items, queries), (fixed, per_visit), device = shape, work, args[0].device
    rows, worst = launch.rows_per_program(queries, 1), fixed + leaves * per_visit
    at_once = launch.programs_per_launch(device, worst)
    if items * queries <= _FEW_LAUNCHES * at_once or leaves <= 2 * _FIRST_BUDGET:
        run = _run_length(min(items * queries, at_once), device)
        programs, all_of_them = items * ceil_div(queries, rows * run), optional(None, torch.bool, device)
        kernel.launch(programs, rows * run * worst, all_of_them, _UNLIMITED, run, *args, ROWS=rows, **options)
        return
    pending = torch.ones(items * ceil_div(queries, rows), dtype=torch.bool, device=device)
    for budget in _budgets(leaves):
        most = fixed + min(budget, leaves) * per_visit
        needed = None if budget == _FIRST_BUDGET else pending
        kernel.launch(
            len(pending), rows * most, pending, budget, 1, *args, needed=needed, ROWS=rows, **options
        )


def _run_length(queries: int, device: torch.device) -> int:
    """How many of a launch's `queries` one warp takes in turn."""
    return min(max(queries // (processors(device) * _RUNS_PER_PROCESSOR), 1), _LONGEST_RUN)


def _budgets(leaves: int) -> list[int]:
    budgets = [_FIRST_BUDGET]
    while 2 * _GROWTH * budgets[-1] < leaves:
        budgets.append(_GROWTH * budgets[-1])
    return [*budgets, _UNLIMITED]
