"""The searches that take over from the walk of `cpu.closest`, on the meshes that they are for."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import workbench as wb
from workbench.cpu import budget, closest, face_scan
from workbench.portable.closest import closest_faces as portable_closest_faces

TURN = torch.from_numpy(Rotation.random(rng=1).as_matrix())
UNLIMITED = 1 << 40


def noise(count, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=(count, 3)))


def circle(count):
    angles = torch.arange(count, dtype=torch.float64) * (2 * torch.pi / count)
    return torch.stack([angles.cos(), angles.sin(), 0 * angles], 1)


def cylinder(faces):
    count, i = faces // 2, torch.arange(faces // 2)
    j, verts = (i + 1) % count, torch.cat([circle(count), circle(count) + torch.tensor([0, 0, 4])])
    return verts, torch.cat([torch.stack([i, j, i + count], 1), torch.stack([j, j + count, i + count], 1)])


def cone(faces, height):
    i, apex = torch.arange(faces), torch.tensor([[0, 0, height]])
    return torch.cat([circle(faces), apex]), torch.stack([i, (i + 1) % faces, 0 * i + faces], 1)


def hard_inputs(level, queries):
    """For each name, the queries, the vertices, and the 20 * 4**level faces."""
    sphere, around = wb.examples.sphere(level), noise(queries, 1)
    verts, faces, blob = sphere.verts.double(), sphere.faces, noise(len(sphere.verts))
    tube, fan, spire = cylinder(len(faces)), cone(len(faces), 0), cone(len(faces), 2)
    line, plane = torch.tensor([1, 0, 0]), torch.tensor([1, 1, 0])
    needles = torch.cat([blob, blob + 1e-14 * noise(len(blob), 2) * blob[:, :1].mul(6).exp()])
    needle_faces = faces[:, [0, 1, 1]] + torch.tensor([0, 0, len(blob)])
    return {
        "point": (around, 0 * verts + 0.3, faces),
        "few points": (around, blob.sign(), faces),
        "blob": (around, 1e-3 * blob, faces),
        "blob of a few roundings": (around, 1e-7 * blob + 0.3, faces),
        "blob below the distances' rounding": (around, 1e-16 * blob, faces),
        "faces that underflow": (
            around * 1e-80,
            blob * torch.logspace(-170, 0, len(blob), dtype=blob.dtype)[:, None],
            faces,
        ),
        "line": (around, verts * line, faces),
        "tilted line": (around, blob * line @ TURN, faces),
        "tilted plane": (around, blob * plane @ TURN, faces),
        "lattice": (around.round(), (2 * blob).round(), faces),
        "center": (0 * around, verts, faces),
        "near the center": (1e-6 * around, verts, faces),
        "tilted cylinder": (around @ TURN, tube[0] @ TURN, tube[1]),
        "distant cylinder": (around @ TURN + 5e6, tube[0] @ TURN + 5e6, tube[1]),
        "cylinder's axis": (around * line.flip(0) @ TURN, tube[0] @ TURN, tube[1]),
        "fan": (around @ TURN, fan[0] @ TURN, fan[1]),
        "cone's apex": ((around / 4 + 3 * line.flip(0)) @ TURN, spire[0] @ TURN, spire[1]),
        "needles": (torch.lerp(*blob[faces[:queries, :2].T], 2 * around[:, :1]), needles, needle_faces),
    }


SMALL = hard_inputs(2, 200)
every_dtype = pytest.mark.parametrize(
    "dtype", [torch.float64, pytest.param(torch.float32, marks=pytest.mark.slow)]
)


@pytest.fixture(params=["oriented walk", "scan", "taking turns"])
def search(request, monkeypatch):
    """Leaves every query to one of the later searches, or to both in short turns."""
    budgets = []

    def new_budget(allowance, max_excess):
        if not budgets or request.param == "scan":
            budgets.append(budget.Budget(allowance, max_excess, np.array([UNLIMITED, 1])))  # Spent.
        elif request.param == "oriented walk":
            budgets.append(budget.new_budget(UNLIMITED, 0))
        else:
            budgets.append(budget.new_budget(0, max_excess))
        return budgets[-1]

    monkeypatch.setattr(closest, "new_budget", new_budget)
    monkeypatch.setattr(face_scan, "_STEPS_PER_TASK", 0)
    monkeypatch.setattr(face_scan, "_STEPS_PER_CANDIDATE", 4)
    monkeypatch.setattr(face_scan, "_MIN_TASK_QUERIES", 16)
    if request.param == "taking turns":
        monkeypatch.setattr(closest, "_BASE_EXCESS", 0)
        monkeypatch.setattr(closest, "_SCAN_STEPS_PER_STEP", 0)
        monkeypatch.setattr(closest, "_SCAN_EXCESS_RATIO", 1)
    yield
    assert len(budgets) > 1


def as_arguments(query, verts, faces, dtype=torch.float64):
    return query.to(dtype)[None, None], verts.to(dtype)[None], faces, None, torch.tensor([0, len(faces)])


def assert_as_portable(*arguments):
    for ours, theirs in zip(
        closest.closest_faces(*arguments), portable_closest_faces(*arguments), strict=True
    ):
        torch.testing.assert_close(ours, theirs)


@every_dtype
@pytest.mark.parametrize("name", SMALL)
def test_each_search_finds_the_faces_and_regions_of_brute_force(search, name, dtype):
    assert_as_portable(*as_arguments(*SMALL[name], dtype))


def test_each_search_keeps_to_its_items_valid_faces_and_skips_masked_queries(search):
    _, blob, faces = SMALL["blob"]
    verts, query = torch.stack([blob, 0 * blob]), noise(2 * 4 * 50).view(2, 4, 50, 3)
    query[:, :, ::7] = torch.inf
    valid = noise(2 * len(faces))[:, 0].view(2, -1) > -0.5
    valid[1, 300:] = False
    assert_as_portable(query, verts, faces, valid, torch.tensor([0, 200, 200, 300, 320]))


@pytest.mark.parametrize(
    "name", ["point", "blob", "center", "near the center", "tilted cylinder", "distant cylinder", "fan"]
)
def test_hard_input_takes_a_small_share_of_the_steps_of_brute_force(name, monkeypatch):
    query, verts, faces = hard_inputs(4, 4000)[name]
    steps, search, walk_oriented = [], face_scan._search, closest.walk_oriented

    def counted_search(*arguments):
        search(*arguments)
        steps.append(arguments[-2].counts[face_scan._STEPS])

    def counted_walk(query, order, tree, table, limit, found):
        pending = (found[0] == budget.PENDING).sum()
        walk_oriented(query, order, tree, table, limit, found)
        steps.append(limit.allowance * (pending - (found[0] == budget.PENDING).sum()) + limit.counts[0])

    monkeypatch.setattr(face_scan, "_search", counted_search)
    monkeypatch.setattr(closest, "walk_oriented", counted_walk)
    closest.closest_faces(*as_arguments(query, verts, faces))
    assert 0 < sum(steps) < len(query) * len(faces) / 8


def test_queries_near_an_ordinary_mesh_need_no_further_search(monkeypatch):
    monkeypatch.delattr(closest, "walk_oriented")
    sphere = wb.examples.sphere()
    query = torch.nn.functional.normalize(noise(5000)) * 1.1
    torch.testing.assert_close(
        wb.closest_point(query, sphere).dists, query.new_full([5000], 0.1), atol=2e-3, rtol=0
    )
