"""What a notebook shows for a bare mesh."""

import re
from html import unescape

import pytest
import torch
from torch.utils._pytree import tree_map

import workbench as wb


def summary(mesh):
    return unescape(" ".join(re.sub(r"<[^>]*>", " ", mesh._repr_html_()).split()))


def test_a_valid_mesh_has_its_size_and_extent():
    mesh = wb.Mesh(torch.tensor([[0, 0, 0], [3, 0, 0], [0, 4.0, -1]], requires_grad=True), [[0, 1, 2]])
    assert (
        summary(mesh) == "Mesh 3 vertices, 1 face, float32, cpu, requires grad x 0 to 3, y 0 to 4, z -1 to 0"
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
def test_nan_and_invalid_indices_are_flagged(dtype, bad):
    mesh = wb.Mesh(torch.tensor([[0, 0, 0], [9, bad, 9], [1, 1, 1]], dtype=dtype), [[0, 1, 2], [0, 1, 3]])
    assert "1 NaN or infinite vertex (1); 1 face with an invalid index (1)" in summary(mesh)
    assert "x 0 to 1," in summary(mesh)


def test_a_batch_names_the_items():
    verts = torch.zeros(2, 3, 5, 3)
    verts[1, 2, :2] = torch.nan
    assert "batch of 2 x 3, 5 points each" in summary(wb.Mesh(verts))
    assert "2 NaN or infinite vertices in item (1, 2)" in summary(wb.Mesh(verts))
    packed = wb.MeshBatch([verts[0, 0], (verts[1, 2], [[0, 1, 5]]), verts[1, 2]])
    assert "4 NaN or infinite vertices in items 1, 2; 1 face with an invalid index in item 1" in summary(
        packed
    )


def test_a_georeferenced_extent_keeps_its_digits():
    assert "x 5000000.25 to 5000001.5," in summary(
        wb.Mesh(torch.tensor([[0.25], [1.5]]).double().expand(2, 3) + 5e6)
    )


def test_it_needs_no_values():
    assert (
        summary(wb.Mesh(torch.empty(10**10, 3, device="meta"))) == "Mesh 10,000,000,000 points, float32, meta"
    )
    assert "0 points" in summary(wb.MeshBatch([]))
    assert "3 NaN" in summary(wb.Mesh(torch.full((3, 3), torch.nan)))
    assert "1 face with an invalid index" in summary(wb.Mesh(torch.empty(0, 3), [[0, 1, 2]]))
    assert tree_map(lambda x: x.shape, wb.examples.sphere(0))._repr_html_() is None


def test_names_stay_text():
    mesh = wb.Mesh(torch.zeros(1, 3), vertex_data={"<img src=x>": [1]})
    assert "<img" not in mesh._repr_html_()
    assert "Vertex data: <img src=x>" in summary(mesh)
