"""The state of a batch of whole blocks, whose waves all run through the same NumPy calls.

A vector register is an array of shape (waves, lanes) and a scalar register one of shape (waves, 1).
Waves that are elsewhere in the program are masked out, just as inactive lanes are.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from amdsim.banks import BankCounter
from amdsim.code_object import Kernel
from amdsim.disassembly import Instruction
from amdsim.elf import round_up
from amdsim.memory import POISON, Array, Memory, poisoned
from amdsim.races import RaceDetector, members
from amdsim.scoreboard import Scoreboard, Ticket

VCC, TTMP, M0, DISCARD, EXEC, SCC, FLAT_SCRATCH = 106, 108, 124, 132, 126, 128, 130
SCALAR_REGISTERS = 134

# The upper halves of the flat addresses that lead to LDS and to scratch.
SHARED_APERTURE, PRIVATE_APERTURE = 0x1_0000, 0x2_0000
DYNAMIC_STACK_BYTES = 1024

Mask = Array | Literal[True]
Dim3 = tuple[int, int, int]


@dataclass(frozen=True)
class Dispatch:
    """What all the batches of one launch share."""

    kernel: Kernel
    grid: Dim3
    block: Dim3
    lds_bytes: int
    memory: Memory
    code_address: int
    kernarg_address: int
    packet_address: int
    banks: BankCounter

    @property
    def waves_per_block(self) -> int:
        threads = self.block[0] * self.block[1] * self.block[2]
        return round_up(threads, self.kernel.wave_size) // self.kernel.wave_size


@dataclass(frozen=True, eq=False)
class ViewKey:
    file: str
    dtype: np.dtype[Any]
    part: int


@cache
def view_key(file: str, dtype: np.dtype[Any], part: int = 0) -> ViewKey:
    """Keys are interned, so that looking one up hashes only its identity."""
    return ViewKey(file, dtype, part)


class Views(dict[ViewKey, list[Array]]):
    """Each register of a file, as one type or as one of its bytes or halves."""

    def __init__(self, files: dict[str, Array]) -> None:
        super().__init__()
        self._files = files

    def __missing__(self, key: ViewKey) -> list[Array]:
        step = max(4 // key.dtype.itemsize, 1)
        view = self._files[key.file].view(key.dtype)[..., key.part :: step]
        if key.file == "s":
            view = view.T[:, :, None]
        self[key] = list(view)
        return self[key]


class Waves:
    def __init__(self, dispatch: Dispatch, blocks: Array) -> None:
        kernel = dispatch.kernel
        self.dispatch = dispatch
        self.blocks = blocks
        self.per_block = dispatch.waves_per_block
        self.count = len(blocks) * self.per_block
        self.width = kernel.wave_size
        self.shape = (self.count, self.width)
        self.everyone = (1 << self.count) - 1

        # A wave's scalars lie side by side, so that a pair is one 64-bit element.
        self.scalars = np.full((self.count, SCALAR_REGISTERS), POISON, np.uint32)
        self.scalar_bytes = self.scalars.view(np.uint8)
        self.files = {
            "s": self.scalars,
            "v": np.full((min(max(kernel.vgprs, 3), 256), *self.shape), POISON, np.uint32),
            "a": np.full((kernel.agprs, *self.shape), POISON, np.uint32),
        }
        self.views = Views(self.files)
        self.wave_numbers = np.arange(self.count).repeat(self.width).reshape(self.shape)

        self.lds_stride = round_up(dispatch.lds_bytes, 16)
        self.lds = poisoned(len(blocks) * self.lds_stride)
        self.lds_bases = self.wave_numbers // self.per_block * self.lds_stride
        self.scratch_bytes = kernel.scratch_bytes + kernel.dynamic_stack * DYNAMIC_STACK_BYTES
        self.scratch = poisoned(self.count * self.width * self.scratch_bytes)
        self.scoreboard = Scoreboard()
        self.races = RaceDetector(len(self.lds), self.count, self.per_block)

        self.instruction = Instruction(kernel.entry, 0, "")
        self.active = self.everyone
        self.wave_mask: Mask = True
        self._lanes: Array | None = None
        self._lane_mask: Mask | None = None

    def activate(self, wave_set: int) -> None:
        if wave_set != self.active:
            self.active = wave_set
            is_everyone = wave_set == self.everyone
            self.wave_mask = True if is_everyone else members(wave_set, self.count)[:, None]
            self.exec_changed()

    def exec_changed(self) -> None:
        self._lanes = self._lane_mask = None

    @property
    def lanes(self) -> Array:
        """Which lanes execute."""
        if self._lanes is None:
            self._lanes = self.read_mask(EXEC) & self.wave_mask
        return self._lanes

    @property
    def lane_mask(self) -> Mask:
        """The same, but plain True where all do, which NumPy handles much faster."""
        if self._lane_mask is None:
            self._lane_mask = True if self.lanes.all() else self.lanes
        return self._lane_mask

    def read_mask(self, register: int) -> Array:
        packed = self.scalar_bytes[:, 4 * register : 4 * register + self.width // 8]
        return np.unpackbits(packed, axis=1, bitorder="little").view(np.bool_)

    def write_mask(self, register: int, bits: Array) -> None:
        packed = self.scalar_bytes[:, 4 * register : 4 * register + self.width // 8]
        np.copyto(packed, np.packbits(bits, axis=1, bitorder="little"), where=self.wave_mask)
        if register == EXEC:
            self.exec_changed()

    def spread(self, values: Array) -> Array:
        """A scalar or a constant, repeated for every lane."""
        return values if values.shape == self.shape else np.broadcast_to(values, self.shape)

    def of_active_lanes(self, values: Array) -> Array:
        mask = self.lane_mask
        return self.spread(values).ravel() if mask is True else self.spread(values)[mask]

    def issue(self, queue: str, registers: int = 0) -> Ticket:
        return self.scoreboard.issue(queue, self.instruction, registers, self.active)

    def name_wave(self, wave: int) -> str:
        block, wave_in_block = divmod(wave, self.per_block)
        z, y, x = np.unravel_index(self.blocks[block], self.dispatch.grid[::-1])
        return f"block ({x}, {y}, {z}), wave {wave_in_block}"

    def name_active_lane(self, position: int) -> str:
        wave, lane = np.argwhere(self.lanes)[position]
        return f"{self.name_wave(wave)}, lane {lane}"


def wave_set_of(flags: Array) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def first_wave(wave_set: int) -> int:
    return (wave_set & -wave_set).bit_length() - 1
