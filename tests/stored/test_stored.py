"""What was stored with each release still opens, whole."""

from pathlib import Path

import pytest
import torch

import workbench as wb
from tests.stored.make import FACES, HEAT, SAVED_FORMATS, SQUARE, VERTS, operator_schemas

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/*.pt"))
every_release = pytest.mark.parametrize("release", RELEASES)
since_0_2_0 = pytest.mark.parametrize("release", RELEASES[1:])


def load(release):
    return torch.load(HERE / release / "objects.pt", weights_only=False)


def test_this_version_has_its_files():
    assert (HERE / wb.__version__).is_dir(), "run python -m tests.stored.make"


@every_release
def test_exported_programs_find_their_operators(release):
    assert set((HERE / release / "operators.txt").read_text().splitlines()) <= set(operator_schemas())


@every_release
def test_meshes_come_back(release):
    stored = load(release)
    for mesh in stored["mesh"], stored["batch"][1]:
        torch.testing.assert_close(mesh.verts, torch.tensor(VERTS), equal_nan=True)
        assert (mesh.faces.tolist(), mesh.vertex_data["heat"].tolist()) == (FACES, HEAT)
    assert (stored["batch"].num_verts.tolist(), stored["batch"][0].vertex_data) == ([3, 4], {})
    assert (
        stored["meshes"].verts_padded().tolist() == stored["clouds"].points_padded().tolist() == [VERTS[:3]]
    )
    assert stored["meshes"].faces_packed().tolist() == FACES


@every_release
def test_results_come_back(release):
    stored = load(release)
    for found in stored["neighbours"], stored["index"].knn([[4.0, 3, 0]], 1):
        assert (found.dists.tolist(), found.idx.tolist()) == ([[3]], [[1]])
    assert (stored["closest"].points.tolist(), stored["closest"].dists.tolist()) == ([[1, 1, 0]], [5])
    assert stored["samples"].points.tolist() == [[1, 2, 0]]
    assert stored["samples"].interpolate([0.0, 4, 8]).tolist() == [5]


@every_release
def test_diagnoses_come_back(release):
    stored = load(release)
    assert (stored["report"].ok, stored["report"]["nonfinite_vertices"].tolist()) == (False, [3])
    assert stored["report"].keys() == wb.diagnose(stored["mesh"]).keys()
    assert stored["repaired"].vertex_map.tolist() == [0, 1, 2]
    assert str(stored["repaired"]) == str(wb.repair(stored["mesh"]))
    assert stored["flow"].terms["size"].tolist() == (2 * torch.tensor(VERTS[:3])).tolist()
    recorder = stored["recorder"]
    recorder.log(VERTS[:3], 1.0)
    assert (recorder.steps, recorder.first_bad, recorder[1].losses) == ([0, 1, 2], 1, {"loss": 3.0})
    for name in "report", "flow", "recorder":
        assert wb.show(stored[name]).error is None


@since_0_2_0
def test_seams_and_face_data_come_back_from_pickles_and_files(release):
    files = [wb.load(HERE / release / f"square.{suffix}") for suffix in SAVED_FORMATS]
    for mesh in torch.load(HERE / release / "objects.pt", weights_only=True)["square"], *files:
        assert (mesh.verts.tolist(), mesh.faces.tolist()) == (SQUARE, [[0, 1, 2], [3, 4, 5]])
        assert mesh.seams.tolist() == [0, 1, 2, 2, 1, 5]
        assert (mesh.vertex_data["heat"].tolist(), mesh.face_data["part"].tolist()) == ([*range(6)], [7, 9])


@since_0_2_0
def test_comparisons_and_alignments_come_back(release):
    stored = load(release)
    assert (stored["comparison"].hausdorff.item(), stored["comparison"].distances.tolist()) == (2, [2] * 6)
    torch.testing.assert_close(stored["alignment"].RTs.T, torch.full((1, 3), 0.5))
