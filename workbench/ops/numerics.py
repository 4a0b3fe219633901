"""Arithmetic whose value and derivatives of every order stay finite at zero."""

import torch
from torch import Tensor


def safe_sqrt(squared: Tensor) -> Tensor:
    """The square root, with derivative 0 at 0."""
    zero = squared == 0
    return torch.where(zero, 0, torch.where(zero, 1, squared).sqrt())


def safe_divisor(divisor: Tensor) -> Tensor:
    """1 in place of 0, for a quotient whose numerator is then 0 too. NaN stays."""
    return torch.where(divisor == 0, 1, divisor)


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1)


def cross(a: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.cross(*torch.broadcast_tensors(a, b))


def normalize(vectors: Tensor) -> Tensor:
    """Vectors (..., D) at length 1; zero vectors stay zero."""
    return vectors / safe_divisor(dot(vectors, vectors)).sqrt()[..., None]


def safe_norm(vectors: Tensor) -> Tensor:
    """The lengths of vectors (..., D), without overflow or underflow, and with derivative 0 at 0."""
    size = max_abs(vectors)
    return safe_sqrt((vectors / size).square().sum(-1)) * size[..., 0]


def safe_normalize(vectors: Tensor, dim: int = -1) -> Tensor:
    """As `normalize`, but without overflow or underflow, and with derivative 0 at 0."""
    scaled = vectors / max_abs(vectors, dim)
    squared = scaled.square().sum(dim, keepdim=True)
    return scaled * torch.where(squared == 0, 0, safe_divisor(squared).sqrt().reciprocal())


def max_abs(vectors: Tensor, dim: int = -1) -> Tensor:
    """Each vector's largest absolute coordinate, or 1 for a zero vector: a constant to divide by."""
    largest = vectors.detach().abs().amax(dim, keepdim=True)
    return safe_divisor(largest).clamp(max=torch.finfo(vectors.dtype).max)
