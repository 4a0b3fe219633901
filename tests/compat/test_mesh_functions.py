from functools import partial

import pytest
import torch
from torch.testing import assert_close

import workbench as wb
from tests.compat import plain
from tests.compat.inputs import BOOK, NO_FACES, TETRAHEDRON, TheirMeshes, assert_same, ragged_meshes, rand
from workbench.compat import loss, ops
from workbench.compat.structures import Meshes
from workbench.compat.utils import ico_sphere

METHODS = ["uniform", "cot", "cotcurv"]
LOSSES = {
    "edges": (loss.mesh_edge_loss, partial(plain.edge_loss, target=0)),
    "target": (partial(loss.mesh_edge_loss, target_length=0.3), partial(plain.edge_loss, target=0.3)),
    "tensor": (
        partial(loss.mesh_edge_loss, target_length=torch.tensor(0.25)),
        partial(plain.edge_loss, target=0.25),
    ),
    "normals": (loss.mesh_normal_consistency, plain.normal_consistency),
} | {
    m: (partial(loss.mesh_laplacian_smoothing, method=m), partial(plain.laplacian_smoothing, method=m))
    for m in METHODS
}
every_loss = pytest.mark.parametrize("function", [pair[0] for pair in LOSSES.values()], ids=list(LOSSES))


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("kind", [Meshes, TheirMeshes])
def test_a_loss_equals_its_definition_with_empty_meshes_as_zero(name, kind):
    (function, definition), (verts, faces) = LOSSES[name], ragged_meshes()
    total = sum(definition(v, f) for v, f in zip(verts, faces, strict=True))
    assert_same(function(kind(verts, faces)), total / 2, verts)
    gappy = kind([rand(0, 3), verts[0], rand(2, 3), verts[1]], [NO_FACES, faces[0], NO_FACES, faces[1]])
    assert_same(function(gappy), total / 4, verts)


@every_loss
@pytest.mark.parametrize("meshes", [Meshes([], []), Meshes([torch.rand(2, 3)], [NO_FACES])])
def test_the_loss_of_only_empty_meshes_is_a_zero_that_backward_accepts(function, meshes):
    value = function(meshes)
    value.backward()
    assert value.tolist() == [0]


def test_each_edge_may_have_its_own_target_length():
    (verts, faces), targets = ragged_meshes(), rand(15)
    expected = sum(map(plain.edge_loss, verts, faces, targets.split([6, 9]))) / 2
    assert_same(loss.mesh_edge_loss(Meshes(verts, faces), targets), expected, [*verts, targets])


@pytest.mark.parametrize(("lambd", "mu", "steps"), [(0.53, -0.53, 3), (0.3, 0.2, 2), (0.5, -0.4, 0)])
@pytest.mark.parametrize("kind", [Meshes, TheirMeshes])
def test_taubin_equals_its_definition_and_returns_the_type_given(lambd, mu, steps, kind):
    verts, faces = ragged_meshes()
    smoothed = ops.taubin_smoothing(kind([*verts, rand(0, 3)], [*faces, NO_FACES]), lambd, mu, steps)
    assert type(smoothed) is kind
    assert_close(smoothed.faces_list(), [*faces, NO_FACES])
    expected = torch.cat([plain.taubin(v, f, lambd, mu, steps) for v, f in zip(verts, faces, strict=True)])
    assert_same(torch.cat(smoothed.verts_list()), expected, verts)


def test_taubin_keeps_pytorch3ds_textures():
    meshes = TheirMeshes(*ragged_meshes(), textures=object())
    assert ops.taubin_smoothing(meshes).textures is meshes.textures


def test_the_matrices_are_sparse_and_equal_their_definitions():
    verts, edges = rand(6, 3), torch.tensor(plain.edges(BOOK))
    uniform, inverse = ops.laplacian(verts, edges), ops.norm_laplacian(verts, edges, eps=0.1)
    cotangents, inverse_areas = ops.cot_laplacian(verts, BOOK)
    assert [matrix.layout for matrix in (uniform, inverse, cotangents)] == [torch.sparse_coo] * 3
    adjacent = plain.weight_matrix(verts, BOOK, lambda edge: 1)
    assert_close(uniform.mm(verts), adjacent @ verts / adjacent.sum(1, keepdim=True) - verts)
    assert_same(inverse.to_dense(), plain.weight_matrix(verts, BOOK, lambda e: 1 / (e.norm() + 0.1)), verts)
    assert_same(cotangents.to_dense(), plain.cotangents(verts, BOOK)[0], verts)
    assert_same(inverse_areas, 1 / plain.cotangents(verts, BOOK)[1][:, None], verts)


def test_areas_and_normals_equal_their_definitions():
    verts = rand(6, 3)
    crosses = torch.stack([plain.cross(verts, *face) for face in BOOK])
    areas, normals = ops.mesh_face_areas_normals(verts, BOOK)
    assert_same(areas, crosses.norm(dim=1) / 2, verts)
    assert_same(normals, torch.nn.functional.normalize(crosses), verts)


def test_a_tiny_triangle_has_its_true_angles_unless_a_floor_is_asked_for():
    verts, faces = torch.tensor([[0, 0, 0], [1e-4, 0, 0], [0, 1e-4, 0]]), torch.tensor([[0, 1, 2]])
    matrix, inverse_areas = ops.cot_laplacian(verts, faces)
    assert_close(matrix.to_dense()[0], torch.tensor([0.0, 1, 1]))
    assert_close(inverse_areas, torch.full((3, 1), 2e8))
    assert ops.mesh_face_areas_normals(verts, faces)[1].tolist() == [[0, 0, 1]]
    matrix, inverse_areas = ops.cot_laplacian(verts, faces, eps=1e-16)  # Twice its area, squared.
    assert_close(matrix.to_dense()[0], torch.tensor([0, 0.5, 0.5]))
    assert_close(inverse_areas, torch.full((3, 1), 1e8))


@pytest.mark.parametrize("name", LOSSES)
def test_an_unused_vertex_adds_no_cost_and_gets_no_gradient(name):
    verts, function = rand(5, 3), LOSSES[name][0]
    share = 4 / 5 if name in METHODS else 1  # PyTorch3D's mean is over all vertices, padding included.
    expected = share * function(Meshes([verts[:4]], [TETRAHEDRON]))
    assert_same(function(Meshes([verts], [TETRAHEDRON])), expected, verts)


def test_an_unused_vertex_stays_put():
    verts = rand(5, 3)
    expected = torch.cat([plain.taubin(verts[:4], TETRAHEDRON, 0.53, -0.53, 10), verts[4:]])
    assert_same(ops.taubin_smoothing(Meshes([verts], [TETRAHEDRON])).verts_packed(), expected, verts)


@every_loss
def test_a_face_that_repeats_an_index_changes_nothing(function):
    verts, faces = rand(4, 3), torch.cat([TETRAHEDRON, torch.tensor([[0, 0, 1]])])
    assert_same(function(Meshes([verts], [faces])), function(Meshes([verts], [TETRAHEDRON])), verts)


@every_loss
@pytest.mark.parametrize("third", [[2.0, 0, 0], [1.0, 0, 0]], ids=["collinear", "coincident"])
def test_a_degenerate_face_leaves_values_and_gradients_finite(function, third):
    verts = torch.tensor([[0.0, 0, 0], [1, 0, 0], third, [0, 1, 0]], requires_grad=True)
    value = function(Meshes([verts], [torch.tensor([[0, 1, 2], [1, 0, 3]])]))
    assert value.isfinite()
    assert torch.autograd.grad(value, verts)[0].isfinite().all()


def test_a_pair_with_a_collinear_face_costs_one_and_a_lone_face_nothing():
    verts, faces = torch.tensor([[0.0, 0, 0], [1, 0, 0], [2, 0, 0], [0, 1, 0]]), BOOK[:2]
    assert loss.mesh_normal_consistency(Meshes([verts], [faces])) == 1
    assert loss.mesh_normal_consistency(Meshes([verts], [faces[1:]])) == 0


@pytest.mark.parametrize("kind", [Meshes, TheirMeshes])
def test_samples_are_uniform_by_area_with_their_faces_normals_and_zero_for_an_empty_mesh(kind):
    # An area of 1/2 facing up at z = 0, and one of 2 facing down at z = 1.
    verts = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 2, 1], [2, 0, 1]])
    meshes = kind([torch.rand(2, 3), verts], [NO_FACES, torch.arange(6).view(2, 3)])
    points, normals = ops.sample_points_from_meshes(meshes, 20_000, return_normals=True)
    assert not points[0].any()
    assert not normals[0].any()
    assert_close(points[1].mean(0), torch.tensor([0.6, 0.6, 0.8]), atol=0.015, rtol=0)
    assert_close(normals[1, :, 2], 1 - 2 * points[1, :, 2])
    assert ops.sample_points_from_meshes(meshes).shape == (2, 10_000, 3)


def test_samples_have_true_gradients():
    verts, faces = ragged_meshes()

    def sample(*verts):
        torch.manual_seed(0)
        return ops.sample_points_from_meshes(Meshes([*verts, rand(0, 3)], [*faces, NO_FACES]), 3, True)

    assert torch.autograd.gradcheck(sample, verts, fast_mode=True)


def test_pytorch3ds_textures_are_sampled_at_the_same_points():
    verts, faces = ragged_meshes()
    verts, faces = [*verts, rand(0, 3)], [*faces, NO_FACES]
    meshes = TheirMeshes(verts, faces, textures=[2 * v for v in verts])
    points, colors = ops.sample_points_from_meshes(meshes, 50, return_textures=True)
    assert_close(colors, 2 * points)
    points, _, colors = ops.sample_points_from_meshes(meshes, 50, True, True)
    assert_close(colors, 2 * points)


MESH_FUNCTIONS = [
    *(pair[0] for pair in LOSSES.values()),
    ops.taubin_smoothing,
    ops.sample_points_from_meshes,
    Meshes.verts_normals_packed,
    Meshes.faces_areas_packed,
]


@pytest.mark.parametrize("function", [*MESH_FUNCTIONS, Meshes.edges_packed, Meshes.laplacian_packed])
@pytest.mark.parametrize("index", [4, -1])
def test_a_bad_index_is_refused_and_never_reads_the_next_mesh(function, index):
    faces = TETRAHEDRON.clone()
    faces[2, 1] = index
    meshes = Meshes([rand(0, 3), rand(4, 3), rand(4, 3)], [NO_FACES, faces, TETRAHEDRON])
    with pytest.raises(wb.GeometryError, match=r"mesh 1 of 3 has 1 face with an index out of range \(2\)"):
        function(meshes)


@pytest.mark.parametrize("function", MESH_FUNCTIONS)
def test_a_nan_vertex_is_refused_under_the_name_that_was_called(function):
    verts, faces = ragged_meshes()
    verts[1] = verts[1].index_fill(0, torch.tensor([3]), torch.nan)
    name = getattr(function, "func", function).__name__
    with pytest.raises(ValueError, match=rf"^{name}: mesh 1 of 2 has 1 non-finite vertex \(3\)") as caught:
        function(Meshes(verts, faces))
    advice = str(caught.value)
    assert "(meshes[1])" in advice
    assert advice.count("nan_policy") == advice.count('nan_policy="omit" to wb.')


V, SPHERE = torch.rand(4, 3), ico_sphere(0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.sample_points_from_meshes(Meshes([], [])), "are empty"),
        (lambda: ops.sample_points_from_meshes(Meshes([V], [NO_FACES])), "are empty"),
        (
            lambda: ops.sample_points_from_meshes(Meshes([V, V * 0], [NO_FACES, TETRAHEDRON])),
            "1 of 2 has zero",
        ),
        (lambda: ops.sample_points_from_meshes(Meshes([V, V / 0], [TETRAHEDRON, NO_FACES])), "1 of 2 has 4"),
        (lambda: ops.sample_points_from_meshes(SPHERE, return_textures=True), "have no textures"),
        (lambda: ops.sample_points_from_meshes(SPHERE, -1), "num_samples must be at least 0"),
        (lambda: ops.taubin_smoothing(SPHERE, num_iter=-1), "taubin_smoothing: num_iter must be at least 0"),
        (lambda: loss.mesh_laplacian_smoothing(SPHERE, "cotangent"), "method must be one of"),
        (lambda: loss.mesh_edge_loss(SPHERE, torch.ones(4)), r"target_length .* shape \(30,\)"),
        (lambda: ops.laplacian(V, torch.tensor([[0, 4]])), "edges has 1 entry out of range"),
        (lambda: ops.norm_laplacian(V, TETRAHEDRON), r"edges must be a tensor of shape \(E, 2\)"),
        (lambda: ops.norm_laplacian(V / 0, TETRAHEDRON[:, :2]), "4 non-finite vertices"),
        (lambda: ops.cot_laplacian(V, TETRAHEDRON + 1), "3 faces with an index out of range"),
        (lambda: ops.mesh_face_areas_normals(V[None], TETRAHEDRON), r"verts .* shape \(V, 3\)"),
        (lambda: ico_sphere(-1), "level must be at least 0"),
    ],
)
def test_a_bad_argument_is_a_value_error_that_names_it(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_bare_tensors_are_told_to_become_meshes():
    with pytest.raises(TypeError, match=r"Meshes\(\[verts\], \[faces\]\)"):
        loss.mesh_edge_loss((V, TETRAHEDRON))


def test_the_icosphere_is_closed_round_and_faces_outwards():
    verts, faces = ico_sphere(3, "cpu").get_mesh_verts_faces(0)
    assert (len(verts), len(plain.edges(faces)), len(faces)) == (642, 1920, 1280)
    assert_close(verts.norm(dim=1), torch.ones(642))
    assert torch.linalg.det(verts[faces]).min() > 0
    with pytest.raises(MemoryError, match=r"ico_sphere\(30\)"):
        ico_sphere(30)
