"""The smoothing kernel equals `portable/`'s to rounding."""

import pytest
import torch

import workbench as wb
from tests.cuda.support import DEVICE, assert_matches_portable, both_dtypes, gpu_only, lattice, moved
from workbench.portable import smoothing as portable
from workbench.portable.graph import adjacency

pytest.importorskip("triton")

from workbench.cuda import smoothing


def random_graph(items, count, edges):
    """With loops, repeated edges and vertices that have none."""
    return adjacency(torch.randint(count - 3, (items, edges, 2)), count)


@both_dtypes
@pytest.mark.parametrize(("graphs", "weight_rows"), [(1, 0), (1, 2), (2, 1)])
def test_laplacian_for_every_way_of_sharing(dtype, graphs, weight_rows):
    weights = torch.rand(weight_rows, 200, dtype=dtype) if weight_rows else None
    x = torch.rand(3, 140, 2, dtype=dtype).permute(2, 1, 0)
    assert_matches_portable(
        smoothing.laplacian, portable.laplacian, x, random_graph(graphs, 140, 200), weights
    )


@both_dtypes
@pytest.mark.parametrize("inverse", [False, True])
def test_steps_with_pins_coincident_vertices_and_every_shape_of_rate(dtype, inverse):
    x, pinned = lattice(2, 140, 3, side=3, dtype=dtype), torch.rand(2, 140) > 0.8
    rates = [torch.rand(shape, dtype=dtype) for shape in ((1, 1), (2, 1), (1, 140))]
    arguments = x, random_graph(1, 140, 150), torch.rand(1, 150, dtype=dtype), inverse, rates, pinned, 1
    smoothed = assert_matches_portable(smoothing.smooth, portable.smooth, *arguments, exact=False)
    assert torch.equal(smoothed[pinned], x[pinned])


def test_nan_reaches_exactly_the_neighbors():
    x = torch.rand(1, 50, 3)
    x[0, 7, 1] = x[0, 49, 0] = torch.nan
    arguments = x, random_graph(1, 50, 60), None, False, [torch.ones(1, 1) / 2], None, 2
    smoothed = assert_matches_portable(smoothing.smooth, portable.smooth, *arguments, exact=False)
    assert 2 < smoothed.isnan().sum() < 50


def test_hubs_are_summed_by_their_whole_block():
    spokes = [(hub, rim) for hub, size in ((0, 300), (5, 129), (127, 128), (299, 200)) for rim in range(size)]
    x, graph = torch.rand(1, 300, 3, dtype=torch.float64), adjacency(torch.tensor([spokes]), 300)
    arguments = x, graph, None, True, [x.new_ones(1, 1)], None, 1
    assert_matches_portable(smoothing.smooth, portable.smooth, *arguments, exact=False)


def test_a_graph_without_edges_moves_nothing():
    x = torch.rand(1, 4, 3)
    arguments = (
        x,
        adjacency(torch.zeros(1, 0, 2).long(), 4),
        torch.ones(1, 0),
        False,
        [torch.ones(1, 1)],
        None,
        1,
    )
    assert torch.equal(smoothing.smooth(*moved(arguments)).cpu(), x)


def test_bad_indices_are_clamped():
    wild = torch.tensor([[-5, 2**31 - 1, 1, 9]], dtype=torch.int32)
    graph = torch.tensor([[-9, 1 << 40, 2, 1]]), wild, wild
    assert smoothing.laplacian(*moved((torch.rand(1, 3, 3), graph, torch.ones(1, 2)))).isfinite().all()


@gpu_only
def test_a_full_size_equals_the_cpu():
    mesh = wb.examples.noisy(wb.examples.sphere(7))
    with wb.use_backend("cuda"):
        actual = wb.taubin_smooth(mesh.to(DEVICE)).verts
    torch.testing.assert_close(actual.cpu(), wb.taubin_smooth(mesh).verts)
