from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh

import workbench as wb
from tests.ops.shapes import assert_near, crumpled, grid, with_extra

WINGNUT = Path(__file__).parents[3] / "shared" / "data" / "models" / "wingnut.obj"


def block(subdivisions=4):
    box = trimesh.creation.box()
    for _ in range(subdivisions):
        box = box.subdivide()
    return wb.Mesh(np.array(box.vertices), np.array(box.faces))


def normal_error(mesh, truth):
    """The mean angle between the same faces of both, by trimesh."""
    ours, theirs = (trimesh.triangles.normals(each.verts[each.faces].double())[0] for each in (mesh, truth))
    return np.arccos((ours * theirs).sum(1).clip(-1, 1)).mean()


def one_face_at_a_time(mesh, sigma, steps, vertex_steps):
    """The filter in plain loops, over trimesh's adjacency."""
    shape = trimesh.Trimesh(mesh.verts.numpy(), mesh.faces.numpy(), process=False)
    pairs = [*shape.face_adjacency.tolist(), *shape.face_adjacency[:, ::-1].tolist()]
    across = [[b for a, b in pairs if a == face] for face in range(len(shape.faces))]
    verts, rim = np.array(shape.vertices), trimesh.grouping.group_rows(shape.edges_sorted, require_count=1)
    for _ in range(steps):
        moved = trimesh.Trimesh(verts, shape.faces, process=False)
        old, centers, areas = moved.face_normals, moved.triangles_center, moved.area_faces
        sums = 0.01 * old * areas[:, None]
        for face, first in enumerate(across):
            near = first + [second for each in first for second in across[each] if second != face]
            squared = np.square(centers[near] - centers[face]).sum(1)
            unlike = np.square(old[near] - old[face]).sum(1)
            sums[face] += (
                areas[near] * np.exp(-squared / squared.mean() - unlike / (2 * sigma**2)) @ old[near]
            )
        normals = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        changes = np.square(normals - old).sum(1)
        for _ in range(vertex_steps):
            centers = verts[shape.faces].mean(1)
            for vertex, faces in enumerate(shape.vertex_faces):
                own = faces[faces >= 0]
                offsets = centers[own] - verts[vertex]
                along = (offsets * normals[own]).sum(1) @ normals[own] / len(own)
                slide = 0 if vertex in shape.edges[rim] else 2.5 * changes[own].mean()
                verts[vertex] += along + slide / (1 + slide) * (offsets.mean(0) - along)
    return verts


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("requires_grad", [False, True])
def test_the_result_is_that_of_plain_loops(requires_grad):
    mesh = crumpled()
    expected = one_face_at_a_time(mesh, 0.5, 3, 4)
    mesh.verts.requires_grad_(requires_grad)
    assert_near(wb.bilateral_smooth(mesh, sigma=0.5, steps=3, vertex_steps=4).verts, expected, 1e-5)


def wingnut():
    if not WINGNUT.exists():
        pytest.skip("There is no ../shared/data.")
    return wb.subdivide(wb.load(WINGNUT))


def roughened(mesh, share):
    """With Gaussian noise in every direction, as a share of the mean edge length. Copies move together."""
    length = (mesh.verts[mesh.faces] - mesh.verts[mesh.faces.roll(1, 1)]).norm(dim=-1).mean()
    noise = torch.randn(mesh.verts.shape, generator=torch.Generator().manual_seed(0))
    return mesh.with_verts(mesh.verts + share * length * (noise if mesh.seams is None else noise[mesh.seams]))


@pytest.mark.parametrize("part", [block, wingnut])
@pytest.mark.parametrize("share", [0.1, 0.3])
def test_a_noisy_cad_part_keeps_at_most_six_tenths_of_taubins_normal_error(part, share):
    truth = part()
    noisy = roughened(truth, share)
    ours, taubin = (normal_error(smooth(noisy), truth) for smooth in (wb.bilateral_smooth, wb.taubin_smooth))
    assert ours <= 0.6 * taubin


def test_faces_that_noise_has_folded_over_are_unfolded():
    noisy = roughened(block(), 0.3)
    assert len(wb.self_intersections(noisy)) > 100
    assert len(wb.self_intersections(wb.bilateral_smooth(noisy))) == 0


def test_a_clean_block_and_a_flat_sheets_boundary_stay():
    for mesh in block(2), grid(5):
        assert_near(wb.bilateral_smooth(mesh).verts, mesh.verts, 1e-3)


def test_pinned_vertices_stay_exactly_and_the_others_move():
    mesh = crumpled()
    has_moved = (wb.bilateral_smooth(mesh, pin="boundary").verts != mesh.verts).any(-1)
    assert torch.equal(has_moved, ((grid(6).verts[:, :2] % 5) != 0).all(-1))


def test_faces_that_are_wound_the_wrong_way_change_nothing():
    mesh = crumpled()
    faces = mesh.faces.clone()
    faces[::3] = faces[::3].flip(1)
    assert_near(wb.bilateral_smooth((mesh.verts, faces)).verts, wb.bilateral_smooth(mesh).verts, 1e-10)


def test_a_mesh_that_shares_no_vertices_is_smoothed_as_the_welded_one():
    mesh = crumpled()
    corners = mesh.faces.flatten()
    split = wb.Mesh(mesh.verts[corners], torch.arange(len(corners)).view(-1, 3), seams=True)
    assert_near(wb.bilateral_smooth(split).verts, wb.bilateral_smooth(mesh).verts[corners], 1e-10)


@pytest.mark.parametrize("scale", [2.0**-300, 1000, 2.0**300])
def test_the_result_is_the_same_in_any_unit(scale):
    mesh = crumpled()
    scaled = wb.bilateral_smooth(mesh.with_verts(mesh.verts * scale))
    assert_near(scaled.verts / scale, wb.bilateral_smooth(mesh).verts, 1e-9)


def test_degenerate_faces_and_unused_vertices_change_nothing():
    mesh = with_extra(crumpled(), [[9, 9, 9]], [[3, 3, 20], [7, 7, 7]])
    expected = torch.cat([wb.bilateral_smooth(crumpled()).verts, mesh.verts[-1:]])
    assert_near(wb.bilateral_smooth(mesh).verts, expected)


def test_sigma_has_a_gradient_and_repeating_steps_to_save_memory_keeps_it(monkeypatch):
    def loss(sigma):
        return (
            wb.bilateral_smooth(crumpled(), sigma=sigma, steps=3, vertex_steps=2).verts[:, 2].square().sum()
        )

    sigma = torch.tensor(0.4, dtype=torch.float64, requires_grad=True)
    expected = (loss(0.4 + 1e-6) - loss(0.4 - 1e-6)) / 2e-6
    assert_near(torch.autograd.grad(loss(sigma), sigma)[0], expected, 1e-6)
    monkeypatch.setattr("workbench.ops.bilateral._MAX_STORED_VERTEX_STEPS", 0)
    assert_near(torch.autograd.grad(loss(sigma), sigma)[0], expected, 1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"sigma": 0}, "positive"), ({"sigma": torch.ones(2)}, "one number"), ({"steps": -1}, "at least 0")],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be {message}"):
        wb.bilateral_smooth(crumpled(), **options)
