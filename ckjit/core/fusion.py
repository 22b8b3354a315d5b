"""Activations, and users' expressions with their inputs."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ckjit.errors import ArgumentError, ArgumentTypeError, unknown_choice
from ckjit.jit.source import with_plain_spaces, words_in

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


def slot_name(input: str) -> str:
    return f"inputs[{input!r}]"


def canonical_activation(activation: Any, argument: str = "activation") -> str:
    name = activation.strip().lower() if isinstance(activation, str) else ""
    if name not in ACTIVATIONS:
        raise unknown_choice(argument, activation, ACTIVATIONS)
    return name


def slope_of(activation: str, variable: str) -> str:
    """Returns C++ for an activation's derivative."""
    return f"ckjit::slope::{canonical_activation(activation)}({variable})"


def parse(variable: str, given: Any, argument: str) -> Expression:
    """Returns the expression with every name in it as an input, for `with_inputs` to narrow."""
    names = variable or "the names of inputs"
    if not isinstance(given, str):
        kind = type(given).__name__
        raise ArgumentTypeError(f"{argument} is a {kind}; give C++ text, in {names}")
    if len(given) > MAX_EXPRESSION_LENGTH:
        raise ArgumentError(f"{argument} is over {MAX_EXPRESSION_LENGTH:,} characters long")
    if not (text := with_plain_spaces(given).replace("\r\n", "\n").strip()):
        otherwise = ", or None" * bool(variable)
        raise ArgumentError(f"{argument} is blank; give an expression in {names}{otherwise}")
    return Expression(argument, variable, text, _sorted_words(text))


def checked_inputs(inputs: Any) -> Mapping[str, Any]:
    if not isinstance(inputs, Mapping | None):
        raise ArgumentTypeError(f"inputs is a {type(inputs).__name__}; give a dict")
    if len(inputs or ()) > MAX_INPUTS:
        raise ArgumentError(f"inputs has {len(inputs or ())} entries; the limit is {MAX_INPUTS}")
    return inputs or {}


@lru_cache(maxsize=1024)
def with_inputs(expressions: tuple[Expression, ...], names: tuple[Any, ...]) -> list[Expression]:
    """Returns the expressions, each with those of `names` that it uses."""
    for name in names:
        if not isinstance(name, str) or not re.fullmatch(_NAME, name):
            raise ArgumentError(f"inputs has the key {name!r}; give a name that C++ allows")
        if name == "Real":
            raise ArgumentError("inputs has 'Real', the expressions' own type; rename it")
        for argument in (each.argument for each in expressions if each.variable == name):
            raise ArgumentError(f"inputs has {name!r}, the {argument}'s own variable; rename it")
    if unused := [name for name in names if not any(name in it.inputs for it in expressions)]:
        raise ArgumentError(f"inputs has {unused[0]!r}, which no expression uses; leave it out")
    return [it._replace(inputs=tuple(filter(names.__contains__, it.inputs))) for it in expressions]


@lru_cache(maxsize=1024)
def _sorted_words(text: str) -> tuple[str, ...]:
    return tuple(sorted(words_in(text)))
