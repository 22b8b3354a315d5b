"""The table of arithmetic operations.

A signature lists the types of the results, then `=`, then those of the sources, in the order in
which the disassembly prints them. `type@place` is one that it does not print: `@vcc`, `@exec`,
`@scc`, or `@0` for a destination that is also read. A function returns one array for each result,
of any type that converts to the declared one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple


class Slot(NamedTuple):
    type_name: str
    place: str


@dataclass(frozen=True)
class Operation:
    results: list[Slot]
    sources: list[Slot]
    function: Callable[..., Any]


OPERATIONS: dict[str, Operation] = {}


def define(opcodes: str, signature: str, function: Callable[..., Any]) -> None:
    """`opcodes` are the names that one operation has on the different generations."""
    results, sources = signature.split("=")
    operation = Operation(_slots(results), _slots(sources), function)
    for opcode in opcodes.split():
        if opcode in OPERATIONS:
            raise ValueError(f"{opcode} is defined twice")
        OPERATIONS[opcode] = operation


def _slots(text: str) -> list[Slot]:
    return [Slot(*word.partition("@")[::2]) for word in text.split()]
