"""Runs a copy of a module on made-up numbers, to learn its formula.

Numbers alone would miss a clamp or a branch that they do not reach, so the operations that it runs
are checked too.
"""

import copy
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ckjit.torch.swaps.report import Unsuited

_ARITHMETIC = "add sub rsub mul div neg pow _to_copy clone detach alias view _unsafe_view expand"
_CHANGES = "it changes its own state, or its input"


class Step(NamedTuple):
    name: str
    arguments: tuple[Any, ...]


@contextmanager
def probing() -> Iterator[None]:
    """On the cpu, whatever modes the caller is in, and with its random numbers untouched."""
    with (
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.device("cpu"),
        warnings.catch_warnings(action="ignore"),
    ):
        torch.default_generator.manual_seed(0)
        try:
            yield
        except Unsuited:
            raise
        except Exception as error:
            raise Unsuited(f"a trial of it raised {type(error).__name__}") from None


def stand_in(module: Any, training: bool = False, **members: Any) -> Any:
    """Returns a copy with other parameters or children, and no hooks."""
    twin = copy.copy(module)
    own = vars(twin)
    for name in own:
        if name.endswith("hooks"):
            own[name] = type(own[name])()
    own["training"], own["_parameters"] = training, dict(module._parameters)
    children = module._modules.items()
    own["_modules"] = {name: it and stand_in(it, training) for name, it in children}
    for name, member in members.items():
        own["_modules" if name in own["_modules"] else "_parameters"][name] = member
    return twin


def traced(twin: Any, x: Any, allowed: Collection[str]) -> tuple[Any, list[Step]]:
    """Returns its result and its steps, each of which is arithmetic or among those `allowed`."""
    before = dict(vars(twin))
    result, steps = traced_call(twin.forward, [x], allowed)
    if any(before.get(name) is not it for name, it in vars(twin).items()):
        raise Unsuited(_CHANGES)
    if not isinstance(result, torch.Tensor):
        raise Unsuited("its result is not one tensor")
    return result, steps


def traced_call(
    function: Any, tensors: Sequence[Any], allowed: Collection[str]
) -> tuple[Any, list[Step]]:
    """The same for a function of tensors, with any result."""
    given = [each.clone() for each in tensors]
    with torch.no_grad(), _Recorder() as recorder:
        result = function(*given)
    for name, _ in recorder.steps:
        if name not in allowed and name not in _ARITHMETIC.split():
            raise Unsuited(f"its formula has {name}, which ckjit's has not")
    if not all(map(torch.equal, given, tensors)):
        raise Unsuited(_CHANGES)
    return result, recorder.steps


def agree(found: Any, expected: Any, tolerance: float) -> bool:
    if found is None or found.shape != expected.shape:
        return False
    return bool((found.double() - expected).abs().max() <= tolerance * expected.abs().max())


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.steps.append(Step(op.overloadpacket.__name__.removesuffix("_"), args))
        return op(*args, **kwargs or {})
