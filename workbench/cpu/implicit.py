"""The linear system of implicit smoothing. `portable.implicit` defines it, and explains the deflation.

Here the preconditioner is an incomplete Cholesky factorization that changes only the diagonal. It takes a
fraction of the iterations, and each costs no more (Eisenstat, "Efficient implementation of a class of
preconditioned conjugate gradient methods", 1981). Vertices are renumbered breadth first, which makes each
component a range of rows, keeps neighbors close in memory, and suits the factorization. One thread solves
each component, so results do not depend on threads.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.jit import as_array, inline, kernel, unsigned
from workbench.cpu.threads import parallel_for, run_interruptibly
from workbench.cpu.vectors import Vector, add_scaled, dot, scaled, subtract

# The share of the dropped fill that is moved to the diagonal. All of it would make some pivots vanish.
_RELAXATION = 0.99
_MIN_STRENGTH = float(np.finfo(np.float64).eps) ** 2  # A vertex that is smoothed less than this is fixed.
_MIN_SIGNAL = 1e-12  # A first residual that is all drift but for this share of its square is only rounding.
_TINY = float(np.finfo(np.float64).tiny)
_GRAIN = 2000  # Vertices.
_MIN_LONG_JOB = 100_000  # Vertices.
_GROUP = 4  # Rows are padded to a multiple of this length, so that the loop over one is predictable.
_ZERO = 0.0, 0.0, 0.0


class _Graph(NamedTuple):
    """One item's adjacency. `weights` has a number for each edge, or none for all 1."""

    offsets: np.ndarray
    neighbors: np.ndarray
    edge_ids: np.ndarray
    weights: np.ndarray


class _Triangle(NamedTuple):
    """The weights from each row to its earlier neighbors, or to its later ones, in CSR form."""

    offsets: np.ndarray
    columns: np.ndarray
    weights: np.ndarray


class _Rows(NamedTuple):
    """A number (V,) for each row of the symmetric system, `masses * x - laplacian(x)`.

    Attributes:
        shares: The weights of the mean that each component keeps.
        swept_shares: Those after a forward substitution.
        inverse_pivots: 0 in a fixed row, which therefore stays 0.
        excess: The matrix's diagonal, less twice the pivot.
        column_sums: Those of the lower factor, which give a residual's sum from its forward substitution.
    """

    degrees: np.ndarray
    masses: np.ndarray
    shares: np.ndarray
    swept_shares: np.ndarray
    pivots: np.ndarray
    inverse_pivots: np.ndarray
    excess: np.ndarray
    column_sums: np.ndarray


class _Vectors(NamedTuple):
    """The iteration's state, each (V, 3). `residual` and `direction` are those of the split system."""

    solution: np.ndarray
    residual: np.ndarray
    direction: np.ndarray
    step: np.ndarray
    swept: np.ndarray


def implicit_solve(
    values: Tensor,
    adjacency: tuple[Tensor, Tensor, Tensor],
    weights: Tensor | None,
    diagonal: Tensor,
    rates: Tensor,
    transposed: bool,
    tolerance: float,
    max_iterations: int,
    laplacian: Callable[..., Tensor],
) -> tuple[Tensor, bool]:
    """See `portable.implicit.implicit_solve`. It computes in float64, and has no use for `laplacian`."""
    rhs, diagonals, factors = (as_array(x.double()) for x in (values, diagonal[..., 0], rates[..., 0]))
    offsets, neighbors, edge_ids = (as_array(part) for part in adjacency)
    edge_weights = np.empty((1, 0)) if weights is None else as_array(weights.double())
    graphs = offsets.view(np.uint64), neighbors.view(np.uint32), edge_ids.view(np.uint32), edge_weights
    out, has_failed = np.empty_like(rhs), np.zeros(1, np.bool_)
    settings = transposed, float(tolerance), max_iterations, has_failed

    def solve_items(start: int, stop: int) -> None:
        for item in range(start, stop):
            graph = _Graph(*(part[item % len(part)] for part in graphs))
            _solve_item(graph, rhs[item], diagonals[item], factors[item], settings, out[item])

    items, count, _ = rhs.shape
    try:
        run_interruptibly(
            lambda: parallel_for(solve_items, items, _GRAIN // count), is_long=count >= _MIN_LONG_JOB
        )
        return torch.from_numpy(out).to(values.dtype), not has_failed[0]
    finally:
        has_failed[0] = True  # After Ctrl-C, this stops the threads that are still iterating.


def _solve_item(
    graph: _Graph,
    values: np.ndarray,
    diagonal: np.ndarray,
    rates: np.ndarray,
    settings: tuple[bool, float, int, np.ndarray],
    out: np.ndarray,
) -> None:
    count, num_edges = len(values), int(graph.offsets[-1]) // 2
    order, ranks = np.empty(count, np.uint32), np.full(count, -1, np.int32)
    is_first = np.zeros(count + 1, np.bool_)
    _order_breadth_first(graph, order, ranks, is_first)
    bounds = np.flatnonzero(is_first)
    capacity = num_edges + (_GROUP - 1) * count + _GROUP
    lower, upper = (
        _Triangle(np.zeros(count + 1, np.uint32), np.empty(capacity, np.uint32), np.empty(capacity))
        for _ in range(2)
    )
    rows, vectors = _Rows(*np.zeros((8, count))), _Vectors(*np.zeros((5, count, 3)))
    _split(graph, order, ranks, lower, upper, rows.degrees)
    values, diagonal, rates = (x.take(order, 0) for x in (values, diagonal, rates))
    transposed, *limits = settings

    def solve_components(start: int, stop: int) -> None:
        """Those that start in this range of rows."""
        first, last = bounds.searchsorted((start, stop))
        own = bounds[first : last + 1]
        means = np.empty((last - first, 3))
        _factor(lower, upper, diagonal, rates, rows, own)
        _set_residuals(lower, upper, values, diagonal, rates, rows, own, transposed, means, vectors)
        _iterate(lower, upper, rows, own, *limits, vectors)
        _write_results(
            lower, upper, values, diagonal, rates, rows, own, transposed, means, vectors, order, out
        )

    parallel_for(solve_components, count, _GRAIN if len(bounds) > 2 else count)


@inline
def _weight(graph: _Graph, entry: int) -> float:
    return graph.weights[graph.edge_ids[entry]] if len(graph.weights) else 1.0


@inline
def _load(x: np.ndarray, i: int) -> Vector:
    return x[unsigned(i), 0], x[unsigned(i), 1], x[unsigned(i), 2]


@inline
def _store(x: np.ndarray, i: int, a: Vector) -> None:
    x[unsigned(i), 0], x[unsigned(i), 1], x[unsigned(i), 2] = a


@inline
def _add_neighbors(total: Vector, triangle: _Triangle, i: int, x: np.ndarray) -> Vector:
    entry, end = unsigned(triangle.offsets[unsigned(i)]), triangle.offsets[unsigned(i + 1)]
    while entry < end:
        for _ in range(_GROUP):
            total = add_scaled(total, triangle.weights[entry], _load(x, triangle.columns[entry]))
            entry += unsigned(1)
    return total


@inline
def _pad(triangle: _Triangle, i: int, end: int) -> int:
    """Fill up row i, whose entries stop at `end`, with weights of 0. Returns its new end."""
    for entry in range(_GROUP):
        triangle.columns[unsigned(end + entry)], triangle.weights[unsigned(end + entry)] = i, 0
    return end + -end % _GROUP


@kernel
def _order_breadth_first(graph: _Graph, order: np.ndarray, ranks: np.ndarray, is_first: np.ndarray) -> None:
    """Fill `order` from its end with each row's vertex, and mark each component's first row.

    Every vertex but the root of its component then has a later neighbor, which keeps its pivot large.
    """
    head = tail = len(order)
    is_first[tail] = True
    for root in range(len(order)):
        if ranks[root] >= 0:
            continue
        tail -= 1
        order[tail], ranks[root] = root, tail
        while head > tail:
            head -= 1
            vertex = order[head]
            for entry in range(graph.offsets[vertex], graph.offsets[vertex + 1]):
                neighbor = graph.neighbors[entry]
                if ranks[neighbor] < 0 and _weight(graph, entry) != 0:
                    tail -= 1
                    order[tail], ranks[neighbor] = neighbor, tail
        is_first[tail] = True


@kernel
def _split(
    graph: _Graph,
    order: np.ndarray,
    ranks: np.ndarray,
    lower: _Triangle,
    upper: _Triangle,
    degrees: np.ndarray,
) -> None:
    """Fill the two triangles. Each entry is written to both, since a branch would be unpredictable."""
    below = above = 0
    for i in range(len(order)):
        vertex, degree = order[i], 0.0
        for entry in range(graph.offsets[vertex], graph.offsets[vertex + 1]):
            j, weight = ranks[graph.neighbors[entry]], _weight(graph, entry)
            lower.columns[unsigned(below)], lower.weights[unsigned(below)] = j, weight
            upper.columns[unsigned(above)], upper.weights[unsigned(above)] = j, weight
            below += (j < i) & (weight != 0)
            above += (j > i) & (weight != 0)
            degree += weight
        below, above = _pad(lower, i, below), _pad(upper, i, above)
        lower.offsets[i + 1], upper.offsets[i + 1], degrees[i] = below, above, degree


@kernel
def _factor(
    lower: _Triangle,
    upper: _Triangle,
    diagonal: np.ndarray,
    rates: np.ndarray,
    rows: _Rows,
    bounds: np.ndarray,
) -> None:
    """Fill `rows`, for the components between consecutive `bounds`."""
    for component in range(len(bounds) - 1):
        start, stop = bounds[component], bounds[component + 1]
        total_mass, fixed_row = 0.0, -1
        for i in range(start, stop):
            degree = rows.degrees[i]
            if rates[i] * degree <= _MIN_STRENGTH * diagonal[i]:
                fixed_row = i
                continue
            mass = diagonal[i] / rates[i]
            pivot, later_weight, least_weight = mass + degree, degree, degree
            for entry in range(lower.offsets[i], lower.offsets[i + 1]):
                j, weight = lower.columns[entry], lower.weights[entry]
                # Row j's weights to its later neighbors, other than this one.
                fill = rows.pivots[j] - rows.column_sums[j] - weight
                pivot -= weight * rows.inverse_pivots[j] * (weight + _RELAXATION * fill)
                later_weight, least_weight = (
                    later_weight - weight,
                    min(least_weight, weight if weight else degree),
                )
            pivot = max(pivot, least_weight / 2)  # The last pivot of a chain would be about 0.
            rows.masses[i], rows.pivots[i], rows.inverse_pivots[i] = mass, pivot, 1 / pivot
            rows.excess[i], rows.column_sums[i] = mass + degree - 2 * pivot, pivot - later_weight
            total_mass += mass
        if fixed_row >= 0:  # It holds the component in place, so there is nothing to deflate.
            rows.shares[fixed_row] = 1
            continue
        for i in range(start, stop):
            total = rows.shares[i] = rows.masses[i] / total_mass
            for entry in range(lower.offsets[i], lower.offsets[i + 1]):
                total += lower.weights[entry] * rows.swept_shares[lower.columns[entry]]
            rows.swept_shares[i] = total * rows.inverse_pivots[i]


@kernel
def _set_residuals(
    lower: _Triangle,
    upper: _Triangle,
    values: np.ndarray,
    diagonal: np.ndarray,
    rates: np.ndarray,
    rows: _Rows,
    bounds: np.ndarray,
    transposed: bool,
    means: np.ndarray,
    vectors: _Vectors,
) -> None:
    """Set the first guess and its residual, and in `means` what each component keeps: a mean, or a sum."""
    guess, residual = vectors.solution, vectors.residual
    for component in range(len(means)):
        start, stop = bounds[component], bounds[component + 1]
        origin, total = scaled(1 / diagonal[start], _load(values, start)), _ZERO
        for i in range(start, stop):
            offset = subtract(scaled(1 / diagonal[i], _load(values, i)), origin)
            term = _load(values, i) if transposed else scaled(rows.shares[i], offset)
            # Adding 0 times the other numbers makes the total NaN if any is not finite.
            total = add_scaled(total, 1 + 0 * (diagonal[i] + rates[i] + rows.degrees[i]), term)
            if not transposed:
                _store(guess, i, offset)
        total = scaled(1 + dot(total, _ZERO), total)
        _store(means, component, total if transposed else add_scaled(origin, 1.0, total))
        if transposed:
            for i in range(start, stop):
                _store(residual, i, add_scaled(_load(values, i), -rows.shares[i], total))
            continue
        for i in range(start, stop):
            kept = diagonal[i] / (diagonal[i] + rates[i] * rows.degrees[i])
            _store(guess, i, scaled(kept, subtract(_load(guess, i), total)))
        total = _ZERO
        for i in range(start, stop):
            _store(residual, i, _add_neighbors(_add_neighbors(_ZERO, lower, i, guess), upper, i, guess))
            total = add_scaled(total, 1.0, _load(residual, i))
        for i in range(start, stop):
            _store(residual, i, add_scaled(_load(residual, i), -rows.shares[i], total))


@inline
def _remove_drift(rows: _Rows, start: int, stop: int, drift: Vector, residual: np.ndarray) -> float:
    """Take away what rounding added to a residual's sum, which no step could. Returns its squared norm."""
    error = 0.0
    for i in range(start, stop):
        r = add_scaled(_load(residual, i), -rows.swept_shares[unsigned(i)], drift)
        _store(residual, i, r)
        error += rows.pivots[unsigned(i)] * dot(r, r)
    return error


@kernel
def _iterate(
    lower: _Triangle,
    upper: _Triangle,
    rows: _Rows,
    bounds: np.ndarray,
    tolerance: float,
    max_iterations: int,
    has_failed: np.ndarray,
    vectors: _Vectors,
) -> None:
    """Add to the solution of each component until its residual is gone. Its mean is left to be corrected."""
    solution, residual, direction, step, swept = vectors
    for component in range(len(bounds) - 1):
        start, stop = bounds[component], bounds[component + 1]
        scale, mass = _TINY, 0.0
        for i in range(start, stop):
            r = scaled(rows.inverse_pivots[i], _add_neighbors(_load(residual, i), lower, i, residual))
            _store(residual, i, r)
            scale, mass = max(scale, abs(r[0]) + abs(r[1]) + abs(r[2])), mass + rows.masses[i]
        drift, with_drift = _ZERO, 0.0
        for i in range(start, stop):  # At this scale, squares neither overflow nor underflow.
            r = scaled(1 / scale, _load(residual, i))
            _store(residual, i, r)
            drift, with_drift = (
                add_scaled(drift, rows.column_sums[i], r),
                with_drift + rows.pivots[i] * dot(r, r),
            )
        error = _remove_drift(rows, start, stop, drift, residual)
        if error < _MIN_SIGNAL * with_drift:
            continue

        goal, momentum, iterations = tolerance**2 * error, 0.0, 0
        while error > goal:  # NaN ends it at once.
            shift = _ZERO
            for i in range(stop - 1, start - 1, -1):
                row = unsigned(i)
                p = add_scaled(scaled(rows.pivots[row], _load(residual, i)), momentum, _load(direction, i))
                t = scaled(rows.inverse_pivots[row], _add_neighbors(p, upper, i, step))
                _store(direction, i, p)
                _store(step, i, t)
                shift = add_scaled(shift, rows.shares[row], t)
            curvature = -mass * dot(shift, shift)
            for i in range(start, stop):
                row, p, t = unsigned(i), _load(direction, i), _load(step, i)
                u = _add_neighbors(add_scaled(p, rows.excess[row], t), lower, i, swept)
                u = scaled(rows.inverse_pivots[row], u)
                _store(swept, i, u)
                curvature += dot(p, add_scaled(t, 1.0, u))
            iterations += 1
            if iterations > max_iterations or not curvature > 0 or has_failed[0]:
                has_failed[0] = True
                return
            length, drift = error / curvature, _ZERO
            for i in range(start, stop):
                row, t = unsigned(i), _load(step, i)
                _store(solution, i, add_scaled(_load(solution, i), length * scale, t))
                r = add_scaled(_load(residual, i), -length, add_scaled(t, 1.0, _load(swept, i)))
                r = add_scaled(r, rows.swept_shares[row] * length * mass, shift)
                _store(residual, i, r)
                drift = add_scaled(drift, rows.column_sums[row], r)
            last_error, error = error, _remove_drift(rows, start, stop, drift, residual)
            momentum = error / last_error


@kernel
def _write_results(
    lower: _Triangle,
    upper: _Triangle,
    values: np.ndarray,
    diagonal: np.ndarray,
    rates: np.ndarray,
    rows: _Rows,
    bounds: np.ndarray,
    transposed: bool,
    means: np.ndarray,
    vectors: _Vectors,
    order: np.ndarray,
    out: np.ndarray,
) -> None:
    """Put back what each component keeps, and write its vertices to `out` in their own numbering."""
    solution = vectors.solution
    for component in range(len(means)):
        start, stop, kept = bounds[component], bounds[component + 1], _load(means, component)
        mean = _ZERO
        for i in range(start, stop):
            mean = add_scaled(mean, rows.shares[i], _load(solution, i))
        for i in range(start, stop):
            _store(solution, i, subtract(_load(solution, i), mean))
        for i in range(start, stop):
            if transposed:
                rest = add_scaled(_load(values, i), -rows.shares[i], kept)
                rest = _add_neighbors(_add_neighbors(rest, lower, i, solution), upper, i, solution)
                x = scaled(1 / (diagonal[i] + rates[i] * rows.degrees[i]), rest)
                x = add_scaled(x, rows.shares[i] / diagonal[i], kept)
            elif rows.pivots[i] == 0:
                x = add_scaled(scaled(1 / diagonal[i], _load(values, i)), 0.0, kept)
            else:
                x = add_scaled(kept, 1.0, _load(solution, i))
            _store(out, order[i], x)
