"""Implicit smoothing against SciPy's sparse solve, exact rationals and closed forms."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve

import workbench as wb
from tests import oracles
from tests.contract.operators import assert_close, assert_identical

BALL = wb.examples.noisy(wb.examples.sphere(2)).to(torch.float64)
CUP = BALL.select(BALL.verts[:, 2] < 0.6)
WEIGHTINGS = ["uniform", "inverse_distance", "cotangent"]


def weight_matrix(mesh, weighting="uniform", k=None):
    verts = mesh.verts.numpy()
    matrix = (
        oracles.graph_matrix(verts, mesh.faces, weighting) if k is None else oracles.neighbor_matrix(verts, k)
    )
    if weighting != "inverse_distance":
        return matrix
    return np.divide(
        matrix, oracles.distance_table(verts, verts, "euclidean"), where=matrix > 0, out=0 * matrix
    )


def system(weights, lam):
    means = sparse.csr_array(weights / weights.sum(1, keepdims=True))
    identity = sparse.eye_array(len(weights))
    return (identity - sparse.diags_array(np.broadcast_to(lam, len(weights))) @ (means - identity)).tocsc()


def assert_near(actual, expected, tolerance):
    np.testing.assert_allclose(actual.detach().numpy(), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("lam", [1e-6, 1.0, 100.0, 1e9])
def test_pinned_solves_equal_scipys(backend, weighting, lam):
    is_free = ~np.isin(np.arange(len(CUP.verts)), oracles.boundary(CUP.faces))
    rows = sparse.diags_array(1 / (1 + lam * is_free))  # Or SciPy's own pivoting would lose digits.
    expected = spsolve(rows @ system(weight_matrix(CUP, weighting), lam * is_free), rows @ CUP.verts.numpy())
    actual = wb.implicit_smooth(CUP, lam=lam, weighting=weighting, pin="boundary").verts
    assert_near(actual, expected, 1e-12)
    assert torch.equal(actual[~is_free], CUP.verts[~is_free])


@pytest.mark.parametrize(
    ("weighting", "k"), [*((x, None) for x in WEIGHTINGS), ("uniform", 5), ("inverse_distance", 5)]
)
def test_values_and_gradients_equal_scipys_with_a_lam_for_each_vertex(backend, weighting, k):
    generator = torch.Generator().manual_seed(0)
    lam = 10 ** (6 * torch.rand(len(BALL.verts), 1, generator=generator, dtype=torch.float64) - 3)
    pull, weights = (
        torch.randn(BALL.verts.shape, generator=generator).double(),
        weight_matrix(BALL, weighting, k),
    )
    matrix = system(weights, lam[:, 0].numpy())
    expected, adjoint = spsolve(matrix, BALL.verts.numpy()), spsolve(matrix.T, pull.numpy())
    actual = wb.implicit_smooth(
        BALL if k is None else BALL.verts, lam=lam.requires_grad_(), weighting=weighting, k=k
    )
    assert_near(actual.verts, expected, 1e-12)
    offsets = weights @ expected / weights.sum(1, keepdims=True) - expected
    assert_near(torch.autograd.grad(actual.verts, lam, pull)[0][:, 0], (adjoint * offsets).sum(1), 1e-10)


@pytest.mark.parametrize("lam", [0, 1e-300, 1e-20, 0.5, 1e4, 1e9, 1e15, 1e25])
def test_every_strength_scales_a_wave_and_its_derivatives_as_the_formula_says(backend, lam):
    """A regular icosahedron's coordinates are a wave with the eigenvalue 1 - 1 / sqrt(5)."""
    golden = (1 + math.sqrt(5)) / 2
    signs = wb.examples.sphere(0).verts.double()
    wave = signs.sign() * torch.where(signs.abs() > 0.7, golden, signs.new_ones(()))
    verts, strength = wave.clone().requires_grad_(), wave.new_tensor(lam).requires_grad_()
    smooth = wb.implicit_smooth((verts, wb.examples.sphere(0).faces), lam=strength).verts
    eigenvalue = 1 - 1 / math.sqrt(5)
    gain = 1 / (1 + lam * eigenvalue)
    assert_near(smooth, gain * wave.numpy(), 1e-14)
    by_verts, by_lam = torch.autograd.grad(smooth, (verts, strength), wave + 1)
    assert_near(by_verts, gain * wave.numpy() + 1, 1e-13)
    # The error is measured against a change of lam by its own size.
    assert_near(by_lam, -eigenvalue * gain**2 * wave.square().sum().item(), 1e-12 / (1 + lam))


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("lam", [1e18, 1e300, math.inf])
def test_endless_smoothing_draws_each_component_to_its_weighted_mean(backend, weighting, lam):
    far = CUP.with_verts(CUP.verts * 3 + 10)
    verts = torch.cat([BALL.verts, far.verts, torch.ones(1, 3)]).requires_grad_()
    faces = torch.cat([BALL.faces, far.faces + len(BALL.verts)])
    smooth = wb.implicit_smooth((verts, faces), lam=lam, weighting=weighting).verts
    for part, actual in zip((BALL, far), smooth.split([len(BALL.verts), len(far.verts), 1]), strict=False):
        mean = np.average(part.verts.numpy(), 0, weight_matrix(part, weighting).sum(1))
        assert_near(actual, np.broadcast_to(mean, actual.shape), 1e-13)
    assert smooth[-1].tolist() == [1, 1, 1]
    moderate = wb.implicit_smooth((verts, faces), lam=1e10, weighting=weighting).verts
    actual, expected = (torch.autograd.grad(x[::7].sin().sum(), verts)[0] for x in (smooth, moderate))
    assert_near(actual, expected.numpy(), 1e-6)


def test_a_chain_of_very_different_strengths_equals_exact_rationals(backend):
    """Faces that repeat a corner have one edge each. Thomas's algorithm solves the chain in fractions."""
    lam = [1e12, 1e-25, 3.0, 1e20, 1e20, 1e-9, 1e9, 1e9, 1e28]
    values = [Fraction(i * i % 7) for i in range(len(lam))]
    uppers, solved = [Fraction(0)], [Fraction(0)]
    for i, strength in enumerate(map(Fraction, lam)):
        before = strength / (1 if i == len(lam) - 1 else 2) * (i > 0)
        pivot = 1 + strength - before * uppers[-1]
        uppers.append((strength - before) / pivot)
        solved.append((values[i] + before * solved[-1]) / pivot)
    for i in reversed(range(1, len(lam))):
        solved[i] += uppers[i] * solved[i + 1]
    verts = torch.tensor([[float(x), 0, 5] for x in values], dtype=torch.float64)
    chain = wb.Mesh(verts, [[i, i, i + 1] for i in range(len(lam) - 1)])
    actual = wb.implicit_smooth(chain, lam=verts.new_tensor(lam)[:, None]).verts
    assert_near(actual, [[float(x), 0, 5] for x in solved[1:]], 1e-13)


def test_no_strength_changes_nothing(backend):
    for mesh in BALL, BALL.with_verts((BALL.verts + 5e6).float()):
        assert_identical(wb.implicit_smooth(mesh, lam=0).verts, mesh.verts)


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_units_and_position_do_not_matter(weighting):
    def smooth(verts):
        return wb.implicit_smooth(BALL.with_verts(verts), weighting=weighting).verts

    for dtype, unit in (torch.float32, 2.0**-100), (torch.float32, 2.0**100), (torch.float64, 2.0**900):
        verts = BALL.verts.to(dtype)
        torch.testing.assert_close(smooth(verts * unit) / unit, smooth(verts))
    utm = (100 * BALL.verts + BALL.verts.new_tensor([5e5, 5e6, 300])).float()
    assert ((smooth(utm) - smooth(utm.double())).abs() <= utm.new_tensor([0.016, 0.251, 1e-4])).all()


def test_gradients_of_any_size_are_solved_alike(backend):
    verts = CUP.verts.clone().requires_grad_()
    smooth = wb.implicit_smooth(CUP.with_verts(verts)).verts
    unit, *others = (
        torch.autograd.grad(smooth, verts, CUP.verts * x, True)[0] / x for x in (1, 1e-250, 1e250)
    )
    assert_close(others, [unit, unit])
    assert not torch.autograd.grad(smooth, verts, torch.zeros_like(smooth))[0].any()


def test_a_small_part_is_as_accurate_beside_a_large_one_as_alone(backend):
    small = CUP.verts * 1e-9
    both = torch.cat([BALL.verts * 1e6, small]), torch.cat([BALL.faces, CUP.faces + len(BALL.verts)])
    assert_close(wb.implicit_smooth(both).verts[len(BALL.verts) :] * 1e9, wb.implicit_smooth(CUP).verts)


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_a_collapsed_mesh_stays_and_has_finite_gradients(backend, weighting):
    verts = torch.full_like(BALL.verts, 0.1).requires_grad_()
    smooth = wb.implicit_smooth(BALL.with_verts(verts), weighting=weighting).verts
    assert_near(smooth, 0.1, 1e-16)
    assert_close(torch.autograd.grad(smooth.sum(), verts)[0].sum().item(), float(verts.numel()))


def test_a_solve_that_does_not_converge_raises(backend):
    for policy in "raise", "propagate":
        with pytest.raises(torch.linalg.LinAlgError, match="did not converge within 3 iterations"):
            wb.implicit_smooth(BALL, lam=1000, max_iterations=3, nan_policy=policy)
    verts = torch.zeros_like(BALL.verts, requires_grad=True)  # The forward solve needs no iteration.
    smooth = wb.implicit_smooth(BALL.with_verts(verts), lam=1000, max_iterations=3).verts
    with pytest.raises(torch.linalg.LinAlgError, match="for a gradient did not converge"):
        smooth[0].sum().backward()


def test_what_backward_stores_does_not_grow_with_the_strength():
    def stored(lam):
        sizes, mesh = [], BALL.with_verts(BALL.verts.clone().requires_grad_())
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
            wb.implicit_smooth(mesh, lam=lam)
        return sizes

    assert stored(1e-3) == stored(1e9) != []


def test_a_bad_lam_is_refused_or_follows_the_policy():
    for lam in -1, math.nan:
        with pytest.raises(ValueError, match="lam must be a number of at least 0"):
            wb.implicit_smooth(BALL, lam=lam)
    batch = wb.MeshBatch([BALL, CUP])
    lam = torch.full((len(batch.verts), 1), 10.0)
    for value, problem in (-1, "negative"), (math.nan, "non-finite"):
        lam[3] = value
        with pytest.raises(wb.GeometryError, match=rf"lam has 1 {problem}.*\(3\)"):
            wb.implicit_smooth(batch, lam=lam)
        first, second = wb.implicit_smooth(batch, lam=lam, nan_policy="propagate")
        assert first.verts.isnan().all()
        assert_close(second.verts, wb.implicit_smooth(CUP).verts)
    assert_close(
        wb.implicit_smooth(batch, lam=lam, nan_policy="omit").verts, wb.implicit_smooth(batch, pin=[3]).verts
    )


def test_a_nan_gradient_stays_in_its_item(backend):
    verts = torch.cat([BALL.verts, CUP.verts]).requires_grad_()
    smooth = wb.implicit_smooth(wb.MeshBatch([BALL, CUP]).with_verts(verts)).verts
    pull = torch.ones_like(smooth)
    pull[0, 0] = math.inf
    is_nan = torch.autograd.grad(smooth, verts, pull)[0].isnan().all(-1)
    assert is_nan.tolist() == [True] * len(BALL.verts) + [False] * len(CUP.verts)


def test_a_batch_of_strengths_and_pins_equals_a_loop(backend):
    lam, pins = torch.tensor([0.5, 50.0]), torch.stack([BALL.verts[:, 0] > 0.5, BALL.verts[:, 0] > 9])
    together = wb.implicit_smooth(
        BALL.with_verts(BALL.verts.expand(2, -1, -1)), lam=lam[:, None, None], pin=pins
    )
    for i in range(2):
        assert_close(together.verts[i], wb.implicit_smooth(BALL, lam=lam[i].item(), pin=pins[i]).verts)


@pytest.mark.parametrize("name", ["nefertiti-lowres.obj", "ADIS16480.STL"])
def test_real_models_equal_scipy_to_float32_rounding(shared_data, name):
    mesh = wb.load(shared_data / "models" / name)
    assert mesh.seams is None
    faces = mesh.faces.numpy()
    sides = sparse.coo_array((np.ones(faces.size), (faces.ravel(), np.roll(faces, 1, 1).ravel())))
    weights = ((sides + sides.T) > 0).astype(float)
    degrees = weights.sum(1)
    matrix = (101 * sparse.diags_array(degrees) - 100 * weights).tocsc()
    expected = spsolve(matrix, degrees[:, None] * mesh.verts.numpy())
    assert_near(wb.implicit_smooth(mesh, lam=100).verts, expected, 1e-7 * np.abs(expected).max())


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_sum_has_a_gradient_of_ones_where_all_vertices_have_the_same_degree(dtype):
    """The adjoint's first residual is then nothing but rounding."""
    for mesh, k in (wb.examples.sphere(1), 100), (wb.examples.sphere(0), None), (wb.examples.torus(), None):
        for lam in 0.3, 1, 10, 100:
            verts = mesh.verts.to(dtype, copy=True).requires_grad_()
            wb.implicit_smooth(mesh.with_verts(verts), lam=lam, k=k).verts.sum().backward()
            torch.testing.assert_close(verts.grad, torch.ones_like(verts))
