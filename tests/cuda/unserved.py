"""The operators on a make-believe device like Apple's MPS, which has neither Triton nor float64.

    python -m tests.cuda.unserved

fails unless they give the CPU's results there, and prints the warnings that they gave as JSON.
"""

import json
import sys
import warnings

import pytest
import torch
from torch.utils._pytree import tree_leaves

import workbench as wb
from tests.contract.operators import OPERATORS, inputs, results
from tests.cuda import remote
from tests.cuda.remote import DEVICE
from tests.cuda.support import moved
from workbench.checks import widest_float
from workbench.compat import loss, ops, structures, utils


def forbid_float64():
    run = remote.run

    def run_narrow(function, args, kwargs):
        result = run(function, args, kwargs)
        if any(isinstance(x, remote.Remote) and x.dtype == torch.float64 for x in tree_leaves(result)):
            raise TypeError(f"{function} made a float64 tensor")
        return result

    def as_on_mps(device):
        return widest_float(torch.device("mps") if device.type == DEVICE.type else device)

    remote.run = run_narrow
    for name, module in sys.modules.items():
        if name.startswith("workbench.") and "widest_float" in vars(module):
            module.widest_float = as_on_mps


def everything(verts, other):
    found = {op.name: results(op, verts, other) for op in OPERATORS}
    for op in OPERATORS:
        batch = wb.MeshBatch([op.subject(item) for item in verts])
        found[f"{op.name}, packed"] = tree_leaves(op.call(batch, other, nan_policy="propagate"))
    meshes = utils.ico_sphere(0, verts.device).extend(2).update_padded(verts)
    found["compat"] = [
        ops.knn_points(other, verts, K=2, return_nn=True),
        ops.ball_query(other, verts, K=2, radius=1.5),
        ops.sample_farthest_points(verts, K=[2, 3]),
        ops.taubin_smoothing(meshes, num_iter=1).verts_padded(),
        meshes.verts_normals_padded(),
        loss.chamfer_distance(structures.Pointclouds([verts[0], other[0]]), other)[0],
        loss.mesh_edge_loss(meshes),
        loss.mesh_laplacian_smoothing(meshes, "cot"),
        loss.mesh_normal_consistency(meshes),
    ]
    return moved(found, "cpu")


def check_an_edit_that_skips_the_version_counter():
    points = torch.rand(9, 3).to(DEVICE)
    index = wb.PointIndex(points)
    assert index.knn(points, 1).idx.flatten().tolist() == list(range(9))
    points.held[4] += 1
    with pytest.raises(wb.GeometryError, match="changed in place"):
        index.knn(points, 1)
    remote.waits.clear()
    found = index.knn(points, 1, nan_policy="propagate")
    assert not remote.waits
    assert found.dists.isnan().all()


def main():
    forbid_float64()
    args = inputs(2, dtype=torch.float32)
    with wb.use_backend("portable"):  # Any other would compile.
        expected = everything(*args)
    with remote.attached(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with pytest.raises(TypeError, match="float64"):
            args[0].to(DEVICE).double()
        torch.testing.assert_close(everything(*moved(args, DEVICE)), expected, rtol=1e-4, atol=1e-4)
        check_an_edit_that_skips_the_version_counter()
    print(json.dumps([str(warning.message) for warning in caught if "workbench" in str(warning.message)]))


if __name__ == "__main__":
    main()
