"""ckjit.torch against PyTorch's own operations in float64."""

import shutil
import textwrap
import weakref

import numpy as np
import pytest

import ckjit
from ckjit.core.fusion import ACTIVATIONS
from tests.support import ROOT, run_script

pytestmark = pytest.mark.hardware


@pytest.fixture
def random(torch, place):
    torch.manual_seed(0)

    def random(*shape, dtype=torch.float64, grad=False):
        return torch.randn(shape).to(place, dtype).requires_grad_(grad)

    return random


def assert_same_gradients(torch, ours, theirs, arguments, tolerance=1e-9):
    torch.testing.assert_close(ours.double(), theirs, rtol=tolerance, atol=tolerance)
    seed = torch.randn_like(ours)
    found = torch.autograd.grad(ours, arguments, seed)
    exact = torch.autograd.grad(theirs, arguments, seed.double())
    torch.testing.assert_close(found, exact, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("a", "b", "bias"),
    [
        ((6, 8), (8, 4), (4,)),
        ((2, 6, 8), (8, 4), (6, 1)),
        ((6, 8), (2, 8, 4), (2, 6, 4)),
        ((2, 1, 6, 8), (3, 8, 4), ()),
        ((8,), (8, 4), (4,)),
        ((2, 6, 8), (8,), (6,)),
        ((8,), (8,), ()),
        ((0, 8), (8, 4), (4,)),
    ],
    ids=str,
)
def test_the_gradients_of_gemm(torch, random, a, b, bias):
    a, b, bias = (random(*shape, grad=True) for shape in (a, b, bias))
    ours = ckjit.torch.gemm(a, b, alpha=0.5, bias=bias)
    assert_same_gradients(torch, ours, 0.5 * (a @ b) + bias, (a, b, bias))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_gradient_of_each_activation(torch, random, activation):
    x, weight = random(6, 8, grad=True), random(4, 8, grad=True)
    name, _, approximation = activation.partition("_")
    options = {"approximate": approximation} if approximation else {}
    theirs = getattr(torch.nn.functional, name)(x @ weight.T, **options)
    ours = ckjit.torch.gemm(x, weight.T, activation=activation)
    assert_same_gradients(torch, ours, theirs, (x, weight), 1e-6)


@pytest.mark.parametrize("activation", ["silu", None])
def test_the_gradients_of_a_gated_product(torch, random, activation):
    x, weight, bias = (random(*shape, grad=True) for shape in ((2, 6, 8), (8, 8), (4,)))
    gate, up = weight[:4].T, weight[4:].T
    activate = getattr(torch.nn.functional, activation) if activation else torch.clone
    theirs = activate(0.5 * x @ gate) * (0.5 * x @ up + bias)
    ours = ckjit.torch.gemm(
        x, weight[4:].T, gate=weight[:4].T, alpha=0.5, bias=bias, activation=activation
    )
    assert_same_gradients(torch, ours, theirs, (x, weight, bias), 1e-6)


def test_a_linear_layer_in_bf16_gets_a_gradient_in_its_weights_layout(torch, random):
    x, weight = (random(*shape, dtype=torch.bfloat16, grad=True) for shape in ((2, 8, 16), (8, 16)))
    ours = ckjit.torch.gemm(x, weight.T)
    assert torch.autograd.grad(ours, weight, ours, retain_graph=True)[0].is_contiguous()
    assert_same_gradients(torch, ours, x.double() @ weight.double().T, (x, weight), 1e-2)


def test_gemm_has_a_second_derivative(torch, random):
    a, b = random(6, 8, grad=True), random(8, 4, grad=True)
    assert torch.autograd.gradgradcheck(ckjit.torch.gemm, (a, b), fast_mode=True)


@pytest.mark.parametrize("training", [True, False])
def test_the_gradients_of_batchnorm(torch, random, training):
    x, weight, bias = random(5, 4, 6, grad=True), random(4, grad=True), random(4, grad=True)
    ours = {"running_mean": random(4), "running_var": random(4).abs()}
    theirs = [each.clone() for each in ours.values()]
    y = ckjit.torch.batchnorm(x, weight, bias, **ours, training=training, channel_axis=1)
    exact = torch.nn.functional.batch_norm(x, *theirs, weight, bias, training)
    assert_same_gradients(torch, y, exact, (x, weight, bias))
    torch.testing.assert_close(list(ours.values()), theirs)


@pytest.mark.parametrize("op", ["sum", "mean"])
def test_the_gradients_of_reduce(torch, random, op):
    x = random(2, 6, 4, grad=True)
    ours = ckjit.torch.reduce(x, op, (0, -2), alpha=3)
    assert_same_gradients(torch, ours, 3 * getattr(x, op)((0, 1)), x)


WITHOUT_A_GRADIENT = {
    "layernorm": lambda x: ckjit.torch.layernorm(x, prologue="2 * x"),
    "elementwise": lambda x: ckjit.torch.elementwise("2 * x", {"x": x}),
    "inputs": lambda x: ckjit.torch.gemm(
        x.detach(), x.detach(), epilogue="acc * d + s", inputs={"s": 2, "d": x}
    ),
}


@pytest.mark.parametrize("name", WITHOUT_A_GRADIENT)
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_missing_gradient_is_an_error_only_when_it_is_needed(torch, random, name, is_compiled):
    function = WITHOUT_A_GRADIENT[name]
    if is_compiled:
        function = torch.compile(function, fullgraph=True, backend="aot_eager")
    result = function(random(8, 8, grad=True))
    with pytest.raises(NotImplementedError, match="no gradient for this call") as raised:
        result.sum().backward()
    assert isinstance(raised.value, ckjit.Error)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_no_other_gradient_is_dropped(torch, random):
    x, forward = random(8, 8), torch.autograd.forward_ad
    for module in (ckjit, ckjit.torch):
        for _ in range(3):
            module.gemm(x, x)
        with forward.dual_level(), pytest.raises(ValueError, match="forward-mode"):
            module.gemm(x, forward.make_dual(x, x))
        with pytest.raises(ValueError, match="forward-mode"):
            torch.func.jvp(module.reduce, (x,), (x,))
        with pytest.raises(ValueError, match="alpha requires a gradient"):
            module.gemm(x, x, alpha=random(grad=True))
    with pytest.raises(ValueError, match="running_mean requires a gradient"):
        ckjit.torch.batchnorm(x, running_mean=random(8, grad=True), running_var=x[0], training=True)


def test_fake_results_of_vectors_integers_and_views(torch, random):
    ops, half = torch.ops.ckjit, torch.float16
    x, row = random(2, 8, 4, dtype=half).mT, random(8, dtype=half)
    calls = [
        (ops.gemm, (row, x.mT), {"scale_a": row[:1], "dtype": torch.float32}),
        (ops.reduce, (x.to(torch.int8),), {}),
        (ops.layernorm, (x, row, row, x), {"return_sum": True, "return_stats": True}),
        (ops.rmsnorm, (x[:1].expand(2, 4, 8),), {}),
    ]
    for op, arguments, keywords in calls:
        checks = ("test_schema", "test_faketensor")
        outcomes = torch.library.opcheck(op.default, arguments, keywords, test_utils=checks)
        assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_model_compiles_whole_for_any_batch(torch, random, thorough):
    functional = torch.nn.functional
    weight, bias, gain = random(4, 8, grad=True), random(4, grad=True), random(4, grad=True)
    ours = {"running_mean": random(4), "running_var": random(4).abs()}
    theirs = [each.clone() for each in ours.values()]

    @torch.compile(fullgraph=True, dynamic=True, backend="inductor" if thorough else "aot_eager")
    def model(x):
        x, total = ckjit.torch.rmsnorm(
            x, residual=x, epilogue="y * s", inputs={"s": 2.0}, return_sum=True, dtype="fp64"
        )
        hidden = ckjit.torch.gemm(x, weight.T, bias=bias, activation="gelu")
        hidden = ckjit.torch.batchnorm(hidden, gain, **ours, training=True)
        return hidden, ckjit.torch.reduce(total, "argmax", 1)

    for batch in (6, 10):
        y, places = model(x := random(batch, 8))
        hidden = functional.linear(2 * functional.rms_norm(2 * x, [8], eps=1e-5), weight, bias)
        exact = functional.batch_norm(functional.gelu(hidden), *theirs, gain, training=True)
        assert_same_gradients(torch, y, exact, (weight, bias, gain))
        assert torch.equal(places, x.argmax(1))
        torch.testing.assert_close(list(ours.values()), theirs)


@pytest.mark.filterwarnings("error:Dynamo")
def test_a_plain_call_inside_compiled_code_runs_outside_the_graph(torch, random):
    negate = ckjit.Template("__global__ void k(double* x) { x[threadIdx.x] *= -1; }").specialize()

    @torch.compile(backend="aot_eager")
    def compiled(x):
        product = ckjit.gemm(x + 1, x.T)
        negate.launch(1, product.numel(), product)
        return product * 2

    for rows in (6, 6, 6, 4):
        x = random(rows, 8)
        torch.testing.assert_close(compiled(x), (x + 1) @ x.T * -2)


def test_bad_input(torch, random):
    x = random(6, 8)
    with pytest.raises(ckjit.Error, match="b is a ndarray"):
        ckjit.torch.gemm(x, np.ones((8, 6)))
    with pytest.raises(ckjit.Error, match=r"did you mean b\.T"):
        ckjit.torch.gemm(x, x)
    with pytest.raises(ckjit.Error, match="instance is 'none such'"):
        ckjit.torch.reduce(x, instance="none such")
    with pytest.raises(ckjit.Error, match="return_stats is for training"):
        running = {"running_mean": x[0], "running_var": x[1]}
        ckjit.torch.batchnorm(x, **running, training=False, return_stats=True)


def test_f18_numpys_type_and_a_pin_compile_whole(torch, random):
    def function(x):
        return ckjit.torch.reduce(x, axis=0, dtype=np.float64, instance="threadwise")

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x := random(8, 8)), function(x))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_f19_a_tangent_is_never_taken_for_zero(torch, random):
    x, ops, jvp = random(8, 8), torch.ops.ckjit, torch.func.jvp

    class Model(torch.nn.Module):
        def forward(self, a):
            return ckjit.torch.gemm(a, x)

    def nested(a):
        return jvp(lambda scale: ckjit.torch.gemm(a, x) * scale, (x,), (x,))[1]

    for function in (
        lambda a: ops.gemm(a, x),
        lambda a: ops.gemm(x, x, epilogue="acc * d", input_names=["d"], input_arrays=[a]),
        lambda a: ops.reduce(a)[0],
        lambda a: ops.rmsnorm(x, a[0])[0],
        lambda a: ops.batchnorm(a)[0],
        lambda a: ckjit.torch.gemm(x, x, alpha=a[0, 0]),
        lambda a: ckjit.torch.rmsnorm(x, epilogue="y * s", inputs={"s": a[0, 0]}),
        torch.export.export(Model(), (x,)).module(),
        nested,
    ):
        with pytest.raises(ValueError, match="forward-mode"):
            jvp(function, (x,), (x,))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="forward-mode"):
        ckjit.gemm(x, x, alpha=torch.autograd.forward_ad.make_dual(x[0, 0], x[0, 0]))
    torch.testing.assert_close(jvp(lambda a: a * ops.gemm(x, x), (x,), (x,))[1], x * (x @ x))


def test_f20_a_later_release_never_runs_an_earlier_ones_backward(torch, tmp_path):
    script = """
    import torch, ckjit.torch
    torch.compiler.config.cache_key_tag = "the program's own"
    x = torch.ones(2, 3, requires_grad=True)
    product = torch.compile(lambda a, b: torch.ops.ckjit.gemm(a, b), fullgraph=True)
    product(x, torch.ones(3, 1)).sum().backward()
    print(x.grad[0, 0].item())
    """
    later = shutil.copytree(ROOT / "ckjit", tmp_path / "later/ckjit")
    (later / "kernel_src").symlink_to(ROOT / "kernel_src")
    rules = later / "ops/gemm/gradient.py"
    rules.write_text(rules.read_text().replace("(call.alpha,", "(7 * call.alpha,"))
    script = "import sys; sys.path.insert(0, {!r})" + textwrap.dedent(script)
    # The second spares Inductor from probing the processor with a compiler.
    variables = {"TORCHINDUCTOR_CACHE_DIR": tmp_path / "cache", "TORCHINDUCTOR_VEC_ISA_OK": 1}
    found = [
        run_script(script.format(str(root)), **variables).stdout for root in (ROOT, later.parent)
    ]
    assert found == ["1.0\n", "7.0\n"]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_linear_follows_autocast(torch, random, place, is_compiled, caplog, new_process):
    given = [random(*it, dtype=torch.float32, grad=True) for it in ((2, 8, 16), (8, 16), (8,))]
    linear = ckjit.torch.linear
    if is_compiled:
        linear = torch.compile(linear, fullgraph=True, backend="aot_eager")
    with torch.autocast(place.partition(":")[0], torch.bfloat16):
        ours, theirs = linear(*given), torch.nn.functional.linear(*given)
    assert ours.dtype == theirs.dtype == torch.bfloat16
    assert_same_gradients(torch, ours, theirs.double(), given, 2e-2)
    assert "autocast," not in caplog.text


def test_linear_keeps_its_types_otherwise(torch, random, place):
    x, weight = random(6, 8), random(4, 8)
    with torch.autocast(place.partition(":")[0], torch.bfloat16):
        ours = ckjit.torch.linear(x, weight, activation="relu")
    torch.testing.assert_close(ours, (x @ weight.T).relu())
    torch.testing.assert_close(torch.ops.ckjit.linear(x, weight, activation="relu"), ours)
    with pytest.raises(ValueError, match=r"x is \(6, 8\) and weight is \(8, 4\)"):
        ckjit.torch.linear(x, weight.T)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_gemm_warns_once_that_it_ignores_autocast(
    torch, random, place, is_compiled, caplog, new_process
):
    x, gemm = random(8, 8, dtype=torch.float32), ckjit.torch.gemm
    if is_compiled:
        gemm = torch.compile(gemm, fullgraph=True, backend="aot_eager")
    gemm(x, x)
    assert "autocast," not in caplog.text
    with torch.autocast(place.partition(":")[0], torch.bfloat16):
        assert [gemm(x, x).dtype for _ in range(4)] == [torch.float32] * 4
    assert caplog.text.count("keeps fp32 under autocast") == 1


def test_the_profiler_and_meta_tensors_still_reach_the_op(torch, random):
    x = random(8, 8)
    with torch.autograd.profiler.profile() as profile:
        ckjit.torch.gemm(x, x)
    assert "ckjit::gemm" in [each.name for each in profile.function_events]
    assert ckjit.torch.gemm(x.to("meta"), x.to("meta")[:, :3]).shape == (8, 3)


def test_a_step_frees_its_tensors_with_no_collection(torch, random):
    x = random(8, 8, grad=True)
    hidden = ckjit.torch.batchnorm(ckjit.torch.linear(x, x))
    alive = weakref.ref(hidden)
    del hidden
    assert alive() is None


@pytest.mark.parametrize("shape", [(8,), (6, 8), (2, 3, 8)], ids=str)
def test_the_gradients_of_linear(torch, random, shape):
    given = [random(*each, grad=True) for each in (shape, (4, 8), (4,))]
    ours, theirs = ckjit.torch.linear(*given), torch.nn.functional.linear(*given)
    assert_same_gradients(torch, ours, theirs, given)
    if len(shape) == 2:
        assert torch.autograd.gradgradcheck(ckjit.torch.linear, given[:2], fast_mode=True)
