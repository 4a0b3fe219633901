"""Training runs, made up and real, for a recorder to judge."""

import torch

import workbench as wb

BALL = wb.examples.sphere(1)


def recorded_run(sizes=None, losses=None, grads=None, **options):
    """A recorder that has seen these mesh sizes, losses and gradient sizes."""
    recorder, count = wb.Recorder(**options), len(sizes or losses or grads)
    for size, loss, grad in zip(*(x or [1.0] * count for x in (sizes, losses, grads)), strict=True):
        verts = (BALL.verts * size).requires_grad_()
        verts.grad = torch.full_like(verts, grad)
        recorder.log(BALL.with_verts(verts), loss)
    return recorder


def fit(make_optimizer, *, offset, steps, rate=lambda step: 1.0, dtype=torch.float32):
    """A recorder of a real fit of the ball to itself, from vertices that are about `offset` away."""
    target = BALL.verts.to(dtype)
    verts = (target + offset * torch.randn_like(target)).requires_grad_()
    optimizer, recorder = make_optimizer([verts]), wb.Recorder(max_steps=8)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = (verts - target).square().sum()
        loss.backward()
        recorder.log(verts, loss)
        optimizer.step()
        schedule.step()
    return recorder
