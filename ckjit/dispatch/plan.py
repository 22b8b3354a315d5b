"""The launches of one call, with the addresses left open. Planning needs no device."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from ckjit.jit.template import Kernel
from ckjit.targets import Dim3


class Slot(IntEnum):
    """A kernel argument that is known only when the call is made."""

    OUT = 0
    WORKSPACE = 1
    ALPHA = 2
    BETA = 3
    FIRST_INPUT = 4
    SECOND_INPUT = 5


@dataclass(frozen=True)
class TensorMap:
    """A kernel argument: Hopper's descriptor of the matrix at a slot. Contiguous axis first."""

    slot: Slot
    sizes: tuple[int, int]
    pitch_bytes: int
    box: tuple[int, int]


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: Dim3
    threads: int
    arguments: tuple[Any, ...]
    """Numbers, packed structs, Slots and TensorMaps."""
    shared_bytes: int = 0


@dataclass(frozen=True)
class Plan:
    launches: tuple[Launch, ...] = ()
    workspace_bytes: int = 0


def ceil_div(total: int, piece: int) -> int:
    return -(-total // piece)


def round_up(total: int, piece: int) -> int:
    return ceil_div(total, piece) * piece
