"""What the vendors' real compilers make of the default instances. No GPU is needed."""

import struct

import amdsim
import pytest
from amd_code.profile import reads_input

from ckjit.core.plan import Struct
from ckjit.core.quantized_tables import read_quantized
from ckjit.jit.signature import Parameter, argument_layout
from ckjit.ops.catalogue import find_operation
from tests.availability import unavailable
from tests.ops.test_planning import reduce_problem
from tests.support import (
    BF16,
    FP16,
    FP32,
    GEMM,
    default_launches,
    dense,
    gemm_problem,
    problem_of,
    request_of,
    require_compiler,
)

X, ROW, LONG = dense((4096, 1024)), dense((1024,)), dense((2, 2**32))
FUSED = {"epilogue": "y * s + d", "inputs": {"s": 2, "d": ROW}}
IN_GEMM = FUSED | {"epilogue": "acc * s + d", "activation": "gelu"}
RUNNING = {"running_mean": ROW, "running_var": ROW}
REDUCE = find_operation("reduce")


def call_of(op, *arguments, **keywords):
    return find_operation(op), problem_of(request_of(op, *arguments, **keywords))


def quantized(shape, format, block):
    return read_quantized("b", {"format": format, "block": block}, dense(shape), {}, None)


BLOCKS, ROUTING = (
    quantized(X.shape, "e4m3fn", (128, 128)),
    (dense((4096, 2)), dense((4096, 2), "int64")),
)
HEADS = dense((1, 8, 4096, 64))
CALLS = {
    "gemm-fp16": (GEMM, gemm_problem(4096, 4096, 4096, FP16)),
    "gemm-bf16": (GEMM, gemm_problem(4096, 4096, 4096, BF16, "rrr")),
    "gemm-fp32": (GEMM, gemm_problem(4096, 4096, 4096, FP32)),
    "gemm-split": (GEMM, gemm_problem(256, 256, 65536, FP16)),
    "gemm-skinny": (GEMM, gemm_problem(1, 4096, 4096, FP16)),
    "gemm-unaligned": (GEMM, gemm_problem(3, 4099, 4096, FP16, "rrr")),
    "gemm-ragged": (GEMM, gemm_problem(4095, 4097, 4093, FP16)),
    "gemm-int8": (GEMM, gemm_problem(4096, 4096, 4096, "int8")),
    "gemm-fp64": (GEMM, gemm_problem(4096, 4096, 4096, "fp64")),
    "gemm-fused": call_of("gemm", X, dense((1024, 1024)), bias=ROW, **IN_GEMM),
    "gemm-int4": call_of("gemm", dense((1, 1024)), quantized((1024, 1024), "int4", (1, 64)).T),
    "gemm-blocks": call_of("gemm", BLOCKS, BLOCKS.T),
    "grouped": call_of("grouped_gemm", X, dense((8, 1024, 1024)), dense((8,), "int32")),
    "moe": call_of("moe", X, dense((8, 512, 1024)), dense((8, 1024, 256)), *ROUTING),
    "quantize": call_of("quantize", X, "int4", block=(-1, -1)),
    "attention": call_of("attention", HEADS, HEADS, HEADS, causal=True),
    "decoding": call_of("attention", dense((1, 32, 1, 64)), HEADS, HEADS, sinks=dense((32,))),
    "attention-backward": call_of(
        "attention_backward", *[HEADS] * 5, dense(HEADS.shape[:-1], FP32)
    ),
    "mean": (REDUCE, reduce_problem((16, 64, 32, 960), (0, 1, 2), op="mean")),
    "norm2": (REDUCE, reduce_problem((64, 320, 80, 4, 128), (3, 4), op="norm2")),
    "wide": (REDUCE, reduce_problem((2**16, 3, 2**16), (0, 2))),
    "staged": (REDUCE, reduce_problem((2**20, 3), (1,), FP32, "argmax")),
    "folded": (REDUCE, reduce_problem((2**20 + 1, 3), (0,), "fp64", "var")),
    "layernorm": call_of("layernorm", X, ROW, ROW, residual=X, residual_out=X, **FUSED),
    "rmsnorm-wide": call_of("rmsnorm", LONG),
    "training": call_of("batchnorm", X, ROW, ROW, **RUNNING, training=True),
    "inference": call_of("batchnorm", X, ROW, ROW, **RUNNING, training=False),
    "backward": call_of("batchnorm_backward", X, X, ROW),
    "groupnorm": call_of("groupnorm_backward", X, X, 32, ROW),
    "cross_entropy": call_of("cross_entropy", X, dense((4096,), "int64"), weight=ROW),
    "rope": call_of("rope", X, dense((4096, 256)), dense((4096, 256))),
}


def amd_kernel(launch, arch):
    require_compiler(arch)
    entry = launch.kernel.compile(arch)
    code_object = amdsim.CodeObject(entry.code)
    assert code_object.arch == arch
    return entry, code_object.kernels[entry.symbol]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("arch", ["gfx90a", "gfx942"])
def test_packed_arguments_match_the_metadata(arch, call):
    for launch in default_launches(*CALLS[call], arch):
        entry, kernel = amd_kernel(launch, arch)
        layout = argument_layout(entry.arguments)
        sizes = [struct.calcsize(Parameter(*each).code) for each in entry.arguments]
        declared = [(each.offset, each.size) for each in kernel.explicit_arguments]
        assert list(zip(layout.offsets, sizes, strict=True)) == declared
        assert layout.packing.size == kernel.explicit_bytes
        assert launch.threads <= kernel.max_block_size
        # `struct` would pad or cut a packed struct of the wrong length without a word.
        for argument, size in zip(launch.arguments, sizes, strict=True):
            assert not isinstance(argument, bytes) or len(argument) == size
            assert not isinstance(argument, Struct) or argument.packing.size == size


@pytest.mark.parametrize("call", [name for name in CALLS if name.startswith("gemm")])
@pytest.mark.parametrize("arch", ["gfx90a", "gfx942"])
def test_gemm_runs_on_the_matrix_cores(arch, call):
    if not amdsim.find_objdump():
        unavailable("llvm-objdump is not installed")
    (product,) = (each for each in default_launches(*CALLS[call], arch) if reads_input(each))
    _, kernel = amd_kernel(product, arch)
    assert any(each.opcode.startswith("v_mfma") for each in kernel.instructions)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_nvidia_code_neither_spills_nor_serialises(arch, call):
    require_compiler(arch)
    for launch in default_launches(*CALLS[call], arch):
        log = launch.kernel.compile(arch).log
        assert " 0 bytes stack frame, 0 bytes spill stores" in log
        assert "warning" not in log
        assert "Performance Loss" not in log
