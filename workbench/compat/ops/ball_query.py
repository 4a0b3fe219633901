"""The first K points, by index, inside a radius."""

from torch import Tensor

from workbench.compat._arguments import (
    SEARCH_NAMES,
    Clouds,
    as_padded,
    check_tensor,
    length_mask,
    translate_errors,
)
from workbench.compat.ops.knn import KNN
from workbench.dispatch.first_in_ball import first_in_ball
from workbench.dispatch.indexing import take_rows_or_zero
from workbench.ops import ball_query as nearest_inside
from workbench.ops.masks import masked
from workbench.ops.numerics import dot
from workbench.ops.options import as_count, as_number


def ball_query(
    p1: Clouds,
    p2: Clouds,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    K: int = 500,
    radius: float = 0.2,
    return_nn: bool = True,
    skip_points_outside_cube: bool = False,
) -> KNN:
    """The K points of p2 (N, P2, D) with the lowest indices among those strictly inside `radius` of each p1.

    Distances are squared. A missing neighbor has index -1, and zeros for its distance and position.
    `wb.ball_query` keeps the nearest K instead, and is faster where a ball holds more than K.

    Args:
        skip_points_outside_cube: A shortcut in PyTorch3D's kernel, which does not change the result.

    Example:
        >>> ball_query(torch.zeros(1, 1, 1), torch.tensor([[[2.0], [0.9], [0.1]]]), K=1, radius=1.0).idx
        tensor([[[1]]])
    """
    p1, lengths1 = as_padded("ball_query", "p1", p1, "lengths1", lengths1)
    p2, lengths2 = as_padded("ball_query", "p2", p2, "lengths2", lengths2)
    check_tensor("ball_query", "p2", p2, len(p1), "P2", p1.shape[2])
    K = as_count("ball_query", "K", K, 1)
    radius = as_number("ball_query", "radius", radius, minimum=0, may_be_infinite=True)
    with translate_errors("ball_query", "ball_query", **SEARCH_NAMES):
        # One more than K tells which balls hold too many.
        nearest = nearest_inside(
            p1.detach(), p2.detach(), radius, K + 1, query_lengths=lengths1, points_lengths=lengths2
        )
    p1, p2 = p1.to(nearest.dists.dtype), p2.to(nearest.dists.dtype)
    idx = first_in_ball(nearest.idx, p1.detach(), p2.detach(), length_mask(lengths2, p2.shape[1]), radius)
    neighbors = take_rows_or_zero(p2, idx.flatten(1)).unflatten(1, idx.shape[1:])
    differences = masked(p1[:, :, None] - neighbors, idx >= 0, 1)
    return KNN(dot(differences, differences), idx, neighbors if return_nn else None)
