"""A kernel's parameter types, as kernel_src/common/signature.h has the compiler record them."""

import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ckjit.errors import CompileError
from ckjit.runtime.launching import ArgumentLayout

_MARKER = b"ckjit parameters"
_COUNT = struct.Struct("<Q")
_RECORD = struct.Struct("<ccHI")
_SCALAR_CODES = {
    "b": {1: "?"},
    "i": {1: "b", 2: "h", 4: "i", 8: "q"},
    "u": {1: "B", 2: "H", 4: "I", 8: "Q"},
    "f": {2: "e", 4: "f", 8: "d"},
}


class Parameter(NamedTuple):
    passing: str
    """v: by value. r: a pointer to const. w: a pointer that may be written through."""
    kind: str
    """As in DType, or V. For a pointer: of what it points to."""
    alignment: int
    size: int
    """For a pointer: of what it points to."""

    @property
    def code(self) -> str:
        """Its format for `struct`."""
        if self.passing != "v":
            return "Q"
        return _SCALAR_CODES.get(self.kind, {}).get(self.size, f"{self.size}s")


def has_signature(code: bytes) -> bool:
    return _MARKER in code


def read_parameters(code: bytes) -> list[Parameter]:
    if not has_signature(code):
        raise CompileError("the compiler left the kernel's parameter table out of the code object")
    start = code.index(_MARKER) + len(_MARKER)
    (count,) = _COUNT.unpack_from(code, start)
    records = code[start + _COUNT.size :][: count * _RECORD.size]
    return [
        Parameter(passing.decode(), kind.decode(), alignment, size)
        for passing, kind, alignment, size in _RECORD.iter_unpack(records)
    ]


def argument_layout(parameters: Iterable[Sequence[Any]]) -> ArgumentLayout:
    """Each argument at its natural alignment."""
    codes, offsets, end = "<", [], 0
    for parameter in map(Parameter._make, parameters):
        padding = -end % parameter.alignment
        codes += f"{padding}x{parameter.code}"
        offsets.append(end + padding)
        end += padding + struct.calcsize(f"<{parameter.code}")
    return ArgumentLayout(struct.Struct(codes), tuple(offsets))
