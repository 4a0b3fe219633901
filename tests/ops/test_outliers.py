"""`find_outliers` against SciPy's neighbors and Open3D's filter."""

import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree

import workbench as wb


def sphere_points(count, seed=0):
    points = np.random.default_rng(seed).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def scan_with_strays():
    """3,000 points on a sphere, and then 60 in a box around it."""
    return np.concatenate([sphere_points(3000), np.random.default_rng(1).uniform(-2, 2, (60, 3))])


def plain_filter(points, k=16, sigma=2.0):
    spacings = cKDTree(points).query(points, k + 1)[0][:, 1:].mean(1)
    return spacings > spacings.mean() + sigma * spacings.std(ddof=1)


def found(points, *args, **options):
    return wb.find_outliers(torch.as_tensor(points), *args, **options).numpy()


@pytest.mark.parametrize(("k", "sigma"), [(16, 2.0), (1, 3.0), (40, 0.5), (8, 0.0)])
@pytest.mark.parametrize("points", [scan_with_strays(), sphere_points(2000)], ids=["strays", "clean"])
def test_without_a_distant_stray_it_is_the_plain_filter(points, k, sigma):
    assert np.array_equal(found(points, k, sigma=sigma), plain_filter(points, k, sigma))


@pytest.mark.slow
def test_it_agrees_with_open3d():
    open3d = pytest.importorskip("open3d")
    for far, options in ([], {}), ([[1e6, 0, 0]], {"robust": False}):
        points = np.array([*scan_with_strays(), *far])
        cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
        kept = cloud.remove_statistical_outlier(17, 2.0)[1]
        assert np.flatnonzero(~found(points, **options)).tolist() == kept


@pytest.mark.parametrize("distances", [[30], [1e6], [1e2, 1e4, 1e8, 1e16, 1e300], [1e3] * 5, [1.7e308]])
def test_distant_strays_hide_no_nearer_ones(distances):
    points = scan_with_strays()
    far = sphere_points(len(distances), seed=2) * np.array(distances)[:, None]
    mask = found(np.concatenate([points, far]))
    assert mask[len(points) :].all()
    assert np.array_equal(mask[: len(points)], plain_filter(points))


def test_a_distant_stray_in_a_clean_cloud_is_the_only_outlier():
    assert np.flatnonzero(found(np.array([*sphere_points(2000), [0, 50, 0]]))).tolist() == [2000]


def test_a_sparser_part_of_the_scene_is_no_stray():
    points = np.concatenate([sphere_points(700), 100 * sphere_points(300, seed=1) + 500])
    assert np.array_equal(found(points), plain_filter(points))


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (1, 5e6)])
def test_scale_and_offset_change_nothing(scale, offset):
    points = scan_with_strays()
    assert np.array_equal(found(points * scale + offset), plain_filter(points))


def test_a_heap_of_copies_does_not_count():
    points = scan_with_strays()
    mask = found(np.concatenate([points, np.full((9000, 3), 10.0)]))
    assert np.array_equal(mask, np.pad(plain_filter(points), (0, 9000)))


def test_even_clouds_and_tiny_ones_have_no_outliers():
    angles = torch.arange(500) * (2 * torch.pi / 500)
    ring = torch.stack([angles.cos(), angles.sin(), 0 * angles], 1)
    for points in ring, torch.zeros(40, 3), ring[:1], ring[:2]:
        assert not found(points).any()


def test_k_beyond_the_cloud_uses_all_other_points():
    points = np.array([*sphere_points(9), [0, 0, 20]])
    assert np.array_equal(found(points, 10**9), plain_filter(points, 9))
    assert np.array_equal(found(np.pad(points, ((0, 30), (0, 0))), lengths=10)[:10], plain_filter(points, 9))


def test_a_large_k_is_searched_in_parts_that_fit_in_memory(monkeypatch):
    held, points = [], scan_with_strays()
    monkeypatch.setattr("workbench.dispatch.neighbors.check_memory", lambda size, *_: held.append(size))
    mask = found(np.concatenate([np.full((5, 3), np.nan), points]), 2000, nan_policy="omit")
    assert np.array_equal(mask[5:], plain_filter(points, 2000))
    assert max(held) < 16 * 2000 * len(points)


def test_omitted_points_are_outliers_and_padding_is_not():
    points = scan_with_strays()
    padded = np.concatenate([points, np.full((5, 3), np.nan)])
    mask = found(padded[None], lengths=[len(points) + 2], nan_policy="omit")[0]
    assert mask.tolist() == [*plain_filter(points), True, True, False, False, False]


@pytest.mark.parametrize("options", [{"k": 0}, {"sigma": -1}, {"sigma": np.nan}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=f"find_outliers: {next(iter(options))} must be"):
        wb.find_outliers(torch.eye(3), **options)
