"""Under a watchdog, walks go in passes with growing budgets, and launches that have no work are left out."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

import workbench as wb
from tests.cuda.support import DEVICE, assert_matches_portable, forbid_sync, gpu_only, interpreter_only, moved
from workbench.portable.closest import closest_faces
from workbench.portable.farthest import farthest_points
from workbench.portable.neighbors import search

pytest.importorskip("triton")

from workbench.cuda import closest, farthest, launch, neighbors, schedule
from workbench.cuda.readback import Readback

# No box rules anything out for the sphere's center.
QUERY = torch.tensor([[0.3, 0.5, 0.8], [0, 0, 0], [-0.6, 0.1, 0.8]])


@pytest.fixture
def one_query_to_a_launch(monkeypatch, gpu_shapes):
    monkeypatch.setattr(launch, "programs_per_launch", lambda device, work: 1)
    monkeypatch.setattr(schedule, "_MAX_SINGLE_PASS_LAUNCHES", 0)
    monkeypatch.setattr(schedule, "_FIRST_BUDGET", 16)


def count(sanitizer, kernel):
    return [name for name, _ in sanitizer.launches].count(kernel)


@pytest.mark.parametrize(("arrives", "launches"), [(True, 3 + 1), (False, 3 + 3)])
def test_only_a_hard_query_is_walked_again(one_query_to_a_launch, arrives, launches, monkeypatch, sanitizer):
    if not arrives:
        monkeypatch.setattr(Readback, "poll", lambda self: None)
    points = torch.nn.functional.normalize(torch.randn(1, 1500, 3), dim=-1)
    args = QUERY[None], None, points, None, 2, False, torch.inf
    assert_matches_portable(lambda *args: neighbors.search_by("walk", *args), search, *args)
    assert sanitizer is None or count(sanitizer, "_walk") == launches


@pytest.mark.slow
@interpreter_only
def test_a_budget_ends_a_walk_early(one_query_to_a_launch, monkeypatch, sanitizer):
    mesh, passes, distance_to_triangle = wb.examples.sphere(4), [], closest.distance_to_triangle
    monkeypatch.setattr(
        closest,
        "distance_to_triangle",
        lambda *a: passes.append(count(sanitizer, "_closest")) or distance_to_triangle(*a),
    )
    args = QUERY[None, None, 1:2], mesh.verts[None], mesh.faces, None, torch.tensor([0, len(mesh.faces)])
    assert_matches_portable(closest.closest_faces, closest_faces, *args)
    assert passes.count(1) <= 16
    assert passes.count(2) == len(mesh.faces) // 32


@interpreter_only
@pytest.mark.parametrize("valid", [50, 3])
def test_picks_that_the_rounds_have_made_take_no_more_launches(valid, monkeypatch, sanitizer):
    monkeypatch.setattr(launch, "steps_per_program", lambda *_: 1)
    args = torch.rand(1, 50, 3), torch.arange(50)[None] < valid, torch.tensor([0]), 20
    assert_matches_portable(
        lambda *args: farthest.farthest_points_by("rounds", *args), farthest_points, *args
    )
    assert count(sanitizer, "_pick_singly") == 2


@pytest.mark.parametrize("capturing", [False, True])
def test_a_readback_is_read_only_after_it_has_arrived(capturing, monkeypatch):
    copy, event = torch.tensor([-1]), SimpleNamespace(query=lambda: False)
    tensor = Mock(is_cuda=True, **{"to.return_value": copy})
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: capturing)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(record_event=lambda: event))
    readback = Readback(tensor)
    assert readback.poll() is None
    copy[0], event.query = 7, lambda: True
    assert readback.poll() == (None if capturing else [7])
    assert tensor.to.called != capturing


@gpu_only
def test_full_sizes_under_a_watchdog_equal_the_cpu_and_do_not_synchronize(monkeypatch):
    monkeypatch.setattr(launch, "has_watchdog", lambda device: True)
    mesh = wb.examples.sphere(8)
    query = wb.sample_surface(mesh, 2_000_000).points
    query[::100_000] = 0

    def call(query, mesh):
        return (
            wb.knn(query, mesh.verts, 4, nan_policy="propagate").idx,
            wb.closest_point(query[:500_000], mesh, nan_policy="propagate").face_idx,
            wb.farthest_points(query, 5000, nan_policy="propagate"),
        )

    on_device = query.to(DEVICE), mesh.to(DEVICE)
    with wb.use_backend("cuda"):
        call(*on_device)
        with forbid_sync():
            actual = call(*on_device)
    torch.testing.assert_close(moved(actual, "cpu"), call(query, mesh))
