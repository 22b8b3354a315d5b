"""GPT-2 with its linear layers, GELU and residual layernorms on ckjit, beside transformers' own.

    pip install torch transformers
    python examples/gpt2.py [--model NAME_OR_FOLDER] [--prompt TEXT]
    python examples/gpt2.py --random --batch 8 --tokens 1024 --dtype float16 --time

It runs on PyTorch's GPU if there is one. Embeddings and attention stay with PyTorch.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch.nn.functional import scaled_dot_product_attention

import ckjit


def linear(x: Any, layer: Any, activation: str | None = None) -> Any:
    return ckjit.gemm(x, layer.weight, bias=layer.bias, activation=activation)


def add_and_normalise(x: Any, residual: Any, layer: Any) -> Any:
    """Also adds x to `residual`, in place."""
    return ckjit.layernorm(
        x, layer.weight, layer.bias, residual=residual, residual_out=residual, eps=layer.eps
    )


def logits_of(model: Any, tokens: Any) -> Any:
    body, (batch, length) = model.transformer, tokens.shape
    residual = body.wte(tokens)
    x = body.wpe.weight[:length].expand_as(residual)
    for block in body.h:
        x = add_and_normalise(x, residual, block.ln_1)
        heads = linear(x, block.attn.c_attn).view(batch, length, 3, model.config.n_head, -1)
        x = scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4), is_causal=True)
        x = linear(x.transpose(1, 2).flatten(2), block.attn.c_proj)
        x = add_and_normalise(x, residual, block.ln_2)
        x = linear(linear(x, block.mlp.c_fc, "gelu_tanh"), block.mlp.c_proj)
    return ckjit.gemm(add_and_normalise(x, residual, body.ln_f), model.lm_head.weight.T)


def error_of(logits: Any, exact: Any) -> float:
    """The largest, as a share of the largest logit."""
    return float((logits - exact).abs().max() / exact.abs().max())


def print_times(contenders: dict[str, Callable[[], Any]], on_gpu: bool) -> None:
    """On a GPU each is also replayed as a graph, which leaves out the host's time."""
    for name, forward in list(contenders.items()) * on_gpu:
        forward()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            forward()
        contenders[f"{name}, in a graph"] = graph.replay
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(51 if on_gpu else 9):
        for name, forward in contenders.items():
            started = time.perf_counter()
            forward()
            if on_gpu:
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - started)
    for name, each in seconds.items():
        print(f"{name:36} {statistics.median(each) * 1e3:8.2f} ms")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description="Runs GPT-2 on ckjit, and checks its logits.")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--prompt", default="The quick brown fox jumps over the lazy")
    parser.add_argument("--random", action="store_true", help="the full size, with random weights")
    parser.add_argument("--tokens", type=int, help="this many random ones, in place of the prompt")
    parser.add_argument("--batch", type=int, default=1, help="copies of the input")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float16", "bfloat16"])
    parser.add_argument("--time", action="store_true", help="time it beside transformers")
    parser.add_argument("--compile", action="store_true", help="and beside torch.compile")
    given = parser.parse_args()

    torch.manual_seed(0)
    if given.random:
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    else:
        model = transformers.GPT2LMHeadModel.from_pretrained(given.model)
    if model.config.activation_function != "gelu_new":
        sys.exit(f"the model's activation is {model.config.activation_function}, not GPT-2's")
    tokenizer = None
    if given.random or given.tokens:
        tokens = torch.randint(model.config.vocab_size, (1, given.tokens or 16))
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(given.model)
        tokens = tokenizer(given.prompt, return_tensors="pt").input_ids
    if given.batch < 1 or not 1 <= tokens.numel() <= model.config.n_positions:
        sys.exit(f"give a batch of 1 or more, and 1 to {model.config.n_positions} tokens")
    place = "cuda" if torch.cuda.is_available() else "cpu"
    model, tokens = model.eval().to(place), tokens.repeat(given.batch, 1).to(place)

    def theirs() -> Any:
        return model(tokens, use_cache=False).logits

    exact = theirs()
    model.to(getattr(torch, given.dtype))
    logits = logits_of(model, tokens)
    # In 16 bits, both are measured against transformers in fp32.
    error, allowed = error_of(logits, exact), max(1e-4, 2 * error_of(theirs(), exact))
    if not error <= allowed:
        sys.exit(
            f"FAIL: the logits are off by {error:.1e} of the largest; {allowed:.1e} is allowed"
        )
    print(f"PASS: on {place} the logits are off by {error:.1e} of the largest")
    if tokenizer:
        print(f"The next word is {tokenizer.decode(logits[0, -1].argmax())!r}")
    if given.time or given.compile:
        contenders = {"ckjit": lambda: logits_of(model, tokens), "transformers": theirs}
        if given.compile:
            contenders["transformers, compiled"] = torch.compile(theirs)
        print_times(contenders, place == "cuda")


if __name__ == "__main__":
    main()
