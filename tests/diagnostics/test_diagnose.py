import math
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._pytree import tree_map

import workbench as wb
from workbench.diagnostics.defects import DEFECTS

SQUARE = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]


def found(report):
    return {key: indices.tolist() for key, indices in report.items() if len(indices)}


def one_of_each(dtype=torch.float32):
    verts = torch.tensor([*SQUARE, [math.nan, 0, 0], [2, 0, 0]]).to(dtype)
    return wb.Mesh(verts, [[0, 1, 2], [0, 1, 6], [0, 1, 4], [0, 1, 5], [2, 1, 0]])


def by_loops(verts, faces):
    """The report's definition, in exact integer arithmetic."""
    bad = [i for i, vertex in enumerate(verts) if not all(map(math.isfinite, vertex))]
    expected = {key: [] for key in DEFECTS} | {"nonfinite_vertices": bad}
    for i, face in enumerate(faces):
        if not all(0 <= corner < len(verts) for corner in face):
            expected["invalid_index_faces"].append(i)
            continue
        if sorted(face) in map(sorted, faces[:i]):
            expected["duplicate_faces"].append(i)
        if set(face) & set(bad):
            expected["nonfinite_faces"].append(i)
            continue
        u, v = ([verts[corner][axis] - verts[face[0]][axis] for axis in range(3)] for corner in face[1:])
        if all(u[axis] * v[axis - 1] == u[axis - 1] * v[axis] for axis in range(3)):
            expected["degenerate_faces"].append(i)
    return expected


COORDINATES = st.sampled_from([0, 1, 2, 3, -1] * 4 + [math.nan, math.inf])
CORNERS = st.sampled_from([0, 1, 2, 3, 4] * 4 + [-1, 6, 2**62, -(2**63)])


@given(st.lists(st.tuples(*[COORDINATES] * 3), max_size=6), st.lists(st.tuples(*[CORNERS] * 3), max_size=25))
def test_any_small_mesh_gets_the_report_that_loops_give(verts, faces):
    report = wb.diagnose(wb.Mesh(verts, faces))
    expected = by_loops(verts, faces)
    assert {key: report[key].tolist() for key in report} == expected
    assert all(indices.dtype == torch.int64 for _, indices in report.items())
    assert report.ok == (not expected["nonfinite_vertices"] and not expected["invalid_index_faces"])
    assert str(report).startswith("OK" if report.ok else "Not OK")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_each_defect_is_found_in_every_dtype(dtype):
    assert found(wb.diagnose(one_of_each(dtype))) == {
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
def test_size_and_position_do_not_make_a_face_degenerate(scale, shift, dtype):
    ball = wb.examples.sphere(2).to(dtype)
    assert found(wb.diagnose(ball.with_verts(ball.verts * scale + shift))) == {}


def test_faces_whose_packed_indices_would_overflow_are_told_apart():
    count = 2**22  # The first index would be multiplied by 2**44, so that 2**20 wraps to 0.
    faces = [[0, count - 2, count - 1], [2**20, count - 2, count - 1], [count - 1, 0, count - 2]]
    report = wb.diagnose((torch.zeros(1, 3).expand(count, 3), faces))
    assert report["duplicate_faces"].tolist() == [2]


def test_warnings_leave_a_mesh_ok():
    report = wb.diagnose((SQUARE, [[0, 1, 2], [1, 2, 0], [0, 0, 1]]))
    assert report.ok
    assert found(report) == {"degenerate_faces": [2], "duplicate_faces": [1]}


def test_leading_dimensions_are_items():
    verts = torch.tensor(SQUARE).float().repeat(2, 3, 1, 1).requires_grad_()
    verts = verts.index_put((torch.tensor(1), torch.tensor(2), torch.tensor(3)), torch.tensor(math.inf))
    report = wb.diagnose((verts, [[0, 1, 2], [0, 2, 3]]))
    assert (report.ok, report.bad_items, report[1].bad_items, report[0].ok) == (False, [(1, 2)], [2], True)
    assert found(report[1, 2]) == found(report[-1][-1]) == {"nonfinite_vertices": [3], "nonfinite_faces": [1]}
    assert "report[1, 2]" in str(report)


def test_packed_items_are_reported_in_their_own_numbering():
    report = wb.diagnose(wb.MeshBatch([wb.examples.sphere(0), one_of_each(), wb.examples.sphere(1)]))
    assert report.bad_items == [1]
    assert [found(item) for item in report] == [{}, found(wb.diagnose(one_of_each())), {}]


@pytest.mark.parametrize("shape", [(0, 3), (0, 5, 3), (2, 0, 3)])
def test_empty_input_has_no_defects(shape):
    report = wb.diagnose(torch.zeros(shape))
    assert report.ok
    assert "no defects" in report._repr_html_()


def test_text_and_html_say_what_each_defect_breaks_and_how_to_fix_it():
    report = wb.diagnose(one_of_each())
    for key, defect in DEFECTS.items():
        assert all(part in str(report) for part in (key, defect.breaks, defect.fix))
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
