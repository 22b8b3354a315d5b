"""Each operation's sample calls, with made-up data and their results in float64."""

import sys
from dataclasses import dataclass

import numpy as np
import pytest

import ckjit
from ckjit.arrays.quantized import assembled
from ckjit.bench.inputs import made_up
from ckjit.bench.measure import REFERENCES, Check, count_wrong
from ckjit.core.fusion import slot_name
from ckjit.core.reference import HostCall, has_reference, reference_of
from ckjit.core.tables import read_arguments
from ckjit.ops import FOLDERS
from ckjit.ops.catalogue import find_operation
from ckjit.targets import find_target


@dataclass(frozen=True)
class Sample:
    op: str
    number: int = 0
    dtype: str = "fp32"

    def __str__(self):
        return f"{self.op}-{self.number}-{self.dtype}"

    @property
    def operation(self):
        return find_operation(self.op)

    @property
    def function(self):
        return self.operation.function

    @property
    def entry(self):
        return reference_of(self.operation).samples[self.number] | {"dtype": self.dtype}

    @property
    def layouts(self):
        """The arguments, with Layouts as arrays."""
        return read_arguments(self.operation, self.entry, find_target("cpu"))

    @property
    def request(self):
        return self.operation.bind(self.layouts)

    @property
    def has_reference(self):
        return has_reference(self.request)

    def data(self, seed=0):
        return made_up(self.request, "decimal", seed)

    def arguments(self, put=np.asarray, seed=0):
        arrays, arguments = {slot: put(it) for slot, it in self.data(seed).items()}, self.layouts
        for name, value in arguments.items():
            if isinstance(value, dict):
                arguments[name] = {key: arrays.get(slot_name(key), it) for key, it in value.items()}
            elif isinstance(value, ckjit.Quantized):
                arguments[name] = assembled(
                    [*map(arrays.pop, value.coding.slots(name))], value.coding
                )
        if "dtype" in arguments:
            arguments["dtype"] = arguments["dtype"].name
        return arguments | {name: it for name, it in arrays.items() if name in arguments}

    def assert_right(self, results):
        call = HostCall(self.data(), self.request.scalars, self.request.options, REFERENCES[1])
        exact = reference_of(self.operation).expected(call)
        for found, expected in zip(fetched(results), exact, strict=True):
            assert found.shape == np.shape(expected.exact)
            assert count_wrong(found, expected, Check(1)) == 0


def fetched(results):
    every = results if type(results) is tuple else [results]
    return [on_host(it) for each in every for it in getattr(each, "arrays", [each])]


def on_host(array):
    if "torch.float8" in str(array.dtype):  # PyTorch 2.7 cannot export these.
        as_bytes = array.view(sys.modules["torch"].uint8)
        return on_host(as_bytes).view(str(array.dtype).removeprefix("torch."))
    return ckjit.tensor(array).numpy()


def each_of(samples):
    return pytest.mark.parametrize("sample", samples, ids=str)


FIRST_SAMPLES = [Sample(op) for op in FOLDERS]
SAMPLES = [
    Sample(op, number)
    for op in FOLDERS
    for number in range(len(reference_of(find_operation(op)).samples))
]
