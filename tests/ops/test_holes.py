"""`fill_holes` against closed forms, trimesh's topology, and the report's independent checks."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh

import workbench as wb

pytestmark = pytest.mark.filterwarnings("error:fill_holes")

MODELS = Path(__file__).parents[3] / "shared" / "data" / "models"
NEVER_MADE = (
    "nonmanifold_edges",
    "duplicate_faces",
    "degenerate_faces",
    "flipped_faces",
)


def as_trimesh(mesh):
    faces = mesh.faces if mesh.seams is None else mesh.seams[mesh.faces]
    return trimesh.Trimesh(mesh.verts.double().numpy(), faces.numpy(), process=False)


def count_open_edges(mesh):
    return len(trimesh.grouping.group_rows(as_trimesh(mesh).edges_sorted, require_count=1))


def fill_soundly(mesh, open_edges=0, **options):
    """The filled mesh, which has kept the input, gained no defect, and has so many boundary edges."""
    filled = wb.fill_holes(mesh, **options)
    assert torch.equal(filled.verts, mesh.verts)
    assert torch.equal(filled.faces[: len(mesh.faces)], mesh.faces)
    assert count_open_edges(filled) == open_edges
    before, after = wb.diagnose(mesh), wb.diagnose(filled)
    assert {key: len(after[key]) for key in NEVER_MADE} == {key: len(before[key]) for key in NEVER_MADE}
    assert torch.equal(wb.self_intersections(filled), wb.self_intersections(mesh))
    return filled


def without_faces(mesh, is_dropped):
    return wb.Mesh(mesh.verts, mesh.faces[~torch.as_tensor(is_dropped)])


def sheet(is_kept, height=lambda x, y: 0 * x):
    """The unit squares of a grid that a mask (rows, columns) keeps."""
    rows, columns = is_kept.shape
    x, y = np.mgrid[: rows + 1, : columns + 1].reshape(2, -1).astype(float)
    first = np.flatnonzero(np.pad(is_kept, ((0, 0), (0, 1))))[:, None]
    faces = (first + np.array([0, columns + 1, columns + 2, 0, columns + 2, 1])).reshape(-1, 3)
    return wb.Mesh(np.stack([x, y, height(x, y)], 1), faces)


def tube(outline, height=1.0):
    """The walls of a prism over a counterclockwise outline of complex numbers, which may have heights."""
    count = len(outline)
    bottom = np.stack([outline.real, outline.imag, np.zeros(count)], 1)
    top = bottom + np.multiply.outer(height, [0, 0, 1])
    a, b = np.arange(count), np.roll(np.arange(count), -1)
    faces = np.stack([a, b, b + count, a, b + count, a + count], 1).reshape(-1, 3)
    return wb.Mesh(np.concatenate([bottom, top]), faces)


def circle(count):
    return np.exp(2j * np.pi * np.arange(count) / count)


def spiral(count):
    turns = np.linspace(0, 6 * np.pi, count // 2)
    return np.concatenate([(turns + 4) * np.exp(1j * turns), ((turns + 1) * np.exp(1j * turns))[::-1]])


def comb(teeth):
    corners = (np.arange(teeth)[::-1, None] * 2 + np.array([1 + 1j, 1 + 9j, 9j, 1j])).ravel()
    return np.concatenate([[-1, 2 * teeth], corners])


def square(side):
    return (np.multiply.outer([1, 1j, -1, -1j], np.arange(side) - side / 2 - 0.5j * side)).ravel()


OUTLINES = {
    "triangle": circle(3),
    "star": circle(14) * np.tile([1, 0.2], 7),
    "spiral": spiral(120),
    "comb": comb(9),
    "straight sides": square(6),
    "long circle": circle(1500),
    "long spiral": spiral(1200),
    "long comb": comb(200),
    "long straight sides": square(150),
    "long and jagged": circle(900) * np.random.default_rng(0).uniform(0.3, 1, 900),
}


@pytest.mark.parametrize("name", OUTLINES)
def test_a_flat_hole_is_covered_exactly_once(name):
    outline = OUTLINES[name]
    walls = tube(outline)
    solid = as_trimesh(fill_soundly(walls))
    area = (outline.conj() * np.roll(outline, -1)).imag.sum() / 2
    assert (solid.area - as_trimesh(walls).area, solid.volume) == pytest.approx((2 * area, area))


@pytest.mark.parametrize("count", [24, 600])
def test_a_saddle_is_closed(count):
    fill_soundly(tube(circle(count), 2 + (circle(count) ** 2).real))


@pytest.mark.parametrize("level", [3, 5])
def test_a_slit_that_winds_around_a_sphere_is_closed_along_the_surface(level):
    ball = wb.examples.sphere(level)
    x, y, z = ball.verts[ball.faces].mean(1).T
    angles = torch.atan2(y, x)
    slit = ((z - 0.1 * angles).abs() < 0.8 / 2**level) & (angles.abs() < 2.9)
    assert as_trimesh(fill_soundly(without_faces(ball, slit))).volume == pytest.approx(
        as_trimesh(ball).volume, rel=0.01
    )


@pytest.mark.parametrize("seed", range(4))
def test_holes_that_touch_at_vertices_are_closed_one_by_one(seed):
    ball = wb.examples.noisy(wb.examples.sphere(3), amount=0.05)
    holed = without_faces(ball, np.random.default_rng(seed).random(len(ball.faces)) < 0.2)
    assert len(wb.diagnose(holed)["nonmanifold_vertices"]) > 100
    solid = as_trimesh(fill_soundly(holed))
    assert solid.euler_number == 2
    assert solid.volume == pytest.approx(as_trimesh(ball).volume, rel=0.01)


@pytest.mark.parametrize("height", [lambda x, y: 0 * x, lambda x, y: np.sin(x / 2) * np.cos(y / 2)])
def test_a_sheet_loses_its_holes_and_keeps_its_rim(height):
    is_kept = np.ones((9, 9), bool)
    is_kept[1:6, 1] = is_kept[1, 1:6] = is_kept[6, 2] = is_kept[7, 7] = False
    fill_soundly(sheet(is_kept, height), open_edges=36)


@pytest.mark.parametrize(
    "faces",
    [[[0, 1, 2]], [[0, 1, 2], [0, 2, 3]], [[0, 1, 2], [0, 3, 4]]],
    ids=["triangle", "quad", "bow tie"],
)
def test_a_scrap_has_no_hole(faces):
    scrap = wb.Mesh([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0.1], [0, 1, 1]], faces)
    assert wb.fill_holes(scrap).faces is scrap.faces


def test_a_bowl_is_closed_and_a_dish_only_on_request():
    ball = wb.examples.sphere(3)
    fill_soundly(ball.select(ball.verts[:, 2] > -0.01))
    dish = ball.select(ball.verts[:, 2] > 0.8)
    fill_soundly(dish, count_open_edges(dish))
    fill_soundly(dish, outer_rims=True)


def test_a_lone_triangle_never_gets_a_back_face():
    with pytest.warns(RuntimeWarning, match="1 hole left open"):
        filled = wb.fill_holes((torch.eye(3), [[0, 1, 2]]), outer_rims=True, allow_intersections=True)
    assert len(filled.faces) == 1


def test_a_flat_box_gets_its_lid():
    box = trimesh.creation.box([10, 10, 0.1])
    lidless = without_faces(wb.Mesh(box.vertices, box.faces), box.face_normals[:, 2] > 0.5)
    assert as_trimesh(fill_soundly(lidless)).volume == pytest.approx(10)


def test_max_edges_leaves_the_larger_holes():
    walls = tube(circle(8))
    holed = wb.fill_holes(walls)
    holed = without_faces(holed, (holed.faces < 8).all(1) | (torch.arange(len(holed.faces)) == 1))
    for max_edges, open_edges in (2, 11), (3, 8), (7, 8), (8, 0):
        fill_soundly(holed, open_edges, max_edges=max_edges)


def test_a_chord_that_is_an_edge_already_is_not_used():
    # The short diagonal of the hole 0-1-2-3 is the edge between the two faces.
    verts = [[-0.1, 0, -1], [0, -2, 2], [0.1, 0, -1], [0, 2, 2]]
    assert sorted(fill_soundly(wb.Mesh(verts, [[0, 1, 2], [0, 2, 3]])).faces[2:].sort().values.tolist()) == [
        [0, 1, 3],
        [1, 2, 3],
    ]


def test_a_hole_that_something_passes_through_stays_open_unless_allowed():
    rod, pipe = wb.fill_holes(tube(0.1 * circle(3), 3.0)), tube(circle(8))
    both = wb.MeshBatch([pipe, rod.with_verts(rod.verts + torch.tensor([0, 0, 0.5]))])
    fill_soundly(wb.fill_holes(both)[0])  # The items of a batch are not in each other's way.
    both = wb.Mesh(both.verts, both.faces)
    with pytest.warns(RuntimeWarning, match="1 hole left open"):
        fill_soundly(both, open_edges=8)
    assert count_open_edges(wb.fill_holes(both, allow_intersections=True)) == 0


def test_a_hole_in_a_surface_that_is_tangled_there_is_filled():
    rod, pipe = wb.fill_holes(tube(0.1 * circle(3), 3.0)), tube(circle(8))
    both = wb.MeshBatch([pipe, rod.with_verts(rod.verts + torch.tensor([0.97, 0, 0.5]))])
    assert count_open_edges(wb.fill_holes((both.verts, both.faces))) == 0


@pytest.mark.parametrize("scale", [0, [1, 0, 0]], ids=["point", "line"])
def test_a_collapsed_hole_stays_open(scale):
    walls = tube(circle(300))
    with pytest.warns(RuntimeWarning, match="left open"):
        filled = wb.fill_holes(walls.with_verts(walls.verts * torch.tensor(scale)), outer_rims=True)
    assert len(filled.faces) == len(walls.faces)


@pytest.mark.parametrize(("scale", "offset"), [(2.0**-600, 0), (2.0**600, 0), (1, 5e6)])
def test_scale_and_offset_change_nothing(scale, offset):
    walls = tube(circle(30) * np.random.default_rng(0).uniform(0.3, 1, 30))
    moved = walls.with_verts(walls.verts * scale + offset)
    assert torch.equal(wb.fill_holes(moved).faces, wb.fill_holes(walls).faces)


def test_a_flipped_face_or_a_fin_beside_a_hole_does_not_keep_it_open():
    walls = tube(circle(8))
    faces = torch.cat([walls.faces[:1].flip(1), walls.faces[1:], torch.tensor([[4, 12, 16]])])
    mesh = wb.Mesh(torch.cat([walls.verts, torch.tensor([[-2, 0, 0.5]])]), faces)
    patches = as_trimesh(fill_soundly(mesh, open_edges=2))
    np.testing.assert_allclose(patches.face_normals[17:, 2], np.sign(patches.triangles_center[17:, 2] - 0.5))


def test_seams_are_no_holes_and_all_data_is_kept():
    walls = tube(circle(8))
    corners = walls.verts[walls.faces]
    outward = corners * torch.tensor([1, 1, 0])
    face_data = {"material": torch.full((16,), 1), "uv": corners[..., :2], "normals": outward}
    options = {"vertex_data": {"id": torch.arange(48)}, "metadata": {"material": ["a", "b"]}, "up_axis": "z"}
    soup = wb.Mesh(
        corners.flatten(0, 1), torch.arange(48).view(16, 3), face_data=face_data, seams=True, **options
    )
    for filled in fill_soundly(soup), wb.fill_holes(wb.MeshBatch([soup, walls, soup]))[2]:
        assert len(wb.diagnose(filled)["boundary_edges"]) == 0
        assert (filled.metadata, filled.up_axis, len(filled.faces)) == (soup.metadata, "z", 28)
        assert torch.equal(filled.seams, soup.seams)
        assert torch.equal(filled.vertex_data["id"], torch.arange(48))
        assert filled.face_data["material"].tolist() == [1] * 28
        assert torch.equal(filled.face_data["uv"], filled.verts[filled.faces][..., :2])
        normals = np.concatenate([outward, as_trimesh(filled).face_normals[16:, None].repeat(3, 1)])
        np.testing.assert_allclose(filled.face_data["normals"], normals, atol=1e-12)


def test_one_patch_suits_every_item_of_a_shared_topology():
    kite, dart = tube(np.array([-2, -1j, 2, 1j])), tube(np.array([-2, -1j, 2, 1j]))
    dart.verts[[0, 4], 0] = 0.5  # The kite's short diagonal now lies outside.
    verts = torch.stack([kite.verts * torch.nan, kite.verts, dart.verts])
    filled = wb.fill_holes(kite.with_verts(verts), nan_policy="propagate")
    assert filled.verts[0].isnan().all()
    assert (count_open_edges(filled[1]), len(wb.self_intersections(filled[2]))) == (0, 0)


def test_omit_leaves_only_the_hole_at_a_bad_vertex_and_ignores_a_bad_index():
    walls = tube(circle(8))
    capped = wb.Mesh(walls.verts, torch.cat([wb.fill_holes(walls).faces[1:], torch.tensor([[0, 1, 99]])]))
    assert len(wb.fill_holes(capped, nan_policy="omit").faces) == len(capped.faces) + 1
    capped.verts[0] = torch.nan
    assert len(wb.fill_holes(capped, nan_policy="omit").faces) == len(capped.faces)


def test_what_repair_leaves_is_closed():
    fill_soundly(wb.repair(wb.examples.damaged(wb.examples.torus(resolution=16))).mesh)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="point cloud"):
        wb.fill_holes(torch.eye(3))
    with pytest.raises(TypeError, match="max_edges must be an integer"):
        wb.fill_holes(wb.examples.sphere(0), max_edges=2.5)


@pytest.mark.slow
@pytest.mark.skipif(not MODELS.exists(), reason="there is no ../shared/data")
@pytest.mark.parametrize("name", ["plane_holes.obj", "nefertiti-lowres.obj"])
def test_real_scans_are_closed(name):
    mesh = wb.load(MODELS / name)
    fill_soundly(mesh if "holes" in name else wb.repair(wb.examples.damaged(mesh)).mesh)


@pytest.mark.slow
def test_the_manuals_examples_close_a_damaged_mesh_and_leave_a_skirt_its_hem():
    page, variables = (Path(__file__).parents[2] / "docs" / "cleaning.md").read_text(), {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, variables)
    closed, mended, torn, skirt = (
        len(wb.diagnose(variables[name])["boundary_edges"]) for name in ("mesh", "mended", "torn", "skirt")
    )
    assert closed == 0
    assert 0 < skirt <= mended < torn
