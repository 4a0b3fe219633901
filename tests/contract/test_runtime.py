"""Backends, deterministic mode, threads and worker processes, on inputs large enough to be split up."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from torch.utils import _pytree
from torch.utils.data import DataLoader

import workbench as wb
from tests.contract.operators import (
    DEVICE,
    OPERATORS,
    assert_close,
    assert_identical,
    every_operator,
    inputs,
    results,
    sphere,
)
from workbench.ops import normals


def run_large(op, level=5, queries=3000):
    mesh = sphere(level, noisy=True)
    other = torch.randn(queries, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    other = (other / other.norm(dim=-1, keepdim=True) * 1.05).to(mesh.verts)

    def call(verts, other):
        return _pytree.tree_leaves(op.call(op.subject(verts, mesh.faces[:-2]), other))

    return (*call(mesh.verts, other), *results(op, mesh.verts, other, call))


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@every_operator
def test_agrees_with_portable(op):
    with wb.use_backend("portable"):
        expected = run_large(op, 3, 300)
    assert_close(run_large(op, 3, 300), expected)


@every_operator
@pytest.mark.parametrize("policy", ["omit", "propagate"])
def test_agrees_with_portable_on_bad_values(op, policy):
    verts, other = inputs(3)
    verts[1, 7, 2] = other[2, 3, 1] = torch.nan
    with wb.use_backend("portable"):
        expected = op(verts, other, nan_policy=policy)
    torch.testing.assert_close(op(verts, other, nan_policy=policy), expected, equal_nan=True)


def test_covariances_of_a_large_cloud_come_in_bounded_parts(monkeypatch):
    points, lengths, sizes = inputs(2)[0], [12, 4], []
    expected, take_rows = wb.estimate_covariances(points, 5, lengths=lengths), normals.take_rows
    monkeypatch.setattr(normals, "_NEIGHBORS_PER_CHUNK", 50)
    monkeypatch.setattr(normals, "take_rows", lambda x, idx: sizes.append(idx.numel()) or take_rows(x, idx))
    assert_close(wb.estimate_covariances(points, 5, lengths=lengths), expected)
    assert sizes == [50, 50, 20]


@every_operator
def test_deterministic_mode_runs_and_repeats(op):
    torch.use_deterministic_algorithms(True)
    try:
        first, second = run_large(op), run_large(op)
    finally:
        torch.use_deterministic_algorithms(False)
    assert_identical(first, second)
    assert_close(first, run_large(op))


@every_operator
def test_thread_count_changes_nothing(op):
    with threads(1):
        expected = run_large(op)
    with threads(3):
        assert_close(run_large(op), expected)


@every_operator
def test_several_threads_at_once(op):
    expected = run_large(op)
    with ThreadPoolExecutor(3) as pool:
        for actual in pool.map(run_large, [op] * 3):
            assert_close(actual, expected)


@every_operator
def test_inference_mode_leaves_nothing_that_breaks_a_later_backward(op):
    verts, other = inputs()
    faces = sphere(0).faces

    def call(verts, other):
        return _pytree.tree_leaves(op.call(op.subject(verts, faces), other))

    with torch.inference_mode():
        frozen = call(verts.clone(), other.clone())
    assert_close(results(op, verts, other, call)[: len(frozen)], tuple(frozen))


@pytest.mark.skipif(DEVICE.type != "cpu", reason="torch cannot use a GPU after a fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_dataloader_workers_run_every_operator():
    def work(i):
        with threads(1):
            mesh = sphere(5, noisy=True)
            op = OPERATORS[i]
            return _pytree.tree_leaves(op.call(op.subject(mesh.verts, mesh.faces), inputs()[1]))

    expected = [work(i) for i in range(len(OPERATORS))]
    run_large(OPERATORS[0])  # The parent's pool has threads, which a fork does not inherit.
    loader = DataLoader(
        range(len(OPERATORS)),
        None,
        num_workers=2,
        collate_fn=work,
        multiprocessing_context="fork",
        timeout=120,
    )
    assert_identical(list(loader), expected)
