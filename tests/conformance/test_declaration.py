"""An operation declared here, with indices, two results and an argument that is two arrays."""

import traceback
from typing import Annotated, Any, NamedTuple

import numpy as np
import pytest

import ckjit
from ckjit.arrays.call import Call
from ckjit.arrays.dtypes import FP32, DType
from ckjit.core import parameters as takes
from ckjit.core.listed import ListedInstance
from ckjit.core.operation import Operation, Result
from ckjit.core.plan import Launch, Plan, Slot
from ckjit.core.tables import stored_spec
from ckjit.launch.function import declares
from ckjit.ops.catalogue import spec_of_call
from ckjit.storage.lines import from_line
from ckjit.targets import find_target
from ckjit.tuning.trial import Trial

SOURCE = """
__global__ void look_up(const int* places, const float* values, const float* scales, float shift,
                        float* out, float* used) {
  const int place = places[threadIdx.x];
  out[threadIdx.x] = values[place] * (used[threadIdx.x] = scales[place]) + shift;
}"""
KERNEL = ckjit.Template(SOURCE).specialize()
SLOTS = ("places", "table.values", "table.scales", "shift", "out", "used")


class Scaled(NamedTuple):
    values: Any
    scales: Any


class ScaledKind(takes.Kind):
    members = dict.fromkeys(Scaled._fields, "Tensor")

    def bind(self, name, value, bound):
        bound.arrays.update({f"{name}.{key}": each for key, each in value._asdict().items()})

    def read(self, name, value, array):
        return Scaled(*(array(f"{name}.{key}", value[key]) for key in Scaled._fields))

    def write(self, name, option, array):
        return {key: array(f"{name}.{key}") for key in Scaled._fields}

    def to_members(self, value):
        return list(value)

    def from_members(self, *values):
        return Scaled(*values)


class OneBlock(ListedInstance):
    def plan(self, problem, target, compute_units):
        return Plan((Launch(KERNEL, (1, 1, 1), problem, tuple(map(Slot, SLOTS))),))


class LookUp(Operation):
    def results(self, layouts, options, dtype):
        return dict.fromkeys(("out", "used"), Result(layouts["places"].shape, FP32))

    def describe(self, layouts, options):
        return layouts["places"].size

    def instances(self, problem, target):
        return [OneBlock(self, "look_up_one_block")]

    def valid_values(self, name, drawn, layouts, options):
        return drawn % layouts["table.values"].size if name == "places" else drawn


@declares(LookUp)
def look_up(
    places: Annotated[Any, takes.ArrayKind([DType.int32])],
    table: Annotated[Any, ScaledKind()] = None,
    *,
    shift: takes.Real = 0,
    out: takes.FloatOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
): ...


def arguments(put, turn=0):
    values = np.arange(3, dtype="f4") + turn
    return put(np.array([2, 0, 2, 1], "i4")), Scaled(put(values), put(np.array([1, 2, 4], "f4")))


def test_it_has_a_fast_path_that_follows_each_array_and_number(general_calls):
    for turn in range(5):
        out, used = look_up(*arguments(ckjit.tensor, turn), shift=turn / 2)
        assert used.numpy().tolist() == [4, 1, 4, 2]
        assert (out.numpy() == (np.array([2, 0, 2, 1]) + turn) * used.numpy() + turn / 2).all()
    assert len(general_calls) == 2


def test_its_record_is_read_back(tmp_path):
    with ckjit.record(tmp_path / "calls"):
        look_up(*arguments(ckjit.tensor))
    table, target = from_line((tmp_path / "calls").read_bytes()), find_target("cpu")
    assert table["table"]["scales"] == {"dtype": "fp32", "shape": [3]}
    assert stored_spec(look_up.operation, table, target) == spec_of_call(
        look_up, arguments(ckjit.tensor), {}, "cpu"
    )


def test_made_up_indices_are_valid():
    trial = Trial(spec_of_call(look_up, arguments(ckjit.tensor), {}, None), Call({}, None))
    for fill in (trial.fill_to_check, trial.fill_to_time):
        fill()
        assert set(trial.tensors["places"].numpy()) <= {0, 1, 2}


def test_its_pytorch_op_compiles_whole(torch):
    from ckjit.torch.functions import function_of

    function = function_of(look_up.operation)
    compiled = torch.compile(
        lambda *given: function(*given, shift=1.0), fullgraph=True, backend="aot_eager"
    )
    out, used = compiled(*arguments(torch.tensor))
    assert (out.tolist(), used.tolist()) == ([9, 1, 9, 3], [4, 1, 4, 2])


def test_a_traceback_shows_the_generated_lines():
    with pytest.raises(TypeError, match="places is fp32") as raised:
        look_up(np.ones(4, "f4"), arguments(np.array)[1])
    assert "return _path(places, table," in "".join(traceback.format_tb(raised.tb))
