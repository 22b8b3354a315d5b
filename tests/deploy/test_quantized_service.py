"""A quantised model's calls, from the importer on: recorded on the cpu, and served on a card."""

import numpy as np
import pytest

import ckjit
from ckjit.arrays import transfer
from ckjit.arrays.quantized import assembled
from ckjit.runtime import hip
from ckjit.runtime.discovery import find_device
from tests.ops.quantized import gptq, mxfp4, plain
from tests.support import BF16, FP32, assert_close

X, DOWN = plain((6, 64), BF16).given, plain((3, 64, 32), BF16).given
WEIGHTS = np.full((6, 2), 0.5, FP32)


def on_device(q):
    return assembled([*map(ckjit.tensor, q.arrays)], q.coding)


def routing(seed):
    random = np.random.default_rng(seed)
    return random.integers(-1, 3, (6, 2)), np.sort(random.integers(7, size=3))


class Model:
    def __init__(self):
        self.layer, self.gate_up = map(
            on_device, (gptq(8, 64, 32, True).given, mxfp4((3, 64, 64)).given)
        )
        self.x, self.down, self.weights = map(ckjit.tensor, (X, DOWN, WEIGHTS))

    def __call__(self, experts, ends, stream=None):
        tokens = ckjit.rmsnorm(self.x, quantize="e4m3fn", block=(1, 32), stream=stream)
        return (
            ckjit.gemm(self.x, self.layer.T, stream=stream),
            ckjit.grouped_gemm(tokens, self.gate_up.mT, ends, stream=stream),
            ckjit.moe(self.x, self.gate_up, self.down, self.weights, experts, stream=stream),
        )


@pytest.mark.one_card
def test_it_runs_frozen_in_a_graph_whose_routing_changes(
    device, tmp_path, monkeypatch, new_process
):
    monkeypatch.setenv("CKJIT_DEVICE", "cpu")
    with ckjit.record(record := tmp_path / "calls.jsonl"):
        model = Model()
        expected = [model(*map(ckjit.tensor, routing(seed))) for seed in range(3)]
    ckjit.warm(record, "gfx942", general=False)
    monkeypatch.setenv("CKJIT_DEVICE", device.name)
    monkeypatch.setenv("CKJIT_FROZEN", "strict")
    new_process()

    card, stream, runtime = find_device(device.name), ckjit.Stream(), hip._runtime()
    model, routed = Model(), [*map(ckjit.tensor, routing(0))]
    model(*routed)
    ckjit.synchronize()
    hip.checked(runtime.hipStreamBeginCapture, stream.handle, runtime.hipStreamCaptureMode(0))
    results = model(*routed, stream)
    graph = hip.checked(runtime.hipStreamEndCapture, stream.handle)
    graph = hip.checked(runtime.hipGraphInstantiateWithFlags, graph, 0)
    for seed, wanted in enumerate(expected):
        for there, values in zip(routed, routing(seed), strict=True):
            transfer.upload(card, there.pointer, values, 0)
        card.call(runtime.hipGraphLaunch, graph, 0)
        for ours, theirs in zip(results, wanted, strict=True):
            assert_close(
                ours.numpy(), theirs.numpy().astype(float), 2.0**-8 * abs(theirs.numpy()).max()
            )


def test_typed_ranges_from_no_tokens_on(empty_cache):
    experts = {"gate_up": {"format": "MXFP4", "block": [1, 32]}}
    sizes = {"hidden": 704, "intermediate": 192, "groups": 4, "top": 2}
    manifest = {
        "moe": {"dtype": "bf16", "tokens": "0..3", **sizes, "quantized": experts},
        "grouped_gemm": {"dtype": "bf16", "m": "0..3", "n": 192, "k": 704, "groups": 4},
    }
    ids = [each.id for each in ckjit.warm(manifest, "gfx942", dry_run=True).kernels]
    assert sum("_by_mxfp4_" in id for id in ids) == 2  # The default, and the general one.
    assert sum("_elements_" in id for id in ids) == 3
