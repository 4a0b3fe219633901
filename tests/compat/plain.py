"""PyTorch3D's definitions as loops and dense matrices. They are in torch, so they have gradients too."""

from itertools import combinations

import torch
from torch.nn.functional import cosine_similarity


def distances(point, cloud, norm=2):
    return (point - cloud).abs().pow(norm).sum(-1)


def neighbors(p1, p2, lengths1, lengths2, K, *, norm=2, radius=None):
    """The nearest K padded with 0 or, given a radius, the first K inside it padded with -1."""
    dists = p1.new_zeros(*p1.shape[:2], K)
    idx = torch.full(dists.shape, 0 if radius is None else -1)
    for n in range(len(p1)):
        for i in range(lengths1[n]):
            row = distances(p1[n, i], p2[n, : lengths2[n]], norm)
            found = (row.argsort(stable=True) if radius is None else (row < radius**2).nonzero()[:, 0])[:K]
            dists[n, i, : len(found)], idx[n, i, : len(found)] = row[found], found
    return dists, idx


def one_way(x, y, x_normals, y_normals, norm, abs_cosine):
    """Each point's distance and normal cost, for one pair of clouds that are not empty."""
    dists, nearest = distances(x[:, None], y, norm).min(1)
    cosines = cosine_similarity(x_normals, y_normals[nearest])
    return dists, 1 - (cosines.abs() if abs_cosine else cosines)


def edges(faces):
    return sorted({pair for face in faces.tolist() for pair in combinations(sorted(set(face)), 2)})


def weight_matrix(verts, faces, weight):
    matrix = verts.new_zeros(len(verts), len(verts))
    for i, j in edges(faces):
        matrix[i, j] = matrix[j, i] = weight(verts[i] - verts[j])
    return matrix


def cross(verts, a, b, c):
    return torch.linalg.cross(verts[b] - verts[a], verts[c] - verts[a])


def cotangents(verts, faces):
    """The matrix, from the angles themselves, and the area at each vertex."""
    matrix, areas = verts.new_zeros(len(verts), len(verts)), verts.new_zeros(len(verts))
    for face in faces.tolist():
        for turn in range(3):
            a, b, c = face[turn:] + face[:turn]
            angle = cosine_similarity(verts[b] - verts[a], verts[c] - verts[a], dim=0, eps=0).acos()
            matrix[b, c] += 1 / angle.tan()
            matrix[c, b] += 1 / angle.tan()
            areas[a] += cross(verts, a, b, c).norm() / 2
    return matrix, areas


def taubin(verts, faces, lambd, mu, steps):
    for rate in [lambd, mu] * steps:
        weights = weight_matrix(verts, faces, lambda edge: 1 / edge.norm())
        verts = (1 - rate) * verts + rate * weights @ verts / weights.sum(1, keepdim=True)
    return verts


def laplacian_smoothing(verts, faces, method):
    weights, areas = cotangents(verts.detach(), faces)
    if method == "uniform":
        weights = weight_matrix(verts.detach(), faces, lambda edge: 1)
    totals = weights.sum(1, keepdim=True)
    pulls = weights @ verts - totals * verts
    return (pulls / (4 * areas[:, None] if method == "cotcurv" else totals)).norm(dim=1).mean()


def edge_loss(verts, faces, target):
    return (torch.stack([(verts[i] - verts[j]).norm() for i, j in edges(faces)]) - target).square().mean()


def normal_consistency(verts, faces):
    costs = []
    for i, j in edges(faces):
        tips = [sum(face) - i - j for face in faces.tolist() if i in face and j in face]
        for a, b in combinations(tips, 2):
            costs.append(1 - cosine_similarity(cross(verts, i, j, a), -cross(verts, i, j, b), dim=0))
    return torch.stack(costs).mean()
