"""Derivatives against finite differences, and every way of taking them against each other."""

from functools import partial

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap

from tests.contract.operators import (
    DEVICE,
    OPERATORS,
    assert_close,
    every_differentiable,
    every_differentiable_partly_slow,
    every_operator,
    gradients,
    inputs,
    stacked,
)

# A GPU adds up a scatter in any order, so two backward passes differ there by rounding.
SCATTER_NOISE = 0.0 if DEVICE.type == "cpu" else 1e-10


@every_differentiable_partly_slow
def test_gradcheck(op):
    assert gradcheck(op.vector, inputs(grad=True), check_forward_ad=True, nondet_tol=SCATTER_NOISE)


@every_differentiable_partly_slow
def test_gradgradcheck(op):
    options = {"check_fwd_over_rev": True, "fast_mode": True, "nondet_tol": SCATTER_NOISE}
    assert gradgradcheck(op.vector, inputs(grad=True), **options)


@pytest.mark.parametrize("op", [op for op in OPERATORS if not op.differentiable], ids=lambda op: op.name)
def test_without_a_derivative_backward_raises(op):
    (result,) = op(*inputs(grad=True))
    with pytest.raises(RuntimeError, match="does not require grad"):
        result.sum().backward()
    # No gradient is being lost: finite differences find none either.
    assert gradcheck(lambda *args: op(*args)[0].double(), inputs(grad=True))


@every_operator
def test_values_do_not_depend_on_grad_mode(op):
    assert_close(op(*inputs(grad=True)), op(*inputs()))


@every_operator
@pytest.mark.parametrize("in_dims", [(0, 0), (0, None), (None, 0), (2, 1)])
def test_vmap_equals_a_loop(op, in_dims):
    batches = inputs(3)
    args = [x[0] if dim is None else x.movedim(0, dim) for x, dim in zip(batches, in_dims, strict=True)]
    loop = [
        op(*(x[0 if dim is None else i] for x, dim in zip(batches, in_dims, strict=True))) for i in range(3)
    ]
    assert_close(vmap(op, in_dims)(*args), stacked(loop))


@every_operator
def test_nested_vmap_equals_a_loop(op):
    verts, other = inputs(2)[0], inputs(3)[1]
    crossed = vmap(vmap(op, (None, 0)), (0, None))(verts, other)
    assert_close(crossed, stacked([stacked([op(v, x) for x in other]) for v in verts]))


@every_differentiable
def test_backward_through_vmap_equals_a_loop(op):
    verts, other = inputs(3, grad=True)
    mapped = vmap(op.scalar)(verts, other).sum()
    looped = sum(op.scalar(v, x) for v, x in zip(verts, other, strict=True))
    assert_close(gradients(mapped, verts, other), gradients(looped, verts, other))


@every_differentiable
def test_jacrev_and_jacfwd_equal_autograd(op):
    expected = torch.autograd.functional.jacobian(op.vector, inputs())
    assert expected[0].any()
    assert_close(jacrev(op.vector, (0, 1))(*inputs()), expected)
    assert_close(jacfwd(op.vector, (0, 1))(*inputs()), expected)


@every_differentiable
def test_vmap_of_jacrev_equals_a_loop(op):
    verts, other = inputs(3)
    jacobian = jacrev(op.vector, (0, 1))
    loop = [jacobian(v, x) for v, x in zip(verts, other, strict=True)]
    assert_close(vmap(jacobian)(verts, other), stacked(loop))


@every_differentiable_partly_slow
def test_hessians_in_every_order_of_modes_equal_autograd(op):
    verts, other = inputs()
    loss = partial(op.scalar, other=other)
    expected = torch.autograd.functional.hessian(loss, verts)
    assert expected.any()
    for second in (hessian(loss), jacfwd(jacfwd(loss)), jacrev(jacfwd(loss)), jacrev(jacrev(loss))):
        assert_close(second(verts), expected)


@every_differentiable_partly_slow
def test_third_derivative_equals_a_difference_of_second_ones(op):
    (verts, other), direction = inputs(), inputs(seed=1)[0].flip(0)

    def along(t):
        return op.scalar(verts + t * direction, other)

    def forward(function):
        return lambda t: jvp(function, (t,), (torch.ones_like(t),))[1]

    zero, step = verts.new_zeros(()), 1e-5
    second = grad(grad(along))
    expected = (second(zero + step) - second(zero - step)) / (2 * step)
    for third in (grad(second), forward(forward(forward(along)))):
        torch.testing.assert_close(third(zero), expected, rtol=1e-5, atol=1e-5)
