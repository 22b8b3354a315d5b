"""What a user writes to declare kernels."""

from collections.abc import Iterator, Mapping
from enum import Enum
from numbers import Integral
from typing import Any


class Wildcard(Enum):
    ANY = "*"

    def __repr__(self) -> str:
        return "ANY"

    __str__ = __repr__


ANY = ANY_INT = Wildcard.ANY
"""Stands for every valid value of a field, or of one number in it. So do "*" and -1."""


def has_wildcard(value: object) -> bool:
    return value is ANY or (isinstance(value, tuple) and ANY in value)


class Fields(Mapping[str, Any]):
    """Named values, which can be read as attributes too. None is the same as leaving one out."""

    def __init__(self, **fields: Any) -> None:
        self._fields = {name: _plain(value) for name, value in fields.items() if value is not None}

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._fields:
            raise AttributeError(f"this {type(self).__name__} has no {name}")
        return self._fields[name]

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self.items())
        return f"{type(self).__name__}({listed})"


class Signature(Fields):
    """What is computed: `op` (by default gemm), `dtype`, and the operation's own fields."""


class Algorithm(Fields):
    """How it is computed. docs/instances.md lists each operation's fields."""


def _plain(value: Any, nested: bool = False) -> Any:
    if isinstance(value, list | tuple) and not nested:
        return tuple(_plain(each, nested=True) for each in value)
    if isinstance(value, str):
        return ANY if value.strip() == "*" else value.strip().lower()
    if isinstance(value, Integral) and not isinstance(value, bool):
        return ANY if int(value) == -1 else int(value)
    return value
