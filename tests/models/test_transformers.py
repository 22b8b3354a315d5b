"""`accelerate` on transformers' models: tiny random ones, and real ones that are downloaded."""

import runpy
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
from tests.support import ROOT, require_compiler, run_python

SIZES = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "pad_token_id": 0}
EXPERTS = {"num_experts_per_tok": 2}
TINY = {
    "llama": {},
    "gemma": {},
    "gemma2": {"attn_logit_softcapping": 2.0, "attn_implementation": "eager", "sliding_window": 4},
    "mistral": {"sliding_window": 4},
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 24, **EXPERTS},
    "gpt_oss": {"num_local_experts": 4, "sliding_window": 4, **EXPERTS},
}


def tiny(torch, transformers, kind):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, **TINY[kind])
    return shaken(transformers.AutoModelForCausalLM.from_config(config)).eval()


def left_padded(torch, place="cpu"):
    mask = (torch.arange(9) >= torch.tensor([[0], [3]])).long().to(place)
    return {"input_ids": torch.arange(4, 22).view(2, 9).to(place) * mask, "attention_mask": mask}


@pytest.mark.hardware
@pytest.mark.parametrize("kind", TINY)
def test_a_tiny_model_and_its_gradients(torch, transformers, place, kind):
    ours, report = accelerated_copy(theirs := tiny(torch, transformers, kind).to(place))
    assert all(name.endswith(("embed_tokens", "mlp.gate", "router")) for name in report.left)
    padded = left_padded(torch, place)
    with torch.no_grad(), operations_run() as run:
        for given in (padded, {"input_ids": padded["input_ids"][:1]}):
            assert_near(ours(**given).logits, theirs(**given).logits)
    experts = {"qwen3_moe": {"moe"}, "gpt_oss": {"grouped_gemm"}}.get(kind, set())
    assert run == {"gemm", "rmsnorm", "attention", *experts, *["rope"] * (kind != "gpt_oss")}
    ours.gradient_checkpointing_enable()
    for model in (ours, theirs):
        model.train()(**padded, labels=padded["input_ids"], use_cache=False).loss.backward()
    assert_same_gradients(ours, theirs)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("kind", ["mistral", "gpt_oss"])
def test_generating(torch, transformers, kind, cache):
    ours, _ = accelerated_copy(theirs := tiny(torch, transformers, kind))
    options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    for given in (left_padded(torch), {"input_ids": torch.tensor([[5, 6, 7]])}):
        found, expected = (
            torch.stack(each.generate(**given, cache_implementation=cache, **options).logits)
            for each in (ours, theirs)
        )
        assert_near(found, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("quantize", [None, "int8"])
def test_generating_in_pytorchs_own_graphs(torch, transformers, place, quantize):
    """With a static cache on a GPU, transformers compiles each step in the mode reduce-overhead."""
    ours, _ = accelerated_copy(tiny(torch, transformers, "llama").to(place), quantize=quantize)
    options = {"max_new_tokens": 6, "output_logits": True, "return_dict_in_generate": True}
    expected, found = (
        torch.stack(
            ours.generate(**left_padded(torch, place), cache_implementation=it, **options).logits
        )
        for it in ("dynamic", "static")
    )
    assert hasattr(ours, "_compiled_call")
    assert_near(found, expected)


@pytest.mark.parametrize("kind", ["gemma", "qwen3_moe"])
def test_one_graph_and_autocast(torch, transformers, kind):
    ours, _ = accelerated_copy(theirs := tiny(torch, transformers, kind))
    given = left_padded(torch) | {"use_cache": False}
    with torch.no_grad():
        compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
        assert_near(compiled(**given).logits, theirs(**given).logits)
        if kind == "gemma":
            with torch.autocast("cpu", torch.bfloat16):
                assert_near(ours(**given).logits, theirs(**given).logits, 5e-2)


def test_attentions_weights_saving_and_undoing(torch, transformers, tmp_path):
    ours, report = accelerated_copy(theirs := tiny(torch, transformers, "gpt_oss"))
    given = left_padded(torch) | {"output_attentions": True}
    assert_near(ours(**given).attentions[1], theirs(**given).attentions[1])
    sibling = type(ours)(ours.config).eval()
    sibling.load_state_dict(theirs.state_dict())
    with operations_run() as run:
        assert_near(sibling(**given).logits, theirs(**given).logits)
    ours.save_pretrained(tmp_path)
    assert "ckjit" not in (tmp_path / "config.json").read_text()
    report.undo()
    with operations_run() as after:
        assert_near(ours(**given).logits, theirs(**given).logits, 0)
    assert run == after == set()


def test_attention_is_left_where_the_model_tells_sdpa_by_its_name(torch, transformers):
    def forward(self, *arguments, **keywords):
        hidden, weights = kind.forward(self, *arguments, **keywords)
        return hidden * (self.config._attn_implementation == "sdpa"), weights

    model = tiny(torch, transformers, "llama")
    kind = type(attention := model.model.layers[0].self_attn)
    attention.__class__ = type("Own", (kind,), {"forward": forward})
    report = ckjit.torch.accelerate(model)
    assert "treats sdpa in a way of its own" in report.left["model.layers.1.self_attn"]
    assert model.config._attn_implementation == "sdpa"


def test_smollm_generates_the_same_tokens(torch, transformers):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompts = ["The capital of France is", "Write one line about the sea, and one about the sky:"]
    given = tokenizer(prompts, padding=True, return_tensors="pt")
    expected = model.generate(**given, max_new_tokens=16, do_sample=False)
    assert list(ckjit.torch.accelerate(model).left) == ["model.embed_tokens"]
    assert torch.equal(model.generate(**given, max_new_tokens=16, do_sample=False), expected)


@pytest.mark.parametrize(
    ("name", "ops"),
    [
        ("google-bert/bert-base-uncased", {"gemm", "layernorm", "attention"}),
        ("google/vit-base-patch16-224", {"gemm", "layernorm", "attention"}),
        ("microsoft/resnet-50", {"batchnorm"}),
    ],
)
def test_a_real_encoder(torch, transformers, name, ops):
    model = transformers.AutoModel.from_pretrained(name)
    given = left_padded(torch) if "bert" in name else {"pixel_values": torch.randn(1, 3, 224, 224)}
    with torch.no_grad():
        expected = model(**given).last_hidden_state
        ckjit.torch.accelerate(model)
        with operations_run() as run:
            assert_near(model(**given).last_hidden_state, expected)
    assert run == ops


def test_the_chat(transformers, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "--tokens=9", "What is the capital of France?"])
    runpy.run_path(str(ROOT / "examples/chat.py"), run_name="__main__")
    assert "Paris" in capsys.readouterr().out


def test_a_recorded_model_runs_frozen_on_the_simulated_card(transformers):
    require_compiler("gfx942")
    ended = run_python(ROOT / "examples/deploy_model.py")
    assert ended.stdout.endswith("PASS: the model ran frozen on hip:0\n"), ended.stderr
