"""Activations, and users' expressions with their inputs."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ckjit.errors import ArgumentError, ArgumentTypeError, unknown_choice
from ckjit.jit.source import with_plain_spaces, words_in
from ckjit.ops import checks

ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "hardswish")
MAX_EXPRESSION_LENGTH = 20_000
MAX_INPUTS = 16

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"


class Expression(NamedTuple):
    argument: str
    """The argument that gave it, which a compiler's message names as the file."""
    variable: str
    text: str
    inputs: tuple[str, ...]
    """The names of those that it uses."""

    @property
    def cpp(self) -> str:
        return f'\n#line 1 "{self.argument}"\n{self.text}\n'


class Inputs(NamedTuple):
    """Each under the name of its slot."""

    arrays: dict[str, Any]
    scalars: dict[str, float]


def slot_name(input: str) -> str:
    return f"inputs[{input!r}]"


def canonical_activation(activation: Any) -> str | None:
    if activation is None:
        return None
    name = activation.strip().lower() if isinstance(activation, str) else ""
    if name not in ACTIVATIONS:
        raise unknown_choice("activation", activation, ACTIVATIONS)
    return name


def parse(texts: dict[tuple[str, str], Any], inputs: Any) -> tuple[tuple[Expression, ...], Inputs]:
    """`texts` has each expression, or None, under its argument's name and its variable."""
    inputs = {} if inputs is None else inputs
    if not isinstance(inputs, Mapping):
        raise ArgumentTypeError(f"inputs is a {type(inputs).__name__}; give a dict")
    if len(inputs) > MAX_INPUTS:
        raise ArgumentError(f"inputs has {len(inputs)} entries; the limit is {MAX_INPUTS}")
    for (argument, variable), text in texts.items():
        if not isinstance(text, str | None):
            raise ArgumentTypeError(
                f"{argument} is a {type(text).__name__}; give C++ text, in {variable}"
            )
        if text and len(text) > MAX_EXPRESSION_LENGTH:
            raise ArgumentError(f"{argument} is over {MAX_EXPRESSION_LENGTH:,} characters long")
    expressions = _expressions(tuple(texts.items()), tuple(inputs))

    found = Inputs({}, {})
    for name, value in inputs.items():
        if hasattr(value, "shape") and not isinstance(value, np.generic):
            found.arrays[slot_name(name)] = value
        else:
            found.scalars[slot_name(name)] = checks.real_number(value, slot_name(name))
    return expressions, found


@lru_cache(maxsize=1024)
def _expressions(
    texts: tuple[tuple[tuple[str, str], str | None], ...], names: tuple[Any, ...]
) -> tuple[Expression, ...]:
    for name in names:
        if not isinstance(name, str) or not re.fullmatch(_NAME, name):
            raise ArgumentError(f"inputs has the key {name!r}; give a name that C++ allows")
        if name == "Real":
            raise ArgumentError(
                "inputs has 'Real', the type that expressions compute in; rename it"
            )
    found = []
    for (argument, variable), given in texts:
        if given is None:
            found.append(Expression(argument, variable, variable, ()))
            continue
        text = with_plain_spaces(given).replace("\r\n", "\n").strip()
        if not text:
            raise ArgumentError(f"{argument} is blank; give an expression in {variable}, or None")
        if variable in names:
            raise ArgumentError(
                f"inputs has {variable!r}, the {argument}'s own variable; rename it"
            )
        used = tuple(sorted(words_in(text).intersection(names)))
        found.append(Expression(argument, variable, text, used))
    if unused := [name for name in names if not any(name in each.inputs for each in found)]:
        raise ArgumentError(f"inputs has {unused[0]!r}, which no expression uses; leave it out")
    return tuple(found)
