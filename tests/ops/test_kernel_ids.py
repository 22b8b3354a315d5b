"""A kernel's id tells it from every other of its architecture."""

import math
import random

import pytest

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layout
from ckjit.core.quantized_tables import read_quantized
from ckjit.targets import find_target
from tests.support import problem_of, request_of

SIZES = [1, 2, 3, 7, 8, 15, 64, 65, 256, 2048, 8533, 8534, 2**16, 2**20, 2**26, 2**33]


def requests(draw):
    def dtype():
        return draw.choice([DType.bf16] * 6 + [DType.fp32, DType.fp64])

    def array(shape, kind=None):
        layout = Layout.row_major(shape, kind := kind or dtype())
        style = draw.randrange(8)
        if style == 0:
            return layout._replace(strides=Layout.row_major(shape[::-1], kind).strides[::-1])
        if style == 1:
            padded = Layout.row_major([*shape[:-1], shape[-1] + 8], kind)
            return layout._replace(strides=padded.strides)
        return layout._replace(aligned=style != 2)

    def some(**shapes):
        return {name: array(shape) for name, shape in shapes.items() if draw.random() < 0.3}

    while math.prod(shape := draw.choices(SIZES, k=draw.choice([2, 2, 3]))) > 2**40:
        pass
    x, row, stats = array(shape), shape[-1:], {"return_stats": draw.random() < 0.3}
    yield request_of("reduce", x, draw.choice(["sum", "var", "argmax"]), draw.randrange(len(shape)))
    yield request_of("reduce", x, "sum", -1, dtype="fp32")
    norm = draw.choice(["layernorm", "rmsnorm"])
    yield request_of(norm, x, **some(weight=row, residual=shape, out=shape), **stats)
    scale = array(draw.choice([shape, row, [*shape[:-1], 1]]), DType.bf16)
    yield request_of(norm, x, epilogue="y * s", inputs={"s": draw.choice([scale, 1])}, **stats)
    running = dict.fromkeys(["running_mean", "running_var"], array(row))
    training = draw.random() < 0.7
    yield request_of(
        "batchnorm", x, **some(weight=row), **running, training=training, channel_axis=-1
    )
    yield request_of("batchnorm", x, **some(weight=row, out=shape), channel_axis=-1, **stats)
    yield request_of("batchnorm_backward", array(shape), x, **some(weight=row), channel_axis=-1)
    yield request_of("softmax", x, log=draw.random() < 0.3, **some(out=shape))
    yield request_of("softmax_backward", array(shape), x)
    yield request_of(f"{norm}_backward", array(shape), x, **some(weight=row, dresidual=shape))
    loss = {"reduction": draw.choice(["mean", "sum", "none"]), **some(weight=row)}
    target = array(shape[:-1], draw.choice([DType.int64, DType.int32]))
    yield request_of("cross_entropy", x, target, **loss, dtype=draw.choice([None, "fp32", "fp64"]))
    dloss = array(shape[:-1]) if loss["reduction"] == "none" else Layout.row_major((), dtype())
    yield request_of("cross_entropy_backward", dloss, x, target, array(shape[:-1]), **loss)
    yield request_of("elementwise", "x + y", {"x": x, "y": scale}, **some(out=shape))
    angles = array([shape[-1] // draw.choice([2, 4])])
    yield request_of("rope", x, angles, angles, interleaved=draw.random() < 0.5)
    fused = {"channel_axis": -1, "activation": draw.choice([None, "relu"]), **some(weight=row)}
    yield request_of("batchnorm", x, **fused, **some(residual=shape))
    yield request_of("batchnorm_backward", array(shape), x, **fused)
    if max(shape) <= 2**20:
        groups = math.gcd(shape[-1], draw.choice([1, 8]))
        yield request_of("groupnorm", x, groups, **fused, **stats)
        yield request_of("groupnorm_backward", array(shape), x, groups, **fused)
        n, kind = draw.choice(SIZES[:-3]), draw.choice([DType.bf16, DType.int8])
        table = {
            "format": draw.choice(["int4", "e4m3fn", "int8"]),
            "block": draw.choices([-1, 1, 32, 128], k=2),
        }
        weights, stack = (
            read_quantized("b", table, array(it), {}, None) for it in ([*row, n], [2, *row, n])
        )
        yield request_of("gemm", x, weights, **some(bias=[n]))
        q, k = (array([size, draw.choice(SIZES[:-3]), 64], DType.bf16) for size in (4, 2))
        options = {
            "causal": "top_left",
            "softcap": draw.choice([None, 2]),
            **some(mask=[1], sinks=[4]),
        }
        yield request_of("attention", q, k, k, **options)
        yield request_of("attention_backward", q, q, k, k, q, array(q.shape[:-1], DType.fp32))
        yield request_of("dequantize", stack)
        yield request_of("grouped_gemm", array([shape[0], *row]), stack, array([2], DType.int32))
        yield request_of("quantize", x, **table)
        yield request_of(norm, x, quantize=table["format"], block=table["block"])
        yield request_of("gemm", array(shape, kind), array([*row, n], kind), **some(bias=[n]))


@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
def test_f4_no_two_kernels_share_an_id(arch):
    draw, target, by_id = random.Random(arch), find_target(arch), {}
    for _ in range(70):
        for request in requests(draw):
            problem = problem_of(request)
            for instance in request.operation.instances(problem, target):
                for launch in instance.plan(problem, target, target.compute_units).launches:
                    for kernel in launch.kernels():
                        first = by_id.setdefault(kernel.id, kernel)
                        assert first.parameters == kernel.parameters, kernel.id
    assert len(by_id) > 1000
