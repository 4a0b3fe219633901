"""The explorer's code, pasted into a cell where its names mean other things."""

import gc

import pytest
import torch
from scipy.spatial import KDTree

import workbench as wb


def run(code, **variables):
    exec(code, variables)
    return variables


def test_it_neither_reads_nor_replaces_the_users_variables(ball):
    other = wb.examples.sphere(0)
    lab = wb.explore(ball, target=wb.examples.sphere(1), loss=lambda mesh: mesh.verts.sum())
    scope = run(lab.code, mesh=other, target=other, loss=other)
    assert torch.equal(scope["result"].verts, wb.taubin_smooth(ball).verts)
    assert scope["mesh"] is scope["target"] is scope["loss"] is other


def test_each_explorers_code_means_its_own_mesh_and_loss(ball):
    moved = ball.with_verts(ball.verts + 1)
    cases = [
        (ball, lambda m: m.verts.sum()),
        (moved, lambda m: m.verts.sum()),
        (ball, lambda m: m.verts.norm()),
    ]
    labs = [wb.explore(mesh, loss=loss) for mesh, loss in cases]
    for lab, (mesh, loss) in zip(labs, cases, strict=True):
        (value,) = run(lab.code)["flow"].losses.values()
        torch.testing.assert_close(value, loss(wb.taubin_smooth(mesh)))


def test_what_it_is_given_is_a_copy(ball):
    lab, expected = wb.explore(ball), wb.taubin_smooth(ball, steps=2).verts
    run(lab.code)["given"].mesh.verts.zero_()
    ball.verts.zero_()
    lab.steps = 2
    assert torch.equal(run(lab.code)["result"].verts, expected)


def test_it_says_so_once_the_explorer_is_gone_and_works_again_when_the_cell_has_run_again():
    mesh = wb.Mesh(torch.rand(20, 3))
    lab = wb.explore(mesh)
    lab._repr_mimebundle_()
    code = lab.code
    lab.close()
    del lab
    gc.collect()
    with pytest.raises(LookupError, match=r"no workbench has the key.*wb\.explore cell again"):
        run(code)
    lab = wb.explore(mesh)
    assert torch.equal(run(code)["result"].verts, lab.result.verts)


class TestAfterARepair:
    @pytest.fixture
    def lab(self, ball):
        ball.verts[0] = torch.nan
        lab = wb.explore(ball)
        lab.steps, lab.repairs = 0, True
        return lab

    def test_it_gives_each_vertexs_index_in_the_input(self, lab, ball):
        scope = run(lab.code)
        assert torch.equal(scope["result"].verts, ball.verts[scope["original"]])

    def test_the_neighbors_are_numbered_as_in_the_input(self, lab, ball):
        lab.panel, lab.k = "neighbors", 3
        expected = KDTree(ball.verts[1:]).query(ball.verts[1:], 4)[1][:, 1:] + 1
        assert run(lab.code)["near_idx"].tolist() == expected.tolist()

    def test_the_padding_after_the_last_neighbor_names_no_vertex(self, lab):
        lab.panel, lab.k = "neighbors", 162
        assert run(lab.code)["near_idx"][:, 160:].unique().tolist() == [-1]

    def test_the_samples_faces_are_numbered_as_in_the_input(self, lab, ball):
        lab.panel, lab.num_samples = "sampling", 50
        scope = run(lab.code)
        corners, samples = ball.verts[ball.faces[scope["face_idx"]]], scope["samples"]
        torch.testing.assert_close((samples.bary[..., None] * corners).sum(1), samples.points)

    def test_the_farthest_points_are_numbered_as_in_the_input(self, lab):
        lab.panel, lab.sampling, lab.num_samples = "sampling", "farthest", 163
        assert sorted(run(lab.code)["idx"].tolist()) == [-1, -1, *range(1, 162)]
