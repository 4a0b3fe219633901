"""The report keys for self-intersecting faces, folded edges and inverted faces."""

import math

import numpy as np
import pytest
import torch
import trimesh

import workbench as wb
from tests.diagnostics.defective_meshes import listed_defects
from tests.diagnostics.solids import box, flat_shaded, side_by_side, welded, with_cap
from tests.ops.exact_intersections import exact_pairs
from tests.ops.long_faces import TILT
from workbench.diagnostics.defects import inversion

BALL = wb.examples.sphere(1).to(torch.float64)


def ball(radius=1.0, center=(0, 0, 0), *, inward=False):
    return wb.Mesh(BALL.verts * radius + torch.tensor(center), BALL.faces.flip(1) if inward else BALL.faces)


def reversed_mesh(mesh):
    return wb.Mesh(mesh.verts, mesh.faces.flip(1), seams=mesh.seams)


def found(mesh, key):
    return wb.diagnose(mesh)[key].tolist()


class TestSelfIntersectingFaces:
    KEY = "self_intersecting_faces"
    CROSSED = side_by_side(box(), box((0.3, 0.4, 0.5)))

    def test_they_are_a_warning_and_leave_out_faces_with_errors(self):
        mesh = self.CROSSED
        pairs = [pair for pair in exact_pairs(mesh.verts, mesh.faces) if 7 not in mesh.faces[pair]]
        assert wb.diagnose(mesh).ok
        verts = mesh.verts.index_fill(0, torch.tensor(7), math.nan)
        faces = torch.cat([torch.tensor([[0, 9, 99]]), mesh.faces])
        assert found((verts, faces), self.KEY) == (np.unique(pairs) + 1).tolist()

    def test_a_duplicate_is_listed_only_with_the_face_that_it_repeats(self):
        mesh = self.CROSSED
        crossing = np.unique(exact_pairs(mesh.verts, mesh.faces)).tolist()
        twice = mesh.verts, torch.cat([mesh.faces, mesh.faces.flip(1)])
        assert found(twice, self.KEY) == crossing + [face + len(mesh.faces) for face in crossing]

    def test_the_items_of_a_batch_do_not_meet(self):
        crossing = np.unique(exact_pairs(self.CROSSED.verts, self.CROSSED.faces)).tolist()
        items = [box(), wb.Mesh(BALL.verts), self.CROSSED, box((0.1, 0.1, 0.1))]
        assert [item[self.KEY].tolist() for item in wb.diagnose(wb.MeshBatch(items))] == [
            [],
            [],
            crossing,
            [],
        ]

    def test_copies_that_only_rounding_has_parted_still_meet_at_one_point(self):
        mesh = flat_shaded(BALL)
        moved = mesh.verts * (1 + 2e-16 * torch.randint(3, mesh.verts.shape).double())
        assert found((moved, mesh.faces), self.KEY)
        assert found(mesh.with_verts(moved), self.KEY) == []

    def test_it_works_inside_a_transform(self):
        def count(verts):
            return verts.sum() * len(wb.diagnose(self.CROSSED.with_verts(verts))[self.KEY])

        assert (torch.func.grad(count)(self.CROSSED.verts) == len(found(self.CROSSED, self.KEY))).all()


class TestFoldedEdges:
    @pytest.mark.parametrize("degrees", [0, 1, 19, -19, 21, 90, 179, 180])
    @pytest.mark.parametrize("second", [[1, 0, 3], [0, 1, 3]], ids=["consistent", "flipped"])
    def test_the_angle_between_the_faces_decides_whatever_their_orientation(self, degrees, second):
        angle = math.radians(degrees)
        verts = torch.tensor([[0, 0, 0], [1, 0, 0], [0.3, 1, 0], [2, math.cos(angle), math.sin(angle)]])
        for scale in 1e-30, 1e30:
            mesh = scale * verts @ TILT.float(), [[0, 1, 2], second]
            assert found(mesh, "folded_edges") == [[0, 1]] * (abs(degrees) < 20)

    def test_a_crumpled_sphere_agrees_with_trimesh(self):
        mesh = wb.examples.noisy(wb.examples.sphere(3), amount=1.0)
        theirs = trimesh.Trimesh(mesh.verts.numpy(), mesh.faces.numpy(), process=False)
        expected = theirs.face_adjacency_edges[theirs.face_adjacency_angles > math.radians(160)]
        assert len(expected) > 20
        assert found(mesh, "folded_edges") == sorted(expected.tolist())

    def test_a_degenerate_face_folds_nothing(self):
        for face in range(10):
            assert found(with_cap(BALL.to(torch.float32), face, along=0.3), "folded_edges") == []


FIRST, SECOND = list(range(80)), list(range(80, 160))
PARTS = {
    "a solid": ([ball()], []),
    "a solid inside out": ([ball(inward=True)], FIRST),
    "one beside a solid": ([ball(3), ball(1, (5, 0, 0), inward=True)], SECOND),
    "one that overlaps a solid": ([ball(3), ball(1, (3, 0, 0), inward=True)], SECOND),
    "one in the hole of a ring": ([ball(0.1, inward=True), wb.examples.torus(resolution=8)], FIRST),
    "a cavity": ([ball(2), ball(inward=True)], []),
    "a cavity in a shell with a hole": ([wb.Mesh(2 * BALL.verts, BALL.faces[1:]), ball(inward=True)], []),
    "one inside a cavity": ([ball(1, inward=True), ball(2, inward=True), ball(3)], FIRST),
    "a solid inside a solid": ([ball(2), ball()], []),
    "a hollow solid inside out": ([ball(2, inward=True), ball()], FIRST),
    "an open one": ([wb.Mesh(BALL.verts, BALL.faces[1:].flip(1))], []),
    "one with two sides": ([wb.Mesh(BALL.verts, torch.cat([BALL.faces.flip(1), BALL.faces]))], []),
    "one that is there twice": ([wb.Mesh(BALL.verts, BALL.faces.flip(1).repeat(2, 1))], FIRST + SECOND),
    "one that shares an edge": ([welded(reversed_mesh(box()), box((1, 1, 0)))], FIRST[:12]),
}


class TestInvertedFaces:
    KEY = "inverted_faces"

    @pytest.mark.parametrize(("parts", "expected"), PARTS.values(), ids=PARTS)
    def test_a_closed_part_that_faces_inward_is_listed_unless_it_is_a_cavity(self, parts, expected):
        mesh = side_by_side(*(part.to(torch.float64) for part in parts))
        for verts in mesh.verts * 1e-200, mesh.verts * 1e200, (mesh.verts + 1e4).float():
            assert found(mesh.with_verts(verts), self.KEY) == expected

    def test_each_item_of_a_batch_is_judged_alone(self):
        items = [side_by_side(*(part.to(torch.float64) for part in parts)) for parts, _ in PARTS.values()]
        reports = wb.diagnose(wb.MeshBatch(items))
        assert [report[self.KEY].tolist() for report in reports] == [faces for _, faces in PARTS.values()]

    def test_seams_close_a_part(self):
        assert found(flat_shaded(ball(inward=True)), self.KEY) == FIRST
        assert found(flat_shaded(ball(inward=True), seams=False), self.KEY) == []

    def test_a_shell_with_flipped_faces_still_holds_its_cavity(self):
        shell = wb.Mesh(2 * BALL.verts, torch.cat([BALL.faces[:30].flip(1), BALL.faces[30:]]))
        assert listed_defects(wb.diagnose(side_by_side(shell, ball(inward=True)))) == {
            "flipped_faces": FIRST[:30]
        }

    @pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
    def test_a_part_that_has_collapsed_has_no_inside(self, dtype):
        for scale in [1, 1, 0], [1, 0, 0], [0, 0, 0]:
            flat = BALL.with_verts(((BALL.verts * torch.tensor(scale)) @ TILT + 3).to(dtype))
            assert found(flat, self.KEY) == found(reversed_mesh(flat), self.KEY) == []

    def test_scattered_parts_need_no_test_for_cavities(self, monkeypatch):
        monkeypatch.setattr(inversion, "_CAVITY_PAIRS", 0)
        centers = 3 * torch.cartesian_prod(*[torch.arange(3)] * 3)
        mesh = side_by_side(*(ball(0.1 + torch.rand(()), center.tolist(), inward=True) for center in centers))
        assert len(found(mesh, self.KEY)) == len(mesh.faces)

    def test_repair_turns_them_over_only_if_asked(self):
        mesh = side_by_side(ball(3, inward=True), ball(2, (9, 0, 0)), ball(1, (9, 0, 0), inward=True))
        assert wb.repair(mesh).changes == {}
        repaired = wb.repair(mesh, fix=self.KEY)
        assert (repaired.actions[self.KEY]["turned over"].tolist(), repaired.remaining) == (FIRST, {})
        volumes = [trimesh.Trimesh(x.verts.numpy(), x.faces.numpy()).volume for x in (repaired.mesh, BALL)]
        assert volumes[0] == pytest.approx((27 + 8 - 1) * volumes[1])


def test_repair_counts_the_tangles_that_it_cannot_fix():
    mesh, keys = (
        wb.examples.noisy(wb.examples.sphere(2), amount=1.0),
        ["self_intersecting_faces", "folded_edges"],
    )
    repaired = wb.repair(wb.MeshBatch([BALL.to(torch.float32), mesh]), fix=keys)
    assert repaired.remaining[0] == {}
    assert {key: ids.tolist() for key, ids in repaired.remaining[1].items()} == {
        key: found(mesh, key) for key in keys
    }
    assert "Nothing could be repaired" in str(repaired)
    assert str(repaired).count("repair moves none") == 2
