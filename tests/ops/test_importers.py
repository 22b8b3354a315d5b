"""Checkpoints' layouts: against their own libraries where those install, or else as stated."""

import importlib

import numpy as np
import pytest

from ckjit import Error, Quantized
from tests.availability import unavailable
from tests.ops.quantized import AWQ_ORDER, FP4, words
from tests.support import FP16, assert_rounded, f64, normal


def library(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        unavailable(f"{name} is not installed")


def layer(n, k, groups):
    """Every code and every zero, beside scales that are not powers of two."""
    random = np.random.default_rng([n, k])
    codes, zeros = (random.permutation(rows * n).reshape(rows, n) % 16 for rows in (k, groups))
    return codes, zeros, normal((groups, n), FP16)


@pytest.mark.cpu_and_one_card
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("order", ["none", "in order", "act-order", "uneven"])
def test_gptq(device, version, order):
    (codes, zeros, scales), g_idx = layer(20, 176, 3), np.arange(176, dtype=np.int32) // 64
    if order == "act-order":
        np.random.default_rng(0).shuffle(g_idx)
    elif order == "uneven":
        g_idx = np.random.default_rng(0).choice([0, 2, 2], 176)
    stored = words((zeros - (version == 1)) % 16)
    given = None if order == "none" else g_idx
    q = Quantized.from_gptq(words(codes, 0), scales, stored, given, version=version)
    assert q.shape == (20, 176)
    assert_rounded(q.dequantize(), ((codes - zeros[g_idx]) * f64(scales)[g_idx]).T)


@pytest.mark.cpu_and_one_card
def test_awq(device):
    codes, zeros, scales = layer(24, 96, 3)
    q = Quantized.from_awq(words(codes, order=AWQ_ORDER), scales, words(zeros, order=AWQ_ORDER))
    assert_rounded(q.dequantize(), ((codes - zeros.repeat(32, 0)) * f64(scales).repeat(32, 0)).T)


def test_words_spelt_out():
    """So that `words` is not its own witness."""
    word, ones = np.array([[0x76543210]], np.int32), np.ones((1, 8), FP16)
    assert Quantized.from_awq(word, ones, word * 0).dequantize()[:, 0].tolist() == [
        0,
        4,
        1,
        5,
        2,
        6,
        3,
        7,
    ]
    down = Quantized.from_gptq(word.repeat(8, 1), ones, word)
    assert down.dequantize().tolist() == [[k - (n + 1) for k in range(8)] for n in range(8)]


@pytest.mark.hardware
@pytest.mark.parametrize(("symmetric", "group"), [(True, 32), (False, 64), (True, None)])
def test_compressed_tensors_packs_what_is_unpacked_here(torch, place, symmetric, group):
    quantization = library("compressed_tensors.quantization")
    compressor = library("compressed_tensors.compressors").PackedQuantizationCompressor
    strategy = {"strategy": "group", "group_size": group} if group else {"strategy": "channel"}
    arguments = quantization.QuantizationArgs(num_bits=4, symmetric=symmetric, **strategy)
    scheme = quantization.QuantizationScheme(targets=["Linear"], weights=arguments)
    torch.manual_seed(0)
    n, k = 20, 192 if group else 100
    state = {"weight": torch.randn(n, k).bfloat16() * 2}
    state["weight_scale"] = (torch.rand(n, k // (group or k)) / 4 + 0.25).bfloat16()
    if not symmetric:
        state["weight_zero_point"] = torch.randint(-8, 8, state["weight_scale"].shape).char()
    packed = compressor.compress(state, scheme)
    assert len(set((packed["weight_packed"] & 15).flatten().tolist())) == 16
    q = Quantized.from_compressed_tensors(**{name: it.to(place) for name, it in packed.items()})
    assert torch.equal(q.dequantize().cpu(), compressor.decompress(packed, scheme)["weight"])


@pytest.mark.hardware
def test_mxfp4_is_unpacked_as_transformers_does(torch, place):
    unpack = library("transformers.integrations.mxfp4").convert_moe_packed_tensors
    blocks = (torch.arange(2 * 5 * 3 * 16) * 7 % 256).byte().reshape(2, 5, 3, 16)
    scales = torch.linspace(3, 250, 30).byte().reshape(2, 5, 3)
    q = Quantized.from_mxfp4(blocks.to(place), scales.to(place))
    assert torch.equal(q.mT.dequantize().cpu(), unpack(blocks, scales).cpu())


@pytest.mark.cpu_and_one_card
def test_mxfp4s_codes_and_the_ends_of_its_scales(device):
    blocks = np.tile(np.arange(0x10, 0x100, 0x22).astype(np.uint8), (4, 1, 2))
    found = Quantized.from_mxfp4(blocks, np.array([[127], [0], [252], [255]], np.uint8))
    exact = np.tile(FP4, 2) * np.array([[1], [2.0**-127], [2.0**125], [np.nan]])
    np.testing.assert_array_equal(found.dequantize("fp32"), exact)


WORDS, SCALES = np.zeros((24, 16), np.int32), np.ones((3, 16), FP16)
ZEROS, BYTES = np.zeros((3, 2), np.int32), np.zeros((4, 2, 16), np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Quantized.from_gptq(WORDS[:, :8], SCALES, ZEROS), r"qweight .* \(24, 16\)"),
        (lambda: Quantized.from_gptq(WORDS, SCALES, ZEROS.T), r"qzeros .* \(3, 2\)"),
        (lambda: Quantized.from_gptq(WORDS, SCALES[:2], ZEROS[:2]), "96 each, or of 128"),
        (lambda: Quantized.from_gptq(WORDS, SCALES, ZEROS, group_size=32), "are 6 groups"),
        (lambda: Quantized.from_gptq(WORDS, SCALES, ZEROS, np.arange(192)), "names the group 3"),
        (lambda: Quantized.from_gptq(WORDS, SCALES, ZEROS, np.arange(5)), r"g_idx .* \(192,\)"),
        (lambda: Quantized.from_gptq(WORDS, SCALES, ZEROS, version=3), "version is 3"),
        (lambda: Quantized.from_awq(WORDS, SCALES, ZEROS), r"qweight .* \(24, 2\)"),
        (lambda: Quantized.from_awq(SCALES, SCALES, ZEROS), "qweight is fp16"),
        (lambda: Quantized.from_compressed_tensors(WORDS, SCALES, (24, 64)), r"\(24, 8\)"),
        (lambda: Quantized.from_mxfp4(BYTES, BYTES[:, :1, 0]), r"blocks .* \(4, 1, 16\)"),
    ],
)
def test_a_wrong_shape_is_told_the_right_one(call, message):
    with pytest.raises(Error, match=message):
        call()
