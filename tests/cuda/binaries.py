"""Compile, without a GPU, every kernel that the launch code can ask for, and describe each as a line of JSON.

    python -m tests.cuda.binaries CAPABILITY all | default | planted

TRITON_INTERPRET must be unset. The launch code runs on CPU tensors, against a driver that launches nothing.
"""

import itertools
import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from workbench.cuda import balls, farthest, graph, neighbours, probe, scan, shortlist, smoothing, surface


class StubDriver:
    def __init__(self, capability):
        self.capability = capability

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


def ask_for_kernels(dtypes, all_dims, ks, odd=False):
    """With `odd`, in the forms that Triton would like to specialise on: sizes of 1, and unaligned tensors."""
    items, queries, count = (1, 1, 4097) if odd else (2, 2, 32768)

    def zeros(*shape, dtype):
        return torch.zeros(torch.Size(shape).numel() + odd, dtype=dtype)[int(odd) :].view(shape)

    def mask(*shape):
        return zeros(*shape, dtype=torch.bool) if odd else None

    for dtype, dims in itertools.product(dtypes, all_dims):
        query, points = zeros(items, queries, dims, dtype=dtype), zeros(items, count, dims, dtype=dtype)
        cloud = query, mask(items, queries), points, mask(items, count)
        for k, method in itertools.product(ks, ("scan", "walk", "table")):
            if k <= {"scan": scan.LARGEST_K, "walk": shortlist.LONGEST, "table": count}[method]:
                neighbours.search_by(method, *cloud, k, odd, -1.0 if odd else torch.inf)
        balls.first_inside(query, zeros(items, queries, dtype=torch.bool), *cloud[2:], ks[0], 1.0)
        farthest.farthest_points(
            points, mask(items, count), zeros(items, dtype=torch.int64), 1 if odd else 16
        )
    for dtype in dtypes:
        x, faces = zeros(items, count, 3, dtype=dtype), zeros(queries, 3, dtype=torch.int64)
        offsets, draws = torch.tensor([0, queries]), zeros(items, 1, queries, dtype=dtype)
        surface.pick_faces(x, faces, mask(items, queries), offsets, draws)
        ends = zeros(1, 2 * queries, dtype=torch.int32)
        links, weights = (zeros(1, count + 1, dtype=torch.int64), ends, ends), zeros(1, queries, dtype=dtype)
        smoothing.laplacian(x, links, weights if odd else None)
        smoothing.smooth(x, links, None, odd, [zeros(1, 1, dtype=dtype)], mask(items, count), 1)
    edges = zeros(items, queries, 2, dtype=torch.int64)
    graph.mesh_edges(torch.arange(3 * queries).view(-1, 3), count)
    graph.face_edges(faces, edges[0], count)
    graph.adjacency(edges, count)


def describe(binary, constants):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        tool = triton.knobs.nvidia.cuobjdump.path
        usage = subprocess.run([tool, "-res-usage", file.name], capture_output=True, text=True, check=True)
    sizes = dict(re.findall(r"(\w+):(\d+)", usage.stdout))
    ptx = binary.asm["ptx"]
    return {
        "name": binary.name,
        "constants": constants,
        "types": sorted({kind for kind in binary.src.signature.values() if kind.startswith("*fp")}),
        "target": re.search(r"\.target sm_(\d+)", ptx)[1],
        "warps": binary.metadata.num_warps,
        "registers": int(sizes["REG"]),
        "spilled": int(sizes["STACK"]) + int(sizes["LOCAL"]),
        "shared": binary.metadata.shared,
        "barriers": len(re.findall(r"\bbar(?:rier)?\.sync", ptx)),
        "inexact": sorted(
            set(re.findall(r"\b(?:fma|mad)\.\S*f(?:32|64)|\w+\.(?:approx|full|\S*ftz)\S*", ptx))
        ),
        "narrow_products": len(re.findall(r"arith\.muli .* : (?:tensor<[\dx]+)?i32", binary.asm["ttir"])),
    }


@triton.jit
def faulty(values, stride):
    """Fused and approximate arithmetic, a 32-bit offset, and more live values than there are registers."""
    at = values + tl.arange(0, 8192) * stride
    loaded = tl.load(at)
    tl.store(at, (loaded * loaded + 1) / tl.sum(loaded, 0))


def main(capability, scope):
    triton.runtime.driver.set_active(StubDriver(int(capability)))
    run, seen, late = JITFunction.run, set(), False

    def compile_only(self, *args, grid, warmup, **options):
        binary = run(self, *args, grid=grid, warmup=True, **options)
        if binary.hash not in seen:
            seen.add(binary.hash)
            constants = {name: value for name, value in options.items() if name.isupper()}
            print(json.dumps({**describe(binary, constants), "late": late}), flush=True)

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
    probe._add_up.launch(1, 1, torch.zeros((), dtype=torch.int32))
    ask_for_kernels(dtypes, all_dims, ks)
    late = True  # From here on, nothing should be new.
    ask_for_kernels(dtypes, other_dims, other_ks, odd=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
