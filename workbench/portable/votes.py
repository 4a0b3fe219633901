"""Whether neighboring normals lie on the same side of the surface: a vote along each edge of their graph.

On one smooth sheet, normals on the same side are parallel (Hoppe et al., 1992). Across a thin part or a
narrow gap they are opposite: each is the other's mirror image in the plane that bisects their edge (Xie et
al., 2003). But noise also makes steep edges, and the mirror gets those wrong. So it applies in full only in a
clean cloud, and where the neighbors' heights fall into two layers.
"""

import torch
from torch import Tensor

from workbench.portable.vectors import distances, gather_neighbors

MAX_VOTE = 1 << 14  # Whole numbers add up alike in any order.
_TWO_LAYER_BLUR, _ONE_LAYER_BLUR = 0.5, 1.1  # Blur is 0 for two sharp layers and about 1.4 for noise.
_FLAT_VARIANCE = 1e-4  # A variance of the heights, over the squared radius, that says nothing about layers.


def orientation_votes(
    points: Tensor, idx: Tensor, normals: Tensor, planarity: Tensor, mirror_weight: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Compare the normals of points that are neighbors.

    Args:
        points: (N, P, D) no two of which coincide, if they have neighbors.
        idx: (N, P, k) each point's nearest, from itself on. A row ends in any -1.
        normals: (N, P, D) unit vectors of either sign.
        planarity: (N, P) how far each normal can be trusted, from 0 to 1.
        mirror_weight: (N, P) how far the mirror applies within one layer, from 0 to 1.

    Returns:
        The normals (N, P, D) after smoothing, which are zero where none nearby can be trusted; int16 votes
        (N, P, k) that two of these are on the same side (2**14 at most) or on opposite sides (negative); the
        area (N, P) that each point stands for, up to a factor; and the mean planarity (N, P) around it.
        Of two points that list each other, the first votes.
    """
    valid = idx >= 0

    def mean(values: Tensor) -> Tensor:
        return torch.where(valid, values, 0).sum(-1) / valid.sum(-1).clamp(min=1)

    ends = gather_neighbors(points, idx)
    edges, squared = ends - points[:, :, None], torch.where(valid, distances(ends, points[:, :, None]), 0)
    squared_radius, neighbor_planarity = squared.amax(-1), gather_neighbors(planarity, idx)
    normals = _smoothed(normals, idx, valid * neighbor_planarity.square())

    heights = (edges * normals[:, :, None]).sum(-1)
    centered = heights - mean(heights)[..., None]
    variance, third, fourth = mean(centered**2), mean(centered**3), mean(centered**4)
    # Kurtosis - skewness**2 - 1, which is 0 only for two values (Pearson's inequality), times the variance.
    blur = torch.where(variance > 0, fourth / variance - (third / variance).square() - variance, 0)
    thickness = mean(gather_neighbors(variance, idx)) + _FLAT_VARIANCE * squared_radius
    blur = (mean(gather_neighbors(blur, idx)) + _FLAT_VARIANCE * squared_radius) / thickness
    layered = ((_ONE_LAYER_BLUR - blur) / (_ONE_LAYER_BLUR - _TWO_LAYER_BLUR)).clamp(0, 1)

    neighbor_normals = gather_neighbors(normals, idx)
    neighbor_squared_radius = gather_neighbors(squared_radius, idx)
    neighbor_heights = (edges * neighbor_normals).sum(-1)
    layered = torch.maximum(layered[..., None], gather_neighbors(layered, idx))
    thickness = torch.maximum(thickness[..., None], gather_neighbors(thickness, idx))
    # An edge between two layers counts as if it went straight across.
    across = torch.minimum(squared, torch.maximum(heights**2, neighbor_heights**2) + 2 * thickness)
    mirror = (1 + mirror_weight[..., None]) * (1 - layered) / squared + 2 * layered / across
    cosines = (normals[:, :, None] * neighbor_normals).sum(-1)
    agreement = (cosines - mirror * heights * neighbor_heights).clamp(-1, 1)
    votes = MAX_VOTE * agreement * agreement.abs() * planarity[..., None] * neighbor_planarity
    own = torch.arange(idx.shape[1], device=idx.device)[:, None]
    is_voter = (squared > 0) & ((idx > own) | (squared >= neighbor_squared_radius))
    votes = torch.where(is_voter, votes, 0).nan_to_num(0, 0, 0).round().to(torch.int16)

    # An outlier has a much larger radius than its neighbors, and gets next to no area.
    harmonic_mean = 1 / mean(1 / neighbor_squared_radius)
    areas = harmonic_mean * (4 * harmonic_mean / squared_radius).clamp(max=1)
    areas = torch.where(squared_radius > 0, areas, 0)
    return normals, votes, areas, mean(neighbor_planarity)


def _smoothed(normals: Tensor, idx: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean of each point's neighbors' normals, whatever their signs, at length 1."""
    near = gather_neighbors(normals, idx)
    sums = ((weights * (near * normals[:, :, None]).sum(-1))[..., None] * near).sum(2)
    length = sums.square().sum(-1, keepdim=True).sqrt()
    return torch.where(length > 0, sums / length, 0)
