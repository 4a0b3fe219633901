"""Calls and checks that the tests of fallbacks share."""

import warnings

import pytest
import torch

import workbench as wb
from tests.cuda.support import DEVICE

LINE = torch.tensor([[0.0], [1.0], [2.0], [10.0]], device=DEVICE)


SURROUNDINGS = {
    "vmap of grad": lambda f, x: torch.vmap(torch.func.grad(lambda x: f(x).sum()))(x[None]),
    "compile": lambda f, x: torch.compile(f, backend="aot_eager", fullgraph=True)(x),
    "autocast": lambda f, x: torch.autocast(DEVICE.type)(f)(x),
    "inference_mode": lambda f, x: torch.inference_mode()(f)(x),
    "trace_nan": lambda f, x: wb.trace_nan()(f)(x),
}


def use_everything():
    assert wb.knn(LINE[2:], LINE, 2).idx.tolist() == [[2, 1], [3, 2]]
    assert wb.PointIndex(LINE).knn(LINE[:1], 1).idx.tolist() == [[0]]
    assert wb.farthest_points(LINE, 2, start=2).tolist() == [2, 3]
    mesh = wb.Mesh(4 * torch.eye(3), [[0, 0, 1], [0, 1, 2]]).to(DEVICE)
    assert wb.laplacian_smooth(mesh, steps=1).verts[0].tolist() == [2, 1, 1]
    assert wb.sample_surface(mesh, 2).face_idx.tolist() == [1, 1]


def warnings_of(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
        call()
    return [str(warning.message) for warning in caught if "workbench" in str(warning.message)]


def assert_falls_back_once(reason):
    (message,) = warnings_of(use_everything)
    assert reason in message
    with wb.use_backend("cuda"), pytest.raises(RuntimeError, match=reason):
        use_everything()


def failing(error):
    def fail(*args, **options):
        raise error

    return fail
