import math
import pickle
import re

import pytest
import torch
from hypothesis import given, settings
from torch.utils._pytree import tree_map

import workbench as wb
from tests.diagnostics.defective_meshes import (
    KEYS,
    corrupted_sphere,
    listed_defects,
    small_meshes,
    with_every_defect,
)
from tests.diagnostics.defects.oracle import naive_defects
from workbench.diagnostics.defects import DEFECTS, report_snapshot

SQUARE = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]


def one_of_each(dtype=torch.float32):
    verts = torch.tensor([*SQUARE, [math.nan, 0, 0], [2, 0, 0]]).to(dtype)
    return wb.Mesh(verts, [[0, 1, 2], [0, 1, 6], [0, 1, 4], [0, 1, 5], [2, 1, 0]])


def errors_and_face_defects(report):
    keys = (
        "nonfinite_vertices",
        "invalid_index_faces",
        "nonfinite_faces",
        "degenerate_faces",
        "duplicate_faces",
    )
    return {key: ids for key, ids in listed_defects(report).items() if key in keys}


@settings(max_examples=300)
@given(small_meshes())
def test_any_small_mesh_gets_the_report_that_loops_give(mesh):
    report, expected = wb.diagnose(wb.Mesh(*mesh)), naive_defects(*mesh)
    assert report.keys() == KEYS
    assert {key: report[key].tolist() for key in expected} == expected
    assert all(indices.dtype == torch.int64 for _, indices in report.items())
    assert report["boundary_edges"].shape[1:] == report["nonmanifold_edges"].shape[1:] == (2,)
    assert report.ok == (not expected["nonfinite_vertices"] and not expected["invalid_index_faces"])
    assert str(report).startswith("OK" if report.ok else "Not OK")


@pytest.mark.parametrize("backend", ["cpu", "portable"])
@pytest.mark.parametrize("seed", range(4))
def test_a_corrupted_surface_gets_the_report_that_loops_give(seed, backend):
    mesh = corrupted_sphere(seed)
    with wb.use_backend(backend):
        report = wb.diagnose(mesh)
    expected = naive_defects(mesh.verts.tolist(), mesh.faces.tolist())
    del expected["degenerate_faces"], expected["sliver_faces"]  # The loops allow for no rounding.
    assert {key: report[key].tolist() for key in expected} == expected
    assert all(expected[key] for key in ("nonmanifold_vertices", "nonmanifold_edges", "boundary_edges"))


@pytest.mark.parametrize("share", [0.02, 0.4, 0.6, 0.98])
def test_flipped_faces_are_the_minority_of_each_component(share):
    ring, ball = wb.examples.torus(resolution=12), wb.examples.sphere(2)
    turned = torch.rand(len(ring.faces)) < share
    faces = torch.where(turned[:, None], ring.faces.flip(1), ring.faces)
    inside_out = ball.faces.flip(1) + len(ring.verts)
    mesh = torch.cat([ring.verts, ball.verts + 3]), torch.cat([faces, inside_out])
    minority = turned if share < 0.5 else ~turned
    assert listed_defects(wb.diagnose(mesh)) == {
        "flipped_faces": minority.nonzero()[:, 0].tolist(),
        "inverted_faces": list(range(len(faces), len(faces) + len(inside_out))),
    }


def test_a_flipped_face_is_found_on_a_surface_that_cannot_be_oriented():
    top, bottom = [*range(0, 16, 2), 1], [*range(1, 16, 2), 0]
    faces = [
        f for i in range(8) for f in ([top[i], bottom[i], top[i + 1]], [bottom[i], bottom[i + 1], top[i + 1]])
    ]
    verts = torch.randn(16, 3)
    assert wb.diagnose((verts, faces))["flipped_faces"].tolist() == []
    faces += [[4, 2, 16], [2, 0, 17]]  # Two flaps. The strip runs from 4 to 2 and from 2 to 0 as well.
    assert wb.diagnose((torch.randn(18, 3), faces))["flipped_faces"].tolist() == [16, 17]


def test_a_long_shuffled_strip_is_one_component():
    count = 20_000
    faces = torch.arange(count)[:, None] + torch.arange(3)  # Every other face of such a strip is flipped.
    order = torch.randperm(count - 1)
    report = wb.diagnose((torch.randn(count + 2, 3), faces[order]))
    assert torch.equal(report["flipped_faces"], (order % 2).nonzero()[:, 0])


def test_a_vertex_of_high_valence_is_manifold_until_two_fans_share_it():
    def fan(first):
        return [[0, first + i, first + (i + 1) % 50] for i in range(50)]

    verts = torch.randn(101, 3)
    assert wb.diagnose((verts, fan(1)))["nonmanifold_vertices"].tolist() == []
    assert wb.diagnose((verts, fan(1) + fan(51)))["nonmanifold_vertices"].tolist() == [0]


@pytest.mark.parametrize(
    ("height", "key"),
    [(0.02, None), (0.005, "sliver_faces"), (1e-5, "sliver_faces"), (0, "degenerate_faces")],
)
@pytest.mark.parametrize("apex", [0, 0.5])
def test_needles_and_caps_are_slivers_until_they_are_flat(apex, height, key):
    report = wb.diagnose(([[0, 0, 0], [1, 0, 0], [apex, height, 0]], [[0, 1, 2]]))
    assert [k for k in ("sliver_faces", "degenerate_faces") if len(report[k])] == ([key] if key else [])


@pytest.mark.parametrize("distances", [[50], [3e38], [1e3, 1e6, 1e9], [1e4] * 30])
def test_far_vertices_are_found(distances):
    verts = wb.examples.sphere(2).verts
    verts[: len(distances)] *= torch.tensor(distances)[:, None]
    verts[100] = math.inf
    assert wb.diagnose(verts)["far_vertices"].tolist() == list(range(len(distances)))


@pytest.mark.parametrize(
    "points",
    [
        lambda: torch.randn(50_000, 3),
        lambda: torch.rand(500, 3) * torch.tensor([1e4, 1, 1]),
        lambda: torch.cat([torch.rand(500, 3), torch.rand(300, 3) + 1000]),
        lambda: torch.cat([torch.zeros(5000, 3), torch.rand(100, 3) + 3]),
    ],
    ids=["gaussian", "rod", "two objects", "a depth camera's zeros"],
)
def test_a_wide_spread_is_not_an_outlier(points):
    assert wb.diagnose(points())["far_vertices"].tolist() == []


def test_a_cloud_has_duplicates_but_nothing_unreferenced():
    points = [[0.0, 1, 2], [math.nan, 0, 0], [-0.0, 1, 2], [math.nan, 0, 0], [1, 0, 2], [0, 1, 2]]
    expected = {"nonfinite_vertices": [1, 3], "duplicate_vertices": [2, 5]}
    assert listed_defects(wb.diagnose(points)) == expected
    assert listed_defects(wb.diagnose(wb.MeshBatch([wb.Mesh(points), wb.examples.sphere(0)]))[0]) == expected


def test_the_report_keeps_its_own_copy_of_the_mesh():
    mesh = wb.Mesh(torch.eye(3, requires_grad=True), [[0, 1, 2]], vertex_data={"heat": torch.ones(3)})
    batch = wb.MeshBatch([mesh, mesh])
    batch_report = wb.diagnose(batch)
    kept = [
        report_snapshot(wb.diagnose(mesh)),
        report_snapshot(batch_report[1]),
        report_snapshot(batch_report)[1],
    ]
    for part in [p for whole in (mesh, batch) for p in (whole.verts, whole.faces, whole.vertex_data["heat"])]:
        part.detach().zero_()
    for copy in kept:
        assert torch.equal(copy.verts, torch.eye(3))
        assert (copy.faces.tolist(), copy.vertex_data["heat"].tolist()) == ([[0, 1, 2]], [1, 1, 1])
        assert not copy.verts.requires_grad


def test_it_works_in_deterministic_and_inference_mode():
    expected = listed_defects(wb.diagnose(corrupted_sphere(0)))
    torch.use_deterministic_algorithms(True)
    try:
        with torch.inference_mode():
            assert listed_defects(wb.diagnose(corrupted_sphere(0))) == expected
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_each_defect_is_found_in_every_dtype(dtype):
    assert errors_and_face_defects(wb.diagnose(one_of_each(dtype))) == {
        "nonfinite_vertices": [4],
        "invalid_index_faces": [1],
        "nonfinite_faces": [2],
        "degenerate_faces": [3],
        "duplicate_faces": [4],
    }


@pytest.mark.parametrize(
    ("scale", "shift", "dtype"),
    [(1e-30, 0, torch.float32), (1e30, 0, torch.float32), (1, 5e6, torch.float64)],
)
def test_size_and_position_do_not_change_the_report(scale, shift, dtype):
    for mesh, kinds in (wb.examples.sphere(2), 0), (with_every_defect(), len(KEYS)):
        expected, mesh = listed_defects(wb.diagnose(mesh)), mesh.to(dtype)
        assert len(expected) == kinds
        assert listed_defects(wb.diagnose(mesh.with_verts(mesh.verts * scale + shift))) == expected


def test_faces_whose_packed_indices_would_overflow_are_told_apart():
    count = 2**22  # The first index would be multiplied by 2**44, so that 2**20 wraps to 0.
    faces = [[0, count - 2, count - 1], [2**20, count - 2, count - 1], [count - 1, 0, count - 2]]
    report = wb.diagnose((torch.zeros(1, 3).expand(count, 3), faces))
    assert report["duplicate_faces"].tolist() == [2]


def test_warnings_leave_a_mesh_ok():
    report = wb.diagnose((SQUARE, [[0, 1, 2], [1, 2, 0], [0, 0, 1]]))
    assert report.ok
    assert errors_and_face_defects(report) == {"degenerate_faces": [2], "duplicate_faces": [1]}


def test_leading_dimensions_are_items():
    verts = torch.tensor(SQUARE).float().repeat(2, 3, 1, 1).requires_grad_()
    verts = verts.index_put((torch.tensor(1), torch.tensor(2), torch.tensor(3)), torch.tensor(math.inf))
    report = wb.diagnose((verts, [[0, 1, 2], [0, 2, 3]]))
    assert (report.ok, report.bad_items, report[1].bad_items, report[0].ok) == (False, [(1, 2)], [2], True)
    assert listed_defects(report[1, 2]) == listed_defects(report[-1][-1])
    assert errors_and_face_defects(report[1, 2]) == {"nonfinite_vertices": [3], "nonfinite_faces": [1]}
    assert "report[1, 2]" in str(report)


def test_packed_items_are_reported_in_their_own_numbering():
    report = wb.diagnose(wb.MeshBatch([wb.examples.sphere(0), one_of_each(), wb.examples.sphere(1)]))
    assert report.bad_items == [1]
    assert [listed_defects(item) for item in report] == [{}, listed_defects(wb.diagnose(one_of_each())), {}]


@pytest.mark.parametrize("shape", [(0, 3), (0, 5, 3), (2, 0, 3)])
def test_empty_input_has_no_defects(shape):
    report = wb.diagnose(torch.zeros(shape))
    assert report.ok
    assert "no defects" in report._repr_html_()


def test_text_and_html_say_what_each_defect_breaks_and_how_to_fix_it():
    report = wb.diagnose(with_every_defect())
    severities = re.findall(r"^  (error|warning|info) ", str(report), re.MULTILINE)
    assert severities == 3 * ["error"] + 13 * ["warning"] + ["info"]
    for key, defect in DEFECTS.items():
        assert all(part in str(report) for part in (key, defect.effect, defect.advice))
        assert f">{key}</td>" in report._repr_html_()


def test_a_large_batch_prints_briefly_with_errors_first():
    verts = torch.zeros(200, 3, 3)
    verts[150, 0] = math.nan
    lines = str(wb.diagnose((verts, [[0, 1, 2]]))).splitlines()
    assert len(lines) < 15
    assert "errors in 1 of 200 items" in lines[0]
    assert lines[2].split()[:5] == ["150", "error", "1", "non-finite", "vertex,"]
    assert "190 more items" in lines[-1]


def test_misuse_of_a_report_says_what_to_do():
    single, batch = wb.diagnose(SQUARE), wb.diagnose([SQUARE] * 3)
    with pytest.raises(KeyError, match="nonfinite_vertices"):
        single["nan"]
    with pytest.raises(KeyError, match="Choose an item"):
        batch["nonfinite_vertices"]
    with pytest.raises(IndexError, match="no item 3 in a batch of 3"):
        batch[3]
    with pytest.raises(AttributeError, match=r"report\.ok"):
        _ = single.bad_items
    with pytest.raises(TypeError, match=r"report\.ok"):
        bool(single)


def test_a_report_survives_pickling_and_tree_map():
    report = wb.diagnose(wb.MeshBatch([one_of_each()] * 2))
    assert str(pickle.loads(pickle.dumps(report))) == str(report)
    assert tree_map(lambda indices: indices + 10, report)[1]["nonfinite_vertices"].tolist() == [14]


def test_large_integer_coordinates_are_not_duplicates():
    points = torch.tensor([[410_000_000 + x, 0, 0] for x in (0, 3, 10)], dtype=torch.int32)
    assert listed_defects(wb.diagnose(points)) == {}
