"""Meshes without intersections in which the faces' bounding boxes nearly all overlap."""

import math

import torch

import workbench as wb

# A rotation that lines nothing up with the axes.
TILT = torch.linalg.matrix_exp(torch.tensor([[0, -0.9, 0.5], [0.9, 0, -0.4], [-0.5, 0.4, 0]]).double())


def _ring(count, height=0.0, turn=0.0):
    angles = torch.arange(count, dtype=torch.float64) * math.tau / count + turn
    return torch.stack([angles.cos(), angles.sin(), torch.full_like(angles, height)], 1)


def _mesh(verts, *faces):
    corners = [torch.stack(torch.broadcast_tensors(*map(torch.as_tensor, face)), 1) for face in faces]
    return wb.Mesh(torch.cat(verts) @ TILT, torch.cat(corners))


def fan(count):
    """A flat disc around one vertex."""
    i = torch.arange(count)
    return _mesh([_ring(count), torch.zeros(1, 3)], (count, i, i.roll(-1)))


def coin(count):
    """Two fans that share their rim, and nearly their hub."""
    i, hubs = torch.arange(n := count // 2), torch.tensor([[0, 0, 1e-3], [0, 0, -1e-3]])
    return _mesh([_ring(n), hubs], (n, i, i.roll(-1)), (n + 1, i.roll(-1), i))


def twisted_tube(count):
    """Faces that run its whole length, each skew to the others."""
    i = torch.arange(n := count // 2)
    return _mesh([_ring(n), _ring(n, 3.0, 2.0)], (i, i.roll(-1), i + n), (i.roll(-1), i.roll(-1) + n, i + n))


def book(count):
    """Faces around one edge."""
    spine = torch.tensor([[0, 0, 1.0], [0, 0, -1.0]])
    return _mesh([_ring(count), spine], (count, count + 1, torch.arange(count)))


def stack(count):
    """Large parallel faces."""
    i, heights = 3 * torch.arange(count), torch.linspace(0, 1, count).double()[:, None, None]
    return _mesh([(torch.eye(3) + heights).view(-1, 3)], (i, i + 1, i + 2))


LONG_FACES = [fan, coin, twisted_tube, book, stack]
