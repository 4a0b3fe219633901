"""Smoothing with a backward pass that keeps only positions. `ops.smoothing_steps` has the formula.

A half step is y_i = x_i + r_i m_i, where m_i is the sum of w_ij (x_j - x_i) over the sum T_i of the weights.
For the gradient g of y, let h_i = r_i g_i / T_i and c_i = h_i . m_i. The gradients are then:

    of r_i     g_i . m_i
    of w_ij    (h_i - h_j) . (x_j - x_i) - c_i - c_j
    of x_i     g_i, plus the sum of w_ij (h_j - h_i), plus what passes through inverse-distance weights

One pass over the vertices finds h and c, and a second finds the rest. Each number has one writer, so results
do not depend on threads.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.jit import as_array, as_flat_mask, inline, kernel, signed, unsigned
from workbench.cpu.simd import prefetch
from workbench.cpu.smoothing import (
    PREFETCH_DISTANCE,
    Adjacency,
    as_adjacency,
    for_all_vertices,
    neighbor_sum,
    run_pass,
)
from workbench.cpu.vectors import Vector, add_scaled, dot, scaled, subtract


def smooth_with_states(
    x: Tensor,
    adjacency: tuple[Tensor, Tensor, Tensor],
    weights: Tensor | None,
    inverse_distance: bool,
    rates: list[Tensor],
    pinned: Tensor | None,
    steps: int,
) -> tuple[Tensor, Tensor]:
    """`portable.smoothing.smooth`, and the positions (H, N, V, 3) before each of its H half steps."""
    values = as_array(x)
    graph = as_adjacency(adjacency), None if weights is None else as_array(weights), inverse_distance
    mask, factors = as_flat_mask(pinned), [as_array(rate) for rate in rates] * steps
    states, result = np.empty((len(factors), *values.shape), values.dtype), np.empty_like(values)
    states[0] = values
    for before, factor, after in zip(states, factors, [*states[1:], result], strict=True):
        run_pass(before, *graph, factor, mask, after)
    return torch.from_numpy(result), torch.from_numpy(states)


def smooth_backward(
    grad: Tensor,
    adjacency: tuple[Tensor, Tensor, Tensor],
    weights: Tensor | None,
    inverse_distance: bool,
    rates: list[Tensor],
    pinned: Tensor | None,
    steps: int,
    states: Tensor | None,
    for_weights: bool,
    for_rates: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the positions (N, V, 3), the fixed weights (N, E) and the R rates (R, N, V).

    The last two have a last dimension of 0 unless they are asked for. Without them, and with fixed weights,
    smoothing is linear and `states` may be None.
    """
    grad_x = as_array(grad).copy()
    (items, count, _), dtype = grad_x.shape, grad_x.dtype
    graph, edge_weights = as_adjacency(adjacency), None if weights is None else as_array(weights)
    min_squared_length = np.finfo(dtype).tiny if inverse_distance else None
    mask, factors = as_flat_mask(pinned), [as_array(rate) for rate in rates]
    no_positions = np.empty((items, 0, 3), dtype)
    table = np.empty((items, count, 4), dtype)
    grad_weights = np.zeros((items, weights.shape[1] if for_weights and weights is not None else 0), dtype)
    grad_rates = np.zeros((len(rates), items, count if for_rates else 0), dtype)
    for half_step in reversed(range(steps * len(rates))):
        x, which = no_positions if states is None else as_array(states[half_step]), half_step % len(rates)
        shared = x, graph, edge_weights, min_squared_length, grad_x, table
        for_all_vertices(partial(_scale, *shared, factors[which], mask, grad_rates[which]), graph, items)
        for_all_vertices(partial(_spread, *shared, grad_weights), graph, items)
    return torch.from_numpy(grad_x), torch.from_numpy(grad_weights), torch.from_numpy(grad_rates)


@kernel
def _scale(
    x: np.ndarray,
    graph: Adjacency,
    weights: np.ndarray | None,
    min_squared_length: float | None,
    grad: np.ndarray,
    table: np.ndarray,
    rates: np.ndarray,
    pinned: np.ndarray,
    grad_rates: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Write each vertex's h and c into `table` (N, V, 4), and add to `grad_rates` (N, V) unless it is empty.

    If the positions `x` are empty, c is 0.
    """
    count, zero, one = grad.shape[1], grad.dtype.type(0), grad.dtype.type(1)
    for item in range(start // count, (stop - 1) // count + 1):
        row, item_rates = item % len(graph.offsets), rates[item % len(rates)]
        grads, out = grad[item], table[item]
        offsets, neighbors, edge_ids = graph.offsets[row], graph.neighbors[row], graph.edge_ids[row]
        weight_row = 0 if weights is None else item % len(weights)
        weight_offset = 0 if weights is None else weight_row * weights.shape[1]
        for i in range(unsigned(max(start - item * count, 0)), unsigned(min(stop - item * count, count))):
            sx = sy = sz = total = zero
            if x.size:
                sx, sy, sz, total = neighbor_sum(
                    x[item], i, offsets, neighbors, edge_ids, weights, weight_offset, min_squared_length
                )
            elif weights is None:
                total = grad.dtype.type(offsets[i + unsigned(1)] - offsets[i])
            else:
                for entry in range(offsets[i], offsets[i + unsigned(1)]):
                    total += weights[weight_row, edge_ids[entry]]
            total = one if total == 0 else total
            g = (zero, zero, zero) if len(pinned) and pinned[unsigned(item * count) + i] else _row(grads, i)
            grad_rate = dot(g, (sx, sy, sz)) / total
            if grad_rates.size:
                grad_rates[item, i] += grad_rate
            factor = item_rates[min(i, unsigned(len(item_rates) - 1))] / total
            out[i, 0], out[i, 1], out[i, 2] = scaled(factor, g)
            out[i, 3] = factor * grad_rate


@kernel
def _spread(
    x: np.ndarray,
    graph: Adjacency,
    weights: np.ndarray | None,
    min_squared_length: float | None,
    grad: np.ndarray,
    table: np.ndarray,
    grad_weights: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Turn `grad` (N, V, 3) into the gradient before the half step, and add to `grad_weights` (N, E)."""
    count, zero, one = grad.shape[1], grad.dtype.type(0), grad.dtype.type(1)
    for item in range(start // count, (stop - 1) // count + 1):
        row, points, grads, rows = item % len(graph.offsets), x[item], grad[item], table[item]
        offsets, neighbors, edge_ids = graph.offsets[row], graph.neighbors[row], graph.edge_ids[row]
        weight_row = 0 if weights is None else item % len(weights)
        for i in range(unsigned(max(start - item * count, 0)), unsigned(min(stop - item * count, count))):
            h, c, sums = _row(rows, i), rows[i, 3], (zero, zero, zero)
            first, last = offsets[i], offsets[i + unsigned(1)]
            distance = unsigned(
                PREFETCH_DISTANCE if signed(last) + PREFETCH_DISTANCE <= len(neighbors) else 0
            )
            for entry in range(first, last):
                j, weight = neighbors[entry], one
                prefetch(rows, neighbors[entry + distance])
                prefetch(points, neighbors[entry + distance])
                if weights is not None:
                    prefetch(weights[weight_row], edge_ids[entry + distance])
                    weight = weights[weight_row, edge_ids[entry]]
                change = subtract(_row(rows, j), h)
                if min_squared_length is not None:
                    side = subtract(_row(points, j), _row(points, i))
                    squared = dot(side, side)
                    inverse = zero if squared <= min_squared_length else one / np.sqrt(squared)
                    weight *= inverse
                    # Along the unit vector, since the cube of a length could overflow or underflow.
                    unit = scaled(inverse, side)
                    sums = add_scaled(sums, -(dot(change, unit) + (c + rows[j, 3]) * inverse) * weight, unit)
                if grad_weights.size and i < j:
                    side = subtract(_row(points, j), _row(points, i))
                    grad_weights[item, edge_ids[entry]] -= dot(change, side) + c + rows[j, 3]
                sums = add_scaled(sums, weight, change)
            for axis in range(3):
                grads[i, axis] += sums[axis]


@inline
def _row(table: np.ndarray, i: int) -> Vector:
    """The first three numbers of a row, in the table's own precision."""
    return table[i, 0], table[i, 1], table[i, 2]
