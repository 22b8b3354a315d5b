"""Moves data between the registers of the active lanes and located places in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from amdsim.isa.addressing import EVERY_LANE, Place
from amdsim.isa.operands import registers
from amdsim.isa.syntax import Operand
from amdsim.memory import Array, read_rows, windows
from amdsim.waves import Waves

SIZES = {
    name: size
    for size, names in {
        1: "byte ubyte sbyte b8 u8 i8",
        2: "short ushort sshort b16 u16 i16",
        4: "dword b32",
        8: "dwordx2 b64",
        12: "dwordx3 b96",
        16: "dwordx4 b128",
        32: "dwordx8 b256",
        64: "dwordx16 b512",
    }.items()
    for name in names.split()
}
SIGNED = ("sbyte", "sshort", "i8", "i16")


@dataclass(frozen=True)
class Format:
    size: int
    signed: bool = False
    half: int | None = None  # the half of the register that a d16 access uses

    @classmethod
    def parse(cls, suffix: str) -> "Format | None":
        words = suffix.split("_")
        names = [word for word in words if word not in ("d16", "hi")]
        if len(names) != 1 or names[0] not in SIZES:
            return None
        half = int("hi" in words) if "d16" in words else None
        return cls(SIZES[names[0]], names[0] in SIGNED, half)

    def bits_loaded(self, operand: Operand) -> int:
        return replace(operand, half=self.half).bits

    def to_dwords(self, data: Array) -> Array:
        """Rows of loaded bytes as rows of dwords."""
        if self.size >= 4:
            return data.view(np.uint32)
        return data.view(f"{'i' if self.signed else 'u'}{self.size}").astype(np.uint32)


def lane_count(waves: Waves) -> int:
    mask = waves.lane_mask
    return waves.count * waves.width if mask is True else int(np.count_nonzero(mask))


def gather(places: list[Place], count: int, size: int) -> Array:
    """A row of bytes for each active lane."""
    if len(places) == 1 and places[0].lanes is EVERY_LANE:
        return _read(places[0])
    data = np.zeros((count, size), np.uint8)
    for place in places:
        data[place.lanes, place.start : place.start + place.size] = _read(place)
    return data


def _read(place: Place) -> Array:
    return read_rows(place.memory, place.offsets, place.size)


def scatter(places: list[Place], data: Array) -> None:
    for place in places:
        rows = np.ascontiguousarray(data[place.lanes, place.start : place.start + place.size])
        windows(place.memory, place.size)[place.offsets] = rows.view(f"V{place.size}")[:, 0]


def to_registers(waves: Waves, operand: Operand, data: Array, layout: Format) -> None:
    target, dwords = registers(waves, operand), layout.to_dwords(data)
    if layout.half is not None:
        target = target.view(np.uint16)[..., layout.half :: 2]
    mask = waves.lane_mask
    if mask is True:
        target[...] = dwords.T.reshape(target.shape)
    else:
        for number, register in enumerate(target):
            register[mask] = dwords[:, number]


def from_registers(waves: Waves, operand: Operand, layout: Format) -> Array:
    dwords = np.empty((lane_count(waves), operand.count), np.uint32)
    for number, register in enumerate(registers(waves, operand)):
        dwords[:, number] = waves.of_active_lanes(register)
    start = 2 * (layout.half or 0)
    return dwords.view(np.uint8)[:, start : start + layout.size]


def update(places: list[Place], dtype: Any, function: Callable[..., Any], data: Array) -> Array:
    """Applies an atomic operation lane after lane, and returns what each lane found."""
    operands = np.ascontiguousarray(data).view(dtype)
    found = np.zeros((len(data), 1), dtype)
    for place in places:
        cells = windows(place.memory, place.size).view(dtype)
        positions = np.arange(len(data))[place.lanes]
        for turn in _turns(place.offsets):
            offsets, lanes = place.offsets[turn], positions[turn]
            found[lanes, 0] = old = cells[offsets]
            cells[offsets] = function(old, *operands[lanes].T)
    return found.view(np.uint8)


def _turns(offsets: Array) -> list[Array]:
    """Splits lanes into as few groups as it takes for no group to repeat an address."""
    order = np.argsort(offsets, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(offsets[order], offsets[order])
    by_rank = order[np.argsort(ranks, kind="stable")]
    return np.split(by_rank, np.cumsum(np.bincount(ranks))[:-1])
