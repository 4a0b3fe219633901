"""`diagnose` judges a mesh with seams as the surface that they join."""

import pytest
import torch

import workbench as wb
from tests.diagnostics.defective_meshes import corrupted_sphere, listed_defects
from tests.diagnostics.solids import box, flat_shaded, side_by_side


def surface_defects(mesh):
    return {key: ids for key, ids in listed_defects(wb.diagnose(mesh)).items() if key != "duplicate_vertices"}


class TestSeams:
    def test_a_seam_is_no_boundary_but_bare_tensors_are_judged_by_their_indices(self):
        mesh = flat_shaded(box())
        assert {key: len(ids) for key, ids in listed_defects(wb.diagnose(mesh)).items()} == {
            "duplicate_vertices": 28
        }
        assert len(wb.diagnose((mesh.verts, mesh.faces))["boundary_edges"]) == 36

    @pytest.mark.parametrize("seed", range(3))
    def test_a_flat_shaded_mesh_has_the_defects_of_the_welded_one(self, seed):
        mesh = corrupted_sphere(seed)
        welded, flat = wb.diagnose(mesh), wb.diagnose(flat_shaded(mesh))
        for key in "flipped_faces", "duplicate_faces", "degenerate_faces", "self_intersecting_faces":
            assert torch.equal(flat[key], welded[key])
        for key in "boundary_edges", "nonmanifold_edges", "folded_edges":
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
        has_wall = corner == (1, 0, 0)  # Its two sides overlap.
        found = surface_defects(side_by_side(box(), box(corner), seams=True))
        assert list(found) == ["self_intersecting_faces"] * has_wall

    def test_the_poles_of_a_uv_sphere_are_closed(self):
        rings = [[[0, 0, -1]] * 5, [[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0], [1, 0, 0]], [[0, 0, 1]] * 5]
        quads = [i for i in range(10) if i % 5 < 4]
        faces = [face for i in quads for face in ([i, i + 1, i + 6], [i, i + 6, i + 5])]
        mesh = wb.Mesh(torch.tensor(rings).view(-1, 3), faces, seams=True)
        assert surface_defects(mesh).keys() == {"degenerate_faces"}
        assert surface_defects(wb.repair(mesh).mesh) == {}
