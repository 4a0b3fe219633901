"""Bilateral smoothing: filtering the faces' normals and fitting the vertices to them, in turns."""

from torch import Tensor

from workbench.checks import flatness_tolerance
from workbench.portable.vectors import cross, dot, has_area


def denoise(
    x: Tensor,
    faces: Tensor,
    valid: Tensor,
    neighbors: Tensor,
    signs: Tensor,
    is_free: Tensor,
    may_slide: Tensor,
    sharpness: Tensor,
    own_weight: float,
    sliding: float,
    steps: int,
    vertex_steps: int,
) -> Tensor:
    """The positions after `steps` steps, in which degenerate faces take no part.

    A step replaces each face's normal n by the direction of a weighted sum. In that, n has `own_weight` times
    the face's area. A neighbor's normal m has the neighbor's area times exp(-sharpness |n - m|^2 - d / D),
    where d is the squared distance between the centroids, and D is the mean of d over the face's neighbors.

    Then, `vertex_steps` times, each vertex moves by the mean of its offsets to its faces' centroids. Their
    parts across the new normals count only s / (1 + s) times, where s is `sliding` times the mean, over the
    vertex's faces, of the squared change of the normal.

    Args:
        x: (N, V, 3).
        faces: (F, 3) in range.
        valid: (N, F) the faces to use.
        neighbors: (F, K) in int32.
        signs: (F, K) in int8: what each neighbor's normal is multiplied by, or 0 for no neighbor.
        is_free: (N, V) the vertices that move.
        may_slide: (N, V) those whose s is not 0.
        sharpness: A scalar.
    """
    corners = faces.flatten()

    def rows(values: Tensor, idx: Tensor) -> Tensor:
        return values.index_select(1, idx.flatten()).unflatten(1, idx.shape)

    def sum_at_corners(values: Tensor) -> Tensor:
        values = values.expand(-1, -1, 3, -1).flatten(1, 2)
        return values.new_zeros(*x.shape[:2], values.shape[-1]).index_add_(1, corners, values)

    for _ in range(steps):
        triangles = rows(x, faces)
        ab, ac = (triangles[..., 1:, :] - triangles[..., :1, :]).unbind(-2)
        product = cross(ab, ac)
        is_used = valid & has_area(dot(product, product), ab, ac, flatness_tolerance(x.dtype))
        product, centroids = product.where(is_used[..., None], 0), triangles.mean(-2)
        normals, areas = _normalize(product), dot(product, product).sqrt()

        is_near = rows(is_used, neighbors) & (signs != 0) & is_used[..., None]
        offsets, others = rows(centroids, neighbors) - centroids[..., None, :], rows(normals, neighbors)
        others, squared = others * signs[..., None], dot(offsets, offsets).where(is_near, 0)
        gaps, total = others - normals[..., None, :], squared.sum(-1, keepdim=True)
        exponents = sharpness * dot(gaps, gaps) + squared * is_near.sum(-1, True) / total.where(total > 0, 1)
        weights = (rows(areas, neighbors) * (-exponents).exp()).where(is_near, 0)
        filtered = _normalize(own_weight * product + (weights[..., None] * others).sum(-2))

        counts = sum_at_corners(is_used[..., None, None].to(x.dtype)).clamp(min=1)
        changes = sum_at_corners(dot(filtered - normals, filtered - normals)[..., None, None])
        slides = sliding * may_slide[..., None] * changes / counts
        for _ in range(vertex_steps):
            triangles = rows(x, faces)
            sides = (triangles - triangles[..., :1, :]).where(is_used[..., None, None], 0)
            pulls = sides.mean(-2, keepdim=True) - sides
            along = sum_at_corners(dot(pulls, filtered[..., None, :])[..., None] * filtered[..., None, :])
            x = x + is_free[..., None] * (along + slides * sum_at_corners(pulls)) / (counts * (1 + slides))
    return x


def _normalize(vectors: Tensor) -> Tensor:
    squared = dot(vectors, vectors)
    return vectors / squared.where(squared > 0, 1).sqrt()[..., None]
