"""The table of exported functions, whose annotations give their C signatures."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from amdsim.hip.errors import require
from amdsim.memory import END_ADDRESS, FIRST_ADDRESS

Int = Annotated[int, "int"]
Unsigned = Annotated[int, "unsigned"]
Size = Annotated[int, "unsigned long long"]
Pointer = Annotated[int, "unsigned long long"]

Function = TypeVar("Function", bound=Callable[..., int | None])


@dataclass(frozen=True)
class Export:
    function: Callable[..., int | None]
    parameter_types: list[str]
    result_type: str

    def c_definition(self) -> str:
        name = self.function.__name__
        parameters = [f"{kind} a{place}" for place, kind in enumerate(self.parameter_types)]
        values = [f"a{place}" for place in range(len(parameters))]
        return (
            f"{self.result_type} {name}({', '.join(parameters) or 'void'}) {{\n"
            f"  unsigned long long arguments[] = {{{', '.join(values) or '0'}}};\n"
            f'  return forward("{name}", arguments);\n'
            "}\n"
        )

    def read_arguments(self, address: int) -> list[int]:
        return [
            load(address + 8 * place, ctypes.c_int64 if kind == "int" else ctypes.c_uint64)
            for place, kind in enumerate(self.parameter_types)
        ]


EXPORTS: dict[str, Export] = {}


def export(function: Function) -> Function:
    """A function that returns nothing reports success, unless it raises a HipError."""
    annotations = dict(function.__annotations__)
    result: Any = annotations.pop("return") or Int
    parameter_types = [annotation.__metadata__[0] for annotation in annotations.values()]
    EXPORTS[function.__name__] = Export(function, parameter_types, result.__metadata__[0])
    return function


def is_device_address(address: int) -> bool:
    return FIRST_ADDRESS <= address < END_ADDRESS


def host_address(address: int) -> int:
    require(address, "a pointer is null")
    require(not is_device_address(address), f"{address:#x} is a device pointer, not a host one")
    return address


def load(address: int, c_type: Any = ctypes.c_uint64) -> int:
    return int(c_type.from_address(host_address(address)).value)


def load_bytes(address: int, size: int) -> bytes:
    return ctypes.string_at(host_address(address), size)


def store(address: int, value: float, c_type: Any = ctypes.c_uint64) -> None:
    c_type.from_address(host_address(address)).value = value
