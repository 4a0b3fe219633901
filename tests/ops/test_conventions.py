"""What holds in every function: input forms, scale, messages, and inputs left as they were."""

import numpy as np
import pytest
import torch
import trimesh
from torch.utils import _pytree

import workbench as wb
from tests.ops.shapes import WEIGHTINGS, Meshes, assert_near, crumpled, doubles, rand, tetrahedron, with_extra

UNIFORMS = np.random.default_rng(0).random((20, 3))
OTHER = torch.from_numpy(np.random.default_rng(1).random((70, 3)) * 5)

# A call on a subject, other points and the unit of length; and the power of length in its result.
# fmt: off
ON_POINTS = {
    "knn": (lambda p, x, unit: wb.knn(x, p, 3).dists, 1),
    "ball_query": (lambda p, x, unit: wb.ball_query(x, p, 1.5 * unit, 9).idx, 0),
    "PointIndex": (lambda p, x, unit: wb.PointIndex(p).knn(x, 3).dists, 1),
    "gather": (lambda p, x, unit: wb.gather(p, [[3, 1]]), "position"),
    "estimate_covariances": (lambda p, x, unit: wb.estimate_covariances(p, 6), 2),
    "plane covariances": (lambda p, x, unit: wb.estimate_covariances(p, 6, plane_eps=0.01), 0),
    "estimate_normals": (lambda p, x, unit: wb.estimate_normals(p, 6), 0),
    "farthest_points": (lambda p, x, unit: wb.farthest_points(p, 9), 0),
    "chamfer": (lambda p, x, unit: wb.chamfer(p, x), 2),
    "f_score": (lambda p, x, unit: wb.f_score(x, p, unit), 0),
}
ON_MESHES = {
    "closest_point": (lambda m, x, unit: wb.closest_point(x, m).points, "position"),
    "signed_distance": (lambda m, x, unit: wb.signed_distance(x, m), 1),
    "sample_surface": (lambda m, x, unit: wb.sample_surface(m, 20, uniforms=UNIFORMS).points, "position"),
    "even normals": (lambda m, x, unit: wb.sample_surface(m, 20, uniforms=UNIFORMS, even=True).normals, 0),
    "laplacian_smooth": (lambda m, x, unit: wb.laplacian_smooth(m, k=4, pin=[0]).verts, "position"),
    "edge_loss": (lambda m, x, unit: wb.edge_loss(m, target_length=unit), 2),
    "normal_consistency_loss": (lambda m, x, unit: wb.normal_consistency_loss(m), 0),
}
# fmt: on
for w in WEIGHTINGS:
    ON_MESHES[f"taubin {w}"] = (
        lambda m, x, unit, w=w: wb.taubin_smooth(m, weighting=w, steps=2).verts,
        "position",
    )
    ON_MESHES[f"laplacian_loss {w}"] = (lambda m, x, unit, w=w: wb.laplacian_loss(m, weighting=w), 2)
EVERY = ON_POINTS | ON_MESHES


def run(name, mesh, other=OTHER, unit=1.0):
    return EVERY[name][0](mesh.verts if name in ON_POINTS else mesh, other, unit)


def read_only_reversed(array):
    array = array[::-1].copy()[::-1]
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("name", ON_MESHES)
def test_a_mesh_goes_in_in_every_form(name):
    mesh = crumpled()
    verts, faces, expected = mesh.verts, mesh.faces, run(name, mesh)
    forms = [
        (verts, faces.int()),
        [verts, faces],
        (read_only_reversed(verts.numpy()), faces.numpy().astype(">u4")),
        trimesh.Trimesh(verts.numpy(), faces.numpy(), process=False),
        Meshes([verts], [faces]),
    ]
    for form in forms:
        assert_near(run(name, form).view(expected.shape), expected)
    assert_near(run(name, (verts.tolist(), faces.tolist())), expected, 1e-5)


@pytest.mark.parametrize("name", ON_POINTS)
def test_points_go_in_in_every_form_and_a_mesh_with_faces_does_not(name):
    call, samples = ON_POINTS[name][0], wb.sample_surface(crumpled(), 20, uniforms=UNIFORMS)
    points = samples.points
    expected = call(points, OTHER, 1.0)
    for form in (
        samples,
        wb.Mesh(points),
        read_only_reversed(points.numpy()),
        trimesh.PointCloud(points.numpy()),
        list(points),
    ):
        assert_near(call(form, OTHER.numpy(), 1.0), expected)
    assert_near(call(points.tolist(), OTHER.tolist(), 1.0), expected, 1e-4)
    for mesh in (
        crumpled(),
        crumpled().to_trimesh(),
        (points, [[0, 1, 2]]),
        Meshes([points], [torch.tensor([[0, 1, 2]])]),
    ):
        with pytest.raises(TypeError, match=r"mesh\.verts.*wb\.sample_surface"):
            call(mesh, OTHER, 1.0)


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize(
    ("dtype", "unit", "offset", "tolerance"),
    [
        (torch.float64, 1e3, 0, 1e-11),
        (torch.float64, 1e-12, 0, 1e-11),
        (torch.float64, 1, 5e6, 1e-6),
        (torch.float32, 1e6, 0, 1e-4),
        (torch.float32, 1e-6, 0, 1e-4),
    ],
    ids=["millimetres", "tiny", "5000 km out", "float32 huge", "float32 tiny"],
)
def test_the_unit_and_the_origin_change_no_answer(name, dtype, unit, offset, tolerance):
    mesh, power = crumpled(), EVERY[name][1]
    verts, other = ((x * unit + offset).to(dtype) for x in (mesh.verts, OTHER))
    result = run(name, mesh.with_verts(verts), other, unit).double()
    assert_near(
        (result - offset) / unit if power == "position" else result / unit**power, run(name, mesh), tolerance
    )


@pytest.mark.parametrize("name", ["taubin cotangent", "laplacian_loss cotangent", "normal_consistency_loss"])
@pytest.mark.parametrize("offset", [100, 5e6])
def test_a_collinear_face_stays_degenerate_far_from_the_origin(name, offset):
    mesh = wb.Mesh(doubles([[0, 0, 0], [0.1, 0.2, 0.3], [0.3, 0.6, 0.9], [1, 0, 0]]), [[0, 2, 3], [0, 1, 2]])
    result = run(name, mesh.with_verts(mesh.verts + offset))
    assert_near(result - offset * (result.ndim > 0), run(name, mesh), 1e-6)


@pytest.mark.parametrize("convert", [torch.from_numpy, np.asarray, np.ndarray.tolist])
def test_integer_points_beside_float64_keep_their_digits(convert):
    whole, real = convert(np.array([[50_000_000], [50_000_001]])), np.array([[5e7 + 1]])
    for other in (real, torch.from_numpy(real)):
        assert wb.knn(other, whole, 2).dists.tolist() == [[0, 1]]
        assert wb.knn(whole, other, 1).dists.tolist() == [[1], [0]]


@pytest.mark.parametrize("name", EVERY)
def test_inputs_are_never_changed_even_by_editing_the_result(backend, name):
    mesh, other = crumpled(), OTHER.clone()
    run(name, mesh, other).zero_()
    assert torch.equal(mesh.verts, crumpled().verts)
    assert torch.equal(mesh.faces, crumpled().faces)
    assert torch.equal(other, OTHER)


@pytest.mark.parametrize("policy", ["omit", "propagate"])
def test_bad_values_stay_in_the_input(policy):
    mesh = with_extra(crumpled(), [[torch.nan, torch.inf, 1]], [[0, 1, 36], [0, 1, 99]])
    before = [x.numpy().tobytes() for x in (mesh.verts, mesh.faces)]
    wb.knn(mesh.verts, mesh.verts, 2, nan_policy=policy)
    wb.farthest_points(mesh.verts, 2, nan_policy=policy)
    wb.closest_point(mesh.verts, mesh, nan_policy=policy)
    wb.sample_surface(mesh, 2, nan_policy=policy)
    wb.taubin_smooth(mesh, nan_policy=policy)
    assert [x.numpy().tobytes() for x in (mesh.verts, mesh.faces)] == before


@pytest.mark.parametrize("name", EVERY)
def test_autocast_changes_no_value_and_half_is_computed_in_float32(name):
    mesh, other = crumpled().to(torch.float16), OTHER.half()
    expected = run(name, mesh.to(torch.float32), other.float())
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(run(name, mesh, other), expected, rtol=0, atol=0)


def test_an_error_names_every_bad_item_in_several_batch_dimensions():
    points = rand(2, 3, 5, 3)
    points[0, 2, [1, 4]] = points[1, 0, 0] = torch.nan
    with pytest.raises(
        ValueError, match=r"item \(0, 2\) of \(2, 3\), has 2 non-finite points \(1, 4\).*1 more"
    ) as caught:
        wb.knn(rand(1, 3), points, 1)
    assert (caught.value.items, caught.value.indices) == ([(0, 2), (1, 0)], [1, 4])


def test_results_survive_torch_save(tmp_path):
    mesh = crumpled()
    results = [wb.sample_surface(mesh, 3), wb.knn(OTHER, OTHER, 2), wb.closest_point(OTHER, mesh)]
    torch.save(results, tmp_path / "results.pt")
    loaded = torch.load(tmp_path / "results.pt")
    assert [type(x) for x in loaded] == [wb.Samples, wb.Neighbors, wb.ClosestPoints]
    torch.testing.assert_close(_pytree.tree_leaves(loaded), _pytree.tree_leaves(results))


P, M = doubles(np.eye(4, 3).tolist()), tetrahedron()
LEARNT = torch.tensor(0.5, requires_grad=True)

# fmt: off
BAD_CALLS = [
    (lambda: wb.knn(P, P, 0), "knn: k must be at least 1"),
    (lambda: wb.knn(P, P, 2.0), "knn: k must be an integer"),
    (lambda: wb.knn(P, P, True), "knn: k must be an integer"),
    (lambda: wb.knn(P, P, 1, metric="l2"), "metric must be one of .*'cityblock'.*'l2'"),
    (lambda: wb.knn(P, P, 1, nan_policy="ignore"), "nan_policy must be one of .*'omit'.*'ignore'"),
    (lambda: wb.knn(P[0], P, 1), r"query must have shape .*point\[None\]"),
    (lambda: wb.knn(P[:, :2], P, 1), "query has 2 coordinates a point, but points has 3"),
    (lambda: wb.knn(P.expand(2, 4, 3), P.expand(5, 4, 3), 1), r"query, \(2,\), and of points, \(5,\)"),
    (lambda: wb.knn(P, P.to("meta"), 1), "query is on cpu, but points is on meta"),
    (lambda: wb.knn(P, P[None], 1, points_lengths=[1, 2]), "points_lengths must have one entry for each"),
    (lambda: wb.knn(P, P[None], 1, points_lengths=[1.5]), "points_lengths must hold integers"),
    (lambda: wb.knn(P, wb.MeshBatch([P]), 1, points_lengths=[1]), "knows its points_lengths"),
    (lambda: wb.knn(P, P.to(torch.complex64), 1), "points must hold real numbers"),
    (lambda: wb.knn(P, P.to_sparse(), 1), "points must be a dense tensor"),
    (lambda: wb.ball_query(P, P, -1, 1), "radius must be .*at least 0"),
    (lambda: wb.ball_query(P, P, torch.nan, 1), "radius must be a number"),
    (lambda: wb.gather(P, [[0.5]]), "idx must hold integers"),
    (lambda: wb.closest_point(P, P), r"point cloud.*wb\.knn"),
    (lambda: wb.closest_point(P, M, metric="cityblock"), "metric must be one of"),
    (lambda: wb.estimate_normals(P, viewpoint=[0, 0]), r"viewpoint of shape \(2,\)"),
    (lambda: wb.estimate_normals(P, viewpoint=[0, 0, torch.nan]), "viewpoint has 1 non-finite"),
    (lambda: wb.estimate_normals(P[:, :1]), "at least 2 coordinates"),
    (lambda: wb.estimate_covariances(P, plane_eps=LEARNT), "plane_eps must be a plain number"),
    (lambda: wb.farthest_points(P, 2, start=[0, 1]), "start must be one index"),
    (lambda: wb.sample_surface(P, 2), r"point cloud.*wb\.farthest_points"),
    (lambda: wb.sample_surface("bunny.obj", 2), r"wb\.load\(path\)"),
    (lambda: wb.sample_surface(M, -1), "n must be at least 0"),
    (lambda: wb.sample_surface(M, 2, uniforms=P), r"uniforms must have shape \(\.\.\., 2, 3\)"),
    (lambda: wb.sample_surface(M, 2, generator=0), r"generator.*torch\.Generator"),
    (lambda: wb.sample_surface(M, 2, generator=np.random.default_rng(0)), r"generator.*torch\.Generator"),
    (lambda: wb.taubin_smooth(P), "point cloud.*pass k"),
    (lambda: wb.taubin_smooth(P, k=2, weighting="cotangent"), "cotangent weights come from faces"),
    (lambda: wb.taubin_smooth(P, k=2, pin="boundary"), "no boundary"),
    (lambda: wb.taubin_smooth(M, pin="border"), "'boundary'.*'border'"),
    (lambda: wb.taubin_smooth(M, pin=[True, False]), r"pin must be a mask of shape \(4,\)"),
    (lambda: wb.taubin_smooth(M, steps=-1), "steps must be at least 0"),
    (lambda: wb.taubin_smooth(M, weighting="cot"), "weighting must be one of .*'cotangent'"),
    (lambda: wb.taubin_smooth(M, lam=torch.nan), "lam must be a finite number"),
    (lambda: wb.taubin_smooth(M, mu=torch.tensor(torch.nan)), "mu has 1 non-finite"),
    (lambda: wb.taubin_smooth(M, lam=torch.ones(4)), r"lam\[:, None\]"),
    (lambda: wb.chamfer(P, [P, P[:2]]), r"y must be .*wb\.MeshBatch"),
    (lambda: wb.chamfer(P, P, point_reduction="min"), "point_reduction must be one of"),
    (lambda: wb.chamfer(P, P, x_weights=[1, 2]), "x_weights needs one value a point"),
    (lambda: wb.chamfer(P, P, one_way=True, y_weights=[1] * 4), "y_weights would have no effect"),
    (lambda: wb.f_score(P, P, -1), "threshold must be"),
    (lambda: wb.edge_loss(M, target_length=LEARNT), "target_length must be a plain number"),
    (lambda: wb.edge_loss(M, reduction=None), "reduction must be one of"),
    (lambda: wb.edge_loss(wb.MeshBatch([])), "the batch is empty"),
    (lambda: wb.laplacian_loss(P), "laplacian_loss: this is a point cloud"),
]
# fmt: on


@pytest.mark.parametrize(("call", "message"), BAD_CALLS, ids=[message for _, message in BAD_CALLS])
def test_a_bad_argument_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
