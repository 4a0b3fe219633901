"""Data-parallel training gives the gradient that one process would."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import workbench as wb

ITEMS, SAMPLES = 4, 200


class Deformer(torch.nn.Module):
    """Predicts a mesh from a code, smooths it with a learnt lam, and compares its samples with a target."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.sphere = wb.examples.sphere(2).to(torch.float64)
        self.offsets = torch.nn.Linear(4, self.sphere.verts.numel(), dtype=torch.float64)
        self.lam = torch.nn.Parameter(torch.tensor(0.5, dtype=torch.float64))

    def forward(self, codes, uniforms, targets):
        mesh = self.sphere.with_verts(self.sphere.verts + 0.1 * self.offsets(codes).view(len(codes), -1, 3))
        smooth = wb.taubin_smooth(mesh, lam=self.lam, steps=3)
        return wb.chamfer(wb.sample_surface(smooth, SAMPLES, uniforms=uniforms), targets)


def data():
    generator = torch.Generator().manual_seed(1)
    shapes = (ITEMS, 4), (ITEMS, SAMPLES, 3), (ITEMS, 300, 3)
    return [torch.rand(shape, dtype=torch.float64, generator=generator) for shape in shapes]


def train(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(seconds=120), world_size=2, rank=rank)
    model = DistributedDataParallel(Deformer())
    model(*(x.chunk(2)[rank] for x in data())).backward()
    torch.save([parameter.grad for parameter in model.parameters()], f"{folder}/{rank}.pt")
    dist.destroy_process_group()


@pytest.mark.slow
def test_two_gloo_processes_give_the_single_process_gradient(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if torch.backends.mps.is_built() else "lo")
    torch.multiprocessing.spawn(train, (tmp_path,), nprocs=2)
    model = Deformer()
    model(*data()).backward()
    expected = [parameter.grad for parameter in model.parameters()]
    assert all(gradient.any() for gradient in expected)
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected, rtol=1e-10, atol=1e-14)
