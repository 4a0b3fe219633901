"""UniformAdam against the paper's formula and torch's Adam, and as a `torch.optim.Optimizer`."""

import io

import numpy as np
import pytest
import torch

import workbench as wb

GRADS = torch.randn(12, 5, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def descend(optimizer, grads, scheduler=None):
    (x,) = optimizer.param_groups[0]["params"]
    for grad in grads:
        x.grad = grad.to(x.dtype).clone()
        optimizer.step()
        if scheduler is not None:
            scheduler.step()
    return x.detach()


def zeros(*shape, dtype=torch.float64):
    return torch.zeros(shape, dtype=dtype, requires_grad=True)


def test_steps_are_those_of_the_paper():
    x = first = second = np.zeros((5, 3))
    for step, grad in enumerate(GRADS.numpy(), 1):
        first, second = 0.8 * first + 0.2 * grad, 0.9 * second + 0.1 * grad**2
        x = x - 0.1 * first / (1 - 0.8**step) / (np.sqrt(second / (1 - 0.9**step)).max() + 0.01)
    np.testing.assert_allclose(descend(wb.UniformAdam([zeros(5, 3)], 0.1, (0.8, 0.9), 0.01), GRADS), x)


@pytest.mark.parametrize("maximize", [False, True])
def test_on_one_number_it_is_adam_also_under_a_scheduler(maximize):
    results = []
    for kind in wb.UniformAdam, torch.optim.Adam:
        optimizer = kind([zeros()], lr=0.05, eps=0.0, maximize=maximize)
        results.append(descend(optimizer, GRADS[:, 0, 0], torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_scale_of_the_loss_does_not_matter(scale):
    actual, expected = (
        descend(wb.UniformAdam([zeros(5, 3, dtype=torch.float32)]), GRADS * x) for x in (scale, 1)
    )
    torch.testing.assert_close(actual, expected)


def test_groups_have_their_own_rates_and_idle_parameters_stay():
    slow, fast, flat, unused, empty = zeros(2), zeros(2), zeros(2), zeros(2), zeros(0, 3)
    optimizer = wb.UniformAdam([{"params": [slow, flat, unused, empty]}, {"params": [fast], "lr": 1.0}])

    def closure():
        loss = slow[0] + 2 * slow[1] - 1000 * fast[0] + 0 * flat.sum() + empty.sum() + 7
        loss.backward()
        return loss

    assert optimizer.step(closure) == 7
    assert [x.tolist() for x in (slow, fast, flat, unused)] == [[-0.025, -0.05], [1, 0], [0, 0], [0, 0]]


def test_a_restored_optimizer_goes_on_as_if_it_had_never_stopped():
    first, file = wb.UniformAdam([zeros(5, 3)], lr=0.3), io.BytesIO()
    halfway = descend(first, GRADS[:6])
    torch.save(first.state_dict(), file)
    second = wb.UniformAdam([halfway.clone().requires_grad_()])
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert torch.equal(descend(second, GRADS[6:]), descend(first, GRADS[6:]))


@pytest.mark.parametrize("options", [{"lr": -1}, {"eps": float("nan")}, {"betas": (0.9, 1)}, {"betas": 0.9}])
def test_bad_options_are_named_also_in_a_group(options):
    with pytest.raises(ValueError, match=f"UniformAdam: {next(iter(options))} must"):
        wb.UniformAdam([zeros(1)], **options)
    with pytest.raises(ValueError, match=f"UniformAdam: {next(iter(options))} must"):
        wb.UniformAdam([{"params": [zeros(1)], **options}])
