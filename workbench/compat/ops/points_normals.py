"""Normals and local frames from each point's neighbors, with the signs of SHOT descriptors."""

from collections.abc import Callable

import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.compat._arguments import (
    Clouds,
    as_padded,
    check_tensor,
    cloud_sizes,
    length_mask,
    translate_errors,
)
from workbench.dispatch.indexing import take_rows
from workbench.dispatch.modes import may_need_derivative
from workbench.dispatch.normals import fit_planes
from workbench.dispatch.patch_orientation import tie_break_direction
from workbench.mesh.tensors import as_floats
from workbench.ops import knn
from workbench.ops.eigen import smallest_eigenvectors
from workbench.ops.masks import masked
from workbench.ops.numerics import cross, dot, normalize, safe_divisor
from workbench.ops.options import as_count, compute_dtype

_NEIGHBORS_PER_CHUNK = 1 << 18


def estimate_pointcloud_normals(
    pointclouds: Clouds,
    neighborhood_size: int = 50,
    disambiguate_directions: bool = True,
    *,
    use_symeig_workaround: bool = True,
) -> Tensor:
    """Unit normals (N, P, 3): where each point's nearest, itself included, have the least variance.

    They are the first columns of `estimate_pointcloud_local_coord_frames`, which describes the arguments.
    On a convex surface they point inwards. For normals that all point outwards, use `wb.estimate_normals`.

    Example:
        >>> bowl = torch.tensor([[[0.0, 0, 0], [2, 0, 1], [-2, 0, 1], [0, 2, 1], [0, -2, 1], [9, 9, 9]]])
        >>> estimate_pointcloud_normals(bowl, neighborhood_size=5)[0, 0, 2]
        tensor(1.)
    """

    def normals(offsets: Tensor, axes: Tensor, _: Tensor) -> Tensor:
        return _towards_most(offsets, axes) if disambiguate_directions else axes

    return _map_neighborhoods("estimate_pointcloud_normals", pointclouds, neighborhood_size, normals)


def estimate_pointcloud_local_coord_frames(
    pointclouds: Clouds,
    neighborhood_size: int = 50,
    disambiguate_directions: bool = True,
    *,
    use_symeig_workaround: bool = True,
) -> tuple[Tensor, Tensor]:
    """The eigenvalues and eigenvectors of the covariance of each point's nearest, itself included.

    Gradients are finite on flat patches. An axis that is not unique, as on a line, does not turn with them.

    Args:
        pointclouds: (N, P, 3), or a `Pointclouds`, whose padding gets zeros.
        neighborhood_size: How many points make a neighborhood. Every cloud must have more.
        disambiguate_directions: Turn the first and the last axis to the side on which more of the neighbors
            lie. Otherwise they have either sign.
        use_symeig_workaround: It chooses among PyTorch3D's solvers, and changes nothing here.

    Returns:
        The variances (N, P, 3) in ascending order, which PyTorch3D calls curvatures, and their axes as the
        columns of (N, P, 3, 3). The first axis is the normal, and the second is the first cross the third.
    """

    def frames(offsets: Tensor, normals: Tensor, sizes: Tensor) -> Tensor:
        widest = _widest_direction(offsets, normals)
        if disambiguate_directions:
            normals, widest = _towards_most(offsets, normals), _towards_most(offsets, widest)
        axes = torch.stack([normals, cross(normals, widest), widest], -1)
        variances = ((_centered(offsets) @ axes) * sizes).square().mean(-2)
        return torch.cat([variances, axes.flatten(-2)], -1)

    name = "estimate_pointcloud_local_coord_frames"
    result = _map_neighborhoods(name, pointclouds, neighborhood_size, frames)
    return result[..., :3].contiguous(), result[..., 3:].contiguous().unflatten(-1, (3, 3))


def _map_neighborhoods(
    function: str, clouds: Clouds, k: int, describe: Callable[[Tensor, Tensor, Tensor], Tensor]
) -> Tensor:
    """(N, P, C) what `describe(offsets, normals, sizes)` gives for the points, M of each cloud at a time.

    The offsets (N, M, k, 3) lead to a point's neighbors, and have been divided by the sizes (N, M, 1, 1), so
    that no square overflows or underflows. The normals (N, M, 3) have either sign.
    """
    points, lengths = as_padded(function, "pointclouds", clouds, "lengths", None)
    check_tensor(function, "pointclouds", points, "N", "P", 3)
    k = as_count(function, "neighborhood_size", k, 1)
    if small := [(i, size) for i, size in enumerate(cloud_sizes(clouds)) if size <= k]:
        raise ValueError(
            f"{function}: neighborhood_size must be less than the number of points in every cloud, but it is "
            f"{k} and cloud {small[0][0]} has {small[0][1]}."
        )
    points = as_floats(points, f"{function}: pointclouds")
    fixed, valid = points.detach(), length_mask(lengths, points.shape[1])
    with translate_errors(function, "estimate_normals", query="pointclouds", points="pointclouds"):
        idx = knn(fixed, fixed, k, query_lengths=lengths, points_lengths=lengths).idx
    coords = masked(points, valid, 1).to(widest_float(points.device)).contiguous()
    plane_normals, variances = fit_planes(coords.detach(), idx)
    gaps, is_tracked = variances[..., 1] - variances[..., 0], may_need_derivative(points)

    def run(centers: Tensor, idx: Tensor, normals: Tensor, gaps: Tensor) -> Tensor:
        offsets = take_rows(coords, idx.clamp(min=0).flatten(1)).unflatten(1, idx.shape[1:])
        offsets = offsets - centers[:, :, None]
        sizes = safe_divisor(offsets.detach().abs().amax((-2, -1), keepdim=True))
        offsets = offsets / sizes
        if is_tracked:
            centered = _centered(offsets)
            normals = smallest_eigenvectors(centered.mT @ centered, normals, gaps)
        return describe(offsets, normals, sizes)

    inputs = coords, idx, plane_normals, gaps
    if is_tracked:  # A graph keeps every chunk, and each would get a gradient of full size.
        result = run(*inputs)
    else:
        rows = max(_NEIGHBORS_PER_CHUNK // max(len(idx) * k, 1), 1)
        chunks = zip(*(x.split(rows, 1) for x in inputs), strict=True)
        result = torch.cat([run(*chunk) for chunk in chunks], 1)
    return masked(result, valid, 1).to(compute_dtype(points))


def _centered(offsets: Tensor) -> Tensor:
    return offsets - offsets.mean(-2, keepdim=True)


def _towards_most(offsets: Tensor, axes: Tensor) -> Tensor:
    """`axes` (..., 3), each turned to the side that has more of its `offsets` (..., k, 3)."""
    fixed = axes.detach()
    votes = (offsets.detach() @ fixed[..., None]).sign().sum((-2, -1))
    votes = torch.where(votes == 0, dot(fixed, tie_break_direction(fixed)), votes)
    return torch.where(votes[..., None] < 0, -axes, axes)


def _widest_direction(offsets: Tensor, normals: Tensor) -> Tensor:
    """The direction (..., 3) of greatest variance, which is one angle in the plane across the normal."""
    least_aligned = normals.detach().abs().argmin(-1, keepdim=True) == torch.arange(3, device=normals.device)
    first = normalize(cross(normals, least_aligned.to(normals.dtype)))
    second = cross(normals, first)
    u, v = (_centered(offsets) @ torch.stack([first, second], -1)).unbind(-1)
    along, across, mixed = dot(u, u), dot(v, v), dot(u, v)
    cosine, sine = along - across, 2 * mixed
    is_unique = cosine.abs() + sine.abs() > torch.finfo(u.dtype).eps ** 0.7 * (along + across)
    angle = torch.atan2(masked(sine, is_unique), torch.where(is_unique, cosine, 1))[..., None] / 2
    return angle.cos() * first + angle.sin() * second
