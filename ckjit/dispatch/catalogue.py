"""The operations, by name and by public function. ckjit/ops/catalogue.py lists them."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from ckjit.arrays.call import Call
from ckjit.dispatch import winners
from ckjit.dispatch.operation import Described, Instance, Operation, Request
from ckjit.dispatch.space import Declarable
from ckjit.errors import ArgumentTypeError, unknown_choice
from ckjit.targets import find_target


class Offered(NamedTuple):
    operation: Operation[Any]
    function: Callable[..., Any]
    request: Callable[..., Request]
    """Takes the function's arguments by name, but for instance and stream."""
    declarable: Declarable


@cache
def all_offered() -> dict[str, Offered]:
    from ckjit.ops.catalogue import offered_operations

    return {each.operation.name: each for each in offered_operations()}


def find_offered(op: object) -> Offered:
    """From a function such as ckjit.gemm, or its name."""
    if isinstance(op, str):
        if (name := op.strip().lower()) not in all_offered():
            raise unknown_choice("op", op, all_offered())
        return all_offered()[name]
    for offered in all_offered().values():
        if op is offered.function:
            return offered
    raise ArgumentTypeError(f"the operation is {op!r}; give one such as ckjit.gemm, or its name")


def bind_call(
    op: object, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Request, Any, Any]:
    """The request of `op(*arguments, **keywords)`, its instance and its stream."""
    offered = find_offered(op)
    try:
        named = inspect.signature(offered.function).bind(*arguments, **keywords).arguments
    except TypeError as error:
        raise ArgumentTypeError(f"{offered.operation.name}: {error}") from None
    instance, stream = named.pop("instance", None), named.pop("stream", None)
    return offered.request(**named), instance, stream


def describe_request(request: Request, call: Call) -> Described:
    layouts = tuple((name, call.view(name).layout) for name in request.arrays)
    device = call.device
    return Described(request.operation, layouts, request.options, device.target, device.card)


def refuse_instance(instance: object) -> None:
    if instance is not None:
        raise ArgumentTypeError("instance is given, but it is what is being asked; leave it out")


def describe_call(
    op: object, arguments: tuple[Any, ...], keywords: dict[str, Any], arch: str | None
) -> Described:
    """Checks the arguments as the call would, and runs nothing."""
    request, instance, stream = bind_call(op, arguments, keywords)
    refuse_instance(instance)
    call = describe_request(request, Call(request.arrays, stream))
    return call if arch is None else call._replace(target=find_target(arch), card=None)


def instances(
    op: object, /, *arguments: Any, arch: str | None = None, **keywords: Any
) -> list[Instance[Any]]:
    """The instances that can serve the call `op(*arguments, **keywords)`, the default first.

    If the call has been tuned on this card, the default is the winner. `arch` names an
    architecture, such as gfx942, in place of the card. It need not be there.
    """
    return winners.ranked(describe_call(op, arguments, keywords, arch))
