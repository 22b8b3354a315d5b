"""Every operation in ckjit.torch: directly, as an op, faked, compiled and vmapped."""

import inspect

import pytest

import ckjit
from ckjit.core.parameters import Output, Updated
from tests.conformance.samples import SAMPLES, each_of
from tests.support import in_pytorch

pytestmark = pytest.mark.hardware


@pytest.fixture
def function(sample, torch):
    return getattr(ckjit.torch, sample.op)


@pytest.fixture
def arguments(sample, function, torch, place):
    """Makes those of the sample that the function has, with its switches for the outputs."""

    def arguments(seed=0):
        given = sample.arguments(lambda it: in_pytorch(torch, it, place), seed)
        outputs = sample.operation.kinds(Output)
        given |= {kind.switch: True for name, kind in outputs.items() if name in given}
        return {it: given[it] for it in inspect.signature(function).parameters if it in given}

    return arguments


def assert_same(torch, first, second):
    assert_close(torch, first, second, rtol=0, atol=0, check_stride=True)


def assert_close(torch, first, second, **options):
    """A Quantized is a tree of tensors. fp8 cannot be compared loosely until it is widened."""
    (ours, tree), (theirs, wanted) = map(torch.utils._pytree.tree_flatten, (first, second))
    assert tree == wanted
    assert [each.dtype for each in ours] == [each.dtype for each in theirs]
    widened = ([it.float() if it.itemsize == 1 else it for it in each] for each in (ours, theirs))
    torch.testing.assert_close(*widened, **options)


@each_of(SAMPLES)
def test_the_op_gives_what_the_direct_call_does(torch, function, arguments, sample):
    direct, watched = arguments(), arguments()
    expected = function(**direct)
    with ops_seen() as seen:
        assert_same(torch, function(**watched), expected)
    assert len([each for each in seen if each[0].namespace == "ckjit"]) == 1
    for name in sample.operation.kinds(Updated).keys() & direct.keys():
        assert_same(torch, watched[name], direct[name])
    if sample.has_reference and not sample.request.arrays.keys() & sample.operation.kinds(Output):
        sample.assert_right(expected)


@each_of(SAMPLES)
def test_opcheck(torch, function, arguments, sample):
    turned = arguments()
    arrays = turned if sample.operation.required else turned["inputs"]
    name = next(name for name, it in arrays.items() if getattr(it, "ndim", 0) > 1)
    arrays[name] = torch.utils._pytree.tree_map(lambda it: it.mT.contiguous().mT, arrays[name])
    for given in (arguments(), turned) if sample.number == 0 else (arguments(),):
        with ops_seen() as seen:
            function(**given)
        op, values = next(each for each in seen if each[0].namespace == "ckjit")
        outcomes = torch.library.opcheck(op, values, test_utils=("test_schema", "test_faketensor"))
        assert set(outcomes.values()) == {"SUCCESS"}


@each_of(SAMPLES)
def test_f18_it_compiles_whole(torch, function, arguments):
    torch.compiler.reset()
    compiled = torch.compile(lambda it: function(**it), fullgraph=True, backend="aot_eager")
    assert_same(torch, compiled(arguments()), function(**arguments()))


@each_of([each for each in SAMPLES if each.number == 0 or "inputs" in each.entry])
@pytest.mark.parametrize("batched", ["the first", "all"])
def test_vmap_gives_each_calls_results(torch, function, arguments, sample, batched):
    def tensors(given):
        if batched == "the first" and sample.operation.required:
            return {(name := sample.operation.required[0]): given[name]}
        found = {
            name: it for name, it in given.items() if isinstance(it, torch.Tensor | ckjit.Quantized)
        }
        inputs = {key: it for key, it in given.get("inputs", {}).items() if torch.is_tensor(it)}
        return found | {"inputs": inputs} if inputs else found

    def call(varying, others=arguments()):  # noqa: B008
        inputs = (
            {"inputs": others["inputs"] | varying.get("inputs", {})} if "inputs" in others else {}
        )
        return function(**others | varying | inputs)

    def stacked(trees, axis):
        return torch.utils._pytree.tree_map(lambda *each: torch.stack(each, axis), *trees)

    calls = [tensors(arguments(seed)) for seed in range(2)]
    expected = stacked(list(map(call, calls)), 0)
    assert_close(torch, torch.vmap(call)(stacked(calls, 0)), expected, rtol=1e-4, atol=1e-4)


def ops_seen():
    from torch.utils._python_dispatch import TorchDispatchMode

    class Mode(TorchDispatchMode):
        def __enter__(self):
            self.seen = []
            super().__enter__()
            return self.seen

        def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
            self.seen.append((op, arguments))
            return op(*arguments, **keywords or {})

    return Mode()
