"""The defects of the public test data, against each folder's expected.json."""

import json

import pytest

import workbench as wb
from tests.diagnostics.defective_meshes import listed_defects
from tests.diagnostics.defects.oracle import naive_defects


def entries(folder, field):
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    chosen = [(folder / name, entry) for name, entry in expected.items() if field in entry]
    assert chosen
    return chosen


def test_real_models_have_their_known_defects_and_no_outliers(shared_data):
    for path, entry in entries(shared_data / "models", "defects"):
        report = wb.diagnose(path)
        assert {key: len(report[key]) for key in entry["defects"]} == entry["defects"], path
        assert report.ok == (entry["defects"].get("nonfinite_vertices", 0) == 0), path
        assert len(report["far_vertices"]) == 0, path


def test_the_defects_written_into_the_pyramids_are_found(own_data):
    for path, entry in entries(own_data / "typed", "xyz"):
        if all(len(polygon) == 3 for polygon in entry["polygons"]):
            expected = naive_defects(
                [[float(x) for x in vertex] for vertex in entry["xyz"]], entry["polygons"]
            )
            mesh = wb.load(path, weld=False)
            # An STL file is all seams, which the loops know nothing of.
            report = wb.diagnose((mesh.verts, mesh.faces) if path.suffix.lower() == ".stl" else mesh)
            assert {key: report[key].tolist() for key in expected} == expected, path


@pytest.mark.parametrize("name", ["cycloidal.ply", "ADIS16480.STL"])
def test_real_cad_parts_can_be_made_manifold(shared_data, name):
    fix = [
        "degenerate_faces",
        "duplicate_faces",
        "nonmanifold_edges",
        "nonmanifold_vertices",
        "flipped_faces",
    ]
    repaired = wb.repair(wb.load(shared_data / "models" / name), fix=fix)
    assert not listed_defects(wb.diagnose(repaired.mesh)).keys() & fix
