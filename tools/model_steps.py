"""The models that bench_models.py times, each with one step of its work."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from torch import nn

LLAMA_3_2_1B = {
    **{"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192},
    **{"num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8},
    **{"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "tie_word_embeddings": True},
}
PROMPT, CONTEXT, ROOM = 2048, 512, 64
GPT_LAYERS, GPT_WIDTH, GPT_HEADS, GPT_VOCABULARY, GPT_BATCH = 6, 768, 12, 50304, (8, 1024)
IMAGES, CLASSES = (256, 3, 224, 224), 1000


class Step(NamedTuple):
    model: Any
    run: Callable[[], Any]
    rewind: Callable[[], Any] = lambda: None
    """Takes a cache back to its first length."""


def llama(device: str) -> Any:
    config = transformers.LlamaConfig(**LLAMA_3_2_1B)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def llama_prefill(device: str = "cuda") -> Step:
    model = llama(device)
    tokens = torch.randint(model.config.vocab_size, (1, PROMPT), device=device)
    return Step(model, torch.no_grad()(lambda: model(tokens, use_cache=False).logits))


def llama_decode(device: str = "cuda") -> Step:
    model = llama(device)
    tokens = torch.randint(model.config.vocab_size, (1, CONTEXT), device=device)
    cache, last = transformers.StaticCache(model.config, CONTEXT + ROOM), tokens[:, -1:].clone()
    with torch.no_grad():
        model(tokens, past_key_values=cache)

    def rewind() -> None:
        for layer in cache.layers:
            layer.cumulative_length.fill_(CONTEXT)

    return Step(model, torch.no_grad()(lambda: model(last, past_key_values=cache).logits), rewind)


class GptLayer(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        width = GPT_WIDTH
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Any) -> Any:
        heads = self.project(x).unflatten(-1, (3 * GPT_HEADS, -1)).transpose(1, 2).chunk(3, 1)
        attended = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(GPT_VOCABULARY, GPT_WIDTH)
        self.places = nn.Parameter(torch.zeros(GPT_BATCH[1], GPT_WIDTH))
        self.layers = nn.Sequential(*(GptLayer() for _ in range(GPT_LAYERS)))
        self.head = nn.Sequential(
            nn.LayerNorm(GPT_WIDTH), nn.Linear(GPT_WIDTH, GPT_VOCABULARY, False)
        )
        self.loss = nn.CrossEntropyLoss()

    def forward(self, tokens: Any, targets: Any) -> Any:
        logits = self.head(self.layers(self.tokens(tokens) + self.places))
        return self.loss(logits.flatten(0, 1), targets.flatten())


def gpt_training(device: str = "cuda") -> Step:
    with torch.device(device):
        model, (tokens, targets) = Gpt(), torch.randint(GPT_VOCABULARY, (2, *GPT_BATCH))
    optimiser = torch.optim.AdamW(model.parameters(), 3e-4, fused=True, capturable=True)
    return _training(model, lambda: model(tokens, targets), optimiser, device)


def resnet_training(device: str = "cuda") -> Step:
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": CLASSES}
    config = transformers.ResNetConfig(layer_type="basic", **sizes)
    with torch.device(device):
        model = transformers.ResNetForImageClassification(config)
        images, labels = torch.randn(IMAGES), torch.randint(CLASSES, IMAGES[:1])
    model, images = (each.to(memory_format=torch.channels_last) for each in (model, images))
    optimiser = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=True)
    return _training(model, lambda: model(images, labels=labels).loss, optimiser, device)


def _training(model: Any, loss_of: Callable[[], Any], optimiser: Any, device: str) -> Step:
    def run() -> Any:
        optimiser.zero_grad()
        with torch.autocast(device, torch.bfloat16, cache_enabled=False):
            loss = loss_of()
        loss.backward()
        optimiser.step()
        return loss.detach()

    return Step(model.train(), run)


STEPS: dict[str, Callable[..., Step]] = {
    "llama prefill": llama_prefill,
    "llama decode": llama_decode,
    "gpt training": gpt_training,
    "resnet training": resnet_training,
}
