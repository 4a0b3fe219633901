import contextlib
import math

import pytest
import torch
from torch.utils._pytree import tree_map

import workbench as wb
from workbench.diagnostics.gradient_flow import flow_snapshot


def size(mesh):
    return mesh.verts.square().sum()


def test_each_term_gets_its_own_gradient_and_they_add_up():
    ball = wb.examples.sphere(1)

    def loss(mesh):
        squares = mesh.verts.square()  # Shared, so the first backward pass must not free it.
        return {"size": squares.sum(), "quartic": squares.square().sum()}

    flow = wb.gradient_flow(loss, ball)
    torch.testing.assert_close(flow.terms, {"size": 2 * ball.verts, "quartic": 4 * ball.verts**3})
    torch.testing.assert_close(flow.grad, 2 * ball.verts + 4 * ball.verts**3)


def test_no_grad_attribute_changes_and_the_users_graph_stays_usable():
    offsets, weight = torch.ones(4, 3, requires_grad=True), torch.tensor(3.0, requires_grad=True)
    weight.grad = torch.tensor(7.0)
    verts, scale = offsets.square(), weight.square()
    flow = wb.gradient_flow(lambda mesh: scale * size(mesh), verts)
    assert torch.equal(flow.grad, torch.full((4, 3), 18.0))
    assert (offsets.grad, weight.grad.item()) == (None, 7)
    (scale + verts.sum()).backward()
    assert weight.grad.item() == 7 + 6


def test_the_seed_alone_decides_random_draws():
    def loss(mesh):
        return (mesh.verts * torch.rand(5, 3)).sum()

    state = torch.get_rng_state()
    flow = wb.gradient_flow(loss, torch.zeros(5, 3), seed=4)
    assert torch.equal(flow.grad, torch.rand(5, 3, generator=torch.Generator().manual_seed(4)))
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(ZeroDivisionError):
        wb.gradient_flow(lambda mesh: loss(mesh) + 1 / 0, torch.zeros(5, 3), seed=5)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("contain", [lambda mesh: mesh, lambda mesh: wb.MeshBatch([mesh])])
def test_it_works_on_a_mesh_made_with_gradients_off(mode, contain):
    def loss(mesh):
        return (mesh.verts * mesh.vertex_data["weight"])[mesh.faces].sum()

    with mode():
        mesh = wb.Mesh(torch.eye(3), [[0, 1, 2], [0, 1, 1]], vertex_data={"weight": torch.full((3, 1), 2.0)})
        flow = wb.gradient_flow(loss, contain(mesh))
    assert flow.grad.tolist() == [[4] * 3, [6] * 3, [2] * 3]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_gradients_have_the_shape_and_dtype_of_the_vertices(dtype):
    verts = torch.randn(2, 4, 3).to(dtype)
    flow = wb.gradient_flow(size, verts)
    torch.testing.assert_close(flow.grad, 2 * verts)
    assert "2 x 4 vertices" in repr(flow)


def test_nan_gradients_are_kept_and_counted():
    flow = wb.gradient_flow(size, [[math.nan, 0, 0], [0, 0, 0], [0, 3, 4]])
    assert flow.grad.isnan().any(-1).tolist() == [True, False, False]
    assert repr(flow).splitlines()[2].split()[3:] == ["10", "2", "1", "0", "1"]
    assert "wb.trace_nan()" in repr(flow)


@pytest.mark.parametrize("verts", [torch.zeros(0, 3), torch.full((2, 3), math.nan)])
def test_a_flow_with_no_finite_gradient_prints(verts):
    assert repr(wb.gradient_flow(size, verts)).splitlines()[2].split()[2:] == [
        "-",
        "-",
        "-",
        "0",
        "0",
        str(len(verts)),
    ]


def flagged(flow):
    return {flag: mask.nonzero().tolist() for flag, mask in flow.flags.items() if mask.any()}


@pytest.mark.parametrize("scale", [1e-30, 1, 1e10])
def test_nonfinite_zero_and_exploding_gradients_are_flagged_at_any_scale(scale):
    weights = scale * (1 + torch.rand(2, 20, 3))
    weights[0, 3], weights[1, 4, 0] = 0, math.inf
    weights[1, 9] *= 1000
    flow = wb.gradient_flow(lambda mesh: (mesh.verts * weights).sum(), torch.ones(2, 20, 3))
    assert flagged(flow) == {"nonfinite": [[1, 4]], "zero": [[0, 3]], "exploding": [[1, 9]]}
    assert "Exploding at 1 vertex" in repr(flow)


def test_a_gradient_that_an_optimizer_cannot_square_is_exploding_everywhere():
    assert wb.gradient_flow(lambda mesh: 1e25 * mesh.verts.sum(), torch.eye(3)).flags["exploding"].all()


def test_an_ordinary_fit_is_not_flagged():
    def loss(mesh):
        return {"fit": wb.chamfer(mesh.verts, wb.examples.sphere(3).verts / 2), "edges": wb.edge_loss(mesh)}

    flow = wb.gradient_flow(loss, wb.examples.sphere(2))
    assert (flagged(flow), flow.conflicts) == ({}, {})


def test_terms_that_pull_against_each_other_are_named_and_located():
    def loss(mesh):
        x, y, _ = mesh.verts.T
        return {"right": x.sum(), "left": -x[:3].sum() + math.nan * x[4], "up": 0.01 * y.sum()}

    flow = wb.gradient_flow(loss, torch.ones(5, 3))
    assert flow.conflicts == {("right", "left"): pytest.approx(-3 / math.sqrt(4 * 3))}
    assert flagged(flow) == {"nonfinite": [[4]], "cancelling": [[0], [1], [2]]}
    assert "'right' and 'left' pull against each other (cosine -0.87)" in repr(flow)


def test_the_flow_keeps_the_values_and_its_own_copy_of_the_mesh():
    verts = torch.eye(3)
    flow = tree_map(lambda leaf: 2 * leaf, wb.gradient_flow(size, verts))
    verts.zero_()
    assert flow.losses == {"loss": 6}
    assert torch.equal(flow_snapshot(flow).verts, torch.eye(3))


def test_markup_in_a_term_name_is_escaped():
    html = wb.gradient_flow(lambda mesh: {"<i>fit</i>": size(mesh)}, torch.eye(3))._repr_html_()
    assert "&lt;i&gt;fit" in html
    assert "<i>" not in html


@pytest.mark.parametrize(
    ("loss", "error", "message"),
    [
        (lambda mesh: mesh.verts, ValueError, r"real scalar.*\(3, 3\)"),
        (lambda mesh: size(mesh).item(), TypeError, "is a float"),
        (lambda mesh: size(mesh).detach(), ValueError, "does not depend on the vertices"),
        (lambda mesh: {"a": size(mesh), "b": torch.ones((), requires_grad=True)}, ValueError, "'b' does not"),
        (lambda mesh: {}, ValueError, "empty dict"),
        (torch.tensor(1.0), TypeError, "must be a function"),
    ],
)
def test_a_loss_without_a_gradient_is_refused(loss, error, message):
    with pytest.raises(error, match=message):
        wb.gradient_flow(loss, torch.eye(3))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_the_loss_gets_the_face_data_metadata_and_seams(mode):
    def loss(mesh):
        assert (mesh.metadata, mesh.seams.tolist()) == ({"group": ("lid",)}, [0, 1, 0])
        return (mesh.verts[mesh.faces] * mesh.face_data["normals"]).sum()

    verts, faces = torch.eye(3)[[0, 1, 0]], torch.tensor([[0, 1, 2]])
    with mode():
        normals = torch.arange(9.0).view(1, 3, 3)
        mesh = wb.Mesh(verts, faces, face_data={"normals": normals}, metadata={"group": ["lid"]}, seams=True)
        assert wb.gradient_flow(loss, mesh).grad.tolist() == normals[0].tolist()
