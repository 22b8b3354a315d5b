"""attention's own kinds of parameter."""

import math
from typing import Annotated, Any

from ckjit.arrays.dtypes import BF16, FP16, FP32, DType
from ckjit.core import checks
from ckjit.core import parameters as takes
from ckjit.errors import ArgumentError, ArgumentTypeError, unknown_choice

TYPES = (BF16, FP16, FP32)
ALIGNMENTS = ("top_left", "bottom_right")
NO_BOUND = -1
_LARGEST_FP32 = 3.4e38


def _alignment(given: Any, argument: str) -> str | bool | None:
    """None is no causal mask, and True one whose alignment is not named."""
    if not isinstance(given, str):
        return checks.switch(given, argument) or None
    name = given.strip().lower().replace("-", "_")
    if name not in (*ALIGNMENTS, "true"):  # PyTorch's schema has it as text.
        raise unknown_choice(argument, given, ALIGNMENTS)
    return True if name == "true" else name


def _window(given: Any, argument: str) -> tuple[int, ...]:
    if not isinstance(given, (tuple, list)) or len(given) != 2:  # Old PyTorch traces no union.
        raise ArgumentTypeError(
            f"{argument} is {given!r}; give (left, right). A sliding window of W keys is (W - 1, 0)"
        )
    bounds = [
        NO_BOUND if it is None else it if type(it) is int else checks.integer(it, argument)
        for it in given
    ]
    if min(bounds) < NO_BOUND:
        raise ArgumentError(f"{argument} is {given!r}; give counts from 0, or None for no bound")
    return tuple(bounds)


def _scale(given: Any, argument: str) -> float:
    if not abs(number := float(checks.real_number(given, argument))) < _LARGEST_FP32:
        raise ArgumentError(f"{argument} is {number:g}; give a number that is finite in fp32")
    return number


def _softcap(given: Any, argument: str) -> float:
    if not 1 / _LARGEST_FP32 < (number := _scale(given, argument)) < math.inf:
        raise ArgumentError(f"{argument} is {number:g}; give a positive number, or None for no cap")
    return number


Tokens = Annotated[Any, takes.ArrayKind(TYPES)]
Out = Annotated[Any, takes.Output(TYPES)]
Indices = Annotated[Any, takes.ArrayKind([DType.int32, DType.int64])]
Mask = Annotated[Any, takes.ArrayKind([DType.bool, *checks.FLOAT_TYPES])]
Causal = Annotated[bool | str, takes.Option(_alignment, "str?")]
Window = Annotated[tuple[int | None, int | None] | None, takes.Option(_window, "int[]?")]
Scale = Annotated[float | None, takes.Option(_scale, "float?")]
Softcap = Annotated[float | None, takes.Option(_softcap, "float?")]
