import re
import warnings

import numpy as np
import pytest
import torch

import workbench as wb
from tests import oracles
from tests.ops.shapes import (
    WEIGHTINGS,
    assert_near,
    cloud,
    crumpled,
    doubles,
    grid,
    rand,
    tetrahedron,
    with_extra,
)

every_weighting = pytest.mark.parametrize("weighting", WEIGHTINGS)


@pytest.fixture(params=[False, True], ids=["plain", "with grad"])
def smooth(request, backend):
    """taubin_smooth's vertices, by each of its routes: whole in a kernel, or step by step under autograd."""

    def run(mesh, **options):
        verts = mesh.verts.detach().requires_grad_(request.param)
        return wb.taubin_smooth(mesh.with_verts(verts), **options).verts.detach()

    return run


def expected(mesh, rates=(0.5, -0.53), steps=10, weighting="uniform", pinned=()):
    matrix = oracles.graph_matrix(mesh.verts, mesh.faces, weighting)
    return oracles.smooth(mesh.verts.numpy(), matrix, rates, steps, weighting, pinned)


@every_weighting
def test_taubin_equals_its_definition(smooth, weighting):
    mesh = crumpled()
    actual = smooth(mesh, lam=0.4, mu=-0.45, steps=3, weighting=weighting)
    assert_near(actual, expected(mesh, (0.4, -0.45), 3, weighting))


@every_weighting
def test_laplacian_equals_its_definition(backend, weighting):
    mesh = crumpled()
    assert_near(wb.laplacian_smooth(mesh, weighting=weighting).verts, expected(mesh, [0.5], 10, weighting))


def test_an_eigenvector_is_scaled_by_taubins_transfer_function(smooth):
    mesh = crumpled()
    matrix = oracles.edge_matrix(36, mesh.faces)
    values, vectors = np.linalg.eig(np.eye(36) - matrix / matrix.sum(1, keepdims=True))
    waves = torch.from_numpy(vectors.real.T)[..., None] * doubles([1, 2, 3])
    gains = ((1 - 0.6 * values.real) * (1 + 0.63 * values.real)) ** 7
    assert_near(
        smooth(mesh.with_verts(waves), lam=0.6, mu=-0.63, steps=7), waves.numpy() * gains[:, None, None]
    )


@every_weighting
def test_an_unused_vertex_stays_put(smooth, weighting):
    result = smooth(with_extra(tetrahedron(), [[7, 8, 9]]), weighting=weighting)
    assert result[4].tolist() == [7, 8, 9]
    assert_near(result[:4], expected(tetrahedron(), weighting=weighting))


@every_weighting
def test_a_face_that_repeats_a_vertex_adds_no_self_edge(smooth, weighting):
    result = smooth(with_extra(tetrahedron(), faces=[[0, 0, 1]]), weighting=weighting, steps=2)
    assert_near(result, expected(tetrahedron(), steps=2, weighting=weighting))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_in_a_tiny_right_triangle_the_cotangent_of_45_degrees_is_one(smooth, dtype):
    # Vertex 0 has two edges opposite 45 degrees, and in a face of unit size two opposite cot = 2 and 1 / 2.
    verts = doubles([[0, 0, 0], [1e-4, 0, 0], [0, 1e-4, 0], [-1, 0, 0], [0, 0, 2]])
    mesh = wb.Mesh(verts.to(dtype), [[0, 1, 2], [0, 3, 4]])
    result = smooth(mesh, lam=1, mu=0, steps=1, weighting="cotangent")
    np.testing.assert_allclose(result[0], doubles([0, 1, 1, 2, 0.5]) @ verts / 4.5, rtol=1e-6)


@every_weighting
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("corner", [[1, 0, 0], [0.25, 0, 0]], ids=["coincident", "collinear"])
def test_degenerate_faces_give_finite_values_and_gradients(backend, weighting, dtype, corner):
    mesh = with_extra(tetrahedron(), [corner], [[0, 1, 4]]).to(dtype)
    assert wb.taubin_smooth(mesh, weighting=weighting).verts.abs().max() < 4
    mesh.verts.requires_grad_()
    loss = wb.taubin_smooth(mesh, weighting=weighting).verts.square().sum() + wb.laplacian_loss(
        mesh, weighting=weighting
    )
    assert torch.autograd.grad(loss, mesh.verts)[0].abs().max() < 100


@every_weighting
def test_a_pinned_boundary_is_unchanged_bit_for_bit(smooth, weighting):
    mesh = grid(3).with_verts(-0.1 * grid(3).verts)  # Its zeros are negative, which adding 0 would undo.
    mesh.verts[4, 2] = 0.1
    result, border = smooth(mesh, pin="boundary", weighting=weighting), [0, 1, 2, 3, 5, 6, 7, 8]
    assert result[border].numpy().tobytes() == mesh.verts[border].numpy().tobytes()
    assert_near(result, expected(mesh, weighting=weighting, pinned=border))
    assert abs(result[4, 2]) < 0.01


@pytest.mark.parametrize(
    "pin",
    [
        [0, 7, 35],
        [0, 7, -1, 7],
        {0, 7, 35},
        np.array([0, 7, 35], np.int32),
        torch.isin(torch.arange(36), torch.tensor([0, 7, 35])),
    ],
    ids=["list", "negative and repeated", "set", "array", "mask"],
)
def test_pins_come_as_indices_or_a_mask(pin):
    assert_near(wb.taubin_smooth(crumpled(), pin=pin).verts, expected(crumpled(), pinned=[0, 7, 35]))


def test_no_pins_and_a_closed_meshs_boundary_pin_nothing():
    for pin in ([], "boundary"):
        assert_near(wb.taubin_smooth(tetrahedron(), pin=pin).verts, expected(tetrahedron()))


def test_each_item_may_have_its_own_pins(smooth):
    mesh, mask = crumpled(), torch.rand(2, 36) < 0.3
    result = smooth(mesh.with_verts(mesh.verts.expand(2, 36, 3)), pin=mask)
    assert_near(result, [expected(mesh, pinned=np.flatnonzero(row)) for row in mask])


def test_a_pin_out_of_range_is_refused():
    with pytest.raises(wb.GeometryError, match=r"pin has 1 entry out of range \(1\) for 4 rows"):
        wb.taubin_smooth(tetrahedron(), pin=[0, 4])


def test_a_byte_mask_is_not_mistaken_for_indices():
    with pytest.raises(ValueError, match=r"\.bool\(\)"):
        wb.taubin_smooth(tetrahedron(), pin=torch.tensor([0, 0, 0, 1], dtype=torch.uint8))


def test_trimeshs_sign_of_mu_is_refused():
    with pytest.raises(ValueError, match=r"mu must be negative here.*trimesh.*mu=-0\.53"):
        wb.taubin_smooth(tetrahedron(), mu=0.53)


def test_a_positive_tensor_mu_is_allowed_since_it_may_be_learning():
    assert_near(wb.taubin_smooth(crumpled(), mu=doubles(0.1)).verts, expected(crumpled(), (0.5, 0.1)))


@pytest.mark.parametrize(
    ("function", "options", "gain"),
    [
        (wb.taubin_smooth, {"lam": 0.9, "mu": -0.95}, "2.32"),
        (wb.taubin_smooth, {"lam": 0.1, "mu": -0.5}, "1.6"),
        (wb.laplacian_smooth, {"lam": 1.25}, "1.5"),
        (wb.laplacian_smooth, {"lam": -0.1}, "1.2"),
    ],
)
def test_an_unstable_filter_warns_at_the_callers_line(function, options, gain):
    with pytest.warns(RuntimeWarning, match=f"unstable with lam={options['lam']}.* {gain}\\.") as caught:
        function(tetrahedron(), **options)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_stable_filter_is_silent():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        wb.taubin_smooth(tetrahedron())
        wb.taubin_smooth(tetrahedron(), lam=0.33, mu=-0.34)
        wb.laplacian_smooth(tetrahedron(), lam=1)
    assert not caught


@every_weighting
def test_rates_may_differ_by_vertex_and_by_item(smooth, weighting):
    mesh, lam, mu = crumpled(), rand(36, 1) / 2, -rand(2, 1, 1) / 2
    result = smooth(mesh, lam=lam, mu=mu, steps=2, weighting=weighting)
    assert_near(result, [expected(mesh, (lam.numpy(), m.item()), 2, weighting) for m in mu])


@every_weighting
def test_rates_get_their_gradients_where_the_mesh_needs_none(weighting):
    def smoothed(lam, mu):
        return wb.taubin_smooth(crumpled(3), lam=lam, mu=mu, steps=2, weighting=weighting).verts

    assert torch.autograd.gradcheck(smoothed, (rand(9, 1).requires_grad_(), doubles(-0.5).requires_grad_()))


def test_advice_on_a_rate_for_each_packed_item_is_the_way_that_works():
    batch, lam = wb.MeshBatch([crumpled(), tetrahedron()]), doubles([0.3, 0.5])
    with pytest.raises(ValueError, match=re.escape("lam.repeat_interleave(batch.num_verts)[:, None]")):
        wb.laplacian_smooth(batch, lam=lam)
    result = wb.laplacian_smooth(batch, lam=lam.repeat_interleave(batch.num_verts)[:, None])
    for i in range(2):
        assert_near(result[i].verts, expected(batch[i], [lam[i].item()]))


@every_weighting
def test_a_float64_garment_passes_gradcheck(weighting):
    mesh = wb.examples.noisy(wb.examples.garment(resolution=16)).to(torch.float64)

    def smoothed(verts):
        return wb.taubin_smooth(mesh.with_verts(verts), weighting=weighting, steps=3).verts

    assert torch.autograd.gradcheck(smoothed, mesh.verts.requires_grad_(), fast_mode=True)


@every_weighting
def test_memory_for_the_backward_pass_is_linear_in_the_mesh(backend, weighting):
    def largest_and_total_bytes_a_face(level):
        mesh = wb.examples.sphere(level)
        mesh.verts.requires_grad_()
        with torch.profiler.profile(profile_memory=True) as profile:
            wb.taubin_smooth(mesh, weighting=weighting, steps=1).verts.square().sum().backward()
        sizes = np.array([max(event.self_cpu_memory_usage, 0) for event in profile.events()])
        return np.array([sizes.max(), sizes.sum()]) / len(mesh.faces)

    small, large = largest_and_total_bytes_a_face(3), largest_and_total_bytes_a_face(5)
    assert (large > 0).all()
    assert (large <= 1.1 * small).all()


@pytest.mark.parametrize("weighting", ["uniform", "inverse_distance"])
@pytest.mark.parametrize(
    ("kind", "k"), [("uniform", 1), ("uniform", 6), ("uniform", 99), ("lattice", 5), ("duplicated", 5)]
)
def test_a_cloud_is_smoothed_over_its_symmetrized_neighbor_graph(smooth, weighting, kind, k):
    points = cloud(kind, 70, 3, np.random.default_rng(0))
    # Copies that rounding parts would get enormous inverse weights, so those take just one half step.
    rates = (0.5, -0.53) if weighting == "uniform" or kind == "uniform" else (0.5, 0)
    result = smooth(wb.Mesh(points), k=k, weighting=weighting, steps=1, mu=rates[1])
    assert_near(result, oracles.smooth(points, oracles.neighbor_matrix(points, k), rates, 1, weighting))


def test_packed_clouds_that_overlap_never_share_neighbors(smooth):
    clouds = [rand(20, 3), rand(1, 3), rand(0, 3), rand(4, 3)]
    alone = [oracles.smooth(x.numpy(), oracles.neighbor_matrix(x, 5), (0.5, -0.53), 10) for x in clouds]
    assert_near(smooth(wb.MeshBatch(clouds), k=5), np.concatenate(alone))


def test_k_replaces_a_meshs_edges_but_not_its_boundary():
    mesh = crumpled()
    matrix, border = oracles.neighbor_matrix(mesh.verts, 3), oracles.boundary(mesh.faces)
    result = wb.laplacian_smooth(mesh, k=3, pin="boundary")
    assert_near(result.verts, oracles.smooth(mesh.verts.numpy(), matrix, [0.5], 10, pinned=border))


@every_weighting
def test_omit_smooths_the_sound_faces_and_leaves_the_bad_vertex(smooth, weighting):
    mesh = crumpled()
    valid = wb.Mesh(mesh.verts.clone(), mesh.faces[(mesh.faces != 14).all(1)])
    mesh.verts[14, 1] = torch.inf
    result, others = smooth(mesh, weighting=weighting, pin="boundary", nan_policy="omit"), np.arange(36) != 14
    assert_near(
        result[others], expected(valid, weighting=weighting, pinned=oracles.boundary(valid.faces))[others]
    )
    assert torch.equal(result[14], mesh.verts[14])


def test_under_propagate_nan_spreads_by_one_ring_each_half_step(smooth):
    mesh = crumpled()
    clean, reach = (
        expected(mesh, steps=1),
        np.linalg.matrix_power(oracles.edge_matrix(36, mesh.faces) + np.eye(36), 2)[0] > 0,
    )
    mesh.verts[0, 0] = torch.nan
    result = smooth(mesh, steps=1, nan_policy="propagate")
    assert result[reach].isnan().all()
    assert_near(result[~reach], clean[~reach])


def test_no_steps_give_a_copy(smooth):
    mesh = crumpled()
    result = smooth(mesh, steps=0)
    assert torch.equal(result, mesh.verts)
    assert result.data_ptr() != mesh.verts.data_ptr()


@pytest.mark.parametrize("function", [wb.taubin_smooth, wb.laplacian_smooth])
def test_the_container_its_faces_and_its_vertex_data_are_kept(function):
    mesh = wb.Mesh(tetrahedron().verts, tetrahedron().faces, vertex_data={"label": [4, 5, 6, 7]})
    single, batch = function(mesh), function(wb.MeshBatch([crumpled(), mesh]))
    assert (type(single), type(batch)) == (wb.Mesh, wb.MeshBatch)
    for result in (single, batch[1]):
        assert torch.equal(result.faces, mesh.faces)
        assert result.vertex_data["label"].tolist() == [4, 5, 6, 7]
    assert batch[0].vertex_data == {}


def test_a_batch_of_very_different_clouds_equals_its_items():
    sizes = [3, 700, 0, 12, 40, 1, 33, 12, 300] + [12] * 50
    clouds = [torch.rand(size, 3, dtype=torch.float64) for size in sizes]
    expected = [wb.taubin_smooth(cloud, k=4, steps=1).verts for cloud in clouds]
    smooth = wb.taubin_smooth(wb.MeshBatch(clouds), k=4, steps=1)
    torch.testing.assert_close([item.verts for item in smooth], expected)
