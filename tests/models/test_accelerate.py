"""`accelerate` on modules that are written here."""

import copy
import pickle
import sys

import pytest

import ckjit
from tests.models.comparing import (
    accelerated_copy,
    assert_near,
    assert_same_gradients,
    operations_run,
    shaken,
)

torch = pytest.importorskip("torch")
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
nn, functional = torch.nn, torch.nn.functional


def root_mean_square(x, eps=1e-6):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps)


NORMS = {
    "plain": lambda m, x: m.weight * root_mean_square(x.float()).to(x.dtype),
    "offset": lambda m, x: (root_mean_square(x.float()) * (1 + m.weight.float())).type_as(x),
    "functional": lambda m, x: functional.layer_norm(x, m.weight.shape, m.weight, None, 1e-12),
    "clamped": lambda m, x: (m.weight * root_mean_square(x)).clamp(-1e4, 1e4),
    "eps outside": lambda m, x: m.weight * x / (x.pow(2).mean(-1, keepdim=True).sqrt() + 1e-6),
    "unbiased": lambda m, x: (
        m.weight * (x - x.mean(-1, True)) / (x.var(-1, keepdim=True) + 1e-6).sqrt()
    ),
    "second axis": lambda m, x: m.weight * x * torch.rsqrt(x.pow(2).mean(1, keepdim=True) + 1e-6),
    "detached": lambda m, x: m.weight * x * torch.rsqrt(x.detach().pow(2).mean(-1, True) + 1e-6),
    "dropout": lambda m, x: functional.dropout(m.weight * root_mean_square(x), 0.01, m.training),
    "branching": lambda m, x: x if x.sum() > 1e9 else m.weight * root_mean_square(x),
    "scale": lambda m, x: m.weight * x,
}
MLPS = {
    "silu": lambda m, x: m.c(functional.silu(m.b(x)) * m.a(x)),
    "gelu_tanh": lambda m, x: m.c(functional.gelu(m.a(x), approximate="tanh") * m.b(x)),
    "clamped": lambda m, x: m.c(functional.silu(m.a(x).clamp(max=1e30)) * m.b(x)),
    "residual": lambda m, x: m.c(functional.silu(m.a(x)) * m.b(x)) + x,
    "quick gelu": lambda m, x: m.c(m.a(x) * torch.sigmoid(1.702 * m.a(x)) * m.b(x)),
}


class Norm(nn.Module):
    def __init__(self, kind="plain"):
        super().__init__()
        self.kind, self.weight = kind, nn.Parameter(torch.ones(24))

    def forward(self, x):
        return NORMS[self.kind](self, x)


class Mlp(nn.Module):
    def __init__(self, kind="silu"):
        super().__init__()
        self.kind, self.c = kind, nn.Linear(160, 24)
        self.a, self.b = nn.Linear(24, 160, bias=False), nn.Linear(24, 160, bias=False)

    def forward(self, x):
        return MLPS[self.kind](self, x)


def network():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(24, 24), Norm(), Mlp(), nn.LayerNorm(24), nn.Linear(24, 24))
    model[4].weight = model[0].weight
    return shaken(model).eval()


TOKENS = torch.arange(15).view(3, 5)


@pytest.mark.parametrize("kind", NORMS)
def test_a_norm_is_swapped_only_if_its_formula_is_ckjits(kind):
    ours, report = accelerated_copy(theirs := shaken(Norm(kind)).eval())
    is_known = kind in ("plain", "offset", "functional")
    assert (list(report.swapped), list(report.left)) == (([""], []) if is_known else ([], [""]))
    with operations_run() as run:
        for x in (torch.randn(3, 5, 24), torch.randn(5, 3, 24).transpose(0, 1)):
            assert_near(ours(x), theirs(x))
            assert ours(x).stride() == theirs(x).stride()
    assert bool(run) == is_known


def test_a_probed_norm_keeps_its_result_type():
    ours, _ = accelerated_copy(theirs := shaken(Norm()))
    x = torch.randn(3, 5, 24).bfloat16()
    assert ours(x).dtype == torch.float32
    assert_near(ours(x), theirs(x), 1e-2)


@pytest.mark.parametrize("kind", MLPS)
def test_an_mlp_is_fused_only_if_its_formula_is_ckjits(kind):
    ours, report = accelerated_copy(theirs := Mlp(kind).eval())
    assert ("" in report.swapped) == (kind in ("silu", "gelu_tanh"))
    assert kind in report.swapped.get("", kind)
    with torch.no_grad():
        assert_near(ours(x := torch.randn(3, 5, 24)), theirs(x))


def test_a_fused_mlp_still_calls_a_hooked_or_replaced_child(general_calls):
    ours, _ = accelerated_copy(theirs := Mlp().eval())
    with torch.no_grad():
        ours(x := torch.randn(3, 5, 24))
        assert ["gate" in each.arrays for each in general_calls] == [True, False]
        for model in (ours, theirs):
            model.a.register_forward_hook(lambda _, __, result: result * 2)
        assert_near(ours(x), theirs(x))
        for model in (ours, theirs):
            model.a = nn.Sequential(model.a, nn.Tanh()).eval()
        assert_near(ours(x), theirs(x))


def test_parameters_ties_and_keys_stay_and_it_is_undone():
    model, state = network(), torch.get_rng_state()
    parameters, keys = list(model.parameters()), list(model.state_dict())
    before = [(type(each), set(vars(each))) for each in model.modules()]
    with torch.inference_mode():
        report = ckjit.torch.accelerate(model)
    assert torch.equal(state, torch.get_rng_state())
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert list(model.state_dict()) == keys
    assert list(report.left) == ["0"]
    assert "swapped 2.c and 3 more: gemm" in str(report)
    assert not ckjit.torch.accelerate(model).swapped
    report.undo()
    assert [(type(each), set(vars(each))) for each in model.modules()] == before


def test_training_copying_and_compiling():
    ours, _ = accelerated_copy(theirs := network())
    for model in (ours, theirs):
        checkpoint(model.train(), TOKENS, use_reentrant=False).square().sum().backward()
    assert_same_gradients(ours, theirs)
    compiled = torch.compile(ours.eval(), fullgraph=True, backend="aot_eager")
    for model in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)), compiled):
        with torch.no_grad(), operations_run() as run:
            assert_near(model(TOKENS), theirs(TOKENS))
        assert run == {"gemm", "rmsnorm", "layernorm"}


@pytest.mark.parametrize("format", ["int4", torch.float8_e4m3fn], ids=str)
def test_quantised_weights_follow_the_parameters(format):
    ours, report = accelerated_copy(theirs := network(), quantize=format)
    block = (1, 128) if format == "int4" else (1, -1)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    for _ in range(2):
        rounded = copy.deepcopy(theirs)
        for layer in (each for each in rounded.modules() if isinstance(each, nn.Linear)):
            weight = ckjit.quantize(layer.weight.detach(), format, block=block).dequantize()
            layer.weight = nn.Parameter(weight)
        with torch.no_grad():
            for model in (compiled, ours, copy.deepcopy(ours)):
                assert_near(model(TOKENS), rounded(TOKENS))
        ours.load_state_dict(shaken(theirs).state_dict())
    report.undo()
    assert_near(ours(TOKENS), theirs(TOKENS), 0)


def test_bad_arguments_change_nothing():
    with pytest.raises(ckjit.Error, match="model is a dict"):
        ckjit.torch.accelerate({})
    with pytest.raises(ckjit.Error, match="quantize is 'int3'; use one of"):
        ckjit.torch.accelerate(model := network(), quantize="int3")
    assert type(model[4]) is nn.Linear


def test_layers_with_other_behaviour_are_left():
    class Doubling(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    patched, attention = nn.Linear(4, 4), nn.MultiheadAttention(4, 2)
    patched.forward = torch.sin
    normed = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
    model = nn.ModuleList([Doubling(4, 4), patched, normed, nn.LazyLinear(4), attention])
    report = ckjit.torch.accelerate(model)
    assert not report.swapped
    assert {"0", "1", "2", "3", "4", "4.out_proj"} <= set(report.left)


def test_a_rotation_is_swapped_only_if_it_is_the_usual_one(torch, transformers, monkeypatch):
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
    tokens = torch.arange(6)[None]
    for kind, swapped in (("cohere", "attention"), ("llama", "attention and rope")):
        theirs = transformers.AutoModel.from_config(
            transformers.AutoConfig.for_model(kind, **sizes)
        )
        ours, report = accelerated_copy(shaken(theirs))
        assert report.swapped["layers.0.self_attn"] == swapped
        assert_near(ours(tokens)[0], theirs(tokens)[0])
    file = sys.modules[type(theirs).__module__]
    monkeypatch.setattr(file, "apply_rotary_pos_emb", lambda q, k, *_: (q, 2 * k))
    assert_near(ours(tokens)[0], theirs(tokens)[0])
