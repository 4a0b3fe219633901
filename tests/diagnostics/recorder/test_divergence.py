"""Where a recorder says that a run went bad, and the healthy runs of which it says nothing."""

import math
from functools import partial

import pytest
import torch
from torch.optim import SGD, Adam, RMSprop

import workbench as wb
from tests.diagnostics.recorder.runs import BALL, fit, recorded_run

every_measure = pytest.mark.parametrize("measure", ["sizes", "losses", "grads"])


def key_step_numbers(recorder):
    return recorder.spikes, recorder.last_good, recorder.first_bad


def assert_healthy(recorder):
    assert (recorder.spikes, recorder.first_bad) == ([], None)
    assert "none bad" in str(recorder)


def test_a_spike_does_not_hide_the_nan_that_comes_long_after():
    recorder = recorded_run(losses=[1.0] * 50 + [500.0] + [1.0] * 722 + [math.nan] * 27, max_steps=20)
    assert key_step_numbers(recorder) == ([50], 772, 773)
    assert {50, 772, 773} <= set(recorder.steps)
    rows = [line.split()[:3] for line in str(recorder).splitlines()[2:5]]
    assert rows == [["spike", "50", "500"], ["last", "good", "772"], ["first", "bad", "773"]]


@every_measure
@pytest.mark.parametrize("length", [1, 2, 20])
@pytest.mark.parametrize(("scale", "step"), [(1e-6, 3), (1e6, 12)])
def test_a_jump_is_bad_from_its_first_step_until_the_run_recovers(measure, length, scale, step):
    values = [scale] * step + [1e4 * scale] * length
    recorder = recorded_run(**{measure: values})
    assert key_step_numbers(recorder) == ([], step - 1, step)
    assert recorder[step].fault in str(recorder)
    recorder = recorded_run(**{measure: values + [scale] * 3})
    assert key_step_numbers(recorder) == ([step], len(values) + 2, None)
    assert recorder[step].fault in str(recorder)


@every_measure
@pytest.mark.parametrize("value", [math.inf, math.nan])
@pytest.mark.parametrize("step", [1, 12])
def test_a_non_finite_step_is_bad_whatever_follows(measure, value, step):
    recorder = recorded_run(**{measure: [1.0] * step + [value] + [1.0] * 5 + [value]})
    assert (key_step_numbers(recorder), recorder.first_nonfinite) == (([], step - 1, step), step)


def test_a_dip_does_not_end_an_explosion_and_a_spike_does_not_excuse_one():
    losses = [1.0] * 10 + [1e9] + [1.0] * 29 + [1e3] * 5 + [1.0, 1.0] + [1e3] * 5 + [1.0]
    assert key_step_numbers(recorded_run(losses=losses)) == ([10], 39, 40)


def test_a_spike_among_the_first_values_does_not_hide_a_later_jump():
    assert recorded_run(losses=[2.0, 1e9] + [1.0] * 28 + [1e3] * 5).first_bad == 30


def test_a_run_recovers_by_coming_back_near_its_earlier_level():
    assert recorded_run(losses=[1.0] * 10 + [1e4] + [90.0] * 10).first_bad == 10
    growing = [1e9 if step == 60 else step**3.0 for step in range(70)]
    assert key_step_numbers(recorded_run(losses=growing)) == ([60], 69, None)


@pytest.mark.parametrize("bounds", [{}, {"max_steps": 3}, {"max_bytes": 0}])
def test_the_first_non_finite_step_and_the_one_before_are_kept_after_an_explosion(bounds):
    recorder = recorded_run(losses=[1.0] * 21 + [1e5] * 30 + [math.nan] * 9, **bounds)
    assert (key_step_numbers(recorder), recorder.first_nonfinite) == (([], 20, 21), 51)
    assert {20, 21, 50, 51, 59} <= set(recorder.steps)
    assert "first non-finite  51" in str(recorder)


@pytest.mark.parametrize("max_steps", [3, 4, 12])
def test_many_spikes_are_listed_and_stay_within_the_bounds(max_steps):
    recorder = recorded_run(losses=([1.0] * 9 + [1e3]) * 12 + [1.0, math.nan, math.nan], max_steps=max_steps)
    assert key_step_numbers(recorder) == (list(range(9, 120, 10)), 120, 121)
    assert len(recorder) <= max_steps
    assert "12 spikes" in str(recorder)


@every_measure
@pytest.mark.parametrize(("factor", "steps"), [(1.05, 160), (1.5, 25), (3, 15), (11, 8), (1e3, 4)])
@pytest.mark.parametrize("steady_steps", [0, 30])
def test_exponential_growth_is_bad_from_where_it_passes_the_factor(measure, factor, steps, steady_steps):
    values = [1.0] * steady_steps + [factor**step for step in range(steps)]
    first = next(step for step, value in enumerate(values) if value > 100)
    recorder = recorded_run(**{measure: values}, max_steps=3)
    assert key_step_numbers(recorder) == ([], first - 1, first)
    assert "exploded" in recorder[first].fault
    assert recorded_run(**{measure: values}, explosion=math.inf, max_steps=3).first_bad is None


def test_growth_that_overflows_within_the_first_steps_is_bad_from_its_start():
    recorder = recorded_run(losses=[1.0, 1e10, 1e30, math.inf])
    assert (recorder.first_bad, recorder.first_nonfinite) == (1, 3)


@pytest.mark.parametrize(("optimizer", "first"), [(partial(SGD, lr=1.5), 4), (partial(Adam, lr=1e3), 1)])
def test_a_real_fit_whose_rate_is_too_high(optimizer, first):
    # SGD doubles the error at each step, so the loss passes 100 times its start at 4 ** 4.
    assert fit(optimizer, offset=0.1, steps=20).first_bad == first


def test_divergence_from_a_near_perfect_start_is_caught_once_the_mesh_is_out_of_shape():
    recorder = fit(partial(SGD, lr=1.25), offset=1e-6, steps=60)
    assert 0.1 < 3e-6 * 1.5**recorder.first_bad < 3


@pytest.mark.parametrize(
    "optimizer", [partial(Adam, lr=1e-3), partial(Adam, lr=0.3), partial(RMSprop, lr=0.01)]
)
@pytest.mark.parametrize(
    ("offset", "dtype"), [(1e-4, torch.float32), (1e-6, torch.float32), (1e-13, torch.float64)]
)
@pytest.mark.parametrize(
    "rate",
    [lambda step: 1, lambda step: min(1, step / 40), lambda step: min(1, 1.5 ** (step - 40))],
    ids=["no warm-up", "linear", "exponential"],
)
def test_an_adaptive_optimizer_that_leaves_a_near_perfect_start(optimizer, offset, dtype, rate):
    assert_healthy(fit(optimizer, offset=offset, steps=60, rate=rate, dtype=dtype))


def test_a_loss_that_is_all_noise():
    point = wb.Mesh(BALL.verts[:1])
    for losses in torch.randn(200, 12).square().tolist():
        recorder = wb.Recorder(max_steps=3)
        for loss in losses:
            recorder.log(point, loss)
            assert recorder.first_bad is None
        assert_healthy(recorder)


HEALTHY = {
    "steady growth": {"sizes": [0.1 * step for step in range(300)]},
    "from a speck": {"sizes": [1e-6, 0.1, 0.2, 0.3, 0.4], "losses": [5, 4, 3, 2, 1]},
    "noise after convergence": {
        "losses": [0.5**step for step in range(60)] + [1e-3],
        "grads": [0.5**step for step in range(60)] + [0.1],
    },
    "a negative loss": {"losses": [1e-3, -1, -1000]},
    "a loss that crosses zero": {"losses": [-5.0] * 10 + [1e-9, 1.0, 5.0]},
    "from zero": {"grads": [0, 0, 1, 2]},
    "from zero, late": {"losses": [0.0] * 30 + [1e-9, 1.0, 0.9, 0.8]},
    "from nearly zero": {"losses": [1e-12] + [0.9**step for step in range(20)]},
    "a linear warm-up": {"losses": [1e-9 + min(step / 100, 1) for step in range(130)]},
    "a quartic warm-up": {"losses": [1e-9 + min(step / 100, 1) ** 4 for step in range(130)]},
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_runs_have_no_bad_step(name):
    assert_healthy(recorded_run(**HEALTHY[name], max_steps=3))


def test_steady_growth_is_not_blamed_for_a_later_nan():
    assert (
        recorded_run(losses=[1e-9 + step**2 for step in range(100)] + [math.nan], max_steps=3).first_bad
        == 100
    )


@pytest.mark.parametrize(("step", "jump"), [(2, 1e7), (4, 1e4), (6, 200)])
@pytest.mark.parametrize("measure", ["losses", "grads"])
def test_a_jump_that_noise_cannot_explain_is_bad_among_the_first_values(measure, step, jump):
    values = [0.7**i for i in range(step)] + [jump] * 20
    assert recorded_run(**{measure: values}).first_bad == step


def test_a_first_step_that_throws_the_mesh_far_out_is_bad():
    recorder = fit(partial(Adam, lr=30), offset=0.1, steps=4)
    assert (recorder.last_good, recorder.first_bad) == (0, 1)
