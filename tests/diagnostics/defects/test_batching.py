"""Packing the items of a batch changes no report, and adds no operator calls."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import workbench as wb
from tests.diagnostics.defective_meshes import corrupted_sphere, listed_defects, with_every_defect
from tests.diagnostics.solids import box, flat_shaded


class TestManyItems:
    def test_each_gets_the_report_that_it_gets_alone(self):
        items = [
            with_every_defect(),
            box().to(torch.float32),
            flat_shaded(corrupted_sphere(0)),
            wb.Mesh(torch.zeros(0, 3)),
        ]
        for count in range(1, 60):
            # Heavy tails, and points piled on the median, reach every rule for far vertices.
            points = torch.randn(count, 3) * torch.randn(count, 1).mul(count % 7).exp()
            items += [wb.Mesh(points * (torch.rand(count, 1) > count % 3 / 4))]
        items *= 2
        alone = [listed_defects(wb.diagnose(item)) for item in items[: len(items) // 2]]
        assert sum("far_vertices" in defects for defects in alone) > 10
        assert [listed_defects(report) for report in wb.diagnose(wb.MeshBatch(items))] == 2 * alone

    def test_a_face_that_points_into_the_next_item_is_invalid(self):
        batch = wb.MeshBatch([box(), box()])
        batch.faces[3, 0] = 9
        assert wb.diagnose(batch)[0]["invalid_index_faces"].tolist() == [3]

    @pytest.mark.parametrize("function", [wb.diagnose, wb.repair])
    def test_more_items_take_no_more_operators(self, function):
        class Counter(TorchDispatchMode):
            calls = 0

            def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
                self.calls += 1
                return operator(*args, **kwargs or {})

        def calls(count):
            batch = wb.MeshBatch([wb.examples.sphere(0)] * count)
            with Counter() as counter:
                str(function(batch))
            return counter.calls

        assert calls(200) == calls(20)
