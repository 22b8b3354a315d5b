"""The sizes, types, inputs and tolerances of Composable Kernel's own tests and examples.

A GPU runs them all. The cpu runs the smaller ones, and of each only one variant, in turn.
"""

import json
import math

import numpy as np
import pytest

import ckjit
from ckjit.products.types import native_fp8
from ckjit.runtime.discovery import default_device
from tests.ops import references
from tests.ops.references import ACTIVATIONS
from tests.support import ROOT, f64, instances_of, own, request_of

TABLE = ROOT.parent / "shared" / "data" / "ck_cases.jsonl"
CASES = [json.loads(line) for line in TABLE.read_text().splitlines()] if TABLE.exists() else []
MOST_ON_THE_CPU, MOST_IF_THOROUGH = 2_000_000, 8_000_000
NORMAL = {"dist": "normal", "mean": 0, "std": 1}
VARIANCE = {"dist": "normal", "mean": 1, "std": 0.04}


class Run:
    """One variant of a case, in one mode."""

    def __init__(self, case, variant, mode):
        self.case, self.variant, self.mode = case, variant, mode
        self.shape = tuple(case.get("shape", ()))
        self._random = np.random.default_rng(0)

    def type(self, role):
        """fp8 is the device's own e4m3."""
        e4m3 = (*native_fp8(default_device().target), own("e4m3fn"))[0]
        return (e4m3 if self.variant[role] == "fp8" else own(self.variant[role])).numpy

    def draw(self, name, shape, role=None):
        init = self.mode.get("init", self.case.get("init", {}))
        how = init.get(name, VARIANCE if name == "var" else NORMAL)
        if how["dist"] == "int":
            values = self._random.integers(how["low"], how["high_exclusive"], shape, np.int8)
        elif how["dist"] == "uniform":
            values = self._random.uniform(how["low"], how["high"], shape)
        else:
            values = self._random.normal(how["mean"], how["std"], shape)
        return values.astype(self.type(role or name))

    def check(self, name, result, exact):
        """Both sides are rounded to the result's type, as they are in Composable Kernel."""
        if result.dtype.kind == "i":
            exact = np.clip(exact, np.iinfo(result.dtype).min, np.iinfo(result.dtype).max)
        expected = f64(np.asarray(exact).astype(result.dtype))
        assert result.shape == expected.shape
        np.testing.assert_allclose(f64(result), expected, **self.variant["tol"][name])

    @property
    def channel_axis(self):
        (axis,) = set(range(len(self.shape))) - set(self.case["axes"])
        return axis

    def per_channel(self, name, role=None):
        return self.draw(name, (self.shape[self.channel_axis],), role)


def reduce(run):
    case = run.case
    x, op, axes = run.draw("in", run.shape), case["reduce_op"].replace("avg", "mean"), case["axes"]
    options = {name: case[name] for name in ("alpha", "beta", "propagate_nan")}
    options["dtype"] = run.type("out")
    # In slices, since the largest is 7 GB in float64.
    pieces = np.array_split(x, 1 if 0 in axes else min(8, len(x)))
    exact = [references.reduced(piece, op, axes) for piece in pieces]
    exact = exact[0] if 0 in axes else np.concatenate(exact)
    run.check("out", ckjit.reduce(x, case["reduce_op"], axes, **options), exact)
    if "with_index" in case.get("also_in", ""):
        values, indices = ckjit.reduce(x, op, axes, indices=True, **options)
        run.check("out", values, exact)
        np.testing.assert_array_equal(indices, references.reduced(x, f"arg{op}", axes))
    if "atomic" in case["source"]:
        run.check("out", ckjit.reduce(x, op, axes, instance="atomic", **options), exact)


def elementwise_layernorm(run):
    a, b = run.draw("a", run.shape), run.draw("b", run.shape)
    gamma, beta = run.draw("gamma", run.shape[1:]), run.draw("beta", run.shape[1:])
    standard = references.standardised(f64(a) + f64(b), 1, run.case["eps"])[0]
    y = ckjit.layernorm(a, gamma, beta, residual=b, eps=run.case["eps"])
    run.check("y", y, standard * f64(gamma) + f64(beta))


def batchnorm_fwd(run):
    x, scale, bias = run.draw("x", run.shape), run.per_channel("scale"), run.per_channel("bias")
    axis, eps, share = run.channel_axis, run.case["eps"], run.case["average_factor"]
    before = {f"running_{name}": run.per_channel(name, "mean_var") for name in ("mean", "var")}
    running = {name: values.copy() for name, values in before.items() if run.mode["update_running"]}
    results = ckjit.batchnorm(
        x,
        scale,
        bias,
        **running,
        training=True,
        momentum=share,
        eps=eps,
        channel_axis=axis,
        unbiased_running_var=False,
        return_stats=run.mode["save_stats"],
    )
    exact = references.batchnorm(x, scale, bias, axis, eps)
    found = results if run.mode["save_stats"] else [results]
    for each in zip(("y", "saved_mean", "saved_inv_std"), found, exact, strict=False):
        run.check(*each)
    for name, values in running.items():
        of_batch = getattr(f64(x), name.removeprefix("running_"))(tuple(run.case["axes"]))
        run.check(name, values, (1 - share) * f64(before[name]) + share * of_batch)


def batchnorm_infer(run):
    x, scale, bias = run.draw("x", run.shape), run.per_channel("scale"), run.per_channel("bias")
    mean, var = (run.per_channel(name, "mean_var") for name in ("mean", "var"))
    where = {"channel_axis": run.channel_axis, "eps": run.case["eps"]}
    y = ckjit.batchnorm(x, scale, bias, running_mean=mean, running_var=var, training=False, **where)
    run.check("y", y, references.batchnorm_inference(x, scale, bias, mean, var, **where))


def batchnorm_bwd(run):
    x, dy, scale = run.draw("x", run.shape), run.draw("dy", run.shape), run.per_channel("scale")
    where, saved = {"channel_axis": run.channel_axis, "eps": run.case["eps"]}, {}
    if run.mode.get("use_saved_stats", True):
        _, saved["mean"], saved["inv_std"] = ckjit.batchnorm(x, return_stats=True, **where)
    results = ckjit.batchnorm_backward(dy, x, scale, **saved, **where)
    assert [each.dtype for each in results] == [run.type("dx"), *[run.type("dscale_dbias")] * 2]
    exact = references.batchnorm_backward(dy, x, scale, **where)
    for each in zip(("dx", "dscale", "dbias"), results, exact, strict=True):
        run.check(*each)


def operands(run, layout):
    m, n, k = (run.case[side] for side in "MNK")
    shapes = zip("ab", ((m, k), (k, n)), layout, strict=False)
    return [
        run.draw(name, shape).copy("C" if order == "r" else "F") for name, shape, order in shapes
    ]


def gemm(run):
    for layout in run.case["layouts"]:
        a, b = operands(run, layout)
        exact, dtype = f64(a) @ f64(b), run.type("c")
        a, b = ckjit.tensor(a), ckjit.tensor(b)
        run.check("c", ckjit.gemm(a, b, dtype=dtype).numpy(), exact)
        listed = instances_of(request_of("gemm", a, b, dtype=dtype), default_device().target)
        in_place = next(each for each in listed if "repack" not in each.id)
        for count in run.case["split_k"][1:]:
            result = ckjit.gemm(a, b, dtype=dtype, instance=f"{in_place.id}_split{count}")
            run.check("c", result.numpy(), exact)


def gemm_multi_d(run):
    a, b = operands(run, *run.case["layouts"])
    d, name = run.draw("d", run.case["d_shape"]), run.case["epilogue"].partition("_")[2]
    activation = name.replace("fastgelu", "gelu_tanh") or None
    exact = f64(a) @ f64(b) + f64(d)
    result = ckjit.gemm(a, b, bias=d, activation=activation)
    run.check("c", result, ACTIVATIONS[activation](exact) if activation else exact)


CHECKS = (
    gemm,
    gemm_multi_d,
    reduce,
    elementwise_layernorm,
    batchnorm_fwd,
    batchnorm_infer,
    batchnorm_bwd,
)
NUMBERED = [
    pytest.param(number, check, id=f"{number}-{case['op']}")
    for number, case in enumerate(CASES)
    for check in CHECKS
    if check.__name__ == case["op"]
]
ABSENT = pytest.param(0, None, marks=pytest.mark.skip(reason=f"there is no {TABLE.name}"))


@pytest.mark.hardware
@pytest.mark.parametrize(("number", "check"), NUMBERED or [ABSENT])
def test_case(device, number, check, thorough):
    case = CASES[number]
    variants = case["variants"]
    if not device.is_fast:
        work = math.prod(case.get("shape") or [case["M"], case["N"], case["K"] // 8])
        if work > (MOST_IF_THOROUGH if thorough else MOST_ON_THE_CPU):
            pytest.skip("too large for the cpu")
        variants = [variants[number % len(variants)]]
    for variant in variants:
        for mode in case.get("modes", [{}]):
            check(Run(case, variant, mode))
