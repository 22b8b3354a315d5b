"""The flags that describe a problem, which `bench`, `instances` and `tune` share."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer

from ckjit.core.operation import Request
from ckjit.core.reference import Reference, reference_of
from ckjit.ops import FOLDERS
from ckjit.ops.catalogue import find_operation
from ckjit.targets import Target

WorkloadFor = Callable[[Target], tuple[str, Request]]
"""Gives a title, and a request with Layouts. What fp8 stands for depends on the architecture."""
Dtype = Annotated[str, typer.Option(help="The data's type, such as fp16, bf16 or fp32.")]


def for_each_operation(action: Callable[..., None], help: str) -> typer.Typer:
    """Returns a command for each operation, with its flags and then those of `action`.

    The first parameter of `action` receives a WorkloadFor.
    """
    app = typer.Typer(no_args_is_help=True, help=help)
    for op in FOLDERS:
        reference = reference_of(find_operation(op))
        for name in dict.fromkeys((op, op.replace("_", "-"))):
            command = app.command(name, help=reference.workload.__doc__, hidden=name != op)
            command(_joined(reference, action))
    return app


def _joined(reference: Reference, action: Callable[..., None]) -> Callable[..., None]:
    own = inspect.signature(reference.workload).parameters
    _, *further = inspect.signature(action).parameters.values()
    dtype = further[0].replace(name="dtype", default="fp16", annotation=Dtype)
    parameters = [*own.values(), dtype, *further]

    def command(dtype: str, **flags: Any) -> None:
        workload = reference.workload(**{name: flags.pop(name) for name in own})
        action(partial(workload.bound, reference.operation, dtype), **flags)

    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command
