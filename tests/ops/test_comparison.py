import math

import numpy as np
import pytest
import torch
import trimesh

import workbench as wb
from tests.ops.shapes import assert_near, crumpled, doubles, grid, with_extra

SQUARE = grid(2)


def figures(comparison):
    return torch.stack(comparison[:4], -1)


def distances_to(mesh, points):
    """By trimesh, from every triangle."""
    triangles = mesh.verts[mesh.faces].numpy()
    repeated = np.repeat(points, len(triangles), 0)
    nearest = trimesh.triangles.closest_point(np.tile(triangles, (len(points), 1, 1)), repeated)
    return np.linalg.norm(nearest - repeated, axis=1).reshape(len(points), -1).min(1)


@pytest.mark.usefixtures("backend")
def test_a_tilted_square_has_the_figures_of_the_integrals():
    angle = math.radians(20)
    x, y, _ = SQUARE.verts.T
    tilted = SQUARE.with_verts(torch.stack([x * math.cos(angle), y, x * math.sin(angle)], 1))
    found, height = wb.compare(tilted, SQUARE, samples=5000), math.sin(angle)
    assert_near(figures(found), [height / 2, height / math.sqrt(3), height, 20], 1e-3)
    assert_near(found.distances, x * height)


def test_unrelated_meshes_agree_with_trimeshs_samples_and_distances():
    a, b = crumpled(4), crumpled(5)
    found = wb.compare(a, b, samples=5000)
    both = np.concatenate(
        [
            distances_to(other, trimesh.sample.sample_surface(own.to_trimesh(), 2000, seed=0)[0])
            for own, other in [(a, b), (b, a)]
        ]
    )
    assert found.mean.item() == pytest.approx(both.mean(), rel=0.05)
    assert found.rms.item() == pytest.approx(np.sqrt(np.square(both).mean()), rel=0.05)
    largest = max(both.max(), distances_to(a, b.verts.numpy()).max())
    assert found.hausdorff.item() == pytest.approx(largest)
    assert_near(found.distances, distances_to(b, a.verts.numpy()))
    assert_near(figures(wb.compare(b, a, samples=5000)), figures(found))


def test_a_hole_counts_by_its_inradius_unless_only_one_way_is_measured():
    whole = grid(4)
    holed = wb.Mesh(whole.verts, torch.cat([whole.faces[:8], whole.faces[9:]]))
    found = wb.compare(holed, whole, samples=2000)
    inradius = 1 - math.sqrt(0.5)
    assert inradius * 0.995 < found.hausdorff <= inradius + 1e-12
    assert not found.distances.any()
    assert_near(figures(wb.compare(holed, whole, samples=2000, one_way=True)), [0, 0, 0, 0])


def test_a_spike_too_thin_to_be_sampled_counts_and_an_unused_vertex_does_not():
    mesh = with_extra(SQUARE, [[0, 0, 3], [1e-9, 0, 0], [0, 0, 50]], [[0, 4, 5]])
    found = wb.compare(mesh, SQUARE, samples=100)
    assert (found.hausdorff, found.distances[-1]) == (3, 50)


def test_a_mesh_that_is_inside_out_differs_only_by_its_normals():
    flipped = wb.Mesh(SQUARE.verts, SQUARE.faces.flip(1))
    assert_near(figures(wb.compare(flipped, SQUARE, samples=100)), [0, 0, 0, 180])


def test_float32_far_from_the_origin_has_no_error_against_itself():
    mesh = crumpled().with_verts((crumpled().verts + 1e5).float())
    found = wb.compare(mesh, mesh, samples=500)
    assert found.hausdorff.dtype == torch.float32
    assert found.hausdorff < 1e-9


def test_one_mesh_is_compared_with_each_of_a_ragged_batch_of_references():
    references = [crumpled(3), crumpled(4)]
    found = wb.compare(SQUARE, wb.MeshBatch(references), samples=200)
    for item, reference in enumerate(references):
        alone = wb.compare(SQUARE, reference, samples=200)
        assert_near(figures(found)[item], figures(alone))
        assert_near(found.distances[item], alone.distances)


def test_an_error_names_the_argument_at_fault():
    with pytest.raises(wb.GeometryError, match="reference has 1 non-finite"):
        wb.compare(SQUARE, with_extra(SQUARE, [[math.nan, 0, 0]]))
    with pytest.raises(ValueError, match=r"point cloud.*wb\.chamfer"):
        wb.compare(SQUARE, doubles(np.eye(3)))
    with pytest.raises(MemoryError):
        wb.compare(SQUARE, SQUARE, samples=10**13)
