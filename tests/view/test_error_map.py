import re

import numpy as np
import pytest
import torch

import workbench as wb
from tests.ops.shapes import grid
from tests.view.looking import card, click, color_values, text

FLOOR = grid(4)


def ramp(slope):
    """Each vertex is `slope` times its x above the floor."""
    return FLOOR.with_verts(FLOOR.verts + slope * FLOOR.verts[:, :1] * torch.tensor([0, 0, 1]))


def compared(mesh, reference=FLOOR):
    return wb.compare(mesh, reference, samples=500, one_way=True)


def test_the_colors_are_the_distances_and_the_figures_are_listed():
    viewer = wb.show(compared(ramp(1)))
    np.testing.assert_allclose(color_values(viewer)[0], FLOOR.verts[:, 0], atol=0.02)
    assert "Hausdorff 3 Normal error 45°" in text(viewer)
    assert "Distance to the reference" in text(viewer)
    click(viewer, 8)
    assert "Distance 2" in card(viewer)


def test_comparisons_share_one_scale_and_each_lists_its_figures_by_name():
    viewer = wb.show({"low": compared(ramp(1)), "high": compared(ramp(2))}, layout="grid")
    assert color_values(viewer)[1:] == (0, 6)
    assert re.search("low Mean .* Hausdorff 3 .* high Mean .* Hausdorff 6 ", text(viewer))


@pytest.mark.parametrize("kind", ["ragged", "stacked", "references"])
def test_each_item_of_a_batch_has_its_own_map_and_figures(kind):
    meshes = [ramp(1), ramp(2)]
    if kind == "references":
        lowered = FLOOR.verts - torch.tensor([[[0, 0, 0]], [[0, 0, 3]]])
        comparison = compared(meshes[0], FLOOR.with_verts(lowered))
    elif kind == "ragged":
        comparison = compared(wb.MeshBatch(meshes))
    else:
        comparison = compared(FLOOR.with_verts(torch.stack([mesh.verts for mesh in meshes])))
    viewer = wb.show(comparison)
    viewer.item = 1
    assert "Hausdorff 6 " in text(viewer)
    assert color_values(viewer)[2] == 6


def test_values_come_before_the_map_and_other_vertices_end_it():
    viewer = wb.show(compared(ramp(1)), values={"own": FLOOR.verts[:, 1] / 7})
    assert viewer.quantity == "own"
    viewer.quantity = "Distance"
    viewer.update(FLOOR.verts)
    assert "Hausdorff" not in text(viewer)
    assert viewer.quantity is None
