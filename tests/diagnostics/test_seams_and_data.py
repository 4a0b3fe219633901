"""`diagnose` on meshes that know their seams, on their data, and on many at once."""

import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import workbench as wb
from tests.diagnostics.broken import found, mangled, with_every_defect
from tests.diagnostics.solids import box, flat_shaded, side_by_side


def surface_defects(mesh):
    return {key: ids for key, ids in found(wb.diagnose(mesh)).items() if key != "duplicate_vertices"}


class TestSeams:
    def test_a_seam_is_no_boundary_but_bare_tensors_are_judged_by_their_indices(self):
        mesh = flat_shaded(box())
        assert {key: len(ids) for key, ids in found(wb.diagnose(mesh)).items()} == {"duplicate_vertices": 28}
        assert len(wb.diagnose((mesh.verts, mesh.faces))["boundary_edges"]) == 36

    @pytest.mark.parametrize("seed", range(3))
    def test_a_flat_shaded_mesh_has_the_defects_of_the_welded_one(self, seed):
        mesh = mangled(seed)
        welded, flat = wb.diagnose(mesh), wb.diagnose(flat_shaded(mesh))
        for key in "flipped_faces", "duplicate_faces", "degenerate_faces":
            assert torch.equal(flat[key], welded[key])
        for key in "boundary_edges", "nonmanifold_edges":
            assert (flat[key][:, 0] // 3 == flat[key][:, 1] // 3).all(), "not the side of a face"
            assert sorted(mesh.faces.flatten()[flat[key]].sort().values.tolist()) == welded[key].tolist()

    def test_copies_that_have_moved_apart_are_a_crack_until_they_are_joined_again(self):
        mesh = flat_shaded(box())
        lid = (mesh.verts[mesh.faces, 2] == 1).all(1).repeat_interleave(3)
        lifted = mesh.with_verts(mesh.verts + lid[:, None] * torch.tensor([0, 0, 0.1]))
        assert {key: len(ids) for key, ids in surface_defects(lifted).items()} == {"boundary_edges": 8}
        assert not surface_defects(wb.laplacian_smooth(lifted, steps=0))
        rounded = mesh.with_verts(
            mesh.verts * (1 + torch.finfo(mesh.verts.dtype).eps * lid[:, None].to(mesh.verts))
        )
        stacked = mesh.with_verts(torch.stack([rounded.verts, lifted.verts]))
        for report in wb.diagnose(stacked), wb.diagnose(wb.MeshBatch([rounded, lifted])):
            assert [len(report[item]["boundary_edges"]) for item in (0, 1)] == [0, 8]

    def test_a_face_that_is_repeated_by_index_leaves_no_hole(self):
        mesh = flat_shaded(box())
        twice = wb.Mesh(mesh.verts, mesh.faces[[*range(12), 5]], seams=True)
        assert surface_defects(twice).keys() == {"duplicate_faces", "nonmanifold_edges"}

    def test_a_face_that_is_repeated_with_its_own_vertices_is_found(self):
        loose = wb.Mesh(box().verts[box().faces[5]], [[0, 1, 2]])
        assert surface_defects(side_by_side(box(), loose, seams=True))["duplicate_faces"] == [12]

    @pytest.mark.parametrize("corner", [(1, 1, 1), (1, 1, 0), (1, 0, 0)])
    def test_closed_bodies_that_touch_stay_manifold(self, corner):
        assert surface_defects(side_by_side(box(), box(corner), seams=True)) == {}

    def test_the_poles_of_a_uv_sphere_are_closed(self):
        rings = [[[0, 0, -1]] * 5, [[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0], [1, 0, 0]], [[0, 0, 1]] * 5]
        quads = [i for i in range(10) if i % 5 < 4]
        faces = [face for i in quads for face in ([i, i + 1, i + 6], [i, i + 6, i + 5])]
        mesh = wb.Mesh(torch.tensor(rings).view(-1, 3), faces, seams=True)
        assert surface_defects(mesh).keys() == {"degenerate_faces"}
        assert surface_defects(wb.repair(mesh).mesh) == {}


class TestData:
    def test_non_finite_vertex_data_is_a_warning_that_names_its_fields(self):
        data = {"opacity": torch.ones(8), "scale": torch.full((8, 3), 3e38), "sh": torch.ones(8, 2, 3)}
        data["opacity"][6], data["sh"][1, 0, 2] = math.nan, -math.inf
        report = wb.diagnose(wb.Mesh(box().verts, vertex_data=data))
        assert (report.ok, found(report)) == (True, {"nonfinite_data": [1, 6]})
        assert "In vertex_data['opacity'], vertex_data['sh']." in str(report)

    def test_bad_face_data_is_listed_at_the_corners_but_a_face_without_uvs_is_not(self):
        data = {"uv": torch.rand(12, 3, 2), "weight": torch.ones(12)}
        data["uv"][0], data["weight"][7] = math.nan, math.nan
        report = wb.diagnose(wb.Mesh(box().verts, box().faces, face_data=data))
        assert found(report) == {"nonfinite_data": sorted(box().faces[7].tolist())}
        assert "In face_data['weight']." in str(report)

    def test_the_filler_of_a_batch_does_not_count(self):
        heat = torch.ones(8).index_fill(0, torch.tensor(3), math.nan)
        hot = wb.Mesh(
            box().verts, box().faces, vertex_data={"heat": heat}, face_data={"flux": torch.ones(12)}
        )
        assert [found(item) for item in wb.diagnose(wb.MeshBatch([box(), hot]))] == [
            {},
            {"nonfinite_data": [3]},
        ]


def test_large_integer_coordinates_are_not_duplicates():
    points = torch.tensor([[410_000_000 + x, 0, 0] for x in (0, 3, 10)], dtype=torch.int32)
    assert found(wb.diagnose(points)) == {}


class TestManyItems:
    def test_each_gets_the_report_that_it_gets_alone(self):
        items = [
            with_every_defect(),
            box().to(torch.float32),
            flat_shaded(mangled(0)),
            wb.Mesh(torch.zeros(0, 3)),
        ]
        for count in range(1, 60):
            # Heavy tails, and points piled on the median, reach every rule for far vertices.
            points = torch.randn(count, 3) * torch.randn(count, 1).mul(count % 7).exp()
            items += [wb.Mesh(points * (torch.rand(count, 1) > count % 3 / 4))]
        items *= 2
        alone = [found(wb.diagnose(item)) for item in items[: len(items) // 2]]
        assert sum("far_vertices" in defects for defects in alone) > 10
        assert [found(report) for report in wb.diagnose(wb.MeshBatch(items))] == 2 * alone

    def test_a_face_that_points_into_the_next_item_is_invalid(self):
        batch = wb.MeshBatch([box(), box()])
        batch.faces[3, 0] = 9
        assert wb.diagnose(batch)[0]["invalid_index_faces"].tolist() == [3]

    @pytest.mark.parametrize("function", [wb.diagnose, wb.repair])
    def test_more_items_take_no_more_operators(self, function):
        class Counter(TorchDispatchMode):
            calls = 0

            def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
                self.calls += 1
                return operator(*args, **kwargs or {})

        def calls(count):
            batch = wb.MeshBatch([wb.examples.sphere(0)] * count)
            with Counter() as counter:
                str(function(batch))
            return counter.calls

        assert calls(200) == calls(20)
