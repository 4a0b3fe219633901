"""A user's whole job on a mesh file, from loading to the gradients.

    python -m tests.cuda.main_job CAPABILITY FILE

runs it in an emulator of PTX, which must be importable as `ptx_emulator`, and fails unless the results are
those of the CPU kernels. It prints how many instructions each kernel ran, as JSON.
"""

import json
import sys
from collections import Counter

import torch

import workbench as wb
from tests.cuda.support import moved


def main_job(path, device, samples, picks):
    mesh = wb.load(path).to(device)
    verts = mesh.verts.requires_grad_()
    uniforms = torch.rand(samples, 3, generator=torch.Generator().manual_seed(0)).to(device)
    scan = wb.sample_surface(mesh, samples, uniforms=uniforms)
    spread = wb.farthest_points(scan.points, picks)
    query = scan.points[spread]
    found = {
        "sampled faces": scan.face_idx,
        "picks": spread,
        "neighbours": wb.knn(query, verts, 8).idx,
        "neighbours by index": wb.PointIndex(scan.points.detach()).knn(query, 30).idx,
    }
    smooth = wb.taubin_smooth(mesh)
    closest = wb.closest_point(query, smooth)
    loss = closest.dists.mean() + wb.chamfer(query, smooth.verts)
    loss.backward()
    return moved({**found, "smooth": smooth.verts, "closest": closest.dists, "gradient": verts.grad}, "cpu")


def assert_equals_the_cpu(path, device, samples, picks):
    with wb.use_backend("cuda"):
        actual = main_job(path, device, samples, picks)
    expected = main_job(path, "cpu", samples, picks)
    assert expected["gradient"].any()
    torch.testing.assert_close(actual, expected)


if __name__ == "__main__":
    import ptx_emulator

    ptx_emulator.install(int(sys.argv[1]))
    assert_equals_the_cpu(sys.argv[2], "cpu", samples=2100, picks=40)
    instructions = Counter()
    for (kernel, _), count in ptx_emulator.STATS.items():
        instructions[kernel] += count
    print(json.dumps(instructions))
