"""The linear system of implicit smoothing, solved by conjugate gradients.

The stronger the smoothing, the nearer the system is to singular: moving a whole connected component costs
almost nothing. But the solution keeps a weighted mean of each component, so that motion is known, and is
taken out of the iteration (Saad et al., "A deflated version of the conjugate gradient algorithm", 2000).
"""

from collections.abc import Callable

import torch
from torch import Tensor

from workbench.portable.smoothing import flat_entries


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
    """The x (N, V, 3) for which `diagonal * x - rates * laplacian(x) = values`, and whether it was found.

    Each connected component is solved by itself, and is NaN if any of its numbers is not finite. Edges of
    weight 0 connect nothing. This synchronizes at every iteration.

    Args:
        adjacency: As in `smoothing.laplacian`, and so are `weights`, which are not negative.
        diagonal: (N, V, 1), positive.
        rates: (N, V, 1), not negative. A vertex whose rate is 0 is fixed.
        transposed: Solve `diagonal * x - laplacian(rates * x) = values` instead.
        tolerance: The factor by which the preconditioned residual of each component must fall.
        laplacian: The `smoothing.laplacian` to call, so that a GPU can use its own kernel.
    """
    components, degrees = _components_and_degrees(values, adjacency, weights)
    is_finite = (values.isfinite() & (diagonal + rates + degrees).isfinite()).all(-1, keepdim=True)
    is_bad = components.max((~is_finite).to(values.dtype)) > 0
    values, rates, degrees = (x.masked_fill(is_bad, 0) for x in (values, rates, degrees))
    diagonal = diagonal.masked_fill(is_bad, 1)
    weights = None if weights is None else weights.nan_to_num(0, 0)

    # Divided by its rate, each row is symmetric: `masses * x - laplacian(x)`.
    is_fixed = rates * degrees <= torch.finfo(values.dtype).eps ** 2 * diagonal
    masses = (diagonal / rates.masked_fill(is_fixed, 1)).masked_fill(is_fixed, 0)
    shares = torch.where(components.max(is_fixed.to(values.dtype)) > 0, is_fixed, masses)
    shares = shares / components.sum(shares)  # The weights of the mean that is kept.
    totals = diagonal + rates * degrees
    inverse_pivots = (rates / totals).masked_fill(is_fixed, 0)

    def neighbor_sums(x: Tensor) -> Tensor:
        return laplacian(x, adjacency, weights) + degrees * x

    def solve(rhs: Tensor) -> tuple[Tensor, bool]:
        def multiply(x: Tensor) -> Tensor:
            return masses * x - laplacian(x, adjacency, weights)

        limits = tolerance, max_iterations
        return _conjugate_gradients(
            multiply, rhs.masked_fill(is_fixed, 0), inverse_pivots, shares, components, *limits
        )

    if transposed:
        kept = shares * components.sum(values)
        rest, converged = solve(values - kept)
        x = kept / diagonal + (values - kept + neighbor_sums(rest)) / totals
    else:
        targets = values / diagonal
        origin = components.first(targets)  # So that a constant coordinate stays exactly that.
        mean = origin + components.sum(shares * (targets - origin))
        guess = (targets - mean) * (diagonal / totals)
        rest, converged = solve(neighbor_sums(guess))
        x = torch.where(is_fixed, targets, mean + (guess + rest - components.sum(shares * guess)))
    return x.masked_fill(is_bad, torch.nan), converged


class _Components:
    """Reductions of values (N, V, C) over each connected component, in shapes that broadcast against them."""

    def __init__(self, labels: Tensor) -> None:
        self._labels = labels[..., None]  # The lowest vertex of each vertex's component.
        self._is_connected = not labels.any()

    def first(self, values: Tensor) -> Tensor:
        return values.gather(1, self._labels.expand_as(values))

    def sum(self, values: Tensor) -> Tensor:
        if self._is_connected:
            return values.sum(1, keepdim=True)
        return self.first(torch.zeros_like(values).scatter_add_(1, self._labels.expand_as(values), values))

    def max(self, values: Tensor) -> Tensor:
        return self.first(values.scatter_reduce(1, self._labels.expand_as(values), values, "amax"))

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        return self.sum((a * b).sum(-1, keepdim=True))


def _components_and_degrees(
    values: Tensor, adjacency: tuple[Tensor, Tensor, Tensor], weights: Tensor | None
) -> tuple[_Components, Tensor]:
    """The components, by hooking and pointer jumping, and each vertex's sum of weights (N, V, 1)."""
    items, count, _ = values.shape
    rows, columns, entries = flat_entries(values, adjacency, weights)
    degrees = values.new_zeros(items * (count + 1)).index_add_(0, rows, entries)
    columns = torch.where((entries == 0) | (rows % (count + 1) == count), rows, columns)
    labels = torch.arange(len(degrees), device=values.device)
    while not torch.equal(own := labels[rows], other := labels[columns]):
        labels.scatter_reduce_(0, own, other, "amin")
        while not torch.equal(labels, grandparents := labels[labels]):
            labels = grandparents
    return _Components(labels.view(items, -1)[:, :-1] % (count + 1)), degrees.view(items, -1, 1)[:, :-1]


def _conjugate_gradients(
    multiply: Callable[[Tensor], Tensor],
    rhs: Tensor,
    inverse_pivots: Tensor,
    shares: Tensor,
    components: _Components,
    tolerance: float,
    max_iterations: int,
) -> tuple[Tensor, bool]:
    """The x with a mean of 0 by `shares` for which `multiply(x)` is `rhs`, less a multiple of `shares`."""
    scale = components.max(rhs.abs().amax(-1, keepdim=True)).clamp(min=torch.finfo(rhs.dtype).tiny)

    def precondition(residual: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        residual = residual - shares * components.sum(residual)
        step = inverse_pivots * residual
        return residual, step - components.sum(shares * step), components.dot(residual, step)

    x = torch.zeros_like(rhs)
    rhs = rhs / scale
    residual, direction, error = precondition(rhs)
    # If `rhs` is a multiple of `shares`, only rounding is left of it, which no step could reduce.
    is_rounding = error < torch.finfo(rhs.dtype).eps ** 0.75 * components.dot(rhs, inverse_pivots * rhs)
    goal = torch.where(is_rounding, error, tolerance**2 * error)
    for _ in range(max_iterations):
        is_done = error <= goal
        if is_done.all():
            break
        product = multiply(direction)
        length = (error / components.dot(direction, product).masked_fill(is_done, 1)).masked_fill(is_done, 0)
        x.addcmul_(length, direction)
        residual, step, new_error = precondition(residual.addcmul_(length, product, value=-1))
        direction = step.addcmul_(new_error / error.masked_fill(is_done, torch.inf), direction)
        error = torch.where(is_done, error, new_error)
    return x * scale, bool((error <= goal).all())
