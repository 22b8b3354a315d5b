"""A Quantized in an op: its values take its place, and the rest of it ends the arguments."""

from collections.abc import Sequence
from typing import Any

from torch.utils._pytree import register_pytree_node

from ckjit.arrays.coding import PACKINGS, Coding
from ckjit.arrays.quantized import Quantized, assembled
from ckjit.core.operation import Arguments

DECLARATION = "Tensor[]? quantized_arrays=None, SymInt[]? quantized_forms=None"
_PACKINGS = (None, *PACKINGS)
_FORM_LENGTH = 8


def form_of(position: int, coding: Coding) -> list[Any]:
    """Returns the integers for the argument at a position. torch.compile traces this."""
    block, packing, length, is_transposed, has_zero, has_positions = coding
    switches = [int(is_transposed), int(has_zero), int(has_positions)]
    return [position, block[0], block[1], _PACKINGS.index(packing), length, *switches]


def with_quantized(arguments: Arguments, arrays: Sequence[Any], forms: Sequence[Any]) -> Arguments:
    names, rest, found = list(arguments), iter(arrays), {}
    for start in range(0, len(forms), _FORM_LENGTH):
        position, rows, columns, packing, length, *switches = forms[start : start + _FORM_LENGTH]
        block, name = (int(rows), int(columns)), names[int(position)]
        coding = Coding(block, _PACKINGS[int(packing)], length, *map(bool, switches))
        found[name] = assembled([arguments[name], *(next(rest) for _ in coding.parts[1:])], coding)
    return arguments | found


def flattened(values: Sequence[Any]) -> list[Any]:
    """Returns them with the arrays of each Quantized in its place."""
    return [
        it for each in values for it in (each.arrays if isinstance(each, Quantized) else [each])
    ]


def unflattened(arrays: Sequence[Any], codings: Sequence[Coding | None]) -> list[Any]:
    rest = iter(arrays)
    return [assembled([next(rest) for _ in it.parts], it) if it else next(rest) for it in codings]


register_pytree_node(
    Quantized,
    lambda quantized: (list(quantized.arrays), quantized.coding),
    lambda arrays, coding: assembled(list(arrays), coding),
    serialized_type_name="ckjit.Quantized",
)
