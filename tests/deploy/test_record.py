import json
import random
import subprocess
import tomllib
from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ckjit
from ckjit.arrays import transfer
from ckjit.core.tables import to_table
from ckjit.manifest.entries import single_call
from ckjit.ops.catalogue import spec_of_call
from ckjit.storage import lines
from tests.support import FP16, FP32, own, python_command, run_script, unseen_source

X = np.full((9, 70), 12345, FP16)


def recorded(path):
    return [lines.from_line(line) for line in path.read_text().splitlines()]


def test_each_distinct_call_is_written_once_without_its_data(tmp_path):
    ckjit.reduce(X)
    with ckjit.record(path := tmp_path / "new" / "calls.jsonl"):
        for alpha in (1, 0.8125):
            ckjit.reduce(X, alpha=alpha)
            ckjit.reduce(X, instance=" TwoCall")
        with pytest.raises(ValueError, match="out of range"):
            ckjit.reduce(X, axis=5)
    ckjit.reduce(X[1:])
    with ckjit.record(path):
        ckjit.reduce(X)
    plain = {"operation": "reduce", "dtype": "fp16", "shape": [9, 70], "op": "sum"}
    assert recorded(path) == [plain, plain | {"instance": "twocall"}]


def test_many_ranks_append_to_one_file(tmp_path):
    script = """
import sys, numpy as np, ckjit
for rows in [*range(2, 40), 100 + int(sys.argv[1])]:
    ckjit.reduce(np.ones((rows, 64), "f2"), axis=1)
"""
    path = tmp_path / "calls.jsonl"
    commands = [python_command("-c", script, rank, CKJIT_RECORD=path) for rank in range(4)]
    assert [each.wait() for each in [subprocess.Popen(**it) for it in commands]] == [0] * 4
    rows = sorted(entry["shape"][0] for entry in recorded(path))
    assert rows == [*range(2, 40), 100, 101, 102, 103]


def test_a_frozen_miss_is_recorded_too(tmp_path, empty_cache):
    script = """
    import numpy as np, ckjit
    try: ckjit.reduce(np.ones(9, "f4"))
    except ckjit.CacheMiss: print("missed")
    """
    assert run_script(script, CKJIT_FROZEN=1, CKJIT_RECORD=tmp_path / "r").stdout == "missed\n"
    assert len(recorded(tmp_path / "r")) == 1


def test_a_file_that_is_something_else_is_left_alone(tmp_path):
    (path := tmp_path / "manifest.toml").write_text("\n[[gemm]]\n")
    with pytest.raises(ValueError, match="holds something else"), ckjit.record(path):
        pass
    assert path.read_text() == "\n[[gemm]]\n"
    with pytest.raises(ckjit.CacheError, match="cannot record"), ckjit.record(path / "calls"):
        pass


def test_a_record_that_was_edited_goes_on_in_a_line_of_its_own(tmp_path):
    with ckjit.record(path := tmp_path / "calls"):
        ckjit.reduce(X)
    path.write_text("\ufeff" + path.read_text().strip())
    with ckjit.record(path):
        ckjit.reduce(X, instance="twocall")
    assert len(ckjit.warm(path, dry_run=True, general=False)) == 3


def test_a_dispatchers_choice_is_recorded_as_a_pin(tmp_path):
    kernels = ckjit.KernelSet("pinned").add(
        ckjit.Signature(op="reduce", dtype="fp16"), ckjit.Algorithm(algorithm="twocall")
    )
    with ckjit.record(path := tmp_path / "calls"):
        ckjit.Dispatcher(ckjit.Registry().register(kernels)).reduce(X)
    assert "_twocall_" in recorded(path)[0]["instance"]


def ones(*shape, dtype=FP16):
    return np.ones(shape, dtype)


A, CHANNELS = ones(24, 32), ones(32, dtype=FP32)
CALLS = [
    ("gemm", (A, ones(40, 32).T), {}),
    ("gemm", (A.T, A), {"out": ones(32, 32).T, "beta": 2, "bias": ones(32, dtype=FP32)}),
    ("gemm", (ones(3, 8, 24), ones(3, 24, 8, dtype="i1")), {"dtype": "fp32", "activation": "gelu"}),
    (
        "gemm",
        (ones(2, 1, 8, 32), A.T),
        {"scale_a": ones(8, dtype=FP32), "scale_b": ones(dtype=FP32)},
    ),
    ("gemm", (A[0], A[:, 1::2].T.copy().repeat(2, 0)), {"out": ones(48)[::-2]}),
    (
        "gemm",
        (A, A.T),
        {"epilogue": 'acc /* "é😀\\" */ + D * d', "inputs": {"D": 2, "d": A[:, :1]}},
    ),
    ("gemm", (ones(4, 0), ones(0, 4, dtype=ml_dtypes.bfloat16)), {}),
    ("reduce", (A[1:, 1:], "absmax", (-1,)), {"indices": True, "keepdims": True}),
    ("reduce", (ones(dtype="i1"), "var"), {"propagate_nan": False, "out": ones(dtype=FP32)}),
    ("layernorm", (A, ones(32), CHANNELS), {"residual": A[0], "residual_out": A.copy()}),
    ("layernorm", (A.T,), {"axis": (0, 1), "prologue": "x * g", "inputs": {"g": A.T}}),
    ("rmsnorm", (A, ones(32)), {"epilogue": "y", "activation": "silu", "return_stats": True}),
    (
        "batchnorm",
        (A, CHANNELS),
        {"running_mean": ones(32), "running_var": CHANNELS, "training": 0},
    ),
    ("batchnorm", (ones(2, 3, 32), None, CHANNELS), {"channel_axis": -1, "return_stats": True}),
    ("batchnorm_backward", (ones(24, 32, dtype=FP32), A), {"mean": CHANNELS, "inv_std": CHANNELS}),
]


@pytest.mark.parametrize(("op", "arguments", "keywords"), CALLS)
def test_a_call_is_read_back_as_it_was_from_json_and_from_toml(op, arguments, keywords):
    call = spec_of_call(op, arguments, keywords, "gfx942")
    table = to_table(call)
    (typed,) = tomllib.loads(lines.as_toml(table))[op]
    for entry in (json.loads(json.dumps(table)), typed | {"operation": op}):
        again = single_call(entry, "gfx942")
        assert (dict(again.layouts), again.options) == (dict(call.layouts), call.options)
        assert again.problem == call.problem


@settings(max_examples=300)
@given(st.data())
def test_the_layout_of_a_numpy_arrays_copy_is_foreseen(data):
    array = np.ones(data.draw(st.lists(st.integers(1, 5), max_size=4)), FP16)
    steps = st.sampled_from(
        [slice(None), slice(1, None), slice(None, None, 2), slice(None, None, -1)]
    )
    array = array[(*(data.draw(steps) for _ in array.shape), ...)]
    array = array.transpose(data.draw(st.permutations(range(array.ndim))))
    with suppress(ValueError):
        array = np.broadcast_to(
            array, [it if it != 1 else data.draw(st.integers(1, 3)) for it in array.shape]
        )
    dense = transfer.packed(transfer.without_repeats(array), own(FP16))
    real = transfer.host_layout(dense, own(FP16)).broadcast_to(array.shape)
    foreseen = transfer.copied_layout(transfer.host_layout(array, own(FP16)))
    assert foreseen.aligned
    for size, ours, numpys in zip(array.shape, foreseen.strides, real.strides, strict=True):
        assert ours == numpys or size == 1 or array.size == 0


def awkward(draw, *shape, dtype=FP16):
    """With gaps, an offset, reversed or repeated axes, in any order."""
    order = draw.sample(range(len(shape)), len(shape))
    steps = [draw.choice([1, 1, 1, 2, -1]) for _ in shape]
    spare = [draw.choice([0, 0, 1, 8]) for _ in shape]
    stored = np.ones([shape[at] * abs(steps[at]) + spare[at] for at in order], dtype)
    view = stored.transpose(np.argsort(order))[tuple(map(slice, spare, [None] * 9))]
    view = view[tuple(slice(None, None, step) for step in steps)]
    return np.broadcast_to(view[:1], shape) if draw.random() < 0.1 else view


@pytest.mark.two_cards
def test_a_record_made_on_the_cpu_gives_the_kernels_that_any_device_launches(
    device, tmp_path, empty_cache, new_process, monkeypatch
):
    draw = random.Random(0)
    monkeypatch.setenv("CKJIT_FROZEN", "strict")
    for number in range(150):
        m, n, k = (draw.choice([1, 2, 7, 16, 64, 130]) for _ in range(3))
        out = {"out": awkward(draw, m, n)} if draw.random() < 0.4 else {}
        x, y, row = awkward(draw, m, n), awkward(draw, m, n), awkward(draw, n)
        op, arguments, keywords = draw.choice(
            [
                ("gemm", (awkward(draw, m, k), awkward(draw, k, n)), {"bias": row}),
                ("reduce", (awkward(draw, m, k, n), "max", 1), {}),
                ("layernorm", (x, row), {"residual": y}),
                ("batchnorm", (x, row), {}),
                ("batchnorm_backward", (y, x, row), {}),
            ]
        )
        keywords |= {name: it for name, it in out.items() if it.flags.writeable}
        call = spec_of_call(op, arguments, keywords, None)
        launched = {it.kernel.hash(call.target) for it in call.plan(call.instances()[0]).launches}
        with monkeypatch.context() as patch, ckjit.record(path := tmp_path / str(number)):
            patch.setenv("CKJIT_DEVICE", "cpu")
            with pytest.raises(ckjit.CacheMiss):
                getattr(ckjit, op)(*arguments, **keywords)
        wanted = ckjit.warm(path, call.target.name, dry_run=True, general=False).kernels
        assert {each.hash for each in wanted} == launched, path.read_text()


def test_one_source_under_two_names_is_recorded_and_warmed_twice(tmp_path):
    (tmp_path / "k.hip").write_text(source := unseen_source())
    templates = [ckjit.Template(source), ckjit.Template.from_file(tmp_path / "k.hip")]
    with ckjit.record(path := tmp_path / "calls"):
        hashes = [each.specialize().compile().hash for each in templates]
    assert [each.hash for each in ckjit.warm(path, dry_run=True, general=False).kernels] == hashes
