"""The adapters keep what the operators promise about dtypes, autocast, torch.func and compile."""

import pytest
import torch
from torch.func import hessian, jacfwd, jacrev, vmap
from torch.testing import assert_close

import workbench as wb
from tests.compat.inputs import BOOK, NO_FACES, TETRAHEDRON, rand
from workbench.compat import loss, ops
from workbench.compat.structures import Meshes, Pointclouds

LENGTHS, WEIGHTS = torch.tensor([5, 3]), torch.tensor([0.5, 2.0])
UNPADDED = torch.stack([TETRAHEDRON, TETRAHEDRON + 1])
IDX = torch.tensor([[[4, 0, 1, 2]], [[2, 2, 0, 0]]])
SUBDIVIDE = ops.SubdivideMeshes(Meshes([torch.zeros(5, 3)], [TETRAHEDRON]))


def meshes(v):
    return Meshes([v[:4], v[:0], v[4:]], [TETRAHEDRON, NO_FACES, BOOK])


def clouds(v):
    return v.view(2, 5, 3), v.flip(0, 1).view(2, 5, 3)


def around(v):
    points = 2 * v.flip(0, 1).to(torch.promote_types(v.dtype, torch.float32)) - 0.5
    return Pointclouds([points[:1], points[1:3], points[3:]])


def local_frames(v):
    variances, axes = ops.estimate_pointcloud_local_coord_frames(v[None], 6)
    return variances[..., None, :], axes


def normals_loss(v):
    x, y = clouds(v)
    return sum(loss.chamfer_distance(x, y, LENGTHS, LENGTHS, y, x, WEIGHTS))


# Each takes (10, 3) and returns one tensor.
CALLS = {
    "knn": lambda v: ops.knn_points(*clouds(v), K=2).dists,
    "knn ragged": lambda v: ops.knn_points(*clouds(v), LENGTHS, LENGTHS, 1, 4).dists,
    "knn positions": lambda v: ops.knn_points(*clouds(v), LENGTHS, LENGTHS, K=4, return_nn=True).knn,
    "gather": lambda v: ops.knn_gather(clouds(v)[0], IDX, LENGTHS),
    "ball": lambda v: ops.ball_query(*clouds(v), None, LENGTHS, K=2, radius=0.7).dists,
    "farthest": lambda v: ops.sample_farthest_points(clouds(v)[0], LENGTHS, [2, 4])[0],
    "chamfer": lambda v: loss.chamfer_distance(*clouds(v))[0],
    "chamfer normals": normals_loss,
    "chamfer clouds": lambda v: loss.chamfer_distance(Pointclouds([v[:4], v[4:]]), clouds(v)[1])[0],
    "to faces": lambda v: loss.point_mesh_face_distance(meshes(v), around(v)),
    "normals": lambda v: ops.estimate_pointcloud_normals(v[None], 6),
    "frames": lambda v: torch.mul(*local_frames(v)),
    "alignment": lambda v: ops.corresponding_points_alignment(*clouds(v), estimate_scale=True).T,
    "same subdivision": lambda v: SUBDIVIDE(Meshes(clouds(v)[0], TETRAHEDRON.expand(2, 4, 3))).verts_packed(),
    "taubin": lambda v: ops.taubin_smoothing(meshes(v), num_iter=1).verts_padded(),
    "areas": lambda v: ops.mesh_face_areas_normals(v, BOOK)[0],
    "vertex normals": lambda v: meshes(v).verts_normals_packed(),
    "edge loss": lambda v: loss.mesh_edge_loss(meshes(v), 0.5),
    "edge loss to a tensor": lambda v: loss.mesh_edge_loss(meshes(v), v[0, 0]),
    "padded meshes": lambda v: loss.mesh_edge_loss(Meshes(clouds(v)[0], UNPADDED)[1].extend(2)),
    "normal consistency": lambda v: loss.mesh_normal_consistency(meshes(v)),
    "uniform": lambda v: loss.mesh_laplacian_smoothing(meshes(v)),
    "cot": lambda v: loss.mesh_laplacian_smoothing(meshes(v), "cot"),
    "cotcurv": lambda v: loss.mesh_laplacian_smoothing(meshes(v), "cotcurv"),
}
DETACHED = ("cot", "cotcurv")
EAGER = CALLS | {
    "sample": lambda v: ops.sample_points_from_meshes(meshes(v), 5),
    "to edges": lambda v: loss.point_mesh_edge_distance(meshes(v), around(v)),
    "subdivision": lambda v: ops.SubdivideMeshes()(meshes(v)).verts_padded(),
    "icp": lambda v: ops.iterative_closest_point(v[None], v[None, :8].flip(2), max_iterations=2).Xt.square(),
    "laplacian": lambda v: meshes(v).laplacian_packed().to_dense() * v.sum(-1, dtype=torch.float32),
    "norm matrix": lambda v: ops.norm_laplacian(v, BOOK[:, :2]).to_dense(),
    "cot matrix": lambda v: ops.cot_laplacian(v, BOOK)[0].to_dense(),
}


def seeded(name, v):
    torch.manual_seed(1)
    return EAGER[name](v)


@pytest.mark.parametrize("name", EAGER)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_any_dtype_works_and_autocast_changes_no_bit(name, dtype):
    v = torch.rand(10, 3).to(dtype).requires_grad_()
    result, wide = seeded(name, v), torch.promote_types(dtype, torch.float32)
    assert result.dtype == (dtype if name == "gather" else wide)
    assert_close(result.to(wide), seeded(name, v.to(wide)))
    (gradient,) = torch.autograd.grad(result.sum(), v)
    assert gradient.dtype == dtype
    assert gradient.any()
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(seeded(name, v), result)


@pytest.mark.parametrize("name", CALLS)
def test_vmap_and_jacobians_equal_loops_of_backward_passes(name):
    call, batch = CALLS[name], rand(2, 10, 3).detach()
    assert_close(vmap(call)(batch), torch.stack([call(v) for v in batch]))
    expected = torch.stack([torch.autograd.functional.jacobian(call, v) for v in batch])
    assert_close(vmap(jacrev(call))(batch), expected)
    assert_close(jacfwd(call)(batch[0]), expected[0])


@pytest.mark.parametrize("name", [name for name in CALLS if name not in DETACHED])
def test_the_hessian_equals_finite_differences_of_the_gradient(name):
    def total(v):
        return CALLS[name](v).square().sum()

    v, step = rand(10, 3).detach(), 1e-6 * torch.randn(10, 3, dtype=torch.float64)
    change = (jacrev(total)(v + step) - jacrev(total)(v - step)) / 2
    assert_close(torch.tensordot(hessian(total)(v), step) * 1e6, change * 1e6, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("in_dims", [(0, None), (None, 0), (0, 0)])
@pytest.mark.parametrize(
    "search", [lambda *p: ops.knn_points(*p, K=3)[:2], lambda *p: ops.ball_query(*p, K=2, radius=0.7)[:2]]
)
def test_a_search_maps_over_either_cloud(search, in_dims):
    both = torch.rand(3, 2, 4, 3), torch.rand(3, 2, 30, 3)
    given = [x[0] if dim is None else x for x, dim in zip(both, in_dims, strict=True)]
    loop = [
        search(*(x[0 if dim is None else i] for x, dim in zip(both, in_dims, strict=True))) for i in range(3)
    ]
    assert_close(vmap(search, in_dims)(*given), tuple(map(torch.stack, zip(*loop, strict=True))))


def test_containers_pass_in_and_out_of_transforms():
    batch = rand(2, 10, 3).detach()
    smoothed = vmap(lambda v: ops.taubin_smoothing(meshes(v)))(batch)
    assert_close(smoothed.verts_packed()[1], ops.taubin_smoothing(meshes(batch[1])).verts_packed())
    gradient = torch.func.grad(loss.mesh_edge_loss)(meshes(batch[0]))
    assert_close(gradient.verts_packed(), jacrev(lambda v: loss.mesh_edge_loss(meshes(v)))(batch[0]))
    gradient = torch.func.grad(lambda c: c.points_padded().square().sum())(Pointclouds(batch))
    assert_close(gradient.points_padded(), 2 * batch)


def test_degenerate_input_makes_no_nan_for_the_tracer_to_find():
    cube = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 3)[None].requires_grad_()
    flat = Meshes(cube, torch.tensor([[[0, 0, 0], [0, 1, 1], [0, 1, 2]]]))
    with wb.trace_nan():
        total = loss.point_mesh_face_distance(flat, Pointclouds(cube))
        total = total + ops.estimate_pointcloud_local_coord_frames(0 * cube, 4)[1].sum()
        (total + ops.iterative_closest_point(cube, cube).rmse.sum()).backward()
    assert cube.grad.isfinite().all()


def test_sampling_maps_with_the_randomness_asked_for():
    v = torch.rand(10, 3)
    samples = vmap(EAGER["sample"], randomness="same")(torch.stack([v, 2 * v]))
    assert_close(samples[1], 2 * samples[0])


def compiled(function, backend="aot_eager"):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend=backend)


QUICK = ("knn positions", "ball", "chamfer normals")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in [*CALLS, "sample"]],
)
def test_a_call_compiles_to_one_graph_that_keeps_its_checks(name):
    v, graph = rand(10, 3), compiled(EAGER[name])
    expected = seeded(name, v)
    torch.manual_seed(1)
    result = graph(v)
    assert_close(result, expected)
    assert_close(*(torch.autograd.grad(x.square().sum(), v) for x in (result, expected)))
    if name != "gather":
        with pytest.raises(ValueError, match="non-finite"):
            graph((v.detach() * torch.nan).requires_grad_())


@pytest.mark.slow
def test_a_step_compiles_with_inductor_on_meshes_built_outside():
    source, target, offsets = meshes(torch.rand(10, 3)), torch.rand(3, 7, 3), torch.rand(10, 3)

    def step(offsets):
        moved = source.offset_verts(offsets)
        return loss.chamfer_distance(moved.verts_padded(), target)[0] + loss.mesh_normal_consistency(moved)

    assert_close(compiled(step, "inductor")(offsets), step(offsets))


@pytest.mark.slow
def test_a_graph_refuses_padded_faces_and_finds_the_true_edges():
    graph = compiled(lambda v, faces: loss.mesh_edge_loss(Meshes(v, faces)))
    with pytest.raises(ValueError, match="cannot take the padding off"):
        graph(torch.rand(2, 5, 3), UNPADDED.index_fill(1, torch.tensor([3]), -1))
    edges = compiled(lambda v: meshes(v).edges_packed())(v := torch.rand(10, 3))
    assert torch.equal(edges, meshes(v).edges_packed())
