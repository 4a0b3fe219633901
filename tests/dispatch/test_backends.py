from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import workbench as wb
from tests.ops.shapes import tetrahedron
from workbench.cpu import smoothing as cpu
from workbench.cpu import vertex_losses
from workbench.dispatch.backends import backend_for
from workbench.portable import smoothing as portable

CPU = torch.device("cpu")


@pytest.fixture
def calls(monkeypatch):
    """The backend of each Laplacian so far."""
    names = []
    kernels = {"cpu": (vertex_losses, "laplacian_terms"), "portable": (portable, "laplacian")}
    for name, (module, kernel) in kernels.items():
        original = getattr(module, kernel)
        monkeypatch.setattr(module, kernel, lambda *a, f=original, n=name: names.append(n) or f(*a))
    return names


def test_the_device_chooses_unless_a_backend_is_named(calls):
    wb.laplacian_loss(tetrahedron())
    with wb.use_backend("portable"):
        wb.laplacian_loss(tetrahedron())
        with wb.use_backend("cpu"):
            wb.laplacian_loss(tetrahedron())
        wb.laplacian_loss(tetrahedron())
    assert calls == ["cpu", "portable", "cpu", "portable"]


def test_a_backward_pass_uses_the_backend_of_its_forward_pass(calls):
    mesh = tetrahedron()
    mesh.verts.requires_grad_()
    with wb.use_backend("portable"):
        loss = wb.laplacian_loss(mesh)
    loss.backward()
    assert calls == ["portable", "portable"]


def test_the_choice_ends_with_its_block_even_on_an_error():
    with pytest.raises(ZeroDivisionError), wb.use_backend("portable"):
        raise ZeroDivisionError
    assert backend_for(CPU) == "cpu"


def test_the_choice_does_not_reach_a_thread_that_is_already_running():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with wb.use_backend("portable"):
            assert pool.submit(backend_for, CPU).result() == "cpu"


def test_an_unknown_backend_is_refused_at_once():
    with pytest.raises(ValueError, match=r"no backend 'numba'.*'portable'"):
        wb.use_backend("numba")


def test_the_cpu_kernels_refuse_another_device_rather_than_fall_back():
    with pytest.raises(RuntimeError, match="takes CPU tensors, but this one is on meta"):
        cpu.laplacian(torch.empty(1, 4, 3, device="meta"), (), None)
