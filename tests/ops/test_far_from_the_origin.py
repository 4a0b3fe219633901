"""Georeferenced float32 data is smoothed as float64 would smooth it, but for the final rounding."""

import pytest
import torch

import workbench as wb

UTM = torch.tensor([512_700.0, 5_403_500.0, 300.0])


def remote(mesh, offset=UTM):
    return mesh.with_verts(40 * mesh.verts + offset)


def assert_only_rounded(actual, expected):
    """Within half the spacing of float32 at each coordinate, and a little for the local arithmetic."""
    spacing = torch.nextafter(actual.abs(), torch.tensor(torch.inf)) - actual.abs()
    assert ((actual.double() - expected).abs() <= spacing / 2 + 1e-3).all()


@pytest.mark.parametrize(
    "options",
    [{}, {"weighting": "inverse_distance"}, {"weighting": "cotangent"}, {"k": 8}],
    ids=lambda options: str(*options.values()),
)
@pytest.mark.parametrize("smooth", [wb.taubin_smooth, wb.laplacian_smooth])
@pytest.mark.parametrize("grad", [False, True])
def test_smoothing_is_only_rounded(smooth, options, grad):
    mesh = remote(wb.examples.noisy(wb.examples.sphere(3)))
    expected = smooth(mesh.to(torch.float64), **options).verts
    assert_only_rounded(smooth(mesh.with_verts(mesh.verts.requires_grad_(grad)), **options).verts, expected)


@pytest.mark.parametrize("options", [{"weighting": "inverse_distance"}, {"weighting": "cotangent"}, {"k": 8}])
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [
        (torch.float32, 2.0**-80),
        (torch.float32, 2.0**73),
        (torch.float64, 2.0**-700),
        (torch.float64, 2.0**700),
    ],
)
def test_smoothing_does_not_depend_on_the_unit(options, dtype, scale):
    mesh = wb.examples.noisy(wb.examples.sphere(2)).to(dtype)
    smooth = wb.taubin_smooth(mesh.with_verts(mesh.verts * scale), **options).verts
    torch.testing.assert_close(smooth / scale, wb.taubin_smooth(mesh, **options).verts)


def test_a_loss_that_overflows_is_not_zero():
    mesh = wb.examples.sphere(1)
    assert wb.laplacian_loss(mesh.with_verts(mesh.verts * 1e22), weighting="inverse_distance") == torch.inf


def test_each_item_has_its_own_origin_also_under_vmap():
    ball = wb.examples.noisy(wb.examples.sphere(2))
    meshes = [remote(ball), ball, remote(ball, -UTM)]
    expected = torch.stack([wb.taubin_smooth(mesh.to(torch.float64)).verts for mesh in meshes])
    stacked = ball.with_verts(torch.stack([mesh.verts for mesh in meshes]))
    assert_only_rounded(wb.taubin_smooth(stacked).verts, expected)
    assert_only_rounded(torch.vmap(wb.taubin_smooth)(stacked).verts, expected)
    assert_only_rounded(wb.taubin_smooth(wb.MeshBatch(meshes)).verts, expected.flatten(0, 1))


def test_dropouts_and_strays_neither_move_nor_disturb_the_rest():
    mesh = remote(wb.examples.noisy(wb.examples.sphere(2)))
    strays = torch.tensor([[1.3, 2.7, 0.1], *[[0, 0, 0]] * 200, *[[torch.nan] * 3] * 200])
    scan = wb.Mesh(torch.cat([strays, mesh.verts]), mesh.faces + len(strays))
    smooth = wb.taubin_smooth(scan, nan_policy="omit").verts
    torch.testing.assert_close(smooth[: len(strays)], strays, rtol=0, atol=0, equal_nan=True)
    assert_only_rounded(smooth[len(strays) :], wb.taubin_smooth(mesh.to(torch.float64)).verts)


@pytest.mark.parametrize("loss", [wb.laplacian_loss, wb.edge_loss, wb.normal_consistency_loss])
def test_losses_and_their_gradients_lose_nothing(loss):
    mesh = remote(wb.examples.noisy(wb.examples.sphere(2)))
    results = []
    for dtype in torch.float32, torch.float64:
        verts = mesh.verts.to(dtype, copy=True).requires_grad_()
        value = loss(wb.taubin_smooth(mesh.with_verts(verts), steps=0))
        results.append([value.float(), torch.autograd.grad(value, verts)[0].float()])
    torch.testing.assert_close(*results)


def test_a_real_terrain_is_only_rounded(shared_data):
    terrain = wb.load(shared_data / "models" / "samp11-utm.pcd", dtype=torch.float32)
    smooth, expected = (wb.taubin_smooth(x, k=16).verts for x in (terrain, terrain.to(torch.float64)))
    assert (smooth - expected).abs().max() <= 0.2501
