"""Slow, plain answers in NumPy, written from the definitions. Nothing here imports the package."""

from collections import defaultdict
from fractions import Fraction
from itertools import combinations

import numpy as np


def distance_table(query, points, metric="sqeuclidean"):
    """(Q, P) in the inputs' own dtype, adding the axes in order: that rounding decides what is a tie."""
    query, points = np.asarray(query), np.asarray(points)
    table = np.zeros((len(query), len(points)), query.dtype)
    for axis in range(query.shape[1]):
        gaps = query[:, None, axis] - points[None, :, axis]
        table += np.abs(gaps) if metric == "cityblock" else gaps * gaps
    return np.sqrt(table) if metric == "euclidean" else table


def nearest(query, points, k, metric="euclidean", *, radius=None, exclude_self=False):
    """Distances and indices (Q, k), padded with inf and -1."""
    table = distance_table(query, points, "cityblock" if metric == "cityblock" else "sqeuclidean")
    lengths = table if metric == "cityblock" else np.sqrt(table)
    dists, idx = np.full((len(table), k), np.inf, table.dtype), np.full((len(table), k), -1)
    for row, order in enumerate(np.argsort(table, kind="stable")):
        if exclude_self:
            order = order[order != row]
        if radius is not None:
            order = order[lengths[row, order] < table.dtype.type(radius)]
        order = order[:k]
        idx[row, : len(order)] = order
        dists[row, : len(order)] = (table if metric == "sqeuclidean" else lengths)[row, order]
    return dists, idx


def farthest(points, n, start=0):
    points = np.asarray(points)
    picks, gaps = [start] if len(points) else [], np.full(len(points), np.inf, points.dtype)
    while len(picks) < min(n, len(points)):
        gaps = np.minimum(gaps, distance_table(points[picks[-1], None], points)[0])
        gaps[picks[-1]] = -1
        picks.append(int(gaps.argmax()))
    return (picks + [-1] * n)[:n]


def triangle_distances(query, triangles):
    """(Q, F) the least of the distances to the three sides and, where the foot is inside, to the plane."""
    p, corners = np.asarray(query, float)[:, None], np.asarray(triangles, float)
    exact = np.vectorize(Fraction, otypes=[object])(np.asarray(triangles, float))
    normal = np.cross(exact[:, 1] - exact[:, 0], exact[:, 2] - exact[:, 0]).astype(
        float
    )  # Thin faces cancel.
    best, inside = np.inf, True
    for i in range(3):
        a, side = corners[:, i], corners[:, (i + 1) % 3] - corners[:, i]
        length = (side * side).sum(-1)
        along = np.clip(((p - a) * side).sum(-1) / np.where(length > 0, length, 1), 0, 1)
        best = np.minimum(best, np.linalg.norm(p - a - along[..., None] * side, axis=-1))
        inside = inside & (((p - a) * np.cross(normal, side)).sum(-1) > 0)
    size = np.linalg.norm(normal, axis=-1)
    inside = inside & (size > 1e-15 * ((corners - corners[:, :1]) ** 2).sum(-1).max(-1))  # Not just a line.
    height = np.abs(((p - corners[:, 0]) * normal).sum(-1)) / np.where(size > 0, size, 1)
    return np.where(inside, height, best).astype(float)


def face_normals(verts, faces):
    """(F, 3), each twice as long as its face's area."""
    a, b, c = np.asarray(verts, float)[np.asarray(faces)].transpose(1, 0, 2)
    return np.cross(b - a, c - a)


def face_areas(verts, faces):
    return np.linalg.norm(face_normals(verts, faces), axis=1) / 2


def faces_at_edges(faces):
    """{(low, high): the faces along that edge}."""
    found = defaultdict(list)
    for face, corners in enumerate(np.asarray(faces).tolist()):
        for edge in combinations(sorted(set(corners)), 2):
            found[edge].append(face)
    return dict(found)


def boundary(faces):
    return sorted({end for edge, owners in faces_at_edges(faces).items() if len(owners) == 1 for end in edge})


def edge_matrix(num_verts, faces):
    """(V, V) with 1 for each edge."""
    matrix = np.zeros((num_verts, num_verts))
    for i, j in faces_at_edges(faces):
        matrix[i, j] = matrix[j, i] = 1
    return matrix


def neighbor_matrix(points, k):
    """(P, P) with 1 where either point is among the other's k nearest."""
    matrix = np.zeros((len(points), len(points)))
    for i, row in enumerate(nearest(points, points, k, exclude_self=True)[1]):
        matrix[i, row[row >= 0]] = matrix[row[row >= 0], i] = 1
    return matrix


def cotangent_matrix(verts, faces):
    verts, matrix = np.asarray(verts, float), np.zeros((len(verts), len(verts)))
    for corners in np.asarray(faces):
        for i, j, apex in (np.roll(corners, turn) for turn in range(3)):
            u, v = verts[i] - verts[apex], verts[j] - verts[apex]
            angle = np.arccos(u @ v / np.linalg.norm(u) / np.linalg.norm(v))
            matrix[[i, j], [j, i]] += 0.5 / np.tan(angle)
    return matrix.clip(min=0)


def graph_matrix(verts, faces, weighting):
    return cotangent_matrix(verts, faces) if weighting == "cotangent" else edge_matrix(len(verts), faces)


def offsets_to_mean(verts, matrix, weighting):
    """(V, 3) from each vertex to its neighbors' weighted mean."""
    if weighting == "inverse_distance":
        lengths = distance_table(verts, verts, "euclidean")
        matrix = np.divide(matrix, lengths, out=np.zeros_like(matrix), where=lengths > 0)
    totals = matrix.sum(1, keepdims=True)
    return np.where(totals > 0, matrix @ verts / np.where(totals > 0, totals, 1) - verts, 0)


def smooth(verts, matrix, rates, steps, weighting="uniform", pinned=()):
    verts = np.array(verts, float)
    for rate in list(rates) * steps:
        moves = np.asarray(rate) * offsets_to_mean(verts, matrix, weighting)
        moves[list(pinned)] = 0
        verts = verts + moves
    return verts


def laplacian_loss(verts, faces, weighting="uniform"):
    offsets = offsets_to_mean(np.asarray(verts, float), graph_matrix(verts, faces, weighting), weighting)
    return (offsets[np.unique(faces)] ** 2).sum(1).mean()


def edge_loss(verts, faces, target_length=0.0):
    verts = np.asarray(verts, float)
    return np.mean(
        [(np.linalg.norm(verts[i] - verts[j]) - target_length) ** 2 for i, j in faces_at_edges(faces)]
    )


def normal_consistency_loss(verts, faces):
    normals = face_normals(verts, faces)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    pairs = [pair for owners in faces_at_edges(faces).values() for pair in combinations(owners, 2)]
    return np.mean([1 - normals[a] @ normals[b] for a, b in pairs])


def covariances(points, k):
    points = np.asarray(points, float)
    return np.stack([np.cov(points[row[row >= 0]].T, bias=True) for row in nearest(points, points, k)[1]])
