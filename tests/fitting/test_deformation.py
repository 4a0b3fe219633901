"""SmoothDeformation: its values, its life as a module, and the fits that it makes."""

import copy
import io
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import workbench as wb
from tests import oracles
from tests.contract.operators import assert_close, assert_identical

BALL = wb.examples.noisy(wb.examples.sphere(1)).to(torch.float64)
TARGET = wb.examples.sphere(2).verts.double() * torch.tensor([1.4, 0.9, 0.5]) + 0.01


def fit(deform, target=TARGET, steps=10):
    optimizer = wb.UniformAdam(deform.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        mesh = deform()
        wb.closest_point(target, mesh).dists.square().sum().backward()
        optimizer.step()
    return deform().detach()


def shaken(deform):
    generator = torch.Generator().manual_seed(0)
    for offsets in deform.parameters():
        offsets.data = torch.randn(offsets.shape, generator=generator, dtype=offsets.dtype)
    return deform


def test_it_starts_as_the_mesh_and_keeps_all_its_data():
    mesh = wb.Mesh(
        BALL.verts.clone().requires_grad_(),
        BALL.faces,
        vertex_data={"colors": BALL.verts.abs()},
        face_data={"material": BALL.faces[:, 0] % 2},
        metadata={"material": ["a", "b"]},
        up_axis="z",
    )
    deform = wb.SmoothDeformation(mesh)
    result = deform()
    for name in "verts", "faces", "vertex_data", "face_data":
        assert_identical(getattr(result, name), getattr(mesh, name))
    assert (result.metadata, result.up_axis) == (mesh.metadata, "z")
    assert [name for name, _ in deform.named_parameters()] == ["offsets"]
    result.verts.sum().backward()
    assert mesh.verts.grad is None


@pytest.mark.parametrize("weighting", ["uniform", "cotangent"])
def test_it_adds_offsets_that_are_smoothed_with_the_weights_of_the_mesh(weighting):
    deform = shaken(wb.SmoothDeformation(BALL, lam=7, scale=3, weighting=weighting))
    weights = oracles.graph_matrix(BALL.verts, BALL.faces, weighting)
    matrix = 8 * np.eye(len(weights)) - 7 * weights / weights.sum(1, keepdims=True)
    moves = np.linalg.solve(matrix, deform.offsets.detach().numpy())
    assert_close(deform().verts, BALL.verts + 3 * torch.from_numpy(moves))


def test_the_default_scale_is_the_radius_whatever_lies_far_away():
    sphere = wb.examples.sphere(2)
    stray = torch.cat([250 * sphere.verts + 1000, torch.full((1, 3), 1e9)])
    assert wb.SmoothDeformation(sphere).scale.item() == pytest.approx(1)
    assert wb.SmoothDeformation((stray, sphere.faces)).scale.item() == pytest.approx(250, rel=0.01)
    assert wb.SmoothDeformation(sphere.with_verts(0 * sphere.verts)).scale == 1


@pytest.mark.parametrize(("unit", "origin"), [(1e-6, 0), (1000, 0), (10, 5e6)])
def test_a_fit_is_the_same_in_any_unit_and_place(unit, origin):
    moved = fit(wb.SmoothDeformation(BALL.with_verts(BALL.verts * unit + origin)), TARGET * unit + origin)
    expected = fit(wb.SmoothDeformation(BALL)).verts
    assert (expected - BALL.verts).abs().max() > 0.01
    torch.testing.assert_close((moved.verts - origin) / unit, expected)


def test_each_item_of_a_batch_is_fitted_as_it_would_be_alone():
    large, targets = BALL.with_verts(100 * BALL.verts), torch.stack([TARGET, 100 * TARGET])
    finer = wb.subdivide(large)
    stacked = BALL.with_verts(torch.stack([BALL.verts, large.verts]))
    for batch, items in (wb.MeshBatch([BALL, finer]), [BALL, finer]), (stacked, [BALL, large]):
        together = fit(wb.SmoothDeformation(batch), targets)
        assert type(together) is type(batch)
        for i, item in enumerate(items):
            assert_close(together[i].verts, fit(wb.SmoothDeformation(item), targets[i]).verts)


def test_a_mesh_with_seams_is_fitted_as_the_welded_one():
    corners = BALL.faces.flatten()
    soup = wb.Mesh(BALL.verts[corners], torch.arange(len(corners)).view(-1, 3), seams=True)
    fitted = fit(wb.SmoothDeformation(soup))
    assert_close(fitted.verts, fit(wb.SmoothDeformation(BALL)).verts[corners])
    assert_identical(fitted.verts[fitted.seams], fitted.verts)


@pytest.mark.parametrize("pin", [[0, 5], {0, 5}, np.isin(np.arange(42), [0, 5]), torch.tensor([0, 5])])
def test_pinned_vertices_of_a_cloud_never_move(pin):
    moved = shaken(wb.SmoothDeformation(BALL.verts, k=4, pin=pin))().verts != BALL.verts
    assert (~moved.any(-1)).nonzero().flatten().tolist() == [0, 5]


def test_a_lam_for_each_vertex_may_be_an_array_or_a_list():
    expected, lam = shaken(wb.SmoothDeformation(BALL, lam=4))().verts, np.full((42, 1), 4.0)
    for form in lam, lam.tolist():
        assert_close(shaken(wb.SmoothDeformation(BALL, lam=form))().verts, expected)


def test_a_lam_that_is_a_parameter_is_trained():
    lam = torch.nn.Parameter(torch.tensor(5.0))
    fit(wb.SmoothDeformation(BALL, lam=lam), steps=3)
    assert lam != 5


def test_it_survives_state_dicts_pickles_and_casts():
    deform, file = shaken(wb.SmoothDeformation(BALL)), io.BytesIO()
    torch.save(deform.state_dict(), file)
    restored = wb.SmoothDeformation(BALL.with_verts(2 * BALL.verts))
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert b"workbench.fitting" not in pickle.dumps([deform, wb.UniformAdam(deform.parameters())])
    for other in restored, copy.deepcopy(deform), pickle.loads(pickle.dumps(deform)):
        assert_identical(other().verts, deform().verts)
    torch.testing.assert_close(restored.float()().verts, deform().verts.float())
    assert wb.SmoothDeformation(BALL.to(torch.float16)).offsets.dtype == torch.float32


@pytest.mark.slow
def test_it_compiles_whole():
    deform = shaken(wb.SmoothDeformation(BALL, pin=[1]))
    compiled = torch.compile(deform, fullgraph=True, backend="aot_eager")
    results = [
        (x, torch.autograd.grad(x.sin().sum(), deform.offsets)) for x in (compiled().verts, deform().verts)
    ]
    assert_close(*results)


def test_bad_input_raises_at_once_or_follows_the_policy():
    verts = BALL.verts.clone()
    verts[3] = torch.nan
    broken = BALL.with_verts(verts)
    for mesh, options, message in (
        (broken, {}, r"non-finite vertex \(3\)"),
        (BALL.verts, {}, "pass k"),
        (BALL, {"lam": -1}, "lam must"),
        (BALL, {"scale": 0}, "scale must"),
    ):
        with pytest.raises(ValueError, match=f"SmoothDeformation: .*{message}"):
            wb.SmoothDeformation(mesh, **options)
    omitted = shaken(wb.SmoothDeformation(broken, nan_policy="omit"))()
    assert omitted.verts.isnan().any(-1).nonzero().tolist() == [[3]]
    first, second = wb.SmoothDeformation(wb.MeshBatch([broken, BALL]), nan_policy="propagate")()
    assert first.verts.isnan().all()
    assert_identical(second.verts, BALL.verts)


def test_empty_input_gives_empty_results():
    for mesh in (
        wb.Mesh(BALL.verts[:0], BALL.faces[:0]),
        wb.MeshBatch([]),
        BALL.with_verts(BALL.verts.expand(0, -1, -1)),
    ):
        assert wb.SmoothDeformation(mesh)().verts.shape == mesh.verts.shape


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "radius"), [(0, 1.0), (1, 1000.0)])
def test_a_sphere_becomes_spot_without_a_tangle_or_a_regularizer(shared_data, seed, radius):
    spot, sphere = wb.load(shared_data / "models" / "spot.obj"), wb.examples.sphere(4)
    centered = spot.verts - (spot.verts.amin(0) + spot.verts.amax(0)) / 2
    spot = spot.with_verts(centered * radius / centered.norm(dim=-1).max())
    generator = torch.Generator().manual_seed(seed)
    scan = wb.sample_surface(spot, 8000, generator=generator).points
    deform = wb.SmoothDeformation(sphere.with_verts(radius * sphere.verts))
    optimizer = wb.UniformAdam(deform.parameters())
    for _ in range(400):
        optimizer.zero_grad()
        wb.chamfer(wb.sample_surface(deform(), 5000, generator=generator), scan).backward()
        optimizer.step()
    fitted = deform().detach()
    assert len(wb.self_intersections(fitted)) == 0
    for points, mesh in (scan, fitted), (wb.sample_surface(fitted, 8000, generator=generator), spot):
        assert wb.closest_point(points, mesh).dists.mean() < 0.012 * radius


@pytest.mark.slow
def test_the_manuals_example_comes_closer_after_subdividing_and_has_no_tangle():
    page, variables = (Path(__file__).parents[2] / "docs" / "fitting.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], variables)
    start, coarse, fitted = (
        wb.closest_point(variables["target"], variables[name]).dists.mean()
        for name in ("sphere", "coarse", "fitted")
    )
    assert fitted < coarse < start / 10
    assert len(wb.self_intersections(variables["fitted"])) == 0
