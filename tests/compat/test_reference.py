"""Against what PyTorch3D itself returned, and against its import paths and signatures."""

import importlib
import inspect
import json

import pytest
import torch
from torch.testing import assert_close

from workbench import compat

PARTS = (compat.io, compat.loss, compat.ops, compat.structures, compat.utils)
NAMES = {name: getattr(part, name) for part in PARTS for name in part.__all__}
NORMALS_SIGNATURE = (
    "pointclouds, neighborhood_size=50, disambiguate_directions=True, use_symeig_workaround=True"
)


def leaves(result):
    return [leaf for part in result for leaf in leaves(part)] if isinstance(result, tuple) else [result]


def assert_matches(result, stored, label):
    if result is None or stored is None:
        assert result is stored, label
    elif isinstance(result, tuple):
        for part, stored_part in zip(result, stored, strict=True):
            assert_matches(part, stored_part, label)
    else:
        expected = torch.tensor(stored)
        assert result.is_floating_point() == expected.is_floating_point(), label
        found = result.detach().to_dense()
        assert_close(found, expected.to(found), rtol=1e-5, atol=2e-6, msg=lambda text: f"{label}\n{text}")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("file", ["pytorch3d_values.json", "pytorch3d_0.7.4_values.json"])
def test_every_recorded_call_matches_in_value_and_gradient(own_data, file, dtype):
    recorded = json.loads((own_data / file).read_text())
    assert recorded["calls"]
    for case in recorded["calls"]:
        inputs = {name: torch.tensor(values) for name, values in recorded["inputs"].items()}
        inputs = {k: x.to(dtype).requires_grad_() if x.is_floating_point() else x for k, x in inputs.items()}
        result = eval(case["call"], NAMES | inputs | {"torch": torch})
        assert_matches(result, case["output"], case["call"])
        if "gradients" in case:
            leaves(result)[0].square().sum().backward()
        for name, gradient in case.get("gradients", {}).items():
            assert_matches(inputs[name].grad, gradient, f"{case['call']}, gradient of {name}")


@pytest.mark.parametrize(
    ("path", "signature"),
    [
        (
            "ops.knn.knn_points",
            "p1, p2, lengths1=None, lengths2=None, norm=2, K=1, version=-1, return_nn=False, "
            "return_sorted=True",
        ),
        ("ops.knn.knn_gather", "x, idx, lengths=None"),
        (
            "ops.ball_query.ball_query",
            "p1, p2, lengths1=None, lengths2=None, K=500, radius=0.2, return_nn=True, "
            "skip_points_outside_cube=False",
        ),
        (
            "ops.sample_farthest_points.sample_farthest_points",
            "points, lengths=None, K=50, random_start_point=False",
        ),
        (
            "ops.sample_points_from_meshes.sample_points_from_meshes",
            "meshes, num_samples=10000, return_normals=False, return_textures=False",
        ),
        ("ops.mesh_filtering.taubin_smoothing", "meshes, lambd=0.53, mu=-0.53, num_iter=10"),
        ("ops.laplacian_matrices.laplacian", "verts, edges"),
        ("ops.laplacian_matrices.norm_laplacian", "verts, edges, eps=1e-12"),
        ("ops.laplacian_matrices.cot_laplacian", "verts, faces, eps=1e-12"),
        ("ops.mesh_face_areas_normals.mesh_face_areas_normals", "verts, faces"),
        (
            "loss.chamfer.chamfer_distance",
            "x, y, x_lengths=None, y_lengths=None, x_normals=None, y_normals=None, weights=None, "
            "batch_reduction='mean', point_reduction='mean', norm=2, single_directional=False, "
            "abs_cosine=True",
        ),
        ("loss.mesh_laplacian_smoothing.mesh_laplacian_smoothing", "meshes, method='uniform'"),
        ("loss.mesh_edge_loss.mesh_edge_loss", "meshes, target_length=0.0"),
        ("loss.mesh_normal_consistency.mesh_normal_consistency", "meshes"),
        ("loss.point_mesh_distance.point_mesh_face_distance", "meshes, pcls, min_triangle_area=0.005"),
        ("loss.point_mesh_distance.point_mesh_edge_distance", "meshes, pcls"),
        ("ops.points_normals.estimate_pointcloud_normals", NORMALS_SIGNATURE),
        ("ops.points_normals.estimate_pointcloud_local_coord_frames", NORMALS_SIGNATURE),
        (
            "ops.points_alignment.corresponding_points_alignment",
            "X, Y, weights=None, estimate_scale=False, allow_reflection=False, eps=1e-09",
        ),
        (
            "ops.points_alignment.iterative_closest_point",
            "X, Y, init_transform=None, max_iterations=100, relative_rmse_thr=1e-06, estimate_scale=False, "
            "allow_reflection=False, verbose=False",
        ),
        ("ops.subdivide_meshes.SubdivideMeshes", "meshes=None"),
        ("ops.packed_to_padded.packed_to_padded", "inputs, first_idxs, max_size"),
        ("ops.packed_to_padded.padded_to_packed", "inputs, first_idxs, num_inputs, max_size_dim=1"),
        ("structures.utils.list_to_padded", "x, pad_size=None, pad_value=0.0, equisized=False"),
        ("structures.meshes.Meshes", "verts, faces, textures=None, verts_normals=None"),
        ("structures.pointclouds.Pointclouds", "points, normals=None, features=None"),
        ("utils.ico_sphere.ico_sphere", "level=0, device=None"),
        ("io.ply_io.load_ply", "f, path_manager=None"),
    ],
    ids=lambda value: value.rpartition(".")[2][:28],
)
def test_a_name_is_at_both_of_pytorch3ds_paths_with_its_signature(path, signature):
    package, module, name = path.split(".")
    function = getattr(importlib.import_module(f"workbench.compat.{package}.{module}"), name)
    assert getattr(getattr(compat, package), name) is function
    parameters = inspect.signature(function).parameters.values()
    assert [p.name if p.default is p.empty else f"{p.name}={p.default!r}" for p in parameters] == (
        signature.split(", ")
    )
