"""The eigensolver that devices other than the CPU use."""

import pytest
import torch

from workbench.portable.eigen import jacobi


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("rank", [0, 1, 2, 5])
@pytest.mark.parametrize("on_lattice", [False, True])
def test_jacobi_equals_lapack(dims, rank, on_lattice):
    factors = torch.randn(2000, dims, rank, dtype=torch.float64)
    factors = factors.round() if on_lattice else factors  # Equal diagonals, and repeated eigenvalues.
    matrices = factors @ factors.mT
    values, vectors = jacobi(matrices)
    tolerance = {"rtol": 0, "atol": 1e-13}
    torch.testing.assert_close(values, torch.linalg.eigvalsh(matrices), **tolerance)
    torch.testing.assert_close(matrices @ vectors, vectors * values[:, None], **tolerance)
    torch.testing.assert_close(
        vectors.mT @ vectors, torch.eye(dims).to(vectors).expand_as(vectors), **tolerance
    )
