"""The products that public models make, for tools/bench_peers.py."""

import itertools
import random
from typing import NamedTuple

from workloads import Gemm

MOST_TOKENS, TRAINING_TOKENS = 4096, 8192
TOKEN_COUNTS_PER_MODEL = 10
TOKEN_BANDS = ((1, 16), (17, 128), (129, 512), (513, 1536), (1537, MOST_TOKENS))


class Model(NamedTuple):
    """Its widths, as its published configuration gives them."""

    hidden: int
    queries: int
    keys: int
    feed_forward: int

    @property
    def layers(self) -> list[tuple[int, int]]:
        """The outputs and inputs of the projections into and out of attention and feed-forward."""
        attention = [(self.queries + 2 * self.keys, self.hidden), (self.hidden, self.queries)]
        return [*attention, (self.feed_forward, self.hidden), (self.hidden, self.feed_forward)]


MODELS = {
    "GPT-2": Model(768, 768, 768, 3072),
    "BERT large": Model(1024, 1024, 1024, 4096),
    "Qwen2.5 0.5B": Model(896, 896, 128, 4864),
    "Qwen2.5 7B": Model(3584, 3584, 512, 18944),
    "Gemma 2 2B": Model(2304, 2048, 1024, 9216),
    "Gemma 2 9B": Model(3584, 4096, 2048, 14336),
    "Phi-3 mini": Model(3072, 3072, 3072, 8192),
    "Mistral NeMo": Model(5120, 4096, 1024, 14336),
    "Llama 2 7B": Model(4096, 4096, 4096, 11008),
    "Llama 3.2 1B": Model(2048, 2048, 512, 8192),
    "Llama 3 8B": Model(4096, 4096, 1024, 14336),
    "Llama 3 70B": Model(8192, 8192, 1024, 28672),
}


def inference(seed: int) -> list[Gemm]:
    """Each model has as many token counts in every band, and each count goes to one layer."""
    draw, found = random.Random(seed), []
    bands = TOKEN_BANDS * (TOKEN_COUNTS_PER_MODEL // len(TOKEN_BANDS))
    for model in MODELS.values():
        layers = itertools.cycle(draw.sample(model.layers, len(model.layers)))
        for band, (outputs, inputs) in zip(bands, layers, strict=False):
            found.append(Gemm("gemm-models", draw.randint(*band), outputs, inputs, "bf16"))
    return sorted(found, key=lambda each: each.m)


def training(seed: int) -> list[Gemm]:
    """The gradients of the input and of the weight, for one layer of each model."""
    draw, found = random.Random(seed), []
    for model in MODELS.values():
        outputs, inputs = draw.choice(model.layers)
        found.append(Gemm("gemm-training", TRAINING_TOKENS, inputs, outputs, "bf16", "rrr"))
        found.append(Gemm("gemm-training", outputs, inputs, TRAINING_TOKENS, "bf16", "crr"))
    return found


GATED = [
    Gemm("gemm-gated", *sides, "bf16", gated=True)
    for sides in ((4096, 14336, 4096), (8192, 3072, 1024), (16, 8192, 2048))
]

_ATTENTION = ((96, 1024, 64), (64, 2048, 128), (768, 128, 64))
_EXPERTS = ((8, 512, 14336, 4096), (128, 256, 1536, 2048), (64, 16, 1408, 2048))
_TINY = ((65536, 8), (16384, 16), (8192, 32), (4096, 64))
BATCHED = [
    *(
        Gemm("gemm-batched", *sides, "bf16", layout, batch=heads)
        for heads, tokens, depth in _ATTENTION
        for sides, layout in (((tokens, tokens, depth), "rcr"), ((tokens, depth, tokens), "rrr"))
    ),
    *(Gemm("gemm-batched", m, n, k, "bf16", batch=experts) for experts, m, n, k in _EXPERTS),
    *(Gemm("gemm-batched", side, side, side, "bf16", "rrr", batch=many) for many, side in _TINY),
]
