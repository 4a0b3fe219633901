"""Viewers on what files hold: coarse targets, seams, face data, and batches with warnings."""

import re

import numpy as np
import pytest
import torch
import trimesh

import workbench as wb
from tests.view.looking import click, control, layer, layer_names, names, text, trace, xyz

BOX = trimesh.creation.box()


def flat_shaded(mesh):
    """With three vertices for each face, and data of every kind."""
    count = len(mesh.faces)
    return wb.Mesh(
        mesh.verts[mesh.faces].flatten(0, 1),
        torch.arange(3 * count).view(-1, 3),
        face_data={"material": torch.arange(count) % 2, "uv": torch.rand(count, 3, 2)},
        metadata={"material": ("wood", "steel")},
        seams=True,
    )


def channels(colors):
    return np.array([re.findall(r"\d+", color) for color in colors], float) / 255


def loss_in_code(lab):
    scope = {}
    exec(lab.code, scope)
    return sum(scope["flow"].losses.values()).item()


class TestTargets:
    @pytest.mark.parametrize("swapped", [False, True])
    def test_the_same_surface_is_at_distance_zero_whatever_its_vertices(self, swapped):
        mesh, target = (BOX, BOX.subdivide().subdivide())[:: -1 if swapped else 1]
        lab = wb.explore(mesh, target=target)
        lab.steps, lab.panel = 0, "gradients"
        assert abs(float(text(lab).split("Total ")[1].split()[0])) < 1e-20
        assert loss_in_code(lab) < 1e-20

    def test_parallel_squares_are_their_gap_apart_in_both_directions(self):
        square = trimesh.Trimesh([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], [[0, 1, 2], [0, 2, 3]])
        mesh = square.subdivide().apply_translation([0, 0, 0.5])
        lab = wb.explore(mesh, target=square)
        lab.steps, lab.panel = 0, "gradients"
        assert "to target 0.25 " in text(lab)
        assert "from target 0.25 " in text(lab)
        assert loss_in_code(lab) == pytest.approx(0.5)

    def test_tuning_stays_on_the_surface(self):
        lab = wb.explore(BOX.subdivide().subdivide(), target=BOX)
        lab.tune()
        assert (lab.result.verts.abs().amax(-1) - 0.5).abs().max() < 0.005

    def test_nan_vertices_on_either_side_are_left_out(self, ball):
        broken = ball.with_verts(ball.verts.index_fill(0, torch.tensor([3]), torch.nan))
        lab = wb.explore(broken, target=broken)
        lab.steps, lab.panel = 0, "gradients"
        assert float(text(lab).split("Total ")[1].split()[0]) < 1e-12


@pytest.mark.parametrize("open_on", [wb.explore, wb.show])
@pytest.mark.parametrize("packed", [False, True])
def test_a_batch_shows_which_items_have_warnings(ball, open_on, packed):
    verts = ball.verts.repeat(4, 1, 1)
    verts[2, 7] = 1e6
    viewer = open_on(wb.MeshBatch(ball.with_verts(x) for x in verts) if packed else ball.with_verts(verts))
    assert viewer.item == 2
    viewer.item = 0
    assert "none with errors, 1 with warnings" in text(viewer)
    (label,) = [label for label, _ in control(viewer, "item").options if "warning" in label]
    assert label.startswith("Item 2 · warning: far vertices")


class TestFaceData:
    def test_face_colors_are_drawn_by_default_and_a_click_gives_the_face(self, ball):
        colors = torch.rand(320, 3)
        viewer = wb.show(wb.Mesh(ball.verts, ball.faces, face_data={"colors": colors}))
        surface = viewer.figure.data[0]
        np.testing.assert_allclose(channels(surface.facecolor), colors, atol=1 / 255)
        assert (layer(viewer, "surface").element, surface.customdata.tolist()) == ("face", list(range(320)))
        click(viewer, 300, "face")
        assert f"colors {colors[300, 0]:.5g}" in text(viewer)

    def test_values_and_vectors_may_name_it(self, ball):
        corners = ball.verts[ball.faces]
        heights = corners[..., 2].mean(-1)
        data = {"vertex_data": {"height": -ball.verts[:, 2]}, "face_data": {"height": heights, "up": corners}}
        mesh = wb.Mesh(ball.verts, ball.faces, **data)
        named = wb.show(mesh, values="height", vectors="up", per="face")
        given = wb.show(ball, values=heights, vectors=corners.mean(1))
        np.testing.assert_array_equal(named.figure.data[0].intensity, given.figure.data[0].intensity)
        np.testing.assert_allclose(xyz(trace(named, "up")), xyz(trace(given, "Vectors")), atol=1e-6)
        assert len(wb.show(mesh, values="height").figure.data[0].intensity) == 162
        with pytest.raises(ValueError, match="face_data, which has 'height', 'up'"):
            wb.show(mesh, values="down")

    def test_an_item_without_the_others_colors_is_plain(self, ball):
        colored = wb.Mesh(ball.verts, ball.faces, face_data={"colors": torch.rand(320, 3)})
        viewer = wb.show(wb.MeshBatch([ball, colored]))
        assert names(viewer) == names(wb.show(ball))
        viewer.item = 1
        assert len(viewer.figure.data[0].facecolor) == 320

    def test_a_cad_parts_colors(self, shared_data):
        part = wb.load(shared_data / "models" / "cycloidal.ply")
        assert len(wb.show(part).figure.data[0].facecolor) == len(part.faces)


class TestSeams:
    def test_the_result_is_the_operators_and_loses_nothing(self, ball):
        mesh = flat_shaded(ball)
        result = wb.explore(mesh).result
        assert torch.equal(result.verts, wb.taubin_smooth(mesh).verts)
        assert torch.equal(result.seams, mesh.seams)
        assert result.metadata == mesh.metadata
        torch.testing.assert_close(result.face_data, mesh.face_data)

    def test_the_volume_changes_as_that_of_the_welded_mesh(self, ball):
        def volume(mesh):
            lab = wb.explore(mesh)
            lab.panel, lab.method = "smoothing", "laplacian"
            assert "the surface is open" not in text(lab)
            return text(lab).split("Volume ")[1].split()[0]

        assert volume(flat_shaded(ball)) == volume(ball)

    def test_the_copies_are_marked_only_where_they_are_no_seams(self, ball):
        mesh = flat_shaded(ball)
        viewer = wb.show(mesh)
        assert "Duplicate vertices" not in layer_names(viewer)
        assert f"The {3 * 320 - 162} copies of vertices at seams are not marked." in text(viewer)
        viewer.update(wb.Mesh(mesh.verts, mesh.faces))
        assert len(layer(viewer, "Duplicate vertices").ids) == 3 * 320 - 162

    @pytest.mark.parametrize("selected", [None, 0, 500])
    def test_the_reduced_view_has_no_cracks(self, selected):
        viewer = wb.show(flat_shaded(wb.examples.sphere(4)), max_faces=2000)
        viewer.selected = selected
        surface = viewer.figure.data[0]
        drawn = trimesh.Trimesh(xyz(surface), np.stack([surface.i, surface.j, surface.k], -1))
        assert len(drawn.faces) < 2000
        edges = drawn.edges_sorted[drawn.edges[:, 0] != drawn.edges[:, 1]]
        assert np.unique(edges, axis=0, return_counts=True)[1].min() >= 2
