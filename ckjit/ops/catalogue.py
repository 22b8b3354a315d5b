"""Finds an operation by its name or its function, and takes a call of it apart."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from ckjit.arrays.call import Call
from ckjit.core.instance import Instance
from ckjit.core.operation import Operation, Request
from ckjit.core.spec import Spec
from ckjit.errors import ArgumentTypeError, unknown_choice
from ckjit.launch import winners
from ckjit.ops import RECORDED
from ckjit.targets import find_target


def find_operation(op: object) -> Operation[Any]:
    """Returns the operation of a function such as ckjit.gemm, or of its name."""
    if isinstance(op, str):
        if (name := op.strip().lower()) not in RECORDED:
            raise unknown_choice("op", op, RECORDED)
        op = getattr(import_module(f"ckjit.ops.{RECORDED[name]}"), name)
    operation = getattr(op, "operation", None)
    if not isinstance(operation, Operation) or operation.function is not op:
        raise ArgumentTypeError(f"the operation is {op!r}; give one such as ckjit.gemm, or a name")
    return operation


def bind_call(op: object, arguments: Sequence[Any], keywords: Any) -> tuple[Request, Any, Any]:
    """Returns the request of `op(*arguments, **keywords)`, its instance and its stream."""
    operation = find_operation(op)
    try:
        named = operation.signature.bind(*arguments, **keywords).arguments
    except TypeError as error:
        raise ArgumentTypeError(f"{operation.name}: {error}") from None
    return operation.bind(named), named.get("instance"), named.get("stream")


def spec_of_request(request: Request, call: Call) -> Spec:
    tensors = {name: call.view(name) for name in request.arrays}
    return Spec.of(request._replace(arrays=tensors), call.device.target, call.device.card)


def refuse_instance(instance: object) -> None:
    if instance is not None:
        raise ArgumentTypeError("instance is given, but it is what is being asked; leave it out")


def spec_of_call(
    op: object, arguments: tuple[Any, ...], keywords: dict[str, Any], arch: str | None
) -> Spec:
    """Checks the arguments as the call would, and runs nothing."""
    request, instance, stream = bind_call(op, arguments, keywords)
    refuse_instance(instance)
    call = spec_of_request(request, Call(request.arrays, stream))
    return call if arch is None else call._replace(target=find_target(arch), card=None)


def instances(
    op: object, /, *arguments: Any, arch: str | None = None, **keywords: Any
) -> list[Instance[Any]]:
    """Returns the instances that can serve `op(*arguments, **keywords)`, the default first.

    If the call has been tuned on this card, the default is the winner. `arch` names an
    architecture, such as gfx942, in place of the card. It need not be there.
    """
    return winners.ranked(spec_of_call(op, arguments, keywords, arch))
