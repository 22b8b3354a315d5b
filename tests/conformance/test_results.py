"""What every operation must do with its sample calls."""

from dataclasses import replace

import numpy as np
import pytest

import ckjit
from ckjit.core.fusion import slot_name
from ckjit.core.parameters import Scalar
from tests.conformance.samples import FIRST_SAMPLES, SAMPLES, each_of, fetched
from tests.support import GUARD

pytestmark = pytest.mark.hardware
OTHER_TYPES = [
    replace(sample, dtype=dtype.name)
    for sample in FIRST_SAMPLES
    for dtype in sample.operation.dtypes
    if dtype.name in ("fp16", "bf16", "fp64")
]


@each_of(FIRST_SAMPLES)
def test_the_samples_use_every_parameter(sample):
    used = {name for each in SAMPLES if each.op == sample.op for name in each.layouts}
    assert used | {"out"} == set(sample.operation.parameters)


@each_of([each for each in SAMPLES if each.has_reference] + OTHER_TYPES)
def test_it_agrees_with_its_reference(device, sample):
    sample.assert_right(sample.function(**sample.arguments()))


@each_of(FIRST_SAMPLES)
def test_every_instance(device, sample):
    for instance in ckjit.instances(sample.op, **sample.arguments()):
        sample.assert_right(sample.function(**sample.arguments(), instance=instance.id))


@each_of(FIRST_SAMPLES)
def test_any_strides_with_nothing_written_beside_out(device, sample):
    buffers = []

    def awkward(values):
        """Column-major, backwards, with gaps, and off a vector's boundary."""
        if not values.ndim:
            return awkward(values[None])[0]
        window = (slice(None, 0, -2),) * values.ndim
        host = np.full([2 * size + 1 for size in values.shape[::-1]], GUARD, values.dtype)
        host[window].T[...] = values
        buffers.append(ckjit.tensor(host))
        return buffers[-1][window].transpose(tuple(reversed(range(values.ndim))))

    arguments = sample.arguments(awkward)
    wanted = sample.operation.result_layouts(sample.request.arrays, sample.request.options)["out"]
    out = awkward(np.full(wanted.shape, np.nan, wanted.dtype.numpy))
    results = sample.function(**arguments, out=out)
    first = results[0] if type(results) is tuple else results
    assert getattr(first, "values", first) is out
    sample.assert_right(results)
    around = buffers[-1].numpy()
    around[(slice(None, 0, -2),) * around.ndim] = GUARD
    assert (around == around.dtype.type(GUARD)).all()


@each_of(SAMPLES)
def test_the_fast_path_gives_the_general_paths_bits(put, general_calls, sample):
    kept = []
    for seed in range(4):
        kept.append(arrays := [])
        arguments = sample.arguments(lambda it: kept[-1].append(put(it)) or kept[-1][-1], seed)
        if seed == 3:
            arguments = with_other_numbers(sample, arguments)
        found = fetched(sample.function(**arguments)) + fetched(tuple(arrays))
        assert len(general_calls) == seed + min(seed + 1, 2)
        kept.append(arrays := [])
        arguments = sample.arguments(lambda it: kept[-1].append(it) or it, seed)
        if seed == 3:
            arguments = with_other_numbers(sample, arguments)
        expected = fetched(sample.function(**arguments)) + arrays
        for ours, exact in zip(found, expected, strict=True):
            np.testing.assert_array_equal(ours, exact)


def with_other_numbers(sample, arguments):
    def halved(slot, value):
        kind = sample.operation.kinds(Scalar).get(slot)
        if slot not in sample.request.scalars or (kind and kind.schema == "bool"):
            return value
        return value + 1 if kind and kind.schema == "int" else value / 2

    changed = {name: halved(name, value) for name, value in arguments.items()}
    if inputs := arguments.get("inputs"):
        changed["inputs"] = {key: halved(slot_name(key), it) for key, it in inputs.items()}
    return changed


@each_of(SAMPLES)
def test_a_bad_argument_is_named_and_nothing_is_written(sample):
    arguments = sample.arguments()
    before = {name: it.copy() for name, it in arguments.items() if isinstance(it, np.ndarray)}
    for name in (*arguments, "instance", "stream"):
        with pytest.raises(ckjit.Error, match=name):
            sample.function(**arguments | {name: object()})
    for name in before:
        with pytest.raises(TypeError, match=f"{name} has the dtype 'complex64'"):
            sample.function(**arguments | {name: before[name].astype("c8")})
    for name, values in before.items():
        np.testing.assert_array_equal(arguments[name], values)
