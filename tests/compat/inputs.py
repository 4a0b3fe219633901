"""Small ragged inputs, stand-ins for PyTorch3D's own containers, and a comparison with gradients."""

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close

TETRAHEDRON = torch.tensor([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])
# Three faces on one edge, wound both ways, and a fourth beside them.
BOOK = torch.tensor([[0, 1, 2], [1, 0, 3], [0, 1, 4], [5, 2, 1]])
NO_FACES = torch.empty(0, 3, dtype=torch.int64)


def rand(*shape):
    return torch.rand(*shape, dtype=torch.float64).requires_grad_()


def ragged_meshes():
    return [rand(4, 3), rand(6, 3)], [TETRAHEDRON, BOOK]


def with_nan_padding(padded, lengths):
    return torch.where((torch.arange(padded.shape[1]) < lengths[:, None])[..., None], padded, torch.nan)


def assert_same(actual, expected, inputs):
    """In value, and in the gradient of a random weighted sum."""
    assert_close(actual, expected)
    weights = torch.randn_like(expected)
    gradients = [torch.autograd.grad(x, inputs, weights, retain_graph=True) for x in (actual, expected)]
    assert_close(*gradients)


class TheirMeshes:
    """As much of PyTorch3D's Meshes as compat relies on, with a color for each vertex as its textures."""

    def __init__(self, verts, faces, textures=None):
        self._verts, self._faces, self.textures = verts, faces, textures

    def verts_list(self):
        return self._verts

    def faces_list(self):
        return self._faces

    def sample_textures(self, fragments):
        corners = torch.cat([colors[faces] for colors, faces in zip(self.textures, self._faces, strict=True)])
        return (corners[fragments.pix_to_face] * fragments.bary_coords[..., None]).sum(-2)


class TheirPointclouds:
    def __init__(self, points, normals=None):
        self._points, self._normals = points, normals

    def points_list(self):
        return self._points

    def points_packed(self):
        return torch.cat(self._points)

    def points_padded(self):
        return pad_sequence(self._points, batch_first=True)

    def normals_padded(self):
        return self._normals and pad_sequence(self._normals, batch_first=True)

    def num_points_per_cloud(self):
        return torch.tensor([len(points) for points in self._points])
