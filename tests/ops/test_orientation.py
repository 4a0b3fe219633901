"""Default normals lie on one side: the outside of each closed part, and the top of a sheet."""

from functools import cache

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.transform import Rotation

import workbench as wb
from tests.ops.shapes import doubles, grid, rand
from workbench.cpu import patches as cpu
from workbench.portable import patches as portable

UP = doubles([0, 0, 1])

knot = cache(wb.examples.knot)


def wrong(points, truth, k=16, **options):
    """The share of the normals that face away from the true ones."""
    return ((wb.estimate_normals(points, k, **options) * truth).sum(-1) <= 0).double().mean()


def sampled(mesh, count):
    samples = wb.sample_surface(mesh, count)
    return samples.points.double(), samples.normals.double()


def ball(count):
    return torch.nn.functional.normalize(torch.randn(count, 3, dtype=torch.float64))


def floor(count, side):
    return (rand(count, 3) - 0.5) * doubles([side, side, 0])


@pytest.mark.parametrize("k", [8, 16, 32])
@pytest.mark.parametrize("count", [2000, 10_000])
def test_a_knots_normals_face_outwards(count, k):
    assert wrong(*sampled(knot(), count), k) < 0.01


@pytest.mark.parametrize("name", ["spot.obj", "nefertiti-lowres.obj", "wingnut.obj"])
@pytest.mark.parametrize("count", [5000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_a_real_models_normals_face_outwards(shared_data, name, count):
    points, truth = sampled(wb.load(shared_data / "models" / name), count)
    assert max(wrong(points, truth, k) for k in (8, 16, 32)) < 0.01


def test_noise_of_half_the_spacing_flips_no_more():
    points, truth = sampled(knot(), 10_000)
    assert wrong(points + 0.015 * torch.randn_like(points), truth) < 0.01


def test_density_may_vary_thirtyfold():
    points, truth = sampled(knot(), 40_000)
    kept = rand(40_000) < 30 ** -((points[:, 0] - points[:, 0].min()) / np.ptp(points[:, 0].numpy()))
    assert wrong(points[kept], truth[kept]) < 0.01


def test_copies_do_not_cut_the_graph_apart():
    points, truth = sampled(knot(), 3000)
    assert wrong(points.repeat(6, 1), truth.repeat(6, 1), 30) < 0.01


def test_outliers_do_not_turn_a_shape_inside_out():
    points, truth = sampled(knot(), 10_000)
    stray = torch.cat([torch.randn(100, 3), 1e6 * torch.randn(5, 3), 1e30 * torch.randn(1, 3)])
    normals = wb.estimate_normals(torch.cat([points, stray]))
    assert ((normals[:10_000] * truth).sum(1) < 0).double().mean() < 0.01


@pytest.mark.parametrize("gap", [0.02, 0.1, 1000])
def test_each_object_faces_outwards_by_itself(gap):
    a, b, c = ball(2500), ball(2500), ball(300)
    points = torch.cat([a, b + doubles([2 + gap, 0, 0]), 0.3 * c + doubles([0, 1.3 + gap, 0])])
    assert wrong(points, torch.cat([a, b, c])) < 0.02


def test_a_ball_faces_outwards_and_the_floor_below_it_up():
    sphere = ball(2000)
    points = torch.cat([sphere, floor(4000, 3) - 1.15 * UP])
    assert wrong(points, torch.cat([sphere, UP.expand(4000, 3)])) < 0.01


@pytest.mark.parametrize(("thickness", "most"), [(0.05, 0.01), (0.035, 0.05)])
def test_the_sides_of_a_plate_as_thin_as_a_neighborhood_face_apart(thickness, most):
    """The points are 0.02 apart, and 16 of them reach 0.045."""
    assert wrong(*sampled(trimesh.creation.box((1, 1, thickness)), 5000)) < most


@pytest.mark.parametrize("turn", [[0, 0, 0], [np.pi, 0, 0], [1, 2, 0]])
def test_an_open_garment_faces_outwards_in_any_pose(turn):
    points, truth = sampled(wb.examples.garment(), 4000)
    rotation = torch.from_numpy(Rotation.from_rotvec(turn).as_matrix())
    assert wrong(points @ rotation, truth @ rotation) < 0.01


def test_a_noisy_floor_faces_up():
    assert wrong(floor(10_000, 10) + 0.003 * torch.randn(10_000, 3), UP) == 0


@pytest.mark.parametrize(
    "height",
    [lambda x, y: 0.3 * (6 * x).sin() * (5 * y).cos(), lambda x, y: x * x + y * y, lambda x, y: -x * x],
    ids=["hills", "valley", "ridge"],
)
def test_a_terrain_faces_up(height):
    x, y, _ = floor(4000, 2).T
    assert wrong(torch.stack([x, y, height(x, y)], 1), UP) == 0


def test_a_real_terrain_faces_up_but_for_its_walls(shared_data):
    normals = wb.estimate_normals(wb.load(shared_data / "models" / "samp11-utm.pcd"))
    assert (normals[:, 2] < -0.2).double().mean() < 0.01


def test_a_noisy_wall_takes_the_same_side_each_time():
    for _ in range(4):
        wall = floor(1000, 10)[:, [2, 0, 1]] + 0.003 * torch.randn(1000, 3)
        assert wrong(wall, doubles([1, 0, 0])) == 0


@pytest.mark.slow
def test_a_curve_in_the_plane_faces_outwards():
    angles = torch.linspace(0, 2 * torch.pi, 601, dtype=torch.float64)[:-1]
    points = (1 + 0.5 * (5 * angles).cos())[:, None] * torch.stack([angles.cos(), angles.sin()], 1)
    along = points.roll(-1, 0) - points.roll(1, 0)
    assert wrong(points, torch.stack([along[:, 1], -along[:, 0]], 1), 5) == 0


@pytest.mark.parametrize("level", [0, 1])
def test_a_few_points_face_outwards(level):
    points = wb.examples.sphere(level).verts
    assert wrong(points, points, 6) == 0


def test_every_backend_and_any_padding_give_the_same_signs():
    cube = torch.cartesian_prod(*[torch.arange(9.0, dtype=torch.float64)] * 3)
    shell = cube[((cube == 0) | (cube == 8)).any(1)]
    clouds = [sampled(knot(), 900)[0], rand(300, 3), shell, ball(100).repeat(2, 1), grid(3).verts, rand(0, 3)]
    for name in ("cpu", "portable"):
        with wb.use_backend(name):
            together = wb.estimate_normals(wb.MeshBatch(clouds), 12)
        for normals, cloud in zip(together, clouds, strict=True):
            torch.testing.assert_close(normals[: len(cloud)], wb.estimate_normals(cloud, 12))


@pytest.mark.parametrize("least", [0, 9])
def test_the_backends_merge_alike_through_ties_and_contradictions(least):
    idx, votes = torch.randint(200, (3, 200, 3)), 8 * torch.randint(-2, 3, (3, 200, 3), dtype=torch.int16)
    given = idx, votes, torch.arange(200).expand(3, -1), torch.rand(3, 200) < 0.5, torch.rand(3, 200) < 0.05
    torch.testing.assert_close(cpu.merge_patches(*given, least), portable.merge_patches(*given, least))


@pytest.mark.parametrize("backend", [cpu, portable], ids=["cpu", "portable"])
def test_a_chain_whose_votes_rise_is_followed_to_its_end(backend):
    """Every point chooses the next in the first round, which needs the most jumps."""
    count, signs = 257, torch.randint(2, (257,)) * 2 - 1
    names, none = torch.arange(count)[None], torch.zeros(1, count, dtype=torch.bool)
    votes = 10 * (names + 1) * signs * signs.roll(-1) * (names < count - 1)
    patch, flipped = backend.merge_patches(
        names.roll(-1)[..., None], votes.short()[..., None], names, none, none, 0
    )
    assert len(patch.unique()) == len(torch.where(flipped, -signs, signs).unique()) == 1
