"""Every public model, as it is and as trimesh saves it, goes through the whole job with default settings.

trimesh is the independent reader, and SciPy the independent smoother.
"""

import shutil
from typing import NamedTuple

import numpy as np
import pytest
import torch
import trimesh
from scipy import sparse
from scipy.spatial import KDTree

import workbench as wb

MESHES = [
    "spot_control_mesh.obj",
    "spot_low_resolution.obj",
    "wingnut.obj",
    "plane_holes.obj",
    "spot.obj",
    "nefertiti-lowres.obj",
    "cycloidal.ply",
    "ADIS16480.STL",
]
CLOUDS = ["samp11-utm.pcd", "capture0001.pcd"]


class Seen(NamedTuple):
    """A file as trimesh reads it, corner by corner, so that no numbering matters."""

    corners: np.ndarray  # (F, 3, 3)
    uv: np.ndarray | None  # (F, 3, 2)
    colors: np.ndarray | None  # (F, 3, 3), from 0 to 255


def read_independently(path):
    parts = trimesh.load_scene(path, process=False).dump()
    uv, colors = [], []
    for part in parts:
        visual = part.visual
        if getattr(visual, "uv", None) is not None:
            uv.append(visual.uv[part.faces])
        if visual.kind == "face":
            colors.append(visual.face_colors[:, None, :3].repeat(3, 1))
        elif visual.kind == "vertex":
            colors.append(visual.vertex_colors[part.faces][..., :3])
    corners = np.concatenate([part.triangles for part in parts])
    return Seen(corners, *(np.concatenate(found) if found else None for found in (uv, colors)))


def corners_of(mesh):
    return mesh.verts.double()[mesh.faces].numpy()


def area(corners):
    return np.linalg.norm(np.cross(*(corners[:, 1:] - corners[:, :1]).swapaxes(0, 1)), axis=1).sum() / 2


def weld(corners):
    verts, faces = np.unique(corners.reshape(-1, 3) + 0.0, axis=0, return_inverse=True)
    return verts, faces.reshape(-1, 3)


def edges_and_uses(faces):
    sides = np.sort(np.stack([faces, np.roll(faces, -1, 1)], -1).reshape(-1, 2), 1)
    return np.unique(sides[sides[:, 0] != sides[:, 1]], axis=0, return_counts=True)


def open_edges(corners):
    return int((edges_and_uses(weld(corners)[1])[1] == 1).sum())


def taubin(verts, edges):
    links = sparse.coo_array((np.ones(len(edges)), edges.T), shape=(len(verts),) * 2)
    links = ((links + links.T) > 0).astype(float)
    for rate in (0.5, -0.53) * 10:
        verts = verts + rate * (links @ verts / links.sum(1)[:, None] - verts)
    return verts


def as_set(values):
    return np.unique(values.reshape(-1, values.shape[-1]), axis=0)


def assert_same_points(actual, expected, tolerance):
    """In any order, since each reader triangulates polygons and orders parts in its own way."""
    for a, b in (actual, expected), (expected, actual):
        assert KDTree(as_set(a)).query(as_set(b))[0].max() <= tolerance


def test_no_model_is_left_out(shared_data):
    assert {path.name for path in (shared_data / "models").iterdir()} == {*MESHES, *CLOUDS, "expected.json"}


@pytest.mark.slow
@pytest.mark.parametrize("form", ["as it is", "glb", "stl"])
@pytest.mark.parametrize("name", MESHES)
def test_a_mesh_survives_the_whole_job(name, form, shared_data, tmp_path):
    original = shared_data / "models" / name
    path = tmp_path / (name if form == "as it is" else f"model.{form}")
    if form == "as it is":
        shutil.copyfile(original, path)
    else:
        resaved = trimesh.load_mesh(original, process=False)
        if resaved.visual.kind == "texture":  # Without the placeholder image, which we could not write back.
            resaved.visual.material = trimesh.visual.material.PBRMaterial()
        resaved.export(path)
    before = read_independently(path)
    rounding = np.abs(before.corners).max() * 2**-23

    mesh = wb.load(path)
    assert len(mesh.faces) == len(before.corners)
    assert_same_points(corners_of(mesh), before.corners, rounding)
    has_polygons = name == "spot_control_mesh.obj" and form == "as it is"
    assert area(corners_of(mesh)) == pytest.approx(area(before.corners), rel=0.02 if has_polygons else 1e-6)

    report = wb.diagnose(mesh)
    assert report.ok
    assert len(report["boundary_edges"]) == open_edges(before.corners)

    repaired = wb.repair(mesh).mesh
    assert open_edges(corners_of(repaired)) <= open_edges(before.corners)
    assert area(corners_of(repaired)) == pytest.approx(area(corners_of(mesh)), rel=1e-5)

    smooth = wb.taubin_smooth(repaired)
    verts, faces = weld(corners_of(repaired))
    expected = taubin(verts, edges_and_uses(faces)[0])[faces]
    assert torch.equal(smooth.faces, repaired.faces)
    np.testing.assert_allclose(corners_of(smooth), expected, rtol=0, atol=10 * rounding)

    samples = wb.sample_surface(smooth, 20_000)
    picked = expected[samples.face_idx]
    np.testing.assert_allclose(
        samples.points, (picked * samples.bary.numpy()[..., None]).sum(1), rtol=0, atol=20 * rounding
    )
    half = len(expected) // 2
    share = area(expected[:half]) / area(expected)
    assert (samples.face_idx < half).double().mean().item() == pytest.approx(share, abs=0.015)

    wb.save(smooth, path)
    after, again = read_independently(path), wb.load(path)
    assert_same_points(after.corners, corners_of(smooth), rounding)
    assert area(after.corners) == pytest.approx(area(expected), rel=1e-5)
    assert open_edges(after.corners) <= open_edges(before.corners)
    assert_same_points(corners_of(again), corners_of(smooth), 0)
    assert len(wb.diagnose(again)["boundary_edges"]) == open_edges(after.corners)
    for old, new, tolerance in (before.uv, after.uv, 1e-6), (before.colors, after.colors, 0):
        assert (old is None) == (new is None)
        if old is not None:
            assert_same_points(new, old, tolerance)
    if path.suffix.lower() != ".stl":
        for part in "faces", "vertex_data", "face_data":
            torch.testing.assert_close(getattr(again, part), getattr(smooth, part), rtol=0, atol=1e-6)
        assert again.metadata == mesh.metadata
        assert (again.vertex_data.keys(), again.face_data.keys()) == (
            mesh.vertex_data.keys(),
            mesh.face_data.keys(),
        )


@pytest.mark.slow
@pytest.mark.parametrize("form", ["as it is", "glb"])
@pytest.mark.parametrize("name", CLOUDS)
def test_a_cloud_survives_the_whole_job(name, form, shared_data, tmp_path):
    """STL holds no points, and trimesh reads no PCD, so the result is saved as PLY or GLB."""
    cloud, path = wb.load(shared_data / "models" / name), tmp_path / "cloud.ply"
    finite = cloud.verts[cloud.verts.isfinite().all(1)].double().numpy()
    if form == "glb":
        trimesh.PointCloud(finite).export(tmp_path / "given.glb")
        cloud, path = wb.load(tmp_path / "given.glb"), tmp_path / "cloud.glb"
    assert len(wb.diagnose(cloud)["nonfinite_vertices"]) == len(cloud.verts) - len(finite)

    repaired = wb.repair(cloud).mesh
    assert np.array_equal(repaired.verts, finite)

    smooth = wb.taubin_smooth(repaired, k=16)
    near = wb.knn(repaired, repaired, 16, exclude_self=True)  # Among ties, any tree may choose otherwise.
    np.testing.assert_allclose(near.dists, KDTree(finite).query(finite, 17)[0][:, 1:], rtol=1e-6)
    expected = taubin(finite, np.stack([np.arange(len(finite)).repeat(16), near.idx.flatten()], 1))
    spacing = np.spacing(np.abs(finite).max(0).astype(np.float32))
    assert (
        np.abs(smooth.verts.numpy() - expected) <= np.maximum(0.501 * spacing, 2e-6 * np.ptp(finite, 0))
    ).all()

    picks = wb.farthest_points(smooth, 200)
    spread = smooth.verts.double().numpy()
    gaps = KDTree(spread[picks[:-1]]).query(spread)[0]
    assert gaps[picks[-1]] == pytest.approx(gaps.max(), rel=1e-6)

    wb.save(smooth, path)
    assert np.array_equal(trimesh.load_scene(path, process=False).dump()[0].vertices, spread)
    again = wb.load(path)
    assert np.array_equal(again.verts, spread)
    torch.testing.assert_close(again.vertex_data, smooth.vertex_data)
