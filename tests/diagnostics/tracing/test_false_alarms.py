"""Correct code runs under `trace_nan` with no error and no warning, and gives the same results."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import workbench as wb
from tests.contract.operators import assert_identical, every_differentiable, every_operator, inputs, results

pytestmark = pytest.mark.filterwarnings("error:trace_nan")


def assert_undisturbed(code):
    torch.manual_seed(0)
    expected = code()
    torch.manual_seed(0)
    with wb.trace_nan():
        actual = code()
    assert_identical(actual, expected)
    return actual


def awkward(verts, other):
    """Coincident vertices, a flat patch, and a query that lies on a vertex."""
    verts[1], other[0] = verts[0], verts[2]
    verts[4:, 2] = 0
    return verts, other


@every_operator
@pytest.mark.parametrize("backend", ["cpu", "portable"])
def test_our_operators_on_valid_input(op, backend):
    with wb.use_backend(backend):
        assert_undisturbed(lambda: results(op, *inputs(2, dtype=torch.float32)))
        assert_undisturbed(lambda: results(op, *awkward(*inputs())))


@every_operator
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_our_operators_on_the_values_that_they_omit(op, value):
    verts, other = inputs()
    verts[3] = value

    def run():
        points = verts.clone().requires_grad_()
        outputs = op.floats(points, other, nan_policy="omit")
        loss = sum(torch.where(x.isfinite(), x, 0).sum() for x in outputs)
        return (*outputs, *(torch.autograd.grad(loss, points) if op.differentiable else ()))

    assert_undisturbed(run)
    with wb.trace_nan(), pytest.raises(wb.GeometryError):
        op(verts, other)


@every_differentiable
def test_our_operators_under_second_derivatives_and_vmap(op):
    verts, other = inputs()
    gradient = torch.func.grad(lambda v: op.scalar(v, other))
    assert_undisturbed(lambda: torch.func.jvp(gradient, (verts,), (verts.cos(),)))
    assert_undisturbed(lambda: torch.func.vmap(gradient)(verts[None]))


def test_inspecting_a_broken_mesh():
    mesh = wb.examples.damaged(wb.examples.sphere(2))
    mesh.verts[7] = math.inf

    def inspect():
        recorder = wb.Recorder()
        recorder.log(mesh)
        flow = wb.gradient_flow(lambda m: wb.edge_loss(m, nan_policy="omit"), mesh)
        return f"{wb.diagnose(mesh)}{wb.repair(mesh)}{flow}{recorder}{mesh.verts}"

    with wb.trace_nan():
        seen = inspect()
    assert seen == inspect()


def with_gradient(function, x):
    x = x.clone().requires_grad_()
    result = function(x)
    return result.detach(), *torch.autograd.grad(result.sum(), x)


CAUSAL = torch.full((4, 4), -math.inf).triu(1)
EMPTY_ROW = torch.tensor([[False], [True], [True], [True]]).expand(4, 4)

AT_ZERO = {
    "norm": lambda x: x.norm(dim=-1),
    "3-norm": lambda x: x.norm(3, dim=-1),
    "normalize": lambda x: F.normalize(x, dim=-1),
    "cosine": lambda x: F.cosine_similarity(x, x),
    "cdist": lambda x: torch.cdist(x, x),
    "pdist": torch.pdist,
    "std": lambda x: x.std(-1),
    "prod": lambda x: x.prod(-1),
    "cumprod": lambda x: x.cumprod(-1),
    "power": lambda x: x ** torch.zeros(4),
    "tensor exponent": lambda x: torch.zeros(4) ** (x + 1),
    "xlogy": lambda x: torch.xlogy(torch.zeros(4), x + 1),
    "sinc": torch.sinc,
    "det": torch.linalg.det,
    "layer norm": lambda x: F.layer_norm(x, (4,)),
    "masked softmax": lambda x: (x + CAUSAL).softmax(-1),
    "masked logsumexp": lambda x: (x + CAUSAL).logsumexp(-1),
    "masked cross entropy": lambda x: F.cross_entropy(x + CAUSAL, torch.zeros(4, dtype=torch.int64)),
    "masked minimum": lambda x: x.masked_fill(CAUSAL < 0, math.inf).amin(-1),
    "masked entropy": lambda x: torch.distributions.Categorical(logits=x + CAUSAL).entropy(),
    "causal attention": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3, is_causal=True),
    "attention with an empty row": lambda x: F.scaled_dot_product_attention(x, x, x, attn_mask=EMPTY_ROW),
    "kl_div": lambda x: F.kl_div(x, torch.eye(4), reduction="sum"),
    "binary cross entropy": lambda x: F.binary_cross_entropy(x, torch.eye(4)),
    "NaN as a marker": lambda x: x.masked_fill(CAUSAL < 0, math.nan).nanmean(-1),
}


@pytest.mark.parametrize("name", AT_ZERO)
def test_torch_functions_that_mask_their_own_nan(name):
    result = assert_undisturbed(lambda: with_gradient(AT_ZERO[name], torch.zeros(4, 4)))
    assert all(part.isfinite().all() for part in result)


def test_comparing_printing_and_cleaning_bad_values():
    x = torch.tensor([math.inf, math.nan, 1])
    assert_undisturbed(
        lambda: (x.isclose(x), x.nan_to_num(), x[x.isfinite()].sum(), x.nansum(), x.sort(), len(str(x)))
    )


@pytest.mark.parametrize(
    "fill", [torch.Tensor.normal_, torch.Tensor.zero_, lambda x: torch.add(torch.ones(8), 1, out=x)]
)
def test_uninitialized_memory(fill):
    def run():
        buffer = torch.empty(2, 8)
        fill(buffer[0])
        buffer[torch.tensor([1])] = 3.0
        return torch.addmm(torch.empty(2, 2), buffer, buffer.T, beta=0)

    torch.use_deterministic_algorithms(True)  # Which fills new memory with NaN.
    try:
        assert assert_undisturbed(run).isfinite().all()
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    "make",
    [
        lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9),
        lambda p: torch.optim.Adam(p, foreach=True, amsgrad=True),
        lambda p: torch.optim.AdamW(p, fused=True),
        torch.optim.RMSprop,
        lambda p: torch.optim.LBFGS(p, max_iter=2),
    ],
    ids=["SGD", "Adam", "fused AdamW", "RMSprop", "LBFGS"],
)
def test_training_a_transformer(make):
    def train():
        model = nn.ModuleList(
            [nn.Embedding(5, 8), nn.TransformerEncoderLayer(8, 2, 8), nn.LSTM(8, 4), nn.BatchNorm1d(2)]
        )
        optimizer, padding = make(model.parameters()), torch.tensor([[0, 0, 0, -math.inf]] * 2)

        def closure():
            optimizer.zero_grad()
            x = model[1](model[0](torch.randint(5, (4, 2))), CAUSAL, padding)
            loss = model[3](model[2](x)[0]).sin().sum()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            return loss

        return [optimizer.step(closure).detach() for _ in range(2)]

    assert_undisturbed(train)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("first_scale", [2.0**20, 2.0**127])
def test_a_gradient_scaler_backing_off(first_scale, fused):
    def train():
        model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 4))
        optimizer = torch.optim.Adam(model.parameters(), fused=fused)
        scaler, overflows = torch.amp.GradScaler("cpu", first_scale, backoff_factor=2.0**-30), []
        for _ in range(6):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = F.mse_loss(model(torch.randn(5, 4)), torch.ones(5, 4))
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            overflows.append(bool(nn.utils.clip_grad_norm_(model.parameters(), 1.0).isnan()))
            scaler.step(optimizer)
            scaler.update()
        return overflows, [p.detach() for p in model.parameters()]

    overflows, _ = assert_undisturbed(train)
    assert (overflows[0], overflows[-1]) == (True, False)


def test_tensors_without_ordinary_values():
    def run():
        nested = torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(1, 3)], layout=torch.jagged)
        sparse = torch.eye(3).to_sparse()
        return (
            (torch.ones(2, device="meta") / 0).shape,
            (nested * 2).values(),
            (sparse * 2).to_dense(),
            torch.ones(2).to(torch.float8_e4m3fn).float(),
        )

    assert_undisturbed(run)
