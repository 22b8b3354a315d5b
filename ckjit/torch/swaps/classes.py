"""Swaps a module by changing its class, so that its parameters, hooks and references all stay."""

import inspect
from functools import cache
from typing import Any

from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils.parametrize import is_parametrized

from ckjit.torch.swaps.report import Report, Unsuited, change


def require_swappable(module: Any) -> None:
    if "forward" in vars(module):
        raise Unsuited("its forward has been replaced")
    if isinstance(module, LazyModuleMixin):
        raise Unsuited("it is lazy, and has not run yet")
    if is_parametrized(module):
        raise Unsuited("it is parametrized")


def swap_class(report: Report, module: Any, ours: type) -> None:
    theirs: Any = type(module)
    change(report, module, "__class__", ours if issubclass(ours, theirs) else _mixed(ours, theirs))


def takes_one_argument(module: Any) -> bool:
    others = list(inspect.signature(module.forward).parameters.values())[1:]
    return all(each.default is not each.empty for each in others)


@cache
def _mixed(ours: type, theirs: type) -> type:
    """It keeps their name, by which libraries pick modules to shard or to initialise."""

    def reduce(module: Any, protocol: int) -> Any:
        return _new, (ours, theirs), module.__getstate__()

    members = {"__module__": theirs.__module__, "__reduce_ex__": reduce}
    return type(theirs.__name__, (ours, theirs), members)


def _new(ours: type, theirs: type) -> Any:
    return object.__new__(_mixed(ours, theirs))
