import numpy as np
import pytest
import torch

from tests.io.samples import npy, rows

UTM, OTHER_SITE = np.array([512_700.0, 5_403_500, 300]), np.array([18_000.0, 24_000, 40])


def cube(size, seed=0):
    return np.random.default_rng(seed).random((size, 3))


def two_sites(first, second):
    return np.vstack([cube(first) * 5 + UTM, cube(second, 1) * 5 + UTM + OTHER_SITE])


def sphere(size):
    points = np.random.default_rng(0).normal(size=(size, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def circle(size):
    angles = np.arange(size) * 2 * np.pi / size
    return np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])


DEGREES = cube(400) * [1e-3, 1e-3, 60] + [11.57, 48.13, 500]
WIDE = {
    "two sites": two_sites(200, 200),
    "two sites of four points": two_sites(4, 4),
    "two sites, shuffled and with holes": np.random.default_rng(0).permutation(
        np.vstack([two_sites(300, 300), np.zeros((900, 3)), np.full((9, 3), np.nan)])
    ),
    "forty sites": (cube(800).reshape(40, 20, 3) * 5 + cube(40, 1)[:, None] * 2e5 + UTM).reshape(-1, 3),
    "one site in local coordinates": np.vstack([cube(900) * 5, cube(100) * 5 + UTM]),
    "a road of 60 km": cube(20_000) * [5, 60_000, 1] + UTM,
    "degrees": DEGREES,
    "latitude first, in the south-west": DEGREES[:, [1, 0, 2]] * [-1, -1, 1],
    "two sites in degrees": np.vstack([DEGREES, DEGREES + np.array([0.4, 0.3, 90])]),
    "large integers": (cube(50) * 2e9).round(),
}
ORDINARY = {
    "a dense scan": sphere(200_000),
    "a dense curve": circle(200_000),
    "millimeters": sphere(2000) * 80 + [300, 200, 1000],
    "a floor": cube(2000) * [10, 10, 1e-9] + [0, 0, 100.1],
    "a wall": cube(50_000) * [2, 0, 3] + [20.1, 20.1, 0],
    "a needle": cube(2000) * [0.01, 0.01, 100],
    "exact copies": sphere(300).repeat(24, axis=0),
    "near copies": sphere(300).repeat(6, axis=0) + cube(1800) * 1e-9,
    "two parts": np.vstack([sphere(2000), sphere(2000) + 100]),
    "small integers": (cube(2000) * 2**24).round(),
    "rounded already": two_sites(200, 200).astype(np.float32).astype(float),
}


@pytest.mark.parametrize("name", WIDE)
def test_points_that_are_too_close_for_float32_keep_every_digit(read, name):
    points = WIDE[name]
    for cloud in read("npy", npy(points)), read("xyz", rows(points.tolist())):
        torch.testing.assert_close(cloud.verts, torch.from_numpy(points), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_models_are_float32(read, name):
    assert read("npy", npy(ORDINARY[name])).verts.dtype == torch.float32


def test_a_large_file_is_judged_whatever_the_order_of_its_points(read):
    sites = cube(10_000, 1)[:, None] * [4e5, 4e5, 100] + UTM
    points = (sites + cube(120_000).reshape(-1, 12, 3) * 5).reshape(-1, 3)
    assert read("npy", npy(points)).verts.dtype == torch.float64


def test_integer_arrays_and_the_items_of_a_batch_are_judged_too(read):
    points = np.int32([[410_000_000, 0, 0], [410_000_003, 0, 0], [-410_000_010, 7, 0]])
    assert read("npy", npy(points)).verts.tolist() == points.tolist()
    batch = np.stack([cube(400), WIDE["two sites"]])
    assert read("npy", npy(batch)).verts.tolist() == batch.tolist()


def test_time_stamps_of_two_days_far_apart_keep_their_fractions(read):
    times = np.concatenate([np.arange(20) / 8 + 4e8, np.arange(20) / 8 + 4.3e8]).tolist()
    cloud = read("csv", "x,y,z,time,error\n" + "".join(f"0,0,0,{t},{t % 1 / 3}\n" for t in times))
    assert (cloud.vertex_data["time"].tolist(), cloud.vertex_data["error"].dtype) == (times, torch.float32)
