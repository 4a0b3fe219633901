"""What `trace_nan` says about a real NaN."""

import linecache
import math
import pickle
import subprocess
import sys
import threading

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import workbench as wb

pytestmark = pytest.mark.filterwarnings("error:trace_nan")


def nan_error(code, **options):
    with pytest.raises(wb.NaNOriginError) as caught, wb.trace_nan(**options):
        code()
    return caught.value


def source_line(error):
    assert error.filename == __file__
    line = linecache.getline(error.filename, error.lineno).strip()
    assert line in str(error)
    return line


def test_one_mesh_of_a_batch_goes_nan_and_is_traced_to_its_line():
    ball, network = wb.examples.sphere(1), torch.nn.Linear(3, 3, bias=False)
    features = torch.randn(8, len(ball.verts), 3)
    features[3, [5, 40]] = 0

    def predict():
        offsets = network(features)
        directions = offsets / offsets.norm(dim=-1, keepdim=True)
        return ball.with_verts(ball.verts + 0.1 * directions)

    batch = predict()
    with pytest.raises(wb.GeometryError, match=r"mesh 3 of 8 has 2 non-finite vertices \(5, 40\)") as refusal:
        wb.sample_surface(batch, 100)
    assert (refusal.value.items, refusal.value.indices) == ([3], [5, 40])
    assert "nan" in str(batch.verts[3, 5])
    assert wb.sample_surface(batch[:3], 100).points.isfinite().all()
    assert wb.diagnose(batch)[3]["nonfinite_vertices"].tolist() == [5, 40]

    error = nan_error(lambda: wb.sample_surface(predict(), 100))
    assert (error.op, error.phase) == ("div", "forward")
    assert source_line(error).startswith("directions = ")
    assert error.indices[:, :2].unique(dim=0).tolist() == [[3, 5], [3, 40]]
    assert "div(0, 0) at [3, 5, 0]" in str(error).replace("-0", "0")
    assert wb.sample_surface(wb.repair(predict()).mesh, 100).points.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("call", [torch.log, torch.Tensor.log_, lambda x: torch.log(x, out=x)])
def test_the_inputs_are_as_they_were_before_the_call(call, mode, dtype):
    with mode():
        error = nan_error(lambda: call(torch.tensor([[1, 2], [-3, 4]], dtype=dtype)))
    assert (error.op.rstrip("_"), error.indices.tolist()) == ("log", [[1, 0]])
    assert [x.tolist() for x in error.inputs] == [[[1, 2], [-3, 4]]]
    assert "(-3) at [1, 0]" in str(error)


def test_a_backward_nan_names_the_forward_line():
    x = torch.tensor([1.0, 0.0], requires_grad=True)

    def step():
        root = x.sqrt()
        (root * torch.tensor([1.0, 0.0])).sum().backward()

    error = nan_error(step)
    assert (error.op, error.phase, source_line(error)) == ("SqrtBackward0", "backward", "root = x.sqrt()")
    assert error.indices.tolist() == [[1]]
    assert x.grad is None
    with wb.trace_nan(backward=False):
        step()
    assert x.grad.isnan().tolist() == [False, True]


def test_a_graph_from_before_the_block_is_said_to_be_so():
    loss = (torch.zeros(2, requires_grad=True).sqrt() * 0).sum()
    error = nan_error(loss.backward)
    assert error.op == "SqrtBackward0"
    assert "forward call was not traced" in str(error)


def test_the_infinity_that_fed_a_nan_is_traced_to_its_own_line():
    def step():
        weights = torch.tensor([1.0, 100.0]).exp()
        doubled = (2 * weights).flip(0)[None]
        return doubled / doubled.sum()

    error = nan_error(step)
    assert source_line(error) == "return doubled / doubled.sum()"
    assert "came from exp, which computed exp(100) at [1]" in str(error)
    assert "weights = torch.tensor" in str(error)


def test_an_infinite_gradient_is_traced_to_the_square_root():
    def step():
        squares = torch.zeros(3, requires_grad=True).square().sum()
        length = squares.sqrt()
        length.backward()

    assert all(part in str(nan_error(step)) for part in ("from SqrtBackward0", "length = squares.sqrt()"))


def test_an_infinity_from_outside_is_said_to_be_so():
    x = torch.tensor([math.inf])
    assert "before tracing began" in str(nan_error(lambda: x - x))


class Leaky(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, make_nan):
        ctx.make_nan = make_nan
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return ctx.make_nan(grad), None


@pytest.mark.parametrize(
    "make_nan", [lambda g: (-g).log(), lambda g: g * math.nan, lambda g: torch.full_like(g, math.nan)]
)
def test_a_custom_backward_is_named(make_nan):
    error = nan_error(lambda: Leaky.apply(torch.ones(2, requires_grad=True), make_nan).sum().backward())
    assert (error.op, error.phase) == ("LeakyBackward", "backward")


def test_a_hook_is_blamed_for_its_own_nan():
    x = torch.ones(2, requires_grad=True)
    x.register_hook(lambda grad: (-grad).sqrt())
    error = nan_error(lambda: x.sum().backward())
    assert source_line(error).startswith("x.register_hook")
    assert "not traced" not in str(error)


def test_a_nan_gradient_from_numpy_is_a_warning():
    x = torch.ones(2, requires_grad=True)
    with pytest.warns(RuntimeWarning, match="MulBackward0 was given a NaN"), wb.trace_nan():
        Leaky.apply(2 * x, lambda grad: torch.from_numpy(grad.numpy() * math.nan)).sum().backward()


def cusp(x):
    return (x * x).sum().sqrt()


@pytest.mark.parametrize(
    "differentiate",
    [
        torch.func.grad(cusp),
        torch.func.vmap(torch.func.grad(cusp)),
        torch.func.jacrev(cusp),
        torch.func.jacfwd(cusp),
        lambda x: checkpoint(cusp, x, use_reentrant=False).backward(),
        lambda x: checkpoint(cusp, x, use_reentrant=True).backward(),
        lambda x: torch.compile(cusp, fullgraph=True)(x).backward(),
    ],
    ids=["grad", "vmap", "jacrev", "jacfwd", "checkpoint", "reentrant checkpoint", "compile"],
)
def test_the_line_is_found_under_any_transform(differentiate):
    assert (
        source_line(nan_error(lambda: differentiate(torch.zeros(2, 3, requires_grad=True))))
        == "return (x * x).sum().sqrt()"
    )


@pytest.mark.parametrize("options", [{"foreach": False}, {"foreach": True}, {"fused": True}])
def test_an_optimizer_that_divides_zero_by_zero_is_blamed(options):
    parameters = [torch.nn.Parameter(torch.ones(3)) for _ in range(2)]
    parameters[0].grad, parameters[1].grad = torch.ones(3), torch.tensor([1.0, 0, 1])
    optimizer = torch.optim.Adam(parameters, eps=0, **options)
    error = nan_error(lambda: optimizer.step())
    assert "optimizer.step()" in source_line(error)
    assert error.indices.tolist() == [[1]]


def test_a_fully_masked_row_of_attention_is_traced_to_the_mask():
    def attend():
        scores = torch.randn(2, 3).masked_fill(torch.tensor([[False], [True]]), -math.inf)
        return scores.softmax(-1)

    error = nan_error(attend)
    assert error.indices.tolist() == [[1, 0], [1, 1], [1, 2]]
    assert all(part in str(error) for part in ("came from masked_fill", "3 infinities", "unmasked"))


def test_a_gradient_scaler_does_not_hide_a_division_by_zero():
    scaler, x = torch.amp.GradScaler("cpu"), torch.zeros(3, requires_grad=True)
    assert "SqrtBackward0" in str(nan_error(lambda: scaler.scale(cusp(x)).backward()))


@pytest.mark.parametrize(
    "code",
    [
        lambda: torch.tensor([0j]) / 0,
        lambda: torch.tensor([[-1.0, 0]]).to_sparse().sqrt(),
        lambda: torch.zeros(0).mean(),
        lambda: torch.ones(2) * math.nan,
        lambda: torch.tensor([[math.inf, 1]]) @ torch.zeros(2, 2),
        lambda: torch.zeros(1).index_put_((torch.tensor([0, 0]),), torch.tensor([math.inf, -math.inf]), True),
        lambda: wb.gradient_flow(lambda mesh: cusp(mesh.verts), torch.zeros(2, 3)),
    ],
    ids=["complex", "sparse", "empty mean", "constant", "matmul", "accumulation", "gradient_flow"],
)
def test_other_ways_to_make_a_nan(code):
    assert nan_error(code).filename == __file__


def test_a_nan_from_outside_is_one_warning_and_hides_no_new_one():
    x = torch.tensor([math.nan, 1, -1])
    with pytest.warns(RuntimeWarning, match="mul was given a NaN that no traced operator made") as caught:
        error = nan_error(lambda: (x * 2 + 1).sqrt())
    assert (len(caught), caught[0].filename) == (1, __file__)
    assert (error.op, error.indices.tolist()) == ("sqrt", [[2]])


def test_an_inner_block_exempts_its_code_and_its_gradients():
    x = torch.tensor([-1.0, 4.0], requires_grad=True)
    with wb.trace_nan():
        with wb.trace_nan(enabled=False):
            roots = x.sqrt()
        (2 * roots)[1].backward()
        with pytest.raises(wb.NaNOriginError):
            x.log()
    assert x.grad[1] == 0.5


def test_it_leaves_nothing_behind_and_other_threads_alone():
    minus, results = -torch.ones(1), []
    nan_error(minus.sqrt)
    with wb.trace_nan(enabled=False):
        results.append(minus.sqrt())
    with wb.trace_nan():
        thread = threading.Thread(target=lambda: results.append(minus.sqrt()))
        thread.start()
        thread.join()
    assert torch.cat(results).isnan().tolist() == [True, True]
    assert torch._C._len_torch_dispatch_stack() == torch._C._len_torch_function_stack() == 0


def test_it_is_a_decorator_and_its_error_survives_pickling():
    root = wb.trace_nan()(torch.sqrt)
    assert root(torch.ones(())) == 1
    with pytest.raises(wb.NaNOriginError) as caught:
        root(-torch.ones(()))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.op, copy.inputs) == (str(caught.value), "sqrt", (-1,))
    with pytest.raises(TypeError, match="parentheses"):
        wb.trace_nan(torch.sqrt)


def test_a_nan_inside_a_library_names_both_lines(tmp_path):
    source = tmp_path / "site-packages" / "layers.py"
    namespace = {}
    exec(compile("def layer(x):\n    return x.log()", str(source), "exec"), namespace)
    error = nan_error(lambda: namespace["layer"](-torch.ones(1)))
    assert 'namespace["layer"]' in source_line(error)
    assert f"inside {source}, line 2, in layer" in str(error)


@pytest.mark.slow
def test_in_ipython_a_line_is_named_by_its_cell(tmp_path):
    cells = [
        "import torch, workbench as wb\ndef root(x):\n    return x.sqrt()",
        "try:\n    with wb.trace_nan(): root(-torch.ones(1))\nexcept wb.NaNOriginError as e: print(e)",
    ]
    script = f"import IPython\nshell = IPython.InteractiveShell.instance(ipython_dir={str(tmp_path)!r})\n"
    script += f"for cell in {cells!r}: shell.run_cell(cell, store_history=True)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "  Cell In[1], line 3, in root\n    return x.sqrt()\n  called from Cell In[2], line 2\n" in output


@pytest.mark.filterwarnings("ignore:var")
def test_a_statistic_of_too_few_values_says_so():
    def hint(code):
        return str(nan_error(code)).splitlines()[-1]

    x = torch.arange(6.0).view(2, 3)
    assert "given no values" in hint(lambda: x[x > 9].mean())
    assert "given no values" in hint(lambda: torch.nn.functional.mse_loss(x[:0], x[:0]))
    assert "spread of one value" in hint(lambda: x[:1].var(0))
    assert "spread of one value" not in hint(lambda: torch.tensor([[math.inf, 1.0]]).var(1))
