"""Inputs that several test files share."""

import numpy as np
import torch

import workbench as wb

WEIGHTINGS = ["uniform", "inverse_distance", "cotangent"]
METRICS = ["euclidean", "sqeuclidean", "cityblock"]
CLOUDS = ["uniform", "clustered", "duplicated", "collinear", "lattice", "far outliers", "geometric"]


def cloud(kind, count, dims, rng):
    """(count, dims) in float64."""
    points = rng.random((count, dims))
    if kind == "clustered":
        home = rng.integers(4, size=count)
        return rng.normal(size=(4, dims))[home] * 10 + points * np.array([[1], [1e-2], [1e-4], [1e-6]])[home]
    if kind == "duplicated":
        return points[rng.integers(rng.choice([1, 3, 40]), size=count) % max(count, 1)]
    if kind == "collinear":
        return points[:, :1] * (rng.normal(size=dims) if rng.random() < 0.5 else np.eye(dims)[-1])
    if kind == "lattice":
        return rng.integers(-3, 4, size=(count, dims)) / 2
    if kind == "far outliers":
        far = rng.permutation(count)[:3]
        points[far] *= np.array([[1e4], [-1e8], [1e12]])[: len(far)]
    if kind == "geometric":  # Every grid fitted to it leaves most points in one cell, so the tree is deep.
        points *= 2.0 ** rng.integers(-30, 30, size=(count, 1))
    return points


def rand(*shape):
    return torch.rand(*shape, dtype=torch.float64)


def doubles(values):
    return torch.tensor(values, dtype=torch.float64)


def tetrahedron():
    return wb.Mesh(
        doubles([[0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 3]]), [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]]
    )


def grid(size):
    """size x size vertices a unit apart in the plane z = 0, with normals along +z."""
    steps = torch.arange(size, dtype=torch.float64)
    corners = [i * size + j for i in range(size - 1) for j in range(size - 1)]
    faces = [face for c in corners for face in ([c, c + size, c + size + 1], [c, c + size + 1, c + 1])]
    return wb.Mesh(torch.cartesian_prod(steps, steps, steps[:1]), faces)


def crumpled(size=6):
    """An open sheet without symmetry, with some angles obtuse enough for negative cotangent weights."""
    flat = grid(size)
    noise = np.random.default_rng(size).uniform(-0.4, 0.4, flat.verts.shape)
    return flat.with_verts(flat.verts + torch.from_numpy(noise))


def with_extra(mesh, verts=(), faces=()):
    return wb.Mesh(doubles([*mesh.verts.tolist(), *verts]), [*mesh.faces.tolist(), *faces])


def assert_near(actual, expected, tolerance=1e-12):
    actual, expected = (
        x.detach().numpy() if torch.is_tensor(x) else np.asarray(x) for x in (actual, expected)
    )
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


class Meshes:
    """The part of PyTorch3D's class by which it is recognized."""

    def __init__(self, verts, faces):
        self._verts, self._faces = verts, faces

    def verts_list(self):
        return self._verts

    def faces_list(self):
        return self._faces
