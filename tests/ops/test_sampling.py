import numpy as np
import pytest
import torch
from scipy import stats
from scipy.spatial import cKDTree

import workbench as wb
from tests import oracles
from tests.ops.shapes import assert_near, crumpled, doubles, grid, rand, tetrahedron, with_extra
from workbench.cpu import surface

TRIANGLE = wb.Mesh(doubles([[1, 0, 0], [0, 2, 0], [0, 0, 3]]), [[0, 1, 2]])


def seeded(seed):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("even", [False, True])
def test_bary_sums_to_one_and_rebuilds_point_and_color(backend, even):
    samples = wb.sample_surface(TRIANGLE, 200, even=even)
    assert samples.bary.min() >= 0
    assert_near(samples.bary.sum(-1), np.ones(200))
    assert_near(samples.points, samples.bary @ TRIANGLE.verts)
    assert_near(samples.interpolate([[255, 0, 0], [0, 255, 0], [0, 0, 255]]), 255 * samples.bary)
    assert_near(samples.normals, np.tile([6 / 7, 3 / 7, 2 / 7], (200, 1)))


def test_samples_are_uniform_within_a_face():
    bary = wb.sample_surface(TRIANGLE, 50_000).bary.numpy()
    # Lines parallel to the sides, at eighths, cut a triangle into 64 equal ones.
    counts = np.unique(np.floor(8 * bary) @ [64, 8, 1], return_counts=True)[1]
    assert len(counts) == 64
    assert stats.chisquare(counts).pvalue > 1e-3


def test_the_first_uniform_runs_along_the_cumulative_area(backend):
    mesh = with_extra(crumpled(), faces=[[0, 0, 1]])
    mesh = wb.Mesh(mesh.verts, mesh.faces[[-1, *range(25), -1, *range(25, 50), -1]])
    uniforms = rand(2000, 3)
    uniforms[0, 0], uniforms[1, 0] = 0, 1 - 2**-53
    shares = oracles.face_areas(mesh.verts, mesh.faces).cumsum()
    expected = np.searchsorted(shares / shares[-1], uniforms[:, 0].numpy(), side="right")
    assert expected[:2].tolist() == [1, 51]
    assert wb.sample_surface(mesh, 2000, uniforms=uniforms).face_idx.tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["cpu", pytest.param("portable", marks=pytest.mark.slow)])
def test_the_last_of_more_than_2_to_the_24_faces_can_be_drawn(name):
    count = 2**24 + 3
    mesh = wb.Mesh(TRIANGLE.verts.float(), TRIANGLE.faces.expand(count, 3))
    uniforms = doubles([[(face + 0.5) / count, 0, 0] for face in range(count - 4, count)])
    with wb.use_backend(name):
        assert wb.sample_surface(mesh, 4, uniforms=uniforms).face_idx.tolist() == list(
            range(count - 4, count)
        )


def test_random_draws_tell_apart_more_than_2_to_the_24_faces(monkeypatch):
    seen, pick_faces = [], surface.pick_faces
    monkeypatch.setattr(surface, "pick_faces", lambda *given: seen.append(given[-1]) or pick_faces(*given))
    wb.sample_surface(TRIANGLE.to(torch.float32), 100)
    assert (seen[0].double() * 2**24 % 1 != 0).all()


def test_a_tiny_mesh_beside_a_huge_one_is_still_sampled_by_area(backend):
    mesh, uniforms = crumpled(), rand(500, 3)
    batch = wb.MeshBatch([mesh.with_verts(mesh.verts * scale) for scale in (2.0**40, 2.0**-40)])
    expected = wb.sample_surface(mesh, 500, uniforms=uniforms).face_idx.tolist()
    assert wb.sample_surface(batch, 500, uniforms=uniforms).face_idx.tolist() == [expected] * 2


@pytest.mark.parametrize("even", [False, True])
def test_equal_generators_give_equal_samples_and_leave_the_global_one(even):
    mesh, state, generator = tetrahedron(), torch.get_rng_state(), seeded(1)
    first, later, again = (
        wb.sample_surface(mesh, 20, even=even, generator=g).points for g in (generator, generator, seeded(1))
    )
    wb.sample_surface(mesh, 1, even=even, uniforms=[[0.5, 0.5, 0.5]])
    assert torch.equal(first, again)
    assert not torch.equal(first, later)
    assert torch.equal(torch.get_rng_state(), state)


def test_without_a_generator_the_global_seed_decides():
    torch.manual_seed(5)
    first, later = (wb.sample_surface(tetrahedron(), 20).points for _ in range(2))
    torch.manual_seed(5)
    assert torch.equal(wb.sample_surface(tetrahedron(), 20).points, first)
    assert not torch.equal(first, later)


def test_equal_meshes_in_a_batch_get_different_samples():
    mesh = tetrahedron()
    for batch in (wb.MeshBatch([mesh, mesh]), mesh.with_verts(mesh.verts.expand(2, 4, 3))):
        first, second = wb.sample_surface(batch, 20).points
        assert (first != second).any(-1).all()


@pytest.mark.parametrize("value", [1.0, -0.1, torch.nan])
def test_uniforms_outside_the_unit_interval_are_refused(value):
    with pytest.raises(wb.GeometryError, match=r"uniforms has 1 row outside \[0, 1\) \(1\)"):
        wb.sample_surface(TRIANGLE, 2, uniforms=[[0, 0, 0], [0.5, value, 0.5]])


@pytest.mark.parametrize("policy", ["raise", "omit"])
def test_a_mesh_of_zero_area_in_a_batch_is_named(backend, policy):
    line = TRIANGLE.with_verts([[0, 0, 0], [0.1, 0.2, 0.3], [0.3, 0.6, 0.9]])
    stacked = TRIANGLE.with_verts(torch.stack([TRIANGLE.verts, line.verts, TRIANGLE.verts]))
    for batch in (wb.MeshBatch([TRIANGLE, line, tetrahedron()]), stacked):
        with pytest.raises(wb.GeometryError, match="sample_surface: mesh 1 of 3 has zero area") as caught:
            wb.sample_surface(batch, 5, nan_policy=policy)
        assert caught.value.items == [1]
        points = wb.sample_surface(batch, 5, nan_policy="propagate").points
        assert points.isnan().flatten(1).sum(1).tolist() == [0, 15, 0]


def test_a_face_index_one_past_the_end_never_reads_the_next_mesh(backend):
    broken = with_extra(TRIANGLE, faces=[[0, 1, 3]])
    batch = wb.MeshBatch([broken, TRIANGLE.with_verts(TRIANGLE.verts + 100)])
    with pytest.raises(wb.GeometryError, match=r"mesh 0 of 2 has 1 face with an index out of range \(1\)"):
        wb.sample_surface(batch, 50)
    assert wb.sample_surface(batch, 50, nan_policy="omit").points[0].max() <= 3


def test_nan_vertices_in_one_mesh_are_named_and_the_process_goes_on():
    sphere = wb.examples.sphere(2)
    verts = sphere.verts.repeat(8, 1, 1)
    verts[3, [40, 41, 57, 90]] = torch.nan
    with pytest.raises(wb.GeometryError) as caught:
        wb.sample_surface(sphere.with_verts(verts), 10)
    fault, advice = str(caught.value).split("\n")
    assert fault == "sample_surface: mesh 3 of 8 has 4 non-finite vertices (40, 41, 57, ...)."
    assert "(batch[3])" in advice
    assert 'nan_policy="omit"' in advice
    assert (caught.value.items, caught.value.indices) == ([3], [40, 41, 57, 90])
    samples = wb.sample_surface(sphere.with_verts(verts), 2000, nan_policy="omit")
    assert samples.points.isfinite().all()
    assert verts[3][sphere.faces[samples.face_idx[3]]].isfinite().all()


def test_each_corner_gets_the_gradient_of_its_weights():
    verts, values = TRIANGLE.verts.clone().requires_grad_(), rand(3).requires_grad_()
    samples = wb.sample_surface(TRIANGLE.with_verts(verts), 10)
    (samples.points.sum() + samples.interpolate(values).sum()).backward()
    assert_near(verts.grad, samples.bary.sum(0)[:, None].expand(3, 3))
    assert_near(values.grad, samples.bary.sum(0))


def test_interpolate_takes_packed_batched_and_shared_values():
    mesh = crumpled()
    stacked = mesh.with_verts(torch.stack([mesh.verts, 2 * mesh.verts]))
    for batch in (wb.MeshBatch([tetrahedron(), mesh]), stacked):
        samples = wb.sample_surface(batch, 30)
        assert_near(samples.interpolate(batch.verts), samples.points)
        assert_near(samples.interpolate(batch.verts[..., None] * torch.ones(2))[..., 1], samples.points)
    assert_near(samples.interpolate(mesh.verts[:, 0]), samples.points[..., 0] / torch.tensor([[1], [2]]))
    with pytest.raises(ValueError, match="a row for each vertex"):
        samples.interpolate(rand(35, 3))


@pytest.mark.parametrize("n", [0, 1, 2, 777])
def test_even_sampling_returns_exactly_n_distinct_points_on_the_surface(backend, n):
    mesh = tetrahedron()
    samples = wb.sample_surface(mesh, n, even=True)
    assert samples.points.shape == (n, 3)
    assert len(np.unique(samples.points, axis=0)) == n
    assert_near(samples.points, (samples.bary[..., None] * mesh.verts[mesh.faces[samples.face_idx]]).sum(1))


@pytest.mark.parametrize(
    "mesh", [grid(2), wb.examples.sphere(3), wb.examples.torus()], ids=["square", "sphere", "torus"]
)
def test_even_samples_and_their_prefixes_keep_apart_and_leave_no_holes(mesh):
    points, probes = wb.sample_surface(mesh, 2000, even=True).points, wb.sample_surface(mesh, 20_000).points
    for n in (2000, 300):
        # The spacing of n points packed in hexagons. Random points come within a fiftieth of it.
        spacing = (2 * oracles.face_areas(mesh.verts, mesh.faces).sum() / 3**0.5 / n) ** 0.5
        tree = cKDTree(points[:n])
        assert tree.query(points[:n], 2)[0][:, 1].min() > 0.6 * spacing
        assert tree.query(probes)[0].max() < 1.2 * spacing


def test_even_samples_have_the_spectrum_of_blue_noise():
    n, steps = 1024, np.arange(-48, 49)
    points = wb.sample_surface(grid(2), n, even=True).points.numpy()
    along_x, along_y = (np.exp(2j * np.pi * steps[:, None] * points[:, axis]) for axis in (0, 1))
    power, frequency = np.abs(along_x @ along_y.T) ** 2 / n, np.hypot(steps[:, None], steps)
    # White noise has power 1 everywhere, and a lattice has peaks of n.
    assert power[(frequency > 0) & (frequency < 12)].mean() < 0.25
    assert power[frequency > 40].mean() == pytest.approx(1, abs=0.2)
    assert power[frequency > 0].max() < n / 20


def test_too_many_samples_are_refused_before_any_are_drawn():
    with pytest.raises(MemoryError, match=r"\(1000000000000000,\) would take [\d,.]+ GB"):
        wb.sample_surface(TRIANGLE, 10**15)


def test_many_samples_take_the_generators_own_numbers():
    mesh, n = wb.examples.sphere(1), 200_000
    uniforms = torch.rand(n, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(3))
    with wb.trace_nan():  # The memory that they are drawn into holds whatever it held.
        np.full(3 * n, np.nan)
        drawn = wb.sample_surface(mesh, n, generator=torch.Generator().manual_seed(3))
    assert torch.equal(drawn.points, wb.sample_surface(mesh, n, uniforms=uniforms).points)
