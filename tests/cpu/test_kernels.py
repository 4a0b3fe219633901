"""What the operators' results cannot show: the shape of the tree, huge offsets and array bounds."""

import mmap
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import oracles
from tests.ops.shapes import CLOUDS, cloud
from workbench.cpu import graph, neighbors, scan, tree
from workbench.cpu.jit import as_flat_mask
from workbench.portable import graph as portable_graph


@pytest.mark.parametrize("kind", CLOUDS)
def test_no_cloud_collapses_the_tree(kind):
    points = cloud(kind, 20_000, 3, np.random.default_rng(0))
    forest = tree.point_forest(points, np.array([0, len(points)]), as_flat_mask(None))
    nodes = forest.nodes[: forest.sizes[0]].astype(int)
    leaves = nodes[nodes[:, tree.LEFT] == 0]
    sizes = leaves[:, tree.STOP] - leaves[:, tree.START]
    assert (sizes.sum(), sorted(forest.ids)) == (20_000, list(range(20_000)))
    assert 1 <= sizes.min() <= sizes.max() <= 32
    assert sizes.mean() > 8
    assert forest.depths[0] < (200 if kind == "geometric" else 40)


@pytest.mark.parametrize("scale", [5e-324, 1e-305, 1e-150, 1e150, 1.7e308])
def test_the_tree_is_exact_at_the_ends_of_the_float_range(scale):
    points = torch.from_numpy(np.random.default_rng(0).uniform(-1, 1, (1, 200, 3)) * scale)
    with np.errstate(over="ignore"):
        expected = oracles.nearest(points[0], points[0], 5, "cityblock")[1]
    assert neighbors.search(points, None, points, None, 5, True, np.inf)[1][0].tolist() == expected.tolist()


@pytest.mark.parametrize("backend", [graph, portable_graph], ids=["cpu", "portable"])
@settings(max_examples=60)
@given(faces=st.lists(st.tuples(*[st.integers(-1, 7)] * 3), max_size=30), num_verts=st.integers(0, 9))
def test_edges_and_adjacency_of_any_faces_equal_those_of_python_sets(backend, faces, num_verts):
    valid = [all(0 <= corner < num_verts for corner in face) for face in faces]
    pairs = sorted(oracles.faces_at_edges([face for face, ok in zip(faces, valid, strict=True) if ok]))
    corners = torch.tensor(faces, dtype=torch.int64).view(-1, 3)
    edges = backend.mesh_edges(corners, num_verts)
    face_edges = backend.face_edges(corners, edges, num_verts)
    assert [tuple(edge) for edge in edges.tolist()] == pairs
    for (a, b, c), ok, numbers in zip(faces, valid, face_edges.tolist(), strict=True):
        sides = [(min(side), max(side)) for side in ((a, b), (b, c), (c, a))]
        assert numbers == [pairs.index(side) if ok and side in pairs else -1 for side in sides]
    offsets, others, ids = (part[0].tolist() for part in backend.adjacency(edges[None], num_verts))
    for vertex in range(num_verts):
        row = slice(offsets[vertex], offsets[vertex + 1])
        expected = [(sum(pair) - vertex, i) for i, pair in enumerate(pairs) if vertex in pair]
        assert list(zip(others[row], ids[row], strict=True)) == expected


@pytest.mark.parametrize("spokes", [15, 16, 17, 300])
def test_the_edges_of_a_hub_equal_the_portable_ones(spokes):
    rim = torch.randperm(spokes, generator=torch.Generator().manual_seed(0)) + 1
    faces = torch.stack([torch.zeros_like(rim), rim, rim.roll(1)], 1)
    edges = portable_graph.mesh_edges(faces, spokes + 1)
    assert torch.equal(graph.mesh_edges(faces, spokes + 1), edges)
    assert torch.equal(*(kind.face_edges(faces, edges, spokes + 1) for kind in (graph, portable_graph)))


def virtual_array(shape, dtype):
    """An array that takes address space only, until its pages are written."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
    try:
        return np.frombuffer(mmap.mmap(-1, np.prod(shape) * np.dtype(dtype).itemsize, flags), dtype).reshape(
            shape
        )
    except OSError as error:
        pytest.skip(f"the system lends no address space beyond its memory: {error}")


@pytest.mark.skipif(sys.platform != "linux", reason="maps memory with Linux's flags")
@pytest.mark.parametrize("by_tree", [True, False], ids=["tree", "scan"])
def test_the_last_row_of_more_than_2_to_the_32_results_lands_in_its_place(by_tree, monkeypatch):
    items, queries, k = 2, 2**15 + 1, 2**16
    rng, rows = np.random.default_rng(0), items * queries
    query, points = rng.random((rows, 3), np.float32), rng.random((items, 40, 3), np.float32)
    job = neighbors.SearchJob(
        query,
        np.arange(items + 1) * queries,
        np.zeros(items + 1, np.int64),
        False,
        np.float32(np.inf),
        virtual_array((rows, k), np.float32),
        virtual_array((rows, k), np.int64),
    )
    cloud = points.reshape(-1, 3), as_flat_mask(None), np.arange(items + 1) * 40
    if by_tree:
        neighbors.walk(
            job, *neighbors._forests(job, np.arange(rows) == rows - 1, *cloud, None), 40, has_sorted_rows=True
        )
    else:
        monkeypatch.setattr(scan, "parallel_for", lambda work, total, _: work(max(total - 3, 0), total))
        scan.scan(job, *cloud, 40, rows * 40)
    dists, idx = oracles.nearest(query[-1:], points[1], k, "sqeuclidean")
    np.testing.assert_array_equal(job.idx[-1], idx[0])
    np.testing.assert_array_equal(job.dists[-1], dists[0])


OVERRUN = """
import numpy as np
from workbench.cpu import graph
short = np.zeros((2, 2), np.int32)[:1, :1]
graph._fill_adjacency(np.array([[[0, 1]]]), np.array([[0, 1]], np.uint32), short, False, 0, 1)
"""


@pytest.mark.slow
def test_no_kernel_leaves_its_arrays(tmp_path):
    def python(*arguments):
        # A cache of its own, since numba would load code that was compiled without the checks.
        env = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
        root = Path(__file__).parents[2]
        return subprocess.run([sys.executable, *arguments], env=env, cwd=root, capture_output=True, text=True)

    assert "IndexError" in python("-c", OVERRUN).stderr
    files = [
        f"tests/ops/test_{name}.py" for name in ("searches", "packed", "sampling", "smoothing", "mesh_losses")
    ]
    options = ["-q", "-x", "-m", "not slow", "-k", "not portable", "-p", "no:cacheprovider"]
    run = python(
        "-m", "pytest", *options, *files, "tests/cpu/test_kernels.py", "tests/compat/test_neighbors.py"
    )
    assert run.returncode == 0, run.stdout[-4000:]


def test_a_result_that_is_faulted_in_first_is_the_same(monkeypatch):
    monkeypatch.setattr(neighbors, "_MIN_PREFAULT_BYTES", 0)
    points = torch.rand(1, 700, 3)
    idx = neighbors.search(points, None, points, None, 9, False, np.inf)[1]
    assert idx[0].tolist() == oracles.nearest(points[0], points[0], 9)[1].tolist()
