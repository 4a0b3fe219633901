"""`repair` leaves no mesh worse than it found it, by measures that are taken without it."""

import numpy as np
import pytest
import torch
import trimesh

import workbench as wb
from tests.diagnostics.broken import KEYS, found
from tests.diagnostics.solids import (
    box,
    damaged,
    flat_shaded,
    measures,
    side_by_side,
    voxels,
    welded,
    with_cap,
    with_needles,
)

FIXABLE = [key for key in KEYS if key != "boundary_edges"]
UNCUT = [key for key in FIXABLE if key != "nonmanifold_edges"]
SECOND_PRESS = ["sliver_faces", "nonmanifold_edges", "nonmanifold_vertices"]
MODELS = [
    "cycloidal.ply",
    "ADIS16480.STL",
    "wingnut.obj",
    "plane_holes.obj",
    "spot.obj",
    "spot_control_mesh.obj",
    "spot_low_resolution.obj",
    "nefertiti-lowres.obj",
]


def counts(repaired):
    return {key: {name: len(ids) for name, ids in done.items()} for key, done in repaired.actions.items()}


def assert_no_worse(mesh, fix, rel=1e-3, without_copies=None):
    repaired = wb.repair(mesh, fix=fix)
    before, after = measures(mesh), measures(repaired.mesh)
    assert after.open_edges <= before.open_edges
    assert after.nonmanifold_edges <= before.nonmanifold_edges
    assert after.thin_faces <= before.thin_faces
    assert after.clashing_edges <= before.clashing_edges
    whole = measures(without_copies) if "duplicate_faces" in repaired.changes else before
    assert whole.area * (1 - rel) <= after.area <= before.area * (1 + rel)
    has_copies = without_copies is not None and after.area > measures(without_copies).area + 1e-4
    if whole.open_edges == whole.clashing_edges == 0 and not has_copies:
        assert after.volume == pytest.approx(whole.volume, rel=rel)

    old, new = found(wb.diagnose(mesh)), found(wb.diagnose(repaired.mesh))
    for key in "boundary_edges", "nonmanifold_edges", "flipped_faces", "unreferenced_vertices":
        assert len(new.get(key, [])) <= len(old.get(key, [])), key
    if fix is not None:
        left = {key: ids.tolist() for key, ids in repaired.remaining.items()}
        assert left == {key: ids for key, ids in new.items() if key in fix}
    assert torch.equal(repaired.mesh.verts, mesh.verts[repaired.vertex_map])
    return repaired


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(10, 60))]
)
def test_a_damaged_mesh_gets_no_worse(seed):
    mesh = flat_shaded(damaged(seed)) if seed % 2 else damaged(seed)
    random = np.random.default_rng(seed)
    for fix in None, UNCUT, [key for key in UNCUT if random.random() < 0.4]:
        assert_no_worse(mesh, fix, without_copies=damaged(seed, copies=False))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["", ".glb", ".stl"])
@pytest.mark.parametrize("name", MODELS)
def test_a_real_model_gets_no_worse(shared_data, tmp_path, name, suffix):
    path = shared_data / "models" / name
    if suffix:
        trimesh.load_mesh(path, process=False).export(path := tmp_path / f"copy{suffix}")
    assert_no_worse(wb.load(path), FIXABLE, rel=2e-4)


def test_a_closed_cad_part_stays_closed_and_says_what_is_left(shared_data):
    mesh = wb.load(shared_data / "models" / "cycloidal.ply")
    repaired = assert_no_worse(mesh, SECOND_PRESS, rel=1e-4)
    assert measures(repaired.mesh)[:3] == (0, 0, 0)
    left = len(repaired.remaining["sliver_faces"])
    assert 0 < left == 491 - len(repaired.changes["sliver_faces"]) < 491
    assert str(repaired).startswith("Partly repaired")
    assert f"Left: {left} slivers" in str(repaired)


@pytest.mark.parametrize("shading", [lambda mesh: mesh, flat_shaded], ids=["smooth", "flat"])
class TestThinFaces:
    @pytest.mark.parametrize(
        ("damage", "done"),
        [
            (lambda mesh: with_cap(mesh, 3), {"flipped": 1}),
            (lambda mesh: with_cap(with_cap(mesh, 3), 3), {"flipped": 2}),
            (lambda mesh: with_needles(mesh, 3), {"collapsed": 2}),
        ],
    )
    def test_a_closed_mesh_loses_its_degenerate_faces_and_nothing_else(self, shading, damage, done):
        repaired = wb.repair(shading(damage(box())))
        assert measures(repaired.mesh) == pytest.approx((0, 0, 0, 0, 6, 1))
        count = sum(done.values())
        assert len(repaired.changes["degenerate_faces"]) == count
        assert not repaired.remaining
        if len(repaired.mesh.verts) < 12:
            assert counts(repaired) == {"degenerate_faces": done}

    def test_collinear_faces_on_both_sides_of_an_edge_go(self, shading):
        mesh = with_cap(box(), 0, 0.25)
        a, b = box().faces[0, :2].tolist()
        faces = mesh.faces.clone()
        other = next(i for i in range(1, 12) if {a, b} <= {*faces[i].tolist()})
        faces[other] = faces[other].roll(-faces[other].tolist().index(b))
        repaired = wb.repair(shading(with_cap(wb.Mesh(mesh.verts, faces), other, 0.25)))
        assert measures(repaired.mesh) == pytest.approx((0, 0, 0, 0, 6, 1))

    def test_slivers_on_a_curved_surface_go(self, shading):
        ball = wb.examples.sphere(2)
        mesh = with_needles(with_cap(ball, 10, height=0.002), 200, 0.002)
        repaired = assert_no_worse(shading(mesh), ["sliver_faces"], rel=1e-5)
        assert counts(repaired) == {"sliver_faces": {"collapsed": 2, "flipped": 1}}
        assert measures(repaired.mesh)[:4] == (0, 0, 0, 0)

    @pytest.mark.parametrize("size", [(1, 1, 0.005), (1, 0.005, 0.005)], ids=["plate", "pin"])
    def test_the_slivers_that_make_a_thin_body_are_left(self, shading, size):
        repaired = wb.repair(shading(box(size=size)), fix="sliver_faces")
        assert (repaired.changes, len(repaired.remaining["sliver_faces"])) == ({}, 8)
        assert str(repaired).startswith("Nothing could be repaired safely")

    def test_a_narrow_ribbon_is_not_eaten(self, shading):
        verts = torch.tensor([[x, y, 0] for x in range(9) for y in (0, 0.005)])
        faces = [face for i in range(0, 16, 2) for face in ([i, i + 2, i + 1], [i + 1, i + 2, i + 3])]
        assert not wb.repair(shading(wb.Mesh(verts, faces)), fix="sliver_faces").changes


def test_a_body_without_area_is_dropped_whole():
    ball = wb.examples.sphere(1)
    repaired = wb.repair(side_by_side(box(), ball.with_verts(ball.verts * 0)))
    assert counts(repaired) == {"degenerate_faces": {"dropped": 80}}
    assert (len(repaired.mesh.verts), measures(repaired.mesh)) == (8, measures(box()))


class TestDuplicateFaces:
    @pytest.mark.parametrize("copy_first", [False, True])
    @pytest.mark.parametrize("order", [[1, 2, 0], [2, 1, 0]], ids=["same", "reversed"])
    def test_the_copy_that_agrees_with_the_surface_stays(self, order, copy_first):
        parts = [box().faces, box().faces[:3, order]]
        repaired = wb.repair((box().verts, torch.cat(parts[::-1] if copy_first else parts)))
        assert measures(repaired.mesh) == pytest.approx((0, 0, 0, 0, 6, 1))

    def test_a_body_that_is_there_twice_is_there_once(self):
        repaired = wb.repair((box().verts, torch.cat([box().faces, box().faces.flip(1)])))
        assert torch.equal(repaired.mesh.faces, box().faces)

    def test_a_two_sided_fin_is_left(self):
        a, b, _ = box().faces[0].tolist()
        verts = torch.cat([box().verts, torch.tensor([[-1, -1, -1]])])
        repaired = wb.repair((verts, torch.cat([box().faces, torch.tensor([[a, b, 8], [b, a, 8]])])))
        assert (repaired.changes, repaired.remaining["duplicate_faces"].tolist()) == ({}, [13])

    def test_the_wall_between_two_bodies_is_left_until_a_cut_gives_each_its_side(self):
        mirrored = wb.Mesh(box().verts * torch.tensor([-1, 1, 1]), box().faces.flip(1))
        pair = welded(box(), mirrored)
        repaired = wb.repair(pair, fix=UNCUT)
        assert (repaired.changes, len(repaired.remaining["duplicate_faces"])) == ({}, 2)
        assert measures(wb.repair(pair, fix=FIXABLE).mesh) == pytest.approx((0, 0, 0, 0, 12, 2))


@pytest.mark.parametrize("walls", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_a_cut_keeps_closed_bodies_closed(seed, walls):
    mesh = voxels(np.random.default_rng(seed), walls=walls)
    before = measures(mesh)
    repaired = wb.repair(flat_shaded(mesh) if seed % 2 else mesh, fix="nonmanifold_edges")
    assert before.nonmanifold_edges == len(repaired.changes["nonmanifold_edges"]) > 0
    assert measures(repaired.mesh) == pytest.approx(before._replace(nonmanifold_edges=0))


def test_a_cut_takes_a_fin_off_a_closed_body_and_says_that_it_is_open():
    a, b, _ = box().faces[0].tolist()
    verts = torch.cat([box().verts, torch.tensor([[-1, -1, -1]])])
    repaired = wb.repair(
        (verts, torch.cat([torch.tensor([[a, b, 8]]), box().faces])), fix="nonmanifold_edges"
    )
    assert measures(wb.Mesh(repaired.mesh.verts, repaired.mesh.faces[1:])) == pytest.approx(measures(box()))
    assert repaired.opened == 1
    assert "1 more boundary edge" in str(repaired)


@pytest.mark.parametrize("corner", [(1, 1, 1), (1, 1, 0), (1, 0, 0)], ids=["corner", "edge", "side"])
@pytest.mark.parametrize("soup", [False, True])
def test_welding_keeps_bodies_that_touch_apart(corner, soup):
    pair = side_by_side(box(), box(corner))
    repaired = wb.repair(flat_shaded(pair, seams=False) if soup else pair, fix="duplicate_vertices")
    assert measures(repaired.mesh) == pytest.approx((0, 0, 0, 0, 12, 2))
    assert len(repaired.mesh.verts) == 16
    assert "Welding them would make the surface non-manifold" in str(repaired)


def test_a_duplicate_face_in_a_soup_is_found_by_welding():
    soup = flat_shaded(wb.Mesh(box().verts, box().faces[[*range(12), 4]]), seams=False)
    repaired = wb.repair(soup, fix=["duplicate_vertices", "duplicate_faces"])
    assert measures(repaired.mesh) == pytest.approx(measures(box()))


class TestFarVertices:
    @pytest.fixture(params=[1, 4], ids=["spike", "patch"])
    def spiked(self, request):
        ball = wb.examples.sphere(2)
        ring = ball.faces[(ball.faces == 20).any(1)].flatten()
        far = torch.tensor([*dict.fromkeys([20, *ring.tolist()])][: request.param])
        return ball.with_verts(ball.verts.index_put((far,), ball.verts[far] * 1e8)), far.sort().values

    @pytest.mark.parametrize("flat", [False, True])
    def test_they_are_collapsed_and_leave_no_hole(self, spiked, flat):
        mesh = flat_shaded(spiked[0]) if flat else spiked[0]
        repaired = wb.repair(mesh, fix="far_vertices")
        assert torch.equal(repaired.actions["far_vertices"]["collapsed"], wb.diagnose(mesh)["far_vertices"])
        assert measures(repaired.mesh) == pytest.approx(measures(wb.examples.sphere(2)), rel=0.01)

    def test_their_faces_are_not_taken_for_thin_ones(self, spiked):
        repaired = wb.repair(spiked[0], fix=["degenerate_faces", "sliver_faces"])
        assert not repaired.changes
        assert len(repaired.remaining["degenerate_faces"])

    def test_a_far_body_is_dropped(self):
        repaired = wb.repair(side_by_side(wb.examples.sphere(2), box((1e4, 0, 0))), fix="far_vertices")
        assert counts(repaired) == {"far_vertices": {"dropped": 8}}

    @pytest.mark.parametrize("shading", [lambda mesh: mesh, flat_shaded], ids=["smooth", "flat"])
    def test_a_ground_plane_stays(self, shading):
        corners = [[-90.0, -90, -1], [110, -90, -1], [110, 90, -1], [-90, 90, -1]]
        scene = shading(side_by_side(wb.examples.sphere(2), wb.Mesh(corners, [[0, 1, 2], [0, 2, 3]])))
        repaired = wb.repair(scene, fix="far_vertices")
        assert torch.equal(repaired.mesh.verts[repaired.mesh.faces], scene.verts[scene.faces])
        assert repaired.mesh.verts[repaired.remaining["far_vertices"]].unique(dim=0).tolist() == sorted(
            corners
        )


def turned_over(mesh, mask):
    return wb.Mesh(mesh.verts, torch.where(mask[:, None], mesh.faces.flip(1), mesh.faces))


def above(mesh, height):
    return mesh.verts[mesh.faces].mean(1) @ torch.tensor([0.01, 0.02, 1]) > height


@pytest.mark.parametrize("shading", [lambda mesh: mesh, flat_shaded], ids=["smooth", "flat"])
class TestFlippedFaces:
    BALL = wb.examples.sphere(2)

    @pytest.mark.parametrize("height", [-0.6, 0, 0.6])
    @pytest.mark.parametrize("side", [False, True])
    @pytest.mark.parametrize("holes", [0, 1])
    def test_a_solid_ends_up_facing_outward(self, shading, height, side, holes):
        ball = wb.Mesh(self.BALL.verts, self.BALL.faces[holes:])
        inward = above(ball, height) == side
        repaired = wb.repair(shading(turned_over(ball, inward)), fix="flipped_faces")
        assert measures(repaired.mesh).volume == pytest.approx(measures(ball).volume)
        assert repaired.changes["flipped_faces"].tolist() == inward.nonzero()[:, 0].tolist()

    def test_a_small_finely_divided_patch_does_not_outvote_the_rest(self, shading):
        cube = box()
        for _ in range(7):
            cube = with_cap(cube, 0, height=0.3)
        on_one_side = (cube.verts[cube.faces, 0] == 0).all(1)
        assert 2 * on_one_side.sum() > len(cube.faces)
        repaired = wb.repair(shading(turned_over(cube, on_one_side)), fix="flipped_faces")
        assert measures(repaired.mesh).volume == pytest.approx(1)

    def test_a_room_and_a_cavity_keep_facing_inward(self, shading):
        room = turned_over(self.BALL, ~above(self.BALL, 0.9))
        cavity = turned_over(self.BALL, ~above(self.BALL, 0.4))
        shell = self.BALL.with_verts(2 * self.BALL.verts)
        # The items of a batch overlap, but are no cavities of each other.
        batch = wb.MeshBatch(map(shading, [room, side_by_side(shell, cavity), cavity, shell]))
        volumes = [measures(item).volume for item in wb.repair(batch, fix="flipped_faces").mesh]
        assert volumes == pytest.approx([measures(self.BALL).volume * x for x in (-1, 7, 1, 8)], rel=1e-5)

    def test_a_ball_in_the_hole_of_a_ring_or_inside_a_cavity_is_a_solid(self, shading):
        small = self.BALL.with_verts(0.2 * self.BALL.verts)
        damaged = turned_over(small, ~above(small, 0.08))
        hollow = side_by_side(
            box((-1, -1, -1), (2, 2, 2)), wb.Mesh(self.BALL.verts / 2, self.BALL.faces.flip(1))
        )
        for host in wb.examples.torus(resolution=8), hollow:
            repaired = wb.repair(shading(side_by_side(host, damaged)), fix="flipped_faces")
            assert measures(repaired.mesh).volume == pytest.approx(measures(side_by_side(host, small)).volume)

    def test_a_bowl_follows_its_majority(self, shading):
        bowl = wb.Mesh(self.BALL.verts, self.BALL.faces[above(self.BALL, 0.2)].flip(1))
        few = above(bowl, 0.8)
        repaired = wb.repair(shading(turned_over(bowl, few)), fix="flipped_faces")
        assert repaired.changes["flipped_faces"].tolist() == few.nonzero()[:, 0].tolist()
