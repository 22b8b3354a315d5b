"""Functions that read and write an operand as a given type."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from amdsim.isa.syntax import CONSTANT, Operand
from amdsim.memory import Array
from amdsim.waves import DISCARD, EXEC, Mask, Waves, view_key

Reader = Callable[[Waves], Array]
Writer = Callable[[Waves, Array], None]
DType = np.dtype[Any]

MASK = "mask"  # a bit for each lane, in one or two scalar registers
TYPES: dict[str, DType] = {
    f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}")
    for kind in "uif"
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("f", 8)
}


def constant(operand: Operand, dtype: DType, part: int = 0) -> Array:
    value = int(operand.value)
    if operand.is_float:
        size = 4 if dtype.kind != "f" and dtype.itemsize < 4 else dtype.itemsize
        value = int(np.array(operand.value, f"f{size}").view(f"u{size}"))
    elif dtype.itemsize == 8 and operand.is_literal and value < 1 << 32:
        # A literal has 32 bits: the upper half of a double, the lower half of an integer.
        if dtype.kind == "f":
            value <<= 32
        elif dtype.kind == "i":
            value = (value ^ 1 << 31) - (1 << 31)
    pattern = np.array([value % (1 << 64)], np.uint64)
    return pattern.view(dtype)[part : part + 1].reshape(())


@cache
def reader(operand: Operand, type_name: str, part: int = 0) -> Reader:
    """`part` picks the byte or half that a narrow type occupies."""
    if type_name == MASK:
        return _mask_reader(operand)
    dtype = TYPES[type_name]
    read = _plain_reader(operand, dtype, part or operand.half or 0)
    if not (operand.negated or operand.absolute):
        return read
    bits = TYPES[f"u{8 * dtype.itemsize}"]
    sign = bits.type(1 << 8 * dtype.itemsize - 1)
    kept = ~sign if operand.absolute else ~bits.type(0)
    flipped = sign if operand.negated else bits.type(0)
    return lambda waves: (read(waves).view(bits) & kept ^ flipped).view(dtype)


def _plain_reader(operand: Operand, dtype: DType, part: int) -> Reader:
    if operand.file == CONSTANT:
        value = constant(operand, dtype, part)
        return lambda waves: value
    file, index = operand.file, operand.index
    if dtype.itemsize == 8 and file != "s":
        return lambda waves: _join(waves.files[file], index).view(dtype)[..., 0]
    key = view_key(file, dtype, part)
    position = index // 2 if dtype.itemsize == 8 else index
    return lambda waves: waves.views[key][position]


def _join(file: Array, index: int) -> Array:
    pair = np.empty((*file.shape[1:], 2), np.uint32)
    pair[..., 0] = file[index]
    pair[..., 1] = file[index + 1]
    return pair


def _mask_reader(operand: Operand) -> Reader:
    if operand.file != CONSTANT:
        return lambda waves: waves.read_mask(operand.index)
    bits = np.array([int(operand.value) >> lane & 1 for lane in range(64)], np.bool_)
    return lambda waves: bits[: waves.width]


@cache
def writer(operand: Operand, type_name: str, part: int = 0) -> Writer:
    """Converts the value to the type. A narrow type leaves the rest of the register alone."""
    if operand.file == CONSTANT:
        operand = Operand("s", DISCARD)
    file, index = operand.file, operand.index
    if type_name == MASK:
        return lambda waves, value: waves.write_mask(index, value & waves.lanes)
    dtype = TYPES[type_name]
    if file == "s":
        return _scalar_writer(index, dtype)
    if dtype.itemsize == 8:
        return lambda waves, value: _split(waves, file, index, np.asarray(value, dtype))
    key = view_key(file, dtype, part or operand.half or 0)

    def write(waves: Waves, value: Array) -> None:
        np.copyto(waves.views[key][index], value, "unsafe", waves.lane_mask)

    return write


def _scalar_writer(index: int, dtype: DType) -> Writer:
    key = view_key("s", dtype)
    position = index // 2 if dtype.itemsize == 8 else index
    is_exec = index in (EXEC, EXEC + 1)

    def write(waves: Waves, value: Array) -> None:
        np.copyto(waves.views[key][position], value, "unsafe", waves.wave_mask)
        if is_exec:
            waves.exec_changed()

    return write


def _split(waves: Waves, file: str, index: int, value: Array) -> None:
    halves = np.ascontiguousarray(waves.spread(value)).view(np.uint32)
    np.copyto(waves.files[file][index], halves[:, 0::2], where=waves.lane_mask)
    np.copyto(waves.files[file][index + 1], halves[:, 1::2], where=waves.lane_mask)


def registers(waves: Waves, operand: Operand) -> Array:
    """A run of vector registers, with shape (registers, waves, lanes)."""
    return waves.files[operand.file][operand.index : operand.index + operand.count]


def write_registers(waves: Waves, operand: Operand, value: Array, mask: Mask) -> None:
    np.copyto(registers(waves, operand), value, where=mask)
