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


def to_segments(points, starts, ends):
    """(P, S) squared distances."""
    offsets, sides = points[:, None] - starts, ends - starts
    lengths = sides.square().sum(-1)
    shares = ((offsets * sides).sum(-1) / torch.where(lengths > 0, lengths, 1)).clamp(0, 1)
    return (offsets - shares[..., None] * sides).square().sum(-1)


def to_triangles(points, triangles, min_area=0):
    """(P, T) squared distances: to the plane over the inside of a triangle, and otherwise to a side."""
    sides = [(triangles[:, i - 1], triangles[:, i]) for i in range(3)]
    to_sides = torch.stack([to_segments(points, *side) for side in sides]).min(0).values
    normals = torch.linalg.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    has_inside = normals.norm(dim=1) / 2 > max(min_area, 1e-14)
    turns = [(torch.linalg.cross((b - a)[None], points[:, None] - a) * normals).sum(-1) for a, b in sides]
    heights = ((points[:, None] - triangles[:, 0]) * normals).sum(-1)
    to_planes = heights.square() / torch.where(has_inside, normals.square().sum(-1), 1)
    return torch.where(has_inside & (torch.stack(turns) > 0).all(0), to_planes, to_sides)


def subdivided(values, faces):
    """The values at the old vertices and then on the sorted edges, and the faces by their kind."""
    pairs = edges(faces)
    middle = {pair: len(values) + i for i, edge in enumerate(pairs) for pair in (edge, edge[::-1])}
    middle |= {(i, i): i for i in range(len(values))}
    kinds = [[], [], [], []]
    for a, b, c in faces.tolist():
        ab, bc, ca = middle[a, b], middle[b, c], middle[c, a]
        for kind, face in zip(kinds, [(a, ab, ca), (b, bc, ab), (c, ca, bc), (bc, ca, ab)], strict=True):
            kind.append(face)
    new = [(values[i] + values[j])[None] / 2 for i, j in pairs]
    return torch.cat([values, *new]), torch.tensor(kinds, dtype=torch.int64).view(-1, 3)
