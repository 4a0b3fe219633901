import math

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial import cKDTree

import workbench as wb
from workbench import examples


def as_trimesh(mesh):
    return trimesh.Trimesh(mesh.verts.double().numpy(), mesh.faces.numpy(), process=False)


@pytest.mark.parametrize(("name", "euler"), [("sphere", 2), ("torus", 0), ("knot", 0)])
def test_closed_shapes_are_watertight_and_face_outward(name, euler):
    shape = as_trimesh(getattr(examples, name)())
    assert shape.is_watertight
    assert shape.is_winding_consistent
    assert shape.volume > 0
    assert (shape.euler_number, shape.body_count) == (euler, 1)


@pytest.mark.parametrize("name", ["sphere", "torus", "knot", "garment"])
def test_triangles_are_well_shaped(name):
    assert np.degrees(as_trimesh(getattr(examples, name)()).face_angles.min()) > 30


@pytest.mark.parametrize("level", [0, 1, 4])
def test_sphere_has_the_radius_and_area_of_trimeshs_icosphere(level):
    ours, theirs = as_trimesh(examples.sphere(level)), trimesh.creation.icosphere(level)
    assert (ours.vertices.shape, ours.faces.shape) == (theirs.vertices.shape, theirs.faces.shape)
    np.testing.assert_allclose(np.linalg.norm(ours.vertices, axis=1), 1, atol=1e-6)
    assert ours.area == pytest.approx(theirs.area, rel=1e-3)


def test_torus_has_the_volume_that_pappus_gives():
    ring = as_trimesh(examples.torus(major_radius=3, minor_radius=1, resolution=64))
    assert ring.volume == pytest.approx(2 * math.pi**2 * 3, rel=3e-3)


def test_knot_strands_keep_clear_of_each_other():
    knot = as_trimesh(examples.knot())
    near = cKDTree(knot.vertices).query_pairs(2 * knot.edges_unique_length.mean(), output_type="ndarray")
    assert (knot.vertex_normals[near].prod(1).sum(-1) > 0).all()


@pytest.mark.parametrize("resolution", [3, 7, 20])
def test_knot_stays_closed_at_any_resolution(resolution):
    knot = as_trimesh(examples.knot(resolution=resolution))
    assert knot.is_volume
    assert len(knot.faces) == pytest.approx(20 * resolution**2, rel=0.1)


def test_garment_faces_outward_and_has_two_boundary_loops():
    skirt = as_trimesh(examples.garment(resolution=60))
    boundary = skirt.edges_sorted[trimesh.grouping.group_rows(skirt.edges_sorted, require_count=1)]
    assert [len(loop) for loop in trimesh.graph.connected_components(boundary)] == [60, 60]
    assert skirt.is_winding_consistent
    assert ((skirt.face_normals * skirt.triangles_center)[:, :2].sum(-1) > 0).all()


@pytest.mark.parametrize("name", examples.__all__)
def test_shapes_neither_use_nor_move_the_global_generator(name):
    state = torch.get_rng_state()
    first = getattr(examples, name)()
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(123)
    second = getattr(examples, name)()
    torch.testing.assert_close(first.verts, second.verts, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(first.faces, second.faces)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_noise_is_relative_to_the_mean_edge_length(scale):
    ball = examples.sphere()
    ball = ball.with_verts(ball.verts * scale)
    noise = examples.noisy(ball, amount=0.3).verts - ball.verts
    assert noise.std().item() == pytest.approx(0.3 * as_trimesh(ball).edges_unique_length.mean(), rel=0.03)


def test_noise_does_not_spread_nan():
    broken = examples.damaged(examples.sphere(3))
    assert torch.equal(examples.noisy(broken).verts.isnan(), broken.verts.isnan())


@pytest.mark.parametrize("spoil", [examples.noisy, examples.damaged])
def test_spoiling_depends_on_the_seed_and_keeps_the_input_and_its_data(spoil):
    ball = examples.sphere(3).to(torch.float64)
    mesh = wb.Mesh(ball.verts.clone(), ball.faces.clone(), vertex_data={"height": ball.verts[:, 2]})
    one, other = spoil(mesh, seed=1), spoil(mesh, seed=2)
    assert not torch.equal(one.verts.nan_to_num(), other.verts.nan_to_num())
    assert torch.equal(mesh.verts, ball.verts)
    assert torch.equal(mesh.faces, ball.faces)
    assert torch.equal(one.vertex_data["height"], ball.verts[:, 2])
    assert one.verts.dtype == torch.float64


@pytest.mark.parametrize("level", [0, 2, 4])
def test_damage_leaves_some_of_each_promised_defect_and_most_of_the_mesh(level):
    broken = examples.damaged(examples.sphere(level))
    report = wb.diagnose(broken)
    for kind in (
        "nonfinite_vertices",
        "invalid_index_faces",
        "nonfinite_faces",
        "degenerate_faces",
        "duplicate_faces",
    ):
        assert 0 < len(report[kind]) < len(broken.faces) / 3


def test_damage_shows_from_every_side():
    clean, broken = as_trimesh(examples.knot()), examples.damaged()
    report = wb.diagnose(broken)
    views = trimesh.creation.icosphere(1).vertices
    for key in ["nonfinite_faces", "invalid_index_faces", "degenerate_faces", "duplicate_faces"]:
        facing = clean.vertex_normals[broken.faces[report[key], 0]] @ views.T > 0
        assert facing.any(0).all(), key


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: examples.sphere(-1), "level must be from 0 to 10"),
        (lambda: examples.sphere(2562), "level must be from 0 to 10"),
        (lambda: examples.knot(resolution=2.5), "resolution must be an integer"),
        (lambda: examples.garment(resolution=2), "resolution must be at least 3"),
        (lambda: examples.torus(minor_radius=2), "minor_radius < major_radius"),
        (lambda: examples.noisy(amount=math.nan), "amount must be finite"),
        (lambda: examples.noisy(torch.zeros(5, 3)), "not a point cloud"),
        (lambda: examples.damaged((torch.zeros(2, 3, 3), [[0, 1, 2]])), "not a batch"),
        (lambda: examples.damaged((torch.eye(3), [[0, 1, 2]])), "4 or more faces"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
