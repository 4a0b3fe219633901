"""`diagnose` finds NaN and infinity in the data that a mesh carries."""

import math

import torch

import workbench as wb
from tests.diagnostics.defective_meshes import listed_defects
from tests.diagnostics.solids import box


class TestData:
    def test_non_finite_vertex_data_is_a_warning_that_names_its_fields(self):
        data = {"opacity": torch.ones(8), "scale": torch.full((8, 3), 3e38), "sh": torch.ones(8, 2, 3)}
        data["opacity"][6], data["sh"][1, 0, 2] = math.nan, -math.inf
        report = wb.diagnose(wb.Mesh(box().verts, vertex_data=data))
        assert (report.ok, listed_defects(report)) == (True, {"nonfinite_data": [1, 6]})
        assert "In vertex_data['opacity'], vertex_data['sh']." in str(report)

    def test_bad_face_data_is_listed_at_the_corners_but_a_face_without_uvs_is_not(self):
        data = {"uv": torch.rand(12, 3, 2), "weight": torch.ones(12)}
        data["uv"][0], data["weight"][7] = math.nan, math.nan
        report = wb.diagnose(wb.Mesh(box().verts, box().faces, face_data=data))
        assert listed_defects(report) == {"nonfinite_data": sorted(box().faces[7].tolist())}
        assert "In face_data['weight']." in str(report)

    def test_the_filler_of_a_batch_does_not_count(self):
        heat = torch.ones(8).index_fill(0, torch.tensor(3), math.nan)
        hot = wb.Mesh(
            box().verts, box().faces, vertex_data={"heat": heat}, face_data={"flux": torch.ones(12)}
        )
        assert [listed_defects(item) for item in wb.diagnose(wb.MeshBatch([box(), hot]))] == [
            {},
            {"nonfinite_data": [3]},
        ]
