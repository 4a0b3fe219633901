"""Compile, without a GPU, every kernel that the launch code can ask for, and describe each as a line of JSON.

    python -m tests.cuda.binaries TARGET all | default | planted

TARGET is such as sm_90 or gfx942. TRITON_INTERPRET must be unset. The launch code runs on CPU tensors,
against a driver that launches nothing.
"""

import itertools
import json
import sys
from unittest.mock import patch

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from tests.cuda.machine_code import describe
from workbench.cuda import (
    closest,
    farthest,
    first_in_ball,
    graph,
    neighbors,
    normal_consistency,
    packed_neighbors,
    probe,
    samples,
    scan,
    smoothing,
    surface,
    top_k,
)


class StubDriver:
    def __init__(self, target):
        self.target = target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        if self.target.startswith("sm_"):
            return GPUTarget("cuda", int(self.target[3:]), 32)
        return GPUTarget("hip", self.target, 64 if self.target.startswith("gfx9") else 32)


def ask_for_kernels(dtypes, all_dims, ks, odd=False):
    """With `odd`, in the forms that Triton would like to specialize on: sizes of 1, and unaligned tensors."""
    items, queries, count = (1, 1, 4097) if odd else (2, 2, 32768)

    def zeros(*shape, dtype):
        return torch.zeros(torch.Size(shape).numel() + odd, dtype=dtype)[int(odd) :].view(shape)

    def mask(*shape):
        return zeros(*shape, dtype=torch.bool) if odd else None

    for dtype, dims in itertools.product(dtypes, all_dims):
        query, points = zeros(items, queries, dims, dtype=dtype), zeros(items, count, dims, dtype=dtype)
        cloud = query, mask(items, queries), points, mask(items, count)
        for k, method in itertools.product(ks, ("scan", "sorted walk", "table")):
            if k <= {"scan": scan.MAX_K, "sorted walk": top_k.MAX_K, "table": count}[method]:
                neighbors.search_by(method, *cloud, k, odd, -1.0 if odd else torch.inf)
            if method != "table" and k <= {"scan": scan.MAX_K, "sorted walk": top_k.MAX_K}[method]:
                query_rows = query[0], mask(queries), zeros(queries, dtype=torch.int64)
                point_rows = points[0], mask(count), zeros(count, dtype=torch.int64)
                packed_neighbors.search_packed_by(method[-4:], *query_rows, *point_rows, k, odd, torch.inf)
        first_in_ball.first_in_ball(query, zeros(items, queries, dtype=torch.bool), *cloud[2:], ks[0], 1.0)
        for method in ("passes", "rounds"):
            start = zeros(items, dtype=torch.int64)
            farthest.farthest_points_by(method, *cloud[2:], start, 2 if odd else 16)
    for dtype in dtypes:
        x, faces = zeros(items, count, 3, dtype=dtype), zeros(queries, 3, dtype=torch.int64)
        offsets, draws = torch.tensor([0, queries]), zeros(items, 1, queries, dtype=dtype)
        surface.pick_faces(x, faces, mask(items, queries), offsets, draws)
        query = zeros(items, 1, queries, 3, dtype=dtype)
        closest.closest_faces_by("sorted walk", query, x, faces, mask(items, queries), offsets)
        picked, sides = zeros(*draws.shape, dtype=torch.int64), zeros(3 * queries, dtype=torch.int64)
        samples.place_samples(x, faces, offsets, picked, zeros(*draws.shape, 3, dtype=dtype))
        normal_consistency.normal_consistency(x, sides, sides, queries)
        ends = zeros(1, 2 * queries, dtype=torch.int32)
        links, weights = (zeros(1, count + 1, dtype=torch.int64), ends, ends), zeros(1, queries, dtype=dtype)
        smoothing.laplacian(x, links, weights if odd else None)
        smoothing.smooth(x, links, None, odd, [zeros(1, 1, dtype=dtype)], mask(items, count), 1)
    edges = zeros(items, queries, 2, dtype=torch.int64)
    with patch.object(torch.Tensor, "unique", lambda keys: keys):  # No kernel has written them.
        graph.mesh_edges(faces, count)
    graph.face_edges(faces, edges[0], count)
    graph.adjacency(edges, count)


@triton.jit
def faulty(values, stride):
    """Fused and approximate arithmetic, a 32-bit offset, and more live values than there are registers."""
    at = values + tl.arange(0, 8192) * stride
    loaded = tl.load(at)
    total = tl.sum(loaded, 0)
    tl.store(at, loaded * (tl.sqrt(total) / total) + tl.rsqrt(total))


def main(target, scope):
    triton.runtime.driver.set_active(StubDriver(target))
    run, seen, late = JITFunction.run, set(), False

    def compile_only(self, *args, grid, warmup, **options):
        binary = run(self, *args, grid=grid, warmup=True, **options)
        if binary.hash not in seen:
            seen.add(binary.hash)
            constants = {name: value for name, value in options.items() if name.isupper()}
            print(json.dumps({**describe(binary), "constants": constants, "late": late}), flush=True)

    JITFunction.run = compile_only
    if scope == "planted":
        faulty[(1,)](torch.zeros(1), 3, num_warps=1)
        return
    if scope == "default":
        dtypes, all_dims, ks = [torch.float32], [3], [16]
        other_dims, other_ks = [3], [1, 32]
    else:
        dtypes, all_dims, ks = [torch.float32, torch.float64], [3, 16], [16, 128, 512, 1024]
        other_dims, other_ks = [1, 2, 3, 5], [1, 32, 33, 129, 513, 1025, 4000]
    probe._sum_lanes.launch(1, 1, torch.zeros((), dtype=torch.int32))
    ask_for_kernels(dtypes, all_dims, ks)
    late = True  # From here on, nothing should be new.
    ask_for_kernels(dtypes, other_dims, other_ks, odd=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
